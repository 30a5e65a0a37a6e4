#include "formats/onnx/model.h"

#include <inttypes.h>

#include "graph/control.h"

/* The first version of the file format whose models list their opsets. */
enum { IR_WITH_OPSETS = 3 };

typedef struct parser {
    kn_arena *arena;
    kn_onnx_model *model;
    int depth; /* of the graph at hand */
} parser;

static kiln_status parse_graph(parser *self, kn_bytes message, kn_onnx_graph **result);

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

static kiln_status sign(kn_bytes message, uint32_t overload_tag, kn_arena *arena, const char *op,
                        const char **signature) {
    const char *overload;
    KN_TRY(find_text(message, overload_tag, arena, &overload));
    *signature = *overload ? kn_arena_printf(arena, "%s:%s", op, overload) : op;
    return *signature ? KILN_OK : KILN_ERROR_MEMORY;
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

static kiln_status add_attribute(parser *self, kn_bytes message, kn_onnx_attributes *list) {
    kn_pb_reader field = {message};
    kn_onnx_attribute attribute = {.name = "", .message = message};
    while (kn_pb_next(&field)) {
        if (field.tag == ONNX_ATTRIBUTE_NAME) {
            KN_TRY(kn_pb_text(&field, self->arena, &attribute.name));
        } else if (field.tag == ONNX_ATTRIBUTE_KIND) {
            attribute.kind = field.value;
        } else if (field.tag == ONNX_ATTRIBUTE_INT) {
            attribute.integer = (int64_t)field.value;
        } else if (field.tag == ONNX_ATTRIBUTE_FLOAT) {
            attribute.real = kn_pb_float(field.value);
        } else if (field.tag == ONNX_ATTRIBUTE_STRING) {
            attribute.string = field.bytes;
        } else if (field.tag == ONNX_ATTRIBUTE_TENSOR) {
            attribute.tensor = field.bytes;
        } else if (field.tag == ONNX_ATTRIBUTE_REFERENCE && field.bytes.size) {
            KN_TRY(kn_pb_text(&field, self->arena, &attribute.reference));
        } else if (field.tag == ONNX_ATTRIBUTE_GRAPH) {
            kn_onnx_graph *body;
            KN_TRY(parse_graph(self, field.bytes, &body));
            attribute.graph = body;
        }
    }
    KN_TRY(kn_pb_status(&field));
    return KN_PUSH(self->arena, list, attribute);
}

const kn_onnx_attribute *kn_onnx_attribute_named(const kn_onnx_attributes *attributes,
                                                 const char *name) {
    for (size_t i = 0; i < attributes->count; i++)
        if (strcmp(attributes->items[i].name, name) == 0)
            return &attributes->items[i];
    return NULL;
}

static kiln_status add_node(parser *self, kn_bytes message, kn_onnx_graph *graph) {
    kn_arena *arena = self->arena;
    kn_onnx_node *node = kn_arena_alloc(arena, 1, sizeof *node);
    if (!node)
        return KILN_ERROR_MEMORY;
    KN_TRY(find_operator(message, ONNX_NODE_OP, ONNX_NODE_DOMAIN, arena, &node->op));
    KN_TRY(sign(message, ONNX_NODE_OVERLOAD, arena, node->op, &node->signature));
    KN_TRY(find_text(message, ONNX_NODE_NAME, arena, &node->name));
    for (kn_pb_reader field = {message}; kn_pb_next(&field);) {
        const char *name;
        if (field.tag == ONNX_NODE_INPUT) {
            KN_TRY(kn_pb_text(&field, arena, &name));
            KN_TRY(KN_PUSH(arena, &node->inputs, name));
        } else if (field.tag == ONNX_NODE_OUTPUT) {
            KN_TRY(kn_pb_text(&field, arena, &name));
            KN_TRY(KN_PUSH(arena, &node->outputs, name));
            node->name = *node->name ? node->name : name;
        } else if (field.tag == ONNX_NODE_ATTRIBUTE) {
            KN_TRY(add_attribute(self, field.bytes, &node->attributes));
        }
    }
    return KN_PUSH(arena, &graph->nodes, node);
}

static kiln_status add_initializer(kn_bytes message, kn_arena *arena, kn_onnx_graph *graph) {
    kn_onnx_tensor *tensor = kn_arena_alloc(arena, 1, sizeof *tensor);
    if (!tensor)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_onnx_parse_tensor(message, arena, tensor));
    KN_REQUIRE(!kn_map_get(&graph->initializer_names, tensor->name), KILN_ERROR_FORMAT,
               "two initializers are named '%s'", tensor->name);
    KN_TRY(kn_map_put(&graph->initializer_names, arena, tensor->name, tensor));
    return KN_PUSH(arena, &graph->initializers, tensor);
}

