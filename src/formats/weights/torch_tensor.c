/* PyTorch's storages, and the calls that make tensors of them. */
#include <inttypes.h>

#include "base/util.h"
#include "formats/weights/torch.h"

#define SAVE_PLAIN "save it as a dense float32, float16 or bfloat16 tensor"

typedef struct element {
    const char *class, *dtype_name; /* the class is NULL for types that use untyped storage */
    kiln_dtype dtype;
    size_t size;
} element;

static const element elements[] = {
    {"FloatStorage", "float32", KILN_FLOAT32, 4},
    {"HalfStorage", "float16", KILN_FLOAT16, 2},
    {"BFloat16Storage", "bfloat16", KILN_BFLOAT16, 2},
    {"DoubleStorage", "float64", KILN_FLOAT64, 8},
    {"LongStorage", "int64", KILN_INT64, 8},
    {"IntStorage", "int32", KILN_INT32, 4},
    {"ShortStorage", "int16", KILN_INT16, 2},
    {"CharStorage", "int8", KILN_INT8, 1},
    {"ByteStorage", "uint8", KILN_UINT8, 1},
    {"UntypedStorage", "uint8", KILN_UINT8, 1},
    {"BoolStorage", "bool", KILN_BOOL, 1},
    {NULL, "uint16", KILN_UINT16, 2},
    {NULL, "uint32", KILN_UINT32, 4},
    {NULL, "uint64", KILN_UINT64, 8},
    {"ComplexFloatStorage", "complex64", KILN_DTYPE_NONE, 8},
    {"ComplexDoubleStorage", "complex128", KILN_DTYPE_NONE, 16},
    {"QInt8Storage", "qint8", KILN_DTYPE_NONE, 1},
    {"QUInt8Storage", "quint8", KILN_DTYPE_NONE, 1},
    {"QInt32Storage", "qint32", KILN_DTYPE_NONE, 4},
    {"QUInt4x2Storage", "quint4x2", KILN_DTYPE_NONE, 1},
    {"QUInt2x4Storage", "quint2x4", KILN_DTYPE_NONE, 1},
};

static kiln_status refuse(const char *what, kn_bytes name) {
    return kn_fail(KILN_ERROR_UNSUPPORTED, "%s %.*s is not supported; " SAVE_PLAIN, what,
                   (int)KN_MIN(name.size, 64), (const char *)name.data);
}

/* The module does not matter: it is `torch`, `torch.storage`, or in old files `torch.cuda`. */
static kiln_status find_element(const kn_py *class, const element **found) {
    KN_REQUIRE_TORCH(kn_py_is(class, KN_PY_GLOBAL), "a storage has no class");
    kn_bytes name = class->items.items[1]->bytes;
    for (*found = elements; *found < elements + KN_COUNT_OF(elements); ++*found)
        if ((*found)->class && kn_bytes_equal(name, (*found)->class))
            return KILN_OK;
    return refuse("the storage class", name);
}

static kiln_status find_dtype(const kn_py *global, kiln_dtype *dtype) {
    kn_bytes name = kn_py_name_in(global, "torch");
    for (size_t i = 0; i < KN_COUNT_OF(elements); i++) {
        *dtype = elements[i].dtype;
        if (*dtype && kn_bytes_equal(name, elements[i].dtype_name))
            return KILN_OK;
    }
    return refuse("element type", name);
}

kiln_status kn_storage_size(const kn_storage *storage, size_t *size) {
    const element *kind;
    KN_TRY(find_element(storage->class, &kind));
    KN_REQUIRE_TORCH(storage->count >= 0 && storage->count <= KN_MAX_ELEMENTS,
                     "a storage has an impossible size");
    *size = (size_t)storage->count * kind->size;
    return KILN_OK;
}

kiln_status kn_storage_narrow(kn_storage *storage, int64_t first, int64_t count) {
    const element *kind;
    KN_TRY(find_element(storage->class, &kind));
    KN_REQUIRE_TORCH(first >= 0 && count >= 0 && first <= storage->count &&
                         count <= storage->count - first,
                     "a view reaches outside its storage");
    storage->offset += (size_t)first * kind->size;
    storage->count = count;
    return KILN_OK;
}

kiln_status kn_torch_key_of(const kn_py *object, kn_torch_key *key) {
    *key = (kn_torch_key){0};
    if (kn_py_is(object, KN_PY_INT)) {
        (void)snprintf(key->text, sizeof key->text, "%" PRId64, object->integer);
        return KILN_OK;
    }
    KN_REQUIRE_TORCH(kn_py_is_string(object) && object->bytes.size < sizeof key->text,
                     "a storage's key is malformed");
    memcpy(key->text, object->bytes.data, object->bytes.size);
    return KILN_OK;
}

