/* Functions of one element. All but ThresholdedRelu pass a NaN through. */
#include "ops/activation.h"

#include <math.h>

#include "ops/rules.h"

double kn_activate(kn_op_code code, double alpha, double beta, double x) {
    switch (code) {
    case KN_OP_RELU:
        return x < 0 ? 0 : x;
    case KN_OP_LEAKY_RELU:
        return x < 0 ? alpha * x : x;
    case KN_OP_THRESHOLDED_RELU:
        return x > alpha ? x : 0;
    case KN_OP_ELU:
        return x < 0 ? alpha * expm1(x) : x;
    case KN_OP_CELU:
        return x < 0 ? alpha * expm1(x / alpha) : x;
    case KN_OP_SELU:
        return beta * (x < 0 ? alpha * expm1(x) : x);
    case KN_OP_SOFTPLUS:
        return (x < 0 ? 0 : x) + log1p(exp(-fabs(x)));
    case KN_OP_SIGMOID:
        return 1 / (1 + exp(-x));
    case KN_OP_TANH:
        return tanh(x);
    case KN_OP_HARD_SIGMOID:
        return kn_clamp(alpha * x + beta, 0, 1);
    default:
        return x * kn_clamp(x / 6 + 0.5, 0, 1);
    }
}

static kiln_status reference_activation(const kn_call *call) {
    double alpha = call->attrs->activation.alpha, beta = call->attrs->activation.beta;
    const kn_operand *x = &call->inputs[0];
    for (int64_t i = 0, count = (int64_t)kn_type_count(&x->type); i < count; i++)
        kn_operand_set(&call->outputs[0], i,
                       kn_activate(call->op->code, alpha, beta, kn_operand_real(x, i)));
    return KILN_OK;
}

#define ACTIVATION(constant, onnx_name)                                                            \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(1, 1),                                 \
    .infer = kn_infer_like_float_input, .reference = reference_activation

const kn_op kn_op_softplus = {ACTIVATION(SOFTPLUS, "Softplus")};
const kn_op kn_op_sigmoid = {ACTIVATION(SIGMOID, "Sigmoid")};
const kn_op kn_op_tanh = {ACTIVATION(TANH, "Tanh")};
const kn_op kn_op_hard_swish = {ACTIVATION(HARD_SWISH, "HardSwish")};

#define WITH_ALPHA(usual)                                                                          \
    .attrs = KN_ATTRS({KN_ATTR("alpha", FLOAT, activation.alpha)}),                                \
    .defaults.activation.alpha = (usual)

const kn_op kn_op_leaky_relu = {ACTIVATION(LEAKY_RELU, "LeakyRelu"), WITH_ALPHA(0.01f)};
const kn_op kn_op_thresholded_relu = {ACTIVATION(THRESHOLDED_RELU, "ThresholdedRelu"),
                                      WITH_ALPHA(1)};
const kn_op kn_op_elu = {ACTIVATION(ELU, "Elu"), WITH_ALPHA(1)};
const kn_op kn_op_celu = {ACTIVATION(CELU, "Celu"), WITH_ALPHA(1)};

const kn_op kn_op_selu = {
    ACTIVATION(SELU, "Selu"),
    .attrs = KN_ATTRS({KN_ATTR("alpha", FLOAT, activation.alpha)},
                      {KN_ATTR("gamma", FLOAT, activation.beta)}),
    .defaults.activation = {.alpha = 1.67326319217681884765625f,
                            .beta = 1.05070102214813232421875f},
};

const kn_op kn_op_hard_sigmoid = {
    ACTIVATION(HARD_SIGMOID, "HardSigmoid"),
    .attrs = KN_ATTRS({KN_ATTR("alpha", FLOAT, activation.alpha)},
                      {KN_ATTR("beta", FLOAT, activation.beta)}),
    .defaults.activation = {.alpha = 0.2f, .beta = 0.5f},
};

static kiln_status reference_gelu(const kn_call *call) {
    const double root_half = 0.70710678118654752, root_two_over_pi = 0.79788456080286536;
    for (int64_t i = 0, count = (int64_t)kn_type_count(&call->inputs[0].type); i < count; i++) {
        double x = kn_operand_real(&call->inputs[0], i);
        double gate = call->attrs->approximate == KN_GELU_TANH
                          ? 1 / (1 + exp(-2 * root_two_over_pi * (x + 0.044715 * x * x * x)))
                          : erfc(-x * root_half) / 2;
        kn_operand_set(&call->outputs[0], i, x * gate);
    }
    return KILN_OK;
}

const kn_op kn_op_gelu = {
    .code = KN_OP_GELU,
    .name = "Gelu",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS({KN_ATTR("approximate", CHOICE, approximate), KN_NAMES("none", "tanh")}),
    .infer = kn_infer_like_float_input,
    .reference = reference_gelu,
};

/* Clip and Relu take integers too. */
static kiln_status infer_clip(const kn_call *call) {
    for (int i = 1; i < call->input_count; i++)
        KN_REQUIRE(kn_type_span(&call->inputs[i].type, 0, call->inputs[i].type.rank) == 1,
                   KILN_ERROR_TYPE, "a bound must be one number, not %s", KN_INPUT_TEXT(call, i));
    KN_REQUIRE(call->inputs[0].type.dtype != KILN_BOOL, KILN_ERROR_UNSUPPORTED,
               "only numbers are supported, not %s", KN_INPUT_TEXT(call, 0));
    call->outputs[0].type = call->inputs[0].type;
    return kn_require_same_dtype(call);
}

static void clip_integers(const kn_call *call) {
    const kn_operand *x = &call->inputs[0];
    kiln_dtype dtype = x->type.dtype;
    /* With its top bit flipped, a uint64 orders as an int64. */
    int64_t flip = dtype == KILN_UINT64 ? INT64_MIN : 0;
    int64_t bounds[] = {call->op->code == KN_OP_RELU ? flip : INT64_MIN, INT64_MAX};
    for (int i = 0; i < 2; i++)
        if (kn_call_has(call, 1 + i))
            bounds[i] = kn_load_int(dtype, call->inputs[1 + i].data, 0) ^ flip;
    for (size_t i = 0, count = kn_type_count(&x->type); i < count; i++) {
        int64_t value = kn_load_int(dtype, x->data, i) ^ flip;
        value = KN_MAX(value, bounds[0]);
        kn_store_int(dtype, call->outputs[0].data, i, KN_MIN(value, bounds[1]) ^ flip);
    }
}

static kiln_status reference_clip(const kn_call *call) {
    const kn_operand *x = &call->inputs[0];
    if (!kn_dtype_is_float(x->type.dtype)) {
        clip_integers(call);
        return KILN_OK;
    }
    double bounds[] = {call->op->code == KN_OP_RELU ? 0 : -INFINITY, INFINITY};
    for (int i = 0; i < 2; i++)
        if (kn_call_has(call, 1 + i))
            bounds[i] = kn_operand_real(&call->inputs[1 + i], 0);
    for (int64_t i = 0, count = (int64_t)kn_type_count(&x->type); i < count; i++)
        kn_operand_set(&call->outputs[0], i, kn_clamp(kn_operand_real(x, i), bounds[0], bounds[1]));
    return KILN_OK;
}

const kn_op kn_op_relu = {
    .code = KN_OP_RELU,
    .name = "Relu",
    KN_ARITY(1, 1),
    .infer = infer_clip,
    .reference = reference_clip,
};

const kn_op kn_op_clip = {
    .code = KN_OP_CLIP,
    .name = "Clip",
    KN_ARITY(1, 3),
    .infer = infer_clip,
    .reference = reference_clip,
};
