#include "passes/decompose.h"

#include <math.h>

#include "graph/control.h"
#include "graph/rewrite.h"
#include "ops/window.h"
#include "passes/composites.h"

/* A node being spelled out. `x` is its first input. */
typedef struct spelling {
    kn_builder *b;
    const kn_node *node;
    const kn_attrs *attrs;
    kn_value *x, *const *inputs;
} spelling;

static kn_value *input(const spelling *s, int index) {
    return index < s->node->input_count ? s->inputs[index] : NULL;
}

static kn_value *times(kn_builder *b, kn_value *x, double factor) {
    return factor == 1 ? x : kn_build_with(b, &kn_op_mul, x, factor);
}

static kn_value *plus(kn_builder *b, kn_value *x, double addend) {
    return kn_build_with(b, &kn_op_add, x, addend);
}

/* In the element type of the node's result. */
static kn_value *narrowed(const spelling *s, kn_value *y) {
    return kn_build_cast(s->b, y, s->node->outputs[0]->type.dtype);
}

/* Activations. */

static kn_value *relu(const spelling *s) {
    return kn_build_with(s->b, &kn_op_max, s->x, 0);
}

static kn_value *clip(const spelling *s) {
    kn_value *y = s->x;
    for (int i = 1; i <= 2; i++) {
        kn_value *bound = input(s, i);
        if (bound)
            y = KN_BUILD(s->b, i == 1 ? &kn_op_max : &kn_op_min, NULL, y,
                         kn_build_squeezed(s->b, bound, kn_axes_between(0, bound->type.rank)));
    }
    return y;
}

/* max(-x, 0) */
static kn_value *depth_below_zero(kn_builder *b, kn_value *x) {
    return KN_APPLY(b, relu, times(b, x, -1));
}

static kn_value *leaky_relu(const spelling *s) {
    kn_value *slope = s->node->op == &kn_op_prelu
                          ? input(s, 1)
                          : kn_build_scalar(s->b, s->x->type.dtype, s->attrs->activation.alpha);
    kn_value *below = KN_APPLY(s->b, mul, depth_below_zero(s->b, s->x), slope);
    return KN_APPLY(s->b, sub, KN_APPLY(s->b, relu, s->x), below);
}

static kn_value *thresholded_relu(const spelling *s) {
    kn_value *above = kn_build_with(s->b, &kn_op_greater, s->x, s->attrs->activation.alpha);
    return KN_APPLY(s->b, where, above, s->x, kn_build_scalar(s->b, s->x->type.dtype, 0));
}

/* max(x, 0) + alpha * (exp(min(x, 0) / width) - 1) */
static kn_value *exponential_unit(const spelling *s, double width) {
    kn_builder *b = s->b;
    kn_value *x = kn_build_widened(b, s->x);
    kn_value *curve = KN_APPLY(b, exp, times(b, depth_below_zero(b, x), -1 / width));
    curve = times(b, plus(b, curve, -1), s->attrs->activation.alpha);
    return narrowed(s, KN_APPLY(b, add, KN_APPLY(b, relu, x), curve));
}

static kn_value *elu(const spelling *s) {
    return exponential_unit(s, 1);
}

static kn_value *celu(const spelling *s) {
    return exponential_unit(s, s->attrs->activation.alpha);
}

static kn_value *selu(const spelling *s) {
    return times(s->b, KN_BUILD(s->b, &kn_op_elu, s->attrs, s->x), s->attrs->activation.beta);
}

static kn_value *softplus(const spelling *s) {
    kn_builder *b = s->b;
    kn_value *x = kn_build_widened(b, s->x),
             *small = KN_APPLY(b, exp, times(b, KN_APPLY(b, abs, x), -1));
    kn_value *excess = KN_APPLY(b, log, plus(b, small, 1));
    return narrowed(s, KN_APPLY(b, add, KN_APPLY(b, relu, x), excess));
}

static kn_value *sigmoid(const spelling *s) {
    kn_value *divisor = plus(s->b, KN_APPLY(s->b, exp, times(s->b, s->x, -1)), 1);
    return KN_APPLY(s->b, div, kn_build_scalar(s->b, s->x->type.dtype, 1), divisor);
}

static kn_value *hard_sigmoid(const spelling *s) {
    kn_value *line =
        plus(s->b, times(s->b, s->x, s->attrs->activation.alpha), s->attrs->activation.beta);
    kn_value *zero = kn_build_scalar(s->b, s->x->type.dtype, 0);
    return KN_APPLY(s->b, clip, line, zero, kn_build_scalar(s->b, s->x->type.dtype, 1));
}

