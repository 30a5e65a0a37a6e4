#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

/* Makes room for `size` more bytes and the terminator. */
static bool reserve(kn_buffer *buffer, size_t size) {
    if (!buffer->failed && size >= buffer->capacity - buffer->size) {
        size_t capacity = size > SIZE_MAX / 4 ? SIZE_MAX : 2 * buffer->size + size + 64;
        char *data = kn_realloc(buffer->data, capacity);
        buffer->failed = !data;
        if (data) {
            buffer->data = data;
            buffer->capacity = capacity;
        }
    }
    return !buffer->failed;
}

void kn_buffer_append(kn_buffer *buffer, const void *data, size_t size) {
    if (!reserve(buffer, size))
        return;
    if (size)
        memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void kn_buffer_printf(kn_buffer *buffer, const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, arguments);
    if (reserve(buffer, length < 0 ? SIZE_MAX : (size_t)length)) {
        (void)vsnprintf(buffer->data + buffer->size, (size_t)length + 1, format, again);
        buffer->size += (size_t)length;
    }
    va_end(again);
    va_end(arguments);
}

kiln_status kn_buffer_status(const kn_buffer *buffer) {
    static const char words[] = "out of memory";
    if (!buffer->failed)
        return KILN_OK;
    if (strncmp(kiln_last_error(), words, strlen(words)) != 0) /* the allocator's says more */
        kn_error_set("%s", words);
    return KILN_ERROR_MEMORY;
}

const char *kn_buffer_text(const kn_buffer *buffer) {
    return buffer->data ? buffer->data : "";
}

void kn_buffer_free(kn_buffer *buffer) {
    kn_free(buffer->data);
    *buffer = (kn_buffer){0};
}
