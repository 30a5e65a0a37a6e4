/* Writing the layers of networks at an opset that lacks them, or reads them in another way. */
#include "formats/onnx/layer_rules.h"
#include "ops/resize.h"
#include "ops/window.h"
#include "passes/decompose.h"

enum { NEVER = 1000 };

static int bfloat16_since(kn_op_code code) {
    switch (code) {
    case KN_OP_CLIP:
    case KN_OP_COL2IM:
    case KN_OP_DFT:
    case KN_OP_GELU:
    case KN_OP_GEMM:
    case KN_OP_LAYER_NORMALIZATION:
    case KN_OP_LOG_SOFTMAX:
    case KN_OP_LRN:
    case KN_OP_MATMUL:
    case KN_OP_RELU:
    case KN_OP_RESIZE:
    case KN_OP_SIGMOID:
    case KN_OP_SOFTMAX:
    case KN_OP_TANH:
        return 13;
    case KN_OP_BATCH_NORM:
        return 14;
    case KN_OP_LEAKY_RELU:
    case KN_OP_PRELU:
        return 16;
    default:
        return 22;
    }
}

/* The first opset whose Quantize- or DequantizeLinear takes the node's types and its kind of scale.
 */
static int conversion_since(const kn_node *node) {
    bool quantizes = node->op == &kn_op_quantize_linear;
    const kn_type *x = &node->inputs[0]->type, *y = &node->outputs[0]->type,
                  *scale = &node->inputs[1]->type;
    kiln_dtype real = (quantizes ? x : y)->dtype;
    if (real != scale->dtype || real == KILN_FLOAT64)
        return NEVER;
    bool single = kn_type_span(scale, 0, scale->rank) == 1;
    if (kiln_dtype_size((quantizes ? y : x)->dtype) == 2 ||
        (!single && node->attrs.quantize.block_size))
        return 21;
    return real != KILN_FLOAT32 ? 19 : single ? 10 : 13;
}

/* The first opset whose operator takes the node's types. */
static int types_since(const kn_node *node) {
    kiln_dtype dtype = node->inputs[0]->type.dtype;
    bool integer = !kn_dtype_is_float(dtype);
    switch (node->op->code) {
    case KN_OP_QUANTIZE_LINEAR:
    case KN_OP_DEQUANTIZE_LINEAR:
        return conversion_since(node);
    case KN_OP_CELU:
    case KN_OP_NON_MAX_SUPPRESSION:
        return dtype == KILN_FLOAT32 ? 1 : NEVER;
    case KN_OP_CLIP:
    case KN_OP_MAX_POOL:
    case KN_OP_MAX_POOL_WITH_INDICES:
        if (integer)
            return 12;
        break;
    case KN_OP_RELU:
        if (integer)
            return 14;
        break;
    case KN_OP_MATMUL:
        if (integer && kiln_dtype_size(dtype) < 4)
            return NEVER;
        break;
    case KN_OP_GRID_SAMPLE:
        if (node->inputs[0]->type.rank != 4 && dtype != KILN_BFLOAT16)
            return 20;
        break;
    default:
        break;
    }
    return dtype == KILN_BFLOAT16 ? bfloat16_since(node->op->code) : 1;
}

static bool is_layer(kn_op_code code) {
    static const bool layers[KN_OP_COUNT] = {
        [KN_OP_CLIP] = true,
        [KN_OP_PRELU] = true,
#define KN_OP(constant, descriptor) [KN_OP_##constant] = true,
#include "ops/layer_list.inc"
#undef KN_OP
    };
    return layers[code];
}

static kiln_status replace(const kn_onnx_lowering *self, kn_value *result) {
    return kn_onnx_replace(self, &result);
}

/* Other readers refuse or misread these next to `auto_pad`, which overrides them. */
static void drop_overridden(kn_window_attrs *attrs) {
    if (attrs->auto_pad != KN_PAD_EXPLICIT) {
        attrs->pads = (kn_ints){0};
        attrs->ceil_mode = 0;
    }
}

/* With `ceil_mode`, a last window that would start in the padding is dropped, but before opset 22
 * ONNX's shape inference counts it. Where that happens, this spells the same windows with just the
 * trailing padding that they reach. */
