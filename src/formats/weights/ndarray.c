/* A pickled NumPy array, in one of two forms:
 *   _reconstruct(...), with the state (1, shape, dtype, is_fortran, data);
 *   _frombuffer(data, dtype, shape, order), from protocol 5 on. */
#include "base/util.h"
#include "formats/weights/npy.h"
#include "formats/weights/pickled.h"

#define REQUIRE_SOUND(condition)                                                                   \
    KN_REQUIRE(condition, KILN_ERROR_FORMAT, "the file is damaged: a NumPy array is malformed")

enum { BLOCK = 256 };

typedef struct parts {
    const kn_py *shape, *dtype, *data;
    const kn_py *axes; /* if not NULL, `shape` is as stored and this transposes it */
    bool fortran_order;
} parts;

static bool take_apart(const kn_py *object, parts *array) {
    if (kn_py_calls(object, "numpy.core.multiarray", "_reconstruct") ||
        kn_py_calls(object, "numpy._core.multiarray", "_reconstruct")) {
        const kn_py *state = object->state, *order = kn_py_item(state, 3);
        *array = (parts){kn_py_item(state, 1), kn_py_item(state, 2), kn_py_item(state, 4),
                         .fortran_order = order && order->integer};
        return true;
    }
    const kn_py *order = kn_py_argument(object, 3);
    *array = (parts){
        kn_py_argument(object, 2), kn_py_argument(object, 1), kn_py_argument(object, 0),
        kn_py_equals(order, "K") ? kn_py_argument(object, 4) : NULL, kn_py_equals(order, "F")};
    return kn_py_calls(object, "numpy.core.numeric", "_frombuffer") ||
           kn_py_calls(object, "numpy._core.numeric", "_frombuffer");
}

/* Decodes `count` bytes of UTF-8 whose characters are all below 256, and returns how many it made.
 * It reads the byte before `text`, and may write one past its result. In weights it is a coin toss
 * whether a character takes one byte or two, so there are no branches, and the first loop, which
 * does all but close the gaps, can be vectorised. */
static inline size_t decode_block(const uint8_t *text, size_t count, uint8_t *target,
                                  uint8_t *faults) {
    uint8_t values[BLOCK], is_last[BLOCK], wrong = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t byte = text[i], before = (text - 1)[i];
        uint8_t follows = before >= 0xC0, mask = (uint8_t)-follows;
        wrong |= (follows ^ ((byte & 0xC0) == 0x80)) | ((byte >= 0xC0) & ((byte & 0xFE) != 0xC2));
        values[i] = (uint8_t)(byte | (mask & (uint8_t)(before << 6)));
        is_last[i] = byte < 0xC0;
    }
    size_t done = 0;
    for (size_t i = 0; i < count; i++) {
        target[done] = values[i];
        done += is_last[i];
    }
    *faults |= wrong;
    return done;
}

/* Before protocol 3, bytes are stored as the UTF-8 of the text that has them as its Latin-1. */
static kiln_status from_latin1(kn_pickled *self, kn_bytes text, size_t size, kiln_tensor **bytes) {
    kn_type type;
    REQUIRE_SOUND(size <= text.size && text.size / 2 <= size);
    KN_TRY(kn_type_make(KILN_UINT8, 1, (int64_t[]){(int64_t)size + BLOCK}, &type));
    KN_TRY(kn_pickled_charge(self, size));
    KN_TRY(kn_tensor_new(&type, bytes));
    if (text.size == 0)
        return KILN_OK;
    uint8_t *target = (*bytes)->data, faults = text.data[text.size - 1] >= 0xC0;
    const uint8_t first[] = {0, text.data[0]};
    size_t done = decode_block(first + 1, 1, target, &faults), at = 1;
    for (; at + BLOCK <= text.size && done <= size; at += BLOCK)
        done += decode_block(text.data + at, BLOCK, target + done, &faults);
    if (done <= size)
        done += decode_block(text.data + at, text.size - at, target + done, &faults);
    REQUIRE_SOUND(!faults && done == size);
    return KILN_OK;
}

