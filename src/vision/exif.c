/* The one EXIF tag that changes what a network sees. An EXIF block is a small TIFF file: a byte
 * order, the number 42, and the offset of a directory of 12-byte entries. */
#include <string.h>

#include "base/util.h"
#include "vision/image.h"

enum { HEADER_SIZE = 8, ENTRY_SIZE = 12, TAG_ORIENTATION = 0x0112, TYPE_SHORT = 3, TYPE_LONG = 4 };

static const kn_orientation orientations[] = {
    [2] = {.mirror_x = true},
    [3] = {.mirror_x = true, .mirror_y = true},
    [4] = {.mirror_y = true},
    [5] = {.transpose = true},
    [6] = {.mirror_y = true, .transpose = true},
    [7] = {.mirror_x = true, .mirror_y = true, .transpose = true},
    [8] = {.mirror_x = true, .transpose = true},
};

static size_t read_number(const uint8_t *bytes, int count, bool big_endian) {
    size_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[big_endian ? i : count - 1 - i];
    return value;
}

/* 0 if there is none. */
static size_t orientation_tag(const uint8_t *tiff, size_t size) {
    if (size < HEADER_SIZE)
        return 0;
    bool big_endian = memcmp(tiff, "MM\0*", 4) == 0;
    if (!big_endian && memcmp(tiff, "II*\0", 4) != 0)
        return 0;
    size_t directory = read_number(tiff + 4, 4, big_endian);
    if (directory > size - 2)
        return 0;
    size_t declared = read_number(tiff + directory, 2, big_endian);
    size_t present = (size - directory - 2) / ENTRY_SIZE;
    for (size_t i = 0; i < KN_MIN(declared, present); i++) {
        const uint8_t *entry = tiff + directory + 2 + i * ENTRY_SIZE;
        size_t type = read_number(entry + 2, 2, big_endian);
        if (read_number(entry, 2, big_endian) == TAG_ORIENTATION &&
            (type == TYPE_SHORT || type == TYPE_LONG))
            return read_number(entry + 8, type == TYPE_SHORT ? 2 : 4, big_endian);
    }
    return 0;
}

kn_orientation kn_exif_orientation(const uint8_t *data, size_t size) {
    size_t prefix = size >= 6 && memcmp(data, "Exif\0\0", 6) == 0 ? 6 : 0;
    size_t tag = orientation_tag(data + prefix, size - prefix);
    return orientations[tag < KN_COUNT_OF(orientations) ? tag : 0];
}
