/* Building a JSON document with one check at the end. A container that cannot take an item is
 * released and becomes NULL, json_pack passes a NULL on, and kn_json_finish reports it. */
#ifndef KN_ZOO_DOCUMENT_H
#define KN_ZOO_DOCUMENT_H

#include "base/json.h"

/* Both take over `item`, which may be NULL. */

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

#endif
