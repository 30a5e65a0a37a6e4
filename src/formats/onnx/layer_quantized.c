/* Reading quantised models. Products stay in integers, so they are exact. */
#include "formats/onnx/layer_rules.h"

kiln_status kn_onnx_read_quantize(kn_onnx_draft *self) {
    kn_value **scale = &self->inputs[1];
    *scale = kn_build_cast(&self->b, *scale,
                           kn_onnx_get_layer_dtype(self, "precision", (*scale)->type.dtype));
    return kn_onnx_add(self);
}

kiln_status kn_onnx_read_dequantize(kn_onnx_draft *self) {
    kn_value **scale = &self->inputs[1];
    *scale = kn_build_cast(&self->b, *scale,
                           kn_onnx_get_layer_dtype(self, "output_dtype", (*scale)->type.dtype));
    return kn_onnx_add(self);
}

/* The range always takes in zero. An input of zeros alone gets a scale of 1. */
kiln_status kn_onnx_read_dynamic_quantize(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0];
    unsigned all = kn_axes_between(0, x->type.rank);
    kn_value *low =
        kn_build_with(b, &kn_op_min, kn_build_reduced(b, &kn_op_reduce_min, x, all, false), 0);
    kn_value *high =
        kn_build_with(b, &kn_op_max, kn_build_reduced(b, &kn_op_reduce_max, x, all, false), 0);
    kn_value *scale = kn_build_with(b, &kn_op_div, KN_APPLY(b, sub, high, low), 255);
    scale = KN_APPLY(b, add, scale,
                     kn_build_cast(b, kn_build_with(b, &kn_op_equal, scale, 0), x->type.dtype));
    kn_value *zero = KN_APPLY(b, quantize_linear, KN_APPLY(b, neg, low), scale);
    KN_TRY(kn_onnx_set_output(self, 0, KN_APPLY(b, quantize_linear, x, scale, zero)));
    KN_TRY(kn_onnx_set_output(self, 1, scale));
    return kn_onnx_set_output(self, 2, zero);
}

static kn_value *integer_product(kn_builder *b, kn_value *x, kn_value *w, kn_value *x_zero,
                                 kn_value *w_zero) {
    if ((x_zero && x_zero->type.rank > 1) || (w_zero && w_zero->type.rank > 1))
        return kn_build_wide_matmul(b, x, w, x_zero, w_zero);
    return KN_APPLY(b, matmul_integer, x, w, x_zero, w_zero);
}

kiln_status kn_onnx_read_matmul_integer(kn_onnx_draft *self) {
    return kn_onnx_set_output(self, 0,
                              integer_product(&self->b, self->inputs[0], self->inputs[1],
                                              kn_onnx_input(self, 2), kn_onnx_input(self, 3)));
}

enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

static kiln_status requantize(kn_onnx_draft *self, kn_value *sums) {
    kn_builder *b = &self->b;
    kn_value **inputs = self->inputs;
    kn_value *factor = kn_build_widened(b, inputs[X_SCALE]);
    factor = KN_APPLY(b, mul, factor, kn_build_widened(b, inputs[W_SCALE]));
    factor = KN_APPLY(b, div, factor, kn_build_widened(b, inputs[Y_SCALE]));
    kn_value *scaled = KN_APPLY(b, mul, kn_build_cast(b, sums, KILN_FLOAT32), factor);
    kn_value *zero =
        kn_build_squeezed(b, inputs[Y_ZERO], kn_axes_between(0, inputs[Y_ZERO]->type.rank));
    return kn_onnx_set_output(
        self, 0, KN_APPLY(b, quantize_linear, scaled, kn_build_scalar(b, KILN_FLOAT32, 1), zero));
}

kiln_status kn_onnx_read_qlinear_conv(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value **inputs = self->inputs, *bias = kn_onnx_input(self, BIAS);
    kn_attrs attrs = kn_op_defaults(&kn_op_conv_integer);
    for (const kn_attr *attr = kn_op_conv_integer.attrs; attr->name; attr++)
        kn_onnx_get(self, attr, kn_attr_field(attr, &attrs));
    kn_value *sums = KN_BUILD(b, &kn_op_conv_integer, &attrs, inputs[X], inputs[W], inputs[X_ZERO],
                              inputs[W_ZERO]);
    if (bias)
        sums = KN_APPLY(b, add, sums, kn_build_along(b, bias, 1, sums->type.rank));
    inputs[W_SCALE] = kn_build_along(b, inputs[W_SCALE], 1, sums->type.rank);
    return requantize(self, sums);
}

kiln_status kn_onnx_read_qlinear_matmul(kn_onnx_draft *self) {
    kn_value **inputs = self->inputs;
    kn_value *sums =
        integer_product(&self->b, inputs[X], inputs[W], inputs[X_ZERO], inputs[W_ZERO]);
    inputs[X_SCALE] = kn_build_along(&self->b, inputs[X_SCALE], 0, KN_MIN(sums->type.rank, 2));
    return requantize(self, sums);
}
