/* From nodes of the graph to nodes that an older opset has. */
#include <stdio.h>

#include "formats/onnx/tensor_parts.h"
#include "formats/onnx/translate.h"

/* A replacement is made of simpler operators than its original, so few rounds are needed. */
enum { MOST_ROUNDS = 8 };

enum { BFLOAT16_TENSORS = 13 };

typedef struct round_state {
    int opset;
    bool replaced;
} round_state;

kiln_status kn_onnx_refuse(const kn_onnx_lowering *self, const char *what, int needed) {
    const kn_node *node = self->node;
    if (needed > KN_ONNX_NEWEST_WRITTEN)
        return kn_fail(KILN_ERROR_UNSUPPORTED,
                       KN_NODE_FORMAT ": %s needs opset %d, and netkiln writes up to %d",
                       node->name, node->op->name, what, needed, KN_ONNX_NEWEST_WRITTEN);
    return kn_fail(KILN_ERROR_UNSUPPORTED,
                   KN_NODE_FORMAT ": opset %d cannot express %s; ask for opset %d or later",
                   node->name, node->op->name, self->opset, what, needed);
}

kiln_status kn_onnx_finish(const kn_onnx_lowering *self, const kn_op *op, const kn_attrs *attrs,
                           kn_value *const *inputs, int input_count) {
    KN_TRY(self->b.status);
    kn_graph *target = self->rewriter->target;
    const kn_node *added;
    KN_TRY(kn_graph_append(target, self->node->name, op, attrs, inputs, input_count, &added));
    for (int i = 0; i < KN_MIN(added->output_count, self->node->output_count); i++) {
        KN_TRY(kn_graph_rename(target, added->outputs[i], self->node->outputs[i]->name));
        kn_rewrite_map(self->rewriter, self->node->outputs[i], added->outputs[i]);
    }
    return KILN_OK;
}

kiln_status kn_onnx_keep(const kn_onnx_lowering *self) {
    const kn_op *op = self->node->op;
    if (!kn_onnx_has(self, NULL))
        return kn_onnx_refuse(self, "the operator", kn_onnx_since(op->name, NULL));
    for (const kn_attr *attr = op->attrs; attr && attr->name; attr++) {
        if (kn_attr_equal(attr, &self->attrs, &op->defaults) || kn_onnx_has(self, attr->name))
            continue;
        char what[64];
        (void)snprintf(what, sizeof what, "`%s`", attr->name);
        return kn_onnx_refuse(self, what, kn_onnx_since(op->name, attr->name));
    }
    return kn_onnx_finish(self, op, &self->attrs, self->inputs, self->node->input_count);
}

kiln_status kn_onnx_replace(const kn_onnx_lowering *self, kn_value *const *results) {
    KN_TRY(self->b.status);
    ((round_state *)self->rewriter->context)->replaced = true;
    for (int i = 0; i < self->node->output_count; i++) {
        if (!results[i])
            continue;
        const kn_value *original = self->node->outputs[i];
        bool is_new = results[i]->producer;
        for (int j = 0; j < self->node->input_count; j++)
            is_new &= results[i] != self->inputs[j];
        if (is_new)
            KN_TRY(kn_graph_rename(self->rewriter->target, results[i], original->name));
        kn_rewrite_map(self->rewriter, original, results[i]);
    }
    return KILN_OK;
}

static bool holds_bfloat16(kn_value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i] && values[i]->type.dtype == KILN_BFLOAT16)
            return true;
    return false;
}

static kiln_status lower(kn_rewriter *rewriter, const kn_node *node) {
    kn_onnx_lowering self = {{rewriter->target, node->name},
                             rewriter,
                             node,
                             node->attrs,
                             .opset = ((const round_state *)rewriter->context)->opset};
    KN_TRY(kn_rewrite_inputs(rewriter, node, &self.inputs));
    if (self.opset < BFLOAT16_TENSORS && (holds_bfloat16(node->inputs, node->input_count) ||
                                          holds_bfloat16(node->outputs, node->output_count)))
        return kn_onnx_refuse(&self, "bfloat16", BFLOAT16_TENSORS);
    /* Only a constant can be written as an attribute. */
    for (int i = 1; i < KN_MIN(node->input_count, KN_ONNX_MOVED_INPUTS + 1); i++)
        if (self.inputs[i] && kn_onnx_moved_by_input(node->op->name, i, self.opset))
            self.inputs[i] = kn_onnx_settled(&self.b, self.inputs[i]);
    KN_TRY(self.b.status);
    return kn_onnx_lower_layer(&self);
}

kiln_status kn_onnx_downgrade(const kn_graph *graph, int opset, kn_graph **result) {
    kn_graph *current = kn_graph_retain(graph);
    round_state state = {opset, true};
    *result = NULL;
    for (int i = 0; state.replaced && i < MOST_ROUNDS; i++) {
        kn_graph *next;
        state.replaced = false;
        kiln_status status =
            kn_rewrite(current, &(kn_rewrite_options){.rule = lower, .context = &state}, &next);
        kn_graph_release(current);
        KN_TRY(status);
        current = next;
    }
    if (state.replaced) {
        kn_graph_release(current);
        return kn_fail(KILN_ERROR_UNSUPPORTED,
                       "opset %d cannot express the model; ask for a later one", opset);
    }
    *result = current;
    return KILN_OK;
}
