/* From nodes of the graph to nodes that an older opset has. */
#include "formats/onnx/opsets.h"

#include "base/util.h"
#include "graph/rewrite.h"
#include "ops/window.h"

enum { NARROW_ARITHMETIC = 14, BFLOAT16_RECTIFIERS = 16, BFLOAT16_EVERYWHERE = 22 };

typedef struct draft {
    kn_rewriter *rewriter;
    const kn_node *node;
    kn_attrs attrs;
    kn_value **inputs;
    int opset;
} draft;

static kiln_status refuse(const draft *self, const char *what, int needed) {
    const kn_node *node = self->node;
    if (needed > KN_ONNX_NEWEST_WRITTEN)
        return kn_fail(KILN_ERROR_UNSUPPORTED,
                       KN_NODE_FORMAT ": %s needs opset %d, and netkiln writes up to %d",
                       node->name, node->op->name, what, needed, KN_ONNX_NEWEST_WRITTEN);
    return kn_fail(KILN_ERROR_UNSUPPORTED,
                   KN_NODE_FORMAT ": opset %d cannot express %s; ask for opset %d or later",
                   node->name, node->op->name, self->opset, what, needed);
}

/* The first opset whose operator takes the node's element type. */
static int dtype_since(const kn_node *node) {
    kiln_dtype dtype = node->outputs[0]->type.dtype;
    switch (node->op->code) {
    case KN_OP_ADD:
    case KN_OP_SUB:
    case KN_OP_MUL:
    case KN_OP_DIV:
        return !kn_dtype_is_float(dtype) && kiln_dtype_size(dtype) < 4 ? NARROW_ARITHMETIC : 1;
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

static bool has(const draft *self, const char *attribute) {
    return self->opset >= kn_onnx_since(self->node->op->name, attribute);
}

/* The node that takes the original's place and names. */
static kiln_status finish(const draft *self, const kn_op *op, const kn_attrs *attrs,
                          kn_value *const *inputs, int input_count) {
    kn_graph *target = self->rewriter->target;
    const kn_node *added;
    KN_TRY(kn_graph_append(target, self->node->name, op, attrs, inputs, input_count, &added));
    for (int i = 0; i < added->output_count; i++) {
        KN_TRY(kn_graph_rename(target, added->outputs[i], self->node->outputs[i]->name));
        kn_rewrite_map(self->rewriter, self->node->outputs[i], added->outputs[i]);
    }
    return KILN_OK;
}

static kiln_status keep(const draft *self) {
    return finish(self, self->node->op, &self->attrs, self->inputs, self->node->input_count);
}

/* Applies another operator to the first input, as a step towards the node's result. */
static kiln_status add_step(const draft *self, const char *role, const kn_op *op,
                            const kn_attrs *attrs, kn_value **result) {
    const char *name = kn_arena_printf(&self->rewriter->scratch, "%s.%s", self->node->name, role);
    if (!name)
        return KILN_ERROR_MEMORY;
    return kn_graph_add_node(self->rewriter->target, name, op, attrs, self->inputs, 1, result);
}

static kiln_status expand_hard_swish(const draft *self) {
    kn_value *factors[2] = {self->inputs[0]};
    KN_TRY(add_step(self, "gate", &kn_op_hard_sigmoid, &(kn_attrs){.activation = {1.0f / 6, 0.5f}},
                    &factors[1]));
    return finish(self, &kn_op_mul, NULL, factors, 2);
}

static kiln_status gather_from_shape(const draft *self) {
    int64_t rank = self->inputs[0]->type.rank, start = self->attrs.shape.start;
    const kn_type *type = &self->node->outputs[0]->type;
    if (type->dims[0] == rank)
        return finish(self, &kn_op_shape, NULL, self->inputs, 1);
    int64_t axes[KN_MAX_RANK] = {0};
    for (int i = 0; i < type->dims[0]; i++)
        axes[i] = (start < 0 ? KN_MAX(start + rank, 0) : start) + i;
    kn_value *operands[2];
    const char *name = kn_arena_printf(&self->rewriter->scratch, "%s.axes", self->node->name);
    if (!name)
        return KILN_ERROR_MEMORY;
    KN_TRY(add_step(self, "whole", &kn_op_shape, NULL, &operands[0]));
    KN_TRY(kn_graph_add_data(self->rewriter->target, name, type, axes, &operands[1]));
    return finish(self, &kn_op_gather, NULL, operands, 2);
}

/* `allowzero` matters only if the new shape has a zero in it. */
static kiln_status drop_allow_zero(draft *self) {
    const kiln_tensor *shape = self->inputs[1]->constant;
    bool may_hold_zero = !shape;
    for (size_t i = 0; shape && i < kn_type_count(&shape->type); i++)
        may_hold_zero |= kn_load_int(shape->type.dtype, shape->data, i) == 0;
    if (self->attrs.allow_zero && may_hold_zero)
        return refuse(self, "`allowzero`", kn_onnx_since("Reshape", "allowzero"));
    self->attrs.allow_zero = 0;
    return keep(self);
}

static kiln_status drop_noop(draft *self) {
    const kn_value *axes = kn_node_input(self->node, 1);
    bool no_axes = !axes || kn_type_span(&axes->type, 0, axes->type.rank) == 0;
    if (no_axes && self->attrs.reduce.noop_with_empty_axes)
        return finish(self, &kn_op_identity, NULL, self->inputs, 1);
    self->attrs.reduce.noop_with_empty_axes = 0;
    return finish(self, self->node->op, &self->attrs, self->inputs, no_axes ? 1 : 2);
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
static kiln_status settle_ceil_mode(draft *self) {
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

static kiln_status settle_pool(draft *self) {
    kn_ints *dilations = &self->attrs.window.dilations;
    if (!has(self, "dilations")) {
        for (int i = 0; i < dilations->count; i++)
            if (dilations->at[i] != 1)
                return refuse(self, "`dilations`",
                              kn_onnx_since(self->node->op->name, "dilations"));
        *dilations = (kn_ints){0};
    }
    drop_overridden(&self->attrs.window);
    KN_TRY(settle_ceil_mode(self));
    return keep(self);
}

/* ONNX lets `kernel_shape` follow from the weights, but many of its readers do not. */
static kiln_status settle_conv(draft *self) {
    const kn_type *weights = &self->inputs[1]->type;
    kn_ints *kernel = &self->attrs.window.kernel_shape;
    for (kernel->count = 0; kernel->count < weights->rank - 2; kernel->count++)
        kernel->at[kernel->count] = weights->dims[2 + kernel->count];
    drop_overridden(&self->attrs.window);
    return keep(self);
}

static kiln_status downgrade_node(kn_rewriter *rewriter, const kn_node *node) {
    draft self = {rewriter, node, node->attrs, .opset = *(const int *)rewriter->context};
    if (self.opset < dtype_since(node))
        return refuse(&self, kiln_dtype_name(node->outputs[0]->type.dtype), dtype_since(node));
    KN_TRY(kn_rewrite_inputs(rewriter, node, &self.inputs));
    switch (node->op->code) {
    case KN_OP_AVERAGE_POOL:
    case KN_OP_MAX_POOL:
        return settle_pool(&self);
    case KN_OP_CONV:
        return settle_conv(&self);
    case KN_OP_HARD_SWISH:
        return has(&self, NULL) ? keep(&self) : expand_hard_swish(&self);
    case KN_OP_REDUCE_MEAN:
        return has(&self, "noop_with_empty_axes") ? keep(&self) : drop_noop(&self);
    case KN_OP_RESHAPE:
        return has(&self, "allowzero") ? keep(&self) : drop_allow_zero(&self);
    case KN_OP_SHAPE:
        return has(&self, "start") ? keep(&self) : gather_from_shape(&self);
    default:
        return has(&self, NULL)
                   ? keep(&self)
                   : refuse(&self, "the operator", kn_onnx_since(node->op->name, NULL));
    }
}

kiln_status kn_onnx_downgrade(const kn_graph *graph, int opset, kn_graph **result) {
    return kn_rewrite(graph, &(kn_rewrite_options){.rule = downgrade_node, .context = &opset},
                      result);
}
