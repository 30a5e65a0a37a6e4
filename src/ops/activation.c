/* Functions of one element. All of them pass a NaN through. */
#include <math.h>

#include "ops/rules.h"

static double clamp(double x, double low, double high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

static double activate(const kn_call *call, double x) {
    double alpha = call->attrs->activation.alpha, beta = call->attrs->activation.beta;
    switch (call->op->code) {
    case KN_OP_RELU:
        return x < 0 ? 0 : x;
    case KN_OP_LEAKY_RELU:
        return x < 0 ? alpha * x : x;
    case KN_OP_SIGMOID:
        return 1 / (1 + exp(-x));
    case KN_OP_TANH:
        return tanh(x);
    case KN_OP_HARD_SIGMOID:
        return clamp(alpha * x + beta, 0, 1);
    default:
        return x * clamp(x / 6 + 0.5, 0, 1);
    }
}

static kiln_status reference_activation(const kn_call *call) {
    for (size_t i = 0, count = kn_type_count(&call->inputs[0].type); i < count; i++)
        kn_operand_set(&call->outputs[0], i, activate(call, kn_operand_real(&call->inputs[0], i)));
    return KILN_OK;
}

#define ACTIVATION(constant, onnx_name)                                                            \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(1, 1),                                 \
    .infer = kn_infer_like_float_input, .reference = reference_activation

const kn_op kn_op_relu = {ACTIVATION(RELU, "Relu")};
const kn_op kn_op_sigmoid = {ACTIVATION(SIGMOID, "Sigmoid")};
const kn_op kn_op_tanh = {ACTIVATION(TANH, "Tanh")};
const kn_op kn_op_hard_swish = {ACTIVATION(HARD_SWISH, "HardSwish")};

const kn_op kn_op_leaky_relu = {
    ACTIVATION(LEAKY_RELU, "LeakyRelu"),
    .attrs = KN_ATTRS({KN_ATTR("alpha", FLOAT, activation.alpha)}),
    .defaults.activation.alpha = 0.01f,
};

const kn_op kn_op_hard_sigmoid = {
    ACTIVATION(HARD_SIGMOID, "HardSigmoid"),
    .attrs = KN_ATTRS({KN_ATTR("alpha", FLOAT, activation.alpha)},
                      {KN_ATTR("beta", FLOAT, activation.beta)}),
    .defaults.activation = {.alpha = 0.2f, .beta = 0.5f},
};

static kiln_status infer_clip(const kn_call *call) {
    for (int i = 1; i < call->input_count; i++)
        KN_REQUIRE(kn_type_span(&call->inputs[i].type, 0, call->inputs[i].type.rank) == 1,
                   KILN_ERROR_TYPE, "a bound must be one number, not %s", KN_INPUT_TEXT(call, i));
    return kn_infer_like_float_input(call);
}

static kiln_status reference_clip(const kn_call *call) {
    double low = kn_call_has(call, 1) ? kn_operand_real(&call->inputs[1], 0) : -INFINITY;
    double high = kn_call_has(call, 2) ? kn_operand_real(&call->inputs[2], 0) : INFINITY;
    for (size_t i = 0, count = kn_type_count(&call->inputs[0].type); i < count; i++)
        kn_operand_set(&call->outputs[0], i,
                       clamp(kn_operand_real(&call->inputs[0], i), low, high));
    return KILN_OK;
}

const kn_op kn_op_clip = {
    .code = KN_OP_CLIP,
    .name = "Clip",
    KN_ARITY(1, 3),
    .infer = infer_clip,
    .reference = reference_clip,
};
