/* A session shows only a graph's outputs, so this walks the graph itself, with the tuned kernels
 * one node at a time. */
#include "model/ranges.h"

#include <string.h>

#include "base/util.h"
#include "graph/control.h"
#include "nn/device.h"
#include "runtime/eager.h"

typedef struct meter {
    kn_eager *eager;
    kn_narrowing *narrowing;
} meter;

/* One run of a graph or a body. */
typedef struct frame {
    const meter *meter;
    kn_arena arena;
    const kn_uses *uses;
    kn_value_range *ranges;
    kiln_tensor **tensors; /* by value id */
} frame;

/* The results are new references. */
static kiln_status run_graph(const meter *self, const kn_graph *graph, kiln_tensor *const *inputs,
                             kiln_tensor **results);

typedef struct tensor_list {
    size_t count;
    kiln_tensor *at[];
} tensor_list;

static void release_list(void *list) {
    tensor_list *self = list;
    for (size_t i = 0; i < self->count; i++)
        kiln_tensor_release(self->at[i]);
}

/* An array of NULLs. The arena releases what it holds by then. */
static kiln_tensor **new_tensors(kn_arena *arena, size_t count) {
    tensor_list *list = kn_arena_alloc(arena, 1, sizeof *list + count * sizeof *list->at);
    if (!list || kn_arena_defer(arena, release_list, list) != KILN_OK)
        return NULL;
    list->count = count;
    return list->at;
}

static void move_tensor(kiln_tensor **to, kiln_tensor **from) {
    kiln_tensor_release(*to);
    *to = *from;
    *from = NULL;
}

static bool holds(const kiln_tensor *condition) {
    return kn_type_count(&condition->type) && kn_load_int(KILN_BOOL, condition->data, 0);
}

/* `rows` has `stride` tensors for each trip, and is NULL if there were none. */
static kiln_status stack_rows(kn_type type, kiln_tensor *const *rows, size_t stride, size_t trips,
                              kiln_tensor **stack) {
    type.dims[0] = (int64_t)trips;
    for (int axis = 1; axis < type.rank; axis++)
        type.dims[axis] = rows ? rows[0]->type.dims[axis - 1] : KN_MAX(type.dims[axis], 0);
    KN_TRY(kn_tensor_new(&type, stack));
    for (size_t trip = 0; rows && trip < trips; trip++) {
        const kiln_tensor *row = rows[trip * stride];
        size_t size = kn_type_bytes(&row->type);
        KN_REQUIRE(kn_type_equal(&row->type, &rows[0]->type), KILN_ERROR_TYPE,
                   "a stacked value changes its shape between trips");
        memcpy((char *)(*stack)->data + trip * size, row->data, size);
    }
    return KILN_OK;
}

/* `operands`, the condition first, become the loop's own variables. */
static kiln_status run_loop(const meter *self, const kn_node *node, kn_arena *arena,
                            kiln_tensor **operands, kiln_tensor **results) {
    const kn_graph *body = kn_node_body(node, 0);
    size_t carried = (size_t)node->attrs.control.carried, trips = 0;
    size_t stacked = (size_t)node->output_count - carried;
    KN_VECTOR(kiln_tensor *) rows = {0};
    kiln_tensor **next = new_tensors(arena, body->outputs.count);
    if (!next)
        return KILN_ERROR_MEMORY;
    for (; holds(operands[0]); trips++) {
        KN_TRY(run_graph(self, body, operands + 1, next));
        for (size_t i = 0; i <= carried; i++)
            move_tensor(&operands[i], &next[i]);
        for (size_t i = 1 + carried; i < body->outputs.count; i++) {
            kiln_tensor *row = next[i];
            next[i] = NULL;
            KN_TRY(kn_tensor_give(arena, row));
            KN_TRY(KN_PUSH(arena, &rows, row));
        }
    }
    for (size_t i = 0; i < carried; i++)
        move_tensor(&results[i], &operands[1 + i]);
    for (size_t i = 0; i < stacked; i++)
        KN_TRY(stack_rows(node->outputs[carried + i]->type, rows.items ? rows.items + i : NULL,
                          stacked, trips, &results[carried + i]));
    return KILN_OK;
}

