#include "passes/float16.h"

enum { WEIGHT = 1 };

/* These give only elements that they were given, so there is nothing to round. */
#define COPYING_OPS " Concat Gather MaxPool Relu Slice Split Transpose "

typedef struct widener {
    kn_widening options;
    kn_conversions conversions;
} widener;

static bool is_half(const kn_value *value) {
    return value && value->type.dtype == KILN_FLOAT16;
}

/* The float32 value that a float16 one was rounded from, if that may stand for it. */
static kn_value *unrounded(const widener *self, const kn_value *source, const kn_value *mapped) {
    const kn_node *producer = source->producer;
    if (self->options.rounds &&
        !(producer && (producer->op->is_view || kn_op_is_among(producer->op, COPYING_OPS))))
        return NULL;
    return kn_before_cast(mapped, KILN_FLOAT32);
}

/* The float16 constant that is, or is cast to be, the weight of a layer which can pack it. */
static kn_value *packable_weight(const widener *self, const kn_node *node,
                                 kn_value *const *inputs) {
    if (!self->options.keeps_weights || !kn_op_is_among(node->op, " Conv Gemm MatMul ") ||
        (!is_half(inputs[0]) && inputs[0]->type.dtype != KILN_FLOAT32))
        return NULL;
    kn_value *weight = inputs[WEIGHT];
    weight = is_half(weight) ? weight : kn_before_cast(weight, KILN_FLOAT16);
    return weight && weight->constant ? weight : NULL;
}

/* A Cast straight after a Cast is there to round, and stays. */
static kiln_status widen_cast(kn_rewriter *rewriter, const kn_node *node, kn_value *input) {
    const kn_node *producer = node->inputs[0]->producer;
    bool follows_layer = is_half(input) && producer && producer->op->code != KN_OP_CAST;
    kn_value *wide = follows_layer ? unrounded(rewriter->context, node->inputs[0], input) : NULL;
    if (!wide)
        return kn_rewrite_keep(rewriter, node);
    if (node->attrs.to != KILN_FLOAT32)
        return kn_rewrite_retyped(rewriter, node, &wide);
    kn_rewrite_map(rewriter, node->outputs[0], wide);
    return KILN_OK;
}

static kiln_status widen_rule(kn_rewriter *rewriter, const kn_node *node) {
    widener *self = rewriter->context;
    kn_value **inputs;
    KN_TRY(kn_rewrite_inputs(rewriter, node, &inputs));
    if (node->op->code == KN_OP_CAST)
        return widen_cast(rewriter, node, inputs[0]);
    bool looks_up = node->op->code == KN_OP_GATHER && inputs[0]->constant; /* a table stays small */
    if (looks_up || kn_op_is_among(node->op, " BitCast "))
        return kn_rewrite_keep(rewriter, node);

    kn_value *weight = packable_weight(self, node, inputs);
    for (int i = 0; i < node->input_count; i++) {
        if (i == WEIGHT && weight) {
            inputs[i] = weight;
        } else if (is_half(inputs[i])) {
            kn_value *wide = unrounded(self, node->inputs[i], inputs[i]);
            if (!wide)
                KN_TRY(
                    kn_convert_value(rewriter, &self->conversions, inputs[i], KILN_FLOAT32, &wide));
            inputs[i] = wide;
        }
    }
    return kn_rewrite_retyped(rewriter, node, inputs);
}

kiln_status kn_widen_float16(const kn_graph *source, kn_widening widening, kn_graph **target) {
    if (!kn_graph_has_float16(source)) {
        *target = kn_graph_retain(source);
        return KILN_OK;
    }
    widener self = {widening};
    kiln_status status = kn_rewrite_and_sweep(source, widen_rule, &self, target);
    kn_arena_free(&self.conversions.arena);
    return status;
}
