/* Lowering convolutions and dense layers. */
#include "cpu/conv.h"

#include <string.h>

enum { X, WEIGHTS, BIAS };

kiln_status kn_add_conv_step(kn_lowering *lowering, const kn_conv *conv, kn_step step,
                             kn_task *task, int64_t tasks) {
    step.name = conv->name;
    step.flops = conv->flops;
    kn_place places[] = {conv->input, conv->outlet.output, conv->outlet.residual};
    return kn_add_parallel_step(lowering, step, task, tasks, places, KN_COUNT_OF(places));
}

static kn_filter filter_of(const kn_node *node) {
    const kn_value *bias = kn_node_input(node, BIAS);
    return (kn_filter){
        .weights = node->inputs[WEIGHTS]->constant,
        .bias = bias ? bias->constant : NULL,
        .taps = 1,
        .groups = 1,
        .alpha = 1,
        .beta = 1,
    };
}

/* Whether the value comes from a ReLU, by way of nodes that keep at least some of its zeros. It is
 * only a hint, which leads kernels to look. */
static bool is_rectified(const kn_value *value) {
    const int farthest = 8;
    for (int i = 0; i < farthest && value->producer; i++, value = value->producer->inputs[0]) {
        const kn_node *node = value->producer;
        const kn_value *low = kn_node_input(node, 1);
        switch (node->op->code) {
        case KN_OP_RELU:
            return true;
        case KN_OP_CLIP:
            return low && low->constant &&
                   kn_load_real(low->type.dtype, low->constant->data, 0) == 0;
        case KN_OP_AVERAGE_POOL:
        case KN_OP_CAST:
        case KN_OP_CONCAT:
        case KN_OP_MAX_POOL:
            break;
        default:
            if (!node->op->is_view)
                return false;
        }
    }
    return false;
}

/* A convolution with the nodes that it absorbs. */
typedef struct layer {
    const kn_node *node;
    kn_tail tail;
    kn_conv conv;
} layer;

static void find_tail(const kn_lowering *lowering, layer *self, int axis) {
    unsigned takes =
        KN_TAKES_CHANNELS | KN_TAKES_SHIFTS | (self->conv.keeps_halves ? 0 : KN_TAKES_SCALES);
    self->tail = kn_find_tail(lowering, self->node, axis, takes);
    memcpy(self->conv.filter.folds, self->tail.folds, sizeof self->tail.folds);
}

static bool halves_axis(const kn_window_axis *axis) {
    return axis->kernel == 2 && axis->stride == 2 && axis->dilation == 1 && axis->pad_begin == 0 &&
           axis->output == axis->input / 2;
}

/* Whether a 2x2 max pool alone reads the tail's result, and may come before the tail's activation.
 */
static bool ends_in_pool(const kn_lowering *lowering, const kn_tail *tail) {
    const kn_node *pool = kn_sole_reader(tail->result, lowering->uses), *last = tail->activation;
    if (!pool || pool->op->code != KN_OP_MAX_POOL || pool->output_count > 1 || tail->sum ||
        kn_type_count(&pool->outputs[0]->type) == 0 ||
        (last && last->op->code != KN_OP_RELU && last->op->code != KN_OP_CLIP))
        return false;
    const kn_window_attrs *attrs = &pool->attrs.window;
    kn_window window;
    return kn_window_resolve(attrs, &tail->result->type, attrs->kernel_shape.at, &window) ==
               KILN_OK &&
           halves_axis(&window.axes[1]) && halves_axis(&window.axes[2]);
}

/* False unless `node` is a convolution that the tuned kernels can run. */
static bool describe_conv(const kn_lowering *lowering, const kn_node *node, layer *self) {
    if (!node || node->op->code != KN_OP_CONV || !kn_node_has_constant_parameters(node))
        return false;
    const kn_type *x = &node->inputs[X]->type, *w = &node->inputs[WEIGHTS]->type;
    kn_window window;
    if (x->rank > 4 || kn_type_count(w) == 0 ||
        kn_window_resolve(&node->attrs.window, x, w->dims + 2, &window) != KILN_OK)
        return false;
    *self = (layer){node, .conv = {node->name, kn_node_flops(node), filter_of(node), x->dims[0],
                                   window.axes[1], window.axes[2], .input.stride = x->dims[1]}};
    self->conv.filter.outputs = w->dims[0];
    self->conv.filter.inputs = w->dims[1];
    self->conv.filter.taps = kn_plane_of(w);
    self->conv.filter.groups = node->attrs.window.group;
    self->conv.is_rectified = is_rectified(node->inputs[X]);
    find_tail(lowering, self, 1);
    self->conv.pools = ends_in_pool(lowering, &self->tail);
    return true;
}

