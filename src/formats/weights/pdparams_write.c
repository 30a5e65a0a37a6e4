/* A dict of NumPy arrays, pickled under protocol 4 as paddle.save does. It has no table of internal
 * names, which paddle.load and set_state_dict do not need. */
#include "base/memory.h"
#include "formats/weights/npy.h"
#include "formats/weights/weights.h"
#include "formats/wire/pickle.h"

static void put_op(kn_writer *writer, uint8_t code, uint64_t operand, size_t width) {
    kn_writer_write(writer, &code, 1);
    kn_writer_write(writer, &operand, width);
}

static void put(kn_writer *writer, uint8_t code) {
    put_op(writer, code, 0, 0);
}

static void put_int(kn_writer *writer, int64_t value) {
    if (value <= INT32_MAX) {
        put_op(writer, KN_PICKLE_BININT, (uint64_t)value, 4);
    } else {
        put_op(writer, KN_PICKLE_LONG1, sizeof value, 1);
        kn_writer_write(writer, &value, sizeof value);
    }
}

static void put_text(kn_writer *writer, const char *text) {
    put_op(writer, KN_PICKLE_BINUNICODE, strlen(text), 4);
    kn_writer_write(writer, text, strlen(text));
}

static void put_global(kn_writer *writer, const char *module, const char *name) {
    put_text(writer, module);
    put_text(writer, name);
    put(writer, KN_PICKLE_STACK_GLOBAL);
}

/* numpy.dtype(code, False, True), with the state (3, order, None, None, None, -1, -1, 0). */
static void put_dtype(kn_writer *writer, kiln_dtype dtype) {
    put_global(writer, "numpy", "dtype");
    put_text(writer, kn_npy_code(dtype == KILN_BFLOAT16 ? KILN_UINT16 : dtype));
    put(writer, KN_PICKLE_NEWFALSE);
    put(writer, KN_PICKLE_NEWTRUE);
    put(writer, KN_PICKLE_TUPLE3);
    put(writer, KN_PICKLE_REDUCE);
    put(writer, KN_PICKLE_MARK);
    put_int(writer, 3);
    put_text(writer, kiln_dtype_size(dtype) == 1 ? "|" : "<");
    for (int i = 0; i < 3; i++)
        put(writer, KN_PICKLE_NONE);
    put_int(writer, -1);
    put_int(writer, -1);
    put_int(writer, 0);
    put(writer, KN_PICKLE_TUPLE);
    put(writer, KN_PICKLE_BUILD);
}

/* The elements are aligned by a string before them that is dropped at once. */
static void put_elements(kn_writer *writer, const kiln_tensor *tensor) {
    static const uint8_t zeros[KN_ALIGNMENT];
    enum { PADDING_OVERHEAD = 3, LENGTH_OVERHEAD = 9 };
    size_t padding = -(writer->size + PADDING_OVERHEAD + LENGTH_OVERHEAD) % KN_ALIGNMENT;
    put_op(writer, KN_PICKLE_SHORT_BINBYTES, padding, 1);
    kn_writer_write(writer, zeros, padding);
    put(writer, KN_PICKLE_POP);
    put_op(writer, KN_PICKLE_BINBYTES8, kn_type_bytes(&tensor->type), 8);
    kn_writer_write(writer, tensor->data, kn_type_bytes(&tensor->type));
}

/* _reconstruct(ndarray, (0,), b"b"), with the state (1, shape, dtype, False, elements). NumPy 2
 * still answers to NumPy 1's name for that function, and the reverse is not so. */
static void put_array(kn_writer *writer, const kiln_tensor *tensor) {
    put_global(writer, "numpy.core.multiarray", "_reconstruct");
    put_global(writer, "numpy", "ndarray");
    put_int(writer, 0);
    put(writer, KN_PICKLE_TUPLE1);
    put_op(writer, KN_PICKLE_SHORT_BINBYTES, 1, 1);
    kn_writer_write(writer, "b", 1);
    put(writer, KN_PICKLE_TUPLE3);
    put(writer, KN_PICKLE_REDUCE);
    put(writer, KN_PICKLE_MARK);
    put_int(writer, 1);
    put(writer, KN_PICKLE_MARK);
    for (int axis = 0; axis < tensor->type.rank; axis++)
        put_int(writer, tensor->type.dims[axis]);
    put(writer, KN_PICKLE_TUPLE);
    put_dtype(writer, tensor->type.dtype);
    put(writer, KN_PICKLE_NEWFALSE);
    put_elements(writer, tensor);
    put(writer, KN_PICKLE_TUPLE);
    put(writer, KN_PICKLE_BUILD);
}

kiln_status kn_pdparams_write(const kiln_dict *weights, kn_writer *writer) {
    put_op(writer, KN_PICKLE_PROTO, 4, 1);
    put(writer, KN_PICKLE_EMPTY_DICT);
    for (size_t i = 0; i < kiln_dict_count(weights); i++) {
        const char *name = kiln_dict_name(weights, i);
        const kiln_tensor *tensor = kiln_dict_tensor(weights, i);
        kiln_dtype dtype = tensor->type.dtype;
        KN_TRY(kn_require_utf8(name));
        KN_REQUIRE(!kn_bytes_end_with((kn_bytes){(const uint8_t *)name, strlen(name)}, "@@"),
                   KILN_ERROR_UNSUPPORTED,
                   "Paddle keeps names such as '%s' for its own tables; rename that tensor", name);
        KN_REQUIRE(dtype != KILN_UINT16 && dtype != KILN_UINT32 && dtype != KILN_UINT64,
                   KILN_ERROR_UNSUPPORTED,
                   "tensor '%s': Paddle does not load %s; write .safetensors instead", name,
                   kiln_dtype_name(dtype));
        put_text(writer, name);
        put_array(writer, tensor);
        kn_tensor_evict(tensor);
        put(writer, KN_PICKLE_SETITEM);
    }
    put(writer, KN_PICKLE_STOP);
    return KILN_OK;
}
