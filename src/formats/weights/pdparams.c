/* Paddle's .pdparams: a bare pickle of NumPy arrays. Any other such pickle is read the same way. */
#include "formats/weights/pickled.h"
#include "formats/weights/weights.h"

#define SPLIT_TABLE "UnpackBigParamInfor@@"

/* Outside a plain state dict, a tensor is the pair (internal name, array), which Paddle pickles as
 * a call to `tuple`; and a raw one is eval("data", {"data": array}), or a call to a helper. */
static const kn_py *unwrap(const kn_py *object) {
    const kn_py *variables = kn_py_argument(object, 1);
    if (kn_py_calls(object, "builtins", "eval") && kn_py_equals(kn_py_argument(object, 0), "data"))
        return variables && variables->items.count == 2 ? kn_py_get(variables, "data") : NULL;
    if (kn_py_calls(object, "paddle.framework.io_utils", "_reconstruct_dense_tensor_data"))
        return kn_py_argument(object, 0);
    const kn_py *pair =
        kn_py_calls(object, "builtins", "tuple") ? kn_py_argument(object, 0) : object;
    if (kn_py_is(pair, KN_PY_TUPLE) && pair->items.count == 2 &&
        kn_py_is_string(kn_py_item(pair, 0)))
        return kn_py_item(pair, 1);
    return object;
}

static kiln_status decode(kn_pickled *self, const kn_py *object, kiln_tensor **tensor) {
    KN_REQUIRE(!kn_py_name_in(kn_py_callee(object), "torch._utils").size, KILN_ERROR_UNSUPPORTED,
               "it is a PyTorch tensor that was saved with pickle.dump; save it with torch.save");
    KN_TRY(kn_ndarray_decode(self, unwrap(object), tensor));
    /* That is how Paddle stores bfloat16, and how it loads any such array. */
    if (*tensor && (*tensor)->type.dtype == KILN_UINT16)
        (*tensor)->type.dtype = KILN_BFLOAT16;
    return KILN_OK;
}

#define REQUIRE_SOUND(condition)                                                                   \
    KN_REQUIRE(condition, KILN_ERROR_FORMAT,                                                       \
               "the file is damaged: the pieces of a split array do not add up to it")

typedef struct joiner {
    kn_pickled *source;
    const kiln_dict *stored;
    kn_map used; /* the names of the pieces */
} joiner;

static kiln_status name_of(joiner *self, const kn_py *key, const char **name) {
    REQUIRE_SOUND(kn_py_is_string(key));
    KN_TRY(kn_pickled_charge(self->source, key->bytes.size));
    *name = kn_arena_strndup(self->source->arena, (const char *)key->bytes.data, key->bytes.size);
    return *name ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status join(joiner *self, const kn_py *entry, kiln_tensor **whole) {
    const kn_py *names = kn_py_get(entry, "slices");
    int64_t rank, dims[KN_MAX_RANK];
    REQUIRE_SOUND(kn_py_item(names, 0) &&
                  kn_py_sizes(kn_py_get(entry, "OriginShape"), dims, KN_MAX_RANK, &rank));
    size_t done = 0;
    for (size_t i = 0; i < names->items.count; i++) {
        const char *name;
        KN_TRY(name_of(self, names->items.items[i], &name));
        kiln_tensor *piece = kiln_dict_find(self->stored, name);
        REQUIRE_SOUND(piece && !kn_map_get(&self->used, name));
        KN_TRY(kn_map_put(&self->used, self->source->arena, name, piece));
        if (i == 0) {
            kn_type type;
            KN_TRY(kn_type_make(piece->type.dtype, rank, dims, &type));
            REQUIRE_SOUND(kn_type_bytes(&type) <= self->source->file->size);
            KN_TRY(kn_pickled_charge(self->source, kn_type_bytes(&type)));
            KN_TRY(kn_tensor_new(&type, whole));
            KN_TRY(kn_tensor_give(self->source->arena, *whole));
        }
        size_t size = kn_type_bytes(&piece->type);
        REQUIRE_SOUND(piece->type.dtype == (*whole)->type.dtype &&
                      size <= kn_type_bytes(&(*whole)->type) - done);
        memcpy((char *)(*whole)->data + done, piece->data, size);
        done += size;
    }
    REQUIRE_SOUND(done == kn_type_bytes(&(*whole)->type));
    return KILN_OK;
}

/* Under protocols 2 and 3, an array of 1 GiB or more is stored in flat pieces, and `table` maps its
 * name to its shape and the pieces' names. */
static kiln_status join_all(joiner *self, const kn_py *table, kiln_dict *weights) {
    REQUIRE_SOUND(table->has_keys);
    for (size_t i = 0; i < table->items.count; i += 2) {
        const char *name;
        kiln_tensor *whole;
        KN_TRY(name_of(self, table->items.items[i], &name));
        KN_TRY_IN(join(self, table->items.items[i + 1], &whole), "tensor '%.200s'", name);
        KN_TRY(kiln_dict_add(weights, name, whole));
    }
    for (size_t i = 0; i < kiln_dict_count(self->stored); i++) {
        const char *name = kiln_dict_name(self->stored, i);
        if (!kn_map_get(&self->used, name))
            KN_TRY(kiln_dict_add(weights, name, kiln_dict_tensor(self->stored, i)));
    }
    return KILN_OK;
}

static kiln_status read_pickle(kn_pickled *source, kiln_dict *weights) {
    kn_bytes input = kn_file_bytes(source->file);
    kn_pickle pickle;
    KN_TRY(kn_pickle_read(&input, source->arena, &pickle));
    KN_REQUIRE(input.size == 0, KILN_ERROR_FORMAT,
               "%zu bytes follow its pickle; save all the arrays in one dict", input.size);
    const kn_py *table = kn_py_get(pickle.root, SPLIT_TABLE);
    if (!table)
        return kn_pickled_flatten(source, &pickle, weights);
    kiln_dict *stored;
    KN_TRY(kiln_dict_create(&stored));
    kiln_status status = kn_pickled_flatten(source, &pickle, stored);
    if (status == KILN_OK)
        status = join_all(&(joiner){source, stored}, table, weights);
    kiln_dict_free(stored);
    return status;
}

kiln_status kn_pdparams_read(kn_file *file, kiln_dict *weights) {
    kn_arena arena = {0};
    kn_pickled source = kn_pickled_start(file, &arena);
    source.decode = decode;
    kiln_status status = read_pickle(&source, weights);
    kn_arena_free(&arena);
    return status;
}
