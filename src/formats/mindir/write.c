/* The whole model: its main graph, weights and header.
 *
 * Files are of mind_ir_version 1, in which settings are attributes. Later releases of MindSpore
 * move them into inputs as they load it, whereas earlier ones refuse any later version. */
#include <inttypes.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "formats/mindir/mindir.h"
#include "formats/mindir/writing.h"

/* A tensor of this many bytes is aligned, and goes from its own memory straight to the file. */
enum { LARGE_TENSOR = 256 };

/* Where MindSpore itself moves the weights into a file of their own. */
#define SPLIT_LIMIT ((uint64_t)1 << 30)

/* The release whose operators these are. */
#define RELEASE "2.0.0"

static const kn_ms_result monad_type = {MINDIR_KIND_MEMORY_MONAD};

/* A copy, since a Load gives the parameter's own memory, which Assign will overwrite. */
static const char *emit_state(kn_ms_emitter *self, const kn_graph *graph, size_t index,
                              const char *id) {
    const kiln_tensor *initial = graph->states.items[index];
    const char *loaded = kn_ms_add_parameter(self, id, initial);
    const char *copy =
        kn_ms_emit(self, "TensorMove", KN_MS_IDS(loaded), NULL, kn_ms_typed(&initial->type));
    if (!self->status)
        self->loads.items[index] = copy;
    return copy;
}

/* Every read of a parameter, and then every assignment; gives the last monad. */
static const char *emit_effects(kn_ms_emitter *self, const kn_graph *graph,
                                const char *const *state_ids) {
    kn_ms_result loads = {MINDIR_KIND_TUPLE, self->load_types.items, self->loads.count};
    const char *done = kn_ms_emit(self, "MakeTuple", self->loads.items, loads.count, NULL, loads);
    const char *monad =
        kn_ms_emit(self, "UpdateState", KN_MS_IDS(self->monad, done), NULL, monad_type);
    for (size_t i = 0; i < graph->states.count; i++) {
        const kn_ms_weight *state = &self->parameters.items[i];
        done = kn_ms_emit(self, "Assign", KN_MS_IDS(state->id, state_ids[i], monad),
                          KN_MS_ATTRIBUTES(KN_MS_BOOL("side_effect_mem", true)),
                          kn_ms_typed(&state->tensor->type));
        monad = kn_ms_emit(self, "UpdateState", KN_MS_IDS(monad, done), NULL, monad_type);
    }
    return monad;
}

static void emit_outputs(kn_ms_emitter *self, const kn_graph *graph) {
    size_t count = kn_graph_plain_outputs(graph);
    const char **ids = kn_ms_reserve(self, graph->outputs.count, sizeof *ids);
    kn_type *types = kn_ms_reserve(self, graph->outputs.count, sizeof *types);
    if (!ids || !types)
        return;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        ids[i] = kn_ms_id(self, graph->outputs.items[i].value);
        types[i] = graph->outputs.items[i].value->type;
        if (graph->outputs.items[i].value->constant) /* MindSpore runs no graph without a kernel */
            ids[i] =
                kn_ms_emit(self, "TensorMove", KN_MS_IDS(ids[i]), NULL, kn_ms_typed(&types[i]));
    }
    kn_ms_result type = {count == 1 ? MINDIR_KIND_TENSORS : MINDIR_KIND_TUPLE, types, count};
    const char *result =
        count == 1 ? ids[0] : kn_ms_emit(self, "MakeTuple", ids, count, NULL, type);
    if (self->loads.count && !self->status) {
        const char *monad = emit_effects(self, graph, ids + count);
        result = kn_ms_emit(self, "Depend", KN_MS_IDS(result, monad), NULL, type);
    }
    kn_ms_emit_port(self, MINDIR_GRAPH_OUTPUT, result, type);
}

static kiln_status emit_main(kn_ms_emitter *self, const kn_graph *graph, kn_ms_scope *scope) {
    /* A parameter's name is what follows the first colon of its id. */
    char *name = kn_arena_strdup(&self->arena, *graph->name ? graph->name : "graph");
    if (!name)
        return KILN_ERROR_MEMORY;
    for (char *colon = strchr(name, ':'); colon; colon = strchr(colon, ':'))
        *colon = '_';
    *scope = (kn_ms_scope){name, kn_ms_new_message(self),
                           kn_ms_reserve(self, graph->values.count, sizeof *scope->ids)};
    self->main = self->scope = scope;
    self->model = kn_ms_new_message(self);
    KN_TRY(self->status);
    kn_pb_put_text(scope->out, MINDIR_GRAPH_NAME, name);
    /* The states choose their names first, and so keep them. */
    size_t plain = kn_graph_plain_inputs(graph);
    const char **ids = kn_ms_reserve(self, graph->inputs.count, sizeof *ids);
    for (size_t i = graph->inputs.count; ids && i-- > 0;)
        ids[i] = kn_ms_new_id(self, name, graph->inputs.items[i]->name);
    for (size_t i = 0; ids && i < graph->inputs.count; i++) {
        const kn_value *input = graph->inputs.items[i];
        if (i < plain)
            kn_ms_emit_port(self, MINDIR_GRAPH_INPUT, ids[i], kn_ms_typed(&input->type));
        scope->ids[input->id] = i < plain ? ids[i] : emit_state(self, graph, i - plain, ids[i]);
    }
    kn_ms_emit_nodes(self, graph);
    emit_outputs(self, graph);
    KN_TRY(self->status);
    KN_TRY(kn_buffer_status(&self->model->copied));
    return kn_buffer_status(&scope->out->copied);
}

