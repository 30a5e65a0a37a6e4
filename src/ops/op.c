#include "ops/op.h"

#include <string.h>

#include "base/memory.h"

static const kn_op *const operators[KN_OP_COUNT] = {
#define KN_OP(constant, descriptor) [KN_OP_##constant] = &kn_op_##descriptor,
#include "ops/list.inc"
#undef KN_OP
};

const kn_op *kn_op_find(const char *name) {
    for (int i = 0; i < KN_OP_COUNT; i++)
        if (operators[i]->reference && strcmp(operators[i]->name, name) == 0)
            return operators[i];
    return NULL;
}

const kn_attr *kn_op_find_attr(const kn_op *op, const char *name) {
    for (const kn_attr *attr = op->attrs; attr && attr->name; attr++)
        if (strcmp(attr->name, name) == 0)
            return attr;
    return NULL;
}

kiln_status kn_call_infer(const kn_call *call) {
    const kn_op *op = call->op;
    KN_REQUIRE(call->input_count <= op->max_inputs, KILN_ERROR_TYPE,
               "it has %d inputs, and takes at most %d", call->input_count, op->max_inputs);
    int required = op->max_inputs == KN_VARIADIC ? call->input_count : 0;
    for (int i = 0; i < op->min_inputs || i < required; i++)
        KN_REQUIRE(kn_call_has(call, i), KILN_ERROR_TYPE, "input %d is missing", i);
    for (int i = 0; i < kn_call_output_count(call); i++)
        call->outputs[i] = (kn_operand){0};
    KN_TRY(op->infer(call));
    for (int i = 0; i < kn_call_output_count(call); i++)
        KN_TRY(kn_type_check_size(&call->outputs[i].type));
    return KILN_OK;
}

kiln_status kn_call_reference(const kn_call *call) {
    for (int i = 0; i < kn_call_output_count(call); i++)
        if (kn_type_count(&call->outputs[i].type) > 0)
            return call->op->reference(call);
    return KILN_OK;
}

static kiln_status evaluate(const kn_call *call, kiln_tensor *first_input, kiln_tensor **outputs) {
    KN_TRY(kn_call_infer(call));
    /* A reshaped weight stays mapped. */
    if (call->op->is_view)
        return kn_tensor_view(&call->outputs[0].type, first_input, outputs);
    for (int i = 0; i < kn_call_output_count(call); i++) {
        KN_TRY(kn_tensor_new(&call->outputs[i].type, &outputs[i]));
        call->outputs[i].data = outputs[i]->data;
    }
    return kn_call_reference(call);
}

kiln_status kn_op_evaluate(const kn_op *op, const kn_attrs *attrs, kiln_tensor *const *inputs,
                           int input_count, kiln_tensor **outputs) {
    int output_count = kn_op_output_count(op, attrs);
    memset(outputs, 0, (size_t)output_count * sizeof *outputs);
    kn_operand *operands = kn_alloc((size_t)input_count + (size_t)output_count, sizeof *operands);
    if (!operands)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < input_count; i++)
        if (inputs[i])
            operands[i] = (kn_operand){inputs[i]->type, inputs[i]->data};
    kn_call call = {op, attrs ? attrs : &op->defaults, operands, operands + input_count,
                    input_count};
    kiln_status status = evaluate(&call, input_count ? inputs[0] : NULL, outputs);
    kn_free(operands);
    for (int i = 0; status != KILN_OK && i < output_count; i++) {
        kiln_tensor_release(outputs[i]);
        outputs[i] = NULL;
    }
    return status;
}
