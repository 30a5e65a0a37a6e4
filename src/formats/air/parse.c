/* From the bytes of a ModelDef to a kn_air_model. */
#include <stdlib.h>

#include "base/util.h"
#include "formats/air/air.h"

const kn_air_attr *kn_air_find_attr(const kn_air_attrs *attrs, const char *name) {
    for (size_t i = 0; i < attrs->count; i++)
        if (strcmp(attrs->items[i].name, name) == 0)
            return &attrs->items[i];
    return NULL;
}

static kiln_status parse_list(kn_bytes message, kn_arena *arena, kn_air_attr *attr) {
    size_t count;
    KN_TRY(kn_pb_read_ints(message, AIR_LIST_INT, attr->ints.at, KN_MAX_RANK, &count));
    attr->ints.count = (int)KN_MIN(count, KN_MAX_RANK);
    attr->is_too_long = count > KN_MAX_RANK;
    for (kn_pb_reader field = {message}; kn_pb_next(&field);) {
        const char *text;
        if (field.tag != AIR_LIST_TEXT)
            continue;
        KN_TRY(kn_pb_text(&field, arena, &text));
        KN_TRY(KN_PUSH(arena, &attr->texts, text));
    }
    return KILN_OK;
}

static kiln_status parse_value(kn_bytes message, kn_arena *arena, kn_air_attr *attr) {
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        attr->kind = field.tag;
        if (field.tag == AIR_ATTR_LIST)
            KN_TRY(parse_list(field.bytes, arena, attr));
        else if (field.tag == AIR_ATTR_TEXT)
            KN_TRY(kn_pb_text(&field, arena, &attr->text));
        else if (field.tag == AIR_ATTR_TENSOR)
            attr->tensor = field.bytes;
        else if (field.tag == AIR_ATTR_FLOAT)
            attr->real = kn_pb_float(field.value);
        else
            attr->whole = (int64_t)field.value;
    }
    return kn_pb_status(&field);
}

static kiln_status parse_attr(kn_bytes entry, kn_arena *arena, kn_air_attrs *attrs) {
    kn_air_attr attr = {"", .text = ""};
    kn_pb_reader field = {entry};
    while (kn_pb_next(&field)) {
        if (field.tag == AIR_ENTRY_KEY)
            KN_TRY(kn_pb_text(&field, arena, &attr.name));
        else if (field.tag == AIR_ENTRY_VALUE)
            KN_TRY(parse_value(field.bytes, arena, &attr));
    }
    KN_TRY(kn_pb_status(&field));
    return KN_PUSH(arena, attrs, attr);
}

static kiln_status parse_shape(kn_bytes message, kn_type *type) {
    const int64_t unknown_rank = -2;
    size_t rank;
    KN_TRY(kn_pb_read_ints(message, AIR_SHAPE_DIM, type->dims, KN_MAX_RANK, &rank));
    bool is_known = rank <= KN_MAX_RANK && !(rank == 1 && type->dims[0] == unknown_rank);
    type->rank = is_known ? (int)rank : KN_RANK_UNKNOWN;
    for (int i = 0; i < type->rank; i++)
        type->dims[i] = KN_MAX(type->dims[i], KN_DIM_UNKNOWN);
    return KILN_OK;
}

static kiln_status parse_descriptor(kn_bytes message, kn_arena *arena,
                                    kn_air_descriptor *descriptor) {
    *descriptor = (kn_air_descriptor){.layout = ""};
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == AIR_DESC_DTYPE)
            descriptor->type.dtype = kn_air_dtype_numbered((int64_t)field.value, false)->dtype;
        else if (field.tag == AIR_DESC_SHAPE)
            KN_TRY(parse_shape(field.bytes, &descriptor->type));
        else if (field.tag == AIR_DESC_LAYOUT)
            KN_TRY(kn_pb_text(&field, arena, &descriptor->layout));
    }
    return kn_pb_status(&field);
}

kiln_status kn_air_parse_constant(const kn_air_op *op, kn_arena *arena, kn_type *type,
                                  kn_bytes *data) {
    const kn_air_attr *value = kn_air_find_attr(&op->attrs, "value");
    KN_REQUIRE(value && value->kind == AIR_ATTR_TENSOR, KILN_ERROR_FORMAT, "it has no value");
    kn_air_descriptor descriptor = {0};
    kn_pb_reader field = {value->tensor};
    *data = (kn_bytes){value->tensor.data, 0};
    while (kn_pb_next(&field)) {
        if (field.tag == AIR_TENSOR_DESC)
            KN_TRY(parse_descriptor(field.bytes, arena, &descriptor));
        else if (field.tag == AIR_TENSOR_DATA)
            *data = field.bytes;
    }
    *type = descriptor.type;
    return kn_pb_status(&field);
}

