/* AttributeProto, to and from the fields of kn_attrs. */
#include "formats/onnx/translate.h"

enum { ATTRIBUTE_STRINGS = KN_PB_BYTES(9), KIND_STRINGS = 8 };

static const struct {
    uint64_t in_files;
    const char *name;
} kinds[] = {
    [KN_ATTR_INT] = {ONNX_KIND_INT, "an integer"},
    [KN_ATTR_FLOAT] = {ONNX_KIND_FLOAT, "a float"},
    [KN_ATTR_INTS] = {ONNX_KIND_INTS, "a list of integers"},
    [KN_ATTR_CHOICE] = {ONNX_KIND_STRING, "a string"},
    [KN_ATTR_FLOATS] = {ONNX_KIND_FLOATS, "a list of floats"},
    [KN_ATTR_CHOICES] = {KIND_STRINGS, "a list of strings"},
    [KN_ATTR_TEXT] = {ONNX_KIND_STRING, "a string"},
    [KN_ATTR_SCALAR] = {ONNX_KIND_TENSOR, "a tensor"},
};

const kn_onnx_attribute *kn_onnx_find_attribute(const kn_onnx_node *node, const char *name) {
    return kn_onnx_attribute_named(&node->attributes, name);
}

static kiln_status check_length(const kn_onnx_attribute *attribute, size_t count) {
    KN_REQUIRE(count <= KN_MAX_RANK, KILN_ERROR_UNSUPPORTED,
               "attribute `%s` has %zu values, and the limit is %d", attribute->name, count,
               KN_MAX_RANK);
    return KILN_OK;
}

static kiln_status read_numbers(const kn_onnx_attribute *attribute, uint32_t tag, kn_ints *list) {
    size_t count;
    KN_TRY(kn_pb_read_ints(attribute->message, tag, list->at, KN_MAX_RANK, &count));
    KN_TRY(check_length(attribute, count));
    list->count = (int)count;
    return KILN_OK;
}

static kiln_status read_floats(const kn_onnx_attribute *attribute, kn_floats *list) {
    kn_ints bits;
    KN_TRY(read_numbers(attribute, ONNX_ATTRIBUTE_FLOATS, &bits));
    for (list->count = 0; list->count < bits.count; list->count++)
        list->at[list->count] = kn_pb_float((uint64_t)bits.at[list->count]);
    return KILN_OK;
}

static kiln_status read_choice(const kn_attr *attr, kn_bytes string, int64_t *choice) {
    for (int64_t i = 0; attr->choices[i]; i++) {
        if (kn_bytes_equal(string, attr->choices[i])) {
            *choice = i;
            return KILN_OK;
        }
    }
    return kn_fail(KILN_ERROR_UNSUPPORTED, "attribute `%s` cannot be '%.*s'", attr->name,
                   (int)KN_MIN(string.size, 64), (const char *)string.data);
}

static kiln_status read_choices(const kn_onnx_attribute *attribute, const kn_attr *attr,
                                kn_ints *list) {
    list->count = 0;
    for (kn_pb_reader field = {attribute->message}; kn_pb_next(&field);) {
        if (field.tag != ATTRIBUTE_STRINGS)
            continue;
        KN_TRY(check_length(attribute, (size_t)list->count + 1));
        KN_TRY(read_choice(attr, field.bytes, &list->at[list->count]));
        list->count++;
    }
    return KILN_OK;
}

static kiln_status read_text(const kn_onnx_attribute *attribute, kn_text *text) {
    size_t size = attribute->string.size;
    KN_REQUIRE(size < sizeof text->at, KILN_ERROR_UNSUPPORTED,
               "attribute `%s` has %zu characters, and the limit is %zu", attribute->name, size,
               sizeof text->at - 1);
    *text = (kn_text){""};
    if (size)
        memcpy(text->at, attribute->string.data, size);
    KN_REQUIRE(strlen(text->at) == size, KILN_ERROR_FORMAT, "attribute `%s` holds a zero byte",
               attribute->name);
    return KILN_OK;
}

static kiln_status read_scalar(const kn_onnx_attribute *attribute, kn_scalar *scalar) {
    kn_arena arena = {0};
    kn_onnx_tensor tensor;
    kiln_status status = kn_onnx_parse_tensor(attribute->tensor, &arena, &tensor);
    kn_arena_free(&arena);
    KN_TRY(status);
    KN_TRY(kn_onnx_check_dtype(tensor.dtype));
    *scalar = (kn_scalar){kn_onnx_dtype(tensor.dtype)};
    size_t size = kiln_dtype_size(scalar->dtype), count;
    int64_t listed = 0;
    KN_TRY(kn_pb_read_ints(tensor.message, tensor.list_tag, &listed, 1, &count));
    KN_REQUIRE(tensor.raw.size ? tensor.raw.size == size : count == 1, KILN_ERROR_FORMAT,
               "attribute `%s` must hold one element", attribute->name);
    memcpy(&scalar->bits, tensor.raw.size ? (const void *)tensor.raw.data : &listed, size);
    return KILN_OK;
}