/* Gives a chain of layers its input, unless it has one, and its outlet, and claims them all. */
static kiln_status connect(kn_lowering *lowering, const kn_value *input, layer *chain, int count) {
    if (!chain->conv.input.slot)
        KN_TRY(kn_read_lines(lowering, input, 1u << chain->tail.axis, &chain->conv.input));
    layer *last = &chain[count - 1];
    for (layer *inner = chain; inner < last; inner++)
        KN_TRY(kn_claim_tail(lowering, &inner->tail, inner->conv.filter.outputs,
                             &inner->conv.outlet.activation));
    return kn_open_outlet(lowering, &last->tail, chain->conv.input, &last->conv.outlet);
}

/* The convolution that alone reads a layer's result. */
static bool describe_next(const kn_lowering *lowering, const layer *before, layer *next) {
    return !before->tail.sum &&
           describe_conv(lowering, kn_sole_reader(before->tail.result, lowering->uses), next);
}

/* How many layers from `chain[0]` on should run as strips: 3, 2, or else 0. */
static int find_strips(const kn_lowering *lowering, layer chain[3]) {
    const kn_kernels *kernels = lowering->cpu->kernels;
    bool expands = !kn_suits_depthwise(kernels, &chain[0].conv);
    if (expands &&
        (chain[0].conv.filter.groups > 1 || !describe_next(lowering, &chain[0], &chain[1]) ||
         !kn_suits_depthwise(kernels, &chain[1].conv)))
        return 0;
    layer *depthwise = &chain[expands], *project = depthwise + 1;
    bool fits = describe_next(lowering, depthwise, project) && kn_is_pointwise(&project->conv) &&
                project->conv.filter.groups == 1;
    const kn_conv *expand = expands ? &chain[0].conv : NULL;
    if (fits && kn_strips_pay(lowering, expand, &depthwise->conv, &project->conv))
        return 2 + expands;
    return expands && kn_strips_pay(lowering, expand, &depthwise->conv, NULL) ? 2 : 0;
}

static kiln_status add_winograd(kn_lowering *lowering, const kn_value *input,
                                const kn_winograd_form *form, layer *self) {
    self->conv.pools = self->conv.pools && kn_winograd_can_pool(form);
    if (self->conv.pools) {
        const kn_node *pool = kn_sole_reader(self->tail.result, lowering->uses);
        kn_claim(lowering, pool);
        self->tail.result = pool->outputs[0];
    }
    KN_TRY(connect(lowering, input, self, 1));
    return kn_add_winograd(lowering, &self->conv, form);
}

kiln_status kn_lower_conv(kn_lowering *lowering, const kn_node *node) {
    layer chain[3];
    if (!describe_conv(lowering, node, chain))
        return KILN_OK;
    const kn_conv *conv = &chain->conv;
    bool is_depthwise = kn_suits_depthwise(lowering->cpu->kernels, conv);
    const kn_winograd_form *form = is_depthwise ? NULL : kn_choose_winograd(lowering->cpu, conv);
    if (form)
        return add_winograd(lowering, node->inputs[X], form, chain);
    int fused = find_strips(lowering, chain);
    if (kn_suits_padded_input(conv, &node->inputs[X]->type))
        KN_TRY(kn_read_padded(lowering, node->inputs[X], &chain->conv));
    KN_TRY(connect(lowering, node->inputs[X], chain, KN_MAX(fused, 1)));
    if (fused && is_depthwise)
        return kn_add_strips(lowering, NULL, conv, &chain[1].conv);
    if (fused)
        return kn_add_strips(lowering, conv, &chain[1].conv, fused == 3 ? &chain[2].conv : NULL);
    return is_depthwise ? kn_add_depthwise(lowering, conv) : kn_add_direct(lowering, conv);
}

