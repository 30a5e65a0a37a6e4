#include "formats/weights/pickled.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/util.h"
#include "formats/weights/npy.h"

/* A container that is shared is walked once for each of its names, and those can be exponentially
 * many. So each object costs a step, and each tensor also its name's length and TENSOR_STEPS. */
enum { STEPS_PER_OPCODE = 64, FREE_STEPS = 1 << 22, TENSOR_STEPS = 64 };

/* The way from the root to an object, innermost first. */
typedef struct trail {
    const struct trail *parent;
    const kn_py *key; /* NULL in a list */
    size_t index;     /* the name, where the key is neither a string nor an integer */
} trail;

typedef struct walker {
    kn_pickled *source;
    kiln_dict *weights;
    kn_buffer name;
    uint64_t steps_left;
    int depth;
} walker;

/* An object's `note` is its tensor, once decoded, or the address of this: for a container that is
 * being walked, which cuts cycles, and afterwards for one that held no tensor. */
static const char pass_over;

static kiln_status spend(walker *self, uint64_t steps) {
    KN_REQUIRE(steps <= self->steps_left, KILN_ERROR_UNSUPPORTED,
               "its containers are shared so often that the tensors have too many names: the limit "
               "is %d bytes of names for each pickle opcode, and %d MiB; save the state dict alone",
               STEPS_PER_OPCODE, FREE_STEPS >> 20);
    self->steps_left -= steps;
    return KILN_OK;
}

static kiln_status append_name(walker *self, const trail *at) {
    if (at->parent) {
        KN_TRY(append_name(self, at->parent));
        kn_buffer_append(&self->name, ".", 1);
    }
    if (kn_py_is_string(at->key)) {
        KN_TRY(spend(self, at->key->bytes.size));
        KN_REQUIRE(!memchr(at->key->bytes.data, 0, at->key->bytes.size), KILN_ERROR_FORMAT,
                   "the file is damaged: a tensor's name has a zero byte in it");
        kn_buffer_append(&self->name, at->key->bytes.data, at->key->bytes.size);
    } else {
        size_t before = self->name.size;
        kn_buffer_printf(&self->name, "%" PRId64,
                         kn_py_is(at->key, KN_PY_INT) ? at->key->integer : (int64_t)at->index);
        KN_TRY(spend(self, self->name.size - before));
    }
    return spend(self, 1);
}

static kiln_status spell_name(walker *self, const trail *at) {
    kn_buffer_free(&self->name);
    if (at)
        KN_TRY(append_name(self, at));
    return kn_buffer_status(&self->name);
}

static kiln_status visit(walker *self, kn_py *object, const trail *at);

static bool holds(const kn_py *list, const kn_py *key) {
    for (size_t i = 0; list && kn_py_is_string(key) && i < list->items.count; i++) {
        const kn_py *item = list->items.items[i];
        if (kn_py_is_string(item) && item->bytes.size == key->bytes.size &&
            kn_bytes_match(item->bytes, 0, key->bytes.data, key->bytes.size))
            return true;
    }
    return false;
}

/* Those whose keys are in the list `except`, which may be NULL, are left out. */
static kiln_status visit_items(walker *self, const kn_py *container, const kn_py *except,
                               const trail *at) {
    if (!container)
        return KILN_OK;
    /* Protocols 0 and 1 pickle a subclass of dict or list as a call on the plain one. */
    const kn_py *plain = kn_py_argument(container, 2);
    if (plain && kn_py_calls(container, "copy_reg", "_reconstructor"))
        container = plain;
    /* Python 2 pickles an OrderedDict as a call on a list of pairs. */
    const kn_py *pairs =
        kn_py_calls(container, "collections", "OrderedDict") ? kn_py_argument(container, 0) : NULL;
    bool paired = pairs && kn_py_is_sequence(pairs), alternating = !paired && container->has_keys;
    const kn_py_list *items = paired ? &pairs->items : &container->items;
    for (size_t i = 0; i < items->count >> alternating; i++) {
        kn_py *value = items->items[alternating ? 2 * i + 1 : i];
        trail next = {at, alternating ? items->items[2 * i] : NULL, i};
        if (paired) {
            next.key = kn_py_item(value, 0);
            value = kn_py_item(value, 1);
        }
        size_t key_size = next.key ? next.key->bytes.size : 0;
        KN_TRY(spend(self, 1 + (except ? except->items.count * (1 + key_size) : 0)));
        if (value && !holds(except, next.key))
            KN_TRY(visit(self, value, &next));
    }
    return KILN_OK;
}

static kiln_status visit_attributes(walker *self, const kn_py *attributes, const trail *at) {
    KN_TRY(spend(self, attributes->items.count));
    const kn_py *children = kn_py_get(attributes, "_modules");
    const kn_py *parameters = kn_py_get(attributes, "_parameters");
    if (!children || !parameters)
        return visit_items(self, attributes, NULL, at);
    const kn_py *transient = kn_py_get(attributes, "_non_persistent_buffers_set");
    if (kn_py_is(transient, KN_PY_CALL)) /* before protocol 4, set(list) */
        transient = kn_py_argument(transient, 0);
    KN_TRY(visit_items(self, parameters, NULL, at));
    KN_TRY(visit_items(self, kn_py_get(attributes, "_buffers"), transient, at));
    return visit_items(self, children, NULL, at);
}

