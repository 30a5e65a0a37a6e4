#include "formats/onnx/model.h"

#include <inttypes.h>

/* The first version of the file format whose models list their opsets. */
enum { IR_WITH_OPSETS = 3 };

/* The last field of `message` with this tag; NULL data if there is none. */
static kiln_status find_field(kn_bytes message, uint32_t tag, kn_bytes *found) {
    kn_pb_reader field = {message};
    *found = (kn_bytes){0};
    while (kn_pb_next(&field))
        if (field.tag == tag)
            *found = field.bytes;
    return kn_pb_status(&field);
}

static kiln_status find_text(kn_bytes message, uint32_t tag, kn_arena *arena, const char **text) {
    kn_pb_reader field = {0};
    *text = "";
    KN_TRY(find_field(message, tag, &field.bytes));
    return field.bytes.size ? kn_pb_text(&field, arena, text) : KILN_OK;
}

static bool is_standard(const char *domain) {
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

/* The name of an operator or function, with its domain in front unless that is the standard one. */
static kiln_status find_operator(kn_bytes message, uint32_t name_tag, uint32_t domain_tag,
                                 kn_arena *arena, const char **op) {
    const char *domain;
    KN_TRY(find_text(message, name_tag, arena, op));
    KN_TRY(find_text(message, domain_tag, arena, &domain));
    if (!is_standard(domain))
        *op = kn_arena_printf(arena, "%s.%s", domain, *op);
    return *op ? KILN_OK : KILN_ERROR_MEMORY;
}

/* Exporters write these for any size that they do not know, so two of them need not be equal. */
static bool is_placeholder(const char *name) {
    return !*name || strcmp(name, "?") == 0 || strcmp(name, "None") == 0 || strcmp(name, "-1") == 0;
}

static kiln_status parse_dim(kn_bytes message, kn_arena *arena, kn_symbols *symbols, int64_t *dim) {
    kn_pb_reader field = {message};
    *dim = KN_DIM_UNKNOWN;
    while (kn_pb_next(&field)) {
        if (field.tag == ONNX_DIM_SIZE && (int64_t)field.value >= 0) {
            *dim = (int64_t)field.value;
        } else if (field.tag == ONNX_DIM_NAME) {
            const char *name;
            KN_TRY(kn_pb_text(&field, arena, &name));
            if (!is_placeholder(name))
                KN_TRY(kn_symbols_intern(symbols, arena, name, dim));
        }
    }
    return kn_pb_status(&field);
}

static kiln_status parse_shape(kn_bytes message, kn_arena *arena, kn_symbols *symbols,
                               kn_type *type) {
    kn_pb_reader field = {message};
    type->rank = 0;
    while (kn_pb_next(&field)) {
        if (field.tag != ONNX_SHAPE_DIM)
            continue;
        if (type->rank == KN_MAX_RANK) {
            type->rank = KN_RANK_UNKNOWN;
            break;
        }
        KN_TRY(parse_dim(field.bytes, arena, symbols, &type->dims[type->rank++]));
    }
    return kn_pb_status(&field);
}

static kiln_status parse_value(kn_bytes message, kn_arena *arena, kn_symbols *symbols,
                               kn_declared *value) {
    kn_bytes type;
    kn_pb_reader field = {0};
    *value = (kn_declared){.type.rank = KN_RANK_UNKNOWN};
    KN_TRY(find_text(message, ONNX_VALUE_NAME, arena, &value->name));
    KN_TRY(find_field(message, ONNX_VALUE_TYPE, &type));
    KN_TRY(find_field(type, ONNX_TYPE_TENSOR, &field.rest));
    while (kn_pb_next(&field)) {
        if (field.tag == ONNX_TENSOR_TYPE_DTYPE)
            value->type.dtype = kn_onnx_dtype(field.value);
        else if (field.tag == ONNX_TENSOR_TYPE_SHAPE)
            KN_TRY(parse_shape(field.bytes, arena, symbols, &value->type));
    }
    return kn_pb_status(&field);
}

static kiln_status parse_attribute(kn_bytes message, kn_arena *arena,
                                   kn_onnx_attribute *attribute) {
    kn_pb_reader field = {message};
    *attribute = (kn_onnx_attribute){.name = "", .message = message};
    while (kn_pb_next(&field)) {
        if (field.tag == ONNX_ATTRIBUTE_NAME)
            KN_TRY(kn_pb_text(&field, arena, &attribute->name));
        else if (field.tag == ONNX_ATTRIBUTE_KIND)
            attribute->kind = field.value;
        else if (field.tag == ONNX_ATTRIBUTE_INT)
            attribute->integer = (int64_t)field.value;
        else if (field.tag == ONNX_ATTRIBUTE_FLOAT)
            attribute->real = kn_pb_float(field.value);
        else if (field.tag == ONNX_ATTRIBUTE_STRING)
            attribute->string = field.bytes;
        else if (field.tag == ONNX_ATTRIBUTE_TENSOR)
            attribute->tensor = field.bytes;
    }
    return kn_pb_status(&field);
}

static kiln_status add_node(kn_bytes message, kn_arena *arena, kn_onnx_model *model) {
    kn_onnx_node *node = kn_arena_alloc(arena, 1, sizeof *node);
    if (!node)
        return KILN_ERROR_MEMORY;
    KN_TRY(find_operator(message, ONNX_NODE_OP, ONNX_NODE_DOMAIN, arena, &node->op));
    KN_TRY(find_text(message, ONNX_NODE_NAME, arena, &node->name));
    for (kn_pb_reader field = {message}; kn_pb_next(&field);) {
        const char *name;
        kn_onnx_attribute attribute;
        if (field.tag == ONNX_NODE_INPUT) {
            KN_TRY(kn_pb_text(&field, arena, &name));
            KN_TRY(KN_PUSH(arena, &node->inputs, name));
        } else if (field.tag == ONNX_NODE_OUTPUT) {
            KN_TRY(kn_pb_text(&field, arena, &name));
            KN_TRY(KN_PUSH(arena, &node->outputs, name));
            node->name = *node->name ? node->name : name;
        } else if (field.tag == ONNX_NODE_ATTRIBUTE) {
            KN_TRY(parse_attribute(field.bytes, arena, &attribute));
            KN_TRY(KN_PUSH(arena, &node->attributes, attribute));
        }
    }
    return KN_PUSH(arena, &model->nodes, node);
}

static kiln_status add_initializer(kn_bytes message, kn_arena *arena, kn_onnx_model *model) {
    kn_onnx_tensor *tensor = kn_arena_alloc(arena, 1, sizeof *tensor);
    if (!tensor)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_onnx_parse_tensor(message, arena, tensor));
    KN_REQUIRE(!kn_map_get(&model->initializer_names, tensor->name), KILN_ERROR_FORMAT,
               "two initializers are named '%s'", tensor->name);
    KN_TRY(kn_map_put(&model->initializer_names, arena, tensor->name, tensor));
    return KN_PUSH(arena, &model->initializers, tensor);
}