/* `*bytes` may be set even on failure. */
static kiln_status read_data(kn_pickled *self, const kn_py *data, size_t size,
                             kiln_tensor **bytes) {
    if (kn_py_calls(data, "_codecs", "encode") && kn_py_equals(kn_py_argument(data, 1), "latin1"))
        data = kn_py_argument(data, 0);
    if (kn_py_is(data, KN_PY_TEXT))
        return from_latin1(self, data->bytes, size, bytes);
    if (size == 0 && kn_py_calls(data, "builtins", "bytes"))
        return kn_pickled_bytes(self, (kn_bytes){self->file->data, 0}, bytes);
    REQUIRE_SOUND(kn_py_is(data, KN_PY_BYTES) && data->bytes.size == size);
    return kn_pickled_bytes(self, data->bytes, bytes);
}

static kiln_status transpose(const kn_py *order, kn_type *type, int64_t *strides) {
    int64_t axes[KN_MAX_RANK], count, stored_strides[KN_MAX_RANK];
    REQUIRE_SOUND(kn_py_sizes(order, axes, KN_MAX_RANK, &count) && count == type->rank);
    kn_type stored = *type;
    memcpy(stored_strides, strides, sizeof stored_strides);
    unsigned seen = 0;
    for (int i = 0; i < type->rank; i++) {
        REQUIRE_SOUND(axes[i] < count && !(seen >> axes[i] & 1));
        seen |= 1u << axes[i];
        type->dims[i] = stored.dims[axes[i]];
        strides[i] = stored_strides[axes[i]];
    }
    return KILN_OK;
}

kiln_status kn_ndarray_decode(kn_pickled *self, const kn_py *object, kiln_tensor **tensor) {
    parts array;
    if (!take_apart(object, &array))
        return KILN_OK;
    REQUIRE_SOUND(kn_py_is(array.dtype, KN_PY_CALL));
    if (!kn_py_calls(array.dtype, "numpy", "dtype")) /* such as StringDType */
        return KILN_OK;
    const kn_py *code = kn_py_argument(array.dtype, 0);
    if (kn_py_is(code, KN_PY_GLOBAL))
        code = code->items.items[1];
    REQUIRE_SOUND(kn_py_is_string(code) && code->bytes.size);
    /* Strings, objects, records and times, such as a list of class names, are not tensors. */
    if (strchr("USOVMm", code->bytes.data[0]))
        return KILN_OK;
    kiln_dtype dtype = kn_npy_dtype(code->bytes);
    if (kn_py_equals(code, "bfloat16")) /* from the package ml_dtypes */
        dtype = KILN_BFLOAT16;
    KN_REQUIRE(dtype, KILN_ERROR_UNSUPPORTED,
               "NumPy's element type '%.*s' is not supported; save an array of real numbers",
               (int)KN_MIN(code->bytes.size, 32), (const char *)code->bytes.data);

    int64_t rank, dims[KN_MAX_RANK], strides[KN_MAX_RANK] = {0};
    kn_type type;
    REQUIRE_SOUND(kn_py_sizes(array.shape, dims, KN_MAX_RANK, &rank));
    KN_TRY(kn_type_make(dtype, rank, dims, &type));
    kn_npy_strides(&type, array.fortran_order, strides);
    if (array.axes)
        KN_TRY(transpose(array.axes, &type, strides));
    bool big_endian = kn_py_equals(kn_py_item(array.dtype->state, 1), ">");
    kiln_tensor *bytes = NULL;
    kiln_status status = read_data(self, array.data, kn_type_bytes(&type), &bytes);
    if (status == KILN_OK)
        status = kn_pickled_view(self, &type, bytes, 0, strides, big_endian, tensor);
    kiln_tensor_release(bytes);
    return status;
}
