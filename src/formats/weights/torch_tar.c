/* The tar archive that PyTorch 0.1 wrote, in which torchvision's first ResNets still circulate.
 * The member `storages` has the elements, `tensors` the views of them, and `pickle` the object,
 * which refers to those tensors by key. */
#include "formats/weights/torch.h"
#include "formats/wire/tar.h"

#define TRUNCATED "the file is truncated: %s; copy or download it again"

static kiln_status find_member(const kn_pickled *self, const char *name, kn_bytes *member) {
    *member = kn_tar_find(kn_file_bytes(self->file), name);
    KN_REQUIRE(member->data, KILN_ERROR_FORMAT, TRUNCATED, "part of its tar archive is missing");
    return KILN_OK;
}

static kiln_status take_object(kn_pickled *self, kn_bytes *input, const kn_py **object) {
    kn_pickle pickle;
    KN_TRY(kn_pickle_read(input, self->arena, &pickle));
    *object = pickle.root;
    return KILN_OK;
}

static kiln_status take_count(kn_pickled *self, kn_bytes *input, int64_t *count) {
    const kn_py *object;
    KN_TRY(take_object(self, input, &object));
    KN_REQUIRE_TORCH(kn_py_size(object, count), "a count is malformed");
    return KILN_OK;
}

/* A count; that many of (key, device, class) and the elements; a list of (key, key of the whole,
 * first, count) for storages that are parts of others. */
static kiln_status read_storages(kn_pickled *self, kn_bytes input) {
    const kn_py *record, *parts;
    kn_storage *storage;
    int64_t left, first, count;
    KN_TRY(take_count(self, &input, &left));
    for (; left > 0; left--) {
        KN_TRY(take_object(self, &input, &record));
        KN_TRY(kn_storage_intern(self, kn_py_item(record, 0), &(kn_storage){kn_py_item(record, 2)},
                                 &storage));
        KN_TRY(kn_storage_take(self, &input, storage));
    }
    KN_TRY(take_object(self, &input, &parts));
    for (size_t i = 0; (record = kn_py_item(parts, i)); i++) {
        KN_TRY(kn_storage_find(self, kn_py_item(record, 1), &storage));
        kn_storage part = *storage;
        KN_REQUIRE_TORCH(kn_py_size(kn_py_item(record, 2), &first) &&
                             kn_py_size(kn_py_item(record, 3), &count),
                         "a view of a storage is malformed");
        KN_TRY(kn_storage_narrow(&part, first, count));
        KN_TRY(kn_storage_intern(self, kn_py_item(record, 0), &part, &storage));
    }
    return KILN_OK;
}

static kiln_status take_sizes(kn_bytes *input, int64_t *sizes, int64_t count, size_t width) {
    for (int64_t i = 0; i < count; i++) {
        KN_REQUIRE(input->size >= 8, KILN_ERROR_FORMAT, TRUNCATED, "it ends inside a shape");
        sizes[i] = (int64_t)kn_little_endian(input->data, width);
        KN_REQUIRE_TORCH(sizes[i] >= 0, "a tensor's offset, shape or strides are malformed");
        *input = (kn_bytes){input->data + 8, input->size - 8};
    }
    return KILN_OK;
}

/* (key, the storage's key, class), and in 8 bytes each the rank, shape, strides and offset. Only
 * half of the rank's bytes mean anything. */
static kiln_status read_tensor(kn_pickled *self, kn_bytes *input, kn_map *tensors) {
    const kn_py *record;
    kn_torch_view view = {0};
    KN_TRY(take_object(self, input, &record));
    KN_TRY(take_sizes(input, &view.rank, 1, 4));
    KN_REQUIRE(view.rank <= KN_MAX_RANK, KILN_ERROR_UNSUPPORTED,
               "a tensor has %lld dimensions, and the limit is %d", (long long)view.rank,
               KN_MAX_RANK);
    KN_TRY(take_sizes(input, view.dims, view.rank, 8));
    KN_TRY(take_sizes(input, view.strides, view.rank, 8));
    KN_TRY(take_sizes(input, &view.offset, 1, 8));
    if (view.rank == 0) /* there were no scalars then, and this meant an empty tensor */
        view.rank = 1;

    kn_storage *storage;
    kn_torch_key key;
    kiln_tensor *tensor;
    KN_TRY(kn_torch_key_of(kn_py_item(record, 0), &key));
    KN_TRY(kn_storage_find(self, kn_py_item(record, 1), &storage));
    KN_TRY(kn_torch_tensor(self, storage, &view, &tensor));
    KN_TRY(kn_tensor_give(self->arena, tensor));
    const char *kept = kn_arena_strdup(self->arena, key.text);
    return kept ? kn_map_put(tensors, self->arena, kept, tensor) : KILN_ERROR_MEMORY;
}

static kiln_status decode(kn_pickled *self, const kn_py *object, kiln_tensor **tensor) {
    const kn_py *inner = kn_torch_unwrap(object);
    /* A tuple for an id is a class and its source text. */
    if (!kn_py_is(inner, KN_PY_PERSISTENT) || kn_py_is(inner->arguments, KN_PY_TUPLE)) {
        KN_REQUIRE_TORCH(inner == object, "a parameter has no tensor");
        return kn_ndarray_decode(self, object, tensor);
    }
    kn_torch_key key;
    KN_TRY(kn_torch_key_of(inner->arguments, &key));
    *tensor = kiln_tensor_retain(kn_map_get(self->context, key.text));
    KN_REQUIRE_TORCH(*tensor, "it refers to a tensor that it does not hold");
    return KILN_OK;
}

kiln_status kn_torch_read_tar(kn_pickled *self, kiln_dict *weights) {
    kn_bytes input;
    KN_TRY(find_member(self, "storages", &input));
    KN_TRY(read_storages(self, input));

    kn_map tensors = {0};
    int64_t left;
    KN_TRY(find_member(self, "tensors", &input));
    KN_TRY(take_count(self, &input, &left));
    for (; left > 0; left--)
        KN_TRY(read_tensor(self, &input, &tensors));

    kn_pickle pickle;
    KN_TRY(find_member(self, "pickle", &input));
    KN_TRY(kn_pickle_read(&input, self->arena, &pickle));
    kn_pickled by_key = *self;
    by_key.decode = decode;
    by_key.context = &tensors;
    return kn_pickled_flatten(&by_key, &pickle, weights);
}
