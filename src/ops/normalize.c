/* Normalisations. */
#include "ops/normalize.h"

#include <math.h>

#include "ops/rules.h"

enum { X, SCALE, BIAS, MEAN, VARIANCE };

static kiln_status infer_batch_norm(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type;
    KN_TRY(kn_require_float32(call));
    KN_REQUIRE(x->rank >= 2, KILN_ERROR_TYPE, "the input %s has no channel dimension",
               KN_INPUT_TEXT(call, X));
    call->outputs[0].type = *x;
    int64_t *channels = &call->outputs[0].type.dims[1];
    for (int i = SCALE; i <= VARIANCE; i++) {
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
    const kn_unaligned_float *x = call->inputs[X].data;
    float *y = call->outputs[0].data;
    int64_t plane = kn_type_span(type, 2, type->rank);
    for (int64_t i = 0; i < type->dims[0] * type->dims[1]; i++) {
        kn_affine affine = kn_batch_norm_affine(call, (size_t)(i % type->dims[1]));
        for (int64_t j = 0; j < plane; j++)
            *y++ = (float)(*x++ * affine.scale + affine.shift);
    }
    return KILN_OK;
}

const kn_op kn_op_batch_norm = {
    .code = KN_OP_BATCH_NORM,
    .name = "BatchNormalization",
    KN_ARITY(5, 5),
    .attrs = KN_ATTRS({KN_ATTR("epsilon", FLOAT, epsilon)}),
    .defaults.epsilon = 1e-5f,
    .infer = infer_batch_norm,
    .reference = reference_batch_norm,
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
    size_t size = (size_t)x->type.dims[axis];
    size_t step = (size_t)kn_type_span(&x->type, axis + 1, x->type.rank);
    for (size_t line = 0, lines = kn_type_count(&x->type) / size; line < lines; line++) {
        size_t begin = line / step * step * size + line % step, end = begin + size * step;
        double largest = -INFINITY, sum = 0;
        for (size_t i = begin; i < end; i += step)
            largest = fmax(largest, kn_operand_real(x, i));
        for (size_t i = begin; i < end; i += step)
            sum += exp(kn_operand_real(x, i) - largest);
        for (size_t i = begin; i < end; i += step) {
            double shifted = kn_operand_real(x, i) - largest;
            bool logarithm = call->op->code == KN_OP_LOG_SOFTMAX;
            kn_operand_set(&call->outputs[0], i,
                           logarithm ? shifted - log(sum) : exp(shifted) / sum);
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
