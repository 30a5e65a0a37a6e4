#include "base/json.h"

#include <string.h>

#include "base/buffer.h"
#include "base/file.h"

static void release_json(void *root) {
    json_decref(root);
}

kiln_status kn_json_parse(kn_arena *arena, const void *text, size_t size, json_t **root) {
    size_t mark = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t error;
    *root = json_loadb((const char *)text + mark, size - mark, JSON_REJECT_DUPLICATES, &error);
    KN_REQUIRE(*root, KILN_ERROR_FORMAT, "invalid JSON at line %d, column %d: %s", error.line,
               error.column, error.text);
    return kn_arena_defer(arena, release_json, *root);
}

kiln_status kn_json_load(kn_arena *arena, const char *path, json_t **root) {
    kn_file *file;
    KN_TRY(kn_file_map(path, &file));
    kiln_status status = kn_json_parse(arena, file->data, file->size, root);
    kn_file_release(file);
    KN_TRY_IN(status, "%s", path);
    return KILN_OK;
}

/* The length of the well-formed UTF-8 character at `text`, or 0. */
static size_t character_length(const unsigned char *text) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xC0 || text[0] >= 0xF8)
        return 0;
    size_t length = text[0] < 0xE0 ? 2 : text[0] < 0xF0 ? 3 : 4;
    uint32_t code = text[0] & (0x7Fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3Fu);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= smallest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

json_t *kn_json_text(const char *text) {
    if (!text)
        return json_null();
    json_t *value = json_string(text);
    if (value)
        return value;
    kn_buffer clean = {0};
    while (*text) {
        size_t length = character_length((const unsigned char *)text);
        kn_buffer_append(&clean, length ? text : "\xEF\xBF\xBD", length ? length : 3);
        text += length ? length : 1;
    }
    value = clean.failed ? NULL : json_string(kn_buffer_text(&clean));
    kn_buffer_free(&clean);
    return value;
}

static int append_piece(const char *piece, size_t size, void *buffer) {
    kn_buffer_append(buffer, piece, size);
    return 0;
}

kiln_status kn_json_finish(json_t *root, char **text) {
    kn_buffer buffer = {0};
    /* Nine digits round-trip a float and spare the reader 0.94999999999999996. */
    if (!root || json_dump_callback(root, append_piece, &buffer, JSON_REAL_PRECISION(9)) != 0)
        buffer.failed = true;
    json_decref(root);
    kiln_status status = kn_buffer_status(&buffer);
    if (status != KILN_OK)
        kn_buffer_free(&buffer);
    *text = buffer.data;
    return status;
}