static kn_value *hard_swish(const spelling *s) {
    kn_attrs slope = {.activation = {1.0f / 6, 0.5f}};
    return KN_APPLY(s->b, mul, s->x, KN_BUILD(s->b, &kn_op_hard_sigmoid, &slope, s->x));
}

/* In the form that PyTorch exports, which other engines know how to fuse. */
static kn_value *gelu(const spelling *s) {
    kn_builder *b = s->b;
    kn_value *x = s->x, *gate;
    if (s->attrs->approximate == KN_GELU_TANH) {
        kn_value *cube = KN_APPLY(b, mul, x, KN_APPLY(b, mul, x, x));
        kn_value *sum = KN_APPLY(b, add, x, times(b, cube, 0.044715));
        gate = KN_APPLY(b, tanh, times(b, sum, sqrt(2 / acos(-1))));
    } else {
        gate = KN_APPLY(b, erf, kn_build_with(b, &kn_op_div, x, sqrt(2)));
    }
    return times(b, KN_APPLY(b, mul, x, plus(b, gate, 1)), 0.5);
}

/* Normalisations. */

static kn_value *softmax(const spelling *s) {
    kn_builder *b = s->b;
    unsigned axis = 1u << kn_build_axis(b, s->attrs->axis, s->x);
    kn_value *x = kn_build_widened(b, s->x);
    kn_value *shifted = KN_APPLY(b, sub, x, kn_build_reduced(b, &kn_op_reduce_max, x, axis, true));
    kn_value *powers = KN_APPLY(b, exp, shifted);
    kn_value *sum = kn_build_reduced(b, &kn_op_reduce_sum, powers, axis, true);
    return narrowed(s, s->node->op == &kn_op_softmax
                           ? KN_APPLY(b, div, powers, sum)
                           : KN_APPLY(b, sub, shifted, KN_APPLY(b, log, sum)));
}

static kn_value *standardised(const spelling *s, int first_axis, float epsilon) {
    kn_statistics of =
        kn_build_statistics(s->b, s->x, kn_axes_between(first_axis, s->x->type.rank));
    return narrowed(
        s, KN_APPLY(s->b, div, of.centred, kn_build_deviation(s->b, of.variance, epsilon)));
}

static kn_value *layer_norm(const spelling *s) {
    int axis = kn_build_axis(s->b, s->attrs->layer_norm.axis, s->x);
    return kn_build_affine(s->b, standardised(s, axis, s->attrs->layer_norm.epsilon), input(s, 1),
                           input(s, 2));
}

static kn_value *by_channel(const spelling *s, kn_value *list) {
    return kn_build_along(s->b, list, 1, s->x->type.rank);
}

static kn_value *instance_norm(const spelling *s) {
    kn_value *y = standardised(s, 2, s->attrs->epsilon), *scale = by_channel(s, input(s, 1));
    return kn_build_affine(s->b, y, scale, by_channel(s, input(s, 2)));
}

static kn_value *batch_norm(const spelling *s) {
    kn_builder *b = s->b;
    kn_value *deviation =
        kn_build_deviation(b, kn_build_widened(b, input(s, 4)), s->attrs->epsilon);
    kn_value *scale = by_channel(s, KN_APPLY(b, div, kn_build_widened(b, input(s, 1)), deviation));
    kn_value *centred = KN_APPLY(b, sub, s->x, by_channel(s, input(s, 3)));
    return kn_build_affine(b, centred, scale, by_channel(s, input(s, 2)));
}

/* The mean of the squares is an average pool along the channels. */
static kn_value *lrn(const spelling *s) {
    kn_builder *b = s->b;
    int64_t size = s->attrs->lrn.size;
    kn_attrs pool = {.window = {.kernel_shape = {2, {size, 1}},
                                .pads = {4, {(size - 1) / 2, 0, size / 2, 0}},
                                .count_include_pad = 1}};
    kn_value *x = kn_build_widened(b, s->x);
    kn_value *squares = KN_APPLY(b, reshape, KN_APPLY(b, mul, x, x), KN_BUILD_INTS(b, 0, 0, -1));
    kn_value *mean =
        KN_BUILD(b, &kn_op_average_pool, &pool, kn_build_unsqueezed(b, squares, 1u << 1));
    mean = KN_APPLY(b, reshape, mean, kn_build_dims(b, x, 0, x->type.rank));
    kn_value *base = plus(b, times(b, mean, s->attrs->lrn.alpha), s->attrs->lrn.bias);
    return narrowed(s, KN_APPLY(b, div, x, kn_build_with(b, &kn_op_pow, base, s->attrs->lrn.beta)));
}

/* Products, pools and shapes. */