static kiln_status settle_ceil_mode(kn_onnx_lowering *self) {
    kn_window_attrs *attrs = &self->attrs.window, exact = *attrs;
    const kn_type *x = &self->inputs[0]->type;
    if (!attrs->ceil_mode)
        return KILN_OK;
    kn_window window;
    KN_TRY(kn_window_resolve(attrs, x, attrs->kernel_shape.at, &window));
    int count = x->rank - 2;
    bool drops = false;
    exact.ceil_mode = 0;
    exact.pads.count = 2 * count;
    for (int i = 0; i < count; i++) {
        const kn_window_axis *axis = &window.axes[KN_WINDOW_AXES - count + i];
        if (axis->input < 0)
            return KILN_OK;
        int64_t reached =
            kn_window_position(axis, axis->output - 1, axis->kernel - 1) + 1 - axis->input;
        drops |= reached < axis->pad_end;
        /* An overhang cannot become padding that an average would count, or that is as large as
         * the kernel, which ONNX Runtime refuses. */
        bool must_overhang =
            reached > axis->pad_end && (attrs->count_include_pad || reached >= axis->kernel);
        exact.ceil_mode |= must_overhang;
        exact.pads.at[i] = axis->pad_begin;
        exact.pads.at[count + i] = must_overhang ? axis->pad_end : KN_MAX(reached, 0);
    }
    if (drops)
        *attrs = exact;
    return KILN_OK;
}

static kiln_status settle_pool(kn_onnx_lowering *self) {
    kn_ints *dilations = &self->attrs.window.dilations;
    bool dilated = false;
    for (int i = 0; i < dilations->count; i++)
        dilated |= dilations->at[i] != 1;
    if (!dilated && !kn_onnx_has(self, "dilations"))
        *dilations = (kn_ints){0};
    drop_overridden(&self->attrs.window);
    KN_TRY(settle_ceil_mode(self));
    return kn_onnx_keep(self);
}

/* ONNX lets `kernel_shape` follow from the weights, but many of its readers do not. */
static kiln_status settle_conv(kn_onnx_lowering *self) {
    const kn_type *weights = &self->inputs[1]->type;
    kn_ints *kernel = &self->attrs.window.kernel_shape;
    if (kn_type_is_static(weights))
        for (kernel->count = 0; kernel->count < weights->rank - 2; kernel->count++)
            kernel->at[kernel->count] = weights->dims[2 + kernel->count];
    drop_overridden(&self->attrs.window);
    return kn_onnx_keep(self);
}

/* Readers differ in how they derive the padding, so it is spelled out wherever it can be. */
static kiln_status settle_conv_transpose(kn_onnx_lowering *self) {
    kn_window_attrs *attrs = &self->attrs.window, exact = *attrs;
    const kn_type *x = &self->inputs[0]->type, *weights = &self->inputs[1]->type;
    if (!kn_type_is_static(weights) ||
        (attrs->auto_pad == KN_PAD_EXPLICIT && !attrs->output_shape.count))
        return settle_conv(self);
    kn_window window;
    KN_TRY(kn_window_resolve_transposed(attrs, x, weights->dims + 2, &window));
    int count = x->rank - 2;
    exact.auto_pad = KN_PAD_EXPLICIT;
    exact.output_shape = (kn_ints){0};
    exact.pads.count = 2 * count;
    exact.output_padding.count = count;
    for (int i = 0; i < count; i++) {
        const kn_window_axis *axis = &window.axes[KN_WINDOW_AXES - count + i];
        if (axis->output < 0 || -axis->pad_end >= axis->stride)
            return settle_conv(self);
        exact.pads.at[i] = axis->pad_begin;
        exact.pads.at[count + i] = KN_MAX(axis->pad_end, 0);
        exact.output_padding.at[i] = KN_MAX(-axis->pad_end, 0);
    }
    *attrs = exact;
    return settle_conv(self);
}

/* Before opset 13 it takes all the axes from `axis` on together, so that must be the last. */
static kiln_status settle_softmax(kn_onnx_lowering *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0];
    int axis = kn_build_axis(b, self->attrs.axis, x), last = x->type.rank - 1;
    if (self->opset >= 13 || axis == last)
        return kn_onnx_keep(self);
    kn_value *y = KN_BUILD(b, self->node->op, NULL, kn_build_swapped(b, x, axis, last));
    return replace(self, kn_build_swapped(b, y, axis, last));
}

/* ONNX Runtime needs `hidden_size`, and has no kernel with the batch first. */
static kiln_status settle_recurrent(kn_onnx_lowering *self) {
    enum { INITIAL_H = 5, INITIAL_C };
    kn_builder *b = &self->b;
    const kn_node *node = self->node;
    self->attrs.recurrent.hidden_size = node->outputs[0]->type.dims[3];
    if (!self->attrs.recurrent.layout)
        return kn_onnx_keep(self);
    self->attrs.recurrent.layout = 0;
    for (int i = 0; i < node->input_count; i++)
        if (self->inputs[i] && (i == 0 || i == INITIAL_H || i == INITIAL_C))
            self->inputs[i] = kn_build_swapped(b, self->inputs[i], 0, 1);
    kn_value *y = kn_build(b, node->op, &self->attrs, self->inputs, node->input_count);
    kn_value *results[3] = {kn_build_permuted(b, y, &(kn_ints){4, {2, 0, 1, 3}})};
    for (int i = 1; i < node->output_count; i++)
        results[i] = kn_build_swapped(b, kn_build_result(b, y, i), 0, 1);
    return kn_onnx_replace(self, results);
}