static json_t *input_json(const kn_graph *graph, const kn_value *input) {
    json_t *shape = json_array();
    for (int axis = 0; axis < input->type.rank; axis++) {
        int64_t dim = input->type.dims[axis];
        kn_json_append(&shape, dim >= 0 ? json_integer(dim)
                                        : kn_json_text(kn_symbols_name(&graph->symbols, dim)));
    }
    return json_pack("{s:o, s:o}", "name", kn_json_text(input->name), "shape", shape);
}

static void put_entry(kn_pb_writer *out, const char *key, const char *value) {
    kn_pb_mark mark = kn_pb_begin(out, MINDIR_MODEL_USER_INFO);
    kn_pb_put_text(out, MINDIR_ENTRY_KEY, key);
    kn_pb_put_text(out, MINDIR_ENTRY_VALUE, value);
    kn_pb_end(out, mark);
}

static kiln_status require_utf8(const char *name) {
    uint32_t code;
    for (size_t at = 0, length; name && name[at]; at += length) {
        length = kn_utf8_decode(name + at, &code);
        KN_REQUIRE(length, KILN_ERROR_UNSUPPORTED,
                   "the name '%s' is not UTF-8; rename that input, output or dimension", name);
    }
    return KILN_OK;
}

/* They are kept as JSON, which holds nothing else. */
static kiln_status check_port_names(const kn_graph *graph) {
    for (size_t i = 0; i < kn_graph_plain_inputs(graph); i++) {
        const kn_value *input = graph->inputs.items[i];
        KN_TRY(require_utf8(input->name));
        for (int axis = 0; axis < input->type.rank; axis++)
            KN_TRY(require_utf8(kn_symbols_name(&graph->symbols, input->type.dims[axis])));
    }
    for (size_t i = 0; i < kn_graph_plain_outputs(graph); i++)
        KN_TRY(require_utf8(graph->outputs.items[i].name));
    return KILN_OK;
}

static kiln_status put_user_info(kn_pb_writer *out, const kn_graph *graph) {
    KN_TRY(check_port_names(graph));
    json_t *inputs = json_array(), *outputs = json_array();
    for (size_t i = 0; i < kn_graph_plain_inputs(graph); i++)
        kn_json_append(&inputs, input_json(graph, graph->inputs.items[i]));
    for (size_t i = 0; i < kn_graph_plain_outputs(graph); i++)
        kn_json_append(&outputs,
                       json_pack("{s:o}", "name", kn_json_text(graph->outputs.items[i].name)));
    char *ports;
    KN_TRY(kn_json_finish(json_pack("{s:o, s:o}", "inputs", inputs, "outputs", outputs), &ports));
    put_entry(out, KN_MINDIR_PORTS_KEY, ports);
    kn_free(ports);
    for (size_t i = 0; i < graph->metadata.count; i++)
        if (strcmp(graph->metadata.items[i].key, KN_MINDIR_PORTS_KEY) != 0)
            put_entry(out, graph->metadata.items[i].key, graph->metadata.items[i].value);
    return KILN_OK;
}

static void put_externally(kn_pb_writer *out, kn_writer *side, const kiln_tensor *tensor) {
    static const char zeros[MINDIR_DATA_ALIGNMENT];
    size_t size = kn_type_bytes(&tensor->type);
    kn_pb_mark mark = kn_pb_begin(out, MINDIR_TENSOR_EXTERNAL);
    kn_pb_put_text(out, MINDIR_EXTERNAL_LOCATION, side->name);
    kn_pb_put_int(out, MINDIR_EXTERNAL_OFFSET, (int64_t)side->size);
    kn_pb_put_int(out, MINDIR_EXTERNAL_LENGTH, (int64_t)size);
    kn_pb_end(out, mark);
    kn_writer_write(side, tensor->data, size);
    kn_writer_write(side, zeros, -size % MINDIR_DATA_ALIGNMENT);
    kn_tensor_evict(tensor);
}

