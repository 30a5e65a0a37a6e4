/* Bytes or text, built piece by piece. A failed append is remembered and later ones do nothing, so
 * the only check is at the end. */
#ifndef KN_BASE_BUFFER_H
#define KN_BASE_BUFFER_H

#include "base/status.h"

/* All zeros is an empty buffer. */
typedef struct kn_buffer {
    char *data; /* followed by a terminator that `size` does not count; NULL before any append */
    size_t size, capacity;
    bool failed;
} kn_buffer;

void kn_buffer_append(kn_buffer *buffer, const void *data, size_t size);
void kn_buffer_printf(kn_buffer *buffer, const char *format, ...) KN_PRINTF(2);
kiln_status kn_buffer_status(const kn_buffer *buffer);
/* The contents as a string; never NULL. */
const char *kn_buffer_text(const kn_buffer *buffer);
void kn_buffer_free(kn_buffer *buffer);

#endif
