/* Lowering convolutions and dense layers. */
#include "cpu/conv.h"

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

/* Sets the layer's input and outlet, fusing what follows it. */
static kiln_status connect(kn_lowering *lowering, const kn_node *node, kn_conv *conv) {
    kn_tail tail = kn_find_tail(lowering, node, true);
    conv->filter.norm = tail.norm;
    KN_TRY(kn_read_image(lowering, node->inputs[X], &conv->input));
    return kn_open_outlet(lowering, node, &tail, conv->input, &conv->outlet);
}

kiln_status kn_lower_conv(kn_lowering *lowering, const kn_node *node) {
    const kn_type *x = &node->inputs[X]->type, *w = &node->inputs[WEIGHTS]->type;
    if (x->rank > 4 || !kn_node_has_constant_parameters(node))
        return KILN_OK;
    kn_window window;
    KN_TRY(kn_window_resolve(&node->attrs.window, x, w->dims + 2, &window));
    kn_conv conv = {node->name, kn_node_flops(node), filter_of(node),
                    x->dims[0], window.axes[1],      window.axes[2]};
    conv.filter.outputs = w->dims[0];
    conv.filter.inputs = w->dims[1];
    conv.filter.taps = kn_plane_of(w);
    conv.filter.groups = node->attrs.window.group;
    KN_TRY(connect(lowering, node, &conv));
    if (conv.filter.inputs == 1 && conv.filter.groups == conv.filter.outputs)
        return kn_add_depthwise(lowering, &conv);
    return kn_add_direct(lowering, &conv);
}

static bool is_dense_layer(const kn_node *node) {
    if (!kn_node_has_constant_parameters(node) || node->inputs[WEIGHTS]->type.rank != 2)
        return false;
    const kn_value *bias = kn_node_input(node, BIAS);
    return !(node->op->code == KN_OP_GEMM && node->attrs.gemm.trans_a) &&
           (!bias || kn_type_count(&bias->type) == 1 ||
            kn_spans_only_axis(&bias->type, &node->outputs[0]->type, 1));
}

kiln_status kn_lower_dense(kn_lowering *lowering, const kn_node *node) {
    if (!is_dense_layer(node))
        return KILN_OK;
    const kn_type *x = &node->inputs[X]->type, *y = &node->outputs[0]->type;
    const kn_window_axis point = {1, 1, 1, 1, 1, 0, 0};
    kn_conv conv = {node->name,      kn_node_flops(node),
                    filter_of(node), kn_type_span(x, 0, x->rank - 1),
                    point,           point};
    conv.filter.inputs = x->dims[x->rank - 1];
    conv.filter.outputs = y->dims[y->rank - 1];
    conv.filter.transposed = true;
    if (node->op->code == KN_OP_GEMM) {
        conv.filter.transposed = !node->attrs.gemm.trans_b;
        conv.filter.alpha = node->attrs.gemm.alpha;
        conv.filter.beta = node->attrs.gemm.beta;
    }
    if (x->rank == 2) {
        KN_TRY(connect(lowering, node, &conv));
    } else { /* the features are the last axis, which is not an image's innermost */
        conv.input.stride = conv.filter.inputs;
        conv.outlet.output.stride = conv.filter.outputs;
        KN_TRY(kn_read_plain(lowering, node->inputs[X], &conv.input.slot));
        KN_TRY(kn_write_plain(lowering, node->outputs[0], &conv.outlet.output.slot));
        kn_claim(lowering, node);
    }
    return kn_add_direct(lowering, &conv);
}
