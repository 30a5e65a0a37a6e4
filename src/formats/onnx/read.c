/* Building the graph of a parsed file: its metadata, ports and states. */
#include "formats/onnx/onnx.h"
#include "formats/onnx/opsets.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/states.h"

kiln_status kn_onnx_check_opset(int opset) {
    KN_REQUIRE(opset, KILN_ERROR_FORMAT, "the model does not say which opset it uses");
    KN_REQUIRE(opset >= KN_ONNX_OLDEST_READ && opset <= KN_ONNX_NEWEST_READ, KILN_ERROR_UNSUPPORTED,
               "the model uses opset %d, and netkiln reads %d to %d; export it again, or convert "
               "it with onnx.version_converter",
               opset, KN_ONNX_OLDEST_READ, KN_ONNX_NEWEST_READ);
    return KILN_OK;
}

static kiln_status check_input(const kn_declared *input) {
    KN_REQUIRE(input->type.dtype, KILN_ERROR_UNSUPPORTED,
               "it is not declared as a tensor; sequences, maps and optionals are not supported");
    KN_TRY(kn_onnx_check_dtype(input->type.dtype));
    KN_REQUIRE(input->type.rank != KN_RANK_UNKNOWN, KILN_ERROR_UNSUPPORTED,
               "the file must give it a shape of at most %d dimensions, whose sizes may be dynamic",
               KN_MAX_RANK);
    return KILN_OK;
}

static kiln_status add_metadata(kn_onnx_reader *self, const kn_onnx_states *states) {
    for (size_t i = 0; i < self->model.metadata.count; i++) {
        const kn_property *property = &self->model.metadata.items[i];
        if (strcmp(property->key, KN_ONNX_STATES_KEY) != 0)
            KN_TRY(kn_graph_set_metadata(self->graph, property->key, property->value));
        else if (!states->count)
            KN_TRY(KN_NOTE(&self->file->notes,
                           "ignored the metadata " KN_ONNX_STATES_KEY ", which does not fit the "
                           "graph; every run starts from the initial values"));
    }
    return KILN_OK;
}

static kiln_status add_inputs(kn_onnx_scope *scope) {
    kn_graph *graph = scope->reader->graph;
    for (size_t i = 0; i < scope->graph->inputs.count; i++) {
        const kn_declared *input = &scope->graph->inputs.items[i];
        KN_TRY_IN(check_input(input), "input '%s'", input->name);
        kn_type type = input->type;
        for (int axis = 0; axis < type.rank; axis++) {
            const char *symbol = kn_symbols_name(&scope->reader->model.symbols, type.dims[axis]);
            if (symbol)
                KN_TRY(kn_symbols_intern(&graph->symbols, &graph->arena, symbol, &type.dims[axis]));
        }
        kn_value *value;
        KN_TRY(kn_read_input(scope->reader->file, graph, input->name, &type, &value));
        KN_TRY(kn_onnx_define(scope, input->name, value));
    }
    return KILN_OK;
}

static kiln_status add_state(kn_onnx_scope *scope, const kn_onnx_state *state, kn_term **variable) {
    kn_onnx_reader *reader = scope->reader;
    kiln_tensor *initial;
    kn_value *value;
    KN_TRY(kn_onnx_load(reader, state->input,
                        kn_map_get(&scope->graph->initializer_names, state->input), &initial));
    KN_TRY(kn_specializer_variable(reader->specializer, state->name, initial, variable));
    KN_TRY(kn_specializer_read(reader->specializer, *variable, &value));
    return kn_onnx_define(scope, state->input, value);
}

/* Declared shapes are not compared: they are often stale, and the graph infers its own. */
static kiln_status find_output(kn_onnx_scope *scope, const kn_declared *output, kn_value **value) {
    KN_TRY_IN(kn_onnx_look_up(scope, output->name, value), "output '%s'", output->name);
    KN_REQUIRE(!output->type.dtype || output->type.dtype == (*value)->type.dtype, KILN_ERROR_TYPE,
               "output '%s' is declared as %s, but the graph computes %s", output->name,
               kiln_dtype_name(output->type.dtype), kiln_dtype_name((*value)->type.dtype));
    return KILN_OK;
}

static kiln_status add_graph(kn_onnx_reader *self, const kn_onnx_states *states) {
    const kn_onnx_graph *graph = self->model.graph;
    kn_onnx_scope scope = {self, graph, .opset = self->model.opset};
    kn_term **variables = kn_arena_alloc(&self->arena, states->count, sizeof *variables);
    if (!variables)
        return KILN_ERROR_MEMORY;
    KN_TRY(add_inputs(&scope));
    for (size_t i = 0; i < states->count; i++)
        KN_TRY(add_state(&scope, &states->items[i], &variables[i]));
    KN_TRY(kn_onnx_add_nodes(&scope));

    KN_REQUIRE(graph->outputs.count, KILN_ERROR_FORMAT, "the model has no outputs");
    size_t plain = graph->outputs.count - states->count;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        kn_value *value;
        KN_TRY(find_output(&scope, &graph->outputs.items[i], &value));
        KN_TRY(i < plain ? kn_graph_add_output(self->graph, graph->outputs.items[i].name, value)
                         : kn_specializer_assign(self->specializer, variables[i - plain], value));
    }
    return KILN_OK;
}

/* A model whose nodes are all calls need not import the standard domain. */
static kiln_status check_model(kn_onnx_reader *self) {
    kn_unsupported lacking = {0};
    KN_TRY(kn_onnx_list_unsupported(&self->model, &self->arena, &lacking));
    KN_TRY(kn_unsupported_check(&lacking));
    if (self->model.opset || !self->model.functions.count)
        KN_TRY(kn_onnx_check_opset(self->model.opset));
    KN_REQUIRE(!self->model.has_sparse_initializers, KILN_ERROR_UNSUPPORTED,
               "sparse initializers are not supported; save the weights as dense tensors");
    return KILN_OK;
}

static kiln_status build(kn_onnx_reader *self, kn_graph **graph) {
    const kn_onnx_model *model = &self->model;
    kn_onnx_states states;
    KN_TRY(kn_onnx_parse(self->file, &self->arena, &self->model));
    KN_TRY(check_model(self));
    KN_TRY(kn_onnx_find_states(model, &self->arena, &states));
    self->was_read = kn_arena_alloc(&self->arena, model->graphs.count, sizeof *self->was_read);
    if (!self->was_read)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_graph_create(model->graph->name, &self->graph));
    KN_TRY(add_metadata(self, &states));
    bool has_bodies = model->graphs.count > 1 + model->functions.count;
    if (has_bodies || states.count)
        KN_TRY(kn_specializer_create(&self->arena, self->graph,
                                     &(kn_specializer_options){.sizes_may_vary = true},
                                     &self->specializer));
    KN_TRY(add_graph(self, &states));
    if (self->specializer)
        return kn_specializer_finish(self->specializer, graph);
    *graph = kn_graph_retain(self->graph);
    return KILN_OK;
}

kiln_status kn_onnx_read(kn_file *file, kn_graph **graph) {
    kn_onnx_reader self = {file};
    *graph = NULL;
    kiln_status status = build(&self, graph);
    kn_arena_free(&self.arena);
    kn_graph_release(self.graph);
    return status;
}
