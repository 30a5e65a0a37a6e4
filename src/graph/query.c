/* Questions about a graph that is already built. */
#include <inttypes.h>

#include "graph/control.h"

bool kn_node_has_constant_parameters(const kn_node *node) {
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->constant)
            return false;
    return true;
}

static void fill_call(const kn_node *node, kn_operand *operands, kn_call *call) {
    *call = (kn_call){node->op, &node->attrs, operands, operands + node->input_count,
                      node->input_count};
    for (int i = 0; i < node->input_count; i++) {
        const kn_value *input = node->inputs[i];
        if (input)
            operands[i] =
                (kn_operand){input->type, kiln_tensor_data(kn_value_known(input)), input->sizes};
    }
    for (int i = 0; node->outputs && i < node->output_count; i++)
        call->outputs[i].type = node->outputs[i]->type;
}

kiln_status kn_node_call(const kn_node *node, kn_arena *arena, kn_call *call) {
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    kn_operand *operands = kn_arena_alloc(arena, count, sizeof *operands);
    if (!operands)
        return KILN_ERROR_MEMORY;
    fill_call(node, operands, call);
    return KILN_OK;
}

/* It does not allocate, because the count chooses kernels and so must not depend on free memory. */
double kn_node_flops(const kn_node *node) {
    enum { MOST_OPERANDS = 16 }; /* an LSTM, the widest with a count, has 11 */
    bool known = node->op->flops && node->input_count + node->output_count <= MOST_OPERANDS;
    for (int i = 0; known && i < node->input_count; i++)
        known = !node->inputs[i] || kn_type_is_static(&node->inputs[i]->type);
    for (int i = 0; known && i < node->output_count; i++)
        known = kn_type_is_static(&node->outputs[i]->type);
    if (!known)
        return 0;
    kn_operand operands[MOST_OPERANDS] = {0};
    kn_call call;
    fill_call(node, operands, &call);
    return node->op->flops(&call);
}

kn_uses *kn_graph_uses(const kn_graph *graph, kn_arena *arena) {
    kn_uses *uses = kn_arena_alloc(arena, graph->values.count, sizeof *uses);
    if (!uses)
        return NULL;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        kn_uses *use = &uses[graph->outputs.items[i].value->id];
        use->count++;
        use->is_output = true;
    }
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const kn_node *node = graph->nodes.items[i];
        if (!kn_node_is_live(node, uses))
            continue;
        for (int j = 0; j < node->input_count; j++) {
            if (!node->inputs[j])
                continue;
            kn_uses *use = &uses[node->inputs[j]->id];
            use->count++;
            if (!use->last)
                use->last = node;
        }
    }
    return uses;
}

bool kn_node_is_live(const kn_node *node, const kn_uses *uses) {
    for (int i = 0; i < node->output_count; i++)
        if (uses[node->outputs[i]->id].count)
            return true;
    return false;
}

const kn_node *kn_sole_reader(const kn_value *value, const kn_uses *uses) {
    return uses[value->id].count == 1 ? uses[value->id].last : NULL;
}

/* Compares one axis of one input with the first place where its symbol appears. */
static kiln_status check_symbol(const kn_graph *graph, kiln_tensor *const *inputs, size_t index,
                                int axis) {
    const kn_value *input = graph->inputs.items[index];
    const char *symbol = kn_symbols_name(&graph->symbols, input->type.dims[axis]);
    const kn_symbol_place *first = symbol ? kn_map_get(&graph->symbol_places, symbol) : NULL;
    if (!first)
        return KILN_OK;
    int64_t before = inputs[first->input]->type.dims[first->axis];
    int64_t size = inputs[index]->type.dims[axis];
    KN_REQUIRE(before == size, KILN_ERROR_TYPE,
               "dimension %s is %" PRId64 " in input '%s' but %" PRId64 " in input '%s'", symbol,
               before, graph->inputs.items[first->input]->name, size, input->name);
    return KILN_OK;
}

kiln_status kn_graph_check_inputs(const kn_graph *graph, kiln_tensor *const *inputs, size_t count) {
    size_t taken = kn_graph_plain_inputs(graph);
    KN_REQUIRE(count == taken, KILN_ERROR_TYPE, "the model takes %zu input%s, and was given %zu",
               taken, taken == 1 ? "" : "s", count);
    for (size_t i = 0; i < count; i++) {
        const kn_value *input = graph->inputs.items[i];
        KN_REQUIRE(inputs && inputs[i], KILN_ERROR_ARGUMENT, "input '%s' is NULL", input->name);
        const kn_type *wanted = &input->type, *given = &inputs[i]->type;
        KN_REQUIRE(kn_type_admits(wanted, given), KILN_ERROR_TYPE,
                   "input '%s' is %s, but the model takes %s", input->name,
                   kn_type_text(given, NULL).text, kn_type_text(wanted, &graph->symbols).text);
        for (int axis = 0; axis < wanted->rank; axis++)
            if (wanted->dims[axis] < KN_DIM_UNKNOWN)
                KN_TRY(check_symbol(graph, inputs, i, axis));
    }
    return KILN_OK;
}
