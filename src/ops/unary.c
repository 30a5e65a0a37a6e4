/* Mathematical functions of one element. */
#include <math.h>

#include "ops/runs.h"

static double negated(double x) {
    return -x;
}

static double reciprocal(double x) {
    return 1 / x;
}

static double sign(double x) {
    return x > 0 ? 1 : x < 0 ? -1 : x;
}

static double (*const functions[KN_OP_COUNT])(double) = {
    [KN_OP_ABS] = fabs,        [KN_OP_ACOS] = acos,
    [KN_OP_ACOSH] = acosh,     [KN_OP_ASIN] = asin,
    [KN_OP_ASINH] = asinh,     [KN_OP_ATAN] = atan,
    [KN_OP_ATANH] = atanh,     [KN_OP_CEIL] = ceil,
    [KN_OP_COS] = cos,         [KN_OP_COSH] = cosh,
    [KN_OP_ERF] = erf,         [KN_OP_EXP] = exp,
    [KN_OP_FLOOR] = floor,     [KN_OP_LOG] = log,
    [KN_OP_NEG] = negated,     [KN_OP_RECIPROCAL] = reciprocal,
    [KN_OP_ROUND] = nearbyint, [KN_OP_SIGN] = sign,
    [KN_OP_SIN] = sin,         [KN_OP_SINH] = sinh,
    [KN_OP_SQRT] = sqrt,       [KN_OP_TAN] = tan,
};

static kiln_status reference_real(const kn_call *call) {
    double (*function)(double) = functions[call->op->code], run[KN_RUN];
    for (kn_walk w = kn_walk_inputs(call); kn_walk_next(&w);) {
        kn_load_real_run(&call->inputs[0], w.position, 1, w.length, run);
        for (int64_t i = 0; i < w.length; i++)
            run[i] = function(run[i]);
        kn_store_real_run(&call->outputs[0], w.position, w.length, run);
    }
    return KILN_OK;
}

#define REAL(constant, onnx_name)                                                                  \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(1, 1),                                 \
    .infer = kn_infer_like_float_input, .reference = reference_real

const kn_op kn_op_acos = {REAL(ACOS, "Acos")};
const kn_op kn_op_acosh = {REAL(ACOSH, "Acosh")};
const kn_op kn_op_asin = {REAL(ASIN, "Asin")};
const kn_op kn_op_asinh = {REAL(ASINH, "Asinh")};
const kn_op kn_op_atan = {REAL(ATAN, "Atan")};
const kn_op kn_op_atanh = {REAL(ATANH, "Atanh")};
const kn_op kn_op_ceil = {REAL(CEIL, "Ceil")};
const kn_op kn_op_cos = {REAL(COS, "Cos")};
const kn_op kn_op_cosh = {REAL(COSH, "Cosh")};
const kn_op kn_op_erf = {REAL(ERF, "Erf")};
const kn_op kn_op_exp = {REAL(EXP, "Exp")};
const kn_op kn_op_floor = {REAL(FLOOR, "Floor")};
const kn_op kn_op_log = {REAL(LOG, "Log")};
const kn_op kn_op_reciprocal = {REAL(RECIPROCAL, "Reciprocal")};
const kn_op kn_op_round = {REAL(ROUND, "Round")};
const kn_op kn_op_sin = {REAL(SIN, "Sin")};
const kn_op kn_op_sinh = {REAL(SINH, "Sinh")};
const kn_op kn_op_sqrt = {REAL(SQRT, "Sqrt")};
const kn_op kn_op_tan = {REAL(TAN, "Tan")};

static kiln_status infer_signed(const kn_call *call) {
    call->outputs[0].type = call->inputs[0].type;
    return kn_require_numbers(call);
}

/* The smallest integer is its own negation. */
static kiln_status reference_signed(const kn_call *call) {
    kiln_dtype dtype = call->inputs[0].type.dtype;
    kn_op_code code = call->op->code;
    if (kn_dtype_is_float(dtype))
        return reference_real(call);
    int64_t run[KN_RUN];
    for (kn_walk w = kn_walk_inputs(call); kn_walk_next(&w);) {
        kn_load_int_run(&call->inputs[0], w.position, 1, w.length, run);
        for (int64_t i = 0; i < w.length; i++) {
            bool negative = run[i] < 0 && dtype != KILN_UINT64;
            if (code == KN_OP_SIGN)
                run[i] = negative ? -1 : run[i] != 0;
            else if (code == KN_OP_NEG || negative)
                run[i] = (int64_t)(0 - (uint64_t)run[i]);
        }
        kn_store_int_run(&call->outputs[0], w.position, w.length, run);
    }
    return KILN_OK;
}

#define SIGNED(constant, onnx_name)                                                                \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(1, 1), .infer = infer_signed,          \
    .reference = reference_signed

const kn_op kn_op_abs = {SIGNED(ABS, "Abs")};
const kn_op kn_op_neg = {SIGNED(NEG, "Neg")};
const kn_op kn_op_sign = {SIGNED(SIGN, "Sign")};

static kiln_status infer_test(const kn_call *call) {
    KN_TRY(kn_infer_like_float_input(call));
    call->outputs[0].type.dtype = KILN_BOOL;
    return KILN_OK;
}

static kiln_status reference_test(const kn_call *call) {
    uint8_t *y = call->outputs[0].data;
    for (size_t i = 0, count = kn_type_count(&call->inputs[0].type); i < count; i++) {
        double x = kn_operand_real(&call->inputs[0], i);
        if (call->op->code == KN_OP_IS_NAN)
            y[i] = isnan(x) != 0;
        else
            y[i] =
                isinf(x) && (x < 0 ? call->attrs->is_inf.negative : call->attrs->is_inf.positive);
    }
    return KILN_OK;
}

#define TEST(constant, onnx_name)                                                                  \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(1, 1), .infer = infer_test,            \
    .reference = reference_test

const kn_op kn_op_is_nan = {TEST(IS_NAN, "IsNaN")};

const kn_op kn_op_is_inf = {
    TEST(IS_INF, "IsInf"),
    .attrs = KN_ATTRS({KN_ATTR("detect_negative", INT, is_inf.negative)},
                      {KN_ATTR("detect_positive", INT, is_inf.positive)}),
    .defaults.is_inf = {1, 1},
};
