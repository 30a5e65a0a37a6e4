/* Serialising a graph as a ModelProto. */
#include <inttypes.h>

#include "formats/onnx/onnx.h"
#include "formats/onnx/opsets.h"

/* A tensor of this many bytes is aligned, and goes from its own memory straight to the file. */
enum { LARGE_TENSOR = 256 };

typedef struct exporter {
    const kn_graph *graph;
    int opset;
    kn_arena arena;
    kn_pb_writer out;
    const char **names;             /* by value id; NULL for a constant that nothing has read yet */
    kn_map value_names, node_names; /* those taken, each with the last suffix tried on it */
} exporter;

/* The version of the file format that came with the opset. */
static int ir_version(int opset) {
    return opset < 12 ? 6 : opset < 15 ? 7 : opset < 19 ? 8 : opset < 21 ? 9 : 10;
}

/* Takes `wanted`, or else the first of wanted_2, wanted_3... that is free. */
static kiln_status claim(exporter *self, kn_map *taken, const char *wanted, const char **name) {
    size_t *suffix = kn_map_get(taken, wanted);
    for (*name = wanted; suffix && kn_map_get(taken, *name);) {
        *name = kn_arena_printf(&self->arena, "%s_%zu", wanted, ++*suffix);
        if (!*name)
            return KILN_ERROR_MEMORY;
    }
    suffix = kn_arena_copy(&self->arena, &(size_t){1}, sizeof *suffix);
    return suffix ? kn_map_put(taken, &self->arena, *name, suffix) : KILN_ERROR_MEMORY;
}

static kiln_status name_value(exporter *self, const kn_value *value, const char **name) {
    const char *fallback = value->producer ? value->producer->op->name : "constant";
    if (!self->names[value->id])
        KN_TRY(claim(self, &self->value_names, *value->name ? value->name : fallback,
                     &self->names[value->id]));
    *name = self->names[value->id];
    return KILN_OK;
}

/* Inputs and outputs keep their exact names, so they choose first. An output gives its name to its
 * value where it can; put_aliases serves the rest. */
static kiln_status name_ports(exporter *self) {
    const kn_graph *graph = self->graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kn_value *input = graph->inputs.items[i];
        KN_REQUIRE(*input->name, KILN_ERROR_UNSUPPORTED, "ONNX needs a name for every input");
        KN_TRY(claim(self, &self->value_names, input->name, &self->names[input->id]));
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const kn_output *output = &graph->outputs.items[i];
        const char **own = &self->names[output->value->id], *name;
        if (*own && strcmp(*own, output->name) == 0)
            continue;
        KN_REQUIRE(*output->name, KILN_ERROR_UNSUPPORTED, "ONNX needs a name for every output");
        KN_REQUIRE(!kn_map_get(&self->value_names, output->name), KILN_ERROR_UNSUPPORTED,
                   "an input and an output are both named '%s', which ONNX does not allow",
                   output->name);
        KN_TRY(claim(self, &self->value_names, output->name, &name));
        if (!*own && output->value->producer)
            *own = name;
    }
    return KILN_OK;
}

static kn_pb_mark begin_attribute(kn_pb_writer *out, const char *name, kn_onnx_kind kind) {
    kn_pb_mark mark = kn_pb_begin(out, ONNX_NODE_ATTRIBUTE);
    kn_pb_put_text(out, ONNX_ATTRIBUTE_NAME, name);
    kn_pb_put_int(out, ONNX_ATTRIBUTE_KIND, kind);
    return mark;
}

/* In the opsets that are written, only lists of integers have yet to become inputs. */
static void put_moved_input(kn_pb_writer *out, const kn_onnx_moved *move, const kiln_tensor *list) {
    kn_pb_mark mark = begin_attribute(out, move->name, ONNX_KIND_INTS);
    for (size_t i = 0; i < kn_type_count(&list->type); i++)
        kn_pb_put_int(out, ONNX_ATTRIBUTE_INTS, kn_load_int(list->type.dtype, list->data, i));
    kn_pb_end(out, mark);
}

