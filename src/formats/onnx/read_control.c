/* Reading If and Loop. */
#include "formats/onnx/loop.h"
#include "graph/control.h"

typedef struct body_use {
    kn_onnx_scope *scope;
    const kn_onnx_node *node;
    const kn_onnx_graph *body;
} body_use;

static kiln_status add_branch(kn_specializer *specializer, void *context, kn_term *const *arguments,
                              size_t count, kn_term **result) {
    (void)specializer;
    (void)arguments;
    (void)count;
    const body_use *self = context;
    kn_onnx_reader *reader = self->scope->reader;
    kn_value **outputs = kn_onnx_new_values(reader, self->body->outputs.count);
    if (!outputs)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_onnx_add_body(self->scope, self->body, NULL, outputs));
    return kn_onnx_pack(reader, outputs, self->node->outputs.count, result);
}

static kiln_status make_branch(kn_onnx_scope *scope, const kn_onnx_node *node, const char *name,
                               kn_term **function) {
    kn_arena *arena = &scope->reader->arena;
    body_use *use = kn_arena_copy(arena, &(body_use){scope, node}, sizeof *use);
    if (!use)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_onnx_find_body(node, name, &use->body));
    KN_REQUIRE(!use->body->inputs.count && use->body->outputs.count >= node->outputs.count,
               KILN_ERROR_FORMAT, KN_NODE_FORMAT ": `%s` must take nothing and give %zu values",
               node->name, node->op, name, node->outputs.count);
    return kn_term_function(arena, name, add_branch, use, NULL, 0, function);
}

static kiln_status add_if(kn_onnx_scope *scope, const kn_onnx_node *node, kn_value *const *inputs,
                          kn_value **outputs) {
    KN_REQUIRE(node->inputs.count == 1 && inputs[0], KILN_ERROR_FORMAT,
               KN_NODE_FORMAT " must have one input", node->name, node->op);
    kn_term *then_function, *else_function, *result;
    KN_TRY(make_branch(scope, node, "then_branch", &then_function));
    KN_TRY(make_branch(scope, node, "else_branch", &else_function));
    KN_TRY(kn_specialize_if(scope->reader->specializer, node->name, inputs[0], then_function,
                            else_function, &result));
    return kn_onnx_unpack(scope->reader, result, outputs);
}

/* Replaces a condition with a scalar, or with NULL if it is known to hold. */
static kiln_status simplify_condition(kn_builder *b, kn_value **condition) {
    if (!*condition)
        return KILN_OK;
    KN_TRY_IN(kn_require_condition(&(*condition)->type, &b->graph->symbols), KN_NODE_FORMAT,
              b->name, "Loop");
    const kiln_tensor *known = kn_value_known(*condition);
    *condition =
        known && kn_load_int(KILN_BOOL, known->data, 0) ? NULL : kn_onnx_scalar(b, *condition);
    return b->status;
}

typedef struct loop_use {
    body_use use;
    kn_onnx_loop loop;
} loop_use;

/* Old exporters declare the trip's number and the condition as lists of one. */
static kn_value *as_declared(kn_builder *b, const kn_declared *port, kn_value *scalar) {
    if (!scalar || port->type.rank != 1)
        return scalar;
    return KN_BUILD(b, &kn_op_reshape, NULL, scalar, KN_BUILD_INTS(b, 1));
}

/* The body's own condition is true, since the trip is being made. */
static kiln_status add_loop_trip(void *context, kn_value *const *inputs, kn_value **outputs) {
    loop_use *self = context;
    const kn_onnx_graph *body = self->use.body;
    kn_builder b = {self->loop.reader->graph, self->loop.name};
    kn_value **operands = kn_onnx_new_values(self->loop.reader, body->inputs.count);
    if (!operands)
        return KILN_ERROR_MEMORY;
    operands[0] = as_declared(&b, &body->inputs.items[0], inputs[0]);
    operands[1] = as_declared(&b, &body->inputs.items[1], kn_build_scalar(&b, KILN_BOOL, 1));
    memcpy(operands + 2, inputs + 1, self->loop.carried * sizeof *operands);
    KN_TRY(b.status);
    KN_TRY(kn_onnx_add_body(self->use.scope, body, operands, outputs));
    KN_TRY(simplify_condition(&b, &outputs[0]));
    self->loop.runs_to_limit = !self->loop.go && !outputs[0];
    return KILN_OK;
}

/* PyTorch gives a `while` the largest limit there is. */
static kiln_status simplify_limit(kn_builder *b, kn_value **limit) {
    if (!*limit)
        return KILN_OK;
    KN_REQUIRE((*limit)->type.dtype == KILN_INT64, KILN_ERROR_TYPE,
               KN_NODE_FORMAT ": the trip count is %s, and must be a single int64", b->name, "Loop",
               kn_type_text(&(*limit)->type, &b->graph->symbols).text);
    *limit = kn_onnx_scalar(b, *limit);
    const kiln_tensor *known = kn_value_known(*limit);
    if (known && kn_load_int(KILN_INT64, known->data, 0) == INT64_MAX)
        *limit = NULL;
    return b->status;
}

static kiln_status add_loop(kn_onnx_scope *scope, const kn_onnx_node *node, kn_value *const *inputs,
                            kn_value **outputs) {
    kn_onnx_reader *reader = scope->reader;
    const kn_onnx_graph *body;
    KN_TRY(kn_onnx_find_body(node, "body", &body));
    size_t count = node->inputs.count, carried = KN_MAX(count, 2) - 2;
    KN_REQUIRE(body->inputs.count == 2 + carried && body->outputs.count > carried &&
                   body->outputs.count > node->outputs.count,
               KILN_ERROR_FORMAT, KN_NODE_FORMAT ": its body must take %zu values and give %zu",
               node->name, node->op, 2 + carried, 1 + KN_MAX(carried, node->outputs.count));
    for (size_t i = 2; i < count; i++)
        KN_REQUIRE(inputs[i], KILN_ERROR_FORMAT, KN_NODE_FORMAT ": input %zu is missing",
                   node->name, node->op, i);

    loop_use *self = kn_arena_alloc(&reader->arena, 1, sizeof *self);
    kn_value **results = kn_onnx_new_values(reader, body->outputs.count);
    if (!self || !results)
        return KILN_ERROR_MEMORY;
    self->use = (body_use){scope, node, body};
    self->loop = (kn_onnx_loop){
        reader,
        node->name,
        .limit = count > 0 ? inputs[0] : NULL,
        .go = count > 1 ? inputs[1] : NULL,
        .counts = kn_map_get(&body->read_names, body->inputs.items[0].name) != NULL,
        .carried = carried,
        .stacked = body->outputs.count - 1 - carried,
        .trip = add_loop_trip,
        .context = self,
    };
    kn_builder b = {reader->graph, node->name};
    KN_TRY(simplify_limit(&b, &self->loop.limit));
    KN_TRY(simplify_condition(&b, &self->loop.go));
    KN_TRY(kn_onnx_add_loop(&self->loop, inputs + count - carried, results));
    memcpy(outputs, results, node->outputs.count * sizeof *outputs);
    return KILN_OK;
}

kiln_status kn_onnx_add_control(kn_onnx_scope *scope, const kn_onnx_node *node,
                                kn_value *const *inputs, kn_value **outputs) {
    if (strcmp(node->op, "If") == 0)
        return add_if(scope, node, inputs, outputs);
    if (strcmp(node->op, "Loop") == 0)
        return add_loop(scope, node, inputs, outputs);
    return kn_onnx_add_scan(scope, node, inputs, outputs);
}
