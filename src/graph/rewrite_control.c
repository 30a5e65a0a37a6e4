/* Rewriting the nodes that hold graphs. A body is rewritten by the same rule, for the types of the
 * operands that it now has. Constant operands move into it, and what nothing reads is dropped. */
#include "graph/control.h"
#include "graph/extract.h"
#include "graph/rewrite.h"

typedef struct control {
    kn_rewriter *outer;
    const kn_node *node;
    kn_value **inputs;   /* the target's */
    kn_value **operands; /* those of them that the bodies take */
    int operand_count, carried;
    kn_type *carried_types;
    bool *keeps_operand;
} control;

static bool keeps_result(const control *self, size_t index) {
    if (self->node->op->code != KN_OP_WHILE)
        return self->outer->uses[self->node->outputs[index]->id].count;
    return index <= (size_t)self->carried ||
           self->outer->uses[self->node->outputs[index - 1]->id].count;
}

static kiln_status choose_operands(control *self) {
    for (int i = 0; i < kn_node_body_count(self->node); i++) {
        const kn_graph *body = kn_node_body(self->node, i);
        const kn_uses *uses = kn_graph_uses(body, &self->outer->scratch);
        if (!uses)
            return KILN_ERROR_MEMORY;
        for (int j = 0; j < self->operand_count; j++)
            self->keeps_operand[j] |= j < self->carried || (!self->operands[j]->constant &&
                                                            uses[body->inputs.items[j]->id].count);
    }
    return KILN_OK;
}

static kiln_status fill_body(const control *self, kn_rewriter *inner) {
    const kn_graph *body = inner->source;
    KN_TRY(kn_rewrite_begin(inner));
    for (int i = 0; i < self->operand_count; i++) {
        const kn_value *input = body->inputs.items[i], *operand = self->operands[i];
        kn_value **mapped = &inner->mapped[input->id];
        kn_value like = *operand;
        like.name = input->name;
        if (i < self->carried)
            like = (kn_value){.name = input->name, .type = self->carried_types[i]};
        if (self->keeps_operand[i])
            KN_TRY(kn_graph_add_stand_in(inner->target, &like, mapped));
        else if (inner->uses[input->id].count)
            KN_TRY(kn_graph_add_constant(inner->target, operand->name, operand->constant, mapped));
    }
    KN_TRY(kn_rewrite_nodes(inner));
    for (size_t i = 0; i < body->outputs.count; i++) {
        kn_value *value;
        if (!keeps_result(self, i))
            continue;
        KN_TRY(kn_rewrite_value(inner, body->outputs.items[i].value, &value));
        KN_TRY(kn_graph_add_output(inner->target, body->outputs.items[i].name, value));
    }
    return KILN_OK;
}

static kn_rewriter rewriter_within(const kn_rewriter *outer, const kn_graph *body,
                                   kn_graph *target) {
    return (kn_rewriter){.source = body,
                         .target = target,
                         .context = outer->context,
                         .loops = outer->loops,
                         .options = outer->options,
                         .outer = outer};
}

static kiln_status rewrite_body(const control *self, int index, const kn_graph **result) {
    const kn_graph *body = kn_node_body(self->node, index);
    kn_graph *target;
    KN_TRY(kn_graph_create_like(body->name, self->outer->target, &target));
    KN_TRY(kn_arena_defer(&self->outer->scratch, kn_graph_release, target));
    kn_rewriter inner = rewriter_within(self->outer, body, target);
    inner.loops += self->node->op->code == KN_OP_WHILE;
    kiln_status status = fill_body(self, &inner);
    kn_arena_free(&inner.scratch);
    *result = target;
    return status;
}

/* A size that changes from one trip to the next becomes unknown. Tells whether any did. */
static bool widen(control *self, const kn_graph *body) {
    bool widened = false;
    for (int i = 0; i < self->carried; i++) {
        kn_type *before = &self->carried_types[i];
        const kn_type *after = &body->outputs.items[i + 1].value->type;
        widened |= !kn_type_covers(before, after) && kn_type_join(before, after, before);
    }
    return widened;
}

