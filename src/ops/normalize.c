/* Normalisations. */
#include "ops/normalize.h"

#include <math.h>

#include "ops/rules.h"

enum { X, SCALE, BIAS, MEAN, VARIANCE };

static kiln_status infer_by_channel(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type;
    KN_TRY(kn_require_float(call));
    KN_REQUIRE(x->rank >= 2, KILN_ERROR_TYPE, "the input %s has no channel dimension",
               KN_INPUT_TEXT(call, X));
    call->outputs[0].type = *x;
    int64_t *channels = &call->outputs[0].type.dims[1];
    for (int i = SCALE; i < call->input_count; i++) {
        const kn_type *statistic = &call->inputs[i].type;
        KN_REQUIRE(statistic->rank == 1 && kn_dim_merge(*channels, statistic->dims[0], channels),
                   KILN_ERROR_TYPE, "input %d is %s, not one value for each channel of %s", i,
                   KN_INPUT_TEXT(call, i), KN_INPUT_TEXT(call, X));
    }
    return KILN_OK;
}

kn_affine kn_batch_norm_affine(const kn_call *call, size_t channel) {
    double variance = kn_operand_real(&call->inputs[VARIANCE], channel) + call->attrs->epsilon;
    double scale = kn_operand_real(&call->inputs[SCALE], channel) / sqrt(variance);
    double mean = kn_operand_real(&call->inputs[MEAN], channel);
    return (kn_affine){scale, kn_operand_real(&call->inputs[BIAS], channel) - mean * scale};
}

static kiln_status reference_batch_norm(const kn_call *call) {
    const kn_type *type = &call->inputs[X].type;
    int64_t plane = kn_type_span(type, 2, type->rank);
    for (int64_t i = 0; i < type->dims[0] * type->dims[1]; i++) {
        kn_affine affine = kn_batch_norm_affine(call, (size_t)(i % type->dims[1]));
        for (int64_t j = i * plane; j < (i + 1) * plane; j++)
            kn_operand_set(&call->outputs[0], j,
                           kn_operand_real(&call->inputs[X], j) * affine.scale + affine.shift);
    }
    return KILN_OK;
}

const kn_op kn_op_batch_norm = {
    .code = KN_OP_BATCH_NORM,
    .name = "BatchNormalization",
    KN_ARITY(5, 5),
    .attrs = KN_ATTRS({KN_ATTR("epsilon", FLOAT, epsilon)}),
    .defaults.epsilon = 1e-5f,
    .infer = infer_by_channel,
    .reference = reference_batch_norm,
};

typedef struct moments {
    double mean, inverse_deviation;
} moments;

static moments measure(const kn_operand *x, int64_t first, int64_t count, double epsilon) {
    double sum = 0, squares = 0;
    for (int64_t i = first; i < first + count; i++)
        sum += kn_operand_real(x, i);
    double mean = sum / (double)count;
    for (int64_t i = first; i < first + count; i++) {
        double distance = kn_operand_real(x, i) - mean;
        squares += distance * distance;
    }
    return (moments){mean, 1 / sqrt(squares / (double)count + epsilon)};
}

static kiln_status reference_instance_norm(const kn_call *call) {
    const kn_operand *x = &call->inputs[X];
    int64_t plane = kn_type_span(&x->type, 2, x->type.rank), channels = x->type.dims[1];
    for (int64_t i = 0; i < x->type.dims[0] * channels; i++) {
        moments m = measure(x, i * plane, plane, call->attrs->epsilon);
        double scale = m.inverse_deviation * kn_operand_real(&call->inputs[SCALE], i % channels);
        double bias = kn_operand_real(&call->inputs[BIAS], i % channels);
        for (int64_t j = i * plane; j < (i + 1) * plane; j++)
            kn_operand_set(&call->outputs[0], j, (kn_operand_real(x, j) - m.mean) * scale + bias);
    }
    return KILN_OK;
}

const kn_op kn_op_instance_normalization = {
    .code = KN_OP_INSTANCE_NORMALIZATION,
    .name = "InstanceNormalization",
    KN_ARITY(3, 3),
    .attrs = KN_ATTRS({KN_ATTR("epsilon", FLOAT, epsilon)}),
    .defaults.epsilon = 1e-5f,
    .infer = infer_by_channel,
    .reference = reference_instance_norm,
};

static kiln_status infer_layer_norm(const kn_call *call) {
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->layer_norm.axis, call->inputs[X].type.rank, &axis));
    for (int i = SCALE; i < call->input_count; i++)
        KN_REQUIRE(kn_broadcasts_to(&call->inputs[i].type, &call->inputs[X].type), KILN_ERROR_TYPE,
                   "input %d is %s, which does not broadcast to %s", i, KN_INPUT_TEXT(call, i),
                   KN_INPUT_TEXT(call, X));
    return kn_infer_like_float_input(call);
}

/* Whether a scale or a bias has just the shape that is normalised, as it nearly always does. */
static bool covers_row(const kn_type *parameter, const kn_type *x, int axis) {
    int64_t size = kn_type_span(x, axis, x->rank);
    int first = KN_MAX(parameter->rank - (x->rank - axis), 0);
    return kn_type_span(parameter, 0, first) == 1 &&
           kn_type_span(parameter, first, parameter->rank) == size;
}