/* An input that has an initializer is a weight: old files must list all of theirs as inputs. */
static kiln_status parse_ports(parser *self, kn_bytes message, kn_onnx_graph *graph) {
    for (kn_pb_reader field = {message}; kn_pb_next(&field);) {
        if (field.tag != ONNX_GRAPH_INPUT && field.tag != ONNX_GRAPH_OUTPUT)
            continue;
        kn_declared value;
        KN_TRY(parse_value(field.bytes, self->arena, &self->model->symbols, &value));
        if (field.tag == ONNX_GRAPH_OUTPUT)
            KN_TRY(KN_PUSH(self->arena, &graph->outputs, value));
        else if (!kn_map_get(&graph->initializer_names, value.name))
            KN_TRY(KN_PUSH(self->arena, &graph->inputs, value));
    }
    return KILN_OK;
}

static kiln_status note_read(kn_onnx_graph *body, const kn_map *defined, kn_arena *arena,
                             const char *name) {
    if (!*name || kn_map_get(&body->read_names, name))
        return KILN_OK;
    KN_TRY(kn_map_put(&body->read_names, arena, name, body));
    if (kn_map_get(defined, name) || kn_map_get(&body->initializer_names, name))
        return KILN_OK;
    return KN_PUSH(arena, &body->captures, name);
}

static kiln_status find_captures(kn_onnx_graph *body, kn_arena *arena) {
    kn_map defined = {0};
    for (size_t i = 0; i < body->inputs.count; i++)
        KN_TRY(kn_map_put(&defined, arena, body->inputs.items[i].name, body));
    for (size_t i = 0; i < body->nodes.count; i++)
        for (size_t j = 0; j < body->nodes.items[i]->outputs.count; j++)
            KN_TRY(kn_map_put(&defined, arena, body->nodes.items[i]->outputs.items[j], body));
    for (size_t i = 0; i < body->nodes.count; i++) {
        const kn_onnx_node *node = body->nodes.items[i];
        for (size_t j = 0; j < node->inputs.count; j++)
            KN_TRY(note_read(body, &defined, arena, node->inputs.items[j]));
        for (size_t j = 0; j < node->attributes.count; j++) {
            const kn_onnx_graph *inner = node->attributes.items[j].graph;
            for (size_t k = 0; inner && k < inner->captures.count; k++)
                KN_TRY(note_read(body, &defined, arena, inner->captures.items[k]));
        }
    }
    for (size_t i = 0; i < body->outputs.count; i++)
        KN_TRY(note_read(body, &defined, arena, body->outputs.items[i].name));
    return KILN_OK;
}

static kiln_status new_graph(parser *self, kn_onnx_graph **graph) {
    *graph = kn_arena_copy(self->arena, &(kn_onnx_graph){.index = self->model->graphs.count},
                           sizeof **graph);
    return *graph ? KN_PUSH(self->arena, &self->model->graphs, *graph) : KILN_ERROR_MEMORY;
}

