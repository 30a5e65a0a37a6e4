/* The few things that every user of Jansson needs. */
#ifndef KN_BASE_JSON_H
#define KN_BASE_JSON_H

#include <jansson.h>

#include "base/arena.h"

/* Parses a document, which then belongs to the arena. A byte-order mark is skipped; a duplicate
 * key is an error. Its memory counts against budget.h. */
kiln_status kn_json_parse(kn_arena *arena, const void *text, size_t size, json_t **root);
/* The same for a file; messages name it. */
kiln_status kn_json_load(kn_arena *arena, const char *path, json_t **root);

/* A string value from text of any origin: bytes that are not UTF-8 become U+FFFD. NULL gives
 * JSON's null. */
json_t *kn_json_text(const char *text);

/* These two build a document with one check at the end. Each takes over `item`, which may be NULL.
 * A container that cannot take it is released and becomes NULL, json_pack passes a NULL on, and
 * kn_json_finish reports it. */

static inline void kn_json_append(json_t **array, json_t *item) {
    if (json_array_append_new(*array, item) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

static inline void kn_json_set(json_t **object, const char *key, json_t *item) {
    if (json_object_set_new(*object, key, item) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

/* Serialises `root` on one line, for kn_free, and releases it. A NULL root, which is how
 * Jansson's builders fail, gives KILN_ERROR_MEMORY. */
kiln_status kn_json_finish(json_t *root, char **text);

#endif
