/* Building the graph of a parsed file: names become values, and nodes are put in order. */
#include "base/util.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/opsets.h"

/* A node of the file, on its way into the graph. */
typedef struct step {
    const kn_onnx_node *node;
    enum { WAITING, STARTED, ADDED } state;
    size_t next_input;      /* the first whose producer may not be in the graph yet */
    struct step *wanted_by; /* while STARTED */
} step;

typedef struct reader {
    kn_file *file;
    kn_arena arena;
    kn_onnx_model model;
    kn_graph *graph;
    kn_map values;    /* name to kn_value */
    kn_map producers; /* name to step */
} reader;

static kiln_status check_opset(int opset) {
    KN_REQUIRE(opset, KILN_ERROR_FORMAT, "the model does not say which opset it uses");
    KN_REQUIRE(opset >= KN_ONNX_OLDEST_READ && opset <= KN_ONNX_NEWEST_READ, KILN_ERROR_UNSUPPORTED,
               "the model uses opset %d, and netkiln reads %d to %d; export it again, or convert "
               "it with onnx.version_converter",
               opset, KN_ONNX_OLDEST_READ, KN_ONNX_NEWEST_READ);
    return KILN_OK;
}

static kiln_status check_operators(reader *self) {
    kn_outline outline = {0};
    KN_TRY(kn_onnx_list_unsupported(&self->model, &self->arena, &outline));
    return kn_unsupported_check(&outline.unsupported);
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

static kiln_status add_header(reader *self) {
    const kn_onnx_model *model = &self->model;
    kn_graph *graph = self->graph;
    for (size_t i = 0; i < model->metadata.count; i++)
        KN_TRY(kn_graph_set_metadata(graph, model->metadata.items[i].key,
                                     model->metadata.items[i].value));
    for (size_t i = 0; i < model->inputs.count; i++) {
        const kn_declared *input = &model->inputs.items[i];
        KN_TRY_IN(check_input(input), "input '%s'", input->name);
        kn_type type = input->type;
        for (int axis = 0; axis < type.rank; axis++) {
            const char *symbol = kn_symbols_name(&model->symbols, type.dims[axis]);
            if (symbol)
                KN_TRY(kn_symbols_intern(&graph->symbols, &graph->arena, symbol, &type.dims[axis]));
        }
        kn_value *value;
        KN_TRY(kn_graph_add_input(graph, input->name, &type, &value));
        KN_TRY(kn_map_put(&self->values, &self->arena, input->name, value));
    }
    return KILN_OK;
}

static kiln_status add_constant(reader *self, const char *name, const kn_onnx_tensor *source,
                                kn_value **value) {
    kiln_tensor *tensor;
    KN_TRY_IN(kn_onnx_load_tensor(self->file, source, &tensor), "tensor '%s'", name);
    kiln_status status = kn_graph_add_constant(self->graph, name, tensor, value);
    kiln_tensor_release(tensor);
    KN_TRY(status);
    return kn_map_put(&self->values, &self->arena, name, *value);
}

/* An initializer enters the graph when it is first read, so one that nothing reads costs nothing.
 */
static kiln_status look_up(reader *self, const char *name, kn_value **value) {
    *value = kn_map_get(&self->values, name);
    if (*value)
        return KILN_OK;
    const kn_onnx_tensor *initializer = kn_map_get(&self->model.initializer_names, name);
    if (initializer)
        return add_constant(self, name, initializer, value);
    const step *producer = kn_map_get(&self->producers, name);
    KN_REQUIRE(!producer, KILN_ERROR_UNSUPPORTED,
               "'%s' is an extra output of " KN_NODE_FORMAT ", which netkiln does not compute",
               name, producer->node->name, producer->node->op);
    return kn_fail(KILN_ERROR_FORMAT, "nothing defines '%s'", name);
}

static kiln_status add_constant_node(reader *self, const kn_onnx_node *node) {
    kn_onnx_tensor tensor;
    kn_value *value;
    KN_TRY(kn_onnx_parse_constant(node, &self->arena, &tensor));
    return add_constant(self, node->outputs.items[0], &tensor, &value);
}

static kiln_status add_node(reader *self, const kn_onnx_node *node) {
    KN_REQUIRE(node->outputs.count && *node->outputs.items[0] && node->inputs.count < KN_VARIADIC,
               KILN_ERROR_FORMAT, KN_NODE_FORMAT " has no output", node->name, node->op);
    if (strcmp(node->op, "Constant") == 0) {
        KN_TRY_IN(add_constant_node(self, node), KN_NODE_FORMAT, node->name, node->op);
        return KILN_OK;
    }
    kn_value **outputs = kn_arena_alloc(&self->arena, node->outputs.count, sizeof *outputs);
    kn_value **inputs =
        kn_arena_alloc(&self->arena, node->inputs.count + KN_ONNX_MOVED_INPUTS, sizeof *inputs);
    if (!inputs || !outputs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < node->inputs.count; i++)
        if (*node->inputs.items[i])
            KN_TRY_IN(look_up(self, node->inputs.items[i], &inputs[i]), KN_NODE_FORMAT, node->name,
                      node->op);
    size_t first_new = self->graph->values.count;
    KN_TRY(kn_onnx_upgrade(self->graph, node, self->model.opset, inputs, outputs));
    for (size_t i = 0; i < node->outputs.count; i++) {
        const char *name = node->outputs.items[i];
        if (!outputs[i] || !*name)
            continue;
        if (outputs[i]->id >= first_new)
            KN_TRY(kn_graph_rename(self->graph, outputs[i], name));
        KN_TRY(kn_map_put(&self->values, &self->arena, name, outputs[i]));
    }
    return KILN_OK;
}

/* ONNX demands that nodes be in an order in which they can run, but edited models often break that
 * rule and other engines accept them. This search keeps its stack in the steps. */
static kiln_status add_after_producers(reader *self, step *current) {
    while (current) {
        const kn_onnx_node *node = current->node;
        current->state = STARTED;
        if (current->next_input == node->inputs.count) {
            KN_TRY(add_node(self, node));
            current->state = ADDED;
            current = current->wanted_by;
            continue;
        }
        step *producer = kn_map_get(&self->producers, node->inputs.items[current->next_input++]);
        if (!producer || producer->state == ADDED)
            continue;
        KN_REQUIRE(producer->state == WAITING, KILN_ERROR_FORMAT,
                   KN_NODE_FORMAT " depends on its own result", node->name, node->op);
        producer->wanted_by = current;
        current = producer;
    }
    return KILN_OK;
}

static kiln_status note_outputs(reader *self, step *producer) {
    for (size_t i = 0; i < producer->node->outputs.count; i++) {
        const char *name = producer->node->outputs.items[i];
        if (!*name)
            continue;
        KN_REQUIRE(!kn_map_get(&self->producers, name) && !kn_map_get(&self->values, name) &&
                       !kn_map_get(&self->model.initializer_names, name),
                   KILN_ERROR_FORMAT, "'%s' is defined twice", name);
        KN_TRY(kn_map_put(&self->producers, &self->arena, name, producer));
    }
    return KILN_OK;
}

static kiln_status add_nodes(reader *self) {
    size_t count = self->model.nodes.count;
    step *steps = kn_arena_alloc(&self->arena, count, sizeof *steps);
    if (!steps)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        steps[i].node = self->model.nodes.items[i];
        KN_TRY(note_outputs(self, &steps[i]));
    }
    for (size_t i = 0; i < count; i++)
        if (steps[i].state == WAITING)
            KN_TRY(add_after_producers(self, &steps[i]));
    return KILN_OK;
}