static kiln_status parse_graph(parser *self, kn_bytes message, kn_onnx_graph **result) {
    KN_REQUIRE(self->depth <= KN_MAX_NESTING, KILN_ERROR_UNSUPPORTED,
               "branches and loops nest more than %d deep", KN_MAX_NESTING);
    KN_TRY(new_graph(self, result));
    kn_onnx_graph *graph = *result;
    KN_TRY(find_text(message, ONNX_GRAPH_NAME, self->arena, &graph->name));
    self->depth++;
    for (kn_pb_reader field = {message}; kn_pb_next(&field);) {
        if (field.tag == ONNX_GRAPH_NODE)
            KN_TRY(add_node(self, field.bytes, graph));
        else if (field.tag == ONNX_GRAPH_INITIALIZER)
            KN_TRY(add_initializer(field.bytes, self->arena, graph));
        else if (field.tag == ONNX_GRAPH_SPARSE_INITIALIZER)
            self->model->has_sparse_initializers = true;
    }
    self->depth--;
    KN_TRY(parse_ports(self, message, graph));
    return graph == self->model->graph ? KILN_OK : find_captures(graph, self->arena);
}

static kiln_status parse_opset(kn_bytes message, kn_arena *arena, int *opset) {
    const char *domain;
    int64_t version = 0;
    size_t count;
    KN_TRY(find_text(message, ONNX_OPSET_DOMAIN, arena, &domain));
    KN_TRY(kn_pb_read_ints(message, ONNX_OPSET_VERSION, &version, 1, &count));
    if (!is_standard(domain))
        return KILN_OK;
    KN_REQUIRE(version >= 1 && version <= INT16_MAX, KILN_ERROR_FORMAT,
               "the file is damaged: it asks for opset %" PRId64, version);
    *opset = (int)version;
    return KILN_OK;
}

static kiln_status add_property(kn_bytes message, kn_arena *arena, kn_onnx_model *model) {
    kn_property property;
    KN_TRY(find_text(message, ONNX_PROPERTY_KEY, arena, &property.key));
    KN_TRY(find_text(message, ONNX_PROPERTY_VALUE, arena, &property.value));
    return KN_PUSH(arena, &model->metadata, property);
}

static kiln_status add_function(parser *self, kn_bytes message) {
    kn_arena *arena = self->arena;
    kn_onnx_graph *function;
    const char *signature;
    KN_TRY(new_graph(self, &function));
    KN_TRY(
        find_operator(message, ONNX_FUNCTION_NAME, ONNX_FUNCTION_DOMAIN, arena, &function->name));
    KN_TRY(sign(message, ONNX_FUNCTION_OVERLOAD, arena, function->name, &signature));
    for (kn_pb_reader field = {message}; kn_pb_next(&field);) {
        kn_declared port = {.type.rank = KN_RANK_UNKNOWN};
        if (field.tag == ONNX_FUNCTION_INPUT) {
            KN_TRY(kn_pb_text(&field, arena, &port.name));
            KN_TRY(KN_PUSH(arena, &function->inputs, port));
        } else if (field.tag == ONNX_FUNCTION_OUTPUT) {
            KN_TRY(kn_pb_text(&field, arena, &port.name));
            KN_TRY(KN_PUSH(arena, &function->outputs, port));
        } else if (field.tag == ONNX_FUNCTION_NODE) {
            KN_TRY(add_node(self, field.bytes, function));
        } else if (field.tag == ONNX_FUNCTION_OPSET) {
            KN_TRY(parse_opset(field.bytes, arena, &function->opset));
        } else if (field.tag == ONNX_FUNCTION_DEFAULT) {
            KN_TRY(add_attribute(self, field.bytes, &function->defaults));
        }
    }
    return kn_map_put(&self->model->functions, arena, signature, function);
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
    parser self = {arena, model};
    *model = (kn_onnx_model){0};
    while (kn_pb_next(&field)) {
        if (field.tag == ONNX_MODEL_IR_VERSION) {
            ir_version = field.value;
        } else if (field.tag == ONNX_MODEL_GRAPH) {
            KN_REQUIRE(!graph.data, KILN_ERROR_FORMAT, "the file is damaged: it has two graphs");
            graph = field.bytes;
        } else if (field.tag == ONNX_MODEL_OPSET) {
            KN_TRY(parse_opset(field.bytes, arena, &model->opset));
            lists_opsets = true;
        } else if (field.tag == ONNX_MODEL_METADATA) {
            KN_TRY(add_property(field.bytes, arena, model));
        } else if (field.tag == ONNX_MODEL_FUNCTION) {
            KN_TRY(add_function(&self, field.bytes));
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
    return parse_graph(&self, graph, &model->graph);
}