static kn_value *gemm(const spelling *s) {
    kn_builder *b = s->b;
    const kn_gemm_attrs *attrs = &s->attrs->gemm;
    kn_value *left = attrs->trans_a ? kn_build_swapped(b, s->x, 0, 1) : s->x;
    kn_value *right = attrs->trans_b ? kn_build_swapped(b, input(s, 1), 0, 1) : input(s, 1);
    kn_value *y = times(b, KN_APPLY(b, matmul, left, right), attrs->alpha);
    return input(s, 2) ? KN_APPLY(b, add, y, times(b, input(s, 2), attrs->beta)) : y;
}

static kn_value *matmul_integer(const spelling *s) {
    return kn_build_wide_matmul(s->b, s->x, input(s, 1), input(s, 2), input(s, 3));
}

static kn_value *global_average_pool(const spelling *s) {
    return kn_build_reduced(s->b, &kn_op_reduce_mean, s->x, kn_axes_between(2, s->x->type.rank),
                            true);
}

static kn_value *lp_pool(const spelling *s) {
    kn_builder *b = s->b;
    kn_attrs attrs = *s->attrs;
    attrs.window.count_include_pad = 1;
    double p = (double)attrs.window.p, taps = 1;
    for (int i = 0; i < attrs.window.kernel_shape.count; i++)
        taps *= (double)attrs.window.kernel_shape.at[i];
    kn_value *powers = kn_build_with(b, &kn_op_pow, KN_APPLY(b, abs, kn_build_widened(b, s->x)), p);
    kn_value *sums = times(b, KN_BUILD(b, &kn_op_average_pool, &attrs, powers), taps);
    return narrowed(s, kn_build_with(b, &kn_op_pow, sums, 1 / p));
}

static kn_value *flatten(const spelling *s) {
    const kn_type *type = &s->x->type;
    int axis = (int)(s->attrs->axis < 0 ? s->attrs->axis + type->rank : s->attrs->axis);
    int64_t rows = kn_type_span(type, 0, axis), columns = kn_type_span(type, axis, type->rank);
    if (rows > 0 || columns > 0) /* a 0 would copy a dimension */
        return KN_APPLY(s->b, reshape, s->x,
                        KN_BUILD_INTS(s->b, rows > 0 ? rows : -1, columns > 0 ? columns : -1));
    kn_value *height = kn_build_span(s->b, s->x, 0, axis);
    return KN_BUILD_RESHAPED(s->b, s->x, height, kn_build_span(s->b, s->x, axis, type->rank));
}

/* Quantisation. */

/* The scale or the zero point, in `dtype` and shaped to broadcast against the input. */
static kn_value *parameter(const spelling *s, int index, kiln_dtype dtype) {
    kn_builder *b = s->b;
    kn_value *value = kn_build_cast(b, input(s, index), dtype);
    if (kn_type_span(&value->type, 0, value->type.rank) == 1)
        return kn_build_squeezed(b, value, kn_axes_between(0, value->type.rank));
    int axis = kn_build_axis(b, s->attrs->quantize.axis, s->x);
    if (!s->attrs->quantize.block_size)
        return kn_build_along(b, value, axis, s->x->type.rank);
    kn_value *places = kn_build_count_to(b, kn_build_dims(b, s->x, axis, axis + 1));
    kn_value *blocks = kn_build_with(b, &kn_op_div, places, (double)s->attrs->quantize.block_size);
    return KN_BUILD(b, &kn_op_gather, &(kn_attrs){.axis = axis}, value, blocks);
}

static kn_value *quantize(const spelling *s) {
    kn_builder *b = s->b;
    kiln_dtype real = input(s, 1)->type.dtype, to = s->node->outputs[0]->type.dtype;
    kn_value *x = kn_build_cast(b, s->x, real);
    kn_value *y =
        KN_APPLY(b, round, kn_build_widened(b, KN_APPLY(b, div, x, parameter(s, 1, real))));
    if (input(s, 2))
        y = KN_APPLY(b, add, y, parameter(s, 2, y->type.dtype));
    double levels = kiln_dtype_size(to) == 1 ? 256 : 65536;
    double least = to == KILN_INT8 || to == KILN_INT16 ? -levels / 2 : 0;
    kn_value *low = kn_build_scalar(b, y->type.dtype, least);
    return narrowed(
        s, KN_APPLY(b, clip, y, low, kn_build_scalar(b, y->type.dtype, least + levels - 1)));
}

static kn_value *dequantize(const spelling *s) {
    kn_builder *b = s->b;
    kiln_dtype real = input(s, 1)->type.dtype == KILN_FLOAT64 ? KILN_FLOAT64 : KILN_FLOAT32;
    kn_value *y = kn_build_cast(b, s->x, real);
    if (input(s, 2))
        y = KN_APPLY(b, sub, y, parameter(s, 2, real));
    return narrowed(s, KN_APPLY(b, mul, y, parameter(s, 1, real)));
}