/* Each attempt at a loop's body repeats those at the loops inside it, and a long chain of carried
 * values may widen one at a time. Beyond these counts the sizes that varied in the source are taken
 * to vary again, which settles it. A run still sees its body's true sizes. */
enum { PATIENT_LOOPS = 3, PATIENT_ATTEMPTS = 4 };

static kiln_status settle_body(control *self, int index, const kn_graph **result) {
    const kn_graph *body = kn_node_body(self->node, index);
    int attempt = self->outer->loops < PATIENT_LOOPS ? 0 : PATIENT_ATTEMPTS;
    do {
        for (int i = 0; attempt == PATIENT_ATTEMPTS && i < self->carried; i++) {
            const kn_type *before = &body->inputs.items[i]->type;
            for (int axis = 0; axis < before->rank; axis++)
                if (before->dims[axis] == KN_DIM_UNKNOWN && axis < self->carried_types[i].rank)
                    self->carried_types[i].dims[axis] = KN_DIM_UNKNOWN;
        }
        attempt++;
        KN_TRY(rewrite_body(self, index, result));
    } while (widen(self, *result));
    return KILN_OK;
}

static kiln_status add_node(const control *self, const kn_attrs *attrs) {
    const kn_node *node = self->node, *added;
    int count = kn_node_first_operand(node);
    for (int i = 0; i < self->operand_count; i++)
        if (self->keeps_operand[i])
            self->inputs[count++] = self->operands[i];
    KN_TRY(kn_graph_append(self->outer->target, node->name, node->op, attrs, self->inputs, count,
                           &added));
    size_t skipped = node->op->code == KN_OP_WHILE;
    for (int i = 0, next = 0; i < node->output_count; i++) {
        if (!keeps_result(self, (size_t)i + skipped))
            continue;
        KN_TRY(kn_graph_rename(self->outer->target, added->outputs[next], node->outputs[i]->name));
        kn_rewrite_map(self->outer, node->outputs[i], added->outputs[next++]);
    }
    return KILN_OK;
}

kiln_status kn_rewrite_control(kn_rewriter *rewriter, const kn_node *node) {
    control self = {rewriter, node};
    KN_TRY(kn_rewrite_inputs(rewriter, node, &self.inputs));
    self.operands = self.inputs + kn_node_first_operand(node);
    self.operand_count = node->input_count - kn_node_first_operand(node);
    self.carried = node->op->code == KN_OP_WHILE ? node->attrs.control.carried : 0;
    kn_arena *scratch = &rewriter->scratch;
    self.carried_types = kn_arena_alloc(scratch, (size_t)self.carried, sizeof(kn_type));
    self.keeps_operand = kn_arena_alloc(scratch, (size_t)self.operand_count, sizeof(bool));
    if (!self.carried_types || !self.keeps_operand)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < self.carried; i++)
        self.carried_types[i] = self.operands[i]->type;
    KN_TRY(choose_operands(&self));

    kn_attrs attrs = node->attrs;
    for (int i = 0; i < kn_node_body_count(node); i++)
        KN_TRY(settle_body(&self, i, &attrs.control.bodies[i]));
    return add_node(&self, &attrs);
}

static kiln_status splice(kn_rewriter *outer, const kn_node *node, kn_rewriter *inner) {
    const kn_graph *body = inner->source;
    KN_TRY(kn_rewrite_begin(inner));
    kn_value *const *operands = node->inputs + kn_node_first_operand(node);
    for (size_t i = 0; i < body->inputs.count; i++)
        KN_TRY(kn_rewrite_value(outer, operands[i], &inner->mapped[body->inputs.items[i]->id]));
    KN_TRY(kn_rewrite_nodes(inner));
    for (int i = 0; i < node->output_count; i++)
        KN_TRY(kn_rewrite_value(inner, body->outputs.items[i].value,
                                &outer->mapped[node->outputs[i]->id]));
    return KILN_OK;
}

kiln_status kn_rewrite_inline(kn_rewriter *rewriter, const kn_node *node, int body) {
    kn_rewriter inner = rewriter_within(rewriter, kn_node_body(node, body), rewriter->target);
    kiln_status status = splice(rewriter, node, &inner);
    kn_arena_free(&inner.scratch);
    return status;
}
