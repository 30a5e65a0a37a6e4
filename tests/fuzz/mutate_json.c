/* Changes one value of a JSON document. */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "mutate.h"

#define MOST_PLACES 16384

/* A member of an object, or an item of an array. */
typedef struct place {
    json_t *parent, *value;
    const char *key;
    size_t index;
    uint32_t path; /* a hash of the keys that lead to it, so that equal paths mean the same */
} place;

typedef struct document {
    json_t *root;
    size_t count;
    place places[MOST_PLACES];
} document;

static void list_places(document *self, json_t *parent, uint32_t path);

static void add_place(document *self, place added) {
    if (self->count == MOST_PLACES)
        return;
    for (const char *c = added.key ? added.key : "["; *c; c++)
        added.path = added.path * 65599 + (uint8_t)*c;
    self->places[self->count++] = added;
    list_places(self, added.value, added.path);
}

static void list_places(document *self, json_t *parent, uint32_t path) {
    for (void *it = json_object_iter(parent); it; it = json_object_iter_next(parent, it))
        add_place(self,
                  (place){parent, json_object_iter_value(it), json_object_iter_key(it), 0, path});
    for (size_t i = 0; i < json_array_size(parent); i++)
        add_place(self, (place){parent, json_array_get(parent, i), NULL, i, path});
}

static bool parse(document *self, const uint8_t *data, size_t size) {
    self->root = json_loadb((const char *)data, fuzz_main_size(data, size), 0, NULL);
    self->count = 0;
    list_places(self, self->root, 0);
    return self->count;
}

/* The side file of `data` stays. It gives 0 if the result does not fit. */
static size_t print(const document *self, const uint8_t *data, size_t size, uint8_t *result,
                    size_t room) {
    static char text[1 << 17];
    size_t main_size = fuzz_main_size(data, size), rest = size - main_size;
    size_t length = json_dumpb(self->root, text, sizeof text, JSON_COMPACT);
    if (length + rest > KN_MIN(room, sizeof text))
        return 0;
    memcpy(text + length, data + main_size, rest);
    memcpy(result, text, length + rest);
    return length + rest;
}

static const place *find_alike(uint64_t *dice, const document *self, uint32_t path) {
    const place *found = NULL;
    for (size_t i = 0, seen = 0; i < self->count; i++)
        if (self->places[i].path == path && !fuzz_roll(dice, ++seen))
            found = &self->places[i];
    return found;
}

/* Takes the value. With `beside`, an array gains it and loses nothing. */
static void put(const place *at, json_t *value, bool beside) {
    if (at->key)
        (void)json_object_set_new(at->parent, at->key, value);
    else if (beside)
        (void)json_array_insert_new(at->parent, at->index, value);
    else
        (void)json_array_set_new(at->parent, at->index, value);
}

static json_t *changed_value(uint64_t *dice, const json_t *old) {
    if (json_is_boolean(old))
        return json_boolean(json_is_false(old));
    if (json_is_real(old)) {
        double real = fuzz_edge_real(dice);
        return json_real(isfinite(real) ? real : copysign(1e300, real));
    }
    if (!json_is_string(old))
        return json_integer(fuzz_edge_integer(dice, json_integer_value(old)));
    uint8_t text[128];
    size_t size = KN_MIN(json_string_length(old), sizeof text);
    memcpy(text, json_string_value(old), size);
    size = LLVMFuzzerMutate(text, size, KN_MIN(size + 4, sizeof text));
    return json_stringn((const char *)text, size);
}

static void change(uint64_t *dice, const document *self) {
    const place *at = &self->places[fuzz_roll(dice, self->count)];
    for (int tries = 2; tries && json_is_string(at->value); tries--)
        at = &self->places[fuzz_roll(dice, self->count)];
    bool is_leaf = !json_is_object(at->value) && !json_is_array(at->value);
    size_t how = fuzz_roll(dice, json_is_string(at->value) ? 7 : is_leaf ? 20 : 6);
    if (how == 0 && at->key)
        (void)json_object_del(at->parent, at->key);
    else if (how == 0)
        (void)json_array_remove(at->parent, at->index);
    else if (how == 1)
        put(at, json_deep_copy(self->places[fuzz_roll(dice, self->count)].value), false);
    else if (how == 2)
        put(at, json_deep_copy(at->value), true);
    else if (how <= 5)
        put(at, json_deep_copy(find_alike(dice, self, at->path)->value), how == 3);
    else
        put(at, changed_value(dice, at->value), false);
}

static document ours, theirs;

size_t fuzz_mutate_json(uint8_t *data, size_t size, size_t room, unsigned seed) {
    uint64_t dice = seed;
    size_t new_size = fuzz_mutate_blindly(&dice, data, size, room);
    if (new_size)
        return new_size;
    if (parse(&ours, data, size)) {
        change(&dice, &ours);
        new_size = print(&ours, data, size, data, room);
    }
    json_decref(ours.root);
    return new_size ? new_size : LLVMFuzzerMutate(data, size, room);
}

size_t fuzz_cross_json(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                       uint8_t *result, size_t room, unsigned seed) {
    uint64_t dice = seed;
    size_t new_size = 0;
    (void)parse(&ours, data, size);
    if (parse(&theirs, other, other_size)) {
        const place *given = &theirs.places[fuzz_roll(&dice, theirs.count)];
        const place *at = find_alike(&dice, &ours, given->path);
        if (at) {
            put(at, json_deep_copy(given->value), !fuzz_roll(&dice, 3));
            new_size = print(&ours, data, size, result, room);
        }
    }
    json_decref(ours.root);
    json_decref(theirs.root);
    return new_size;
}
