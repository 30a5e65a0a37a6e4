/* Arithmetic on two elements, with broadcasting. */
#include "ops/binary.h"

#include <math.h>

#include "ops/runs.h"

kiln_status kn_infer_broadcast(const kn_call *call, kiln_dtype dtype) {
    kn_type *y = &call->outputs[0].type;
    *y = call->inputs[0].type;
    for (int i = 1; i < call->input_count; i++) {
        kn_type so_far = *y;
        KN_REQUIRE(kn_broadcast(&so_far, &call->inputs[i].type, y), KILN_ERROR_TYPE,
                   "the shapes of %s and %s do not broadcast",
                   kn_type_text(&so_far, call->symbols).text, KN_INPUT_TEXT(call, i));
    }
    y->dtype = dtype;
    return KILN_OK;
}

static kiln_status infer_arithmetic(const kn_call *call) {
    KN_TRY(kn_require_same_dtype(call));
    KN_TRY(kn_require_numbers(call));
    return kn_infer_broadcast(call, call->inputs[0].type.dtype);
}

/* The exponent has a type of its own. */
static kiln_status infer_pow(const kn_call *call) {
    KN_TRY(kn_require_numbers(call));
    KN_REQUIRE(call->inputs[1].type.dtype != KILN_BOOL, KILN_ERROR_TYPE,
               "the exponent must be a number, not %s", KN_INPUT_TEXT(call, 1));
    return kn_infer_broadcast(call, call->inputs[0].type.dtype);
}

static kiln_status infer_bitwise(const kn_call *call) {
    KN_REQUIRE(!kn_dtype_is_float(call->inputs[0].type.dtype), KILN_ERROR_TYPE,
               "it needs integers, not %s", KN_INPUT_TEXT(call, 0));
    return infer_arithmetic(call);
}

static kiln_status infer_mod(const kn_call *call) {
    KN_REQUIRE(call->attrs->fmod || !kn_dtype_is_float(call->inputs[0].type.dtype), KILN_ERROR_TYPE,
               "`fmod` must be 1 for %s", KN_INPUT_TEXT(call, 0));
    return infer_arithmetic(call);
}

static kiln_status infer_shift(const kn_call *call) {
    kiln_dtype dtype = call->inputs[0].type.dtype;
    KN_REQUIRE(dtype == KILN_UINT8 || dtype == KILN_UINT16 || dtype == KILN_UINT32 ||
                   dtype == KILN_UINT64,
               KILN_ERROR_TYPE, "it needs unsigned integers, not %s", KN_INPUT_TEXT(call, 0));
    return infer_arithmetic(call);
}

static kiln_status infer_prelu(const kn_call *call) {
    KN_REQUIRE(kn_broadcasts_to(&call->inputs[1].type, &call->inputs[0].type), KILN_ERROR_TYPE,
               "the slope %s does not broadcast to the input %s", KN_INPUT_TEXT(call, 1),
               KN_INPUT_TEXT(call, 0));
    return kn_infer_like_float_input(call);
}

/* The body of a case. */
#define EACH(expression)                                                                           \
    for (int64_t i = 0; i < count; i++)                                                            \
        a[i] = (expression);                                                                       \
    break

void kn_combine_reals(kn_op_code code, double *a, const double *b, int64_t count) {
    switch (code) {
    case KN_OP_ADD:
        EACH(a[i] + b[i]);
    case KN_OP_SUB:
        EACH(a[i] - b[i]);
    case KN_OP_MUL:
        EACH(a[i] * b[i]);
    case KN_OP_DIV:
        EACH(a[i] / b[i]);
    case KN_OP_MAX:
        EACH(a[i] >= b[i] || isnan(a[i]) ? a[i] : b[i]);
    case KN_OP_MIN:
        EACH(a[i] <= b[i] || isnan(a[i]) ? a[i] : b[i]);
    case KN_OP_MOD:
        EACH(fmod(a[i], b[i]));
    case KN_OP_POW:
        EACH(b[i] == 2 ? a[i] * a[i] : b[i] == 3 ? a[i] * a[i] * a[i] : pow(a[i], b[i]));
    default:
        EACH(a[i] < 0 ? a[i] * b[i] : a[i]);
    }
}

void kn_combine_ints(kn_op_code code, kiln_dtype dtype, int64_t *a, const int64_t *b,
                     int64_t count) {
    int64_t bias = kn_order_bias(dtype);
    switch (code) {
    case KN_OP_ADD:
        EACH((int64_t)((uint64_t)a[i] + (uint64_t)b[i]));
    case KN_OP_SUB:
        EACH((int64_t)((uint64_t)a[i] - (uint64_t)b[i]));
    case KN_OP_MUL:
        EACH((int64_t)((uint64_t)a[i] * (uint64_t)b[i]));
    case KN_OP_MAX:
        EACH((a[i] ^ bias) >= (b[i] ^ bias) ? a[i] : b[i]);
    case KN_OP_MIN:
        EACH((a[i] ^ bias) <= (b[i] ^ bias) ? a[i] : b[i]);
    case KN_OP_BITWISE_AND:
        EACH(a[i] & b[i]);
    case KN_OP_BITWISE_OR:
        EACH(a[i] | b[i]);
    default:
        EACH(a[i] ^ b[i]);
    }
}