/* An input that has an initializer is a weight: old files must list all of theirs as inputs. */
static kiln_status parse_ports(kn_bytes graph, kn_arena *arena, kn_onnx_model *model) {
    for (kn_pb_reader field = {graph}; kn_pb_next(&field);) {
        if (field.tag != ONNX_GRAPH_INPUT && field.tag != ONNX_GRAPH_OUTPUT)
            continue;
        kn_declared value;
        KN_TRY(parse_value(field.bytes, arena, &model->symbols, &value));
        if (field.tag == ONNX_GRAPH_OUTPUT)
            KN_TRY(KN_PUSH(arena, &model->outputs, value));
        else if (!kn_map_get(&model->initializer_names, value.name))
            KN_TRY(KN_PUSH(arena, &model->inputs, value));
    }
    return KILN_OK;
}

static kiln_status parse_graph(kn_bytes message, kn_arena *arena, kn_onnx_model *model) {
    KN_TRY(find_text(message, ONNX_GRAPH_NAME, arena, &model->name));
    for (kn_pb_reader field = {message}; kn_pb_next(&field);) {
        if (field.tag == ONNX_GRAPH_NODE)
            KN_TRY(add_node(field.bytes, arena, model));
        else if (field.tag == ONNX_GRAPH_INITIALIZER)
            KN_TRY(add_initializer(field.bytes, arena, model));
        else if (field.tag == ONNX_GRAPH_SPARSE_INITIALIZER)
            model->has_sparse_initializers = true;
    }
    return parse_ports(message, arena, model);
}