/* "producer:index", where the name may hold colons too, and the index -1 only orders two nodes. */
static kiln_status parse_edge(const kn_pb_reader *field, kn_arena *arena, kn_air_edge *edge,
                              bool *is_control) {
    const char *text;
    KN_TRY(kn_pb_text(field, arena, &text));
    const char *colon = strrchr(text, ':');
    *edge = (kn_air_edge){0};
    *is_control = colon && strcmp(colon, ":-1") == 0;
    if (!*text || *is_control)
        return KILN_OK;
    KN_REQUIRE(colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")], KILN_ERROR_FORMAT,
               "the file is damaged: '%s' does not name a result", text);
    *edge = (kn_air_edge){kn_arena_strndup(arena, text, (size_t)(colon - text)),
                          strtoull(colon + 1, NULL, 10)};
    return edge->producer ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status parse_op_field(const kn_pb_reader *field, kn_arena *arena, kn_air_op *op) {
    kn_air_descriptor descriptor;
    kn_air_edge edge;
    bool is_control;
    switch (field->tag) {
    case AIR_OP_NAME:
        return kn_pb_text(field, arena, &op->name);
    case AIR_OP_TYPE:
        return kn_pb_text(field, arena, &op->type);
    case AIR_OP_ATTR:
        return parse_attr(field->bytes, arena, &op->attrs);
    case AIR_OP_INPUT:
        KN_TRY(parse_edge(field, arena, &edge, &is_control));
        return is_control ? KILN_OK : KN_PUSH(arena, &op->inputs, edge);
    case AIR_OP_INPUT_DESC:
        KN_TRY(parse_descriptor(field->bytes, arena, &descriptor));
        return KN_PUSH(arena, &op->input_descriptors, descriptor);
    case AIR_OP_OUTPUT_DESC:
        KN_TRY(parse_descriptor(field->bytes, arena, &descriptor));
        return KN_PUSH(arena, &op->output_descriptors, descriptor);
    default:
        return KILN_OK;
    }
}

static kiln_status parse_op(kn_bytes message, kn_arena *arena, kn_air_model *model) {
    kn_air_op *op = kn_arena_copy(arena, &(kn_air_op){"", ""}, sizeof *op);
    if (!op)
        return KILN_ERROR_MEMORY;
    kn_pb_reader field = {message};
    while (kn_pb_next(&field))
        KN_TRY(parse_op_field(&field, arena, op));
    KN_TRY(kn_pb_status(&field));
    if (strcmp(op->type, "Data") == 0)
        KN_TRY(KN_PUSH(arena, &model->inputs, op));
    return KN_PUSH(arena, &model->ops, op);
}

static kiln_status parse_graph(kn_bytes message, kn_arena *arena, kn_air_model *model) {
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == AIR_GRAPH_NAME) {
            KN_TRY(kn_pb_text(&field, arena, &model->name));
        } else if (field.tag == AIR_GRAPH_OP) {
            KN_TRY(parse_op(field.bytes, arena, model));
        } else if (field.tag == AIR_GRAPH_ATTR) {
            KN_TRY(parse_attr(field.bytes, arena, &model->attrs));
        } else if (field.tag == AIR_GRAPH_OUTPUT) {
            kn_air_edge edge;
            bool is_control;
            KN_TRY(parse_edge(&field, arena, &edge, &is_control));
            if (edge.producer)
                KN_TRY(KN_PUSH(arena, &model->outputs, edge));
        }
    }
    return kn_pb_status(&field);
}

static int64_t index_of(const kn_air_op *input) {
    const kn_air_attr *index = kn_air_find_attr(&input->attrs, "index");
    return index ? index->whole : 0;
}

static int by_index(const void *a, const void *b) {
    const kn_air_op *left = *(const kn_air_op *const *)a, *right = *(const kn_air_op *const *)b;
    int order = (index_of(left) > index_of(right)) - (index_of(left) < index_of(right));
    return order ? order : strcmp(left->name, right->name);
}

/* The graphs after the first are the bodies of control flow, which is refused where it is used. */
kiln_status kn_air_parse(const kn_file *file, kn_arena *arena, kn_air_model *model) {
    *model = (kn_air_model){""};
    kn_pb_reader field = {kn_file_bytes(file)};
    for (bool is_first = true; kn_pb_next(&field);) {
        if (field.tag == AIR_MODEL_GRAPH && is_first)
            KN_TRY(parse_graph(field.bytes, arena, model));
        is_first = is_first && field.tag != AIR_MODEL_GRAPH;
    }
    if (model->inputs.count)
        qsort(model->inputs.items, model->inputs.count, sizeof(kn_air_op *), by_index);
    return kn_pb_status(&field);
}
