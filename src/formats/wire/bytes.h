/* A range of a mapped file, and the little-endian integers in it. */
#ifndef KN_FORMATS_WIRE_BYTES_H
#define KN_FORMATS_WIRE_BYTES_H

#include <string.h>

#include "base/file.h"

typedef struct kn_bytes {
    const uint8_t *data;
    size_t size;
} kn_bytes;

static inline kn_bytes kn_file_bytes(const kn_file *file) {
    return (kn_bytes){file->data, file->size};
}

/* Whether `size` bytes exist at `offset`. Both numbers may come from a file. */
static inline bool kn_bytes_hold(kn_bytes bytes, uint64_t offset, uint64_t size) {
    return offset <= bytes.size && size <= bytes.size - offset;
}

static inline bool kn_bytes_match(kn_bytes bytes, uint64_t offset, const void *data, size_t size) {
    return kn_bytes_hold(bytes, offset, size) &&
           (size == 0 || memcmp(bytes.data + offset, data, size) == 0);
}

/* Whether a string literal, which may contain zeros, stands at `offset`. */
#define KN_BYTES_AT(bytes, offset, literal)                                                        \
    kn_bytes_match(bytes, offset, literal, sizeof(literal) - 1)

static inline bool kn_bytes_equal(kn_bytes bytes, const char *text) {
    return bytes.size == strlen(text) && kn_bytes_match(bytes, 0, text, bytes.size);
}

static inline bool kn_bytes_end_with(kn_bytes bytes, const char *text) {
    size_t length = strlen(text);
    return bytes.size >= length && kn_bytes_match(bytes, bytes.size - length, text, length);
}

/* An unsigned integer of up to 8 bytes. The build refuses big-endian machines. */
static inline uint64_t kn_little_endian(const uint8_t *data, size_t size) {
    uint64_t value = 0;
    memcpy(&value, data, size);
    return value;
}

#endif