kiln_status kn_storage_intern(kn_pickled *self, const kn_py *key, const kn_storage *storage,
                              kn_storage **interned) {
    kn_torch_key name;
    KN_TRY(kn_torch_key_of(key, &name));
    *interned = kn_map_get(self->context, name.text);
    if (*interned)
        return KILN_OK;
    *interned = kn_arena_copy(self->arena, storage, sizeof *storage);
    const char *kept = kn_arena_strdup(self->arena, name.text);
    if (!*interned || !kept)
        return KILN_ERROR_MEMORY;
    return kn_map_put(self->context, self->arena, kept, *interned);
}

kiln_status kn_storage_find(kn_pickled *self, const kn_py *key, kn_storage **storage) {
    kn_torch_key name;
    KN_TRY(kn_torch_key_of(key, &name));
    *storage = kn_map_get(self->context, name.text);
    KN_REQUIRE_TORCH(*storage, "it refers to a storage that it does not declare");
    return KILN_OK;
}

kiln_status kn_storage_take(kn_pickled *self, kn_bytes *input, kn_storage *storage) {
    const char *cut = "the file is truncated: it ends inside a tensor; copy or download it again";
    size_t size;
    KN_REQUIRE(input->size >= 8, KILN_ERROR_FORMAT, "%s", cut);
    storage->count = (int64_t)kn_little_endian(input->data, 8);
    KN_TRY(kn_storage_size(storage, &size));
    KN_REQUIRE(kn_bytes_hold(*input, 8, size), KILN_ERROR_FORMAT, "%s", cut);
    KN_TRY(kn_pickled_bytes(self, (kn_bytes){input->data + 8, size}, &storage->bytes));
    *input = (kn_bytes){input->data + 8 + size, input->size - 8 - size};
    return kn_tensor_give(self->arena, storage->bytes);
}

kiln_status kn_torch_tensor(kn_pickled *self, const kn_storage *storage, const kn_torch_view *view,
                            kiln_tensor **tensor) {
    const element *kind;
    size_t size;
    kn_type type;
    KN_TRY(find_element(storage->class, &kind));
    kiln_dtype dtype = view->dtype ? view->dtype : kind->dtype;
    KN_REQUIRE(dtype, KILN_ERROR_UNSUPPORTED, "element type %s is not supported; " SAVE_PLAIN,
               kind->dtype_name);
    KN_TRY(kn_type_make(dtype, view->rank, view->dims, &type));
    KN_TRY(kn_storage_size(storage, &size));
    KN_REQUIRE_TORCH(storage->bytes &&
                         storage->offset + size <= kn_type_bytes(&storage->bytes->type),
                     "the elements of a storage are missing");
    if (kn_type_count(&type) == 0)
        return kn_tensor_new(&type, tensor);
    size_t width = kiln_dtype_size(dtype);
    int64_t farthest = view->offset;
    bool overflow = false;
    for (int axis = 0; axis < type.rank; axis++) {
        int64_t reach;
        overflow |= __builtin_mul_overflow(type.dims[axis] - 1, view->strides[axis], &reach);
        overflow |= __builtin_add_overflow(farthest, reach, &farthest);
    }
    KN_REQUIRE_TORCH(!overflow && (uint64_t)farthest < size / width,
                     "a view reaches outside its storage");
    return kn_pickled_view(self, &type, storage->bytes,
                           storage->offset + (size_t)view->offset * width, view->strides,
                           storage->big_endian, tensor);
}

/* The id is ("storage", class, key, device, count), and in the legacy format also a view of that
 * storage: None or (key, first, count). */
static kiln_status storage_of(kn_pickled *self, const kn_py *reference, kn_storage *storage) {
    KN_REQUIRE_TORCH(kn_py_is(reference, KN_PY_PERSISTENT), "a tensor has no storage");
    const kn_py *id = reference->arguments, *part = kn_py_item(id, 5);
    kn_storage *whole;
    KN_TRY(kn_storage_find(self, kn_py_item(id, 2), &whole));
    *storage = *whole;
    /* One storage can be seen as several types. */
    storage->class = kn_py_item(id, 1);
    KN_REQUIRE_TORCH(kn_py_size(kn_py_item(id, 4), &storage->count), "a storage has no size");
    if (!kn_py_is(part, KN_PY_TUPLE))
        return KILN_OK;
    size_t size;
    int64_t first, count;
    KN_TRY(kn_storage_size(storage, &size));
    KN_REQUIRE_TORCH(kn_py_size(kn_py_item(part, 1), &first) &&
                         kn_py_size(kn_py_item(part, 2), &count),
                     "a view of a storage is malformed");
    return kn_storage_narrow(storage, first, count);
}

