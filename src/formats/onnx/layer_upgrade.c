/* Reading the layers that the graph lacks, or spells in another way. */
#include "formats/onnx/layer_rules.h"

enum { SOFTMAX_ON_ONE_AXIS = 13 };

kiln_dtype kn_onnx_get_layer_dtype(kn_onnx_draft *self, const char *name, kiln_dtype fallback) {
    int64_t dtype = kn_onnx_get_int(self, name, 0);
    if (dtype && self->b.status == KILN_OK)
        self->b.status = kn_onnx_check_dtype((uint64_t)dtype);
    return dtype && self->b.status == KILN_OK ? (kiln_dtype)dtype : fallback;
}

/* Softmax or LogSoftmax, or Hardmax if `op` is NULL. */
static kn_value *along_axis(kn_builder *b, const kn_op *op, kn_value *x, int axis) {
    if (op)
        return KN_BUILD(b, op, &(kn_attrs){.axis = axis}, x);
    kn_attrs attrs = {.arg = {.axis = axis, .keep_dims = 1}};
    kn_value *best = KN_BUILD(b, &kn_op_arg_max, &attrs, x);
    kn_value *places = kn_build_count_to(b, kn_build_live_dims(b, x, axis, axis + 1));
    kn_value *is_best = KN_APPLY(b, equal, best, kn_build_along(b, places, axis, x->type.rank));
    return kn_build_cast(b, is_best, x->type.dtype);
}

/* Merges the axes from `axis` on, normalises along that one, and restores the shape. Zeros in a
 * new shape copy the leading dimensions, so those may be dynamic. */
static kn_value *merged_softmax(kn_builder *b, const kn_op *op, kn_value *x, int axis) {
    kn_value *kept = kn_build_ints(b, (int64_t[KN_MAX_RANK]){0}, axis);
    kn_value *dims = KN_BUILD_JOINED(b, 0, kept, kn_build_live_span(b, x, axis, x->type.rank));
    kn_value *normalised = along_axis(b, op, KN_APPLY(b, reshape, x, dims), axis);
    return KN_APPLY(b, reshape, normalised, kn_build_live_dims(b, x, 0, x->type.rank));
}

/* The three used to work on all the axes from `axis` on, taken together. */
kn_value *kn_onnx_softmax_at(kn_onnx_draft *self, const kn_op *op, kn_value *x, int64_t axis,
                             int64_t opset) {
    int first = kn_build_axis(&self->b, axis, x);
    if (opset < SOFTMAX_ON_ONE_AXIS && first + 1 < x->type.rank &&
        kn_type_span(&x->type, 0, x->type.rank) != 0)
        return merged_softmax(&self->b, op, x, first);
    return op ? KN_BUILD(&self->b, op, &(kn_attrs){.axis = axis}, x)
              : along_axis(&self->b, NULL, x, first);
}

static kiln_status read_softmax(kn_onnx_draft *self) {
    int64_t axis = kn_onnx_get_int(self, "axis", self->opset < SOFTMAX_ON_ONE_AXIS ? 1 : -1);
    return kn_onnx_set_output(
        self, 0, kn_onnx_softmax_at(self, self->op, self->inputs[0], axis, self->opset));
}

static kiln_status read_mish(kn_onnx_draft *self) {
    return kn_onnx_set_output(self, 0, kn_build_mish(&self->b, self->inputs[0]));
}

static kiln_status read_softsign(kn_onnx_draft *self) {
    return kn_onnx_set_output(self, 0, kn_build_softsign(&self->b, self->inputs[0]));
}

static kiln_status read_swish(kn_onnx_draft *self) {
    float alpha = kn_onnx_get_float(self, "alpha", 1);
    return kn_onnx_set_output(self, 0, kn_build_swish(&self->b, self->inputs[0], alpha));
}

static kiln_status read_shrink(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    float bias = kn_onnx_get_float(self, "bias", 0), limit = kn_onnx_get_float(self, "lambd", 0.5f);
    kiln_dtype dtype = self->inputs[0]->type.dtype;
    kn_value *x =
        kn_build_cast(b, self->inputs[0], kn_dtype_is_float(dtype) ? dtype : KILN_FLOAT64);
    kn_value *above = kn_build_with(b, &kn_op_greater, x, limit),
             *lowered = kn_build_with(b, &kn_op_sub, x, bias);
    kn_value *below = kn_build_with(b, &kn_op_less, x, -limit),
             *raised = kn_build_with(b, &kn_op_add, x, bias);
    kn_value *y = KN_APPLY(b, where, above, lowered, kn_build_scalar(b, x->type.dtype, 0));
    return kn_onnx_set_output(self, 0,
                              kn_build_cast(b, KN_APPLY(b, where, below, raised, y), dtype));
}

static kiln_status read_einsum(kn_onnx_draft *self) {
    kn_text equation = {""};
    kn_onnx_get(self, &(kn_attr){"equation", KN_ATTR_TEXT, .required = true}, &equation);
    return kn_onnx_set_output(
        self, 0, kn_build_einsum(&self->b, equation.at, self->inputs, self->input_count));
}

