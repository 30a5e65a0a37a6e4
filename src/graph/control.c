/* The type rules of the nodes that hold graphs. */
#include "graph/control.h"

#include "ops/rules.h"

bool kn_type_admits(const kn_type *wanted, const kn_type *given) {
    bool fits = wanted->dtype == given->dtype && wanted->rank == given->rank;
    for (int axis = 0; fits && axis < wanted->rank; axis++)
        fits = wanted->dims[axis] < 0 || wanted->dims[axis] == given->dims[axis];
    return fits;
}

bool kn_types_may_be_equal(const kn_type *a, const kn_type *b) {
    bool agree = a->dtype == b->dtype && a->rank == b->rank;
    for (int axis = 0; agree && axis < a->rank; axis++)
        agree = a->dims[axis] < 0 || b->dims[axis] < 0 || a->dims[axis] == b->dims[axis];
    return agree;
}

bool kn_type_join(const kn_type *a, const kn_type *b, kn_type *joined) {
    if (a->dtype != b->dtype || a->rank != b->rank)
        return false;
    kn_type result = *a;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis])
            result.dims[axis] = KN_DIM_UNKNOWN;
    *joined = result;
    return true;
}

bool kn_type_covers(const kn_type *wanted, const kn_type *given) {
    kn_type joined;
    return kn_type_join(wanted, given, &joined) && kn_type_equal(&joined, wanted);
}

kiln_status kn_require_condition(const kn_type *type, const kn_symbols *symbols) {
    bool fits = type->dtype == KILN_BOOL;
    for (int axis = 0; axis < type->rank; axis++)
        fits = fits && (type->dims[axis] == 1 || type->dims[axis] < 0);
    KN_REQUIRE(fits, KILN_ERROR_TYPE, "the condition is %s, and must be a single bool",
               kn_type_text(type, symbols).text);
    return KILN_OK;
}

kiln_status kn_graph_visit(const kn_graph *graph, kn_node_visitor *visit, void *context) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        KN_TRY(visit(context, node));
        for (int j = 0; j < kn_node_body_count(node); j++)
            KN_TRY(kn_graph_visit(kn_node_body(node, j), visit, context));
    }
    return KILN_OK;
}

static const kn_type *result_type(const kn_graph *body, size_t index) {
    return &body->outputs.items[index].value->type;
}

static kiln_status check_operands(const kn_call *call, const kn_graph *body, int first) {
    KN_REQUIRE(body->nesting < KN_MAX_NESTING, KILN_ERROR_UNSUPPORTED,
               "branches, loops and calls nest more than %d deep", KN_MAX_NESTING);
    KN_REQUIRE(body->inputs.count == (size_t)(call->input_count - first), KILN_ERROR_TYPE,
               "its body takes %zu values, and is given %d", body->inputs.count,
               call->input_count - first);
    for (int i = first; i < call->input_count; i++) {
        const kn_value *input = body->inputs.items[i - first];
        KN_REQUIRE(kn_type_admits(&input->type, &call->inputs[i].type), KILN_ERROR_TYPE,
                   "its body takes '%s' as %s, and is given %s", input->name,
                   kn_type_text(&input->type, call->symbols).text, KN_INPUT_TEXT(call, i));
    }
    return KILN_OK;
}

static int count_results(const kn_attrs *attrs) {
    return (int)attrs->control.bodies[0]->outputs.count;
}

static kiln_status infer_call(const kn_call *call) {
    const kn_graph *body = call->attrs->control.bodies[0];
    KN_TRY(check_operands(call, body, 0));
    for (size_t i = 0; i < body->outputs.count; i++)
        call->outputs[i].type = *result_type(body, i);
    return KILN_OK;
}

static kiln_status infer_if(const kn_call *call) {
    const kn_graph *const *bodies = call->attrs->control.bodies;
    KN_TRY(kn_require_condition(&call->inputs[0].type, call->symbols));
    KN_TRY(check_operands(call, bodies[0], 1));
    KN_TRY(check_operands(call, bodies[1], 1));
    KN_REQUIRE(bodies[0]->outputs.count == bodies[1]->outputs.count, KILN_ERROR_TYPE,
               "one branch gives %zu values and the other %zu", bodies[0]->outputs.count,
               bodies[1]->outputs.count);
    for (size_t i = 0; i < bodies[0]->outputs.count; i++) {
        const kn_type *a = result_type(bodies[0], i), *b = result_type(bodies[1], i);
        KN_REQUIRE(kn_type_join(a, b, &call->outputs[i].type), KILN_ERROR_TYPE,
                   "one branch gives %s and the other %s", kn_type_text(a, call->symbols).text,
                   kn_type_text(b, call->symbols).text);
    }
    return KILN_OK;
}

static int count_loop_results(const kn_attrs *attrs) {
    return count_results(attrs) - 1;
}

static kiln_status infer_while(const kn_call *call) {
    const kn_graph *body = call->attrs->control.bodies[0];
    size_t carried = (size_t)call->attrs->control.carried;
    KN_TRY(kn_require_condition(&call->inputs[0].type, call->symbols));
    KN_TRY(kn_require_condition(result_type(body, 0), call->symbols));
    KN_TRY(check_operands(call, body, 1));
    for (size_t i = 0; i < carried; i++) {
        const kn_type *before = &body->inputs.items[i]->type, *after = result_type(body, i + 1);
        KN_REQUIRE(kn_type_covers(before, after), KILN_ERROR_TYPE,
                   "a value enters the loop as %s and comes round as %s",
                   kn_type_text(before, call->symbols).text,
                   kn_type_text(after, call->symbols).text);
        kn_type_join(&call->inputs[i + 1].type, after, &call->outputs[i].type);
    }
    for (size_t i = carried; i + 1 < body->outputs.count; i++) {
        const kn_type *row = result_type(body, i + 1);
        kn_type *stack = &call->outputs[i].type;
        KN_REQUIRE(row->rank < KN_MAX_RANK, KILN_ERROR_UNSUPPORTED,
                   "a stack of %s would have more than %d dimensions",
                   kn_type_text(row, call->symbols).text, KN_MAX_RANK);
        *stack = (kn_type){row->dtype, row->rank + 1, {KN_DIM_UNKNOWN}};
        for (int axis = 0; axis < row->rank; axis++)
            stack->dims[axis + 1] = row->dims[axis];
    }
    return KILN_OK;
}

#define CONTROL(constant, its_name, least, counter, rule)                                          \
    .code = KN_OP_##constant, .name = (its_name), .min_inputs = (least),                           \
    .max_inputs = KN_VARIADIC, .count_outputs = (counter), .infer = (rule)

const kn_op kn_op_call = {CONTROL(CALL, "Call", 0, count_results, infer_call)};
const kn_op kn_op_if = {CONTROL(IF, "If", 1, count_results, infer_if)};
const kn_op kn_op_while = {CONTROL(WHILE, "While", 1, count_loop_results, infer_while)};
