#include "base/json.h"

#include <string.h>

#include "base/budget.h"
#include "base/buffer.h"
#include "base/file.h"
#include "base/json_decode.h"
#include "base/limits.h"
#include "base/text.h"

typedef struct document {
    json_t *root;
    size_t budgeted;
} document;

static void release_document(void *object) {
    document *self = object;
    json_decref(self->root);
    kn_budget_adjust(-(int64_t)self->budgeted);
}

/* About what Jansson will allocate for the values, which can be eighty times the text. Its
 * allocator is not replaced, because that would change it for the whole process. */
static size_t estimate_memory(const char *text, size_t size) {
    enum { OBJECT = 224, ARRAY = 128, ITEM = 48, KEY = 48, STRING = 64 };
    static const uint8_t costs[256] = {
        ['{'] = OBJECT, ['['] = ARRAY + ITEM, [','] = ITEM, [':'] = KEY, ['"'] = STRING};
    size_t cost = size;
    for (size_t at = 0; at < size; at++) {
        cost += costs[(uint8_t)text[at]];
        if (text[at] == '"')
            for (at++; at < size && text[at] != '"'; at++)
                at += text[at] == '\\';
    }
    return cost;
}

kiln_status kn_json_parse(kn_arena *arena, const void *text, size_t size, json_t **root) {
    *root = NULL;
    KN_REQUIRE(size <= KN_MAX_JSON_BYTES, KILN_ERROR_UNSUPPORTED,
               "the JSON has %zu bytes, and the limit is %d", size, KN_MAX_JSON_BYTES);
    size_t mark = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    KN_REQUIRE(size > mark, KILN_ERROR_FORMAT, "invalid JSON: it is empty");
    KN_REQUIRE(size < 2 || memcmp(text, "\xFF\xFE", 2) != 0, KILN_ERROR_FORMAT,
               "invalid JSON: it is UTF-16 text; save the file as UTF-8");
    document *parsed = kn_arena_alloc(arena, 1, sizeof *parsed);
    if (!parsed)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_arena_defer(arena, release_document, parsed));
    size_t cost = estimate_memory(text, size);
    KN_TRY(kn_budget_take(cost));
    parsed->budgeted = cost;
    KN_TRY(kn_json_decode((const char *)text + mark, size - mark, &parsed->root));
    *root = parsed->root;
    return KILN_OK;
}

kiln_status kn_json_load(kn_arena *arena, const char *path, json_t **root) {
    kn_file *file;
    KN_TRY(kn_file_map(path, &file));
    kiln_status status = kn_json_parse(arena, file->data, file->size, root);
    kn_file_release(file);
    KN_TRY_IN(status, "%s", path);
    return KILN_OK;
}

json_t *kn_json_text(const char *text) {
    if (!text)
        return json_null();
    json_t *value = json_string(text);
    if (value)
        return value;
    kn_buffer clean = {0};
    while (*text) {
        size_t length = kn_utf8_decode(text, &(uint32_t){0});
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