static kiln_status visit_container(walker *self, kn_py *object, const trail *at) {
    KN_REQUIRE(self->depth < KN_MAX_PICKLE_DEPTH, KILN_ERROR_UNSUPPORTED,
               "its containers are nested more than %d deep; save the state dict alone",
               KN_MAX_PICKLE_DEPTH);
    size_t before = kiln_dict_count(self->weights);
    object->note = (void *)&pass_over;
    self->depth++;
    KN_TRY(visit_items(self, object, NULL, at));
    /* Some subclasses of dict repeat their items as attributes. */
    if (kiln_dict_count(self->weights) == before && kn_py_is(object->state, KN_PY_DICT))
        KN_TRY(visit_attributes(self, object->state, at));
    self->depth--;
    if (kiln_dict_count(self->weights) > before)
        object->note = NULL;
    return KILN_OK;
}

static kiln_status decode(walker *self, kn_py *object, const trail *at) {
    kiln_tensor *tensor = NULL;
    kiln_status status = self->source->decode(self->source, object, &tensor);
    if (status != KILN_OK) {
        kiln_tensor_release(tensor);
        if (at && status != KILN_ERROR_MEMORY) {
            KN_TRY(spell_name(self, at));
            kn_error_prepend("tensor '%.200s'", kn_buffer_text(&self->name));
        }
        return status;
    }
    object->note = tensor;
    return tensor ? kn_tensor_give(self->source->arena, tensor) : KILN_OK;
}

static kiln_status visit(walker *self, kn_py *object, const trail *at) {
    bool is_container =
        kn_py_is_sequence(object) || object->kind == KN_PY_DICT || object->kind == KN_PY_CALL;
    if (object->note == &pass_over || !(is_container || object->kind == KN_PY_PERSISTENT))
        return KILN_OK;
    if (!object->note)
        KN_TRY(decode(self, object, at));
    if (!object->note)
        return visit_container(self, object, at);
    KN_TRY(spend(self, TENSOR_STEPS));
    KN_TRY(spell_name(self, at));
    return kiln_dict_add(self->weights, kn_buffer_text(&self->name), object->note);
}

kiln_status kn_pickled_flatten(kn_pickled *self, const kn_pickle *pickle, kiln_dict *weights) {
    walker walk = {self, weights,
                   .steps_left = (uint64_t)pickle->opcode_count * STEPS_PER_OPCODE + FREE_STEPS};
    const kn_py *root = pickle->root;
    kiln_status status = visit(&walk, pickle->root, NULL);
    kn_buffer_free(&walk.name);
    KN_TRY(status);
    bool is_dict = root->kind == KN_PY_DICT || kn_py_calls(root, "collections", "OrderedDict");
    KN_REQUIRE(kiln_dict_count(weights) || (is_dict && root->items.count == 0), KILN_ERROR_FORMAT,
               "it is a Python pickle with no tensors in it; name the file that holds the weights");
    return KILN_OK;
}

kiln_status kn_pickled_charge(kn_pickled *self, uint64_t size) {
    KN_REQUIRE(
        size <= self->copy_allowance, KILN_ERROR_UNSUPPORTED,
        "the tensors repeat their stored elements too often: the limit on copies is %d times "
        "the file's size and %d MiB; make them contiguous before saving",
        KN_COPIES_PER_BYTE, KN_FREE_COPY_BYTES >> 20);
    self->copy_allowance -= size;
    return KILN_OK;
}

static bool is_dense(const kn_type *type, const int64_t *strides) {
    for (int axis = 0; axis < type->rank; axis++)
        if (type->dims[axis] > 1 && strides[axis] != kn_type_span(type, axis + 1, type->rank))
            return kn_type_count(type) == 0;
    return true;
}

kiln_status kn_pickled_view(kn_pickled *self, const kn_type *type, kiln_tensor *base, size_t offset,
                            const int64_t *strides, bool big_endian, kiln_tensor **tensor) {
    uint8_t *first = (uint8_t *)base->data + offset;
    if (is_dense(type, strides) && !big_endian) {
        KN_TRY(kn_tensor_view(type, base, tensor));
        (*tensor)->data = first;
        return KILN_OK;
    }
    KN_TRY(kn_pickled_charge(self, kn_type_bytes(type)));
    KN_TRY(kn_tensor_gather(type, first, strides, tensor));
    if (big_endian)
        kn_swap_bytes(*tensor);
    return KILN_OK;
}

kiln_status kn_pickled_bytes(kn_pickled *self, kn_bytes bytes, kiln_tensor **tensor) {
    kn_type type;
    KN_TRY(kn_type_make(KILN_UINT8, 1, (int64_t[]){(int64_t)bytes.size}, &type));
    uint64_t offset = (uintptr_t)bytes.data - (uintptr_t)self->file->data;
    if (kn_bytes_hold(kn_file_bytes(self->file), offset, bytes.size))
        return kn_tensor_map(&type, self->file, bytes.data, tensor);
    KN_TRY(kn_pickled_charge(self, bytes.size));
    return kn_tensor_from(&type, bytes.data, tensor);
}