static kiln_status reference_layer_norm(const kn_call *call) {
    const kn_operand *x = &call->inputs[X], *scale = &call->inputs[SCALE];
    const kn_operand *bias = kn_call_has(call, BIAS) ? &call->inputs[BIAS] : NULL;
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->layer_norm.axis, x->type.rank, &axis));
    int64_t size = kn_type_span(&x->type, axis, x->type.rank);
    bool usual = covers_row(&scale->type, &x->type, axis) &&
                 (!bias || covers_row(&bias->type, &x->type, axis));
    for (int64_t first = 0, end = (int64_t)kn_type_count(&x->type); first < end; first += size) {
        moments m = measure(x, first, size, call->attrs->layer_norm.epsilon);
        for (int64_t i = first; i < first + size; i++) {
            double y = (kn_operand_real(x, i) - m.mean) * m.inverse_deviation;
            y *= kn_operand_real(
                scale,
                usual ? i - first : (int64_t)kn_broadcast_index(&scale->type, &x->type, (size_t)i));
            if (bias)
                y += kn_operand_real(
                    bias, usual ? i - first
                                : (int64_t)kn_broadcast_index(&bias->type, &x->type, (size_t)i));
            kn_operand_set(&call->outputs[0], i, y);
        }
    }
    return KILN_OK;
}

/* It has one result. The reader spells ONNX's optional statistics in other operators. */
const kn_op kn_op_layer_normalization = {
    .code = KN_OP_LAYER_NORMALIZATION,
    .name = "LayerNormalization",
    KN_ARITY(2, 3),
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, layer_norm.axis)},
                      {KN_ATTR("epsilon", FLOAT, layer_norm.epsilon)}),
    .defaults.layer_norm = {.axis = -1, .epsilon = 1e-5f},
    .infer = infer_layer_norm,
    .reference = reference_layer_norm,
};

static kiln_status infer_lrn(const kn_call *call) {
    KN_REQUIRE(call->attrs->lrn.size > 0, KILN_ERROR_TYPE, "`size` must be positive");
    return infer_by_channel(call);
}

static kiln_status reference_lrn(const kn_call *call) {
    const kn_operand *x = &call->inputs[X];
    int64_t plane = kn_type_span(&x->type, 2, x->type.rank), channels = x->type.dims[1];
    int64_t size = call->attrs->lrn.size;
    double alpha = call->attrs->lrn.alpha / (double)size;
    for (int64_t i = 0; i < x->type.dims[0] * channels; i++) {
        int64_t before = KN_MIN((size - 1) / 2, i % channels);
        int64_t after = KN_MIN(size / 2, channels - 1 - i % channels);
        for (int64_t j = i * plane; j < (i + 1) * plane; j++) {
            double squares = 0;
            for (int64_t k = -before; k <= after; k++) {
                double value = kn_operand_real(x, j + k * plane);
                squares += value * value;
            }
            double divisor = pow(call->attrs->lrn.bias + alpha * squares, call->attrs->lrn.beta);
            kn_operand_set(&call->outputs[0], j, kn_operand_real(x, j) / divisor);
        }
    }
    return KILN_OK;
}

const kn_op kn_op_lrn = {
    .code = KN_OP_LRN,
    .name = "LRN",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS({KN_ATTR("alpha", FLOAT, lrn.alpha)}, {KN_ATTR("beta", FLOAT, lrn.beta)},
                      {KN_ATTR("bias", FLOAT, lrn.bias)},
                      {KN_ATTR("size", INT, lrn.size), .required = true}),
    .defaults.lrn = {.alpha = 1e-4f, .beta = 0.75f, .bias = 1},
    .infer = infer_lrn,
    .reference = reference_lrn,
};

static kiln_status infer_softmax(const kn_call *call) {
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->axis, call->inputs[X].type.rank, &axis));
    return kn_infer_like_float_input(call);
}

static kiln_status reference_softmax(const kn_call *call) {
    const kn_operand *x = &call->inputs[X];
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->axis, x->type.rank, &axis));
    int64_t size = x->type.dims[axis], step = kn_type_span(&x->type, axis + 1, x->type.rank);
    bool logarithm = call->op->code == KN_OP_LOG_SOFTMAX;
    for (int64_t line = 0, lines = (int64_t)kn_type_count(&x->type) / size; line < lines; line++) {
        int64_t begin = line / step * step * size + line % step, end = begin + size * step;
        double largest = -INFINITY, sum = 0;
        for (int64_t i = begin; i < end; i += step)
            largest = fmax(largest, kn_operand_real(x, i));
        for (int64_t i = begin; i < end; i += step)
            sum += exp(kn_operand_real(x, i) - largest);
        double log_sum = log(sum);
        for (int64_t i = begin; i < end; i += step) {
            double shifted = kn_operand_real(x, i) - largest;
            kn_operand_set(&call->outputs[0], i,
                           logarithm ? shifted - log_sum : exp(shifted) / sum);
        }
    }
    return KILN_OK;
}

#define SOFTMAX(constant, onnx_name)                                                               \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(1, 1),                                 \
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, axis)}), .defaults.axis = -1, .infer = infer_softmax,  \
    .reference = reference_softmax

const kn_op kn_op_softmax = {SOFTMAX(SOFTMAX, "Softmax")};
const kn_op kn_op_log_softmax = {SOFTMAX(LOG_SOFTMAX, "LogSoftmax")};