static kiln_status apply(const meter *self, const kn_node *node, kn_arena *arena,
                         kiln_tensor **operands, kiln_tensor **results) {
    if (node->op->code == KN_OP_CALL)
        return run_graph(self, kn_node_body(node, 0), operands, results);
    if (node->op->code == KN_OP_IF)
        return run_graph(self, kn_node_body(node, !holds(operands[0])), operands + 1, results);
    if (node->op->code == KN_OP_WHILE)
        return run_loop(self, node, arena, operands, results);
    kn_eager_input *inputs = kn_arena_alloc(arena, (size_t)node->input_count, sizeof *inputs);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = (kn_eager_input){operands[i], node->inputs[i] && node->inputs[i]->constant};
    return kn_eager_apply(self->eager, node->name, node->op, &node->attrs, inputs,
                          node->input_count, results);
}

static void observe(frame *self, const kn_value *value, kiln_tensor *tensor) {
    self->tensors[value->id] = kiln_tensor_retain(tensor);
    if (value->type.dtype == KILN_FLOAT32)
        kn_value_range_extend(&self->ranges[value->id], tensor);
}

static kiln_status run_node(frame *self, const kn_node *node, kn_arena *arena) {
    kiln_tensor **operands = new_tensors(arena, (size_t)node->input_count);
    kiln_tensor **results = new_tensors(arena, (size_t)node->output_count);
    if (!operands || !results)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            operands[i] = kiln_tensor_retain(self->tensors[node->inputs[i]->id]);
    KN_TRY(apply(self->meter, node, arena, operands, results));
    for (int i = 0; i < node->output_count; i++)
        observe(self, node->outputs[i], results[i]);
    for (int i = 0; i < node->input_count; i++) {
        const kn_value *input = node->inputs[i];
        if (input && self->uses[input->id].last == node && !self->uses[input->id].is_output)
            move_tensor(&self->tensors[input->id], &(kiln_tensor *){NULL});
    }
    return KILN_OK;
}

static kiln_status run_frame(frame *self, const kn_graph *graph, kiln_tensor *const *inputs,
                             kiln_tensor **results) {
    self->uses = kn_graph_uses(graph, &self->arena);
    self->ranges = kn_narrowing_ranges(self->meter->narrowing, graph);
    self->tensors = new_tensors(&self->arena, graph->values.count);
    if (!self->uses || !self->ranges || !self->tensors)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->values.count; i++)
        self->tensors[i] = kiln_tensor_retain(graph->values.items[i]->constant);
    for (size_t i = 0; i < graph->inputs.count; i++)
        observe(self, graph->inputs.items[i], inputs[i]);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        if (!kn_node_is_live(graph->nodes.items[i], self->uses))
            continue;
        kn_arena scratch = {0};
        kiln_status status = run_node(self, graph->nodes.items[i], &scratch);
        kn_arena_free(&scratch);
        KN_TRY(status);
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        results[i] = kiln_tensor_retain(self->tensors[graph->outputs.items[i].value->id]);
    return KILN_OK;
}

static kiln_status run_graph(const meter *self, const kn_graph *graph, kiln_tensor *const *inputs,
                             kiln_tensor **results) {
    frame run = {self};
    kiln_status status = run_frame(&run, graph, inputs, results);
    kn_arena_free(&run.arena);
    return status;
}

static kiln_status run_probes(const meter *self, const kn_verifier *verifier, const kn_graph *graph,
                              kn_arena *arena) {
    size_t plain = kn_graph_plain_inputs(graph);
    kiln_tensor **inputs = kn_arena_alloc(arena, graph->inputs.count, sizeof *inputs);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    kiln_tensor *const *states = graph->states.items;
    for (size_t probe = 0; probe < verifier->probes.count; probe++) {
        for (size_t i = 0; i < graph->inputs.count; i++)
            inputs[i] = i < plain ? verifier->probes.items[probe].inputs[i] : states[i - plain];
        kiln_tensor **results = new_tensors(arena, graph->outputs.count);
        if (!results)
            return KILN_ERROR_MEMORY;
        KN_TRY(run_graph(self, graph, inputs, results));
        states = results + kn_graph_plain_outputs(graph);
    }
    return KILN_OK;
}

kiln_status kn_measure_ranges(const kn_verifier *verifier, const kn_graph *graph,
                              kn_narrowing *narrowing) {
    kiln_plan_options options;
    const kn_backend *backend;
    meter self = {.narrowing = narrowing};
    KN_TRY(kn_device_select(
        KILN_OPTIONS(kiln_plan_options, .mode = KILN_MODE_EAGER, .threads = verifier->threads),
        &options, &backend));
    KN_TRY(kn_eager_create(backend, &options, &self.eager));
    kn_arena arena = {0};
    kiln_status status = run_probes(&self, verifier, graph, &arena);
    kn_eager_free(self.eager);
    kn_arena_free(&arena);
    return status;
}
