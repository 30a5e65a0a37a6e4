#include "graph/builder.h"
#include "graph/control.h"
#include "graph/rewrite.h"
#include "passes/fold_cost.h"
#include "passes/passes.h"

typedef struct folder {
    struct kn_allowance allowance;
    bool leaves_waste; /* some constant or node of the target may have lost its last reader */
} folder;

static bool is_foldable(const kn_node *node, kn_value *const *inputs) {
    for (int i = 0; i < node->input_count; i++) {
        bool known = !inputs[i] || inputs[i]->constant ||
                     (node->op->reads_types_only && kn_type_is_static(&inputs[i]->type));
        if (!known)
            return false;
    }
    return true;
}

/* Takes the node's cost from the allowance, if it is there. */
static kiln_status pay(kn_rewriter *rewriter, const kn_node *node, kn_value *const *inputs,
                       bool *is_paid) {
    folder *self = rewriter->context;
    double cost;
    KN_TRY_IN(kn_fold_cost(node, inputs, &cost), KN_NODE_FORMAT, node->name, node->op->name);
    *is_paid = cost <= self->allowance.bytes;
    self->allowance.bytes -= *is_paid ? cost : 0;
    return KILN_OK;
}

static void note_waste(kn_rewriter *rewriter) {
    ((folder *)rewriter->context)->leaves_waste = true;
}

static kiln_status fold(kn_rewriter *rewriter, const kn_node *node, kn_value *const *inputs) {
    kn_arena *scratch = &rewriter->scratch;
    kiln_tensor **tensors = kn_arena_alloc(scratch, (size_t)node->input_count, sizeof *tensors);
    kiln_tensor *types = kn_arena_alloc(scratch, (size_t)node->input_count, sizeof *types);
    kiln_tensor **results = kn_arena_alloc(scratch, (size_t)node->output_count, sizeof *results);
    if (!tensors || !types || !results)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++) {
        if (!inputs[i])
            continue;
        types[i].type = inputs[i]->type; /* a stand-in with no data, which is never retained */
        tensors[i] = inputs[i]->constant ? inputs[i]->constant : &types[i];
    }
    KN_TRY_IN(kn_op_evaluate(node->op, &node->attrs, tensors, node->input_count, results),
              KN_NODE_FORMAT, node->name, node->op->name);
    kiln_status status = KILN_OK;
    for (int i = 0; i < node->output_count; i++) {
        const kn_value *output = node->outputs[i];
        if (status == KILN_OK)
            status = kn_graph_add_constant(rewriter->target, output->name, results[i],
                                           &rewriter->mapped[output->id]);
        kiln_tensor_release(results[i]);
    }
    return status;
}

/* A computed shape is as good as a fixed one if its dynamic sizes are the input's own, in the same
 * places, because a 0 says just that. */
static bool is_fixed_shape(const kn_node *node, kn_value *const *inputs, kn_ints *shape) {
    const kn_sizes *sizes = inputs[1]->sizes;
    const kn_type *x = &inputs[0]->type;
    bool is_fixed = sizes && inputs[1]->type.rank == 1;
    shape->count = is_fixed ? sizes->count : 0;
    for (int i = 0; i < shape->count; i++) {
        bool is_dynamic = sizes->dynamic >> i & 1;
        shape->at[i] = is_dynamic ? 0 : sizes->at[i];
        if (is_dynamic)
            is_fixed &= i < x->rank && sizes->at[i] != KN_DIM_UNKNOWN && sizes->at[i] == x->dims[i];
        else
            is_fixed &= sizes->at[i] != 0 || !node->attrs.allow_zero;
    }
    return is_fixed;
}

static kiln_status reshape_to(kn_rewriter *rewriter, const kn_node *node, kn_value *x,
                              const kn_ints *shape) {
    kn_builder b = {rewriter->target, node->name};
    note_waste(rewriter);
    kn_value *y = KN_BUILD(&b, &kn_op_reshape, NULL, x, kn_build_ints(&b, shape->at, shape->count));
    KN_TRY(b.status);
    kn_rewrite_map(rewriter, node->outputs[0], y);
    return kn_graph_rename(rewriter->target, y, node->outputs[0]->name);
}

