/* TensorProto, and the other ways in which a Constant node can spell one. */
#include <inttypes.h>

#include "base/util.h"
#include "formats/onnx/model.h"

kiln_status kn_onnx_check_dtype(uint64_t dtype) {
    static const char *const lacking[] = {
        [8] = "string",          [14] = "complex64",      [15] = "complex128",
        [17] = "float8e4m3fn",   [18] = "float8e4m3fnuz", [19] = "float8e5m2",
        [20] = "float8e5m2fnuz", [21] = "uint4",          [22] = "int4",
        [23] = "float4e2m1",     [24] = "float8e8m0",     [25] = "uint2",
        [26] = "int2",
    };
    if (kiln_dtype_size(kn_onnx_dtype(dtype)))
        return KILN_OK;
    if (dtype < KN_COUNT_OF(lacking) && lacking[dtype])
        return kn_fail(KILN_ERROR_UNSUPPORTED, "element type %s is not supported", lacking[dtype]);
    return kn_fail(KILN_ERROR_UNSUPPORTED, "element type %" PRIu64 " is not supported", dtype);
}

/* The typed list that holds elements of this type. Those in `int32_data` are bit patterns. */
static uint32_t list_tag(kiln_dtype dtype) {
    switch (dtype) {
    case KILN_FLOAT32:
        return ONNX_TENSOR_FLOATS;
    case KILN_FLOAT64:
        return ONNX_TENSOR_DOUBLES;
    case KILN_INT64:
        return ONNX_TENSOR_INT64S;
    case KILN_UINT32:
    case KILN_UINT64:
        return ONNX_TENSOR_UINT64S;
    default:
        return ONNX_TENSOR_INT32S;
    }
}

kiln_status kn_onnx_parse_tensor(kn_bytes message, kn_arena *arena, kn_onnx_tensor *tensor) {
    *tensor = (kn_onnx_tensor){.name = "", .message = message};
    KN_TRY(kn_pb_read_ints(message, ONNX_TENSOR_DIMS, tensor->dims, KN_MAX_RANK, &tensor->rank));
    for (kn_pb_reader field = {message}; kn_pb_next(&field);) {
        if (field.tag == ONNX_TENSOR_NAME)
            KN_TRY(kn_pb_text(&field, arena, &tensor->name));
        else if (field.tag == ONNX_TENSOR_DTYPE)
            tensor->dtype = field.value;
        else if (field.tag == ONNX_TENSOR_RAW_DATA)
            tensor->raw = field.bytes;
        else if (field.tag == ONNX_TENSOR_LOCATION)
            tensor->external = field.value != 0;
    }
    tensor->list_tag = list_tag(kn_onnx_dtype(tensor->dtype));
    return KILN_OK;
}

/* The elements, if they are floats in one packed run of the right size, as writers leave them. */
static const uint8_t *find_packed_floats(const kn_onnx_tensor *source, const kn_type *type) {
    if (type->dtype != KILN_FLOAT32 && type->dtype != KILN_FLOAT64)
        return NULL;
    const uint8_t *run = NULL;
    int pieces = 0;
    for (kn_pb_reader field = {source->message}; pieces < 2 && kn_pb_next(&field);) {
        if (field.tag >> 3 != source->list_tag >> 3)
            continue;
        pieces++;
        if (field.tag == KN_PB_BYTES(field.tag >> 3) && field.bytes.size == kn_type_bytes(type))
            run = field.bytes.data;
    }
    return pieces == 1 ? run : NULL;
}

static kiln_status decode_list(const kn_onnx_tensor *source, const kn_type *type,
                               kiln_tensor **tensor) {
    size_t count, width = kiln_dtype_size(type->dtype);
    KN_TRY(kn_pb_read_ints(source->message, source->list_tag, NULL, 0, &count));
    KN_REQUIRE(count == kn_type_count(type), KILN_ERROR_FORMAT,
               "the file is damaged: %s has %zu elements", kn_type_text(type, NULL).text, count);
    KN_TRY(kn_tensor_new(type, tensor));
    kn_pb_numbers numbers = {{source->message}, source->list_tag};
    uint64_t bits;
    for (size_t i = 0; i < count && kn_pb_next_number(&numbers, &bits); i++)
        memcpy((char *)(*tensor)->data + i * width, &bits, width);
    return KILN_OK;
}

kiln_status kn_onnx_load_tensor(kn_file *file, const kn_onnx_tensor *source, kiln_tensor **tensor) {
    kn_type type;
    KN_REQUIRE(!source->external, KILN_ERROR_UNSUPPORTED,
               "only initializers and Constant nodes can have external data");
    KN_TRY(kn_onnx_check_dtype(source->dtype));
    KN_TRY(kn_type_make(kn_onnx_dtype(source->dtype), (int64_t)source->rank, source->dims, &type));
    if (source->raw.size) {
        KN_REQUIRE(source->raw.size == kn_type_bytes(&type), KILN_ERROR_FORMAT,
                   "the file is damaged: %s has %zu bytes", kn_type_text(&type, NULL).text,
                   source->raw.size);
        return kn_tensor_map(&type, file, source->raw.data, tensor);
    }
    const uint8_t *run = find_packed_floats(source, &type);
    return run ? kn_tensor_map(&type, file, run, tensor) : decode_list(source, &type, tensor);
}

kiln_status kn_onnx_parse_constant(const kn_onnx_node *node, kn_arena *arena,
                                   kn_onnx_tensor *tensor) {
    static const struct {
        const char *name;
        kiln_dtype dtype;
        uint32_t tag;
        size_t rank;
    } spellings[] = {
        {"value_float", KILN_FLOAT32, ONNX_ATTRIBUTE_FLOAT, 0},
        {"value_floats", KILN_FLOAT32, ONNX_ATTRIBUTE_FLOATS, 1},
        {"value_int", KILN_INT64, ONNX_ATTRIBUTE_INT, 0},
        {"value_ints", KILN_INT64, ONNX_ATTRIBUTE_INTS, 1},
    };
    KN_REQUIRE(node->attributes.count == 1 && node->inputs.count == 0, KILN_ERROR_FORMAT,
               "it must have one attribute and no inputs");
    const kn_onnx_attribute *attribute = &node->attributes.items[0];
    if (strcmp(attribute->name, "value") == 0)
        return kn_onnx_parse_tensor(attribute->tensor, arena, tensor);
    for (size_t i = 0; i < KN_COUNT_OF(spellings); i++) {
        if (strcmp(attribute->name, spellings[i].name) != 0)
            continue;
        size_t count;
        KN_TRY(kn_pb_read_ints(attribute->message, spellings[i].tag, NULL, 0, &count));
        *tensor = (kn_onnx_tensor){
            .name = "",
            .dtype = spellings[i].dtype,
            .rank = spellings[i].rank,
            .dims = {(int64_t)count},
            .message = attribute->message,
            .list_tag = spellings[i].tag,
        };
        return KILN_OK;
    }
    return kn_fail(KILN_ERROR_UNSUPPORTED, "attribute `%s` is not supported", attribute->name);
}