/* Lists for some axes become lists for all, in which the others take their values from `usual`. */
static kn_value *for_all_axes(kn_builder *b, kn_value *list, kn_value *usual, const kn_ints *axes,
                              int rank) {
    int64_t places[2 * KN_MAX_RANK], count = usual->type.dims[0];
    for (int i = 0; i < count; i++)
        places[i] = i;
    for (int half = 0; half < count / rank; half++)
        for (int i = 0; i < axes->count; i++)
            places[(int64_t)half * rank + (axes->at[i] + rank) % rank] =
                count + (int64_t)half * axes->count + i;
    kn_value *both = KN_BUILD_JOINED(b, 0, kn_build_cast(b, usual, list->type.dtype), list);
    return KN_APPLY(b, gather, both, kn_build_ints(b, places, (int)count));
}

static kiln_status resize_all_axes(kn_onnx_lowering *self, kn_value **inputs) {
    kn_builder *b = &self->b;
    int rank = inputs[0]->type.rank;
    float whole[2 * KN_MAX_RANK];
    for (int i = 0; i < 2 * rank; i++)
        whole[i] = i < rank ? 0.0f : 1.0f;
    for (int i = KN_RESIZE_ROI; i <= KN_RESIZE_SIZES; i++) {
        if (!inputs[i])
            continue;
        kn_type type = {KILN_FLOAT32, 1, {i == KN_RESIZE_ROI ? 2 * rank : rank}};
        kn_value *usual = i == KN_RESIZE_SIZES
                              ? kn_build_dims(b, inputs[0], 0, rank)
                              : kn_build_data(b, &type, i == KN_RESIZE_ROI ? whole : whole + rank);
        inputs[i] = for_all_axes(b, inputs[i], usual, &self->attrs.resize.axes, rank);
    }
    self->attrs.resize.axes = (kn_ints){0};
    return replace(self, kn_build(b, &kn_op_resize, &self->attrs, inputs, 4));
}

static kiln_status settle_resize(kn_onnx_lowering *self) {
    kn_resize_attrs *attrs = &self->attrs.resize;
    kn_value *inputs[4] = {self->inputs[0]};
    for (int i = 1; i < self->node->input_count; i++) {
        kn_value *input = self->inputs[i];
        if (input && kn_type_span(&input->type, 0, input->type.rank) != 0 &&
            (i != KN_RESIZE_ROI || attrs->coordinates == KN_RESIZE_CROP))
            inputs[i] = input;
    }
    if (self->opset < 18 && (attrs->antialias || attrs->keep_aspect_ratio_policy))
        return kn_onnx_keep(self); /* which refuses it */
    if (self->opset < 19 && attrs->coordinates == KN_RESIZE_HALF_PIXEL_SYMMETRIC)
        return kn_onnx_refuse(self, "`half_pixel_symmetric`", 19);
    if (self->opset < 19 && kn_onnx_resize_is_fractional(&self->attrs, inputs, 4, false))
        return kn_onnx_refuse(self, "`align_corners` with fractional lengths", 19);
    if (self->opset >= 13 && attrs->coordinates == KN_RESIZE_TF_HALF_PIXEL_FOR_NN) {
        KN_REQUIRE(attrs->mode == KN_RESIZE_NEAREST && attrs->nearest_mode == KN_RESIZE_FLOOR,
                   KILN_ERROR_UNSUPPORTED,
                   KN_NODE_FORMAT ": `tf_half_pixel_for_nn` ended with opset 12; ask for that",
                   self->node->name, self->node->op->name);
        attrs->coordinates = KN_RESIZE_HALF_PIXEL;
        attrs->nearest_mode = KN_RESIZE_ROUND_PREFER_CEIL;
    }
    if (self->opset < 18 && attrs->axes.count)
        return resize_all_axes(self, inputs);
    for (int i = KN_RESIZE_ROI; self->opset < 13 && i <= KN_RESIZE_SCALES; i++)
        if (!inputs[i])
            inputs[i] = kn_build_data(&self->b, &(kn_type){KILN_FLOAT32, 1}, "");
    return kn_onnx_finish(self, &kn_op_resize, &self->attrs, inputs, 4);
}

