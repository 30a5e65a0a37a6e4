/* Magic, a version, the length of a Python dictionary literal, that literal, and the elements. */
#include "formats/weights/npy.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/util.h"
#include "formats/weights/weights.h"

/* Where the version and the literal's length are. */
enum { VERSION_AT = 6, LENGTH_AT = 8 };

/* NumPy's kind and size, which follow the byte order in `descr`. */
static const char *const dtype_codes[] = {
    [KILN_FLOAT16] = "f2", [KILN_FLOAT32] = "f4", [KILN_FLOAT64] = "f8", [KILN_BOOL] = "b1",
    [KILN_INT8] = "i1",    [KILN_INT16] = "i2",   [KILN_INT32] = "i4",   [KILN_INT64] = "i8",
    [KILN_UINT8] = "u1",   [KILN_UINT16] = "u2",  [KILN_UINT32] = "u4",  [KILN_UINT64] = "u8",
};

const char *kn_npy_code(kiln_dtype dtype) {
    return dtype < KN_COUNT_OF(dtype_codes) ? dtype_codes[dtype] : NULL;
}

kiln_dtype kn_npy_dtype(kn_bytes code) {
    for (size_t i = 0; i < KN_COUNT_OF(dtype_codes); i++)
        if (dtype_codes[i] && kn_bytes_equal(code, dtype_codes[i]))
            return (kiln_dtype)i;
    return KILN_DTYPE_NONE;
}

void kn_npy_strides(const kn_type *type, bool fortran_order, int64_t *strides) {
    for (int axis = 0; axis < type->rank; axis++)
        strides[axis] =
            fortran_order ? kn_type_span(type, 0, axis) : kn_type_span(type, axis + 1, type->rank);
}

typedef struct layout {
    kiln_dtype dtype;
    bool big_endian, fortran_order;
    int64_t rank, dims[KN_MAX_RANK];
} layout;

#define REQUIRE_SOUND(condition)                                                                   \
    KN_REQUIRE(condition, KILN_ERROR_FORMAT, "the file is damaged: the array's header is malformed")

static void advance(kn_bytes *text, size_t size) {
    *text = (kn_bytes){text->data + size, text->size - size};
}

static void skip_spaces(kn_bytes *text) {
    while (text->size && (text->data[0] == ' ' || text->data[0] == '\n' || text->data[0] == '\t'))
        advance(text, 1);
}

static bool take(kn_bytes *text, const char *token) {
    skip_spaces(text);
    bool found = kn_bytes_match(*text, 0, token, strlen(token));
    advance(text, found ? strlen(token) : 0);
    return found;
}

static bool take_string(kn_bytes *text, kn_bytes *string) {
    if (!take(text, "'") && !take(text, "\""))
        return false;
    const uint8_t *close = memchr(text->data, text->data[-1], text->size);
    if (!close)
        return false;
    *string = (kn_bytes){text->data, (size_t)(close - text->data)};
    advance(text, string->size + 1);
    return true;
}

static bool take_size(kn_bytes *text, int64_t *size) {
    skip_spaces(text);
    int digits = 0;
    for (*size = 0; text->size && text->data[0] >= '0' && text->data[0] <= '9'; advance(text, 1)) {
        if (++digits > 18)
            return false;
        *size = *size * 10 + (text->data[0] - '0');
    }
    (void)take(text, "L"); /* Python 2's long integers */
    return digits > 0;
}

static kiln_status take_descr(kn_bytes *text, layout *array) {
    KN_REQUIRE(!take(text, "["), KILN_ERROR_UNSUPPORTED,
               "structured arrays are not supported; save each field as an array of its own");
    kn_bytes descr;
    REQUIRE_SOUND(take_string(text, &descr));
    kn_bytes code = descr;
    array->big_endian = take(&code, ">");
    (void)(array->big_endian || take(&code, "<") || take(&code, "|") || take(&code, "="));
    array->dtype = kn_npy_dtype(code);
    if (array->dtype)
        return KILN_OK;
    return kn_fail(KILN_ERROR_UNSUPPORTED,
                   "NumPy's element type '%.*s'%s is not supported; save an array of real numbers",
                   (int)KN_MIN(descr.size, 32), (const char *)descr.data,
                   take(&code, "O") ? " (pickled Python objects)" : "");
}