/* `side` is NULL unless the export is split. */
static void put_parameter(kn_pb_writer *out, kn_writer *side, const kn_ms_weight *weight) {
    size_t size = kn_type_bytes(&weight->tensor->type);
    bool borrows = !side && size >= LARGE_TENSOR;
    kn_pb_mark mark = (borrows ? kn_pb_begin_pinned : kn_pb_begin)(out, MINDIR_GRAPH_PARAMETER);
    kn_ms_put_type(out, &weight->tensor->type);
    kn_pb_put_text(out, MINDIR_TENSOR_NAME, weight->id);
    kn_pb_put_text(out, MINDIR_TENSOR_REF_KEY, weight->key);
    if (side && size)
        put_externally(out, side, weight->tensor);
    else if (borrows)
        kn_pb_borrow(out, MINDIR_TENSOR_RAW_DATA, weight->tensor->data, size,
                     MINDIR_TENSOR_DOC_STRING);
    else
        kn_pb_put_bytes(out, MINDIR_TENSOR_RAW_DATA, weight->tensor->data, size);
    kn_pb_end(out, mark);
}

/* NAME.mindir, like MindSpore's own NAME_graph.mindir, gets NAME_variables/data_0. */
static kiln_status open_side(kn_ms_emitter *self, kn_writer *writer, kn_writer **side) {
    static const char header[MINDIR_DATA_ALIGNMENT] = {1}; /* little-endian */
    const char *file = kn_path_name(writer->path);
    const char *suffix =
        kn_path_has_extension(file, MINDIR_SPLIT_SUFFIX) ? MINDIR_SPLIT_SUFFIX : ".mindir";
    const char *name = kn_arena_printf(&self->arena, "%.*s_variables/data_0",
                                       (int)(strlen(file) - strlen(suffix)), file);
    if (!name)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_writer_add_side(writer, name, side));
    kn_writer_write(*side, header, sizeof header);
    return KN_NOTE(&writer->notes, "the weights are in %s, which must stay beside the file", name);
}

static void put_fields(kn_pb_writer *out, const kn_pb_writer *fields) {
    kn_buffer_append(&out->copied, fields->copied.data, fields->copied.size);
}

/* The main graph goes last, so that no part of a file can pass for a whole model. */
static kiln_status put_model(kn_ms_emitter *self, const kn_graph *graph,
                             const kn_write_options *options, kn_writer *writer) {
    uint64_t size = 0;
    for (size_t i = 0; i < self->parameters.count; i++)
        size += kn_type_bytes(&self->parameters.items[i].tensor->type);
    KN_REQUIRE(self->parameters.count || !kn_path_has_extension(writer->path, MINDIR_SPLIT_SUFFIX),
               KILN_ERROR_ARGUMENT,
               "the model has no weights, and MindSpore would look for them beside any file whose "
               "name ends in " MINDIR_SPLIT_SUFFIX "; choose another name");
    kn_writer *side = NULL;
    if (kn_must_split(options, size, SPLIT_LIMIT))
        KN_TRY(open_side(self, writer, &side));
    kn_pb_writer *out = kn_ms_new_message(self);
    const char *producer = kn_arena_printf(&self->arena, "netkiln %s", kiln_version());
    if (!out || !producer)
        return KILN_ERROR_MEMORY;
    kn_pb_put_text(out, MINDIR_MODEL_IR_VERSION, "0.1.1");
    kn_pb_put_text(out, MINDIR_MODEL_PRODUCER, "MindSpore"); /* the format's only signature */
    kn_pb_put_text(out, MINDIR_MODEL_PRODUCER_VERSION, producer);
    kn_pb_put_text(out, MINDIR_MODEL_RELEASE, RELEASE);
    kn_pb_put_int(out, MINDIR_MODEL_LITTLE_ENDIAN, 1);
    kn_pb_put_int(out, MINDIR_MODEL_FORMAT_VERSION, 1);
    KN_TRY(put_user_info(out, graph));
    put_fields(out, self->model);
    kn_pb_mark mark = kn_pb_begin_pinned(out, MINDIR_MODEL_GRAPH);
    put_fields(out, self->main->out);
    for (size_t i = 0; i < self->parameters.count; i++)
        put_parameter(out, side, &self->parameters.items[i]);
    kn_pb_end(out, mark);
    KN_REQUIRE(kn_pb_size(out) <= KN_PB_MAX_SIZE, KILN_ERROR_UNSUPPORTED,
               "the graph takes %" PRIu64 " bytes, and a MindIR file holds at most 2 GB",
               kn_pb_size(out));
    return kn_pb_send(out, writer);
}

kiln_status kn_mindir_write(const kn_graph *graph, kn_write_options *options, kn_writer *writer) {
    KN_REQUIRE(!options->opset, KILN_ERROR_ARGUMENT,
               "MindIR has no opsets, so --opset does not apply");
    kn_graph *lowered;
    KN_TRY(kn_ms_lower(graph, &lowered));
    kn_ms_emitter self = {0};
    kn_ms_scope scope;
    kiln_status status = emit_main(&self, lowered, &scope);
    if (status == KILN_OK)
        status = put_model(&self, lowered, options, writer);
    kn_arena_free(&self.arena);
    kn_graph_release(lowered);
    return status;
}
