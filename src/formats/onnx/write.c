/* Serialising a graph as a ModelProto: its ports, states, weights and metadata. */
#include <inttypes.h>

#include "base/util.h"
#include "formats/onnx/external.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/opsets.h"
#include "formats/onnx/states.h"
#include "formats/onnx/writer.h"

enum {
    IR_WITH_FUNCTIONS = 8,
    SMALLEST_EXTERNAL = 1024, /* shape inference cannot read external axes and shapes */
    TENSOR_OVERHEAD = 256,    /* more than an initializer takes beside its name and elements */
};

typedef struct exporter {
    const kn_graph *graph;
    const kn_write_options *options;
    kn_writer *file;
    kn_onnx_writer writer;
    kn_onnx_unit unit;
    kn_onnx_block block;
    kn_onnx_states states;
} exporter;

/* The version of the file format that came with the opset. */
static int ir_version(int opset) {
    return opset < 12 ? 6 : opset < 15 ? 7 : opset < 19 ? 8 : opset < 21 ? 9 : 10;
}

static const char *output_name(const exporter *self, size_t index) {
    size_t plain = kn_graph_plain_outputs(self->graph);
    return index < plain ? self->graph->outputs.items[index].name
                         : self->states.items[index - plain].output;
}

/* An output gives its name to its value where it can; put_aliases serves the rest. */
static void offer_name(exporter *self, const kn_value *value, const char *name) {
    if (!self->block.names[value->id] && value->producer)
        self->block.names[value->id] = name;
}

/* Inputs and outputs keep their exact names, so they choose first. */
static kiln_status name_ports(exporter *self) {
    const kn_graph *graph = self->graph;
    const char **names = self->block.names;
    for (size_t i = 0; i < kn_graph_plain_inputs(graph); i++) {
        const kn_value *input = graph->inputs.items[i];
        KN_REQUIRE(*input->name, KILN_ERROR_UNSUPPORTED, "ONNX needs a name for every input");
        KN_TRY(kn_onnx_new_name(&self->unit, input->name, &names[input->id]));
    }
    for (size_t i = 0; i < kn_graph_plain_outputs(graph); i++) {
        const kn_output *output = &graph->outputs.items[i];
        const char *name = names[output->value->id];
        if (name && strcmp(name, output->name) == 0)
            continue;
        KN_REQUIRE(*output->name, KILN_ERROR_UNSUPPORTED, "ONNX needs a name for every output");
        KN_REQUIRE(!kn_map_get(&self->unit.value_names, output->name), KILN_ERROR_UNSUPPORTED,
                   "an input and an output are both named '%s', which ONNX does not allow",
                   output->name);
        KN_TRY(kn_onnx_new_name(&self->unit, output->name, &name));
        offer_name(self, output->value, name);
    }
    return KILN_OK;
}

/* The initial value stays out of `weights_by_key`, lest a constant that shares it read the input.
 */
static kiln_status name_state(exporter *self, size_t index) {
    const kn_graph *graph = self->graph;
    kn_arena *arena = &self->writer.arena;
    const kn_value *input = graph->inputs.items[kn_graph_plain_inputs(graph) + index];
    kn_onnx_state state = {input->name};
    KN_TRY(kn_onnx_new_name(&self->unit, input->name, &state.input));
    KN_TRY(kn_onnx_new_name(&self->unit, kn_arena_printf(arena, "%s.next", input->name),
                            &state.output));
    self->block.names[input->id] = state.input;
    offer_name(self, graph->outputs.items[kn_graph_plain_outputs(graph) + index].value,
               state.output);
    KN_TRY(KN_PUSH(arena, &self->unit.weights,
                   (kn_onnx_weight){state.input, input->name, graph->states.items[index]}));
    KN_TRY(
        KN_NOTE(&self->file->notes,
                "ONNX has no state, so the parameter '%s' became the optional input '%s' and the "
                "output '%s'; give each run the one that the last gave",
                state.name, state.input, state.output));
    return KN_PUSH(arena, &self->states, state);
}