kiln_status kn_onnx_read_attribute(const kn_onnx_attribute *attribute, const kn_attr *attr,
                                   void *field) {
    KN_REQUIRE(attribute->kind == kinds[attr->kind].in_files, KILN_ERROR_FORMAT,
               "attribute `%s` must be %s", attribute->name, kinds[attr->kind].name);
    switch (attr->kind) {
    case KN_ATTR_INT:
        *(int64_t *)field = attribute->integer;
        break;
    case KN_ATTR_FLOAT:
        *(float *)field = attribute->real;
        break;
    case KN_ATTR_INTS:
        return read_numbers(attribute, ONNX_ATTRIBUTE_INTS, field);
    case KN_ATTR_CHOICE: /* an empty one is some exporters' way to leave the default */
        return attribute->string.size ? read_choice(attr, attribute->string, field) : KILN_OK;
    case KN_ATTR_FLOATS:
        return read_floats(attribute, field);
    case KN_ATTR_CHOICES:
        return read_choices(attribute, attr, field);
    case KN_ATTR_TEXT:
        return read_text(attribute, field);
    case KN_ATTR_SCALAR:
        return read_scalar(attribute, field);
    }
    return KILN_OK;
}

bool kn_onnx_get(kn_onnx_draft *draft, const kn_attr *attr, void *field) {
    const kn_onnx_attribute *attribute = kn_onnx_find_attribute(draft->node, attr->name);
    if (draft->b.status == KILN_OK && attribute)
        draft->b.status = kn_onnx_read_attribute(attribute, attr, field);
    else if (draft->b.status == KILN_OK && attr->required)
        draft->b.status = kn_fail(KILN_ERROR_FORMAT, "attribute `%s` is missing", attr->name);
    return attribute;
}

int64_t kn_onnx_get_int(kn_onnx_draft *draft, const char *name, int64_t fallback) {
    kn_onnx_get(draft, &(kn_attr){name, KN_ATTR_INT}, &fallback);
    return fallback;
}

float kn_onnx_get_float(kn_onnx_draft *draft, const char *name, float fallback) {
    kn_onnx_get(draft, &(kn_attr){name, KN_ATTR_FLOAT}, &fallback);
    return fallback;
}

int64_t kn_onnx_get_choice(kn_onnx_draft *draft, const char *name, const char *const *choices) {
    int64_t choice = 0;
    kn_onnx_get(draft, &(kn_attr){name, KN_ATTR_CHOICE, .choices = choices}, &choice);
    return choice;
}

static void put_scalar(kn_pb_writer *out, const kn_scalar *scalar) {
    kn_pb_mark mark = kn_pb_begin(out, ONNX_ATTRIBUTE_TENSOR);
    kn_pb_put_int(out, ONNX_TENSOR_DIMS, 1);
    kn_pb_put_int(out, ONNX_TENSOR_DTYPE, scalar->dtype);
    kn_pb_put_bytes(out, ONNX_TENSOR_RAW_DATA, &scalar->bits, kiln_dtype_size(scalar->dtype));
    kn_pb_end(out, mark);
}

void kn_onnx_put_attribute(kn_pb_writer *out, const kn_attr *attr, const kn_attrs *attrs) {
    const void *field = kn_attr_field(attr, attrs);
    const kn_ints *ints = field;
    const kn_floats *floats = field;
    kn_pb_mark mark = kn_pb_begin(out, ONNX_NODE_ATTRIBUTE);
    kn_pb_put_text(out, ONNX_ATTRIBUTE_NAME, attr->name);
    kn_pb_put_int(out, ONNX_ATTRIBUTE_KIND, (int64_t)kinds[attr->kind].in_files);
    switch (attr->kind) {
    case KN_ATTR_INT:
        kn_pb_put_int(out, ONNX_ATTRIBUTE_INT, *(const int64_t *)field);
        break;
    case KN_ATTR_FLOAT:
        kn_pb_put_float(out, ONNX_ATTRIBUTE_FLOAT, *(const float *)field);
        break;
    case KN_ATTR_INTS:
        for (int i = 0; i < ints->count; i++)
            kn_pb_put_int(out, ONNX_ATTRIBUTE_INTS, ints->at[i]);
        break;
    case KN_ATTR_CHOICE:
        kn_pb_put_text(out, ONNX_ATTRIBUTE_STRING, attr->choices[*(const int64_t *)field]);
        break;
    case KN_ATTR_FLOATS:
        for (int i = 0; i < floats->count; i++)
            kn_pb_put_float(out, ONNX_ATTRIBUTE_FLOATS, floats->at[i]);
        break;
    case KN_ATTR_CHOICES:
        for (int i = 0; i < ints->count; i++)
            kn_pb_put_text(out, ATTRIBUTE_STRINGS, attr->choices[ints->at[i]]);
        break;
    case KN_ATTR_TEXT:
        kn_pb_put_text(out, ONNX_ATTRIBUTE_STRING, field);
        break;
    case KN_ATTR_SCALAR:
        put_scalar(out, field);
        break;
    }
    kn_pb_end(out, mark);
}

void kn_onnx_put_attributes(kn_pb_writer *out, const kn_node *node, int opset) {
    const kn_op *op = node->op;
    for (const kn_attr *attr = op->attrs; attr && attr->name; attr++)
        if (!attr->internal && opset >= kn_onnx_since(op->name, attr->name) &&
            (attr->required || !kn_attr_equal(attr, &node->attrs, &op->defaults) ||
             kn_onnx_find_old_default(op->name, attr->name, opset)))
            kn_onnx_put_attribute(out, attr, &node->attrs);
}