static kiln_status settle_conversion(kn_onnx_lowering *self) {
    const kn_node *node = self->node;
    const kn_type *scale = &node->inputs[1]->type;
    kn_value *inputs[] = {self->inputs[0], self->inputs[1],
                          node->input_count > 2 ? self->inputs[2] : NULL};
    if (kn_type_span(scale, 0, scale->rank) == 1)
        self->attrs = node->op->defaults;
    self->attrs.quantize.output_dtype = 0;
    kiln_dtype dtype = node->outputs[0]->type.dtype;
    if (node->op == &kn_op_dequantize_linear || inputs[2] || dtype == KILN_UINT8)
        return kn_onnx_finish(self, node->op, &self->attrs, inputs, 3);
    kn_value *shape = kn_build_dims(&self->b, inputs[1], 0, scale->rank);
    inputs[2] = scale->rank ? KN_BUILD(&self->b, &kn_op_constant_of_shape,
                                       &(kn_attrs){.value = kn_scalar_of(dtype, 0)}, shape)
                            : kn_build_scalar(&self->b, dtype, 0);
    return replace(self, kn_build(&self->b, node->op, &self->attrs, inputs, 3));
}

/* Before opset 20 the axis is an attribute, whose default is 1. */
static kiln_status settle_dft(kn_onnx_lowering *self) {
    const kn_value *given = kn_node_input(self->node, 2);
    const kiln_tensor *known = given ? kn_value_known(given) : NULL;
    int64_t axis = known ? kn_load_int(known->type.dtype, known->data, 0) : -2;
    if (self->opset >= 20)
        return kn_onnx_keep(self);
    if ((given && !known) || self->inputs[0]->type.rank != 3 || (axis != 1 && axis != -2))
        return kn_onnx_refuse(self, "this axis", 20);
    return kn_onnx_finish(self, &kn_op_dft, &self->attrs, self->inputs,
                          KN_MIN(self->node->input_count, 2));
}

/* Before opset 16 there is no attribute, and the corners are not moved. */
static kiln_status settle_roi_align(kn_onnx_lowering *self) {
    if (self->opset < 16 && self->attrs.roi_align.coordinates == KN_ROI_HALF_PIXEL)
        return kn_onnx_refuse(self, "`half_pixel`", 16);
    return kn_onnx_finish(self, &kn_op_roi_align, &self->attrs, self->inputs, 3);
}

static kiln_status settle_grid_sample(kn_onnx_lowering *self) {
    if (self->opset < 20 && self->attrs.grid_sample.mode == KN_RESIZE_CUBIC)
        self->attrs.grid_sample.mode = KN_GRID_BICUBIC;
    return kn_onnx_keep(self);
}

static kiln_status lower_lacking(kn_onnx_lowering *self, int needed) {
    const kn_node *node = self->node;
    const kn_type *x = &node->inputs[0]->type;
    if (kn_can_decompose(node) && x->dtype != KILN_BFLOAT16)
        return replace(self, kn_decompose_node(&self->b, node, self->inputs));
    KN_REQUIRE(needed != NEVER, KILN_ERROR_UNSUPPORTED, KN_NODE_FORMAT ": no opset lets it take %s",
               node->name, node->op->name, kiln_dtype_name(x->dtype));
    bool for_rank = node->op == &kn_op_grid_sample && x->dtype != KILN_BFLOAT16;
    return kn_onnx_refuse(self,
                          !kn_onnx_has(self, NULL) ? "the operator"
                          : for_rank               ? "this number of dimensions"
                                                   : kiln_dtype_name(x->dtype),
                          needed);
}

kiln_status kn_onnx_lower_layer(kn_onnx_lowering *self) {
    const kn_node *node = self->node;
    if (!is_layer(node->op->code))
        return kn_onnx_lower_tensor(self);
    int needed = KN_MAX(types_since(node), kn_onnx_since(node->op->name, NULL));
    if (self->opset < needed)
        return lower_lacking(self, needed);
    switch (node->op->code) {
    case KN_OP_AVERAGE_POOL:
    case KN_OP_LP_POOL:
    case KN_OP_MAX_POOL:
    case KN_OP_MAX_POOL_WITH_INDICES:
        return settle_pool(self);
    case KN_OP_CONV:
    case KN_OP_CONV_INTEGER:
    case KN_OP_DEFORM_CONV:
        return settle_conv(self);
    case KN_OP_CONV_TRANSPOSE:
        return settle_conv_transpose(self);
    case KN_OP_DEQUANTIZE_LINEAR:
    case KN_OP_QUANTIZE_LINEAR:
        return settle_conversion(self);
    case KN_OP_DFT:
        return settle_dft(self);
    case KN_OP_GRID_SAMPLE:
        return settle_grid_sample(self);
    case KN_OP_GRU:
    case KN_OP_LSTM:
    case KN_OP_RNN:
        return settle_recurrent(self);
    case KN_OP_LOG_SOFTMAX:
    case KN_OP_SOFTMAX:
        return settle_softmax(self);
    case KN_OP_RESIZE:
        return settle_resize(self);
    case KN_OP_ROI_ALIGN:
        return settle_roi_align(self);
    default:
        return kn_onnx_keep(self);
    }
}
