#include "vision/label_file.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

typedef struct reading {
    json_t *list;
    size_t gap; /* the first blank line that has a name after it, counted from 1; or 0 */
} reading;

const char *kn_label_at(const json_t *labels, size_t index) {
    char key[24];
    (void)snprintf(key, sizeof key, "%zu", index);
    return json_string_value(json_is_array(labels) ? json_array_get(labels, index)
                                                   : json_object_get(labels, key));
}

static kiln_status add_name(json_t *list, const char *name, size_t length) {
    KN_REQUIRE(json_array_append_new(list, json_stringn(name, length)) == 0, KILN_ERROR_MEMORY,
               "out of memory");
    return KILN_OK;
}

static kiln_status read_json(const kn_file *file, kn_arena *arena, json_t *list) {
    json_t *labels;
    KN_TRY(kn_json_parse(arena, file->data, file->size, &labels));
    if (json_object_get(labels, "id2label")) /* a config.json of the transformers library */
        labels = json_object_get(labels, "id2label");
    for (size_t i = 0; i < json_array_size(labels) + json_object_size(labels); i++) {
        const char *name = kn_label_at(labels, i);
        KN_REQUIRE(name, KILN_ERROR_FORMAT,
                   "class %zu has no name; write a JSON array of strings, or an object such as "
                   "{\"0\": \"cat\", \"1\": \"dog\"}",
                   i);
        KN_TRY(add_name(list, name, strlen(name)));
    }
    return KILN_OK;
}

/* Joining files leaves a byte-order mark at the start of any line. */
static bool is_blank(uint32_t code) {
    return code == ' ' || code == '\t' || code == 0xA0 || code == 0x3000 || code == 0xFEFF;
}

/* Finds the name on the line at `*cursor`, and moves past the line's end: LF, CRLF or CR. */
static kiln_status next_line(const char **cursor, const char *end, const char **name,
                             size_t *length) {
    const char *text = *cursor;
    *name = text;
    *length = 0;
    while (text < end && *text != '\n' && *text != '\r') {
        uint32_t code;
        size_t size = kn_utf8_decode(text, &code);
        KN_REQUIRE(size && code, KILN_ERROR_FORMAT, "%s; save the file as UTF-8",
                   size ? "it holds a zero byte, as UTF-16 does" : "it is not UTF-8 text");
        text += size;
        if (!is_blank(code))
            *length = (size_t)(text - *name);
        else if (!*length)
            *name = text;
    }
    *cursor = text + (text[0] == '\r' && text[1] == '\n' ? 2 : text < end);
    return KILN_OK;
}

static kiln_status read_lines(const kn_file *file, kn_arena *arena, reading *self) {
    char *copy = kn_arena_alloc(arena, file->size + 1, 1); /* for its terminator */
    if (!copy)
        return KILN_ERROR_MEMORY;
    const char *text = memcpy(copy, file->data, file->size), *end = text + file->size, *name;
    for (size_t line = 1, first_blank = 0, length; text < end; line++) {
        KN_TRY_IN(next_line(&text, end, &name, &length), "line %zu", line);
        if (length) {
            self->gap = first_blank;
            KN_TRY(add_name(self->list, name, length));
        } else if (!first_blank) {
            first_blank = line;
        }
    }
    return KILN_OK;
}

/* A blank line may be spacing, or a class without a name. Only the class count can tell. */
static kiln_status judge_gap(const reading *self, const char *path, int64_t classes,
                             kn_notes *notes) {
    size_t names = json_array_size(self->list);
    KN_REQUIRE(classes >= 0, KILN_ERROR_FORMAT,
               "line %zu is blank, and the model does not say how many classes it has; delete the "
               "line, or name its class",
               self->gap);
    KN_REQUIRE((size_t)classes == names, KILN_ERROR_FORMAT,
               "it has %zu name%s for %lld classes, and line %zu is blank; a blank line does not "
               "count as a class, so give each one a name",
               names, kn_plural(names), (long long)classes, self->gap);
    return KN_NOTE(notes, "%s: skipped blank lines, first at line %zu; every class has a name",
                   path, self->gap);
}

/* "1 cat" on the first line looks as if it named class 1. It cannot be taken to, because a number
 * may be part of a name, as in "1 star". */
static kiln_status note_numbers(const json_t *list, const char *path, kn_notes *notes) {
    size_t count = json_array_size(list), astray = count;
    for (size_t i = 0; i < count; i++) {
        const char *name = kn_label_at(list, i);
        size_t digits = strspn(name, "0123456789");
        if (!digits || !name[digits] || !strchr(" \t:,;.=", name[digits]))
            return KILN_OK;
        if (astray == count && strtoull(name, NULL, 10) != i)
            astray = i;
    }
    if (astray == count)
        return KILN_OK;
    return KN_NOTE(notes, "%s: '%s' names class %zu: the order of the lines decides, from 0", path,
                   kn_label_at(list, astray), astray);
}

static void release_json(void *json) {
    json_decref(json);
}

kiln_status kn_label_file_read(const kn_file *file, int64_t classes, kn_arena *arena,
                               kn_notes *notes, json_t **list) {
    KN_REQUIRE(file->size, KILN_ERROR_FORMAT, "it is empty");
    *list = json_array();
    KN_REQUIRE(*list, KILN_ERROR_MEMORY, "out of memory");
    KN_TRY(kn_arena_defer(arena, release_json, *list));
    if (kn_path_has_extension(file->path, ".json"))
        return read_json(file, arena, *list);
    reading self = {*list};
    KN_TRY(read_lines(file, arena, &self));
    if (self.gap)
        KN_TRY(judge_gap(&self, file->path, classes, notes));
    return note_numbers(*list, file->path, notes);
}