/* Declared shapes are not compared: they are often stale, and the graph infers its own. */
static kiln_status add_outputs(reader *self) {
    KN_REQUIRE(self->model.outputs.count, KILN_ERROR_FORMAT, "the model has no outputs");
    for (size_t i = 0; i < self->model.outputs.count; i++) {
        const kn_declared *output = &self->model.outputs.items[i];
        kn_value *value;
        KN_TRY_IN(look_up(self, output->name, &value), "output '%s'", output->name);
        KN_REQUIRE(!output->type.dtype || output->type.dtype == value->type.dtype, KILN_ERROR_TYPE,
                   "output '%s' is declared as %s, but the graph computes %s", output->name,
                   kiln_dtype_name(output->type.dtype), kiln_dtype_name(value->type.dtype));
        KN_TRY(kn_graph_add_output(self->graph, output->name, value));
    }
    return KILN_OK;
}

static kiln_status build(reader *self) {
    KN_TRY(kn_onnx_parse(self->file, &self->arena, &self->model));
    KN_TRY(check_operators(self));
    KN_TRY(check_opset(self->model.opset));
    KN_REQUIRE(!self->model.has_sparse_initializers, KILN_ERROR_UNSUPPORTED,
               "sparse initializers are not supported; save the weights as dense tensors");
    KN_TRY(kn_graph_create(self->model.name, &self->graph));
    KN_TRY(add_header(self));
    KN_TRY(add_nodes(self));
    return add_outputs(self);
}

kiln_status kn_onnx_read(kn_file *file, kn_graph **graph) {
    reader self = {file};
    kiln_status status = build(&self);
    kn_arena_free(&self.arena);
    if (status != KILN_OK)
        kn_graph_release(self.graph);
    *graph = status == KILN_OK ? self.graph : NULL;
    return status;
}
