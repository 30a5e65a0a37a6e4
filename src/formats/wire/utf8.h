#ifndef KN_FORMATS_WIRE_UTF8_H
#define KN_FORMATS_WIRE_UTF8_H

#include <stdbool.h>
#include <stdint.h>

/* As strict as Python: no overlong forms, no surrogates, nothing past U+10FFFF. */
static inline bool kn_is_utf8(const char *text) {
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        uint32_t lead = *at++;
        if (lead < 0x80)
            continue;
        int more = (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
        uint32_t point = lead & (0x7Fu >> more);
        for (int i = 0; i < more; i++, at++) {
            if ((*at & 0xC0) != 0x80)
                return false;
            point = point << 6 | (*at & 0x3F);
        }
        if (!more || point < smallest[more] || point > 0x10FFFF || point >> 11 == 0xD800 >> 11)
            return false;
    }
    return true;
}

#endif
