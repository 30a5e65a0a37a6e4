#include "graph/control.h"
#include "graph/rewrite.h"
#include "ops/normalize.h"
#include "passes/passes.h"

enum { X, WEIGHT, BIAS };

/* The batch normalisation that can move into `node`, or NULL. */
static const kn_node *foldable_norm(const kn_node *node, const kn_uses *uses) {
    if (node->op->code != KN_OP_CONV && node->op->code != KN_OP_GEMM)
        return NULL;
    if (node->inputs[WEIGHT]->type.dtype != KILN_FLOAT32)
        return NULL;
    const kn_node *norm = kn_sole_reader(node->outputs[0], uses);
    if (!norm || norm->op->code != KN_OP_BATCH_NORM || !kn_node_has_constant_parameters(norm) ||
        !kn_node_has_constant_parameters(node))
        return NULL;
    /* A Gemm's bias may also vary by row, or be one number. */
    const kn_value *bias = kn_node_input(node, BIAS);
    int64_t channels = node->outputs[0]->type.dims[1];
    bool per_channel =
        !bias || (bias->type.rank > 0 && bias->type.dims[bias->type.rank - 1] == channels &&
                  kn_type_count(&bias->type) == (size_t)channels);
    return per_channel && channels > 0 ? norm : NULL;
}

static kiln_status new_constant(kn_rewriter *rewriter, const char *name, const kn_type *type,
                                kn_value **value) {
    kiln_tensor *tensor;
    if (!name)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_tensor_new(type, &tensor));
    KN_TRY(kn_tensor_give(&rewriter->scratch, tensor));
    return kn_graph_add_constant(rewriter->target, name, tensor, value);
}

static void scale_parameters(const kn_node *node, const kn_call *norm, float *weights,
                             float *biases) {
    const kiln_tensor *weight = node->inputs[WEIGHT]->constant;
    const kn_value *bias = kn_node_input(node, BIAS);
    bool is_gemm = node->op->code == KN_OP_GEMM;
    size_t channels = (size_t)node->outputs[0]->type.dims[1];
    size_t size = kn_type_count(&weight->type) / channels;
    bool channels_first = !is_gemm || node->attrs.gemm.trans_b;
    size_t channel_step = channels_first ? size : 1, step = channels_first ? 1 : channels;
    const kn_unaligned_float *source = weight->data;
    for (size_t channel = 0; channel < channels; channel++) {
        kn_affine affine = kn_batch_norm_affine(norm, channel);
        for (size_t i = 0, at = channel * channel_step; i < size; i++, at += step)
            weights[at] = (float)(source[at] * affine.scale);
        double before = bias ? kn_load_real(KILN_FLOAT32, bias->constant->data, channel) : 0;
        if (is_gemm)
            before *= node->attrs.gemm.beta;
        biases[channel] = (float)(before * affine.scale + affine.shift);
    }
    kn_tensor_evict(weight);
}

static kiln_status fold_rule(kn_rewriter *rewriter, const kn_node *node) {
    const kn_node *norm = foldable_norm(node, rewriter->uses);
    if (!norm)
        return kn_rewrite_keep(rewriter, node);

    kn_call norm_call;
    kn_value *inputs[3], *output;
    const kn_value *weight = node->inputs[WEIGHT];
    kn_type bias_type = {KILN_FLOAT32, 1, {node->outputs[0]->type.dims[1]}};
    KN_TRY(kn_node_call(norm, &rewriter->scratch, &norm_call));
    KN_TRY(kn_rewrite_value(rewriter, node->inputs[X], &inputs[X]));
    KN_TRY(new_constant(rewriter, weight->name, &weight->type, &inputs[WEIGHT]));
    KN_TRY(new_constant(rewriter, kn_arena_printf(&rewriter->scratch, "%s.bias", node->name),
                        &bias_type, &inputs[BIAS]));
    scale_parameters(node, &norm_call, inputs[WEIGHT]->constant->data,
                     inputs[BIAS]->constant->data);

    kn_attrs attrs = node->attrs;
    if (node->op->code == KN_OP_GEMM)
        attrs.gemm.beta = 1;
    KN_TRY(kn_graph_add_node(rewriter->target, node->name, node->op, &attrs, inputs, 3, &output));
    kn_rewrite_map(rewriter, norm->outputs[0], output);
    /* The value is the normalisation's, and so is its name. */
    return kn_graph_rename(rewriter->target, output, norm->outputs[0]->name);
}

static kiln_status note_norm(void *has_norm, const kn_node *node) {
    *(bool *)has_norm |= node->op->code == KN_OP_BATCH_NORM;
    return KILN_OK;
}

kiln_status kn_fold_batch_norm(const kn_graph *source, kn_graph **target) {
    bool has_norm = false;
    KN_TRY(kn_graph_visit(source, note_norm, &has_norm));
    if (!has_norm) {
        *target = kn_graph_retain(source);
        return KILN_OK;
    }
    return kn_rewrite(source, &(kn_rewrite_options){.rule = fold_rule}, target);
}