static kiln_status fold_rule(kn_rewriter *rewriter, const kn_node *node) {
    kn_value **inputs;
    KN_TRY(kn_rewrite_inputs(rewriter, node, &inputs));
    if (node->op->code == KN_OP_IDENTITY) {
        kn_rewrite_map(rewriter, node->outputs[0], inputs[0]);
        return KILN_OK;
    }
    if (is_foldable(node, inputs)) {
        /* A bad value in a body is an error only if that body runs. */
        bool is_paid = true;
        note_waste(rewriter);
        kiln_status status = pay(rewriter, node, inputs, &is_paid);
        if (status == KILN_OK && is_paid)
            status = fold(rewriter, node, inputs);
        if (is_paid && (status != KILN_ERROR_TYPE || !rewriter->outer))
            return status;
    }
    kn_ints shape;
    if (node->op->code == KN_OP_RESHAPE && is_fixed_shape(node, inputs, &shape))
        return reshape_to(rewriter, node, inputs[0], &shape);
    KN_TRY(kn_rewrite_keep(rewriter, node));
    /* A size that is fixed may be taken out of a shape that is not. */
    for (int i = 0; i < node->output_count; i++) {
        kn_value **kept = &rewriter->mapped[node->outputs[i]->id];
        if (!(*kept)->known)
            continue;
        note_waste(rewriter);
        KN_TRY(kn_graph_add_constant(rewriter->target, (*kept)->name, (*kept)->known, kept));
    }
    return KILN_OK;
}

/* A body that does not fit these shapes stays as it is, to fail only if it runs. */
static kiln_status rewrite_if_it_fits(kn_rewriter *rewriter, const kn_node *node) {
    kiln_status status = kn_rewrite_control(rewriter, node);
    return status == KILN_ERROR_TYPE ? kn_rewrite_keep(rewriter, node) : status;
}

/* Passes on the status of keeping `node`. An operand or a result that it lost leaves waste. */
static kiln_status note_losses(kn_rewriter *rewriter, const kn_node *node, kiln_status status) {
    KN_TRY(status);
    const kn_node *kept = rewriter->target->nodes.items[rewriter->target->nodes.count - 1];
    if (kept->input_count != node->input_count || kept->output_count != node->output_count)
        note_waste(rewriter);
    return KILN_OK;
}

static kiln_status inline_body(kn_rewriter *rewriter, const kn_node *node, int body) {
    note_waste(rewriter);
    return kn_rewrite_inline(rewriter, node, body);
}

/* A loop is never run here, because it might not end. */
static kiln_status fold_control(kn_rewriter *rewriter, const kn_node *node) {
    if (node->op->code == KN_OP_CALL)
        return inline_body(rewriter, node, 0);
    kn_value *condition;
    KN_TRY(kn_rewrite_value(rewriter, node->inputs[0], &condition));
    const kiln_tensor *known = kn_value_known(condition);
    if (node->op->code == KN_OP_WHILE || !known)
        return note_losses(rewriter, node, rewrite_if_it_fits(rewriter, node));
    KN_TRY_IN(kn_require_condition(&known->type, NULL), KN_NODE_FORMAT, node->name, node->op->name);
    return inline_body(rewriter, node, !kn_load_int(KILN_BOOL, known->data, 0));
}

static kiln_status fold_all_but_dequantizing(kn_rewriter *rewriter, const kn_node *node) {
    return (node->op->code == KN_OP_DEQUANTIZE_LINEAR ? kn_rewrite_keep : fold_rule)(rewriter,
                                                                                     node);
}

static kiln_status fold_all_but_calls(kn_rewriter *rewriter, const kn_node *node) {
    if (node->op->code != KN_OP_CALL)
        return fold_control(rewriter, node);
    return note_losses(rewriter, node, kn_rewrite_control(rewriter, node));
}

static kiln_status fold_graph(const kn_graph *source, kn_rewrite_options options,
                              kn_graph **target) {
    *target = NULL;
    folder self = {source->folding};
    if (!self.allowance.is_set)
        self.allowance = (struct kn_allowance){true, kn_fold_allowance(source)};
    options.context = &self;
    KN_TRY(kn_rewrite(source, &options, target));
    kn_graph *folded = *target;
    folded->folding = self.allowance;
    if (!self.leaves_waste)
        return KILN_OK;
    /* A second, plain rewrite drops the constants and nodes that only folded nodes read. */
    kiln_status status =
        kn_rewrite(folded, &(kn_rewrite_options){.control_rule = rewrite_if_it_fits}, target);
    kn_graph_release(folded);
    return status;
}

kiln_status kn_retype(const kn_graph *source, const kn_type *input_types, const kn_symbols *symbols,
                      kn_graph **target) {
    kn_rewrite_options options = {fold_rule, .input_types = input_types, .symbols = symbols,
                                  .control_rule = fold_control};
    return fold_graph(source, options, target);
}

kiln_status kn_fold_constants(const kn_graph *source, kn_graph **target) {
    return kn_retype(source, NULL, NULL, target);
}

kiln_status kn_fold_keeping_calls(const kn_graph *source, kn_graph **target) {
    return fold_graph(
        source, (kn_rewrite_options){fold_all_but_dequantizing, .control_rule = fold_all_but_calls},
        target);
}