static kiln_status take_shape(kn_bytes *text, layout *array) {
    REQUIRE_SOUND(take(text, "("));
    bool more = true;
    for (array->rank = 0; !take(text, ")"); array->rank++) {
        int64_t size;
        REQUIRE_SOUND(more && take_size(text, &size));
        if (array->rank < KN_MAX_RANK)
            array->dims[array->rank] = size;
        more = take(text, ",");
    }
    return KILN_OK;
}

static kiln_status parse_literal(kn_bytes text, layout *array) {
    bool has_order = false, more = true;
    *array = (layout){.rank = -1};
    REQUIRE_SOUND(take(&text, "{"));
    while (!take(&text, "}")) {
        kn_bytes key;
        REQUIRE_SOUND(more && take_string(&text, &key) && take(&text, ":"));
        if (kn_bytes_equal(key, "descr")) {
            KN_TRY(take_descr(&text, array));
        } else if (kn_bytes_equal(key, "shape")) {
            KN_TRY(take_shape(&text, array));
        } else {
            array->fortran_order = take(&text, "True");
            has_order = array->fortran_order || take(&text, "False");
            REQUIRE_SOUND(kn_bytes_equal(key, "fortran_order") && has_order);
        }
        more = take(&text, ",");
    }
    skip_spaces(&text);
    REQUIRE_SOUND(text.size == 0 && has_order && array->dtype && array->rank >= 0);
    return KILN_OK;
}

static kiln_status parse_header(kn_bytes bytes, layout *array, size_t *start) {
    const char *cut = "the file is truncated: it ends inside its header; copy or download it again";
    KN_REQUIRE(KN_BYTES_AT(bytes, 0, KN_NPY_MAGIC), KILN_ERROR_FORMAT, "it is not a NumPy array");
    KN_REQUIRE(bytes.size >= LENGTH_AT, KILN_ERROR_FORMAT, "%s", cut);
    int major = bytes.data[VERSION_AT], minor = bytes.data[VERSION_AT + 1];
    KN_REQUIRE(major >= 1 && major <= 3 && minor == 0, KILN_ERROR_UNSUPPORTED,
               "version %d.%d of the .npy format is not supported, only 1.0 to 3.0", major, minor);
    size_t width = major == 1 ? 2 : 4;
    KN_REQUIRE(kn_bytes_hold(bytes, LENGTH_AT, width), KILN_ERROR_FORMAT, "%s", cut);
    size_t length = kn_little_endian(bytes.data + LENGTH_AT, width);
    KN_REQUIRE(length <= KN_MAX_HEADER_BYTES, KILN_ERROR_FORMAT,
               "the file is damaged: its header claims %zu bytes, and the limit is %d", length,
               KN_MAX_HEADER_BYTES);
    KN_REQUIRE(kn_bytes_hold(bytes, LENGTH_AT + width, length), KILN_ERROR_FORMAT, "%s", cut);
    *start = LENGTH_AT + width + length;
    return parse_literal((kn_bytes){bytes.data + LENGTH_AT + width, length}, array);
}