/* Division truncates. The smallest int64 divided by -1 would trap. */
static int64_t quotient(kiln_dtype dtype, int64_t a, int64_t b) {
    if (dtype == KILN_UINT64)
        return (int64_t)((uint64_t)a / (uint64_t)b);
    return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

/* With the dividend's sign if `truncates`, and otherwise with the divisor's. */
static int64_t modulus(kiln_dtype dtype, bool truncates, int64_t a, int64_t b) {
    if (dtype == KILN_UINT64)
        return (int64_t)((uint64_t)a % (uint64_t)b);
    int64_t rest = b == -1 ? 0 : a % b;
    return !truncates && rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* A negative exponent gives a fraction, which truncates, unless the base is 1 or -1. */
static int64_t power(int64_t base, int64_t exponent, bool negative) {
    if (negative && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, factor = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, factor *= factor)
        result *= bits & 1 ? factor : 1;
    return (int64_t)result;
}

static int64_t shifted(bool left, uint64_t bits, uint64_t distance) {
    return distance >= 64 ? 0 : (int64_t)(left ? bits << distance : bits >> distance);
}

static kiln_status combine_ints(const kn_call *call, int64_t *a, const int64_t *b, int64_t count) {
    kn_op_code code = call->op->code;
    kiln_dtype dtype = call->inputs[1].type.dtype;
    for (int64_t i = 0; (code == KN_OP_DIV || code == KN_OP_MOD) && i < count; i++)
        KN_REQUIRE(b[i] != 0, KILN_ERROR_TYPE, "integer division by zero");
    switch (code) {
    case KN_OP_DIV:
        EACH(quotient(dtype, a[i], b[i]));
    case KN_OP_MOD:
        EACH(modulus(dtype, call->attrs->fmod, a[i], b[i]));
    case KN_OP_POW:
        EACH(power(a[i], b[i], b[i] < 0 && dtype != KILN_UINT64));
    case KN_OP_BIT_SHIFT:
        EACH(shifted(call->attrs->direction == KN_SHIFT_LEFT, (uint64_t)a[i], (uint64_t)b[i]));
    default:
        kn_combine_ints(code, dtype, a, b, count);
    }
    return KILN_OK;
}

static kiln_status reference_binary(const kn_call *call) {
    const kn_operand *a = &call->inputs[0], *b = &call->inputs[1], *y = &call->outputs[0];
    bool real = kn_dtype_is_float(a->type.dtype) || kn_dtype_is_float(b->type.dtype);
    for (kn_walk w = kn_walk_inputs(call); kn_walk_next(&w);) {
        if (real) {
            double left[KN_RUN], right[KN_RUN];
            kn_load_real_run(a, w.offset[0], w.step[0], w.length, left);
            kn_load_real_run(b, w.offset[1], w.step[1], w.length, right);
            kn_combine_reals(call->op->code, left, right, w.length);
            kn_store_real_run(y, w.position, w.length, left);
        } else {
            int64_t left[KN_RUN], right[KN_RUN];
            kn_load_int_run(a, w.offset[0], w.step[0], w.length, left);
            kn_load_int_run(b, w.offset[1], w.step[1], w.length, right);
            KN_TRY(combine_ints(call, left, right, w.length));
            kn_store_int_run(y, w.position, w.length, left);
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
const kn_op kn_op_pow = {BINARY(POW, "Pow", infer_pow)};
const kn_op kn_op_prelu = {BINARY(PRELU, "PRelu", infer_prelu)};
const kn_op kn_op_bitwise_and = {BINARY(BITWISE_AND, "BitwiseAnd", infer_bitwise)};
const kn_op kn_op_bitwise_or = {BINARY(BITWISE_OR, "BitwiseOr", infer_bitwise)};
const kn_op kn_op_bitwise_xor = {BINARY(BITWISE_XOR, "BitwiseXor", infer_bitwise)};

/* ONNX's take any number of inputs; its reader makes a chain of these. */
const kn_op kn_op_max = {BINARY(MAX, "Max", infer_arithmetic)};
const kn_op kn_op_min = {BINARY(MIN, "Min", infer_arithmetic)};

const kn_op kn_op_mod = {
    BINARY(MOD, "Mod", infer_mod),
    .attrs = KN_ATTRS({KN_ATTR("fmod", INT, fmod)}),
};

static const char *const directions[] = {"LEFT", "RIGHT", NULL};

const kn_op kn_op_bit_shift = {
    BINARY(BIT_SHIFT, "BitShift", infer_shift),
    .attrs = KN_ATTRS(
        {KN_ATTR("direction", CHOICE, direction), .choices = directions, .required = true}),
};