/* An Identity for each output that is an input, a constant or the same as an earlier output. */
static kiln_status put_aliases(exporter *self) {
    for (size_t i = 0; i < self->graph->outputs.count; i++) {
        const char *source;
        KN_TRY(kn_onnx_name_value(&self->block, self->graph->outputs.items[i].value, &source));
        if (strcmp(source, output_name(self, i)) != 0)
            KN_TRY(kn_onnx_put_unary(&self->block, "Identity", source, output_name(self, i)));
    }
    return KILN_OK;
}

static void put_initializer(kn_pb_writer *out, const kn_onnx_weight *weight, kn_writer *side) {
    const kiln_tensor *tensor = weight->tensor;
    size_t size = kn_type_bytes(&tensor->type);
    bool is_external = side && size >= SMALLEST_EXTERNAL;
    bool borrows = !is_external && size >= KN_ONNX_LARGE_TENSOR;
    kn_pb_mark mark = (borrows ? kn_pb_begin_pinned : kn_pb_begin)(out, ONNX_GRAPH_INITIALIZER);
    kn_onnx_put_tensor_header(out, weight->name, &tensor->type);
    if (is_external)
        kn_onnx_put_external(out, side, tensor);
    else if (borrows)
        kn_pb_borrow(out, ONNX_TENSOR_RAW_DATA, tensor->data, size, ONNX_TENSOR_DOC_STRING);
    else
        kn_pb_put_bytes(out, ONNX_TENSOR_RAW_DATA, tensor->data, size);
    kn_pb_end(out, mark);
}

/* `*side` is NULL if the model fits one file. */
static kiln_status open_side_file(exporter *self, kn_writer **side) {
    uint64_t size = kn_pb_size(&self->unit.out);
    size_t largest = 0;
    for (size_t i = 0; i < self->unit.weights.count; i++) {
        const kn_onnx_weight *weight = &self->unit.weights.items[i];
        size += kn_type_bytes(&weight->tensor->type) + strlen(weight->name) + TENSOR_OVERHEAD;
        largest = KN_MAX(largest, kn_type_bytes(&weight->tensor->type));
    }
    *side = NULL;
    if (!kn_must_split(self->options, size, KN_PB_MAX_SIZE) || largest < SMALLEST_EXTERNAL)
        return KILN_OK;
    const char *name =
        kn_arena_printf(&self->writer.arena, "%s.data", kn_path_name(self->file->path));
    KN_TRY(name ? kn_writer_add_side(self->file, name, side) : KILN_ERROR_MEMORY);
    return KN_NOTE(&self->file->notes,
                   "the weights are too large for one ONNX file, and are in %s; keep it beside the "
                   "model, under that name",
                   name);
}

static kiln_status put_graph(exporter *self) {
    const kn_graph *graph = self->graph;
    kn_pb_writer *out = &self->unit.out;
    kn_pb_mark mark = kn_pb_begin_pinned(out, ONNX_MODEL_GRAPH);
    KN_TRY(kn_onnx_put_nodes(&self->block));
    KN_TRY(put_aliases(self));
    kn_pb_put_text(out, ONNX_GRAPH_NAME, *graph->name ? graph->name : "graph");
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kn_value *input = graph->inputs.items[i];
        kn_onnx_put_port(&self->block, ONNX_GRAPH_INPUT, self->block.names[input->id],
                         &input->type);
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        kn_onnx_put_port(&self->block, ONNX_GRAPH_OUTPUT, output_name(self, i),
                         &graph->outputs.items[i].value->type);
    kn_writer *side;
    KN_TRY(open_side_file(self, &side));
    for (size_t i = 0; i < self->unit.weights.count; i++)
        put_initializer(out, &self->unit.weights.items[i], side);
    kn_pb_end(out, mark);
    return KILN_OK;
}