void kn_swap_bytes(kiln_tensor *tensor) {
    size_t width = kiln_dtype_size(tensor->type.dtype);
    uint8_t *element = tensor->data;
    for (size_t left = kn_type_count(&tensor->type); left > 0; left--, element += width) {
        for (size_t low = 0, high = width - 1; low < high; low++, high--) {
            uint8_t byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

static kiln_status rearrange(const layout *array, const kn_type *type, const uint8_t *elements,
                             kiln_tensor **tensor) {
    int64_t strides[KN_MAX_RANK];
    kn_npy_strides(type, array->fortran_order, strides);
    KN_TRY(kn_tensor_gather(type, elements, strides, tensor));
    if (array->big_endian)
        kn_swap_bytes(*tensor);
    return KILN_OK;
}

kiln_status kn_npy_decode(kiln_tensor *contents, kiln_tensor **array) {
    kn_bytes bytes = {contents->data, kn_type_bytes(&contents->type)};
    layout stored;
    size_t start;
    kn_type type;
    KN_TRY(parse_header(bytes, &stored, &start));
    KN_TRY(kn_type_make(stored.dtype, stored.rank, stored.dims, &type));
    size_t end = start + kn_type_bytes(&type);
    KN_REQUIRE(end <= bytes.size, KILN_ERROR_FORMAT,
               "the file is truncated: it has %zu of %zu bytes; copy or download it again",
               bytes.size, end);
    KN_REQUIRE(end == bytes.size, KILN_ERROR_FORMAT,
               "%zu bytes follow the array; save several arrays with numpy.savez",
               bytes.size - end);
    if (stored.big_endian || stored.fortran_order)
        return rearrange(&stored, &type, bytes.data + start, array);
    KN_TRY(kn_tensor_view(&type, contents, array));
    (*array)->data = (uint8_t *)contents->data + start; /* the view leaves out the header */
    return KILN_OK;
}

kiln_status kn_npy_read(kn_file *file, kiln_dict *weights) {
    kn_type type;
    kiln_tensor *contents, *array;
    KN_TRY(kn_type_make(KILN_UINT8, 1, (int64_t[]){(int64_t)file->size}, &type));
    KN_TRY(kn_tensor_map(&type, file, file->data, &contents));
    kiln_status status = kn_npy_decode(contents, &array);
    kiln_tensor_release(contents);
    KN_TRY(status);
    return kn_dict_give(weights, "", array);
}

kiln_status kn_npy_make_header(const kn_type *type, kn_npy_header *header) {
    const char *code = kn_npy_code(type->dtype);
    KN_REQUIRE(code, KILN_ERROR_UNSUPPORTED, "NumPy has no %s; write .safetensors instead",
               kiln_dtype_name(type->dtype));
    /* Eight dimensions of 13 digits fit. */
    char *text = (char *)header->data;
    size_t room = sizeof header->data, size = LENGTH_AT + 2;
    size += (size_t)snprintf(text + size, room - size,
                             "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                             kiln_dtype_size(type->dtype) == 1 ? '|' : '<', code);
    for (int i = 0; i < type->rank; i++)
        size +=
            (size_t)snprintf(text + size, room - size, "%s%" PRId64, i ? ", " : "", type->dims[i]);
    size += (size_t)snprintf(text + size, room - size, "%s), }", type->rank == 1 ? "," : "");

    header->size = (size_t)kn_round_up((int64_t)size + 1, KN_ALIGNMENT);
    memset(text + size, ' ', header->size - size);
    text[header->size - 1] = '\n';
    uint16_t length = (uint16_t)(header->size - LENGTH_AT - 2);
    memcpy(header->data, KN_NPY_MAGIC "\1", LENGTH_AT); /* the terminator is the minor version */
    memcpy(header->data + LENGTH_AT, &length, sizeof length);
    return KILN_OK;
}

kiln_status kn_npy_write(const kiln_dict *weights, kn_writer *writer) {
    KN_REQUIRE(kiln_dict_count(weights) == 1, KILN_ERROR_UNSUPPORTED,
               "a .npy file holds one tensor, and there are %zu; write .npz instead",
               kiln_dict_count(weights));
    const kiln_tensor *tensor = kiln_dict_tensor(weights, 0);
    kn_npy_header header;
    KN_TRY(kn_npy_make_header(&tensor->type, &header));
    kn_writer_write(writer, header.data, header.size);
    kn_writer_write(writer, tensor->data, kn_type_bytes(&tensor->type));
    return KILN_OK;
}