static kiln_status put_inputs(exporter *self, const kn_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const kn_value *input = node->inputs[i];
        const kn_onnx_moved *move = kn_onnx_moved_by_input(node->op->name, i, self->opset);
        const char *name = "";
        if (move && input) {
            KN_REQUIRE(input->constant, KILN_ERROR_UNSUPPORTED,
                       "opset %d cannot express `%s` that are computed; ask for opset %d or later",
                       self->opset, move->name, move->opset);
            put_moved_input(&self->out, move, input->constant);
        } else if (!move) {
            if (input)
                KN_TRY(name_value(self, input, &name));
            kn_pb_put_text(&self->out, ONNX_NODE_INPUT, name);
        }
    }
    return KILN_OK;
}

static kiln_status put_node_name(exporter *self, const char *wanted, const kn_op *op) {
    const char *name;
    KN_TRY(claim(self, &self->node_names, *wanted ? wanted : op->name, &name));
    kn_pb_put_text(&self->out, ONNX_NODE_NAME, name);
    kn_pb_put_text(&self->out, ONNX_NODE_OP, op->name);
    return KILN_OK;
}

static kiln_status put_node(exporter *self, const kn_node *node) {
    kn_pb_mark mark = kn_pb_begin(&self->out, ONNX_GRAPH_NODE);
    KN_TRY_IN(put_inputs(self, node), KN_NODE_FORMAT, node->name, node->op->name);
    for (int i = 0; i < node->output_count; i++) {
        const char *name;
        KN_TRY(name_value(self, node->outputs[i], &name));
        kn_pb_put_text(&self->out, ONNX_NODE_OUTPUT, name);
    }
    KN_TRY(put_node_name(self, node->name, node->op));
    kn_onnx_put_attributes(&self->out, node, self->opset);
    kn_pb_end(&self->out, mark);
    return KILN_OK;
}

/* An Identity for each output that is an input, a constant or the same as an earlier output. */
static kiln_status put_aliases(exporter *self) {
    for (size_t i = 0; i < self->graph->outputs.count; i++) {
        const kn_output *output = &self->graph->outputs.items[i];
        const char *source;
        KN_TRY(name_value(self, output->value, &source));
        if (strcmp(source, output->name) == 0)
            continue;
        kn_pb_mark mark = kn_pb_begin(&self->out, ONNX_GRAPH_NODE);
        kn_pb_put_text(&self->out, ONNX_NODE_INPUT, source);
        kn_pb_put_text(&self->out, ONNX_NODE_OUTPUT, output->name);
        KN_TRY(put_node_name(self, output->name, &kn_op_identity));
        kn_pb_end(&self->out, mark);
    }
    return KILN_OK;
}

static void put_initializer(kn_pb_writer *out, const char *name, const kiln_tensor *tensor) {
    size_t size = kn_type_bytes(&tensor->type);
    bool large = size >= LARGE_TENSOR;
    kn_pb_mark mark = (large ? kn_pb_begin_pinned : kn_pb_begin)(out, ONNX_GRAPH_INITIALIZER);
    for (int i = 0; i < tensor->type.rank; i++)
        kn_pb_put_int(out, ONNX_TENSOR_DIMS, tensor->type.dims[i]);
    kn_pb_put_int(out, ONNX_TENSOR_DTYPE, tensor->type.dtype);
    kn_pb_put_text(out, ONNX_TENSOR_NAME, name);
    if (large)
        kn_pb_borrow(out, ONNX_TENSOR_RAW_DATA, tensor->data, size, ONNX_TENSOR_DOC_STRING);
    else
        kn_pb_put_bytes(out, ONNX_TENSOR_RAW_DATA, tensor->data, size);
    kn_pb_end(out, mark);
}

static void put_port(exporter *self, uint32_t tag, const char *name, const kn_type *type) {
    kn_pb_writer *out = &self->out;
    kn_pb_mark value = kn_pb_begin(out, tag);
    kn_pb_put_text(out, ONNX_VALUE_NAME, name);
    kn_pb_mark any_type = kn_pb_begin(out, ONNX_VALUE_TYPE);
    kn_pb_mark tensor_type = kn_pb_begin(out, ONNX_TYPE_TENSOR);
    kn_pb_put_int(out, ONNX_TENSOR_TYPE_DTYPE, type->dtype);
    kn_pb_mark shape = kn_pb_begin(out, ONNX_TENSOR_TYPE_SHAPE);
    for (int i = 0; i < type->rank; i++) {
        const char *symbol = kn_symbols_name(&self->graph->symbols, type->dims[i]);
        kn_pb_mark dim = kn_pb_begin(out, ONNX_SHAPE_DIM);
        if (type->dims[i] >= 0)
            kn_pb_put_int(out, ONNX_DIM_SIZE, type->dims[i]);
        else if (symbol)
            kn_pb_put_text(out, ONNX_DIM_NAME, symbol);
        kn_pb_end(out, dim);
    }
    kn_pb_end(out, shape);
    kn_pb_end(out, tensor_type);
    kn_pb_end(out, any_type);
    kn_pb_end(out, value);
}

