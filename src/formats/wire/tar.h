/* Tar archives, as far as finding a member goes. */
#ifndef KN_FORMATS_WIRE_TAR_H
#define KN_FORMATS_WIRE_TAR_H

#include "formats/wire/bytes.h"

static inline bool kn_tar_has_header(kn_bytes archive, uint64_t offset) {
    return KN_BYTES_AT(archive, offset + 257, "ustar");
}

/* The member's bytes, as many as the archive has; NULL data if it is not there. Extended headers
 * are passed over, so the name must be under 100 bytes, and the members under 8 GiB. */
static inline kn_bytes kn_tar_find(kn_bytes archive, const char *name) {
    enum { BLOCK = 512, SIZE_AT = 124, SIZE_DIGITS = 11 };
    uint64_t at = 0;
    while (kn_bytes_hold(archive, at, BLOCK) && kn_tar_has_header(archive, at)) {
        uint64_t size = 0, start = at + BLOCK, left = archive.size - start;
        for (int i = 0; i < SIZE_DIGITS; i++)
            size = size << 3 | (archive.data[at + SIZE_AT + i] & 7);
        if (kn_bytes_match(archive, at, name, strlen(name) + 1))
            return (kn_bytes){archive.data + start, size < left ? size : left};
        at = start + (size + BLOCK - 1) / BLOCK * BLOCK;
    }
    return (kn_bytes){0};
}

#endif