static kiln_status parse_opset(kn_bytes message, kn_arena *arena, kn_onnx_model *model) {
    const char *domain;
    int64_t version = 0;
    size_t count;
    KN_TRY(find_text(message, ONNX_OPSET_DOMAIN, arena, &domain));
    KN_TRY(kn_pb_read_ints(message, ONNX_OPSET_VERSION, &version, 1, &count));
    if (!is_standard(domain))
        return KILN_OK;
    KN_REQUIRE(version >= 1 && version <= INT16_MAX, KILN_ERROR_FORMAT,
               "the file is damaged: it asks for opset %" PRId64, version);
    model->opset = (int)version;
    return KILN_OK;
}

static kiln_status add_property(kn_bytes message, kn_arena *arena, kn_onnx_model *model) {
    kn_property property;
    KN_TRY(find_text(message, ONNX_PROPERTY_KEY, arena, &property.key));
    KN_TRY(find_text(message, ONNX_PROPERTY_VALUE, arena, &property.value));
    return KN_PUSH(arena, &model->metadata, property);
}

static kiln_status add_function(kn_bytes message, kn_arena *arena, kn_onnx_model *model) {
    const char *name;
    KN_TRY(find_operator(message, ONNX_FUNCTION_NAME, ONNX_FUNCTION_DOMAIN, arena, &name));
    return kn_map_put(&model->function_names, arena, name, (void *)name);
}

static kiln_status parse_producer(kn_bytes message, kn_arena *arena, kn_onnx_model *model) {
    const char *name, *version;
    KN_TRY(find_text(message, ONNX_MODEL_PRODUCER_NAME, arena, &name));
    KN_TRY(find_text(message, ONNX_MODEL_PRODUCER_VERSION, arena, &version));
    model->producer = *name && *version ? kn_arena_printf(arena, "%s %s", name, version) : name;
    return model->producer ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status truncated(const char *how) {
    return kn_fail(KILN_ERROR_FORMAT, "the file is truncated: %s; copy or download it again", how);
}

kiln_status kn_onnx_parse(const kn_file *file, kn_arena *arena, kn_onnx_model *model) {
    kn_pb_reader field = {kn_file_bytes(file)};
    kn_bytes graph = {0};
    uint64_t ir_version = 0;
    bool lists_opsets = false;
    *model = (kn_onnx_model){0};
    while (kn_pb_next(&field)) {
        if (field.tag == ONNX_MODEL_IR_VERSION) {
            ir_version = field.value;
        } else if (field.tag == ONNX_MODEL_GRAPH) {
            KN_REQUIRE(!graph.data, KILN_ERROR_FORMAT, "the file is damaged: it has two graphs");
            graph = field.bytes;
        } else if (field.tag == ONNX_MODEL_OPSET) {
            KN_TRY(parse_opset(field.bytes, arena, model));
            lists_opsets = true;
        } else if (field.tag == ONNX_MODEL_METADATA) {
            KN_TRY(add_property(field.bytes, arena, model));
        } else if (field.tag == ONNX_MODEL_FUNCTION) {
            KN_TRY(add_function(field.bytes, arena, model));
        }
    }
    if (field.fault == KN_PB_TRUNCATED)
        return truncated("it ends in the middle of the model");
    KN_TRY(kn_pb_status(&field));
    if (!graph.data)
        return truncated("it ends before the model's graph");
    if (!lists_opsets && ir_version >= IR_WITH_OPSETS)
        return truncated("it ends before the model's list of opsets");
    if (!lists_opsets)
        model->opset = 1;
    KN_TRY(parse_producer(kn_file_bytes(file), arena, model));
    return parse_graph(graph, arena, model);
}