static kiln_status put_graph(exporter *self) {
    const kn_graph *graph = self->graph;
    self->names = kn_arena_alloc(&self->arena, graph->values.count, sizeof *self->names);
    if (!self->names)
        return KILN_ERROR_MEMORY;
    KN_TRY(name_ports(self));

    kn_pb_mark mark = kn_pb_begin_pinned(&self->out, ONNX_MODEL_GRAPH);
    for (size_t i = 0; i < graph->nodes.count; i++)
        KN_TRY(put_node(self, graph->nodes.items[i]));
    KN_TRY(put_aliases(self));
    kn_pb_put_text(&self->out, ONNX_GRAPH_NAME, *graph->name ? graph->name : "graph");
    for (size_t i = 0; i < graph->inputs.count; i++)
        put_port(self, ONNX_GRAPH_INPUT, graph->inputs.items[i]->name,
                 &graph->inputs.items[i]->type);
    for (size_t i = 0; i < graph->outputs.count; i++)
        put_port(self, ONNX_GRAPH_OUTPUT, graph->outputs.items[i].name,
                 &graph->outputs.items[i].value->type);
    for (size_t i = 0; i < graph->values.count; i++)
        if (graph->values.items[i]->constant && self->names[i])
            put_initializer(&self->out, self->names[i], graph->values.items[i]->constant);
    kn_pb_end(&self->out, mark);
    return KILN_OK;
}

/* The graph goes last, so that no part of a file can pass for a whole model. */
static kiln_status put_model(exporter *self) {
    kn_pb_writer *out = &self->out;
    kn_pb_put_int(out, ONNX_MODEL_IR_VERSION, ir_version(self->opset));
    kn_pb_put_text(out, ONNX_MODEL_PRODUCER_NAME, "netkiln");
    kn_pb_put_text(out, ONNX_MODEL_PRODUCER_VERSION, kiln_version());
    kn_pb_mark mark = kn_pb_begin(out, ONNX_MODEL_OPSET);
    kn_pb_put_text(out, ONNX_OPSET_DOMAIN, "");
    kn_pb_put_int(out, ONNX_OPSET_VERSION, self->opset);
    kn_pb_end(out, mark);
    for (size_t i = 0; i < self->graph->metadata.count; i++) {
        mark = kn_pb_begin(out, ONNX_MODEL_METADATA);
        kn_pb_put_text(out, ONNX_PROPERTY_KEY, self->graph->metadata.items[i].key);
        kn_pb_put_text(out, ONNX_PROPERTY_VALUE, self->graph->metadata.items[i].value);
        kn_pb_end(out, mark);
    }
    KN_TRY(put_graph(self));
    KN_REQUIRE(kn_pb_size(out) <= KN_PB_MAX_SIZE, KILN_ERROR_UNSUPPORTED,
               "the model takes %" PRIu64 " bytes, and an ONNX file holds at most 2 GB without "
               "external data, which netkiln does not write; .safetensors can hold the weights",
               kn_pb_size(out));
    return KILN_OK;
}

kiln_status kn_onnx_write(const kn_graph *graph, kn_write_options *options, kn_writer *writer) {
    int opset = options->opset ? options->opset : KN_ONNX_DEFAULT_OPSET;
    KN_REQUIRE(opset >= KN_ONNX_OLDEST_WRITTEN && opset <= KN_ONNX_NEWEST_WRITTEN,
               KILN_ERROR_UNSUPPORTED, "opset %d is not supported; ask for one from %d to %d",
               opset, KN_ONNX_OLDEST_WRITTEN, KN_ONNX_NEWEST_WRITTEN);
    options->opset = opset;
    kn_graph *plain;
    KN_TRY(kn_onnx_downgrade(graph, opset, &plain));
    exporter self = {plain, opset};
    kiln_status status = put_model(&self);
    if (status == KILN_OK)
        status = kn_pb_send(&self.out, writer);
    kn_pb_free(&self.out);
    kn_arena_free(&self.arena);
    kn_graph_release(plain);
    return status;
}