kiln_status kn_lower_norm_and_conv(kn_lowering *lowering, const kn_node *node) {
    layer next;
    if (!kn_node_has_constant_parameters(node) ||
        !describe_conv(lowering, kn_sole_reader(node->outputs[0], lowering->uses), &next))
        return KILN_OK;
    const kn_winograd_form *form = kn_choose_winograd(lowering->cpu, &next.conv);
    if (!form)
        return KILN_OK;
    KN_TRY(kn_norm_factors(lowering, node, &next.conv.input_scales, &next.conv.input_shifts));
    kn_claim(lowering, node);
    return add_winograd(lowering, node->inputs[X], form, &next);
}

/* False unless `node` is a product with constant weights and at most a bias for each output. */
static bool describe_dense(const kn_node *node, layer *self) {
    bool is_gemm = node && node->op->code == KN_OP_GEMM;
    if (!node || (is_gemm ? node->attrs.gemm.trans_a : node->op->code != KN_OP_MATMUL) ||
        !kn_node_has_constant_parameters(node))
        return false;
    const kn_type *x = &node->inputs[X]->type, *w = &node->inputs[WEIGHTS]->type;
    const kn_type *y = &node->outputs[0]->type;
    const kn_value *bias = kn_node_input(node, BIAS);
    if (w->rank != 2 || kn_type_count(w) == 0 ||
        (bias && kn_type_count(&bias->type) != 1 && !kn_spans_only_axis(&bias->type, y, 1)))
        return false;
    *self = (layer){node,
                    .conv = {node->name, kn_node_flops(node), filter_of(node),
                             kn_type_span(x, 0, x->rank - 1), kn_whole_axis(1), kn_whole_axis(1)}};
    kn_filter *filter = &self->conv.filter;
    filter->inputs = x->dims[x->rank - 1];
    filter->outputs = y->dims[y->rank - 1];
    filter->transposed = !is_gemm || !node->attrs.gemm.trans_b;
    if (is_gemm) {
        filter->alpha = node->attrs.gemm.alpha;
        filter->beta = node->attrs.gemm.beta;
    }
    self->conv.is_rectified = is_rectified(node->inputs[X]);
    self->conv.keeps_halves = filter->weights->type.dtype == KILN_FLOAT16 && filter->alpha == 1;
    return true;
}

static kiln_status add_product(kn_lowering *lowering, const kn_conv *conv) {
    return kn_suits_row_sum(lowering->cpu, conv) ? kn_add_row_sum(lowering, conv)
                                                 : kn_add_direct(lowering, conv);
}

static kiln_status add_dense(kn_lowering *lowering, const kn_value *input, layer *dense) {
    find_tail(lowering, dense, dense->node->outputs[0]->type.rank - 1);
    KN_TRY(connect(lowering, input, dense, 1));
    return add_product(lowering, &dense->conv);
}

kiln_status kn_lower_dense(kn_lowering *lowering, const kn_node *node) {
    layer dense;
    if (describe_dense(node, &dense))
        return add_dense(lowering, node->inputs[X], &dense);
    return node->op->code == KN_OP_MATMUL ? kn_lower_batched_product(lowering, node) : KILN_OK;
}

/* A dense layer over a flattened image is a convolution whose filter covers the image, and so it
 * can read the image channels-last. That reorders the sum, so it must not hinge on the layout that
 * the image happens to have. */
kiln_status kn_lower_flatten_and_dense(kn_lowering *lowering, const kn_node *node) {
    const kn_value *image = node->inputs[X], *flat = node->outputs[0];
    layer dense;
    if (image->constant || image->type.rank < 3 || flat->type.rank != 2 ||
        flat->type.dims[0] != image->type.dims[0] ||
        !describe_dense(kn_sole_reader(flat, lowering->uses), &dense))
        return KILN_OK;
    dense.conv.filter.inputs = kn_channels_of(&image->type);
    dense.conv.filter.taps = kn_plane_of(&image->type);
    dense.conv.width = kn_whole_axis(dense.conv.filter.taps);
    kn_claim(lowering, node);
    return add_dense(lowering, image, &dense);
}