static kn_value *(*const spellings[KN_OP_COUNT])(const spelling *) = {
    [KN_OP_BATCH_NORM] = batch_norm,
    [KN_OP_CELU] = celu,
    [KN_OP_CLIP] = clip,
    [KN_OP_DEQUANTIZE_LINEAR] = dequantize,
    [KN_OP_ELU] = elu,
    [KN_OP_FLATTEN] = flatten,
    [KN_OP_GELU] = gelu,
    [KN_OP_GEMM] = gemm,
    [KN_OP_GLOBAL_AVERAGE_POOL] = global_average_pool,
    [KN_OP_HARD_SIGMOID] = hard_sigmoid,
    [KN_OP_HARD_SWISH] = hard_swish,
    [KN_OP_INSTANCE_NORMALIZATION] = instance_norm,
    [KN_OP_LAYER_NORMALIZATION] = layer_norm,
    [KN_OP_LEAKY_RELU] = leaky_relu,
    [KN_OP_LOG_SOFTMAX] = softmax,
    [KN_OP_LP_POOL] = lp_pool,
    [KN_OP_LRN] = lrn,
    [KN_OP_MATMUL_INTEGER] = matmul_integer,
    [KN_OP_PRELU] = leaky_relu,
    [KN_OP_QUANTIZE_LINEAR] = quantize,
    [KN_OP_RELU] = relu,
    [KN_OP_SELU] = selu,
    [KN_OP_SIGMOID] = sigmoid,
    [KN_OP_SOFTMAX] = softmax,
    [KN_OP_SOFTPLUS] = softplus,
    [KN_OP_THRESHOLDED_RELU] = thresholded_relu,
};

/* Without ceil_mode, only a window that is larger than the whole padded input can overhang. */
static bool may_overhang(const kn_node *pool) {
    const kn_window_attrs *attrs = &pool->attrs.window;
    kn_window window;
    if (attrs->ceil_mode || kn_window_resolve(attrs, &pool->inputs[0]->type, attrs->kernel_shape.at,
                                              &window) != KILN_OK)
        return true;
    for (const kn_window_axis *axis = window.axes; axis < window.axes + KN_WINDOW_AXES; axis++)
        if (axis->input > 0 && kn_window_divisor(axis, 0, true) < axis->kernel)
            return true;
    return false;
}

bool kn_can_decompose(const kn_node *node) {
    /* An average would not count the taps that overhang. */
    if (node->op->code == KN_OP_LP_POOL && may_overhang(node))
        return false;
    return spellings[node->op->code];
}

kn_value *kn_decompose_node(kn_builder *builder, const kn_node *node, kn_value *const *inputs) {
    if (!KN_BUILD_CHECK(builder, kn_can_decompose(node), KN_NODE_FORMAT " has no simpler spelling",
                        node->name, node->op->name))
        return kn_build_scalar(builder, KILN_FLOAT32, 0);
    return spellings[node->op->code](&(spelling){builder, node, &node->attrs, inputs[0], inputs});
}

typedef struct round_state {
    kn_keeps *keeps;
    void *context;
    bool changed;
} round_state;

static kiln_status decompose_rule(kn_rewriter *rewriter, const kn_node *node) {
    round_state *state = rewriter->context;
    if (!kn_can_decompose(node) || state->keeps(node, state->context))
        return kn_rewrite_keep(rewriter, node);
    kn_value **inputs;
    KN_TRY(kn_rewrite_inputs(rewriter, node, &inputs));
    kn_builder b = {rewriter->target, node->name};
    kn_value *result = kn_decompose_node(&b, node, inputs);
    KN_TRY(b.status);
    state->changed = true;
    kn_rewrite_map(rewriter, node->outputs[0], result);
    return result == inputs[0] ? KILN_OK : kn_graph_rename(b.graph, result, node->outputs[0]->name);
}

kiln_status kn_decompose(const kn_graph *source, kn_keeps *keeps, void *context,
                         kn_graph **target) {
    round_state state = {keeps, context, true};
    *target = kn_graph_retain(source);
    while (state.changed) { /* it ends, since no spelling leads back to its own operator */
        kn_graph *previous = *target;
        state.changed = false;
        kiln_status status = kn_rewrite(
            previous, &(kn_rewrite_options){.rule = decompose_rule, .context = &state}, target);
        kn_graph_release(previous);
        KN_TRY(status);
    }
    return KILN_OK;
}