/* The arguments are (storage, offset, shape, strides), from _v2 on also (requires_grad, hooks), in
 * _v3 a dtype, and last some optional flags. */
static kiln_status rebuild(kn_pickled *self, kn_bytes function, const kn_py *arguments,
                           kiln_tensor **tensor) {
    bool has_dtype = kn_bytes_equal(function, "_rebuild_tensor_v3");
    if (!has_dtype && !kn_bytes_equal(function, "_rebuild_tensor_v2") &&
        !kn_bytes_equal(function, "_rebuild_tensor")) {
        const char *what = KN_BYTES_AT(function, 0, "_rebuild_qtensor")  ? "a quantised tensor"
                           : KN_BYTES_AT(function, 0, "_rebuild_sparse") ? "a sparse tensor"
                           : KN_BYTES_AT(function, 0, "_rebuild_meta")   ? "a tensor without data"
                                                                         : NULL;
        if (what)
            return kn_fail(KILN_ERROR_UNSUPPORTED, "%s is not supported; " SAVE_PLAIN, what);
        return refuse("a tensor from", function);
    }
    kn_torch_view view = {0};
    int64_t stride_count;
    KN_REQUIRE_TORCH(
        kn_py_size(kn_py_item(arguments, 1), &view.offset) &&
            kn_py_sizes(kn_py_item(arguments, 2), view.dims, KN_MAX_RANK, &view.rank) &&
            kn_py_sizes(kn_py_item(arguments, 3), view.strides, KN_MAX_RANK, &stride_count) &&
            stride_count == view.rank,
        "a tensor's offset, shape or strides are malformed");
    if (has_dtype)
        KN_TRY(find_dtype(kn_py_item(arguments, 6), &view.dtype));
    const kn_py *flags = kn_py_item(arguments, has_dtype ? 7 : 6);
    KN_REQUIRE(!flags || flags->items.count == 0, KILN_ERROR_UNSUPPORTED,
               "a view that negates or conjugates is not supported; clone it before saving");
    kn_storage storage;
    KN_TRY(storage_of(self, kn_py_item(arguments, 0), &storage));
    return kn_torch_tensor(self, &storage, &view, tensor);
}

const kn_py *kn_torch_unwrap(const kn_py *object) {
    bool wraps = kn_py_calls(object, "torch._utils", "_rebuild_parameter") ||
                 kn_py_calls(object, "torch._utils", "_rebuild_parameter_with_state") ||
                 kn_py_calls(object, "torch.nn.parameter", "Parameter");
    if (wraps && kn_py_argument(object, 0))
        return kn_py_argument(object, 0);
    /* Before 0.4, a parameter or variable had its tensor first in its state. */
    if (wraps || kn_py_calls(object, "torch.autograd.variable", "Variable"))
        return kn_py_item(object->state, 0);
    return object;
}

kiln_status kn_torch_decode(kn_pickled *self, const kn_py *object, kiln_tensor **tensor) {
    const kn_py *inner = kn_torch_unwrap(object);
    /* From a device that has no storages, such as a TPU. The first has bfloat16 as float32. */
    if (kn_py_calls(inner, "torch._utils", "_rebuild_device_tensor_from_numpy"))
        return kn_ndarray_decode(self, kn_py_argument(inner, 0), tensor);
    if (kn_py_calls(inner, "torch._utils", "_rebuild_device_tensor_from_cpu_tensor"))
        inner = kn_py_argument(inner, 0);
    const kn_py *function = kn_py_callee(inner), *arguments = function ? inner->arguments : NULL;
    /* A subclass, or a tensor with attributes: (function, class, arguments, state). */
    if (KN_BYTES_AT(kn_py_name_in(function, "torch._tensor"), 0, "_rebuild_from_type") ||
        KN_BYTES_AT(kn_py_name_in(function, "torch.tensor"), 0, "_rebuild_from_type")) {
        function = kn_py_item(arguments, 0);
        arguments = kn_py_item(arguments, 2);
    }
    kn_bytes name = kn_py_name_in(function, "torch._utils");
    if (KN_BYTES_AT(name, 0, "_rebuild"))
        return rebuild(self, name, arguments, tensor);
    KN_REQUIRE_TORCH(inner == object, "a parameter has no tensor");
    return kn_ndarray_decode(self, object, tensor);
}
