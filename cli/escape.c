#include "escape.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "output.h"

size_t utf8_decode(const char *text, uint32_t *code) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    if (*code < 0xC0 || *code >= 0xF8)
        return 0;
    size_t length = *code < 0xE0 ? 2 : *code < 0xF0 ? 3 : 4;
    *code &= 0x7Fu >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3Fu);
    }
    bool surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code >= smallest[length] && *code <= 0x10FFFF && !surrogate ? length : 0;
}

/* The library has the same list in src/base/text.c. */
static bool is_hidden(uint32_t code) {
    static const uint32_t hidden[][2] = {
        {0x0000, 0x001F}, {0x007F, 0x009F}, {0x061C, 0x061C}, {0x200B, 0x200B}, {0x200E, 0x200F},
        {0x2028, 0x202E}, {0x2060, 0x206F}, {0xFEFF, 0xFEFF}, {0xFFFE, 0xFFFF},
    };
    for (size_t i = 0; i < COUNT(hidden) && code >= hidden[i][0]; i++)
        if (code <= hidden[i][1])
            return true;
    return false;
}

static char *room_for_escapes(const char *text) {
    return must(calloc(strlen(text) + 1, strlen("\\xNN")));
}

/* Copies one character, or escapes one byte. It moves `*text` on and gives the new end. */
static char *put_character(char *end, const char **text) {
    const char *start = *text;
    uint32_t code;
    size_t length = utf8_decode(start, &code);
    if (length == 0 || is_hidden(code))
        return end + sprintf(end, "\\x%02x", (unsigned char)*(*text)++);
    *text += length;
    return mempcpy(end, start, length);
}

char *for_terminal(const char *text) {
    char *result = room_for_escapes(text);
    for (char *end = result; *text;)
        end = put_character(end, &text);
    return result;
}

/* A spreadsheet skips blanks, and one set to Chinese or Japanese also takes the full-width signs.
 */
static bool looks_like_formula(const char *text) {
    static const char *const signs[] = {"=", "+", "-", "@", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"};
    text += strspn(text, " \t\r\n");
    for (size_t i = 0; i < COUNT(signs); i++)
        if (strncmp(text, signs[i], strlen(signs[i])) == 0)
            return true;
    return false;
}

char *for_csv(const char *text) {
    char *result = room_for_escapes(text);
    if (!*text)
        return result;
    char *end = stpcpy(result, looks_like_formula(text) ? "\"'" : "\"");
    while (*text) {
        if (*text == '"')
            *end++ = '"';
        /* A carriage return alone would overwrite the line on a terminal. */
        if (*text == '\t' || *text == '\n' || (*text == '\r' && text[1] == '\n'))
            *end++ = *text++;
        else
            end = put_character(end, &text);
    }
    *end = '"';
    return result;
}

char *for_json(const json_t *document) {
    /* Nine digits round-trip a float. DEL is the one control character that Jansson leaves raw. */
    char *text = must(json_dumps(document, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9)));
    if (!strchr(text, 0x7F))
        return text;
    char *result = must(calloc(strlen(text) + 1, strlen("\\u007f"))), *end = result;
    for (const char *c = text; *c; c++)
        end = *c == 0x7F ? stpcpy(end, "\\u007f") : mempcpy(end, c, 1);
    free(text);
    return result;
}

/* The output is UTF-8 whatever the user's locale, so the widths are always those of C.UTF-8. */
static int character_width(uint32_t code) {
    static locale_t utf8;
    if (code < 0x80)
        return 1;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t before = uselocale(utf8); /* where that locale is missing, this changes nothing */
    int width = wcwidth((wchar_t)code);
    uselocale(before);
    return width < 0 ? 1 : width;
}

size_t fit_columns(const char *text, int *columns) {
    size_t size = 0;
    int used = 0;
    while (text[size]) {
        uint32_t code;
        size_t length = utf8_decode(text + size, &code);
        int width = character_width(code);
        if (width > *columns - used)
            break;
        used += width;
        size += length ? length : 1;
    }
    *columns = used;
    return size;
}
