/* Writing the layers of networks at an opset that lacks them, or reads them in another way. */
#include "formats/onnx/translate.h"
#include "ops/window.h"

enum { BFLOAT16_RECTIFIERS = 16, BFLOAT16_EVERYWHERE = 22 };

/* The first opset whose operator takes the node's element type. */
static int dtype_since(const kn_node *node) {
    kiln_dtype dtype = node->outputs[0]->type.dtype;
    switch (node->op->code) {
    case KN_OP_LEAKY_RELU:
    case KN_OP_PRELU:
        return dtype == KILN_BFLOAT16 ? BFLOAT16_RECTIFIERS : 1;
    case KN_OP_GLOBAL_AVERAGE_POOL:
    case KN_OP_HARD_SIGMOID:
    case KN_OP_HARD_SWISH:
        return dtype == KILN_BFLOAT16 ? BFLOAT16_EVERYWHERE : 1;
    default:
        return 1;
    }
}

static kiln_status expand_hard_swish(kn_onnx_lowering *self) {
    kn_value *x = self->inputs[0];
    kn_attrs slope = {.activation = {1.0f / 6, 0.5f}};
    kn_value *gate = KN_BUILD(&self->b, &kn_op_hard_sigmoid, &slope, x);
    return kn_onnx_finish(self, &kn_op_mul, NULL, (kn_value *[]){x, gate}, 2);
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
    if (!kn_onnx_has(self, "dilations")) {
        for (int i = 0; i < dilations->count; i++)
            if (dilations->at[i] != 1)
                return kn_onnx_refuse(self, "`dilations`",
                                      kn_onnx_since(self->node->op->name, "dilations"));
        *dilations = (kn_ints){0};
    }
    drop_overridden(&self->attrs.window);
    KN_TRY(settle_ceil_mode(self));
    return kn_onnx_keep(self);
}

/* ONNX lets `kernel_shape` follow from the weights, but many of its readers do not. */
static kiln_status settle_conv(kn_onnx_lowering *self) {
    const kn_type *weights = &self->inputs[1]->type;
    kn_ints *kernel = &self->attrs.window.kernel_shape;
    for (kernel->count = 0; kernel->count < weights->rank - 2; kernel->count++)
        kernel->at[kernel->count] = weights->dims[2 + kernel->count];
    drop_overridden(&self->attrs.window);
    return kn_onnx_keep(self);
}

kiln_status kn_onnx_lower_layer(kn_onnx_lowering *self) {
    const kn_node *node = self->node;
    if (self->opset < dtype_since(node))
        return kn_onnx_refuse(self, kiln_dtype_name(node->outputs[0]->type.dtype),
                              dtype_since(node));
    switch (node->op->code) {
    case KN_OP_AVERAGE_POOL:
    case KN_OP_MAX_POOL:
        return settle_pool(self);
    case KN_OP_CONV:
        return settle_conv(self);
    case KN_OP_HARD_SWISH:
        return kn_onnx_has(self, NULL) ? kn_onnx_keep(self) : expand_hard_swish(self);
    default:
        return kn_onnx_lower_tensor(self);
    }
}
