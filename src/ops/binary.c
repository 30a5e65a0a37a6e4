/* Functions of two elements, with broadcasting. */
#include "ops/rules.h"

static kiln_status infer_arithmetic(const kn_call *call) {
    KN_TRY(kn_require_same_dtype(call));
    KN_REQUIRE(call->inputs[0].type.dtype != KILN_BOOL, KILN_ERROR_TYPE,
               "arithmetic needs numbers, not %s", KN_INPUT_TEXT(call, 0));
    KN_REQUIRE(kn_broadcast(&call->inputs[0].type, &call->inputs[1].type, &call->outputs[0].type),
               KILN_ERROR_TYPE, "the shapes of %s and %s do not broadcast", KN_INPUT_TEXT(call, 0),
               KN_INPUT_TEXT(call, 1));
    return KILN_OK;
}

static kiln_status infer_prelu(const kn_call *call) {
    KN_REQUIRE(kn_broadcasts_to(&call->inputs[1].type, &call->inputs[0].type), KILN_ERROR_TYPE,
               "the slope %s does not broadcast to the input %s", KN_INPUT_TEXT(call, 1),
               KN_INPUT_TEXT(call, 0));
    return kn_infer_like_float_input(call);
}

static double combine_reals(kn_op_code code, double a, double b) {
    switch (code) {
    case KN_OP_ADD:
        return a + b;
    case KN_OP_SUB:
        return a - b;
    case KN_OP_MUL:
        return a * b;
    case KN_OP_DIV:
        return a / b;
    default:
        return a < 0 ? a * b : a;
    }
}

/* Overflow wraps, and division truncates. */
static kiln_status combine_ints(kn_op_code code, kiln_dtype dtype, uint64_t a, uint64_t b,
                                uint64_t *result) {
    if (code != KN_OP_DIV) {
        *result = code == KN_OP_ADD ? a + b : code == KN_OP_SUB ? a - b : a * b;
        return KILN_OK;
    }
    KN_REQUIRE(b != 0, KILN_ERROR_TYPE, "integer division by zero");
    if (dtype == KILN_UINT64)
        *result = a / b;
    else /* the smallest int64 divided by -1 would trap */
        *result = (int64_t)b == -1 ? 0 - a : (uint64_t)((int64_t)a / (int64_t)b);
    return KILN_OK;
}

static kiln_status reference_binary(const kn_call *call) {
    const kn_operand *a = &call->inputs[0], *b = &call->inputs[1], *y = &call->outputs[0];
    kiln_dtype dtype = y->type.dtype;
    for (size_t i = 0, count = kn_type_count(&y->type); i < count; i++) {
        size_t left = kn_broadcast_index(&a->type, &y->type, i);
        size_t right = kn_broadcast_index(&b->type, &y->type, i);
        if (kn_dtype_is_float(dtype)) {
            kn_operand_set(
                y, i,
                combine_reals(call->op->code, kn_operand_real(a, left), kn_operand_real(b, right)));
        } else {
            uint64_t result;
            KN_TRY(combine_ints(call->op->code, dtype, (uint64_t)kn_load_int(dtype, a->data, left),
                                (uint64_t)kn_load_int(dtype, b->data, right), &result));
            kn_store_int(dtype, y->data, i, (int64_t)result);
        }
    }
    return KILN_OK;
}

#define BINARY(constant, onnx_name, rule)                                                          \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(2, 2), .infer = (rule),                \
    .reference = reference_binary

const kn_op kn_op_add = {BINARY(ADD, "Add", infer_arithmetic)};
const kn_op kn_op_sub = {BINARY(SUB, "Sub", infer_arithmetic)};
const kn_op kn_op_mul = {BINARY(MUL, "Mul", infer_arithmetic)};
const kn_op kn_op_div = {BINARY(DIV, "Div", infer_arithmetic)};
const kn_op kn_op_prelu = {BINARY(PRELU, "PRelu", infer_prelu)};
