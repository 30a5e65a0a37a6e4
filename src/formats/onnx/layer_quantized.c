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

/* For a node that has the attributes of another operator. */
static kn_attrs attributes_of(kn_onnx_draft *self, const kn_op *op) {
    kn_attrs attrs = kn_op_defaults(op);
    for (const kn_attr *attr = op->attrs; attr && attr->name; attr++)
        kn_onnx_get(self, attr, kn_attr_field(attr, &attrs));
    return attrs;
}

kiln_status kn_onnx_read_qlinear_conv(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value **inputs = self->inputs, *bias = kn_onnx_input(self, BIAS);
    kn_attrs attrs = attributes_of(self, &kn_op_conv_integer);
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

/* The operators below are ONNX Runtime's, whose quantiser mixes them with QLinearConv. An operand
 * is three inputs: integers, a scale and a zero point. */

static kn_value *real_operand(kn_onnx_draft *self, int first) {
    return KN_APPLY(&self->b, dequantize_linear, kn_onnx_input(self, first),
                    kn_onnx_input(self, first + 1), kn_onnx_input(self, first + 2));
}

/* Quantises `y` by the inputs from `scale` on, to the type of `like` if no zero point is given. */
static kiln_status set_quantized(kn_onnx_draft *self, kn_value *y, int scale,
                                 const kn_value *like) {
    kn_value *zero = kn_onnx_input(self, scale + 1);
    kn_attrs attrs = {
        .quantize = {.axis = 1, .output_dtype = zero || !like ? 0 : like->type.dtype}};
    return kn_onnx_set_output(
        self, 0,
        KN_BUILD(&self->b, &kn_op_quantize_linear, &attrs, y, kn_onnx_input(self, scale), zero));
}

/* The operator whose name follows "QLinear", on real numbers. */
kiln_status kn_onnx_read_qlinear(kn_onnx_draft *self) {
    const kn_op *op = kn_op_find(self->node->op + strlen(KN_ONNX_QLINEAR));
    kn_attrs attrs = attributes_of(self, op);
    KN_REQUIRE(!kn_onnx_get_int(self, "channels_last", 0), KILN_ERROR_UNSUPPORTED,
               "`channels_last` is not supported; use the model as it was before ONNX Runtime "
               "optimised it");
    kn_value *operands[2] = {real_operand(self, 0)};
    int count = op == &kn_op_add || op == &kn_op_mul ? 2 : 1;
    if (count == 2)
        operands[1] = real_operand(self, 3);
    kn_value *y = op == &kn_op_softmax
                      ? kn_onnx_softmax_at(self, op, operands[0], attrs.axis,
                                           kn_onnx_get_int(self, "opset", self->opset))
                      : kn_build(&self->b, op, &attrs, operands, count);
    return set_quantized(self, y, 3 * count, self->inputs[0]);
}

kiln_status kn_onnx_read_qlinear_concat(kn_onnx_draft *self) {
    enum { FIRST = 2 }; /* after the result's scale and zero point */
    int count = (self->input_count - FIRST) / 3;
    KN_REQUIRE(FIRST + 3 * count == self->input_count, KILN_ERROR_FORMAT,
               "each tensor needs a scale and a zero point");
    kn_attrs attrs = attributes_of(self, &kn_op_concat);
    for (int i = 0; i < count; i++)
        self->inputs[FIRST + i] = real_operand(self, FIRST + 3 * i);
    return set_quantized(
        self, kn_build(&self->b, &kn_op_concat, &attrs, self->inputs + FIRST, count), 0, NULL);
}

/* Without a scale for it, the result stays real. */
kiln_status kn_onnx_read_qgemm(kn_onnx_draft *self) {
    enum { ADDEND = 6, SCALE };
    kn_builder *b = &self->b;
    kn_value **inputs = self->inputs;
    kn_gemm_attrs attrs = attributes_of(self, &kn_op_gemm).gemm;
    KN_REQUIRE(inputs[X]->type.rank == 2 && inputs[W]->type.rank == 2, KILN_ERROR_TYPE,
               "it multiplies two matrices");
    kn_value *x = kn_build_swapped(b, inputs[X], 0, attrs.trans_a != 0),
             *w = kn_build_swapped(b, inputs[W], 0, attrs.trans_b != 0);
    kn_value *sums = integer_product(b, x, w, inputs[X_ZERO], inputs[W_ZERO]);
    if (kn_onnx_input(self, ADDEND))
        sums = KN_APPLY(b, add, sums, inputs[ADDEND]);
    kn_value *factor = KN_APPLY(b, mul, kn_build_with(b, &kn_op_mul, inputs[X_SCALE], attrs.alpha),
                                inputs[W_SCALE]);
    kn_value *y = KN_APPLY(b, mul, kn_build_cast(b, sums, KILN_FLOAT32), factor);
    return kn_onnx_input(self, SCALE) ? set_quantized(self, y, SCALE, inputs[X])
                                      : kn_onnx_set_output(self, 0, y);
}
