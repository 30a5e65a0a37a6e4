/* Comparisons, boolean logic and selection, with broadcasting. */
#include "ops/binary.h"
#include "ops/runs.h"

static kiln_status require_bool(const kn_call *call) {
    KN_REQUIRE(call->inputs[0].type.dtype == KILN_BOOL, KILN_ERROR_TYPE,
               "it needs booleans, not %s", KN_INPUT_TEXT(call, 0));
    return KILN_OK;
}

static kiln_status infer_equal(const kn_call *call) {
    KN_TRY(kn_require_same_dtype(call));
    return kn_infer_broadcast(call, KILN_BOOL);
}

static kiln_status infer_order(const kn_call *call) {
    KN_TRY(kn_require_numbers(call));
    return infer_equal(call);
}

static kiln_status infer_logic(const kn_call *call) {
    KN_TRY(require_bool(call));
    return infer_equal(call);
}

enum { BELOW = 1, SAME = 2, ABOVE = 4 };

/* The outcomes that make a comparison true. A NaN has none of them. */
static int accepted(kn_op_code code) {
    switch (code) {
    case KN_OP_LESS:
        return BELOW;
    case KN_OP_LESS_OR_EQUAL:
        return BELOW | SAME;
    case KN_OP_GREATER:
        return ABOVE;
    case KN_OP_GREATER_OR_EQUAL:
        return ABOVE | SAME;
    case KN_OP_XOR:
        return BELOW | ABOVE;
    default:
        return SAME;
    }
}

#define OUTCOME(a, b) (((a) < (b)) * BELOW | ((a) == (b)) * SAME | ((a) > (b)) * ABOVE)

static kiln_status reference_compare(const kn_call *call) {
    const kn_operand *a = &call->inputs[0], *b = &call->inputs[1];
    int wanted = accepted(call->op->code);
    int64_t bias = kn_order_bias(a->type.dtype);
    for (kn_walk w = kn_walk_inputs(call); kn_walk_next(&w);) {
        uint8_t *y = (uint8_t *)call->outputs[0].data + w.position;
        if (kn_dtype_is_float(a->type.dtype)) {
            double left[KN_RUN], right[KN_RUN];
            kn_load_real_run(a, w.offset[0], w.step[0], w.length, left);
            kn_load_real_run(b, w.offset[1], w.step[1], w.length, right);
            for (int64_t i = 0, count = w.length; i < count; i++)
                y[i] = (OUTCOME(left[i], right[i]) & wanted) != 0;
        } else {
            int64_t left[KN_RUN], right[KN_RUN];
            kn_load_int_run(a, w.offset[0], w.step[0], w.length, left);
            kn_load_int_run(b, w.offset[1], w.step[1], w.length, right);
            for (int64_t i = 0, count = w.length; i < count; i++)
                y[i] = (OUTCOME(left[i] ^ bias, right[i] ^ bias) & wanted) != 0;
        }
    }
    return KILN_OK;
}

static kiln_status reference_and_or(const kn_call *call) {
    const uint8_t *a = call->inputs[0].data, *b = call->inputs[1].data;
    uint8_t *y = call->outputs[0].data;
    int needed = call->op->code == KN_OP_AND ? 2 : 1;
    for (kn_walk w = kn_walk_inputs(call); kn_walk_next(&w);)
        for (int64_t i = 0; i < w.length; i++)
            y[w.position + i] =
                (a[w.offset[0] + i * w.step[0]] != 0) + (b[w.offset[1] + i * w.step[1]] != 0) >=
                needed;
    return KILN_OK;
}

#define PREDICATE(constant, onnx_name, rule, kernel)                                               \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(2, 2), .infer = (rule),                \
    .reference = (kernel)
#define ORDER(constant, onnx_name) PREDICATE(constant, onnx_name, infer_order, reference_compare)

const kn_op kn_op_equal = {PREDICATE(EQUAL, "Equal", infer_equal, reference_compare)};
const kn_op kn_op_less = {ORDER(LESS, "Less")};
const kn_op kn_op_less_or_equal = {ORDER(LESS_OR_EQUAL, "LessOrEqual")};
const kn_op kn_op_greater = {ORDER(GREATER, "Greater")};
const kn_op kn_op_greater_or_equal = {ORDER(GREATER_OR_EQUAL, "GreaterOrEqual")};
const kn_op kn_op_and = {PREDICATE(AND, "And", infer_logic, reference_and_or)};
const kn_op kn_op_or = {PREDICATE(OR, "Or", infer_logic, reference_and_or)};
const kn_op kn_op_xor = {PREDICATE(XOR, "Xor", infer_logic, reference_compare)};

static kiln_status reference_not(const kn_call *call) {
    const uint8_t *x = call->inputs[0].data;
    uint8_t *y = call->outputs[0].data;
    for (size_t i = 0, count = kn_type_count(&call->outputs[0].type); i < count; i++)
        y[i] = !x[i];
    return KILN_OK;
}

const kn_op kn_op_not = {
    .code = KN_OP_NOT,
    .name = "Not",
    KN_ARITY(1, 1),
    .infer = infer_logic,
    .reference = reference_not,
};

static kiln_status infer_where(const kn_call *call) {
    KN_TRY(require_bool(call));
    KN_REQUIRE(call->inputs[1].type.dtype == call->inputs[2].type.dtype, KILN_ERROR_TYPE,
               "the inputs %s and %s differ in element type", KN_INPUT_TEXT(call, 1),
               KN_INPUT_TEXT(call, 2));
    return kn_infer_broadcast(call, call->inputs[1].type.dtype);
}

static kiln_status reference_where(const kn_call *call) {
    const uint8_t *condition = call->inputs[0].data;
    int64_t size = (int64_t)kiln_dtype_size(call->outputs[0].type.dtype);
    for (kn_walk w = kn_walk_inputs(call); kn_walk_next(&w);) {
        char *y = (char *)call->outputs[0].data + w.position * size;
        const char *yes = (const char *)call->inputs[1].data + w.offset[1] * size;
        const char *no = (const char *)call->inputs[2].data + w.offset[2] * size;
        for (int64_t i = 0; i < w.length; i++) {
            bool holds = condition[w.offset[0] + i * w.step[0]];
            kn_copy_bytes(y + i * size,
                          holds ? yes + i * w.step[1] * size : no + i * w.step[2] * size,
                          (size_t)size);
        }
    }
    return KILN_OK;
}

const kn_op kn_op_where = {
    .code = KN_OP_WHERE,
    .name = "Where",
    KN_ARITY(3, 3),
    .infer = infer_where,
    .reference = reference_where,
};
