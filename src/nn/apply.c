/* Applying an operator to a net's values: it is recorded, computed, or only given its types. */
#include "nn/net.h"

typedef struct application {
    kiln_net *net;
    const char *name;
    const kn_op *op;
    const kn_attrs *attrs;
    kiln_value **inputs; /* tensors, or NULL where one is left out */
    int count, result_count;
    kiln_value **results;
} application;

static void *temporary(const application *use, int count, size_t size) {
    return kn_arena_alloc(use->net->values, (size_t)count, size);
}

static kiln_status record(const application *use) {
    kn_value **inputs = temporary(use, use->count, sizeof *inputs);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < use->count; i++)
        inputs[i] = use->inputs[i] ? use->inputs[i]->recorded : NULL;
    const kn_node *node;
    KN_TRY(kn_graph_append(use->net->graph, use->name, use->op, use->attrs, inputs, use->count,
                           &node));
    for (int i = 0; i < use->result_count; i++) {
        use->results[i]->recorded = node->outputs[i];
        use->results[i]->type = node->outputs[i]->type;
    }
    return KILN_OK;
}

static kiln_status compute(const application *use) {
    kn_eager_input *inputs = temporary(use, use->count, sizeof *inputs);
    kiln_tensor **outputs = temporary(use, use->result_count, sizeof *outputs);
    if (!inputs || !outputs)
        return KILN_ERROR_MEMORY;
    bool is_constant = true;
    for (int i = 0; i < use->count; i++) {
        if (!use->inputs[i])
            continue;
        inputs[i] = (kn_eager_input){use->inputs[i]->tensor, use->inputs[i]->is_constant};
        is_constant = is_constant && (inputs[i].is_constant || use->op->reads_types_only);
    }
    KN_TRY(kn_eager_apply(use->net->eager, use->name, use->op, use->attrs, inputs, use->count,
                          outputs));
    kiln_status status = KILN_OK;
    for (int i = 0; i < use->result_count; i++) {
        use->results[i]->tensor = outputs[i];
        use->results[i]->type = outputs[i]->type;
        use->results[i]->is_constant = is_constant;
        if (kn_tensor_give(use->net->values, outputs[i]) != KILN_OK)
            status = KILN_ERROR_MEMORY;
    }
    return status;
}

static kiln_status sketch(const application *use) {
    kn_operand *operands = temporary(use, use->count + use->result_count, sizeof *operands);
    if (!operands)
        return KILN_ERROR_MEMORY;
    bool is_static = true;
    for (int i = 0; i < use->count; i++) {
        const kiln_value *input = use->inputs[i];
        if (input)
            operands[i] = (kn_operand){input->type, kiln_tensor_data(input->tensor)};
        is_static = is_static && kn_type_is_static(&operands[i].type);
    }
    kn_call call = {use->op,    use->attrs ? use->attrs : &use->op->defaults,
                    operands,   operands + use->count,
                    use->count, kn_net_symbols(use->net)};
    KN_TRY_IN(kn_call_infer(&call), KN_NODE_FORMAT, use->name, use->op->name);
    for (int i = 0; i < use->result_count; i++)
        use->results[i]->type = call.outputs[i].type;
    if (is_static && use->op->flops)
        use->net->sketched_flops += use->op->flops(&call);
    return KILN_OK;
}

static kiln_status load_inputs(application *use, kiln_value *const *inputs) {
    for (int i = 0; i < use->count; i++) {
        kiln_value *input = inputs[i];
        KN_REQUIRE(input && input->net == use->net, KILN_ERROR_ARGUMENT, "input %d %s", i,
                   input ? "belongs to another net" : "is NULL");
        if (input->kind != KN_TERM_TUPLE || input->count)
            KN_TRY(kn_net_load(use->net, input, &use->inputs[i]));
    }
    while (use->count && !use->inputs[use->count - 1])
        use->count--;
    return kn_net_promote(use->net, use->op, use->inputs, use->count);
}

static kiln_status apply(application *use, kiln_value *const *inputs, kiln_value **result) {
    kiln_net *net = use->net;
    KN_TRY(kn_net_name_node(net, use->name, &use->name));
    use->result_count = kn_op_output_count(use->op, use->attrs);
    use->inputs = temporary(use, use->count, sizeof *use->inputs);
    use->results = temporary(use, use->result_count, sizeof *use->results);
    kiln_value *blanks = temporary(use, use->result_count, sizeof *blanks);
    if (!use->inputs || !use->results || !blanks)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < use->result_count; i++)
        use->results[i] = &blanks[i];
    KN_TRY_IN(load_inputs(use, inputs), "layer '%s'", use->name);

    bool has_values = true;
    for (int i = 0; i < use->count; i++) {
        const kiln_value *input = use->inputs[i];
        has_values = has_values && (!input || (net->eager ? !!input->tensor : !!input->recorded));
    }
    KN_TRY(!has_values ? sketch(use) : net->eager ? compute(use) : record(use));
    *result = blanks;
    return use->result_count == 1
               ? KILN_OK
               : kn_term_tuple(net->values, use->results, (size_t)use->result_count, result);
}

kiln_value *kn_net_apply(kiln_net *net, const char *name, const kn_op *op, const kn_attrs *attrs,
                         kiln_value *const *inputs, int count) {
    if (!kn_net_is_sound(net))
        return NULL;
    application use = {net, name, op, attrs, .count = count};
    kiln_value *result;
    return kn_net_yield(net, apply(&use, inputs, &result), &result);
}