const kn_onnx_reading kn_onnx_layer_readings[] = {
    {"AffineGrid", kn_onnx_read_affine_grid, 2, 2, "align_corners"},
    {"Attention", kn_onnx_read_attention, 3, 7,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"},
    {"BatchNormalization", kn_onnx_read_batch_norm, 5, 5, "momentum training_mode"},
    {"BlackmanWindow", kn_onnx_read_window, 1, 1, "output_datatype periodic"},
    {"CausalConvWithState", kn_onnx_read_causal_conv, 2, 4, "activation"},
    {"DFT", kn_onnx_read_dft, 1, 3, "axis"},
    {"DequantizeLinear", kn_onnx_read_dequantize, 2, 3, "output_dtype"},
    {"DynamicQuantizeLinear", kn_onnx_read_dynamic_quantize, 1, 1},
    {"Einsum", read_einsum, 1, KN_VARIADIC, "equation"},
    {"GlobalLpPool", kn_onnx_read_global_lp_pool, 1, 1, "p"},
    {"GlobalMaxPool", kn_onnx_read_global_max_pool, 1, 1},
    {"GridSample", kn_onnx_read_grid_sample},
    {"GroupNormalization", kn_onnx_read_group_norm, 3, 3, "epsilon num_groups stash_type"},
    {"HammingWindow", kn_onnx_read_window, 1, 1, "output_datatype periodic"},
    {"HannWindow", kn_onnx_read_window, 1, 1, "output_datatype periodic"},
    {"Hardmax", read_softmax, 1, 1, "axis"},
    {"LayerNormalization", kn_onnx_read_layer_norm, 2, 3, "stash_type"},
    {"LogSoftmax", read_softmax, 1, 1},
    {"LpNormalization", kn_onnx_read_lp_norm, 1, 1, "axis p"},
    {"MatMulInteger", kn_onnx_read_matmul_integer, 2, 4},
    {"MaxPool", kn_onnx_read_max_pool, 1, 1, "storage_order"},
    {"MaxUnpool", kn_onnx_read_max_unpool, 2, 3, "kernel_shape pads strides"},
    {"MeanVarianceNormalization", kn_onnx_read_mean_variance_norm, 1, 1, "axes"},
    {"Mish", read_mish, 1, 1},
    {"NegativeLogLikelihoodLoss", kn_onnx_read_likelihood_loss, 2, 3, "ignore_index reduction"},
    {"QLinearConv", kn_onnx_read_qlinear_conv, 8, 9,
     "auto_pad dilations group kernel_shape pads strides"},
    {"QLinearMatMul", kn_onnx_read_qlinear_matmul, 8, 8},
    {"QuantizeLinear", kn_onnx_read_quantize, 2, 3, "precision"},
    {"RMSNormalization", kn_onnx_read_rms_norm, 2, 2, "axis epsilon stash_type"},
    {"Resize", kn_onnx_read_resize, 1, 4},
    {"RoiAlign", kn_onnx_read_roi_align},
    {"RotaryEmbedding", kn_onnx_read_rotary_embedding, 3, 4,
     "interleaved num_heads rotary_embedding_dim"},
    {"STFT", kn_onnx_read_stft, 2, 4, "onesided"},
    {"Shrink", read_shrink, 1, 1, "bias lambd"},
    {"Softmax", read_softmax, 1, 1},
    {"SoftmaxCrossEntropyLoss", kn_onnx_read_cross_entropy_loss, 2, 3, "ignore_index reduction"},
    {"Softsign", read_softsign, 1, 1},
    {"Swish", read_swish, 1, 1, "alpha"},
    {"Upsample", kn_onnx_read_resize, 1, 2, "mode scales"},
    {"com.microsoft.QGemm", kn_onnx_read_qgemm, 6, 9, "alpha transA transB"},
    {KN_ONNX_QLINEAR "Add", kn_onnx_read_qlinear, 2, 8},
    {KN_ONNX_QLINEAR "AveragePool", kn_onnx_read_qlinear, 2, 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {KN_ONNX_QLINEAR "Concat", kn_onnx_read_qlinear_concat, 5, KN_VARIADIC, "axis"},
    {KN_ONNX_QLINEAR "GlobalAveragePool", kn_onnx_read_qlinear, 2, 5, "channels_last"},
    {KN_ONNX_QLINEAR "LeakyRelu", kn_onnx_read_qlinear, 2, 5, "alpha"},
    {KN_ONNX_QLINEAR "Mul", kn_onnx_read_qlinear, 2, 8},
    {KN_ONNX_QLINEAR "Sigmoid", kn_onnx_read_qlinear, 2, 5},
    {KN_ONNX_QLINEAR "Softmax", kn_onnx_read_qlinear, 2, 5, "axis opset"},
    {0},
};