static kiln_status put_metadata(exporter *self) {
    for (size_t i = 0; i < self->graph->metadata.count; i++) {
        const kn_property *property = &self->graph->metadata.items[i];
        if (strcmp(property->key, KN_ONNX_STATES_KEY) != 0)
            kn_onnx_put_property(&self->unit.out, ONNX_MODEL_METADATA, property->key,
                                 property->value);
    }
    if (!self->states.count)
        return KILN_OK;
    const char *text;
    KN_TRY(kn_onnx_describe_states(&self->states, &self->writer.arena, &text));
    kn_onnx_put_property(&self->unit.out, ONNX_MODEL_METADATA, KN_ONNX_STATES_KEY, text);
    return KILN_OK;
}

static void put_function(kn_pb_writer *out, const kn_onnx_unit *function) {
    kn_pb_mark mark = kn_pb_begin(out, ONNX_MODEL_FUNCTION);
    kn_pb_put_text(out, ONNX_FUNCTION_NAME, function->name);
    kn_pb_put_text(out, ONNX_FUNCTION_DOMAIN, KN_ONNX_FUNCTION_DOMAIN);
    kn_buffer_append(&out->copied, function->out.copied.data, function->out.copied.size);
    kn_pb_end(out, mark);
}

/* The graph goes last, so that no part of a file can pass for a whole model. */
static kiln_status put_model(exporter *self) {
    kn_onnx_writer *writer = &self->writer;
    kn_pb_writer *out = &self->unit.out;
    KN_TRY(kn_onnx_define_functions(writer, self->graph));
    KN_TRY(kn_onnx_open_block(&self->unit, self->graph, ONNX_GRAPH_NODE, &self->block));
    self->block.is_main = true;
    KN_TRY(name_ports(self));
    for (size_t i = 0; i < self->graph->states.count; i++)
        KN_TRY(name_state(self, i));

    int least_version = writer->functions.count ? IR_WITH_FUNCTIONS : 0;
    kn_pb_put_int(out, ONNX_MODEL_IR_VERSION, KN_MAX(ir_version(writer->opset), least_version));
    kn_pb_put_text(out, ONNX_MODEL_PRODUCER_NAME, "netkiln");
    kn_pb_put_text(out, ONNX_MODEL_PRODUCER_VERSION, kiln_version());
    kn_onnx_put_opset(out, ONNX_MODEL_OPSET, "", writer->opset);
    if (writer->functions.count)
        kn_onnx_put_opset(out, ONNX_MODEL_OPSET, KN_ONNX_FUNCTION_DOMAIN, 1);
    KN_TRY(put_metadata(self));
    for (size_t i = 0; i < writer->functions.count; i++)
        put_function(out, writer->functions.items[i]);
    KN_TRY(put_graph(self));
    KN_REQUIRE(kn_pb_size(out) <= KN_PB_MAX_SIZE, KILN_ERROR_UNSUPPORTED,
               "the graph takes %" PRIu64
               " bytes without its large weights, and an ONNX file holds "
               "at most 2 GB",
               kn_pb_size(out));
    return kn_pb_send(out, self->file);
}

kiln_status kn_onnx_write(const kn_graph *graph, kn_write_options *options, kn_writer *writer) {
    int opset = options->opset ? options->opset : KN_ONNX_DEFAULT_OPSET;
    KN_REQUIRE(opset >= KN_ONNX_OLDEST_WRITTEN && opset <= KN_ONNX_NEWEST_WRITTEN,
               KILN_ERROR_UNSUPPORTED, "opset %d is not supported; ask for one from %d to %d",
               opset, KN_ONNX_OLDEST_WRITTEN, KN_ONNX_NEWEST_WRITTEN);
    options->opset = opset;
    kn_graph *plain;
    KN_TRY(kn_onnx_downgrade(graph, opset, &plain));
    exporter self = {plain,
                     options,
                     writer,
                     {.opset = opset, .merges_copies = plain->nesting > 0},
                     {&self.writer}};
    kiln_status status = put_model(&self);
    kn_pb_free(&self.unit.out);
    kn_arena_free(&self.writer.arena);
    kn_graph_release(plain);
    return status;
}
