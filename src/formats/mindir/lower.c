/* The passes that make a graph ready to emit. */
#include "formats/mindir/writing.h"
#include "graph/control.h"
#include "graph/rewrite.h"
#include "passes/decompose.h"
#include "passes/passes.h"

typedef struct lacks {
    kn_arena arena;
    kn_unsupported list;
} lacks;

static bool has_row(const kn_node *node, void *context) {
    (void)context;
    const kn_ms_row *row = kn_ms_row_of(node->op);
    return (row->encode || row->lower) && (!row->keeps || row->keeps(node));
}

static kiln_status decompose(const kn_graph *source, kn_graph **target) {
    return kn_decompose(source, has_row, NULL, target);
}

static kiln_status apply(kn_rewriter *rewriter, const kn_node *node, kn_ms_lowerer *lower) {
    kn_ms_lowering self = {
        {rewriter->target, node->name}, node, &node->attrs, .scratch = &rewriter->scratch};
    KN_TRY(kn_rewrite_inputs(rewriter, node, &self.inputs));
    self.x = kn_ms_operand(&self, 0);
    self.results = kn_arena_alloc(self.scratch, (size_t)node->output_count, sizeof *self.results);
    if (!self.results)
        return KILN_ERROR_MEMORY;
    kn_value *first = lower(&self);
    KN_TRY_IN(self.b.status, KN_NODE_FORMAT, node->name, node->op->name);
    lacks *found = rewriter->context;
    if (self.lack)
        KN_TRY(kn_unsupported_add(&found->list, &found->arena, node->name, "%s%s%s", node->op->name,
                                  *self.lack ? " " : "", self.lack));
    if (!first)
        return kn_rewrite_keep(rewriter, node);
    for (int i = 0; i < node->output_count; i++)
        kn_rewrite_map(rewriter, node->outputs[i], i ? self.results[i] : first);
    return KILN_OK;
}

static kn_value *refuse(kn_ms_lowering *self) {
    return kn_ms_lacks(self, "");
}

static kiln_status lower_rule(kn_rewriter *rewriter, const kn_node *node) {
    kn_ms_lowerer *lower = has_row(node, NULL) ? kn_ms_row_of(node->op)->lower : refuse;
    return lower ? apply(rewriter, node, lower) : kn_rewrite_keep(rewriter, node);
}

static kiln_status lower_nodes(const kn_graph *source, kn_graph **target) {
    lacks found = {0};
    kiln_status status =
        kn_rewrite(source, &(kn_rewrite_options){.rule = lower_rule, .context = &found}, target);
    if (status == KILN_OK) {
        status = kn_unsupported_check(&found.list);
        if (status != KILN_OK) {
            kn_graph_release(*target);
            *target = NULL;
        }
    }
    kn_arena_free(&found.arena);
    return status;
}

static kiln_status reshape_rule(kn_rewriter *rewriter, const kn_node *node) {
    return node->op == &kn_op_reshape ? apply(rewriter, node, kn_ms_lower_reshape)
                                      : kn_rewrite_keep(rewriter, node);
}

/* After the last folding, which brings back the zeros that this removes. */
static kiln_status lower_reshapes(const kn_graph *source, kn_graph **target) {
    return kn_rewrite(source, &(kn_rewrite_options){.rule = reshape_rule}, target);
}

static kiln_status drop_dead_nodes(const kn_graph *source, kn_graph **target) {
    return kn_rewrite(source, &(kn_rewrite_options){0}, target);
}

kiln_status kn_ms_lower(const kn_graph *source, kn_graph **target) {
    static kn_pass *const passes[] = {kn_ms_unstack,  decompose,         kn_fold_constants,
                                      lower_nodes,    kn_fold_constants, lower_reshapes,
                                      drop_dead_nodes};
    *target = kn_graph_retain(source);
    for (size_t i = 0; i < KN_COUNT_OF(passes); i++) {
        kn_graph *previous = *target;
        kiln_status status = passes[i](previous, target);
        kn_graph_release(previous);
        KN_TRY(status);
    }
    return KILN_OK;
}
