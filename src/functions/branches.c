/* Branches: from two outcomes to one, and to an If. */
#include "functions/specializer.h"

static kiln_status keep(kn_specializer *self, const kn_outcome *draft, const kn_outcome **outcome) {
    *outcome = kn_arena_copy(self->arena, draft, sizeof *draft);
    return *outcome ? KILN_OK : KILN_ERROR_MEMORY;
}

kiln_status kn_outcome_of(kn_specializer *self, kn_term *result, const kn_outcome **outcome) {
    if (result->kind == KN_TERM_PENDING && self->pending &&
        result->outcome == self->pending->outcome) {
        self->pending = NULL;
        *outcome = result->outcome;
        return KILN_OK;
    }
    KN_TRY(kn_require_no_pending(self));
    if (result->kind == KN_TERM_PENDING)
        return kn_fail_not_tail_call(result->items[0], &self->draft->symbols);
    return keep(self, &(kn_outcome){KN_RETURNS, result, .variables = self->current}, outcome);
}

kiln_status kn_conclude(kn_specializer *self, const kn_outcome *outcome, kn_term **result) {
    if (outcome->kind == KN_RETURNS) {
        self->current = outcome->variables;
        *result = outcome->term;
        return KILN_OK;
    }
    const kn_outcome *jump = outcome;
    while (jump->kind == KN_BRANCHES)
        jump = jump->sides[jump->sides[0]->kind == KN_RETURNS];
    kn_term pending = {KN_TERM_PENDING, .items = &jump->term, .count = 1, .outcome = outcome};
    self->pending = *result = kn_arena_copy(self->arena, &pending, sizeof pending);
    return *result ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status add_if(kn_specializer *self, const kn_outcome *branch, kn_part parts[2],
                          const kn_node **node) {
    KN_TRY(kn_slice(self, branch->mark, &parts[0]));
    parts[1].inputs = parts[0].inputs;
    KN_TRY(kn_slice(self, branch->mark, &parts[1]));
    parts[0].inputs = parts[1].inputs;
    kn_attrs attrs = {.control = {{0}}};
    KN_TRY(kn_slice_body(self, "then", &parts[0], &attrs.control.bodies[0]));
    KN_TRY(kn_slice_body(self, "else", &parts[1], &attrs.control.bodies[1]));
    kn_values inputs = {0};
    KN_TRY(KN_PUSH(self->arena, &inputs, branch->condition));
    for (size_t i = 0; i < parts[0].inputs.count; i++)
        KN_TRY(KN_PUSH(self->arena, &inputs, parts[0].inputs.items[i]));
    return kn_graph_append(self->draft, branch->name, &kn_op_if, &attrs, inputs.items,
                           (int)inputs.count, node);
}

static kiln_status select_by_if(kn_specializer *self, const kn_outcome *branch,
                                const kn_values sides[2], kn_values *chosen) {
    kn_part parts[2] = {0};
    for (size_t i = 0; i < sides[0].count; i++)
        for (int side = 0; side < 2 && sides[0].items[i] != sides[1].items[i]; side++)
            KN_TRY(KN_PUSH(self->arena, &parts[side].outputs, sides[side].items[i]));
    const kn_node *node = NULL;
    if (parts[0].outputs.count)
        KN_TRY(add_if(self, branch, parts, &node));
    *chosen = (kn_values){0};
    for (size_t i = 0, next = 0; i < sides[0].count; i++) {
        bool differ = node && sides[0].items[i] != sides[1].items[i];
        KN_TRY(KN_PUSH(self->arena, chosen, differ ? node->outputs[next++] : sides[0].items[i]));
    }
    return KILN_OK;
}

/* Branches that both end by calling the same function would, in a chain, double the graph at each
 * link. So a large function is called once, after an If that chooses its operands. A small one
 * stays in the branches, where constant operands can be folded into it. */
enum { LARGE_FUNCTION = 256, MOST_SHARED_CALLS = 8 };

/* The newest node that gives one side a value which the other lacks. */
static const kn_node *last_node(const kn_values sides[2], int side) {
    const kn_node *last = NULL;
    for (size_t i = 0; i < sides[0].count; i++) {
        const kn_node *node = sides[side].items[i]->producer;
        if (node && sides[0].items[i] != sides[1].items[i] && (!last || node->id > last->id))
            last = node;
    }
    return last;
}

/* The place of a value among the node's results, or -1. */
static int place_among(const kn_node *node, const kn_value *value) {
    return value->producer == node ? (int)(value->id - node->outputs[0]->id) : -1;
}

static bool is_weight(const kn_value *value) {
    return value->constant && kn_type_count(&value->type) > KN_MAX_RANK;
}

static bool ends_alike(const kn_outcome *branch, const kn_values sides[2],
                       const kn_node *const calls[2]) {
    for (int side = 0; side < 2; side++)
        if (!calls[side] || calls[side]->op->code != KN_OP_CALL ||
            calls[side]->outputs[0]->id < branch->mark)
            return false;
    const kn_graph *body = kn_node_body(calls[0], 0);
    bool alike = body == kn_node_body(calls[1], 0) && body->size >= LARGE_FUNCTION;
    for (size_t i = 0; alike && i < sides[0].count; i++)
        alike =
            place_among(calls[0], sides[0].items[i]) == place_among(calls[1], sides[1].items[i]);
    for (int i = 0; alike && i < calls[0]->input_count; i++) {
        const kn_value *a = calls[0]->inputs[i], *b = calls[1]->inputs[i];
        /* A weight that went through an If could not be packed. */
        alike = a == b || (kn_type_equal(&a->type, &b->type) && !is_weight(a) && !is_weight(b));
    }
    return alike;
}

static kiln_status select_sharing(kn_specializer *self, const kn_outcome *branch,
                                  const kn_values sides[2], int calls_left, kn_values *chosen) {
    const kn_node *calls[2] = {last_node(sides, 0), last_node(sides, 1)}, *call;
    if (!calls_left || !ends_alike(branch, sides, calls))
        return select_by_if(self, branch, sides, chosen);
    /* The call's operands follow the values; the condition holds the places of its results. */
    size_t count = sides[0].count;
    kn_values before[2] = {0};
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < count; i++) {
            kn_value *value = sides[side].items[i];
            KN_TRY(KN_PUSH(self->arena, &before[side],
                           value->producer == calls[side] ? branch->condition : value));
        }
        for (int i = 0; i < calls[side]->input_count; i++)
            KN_TRY(KN_PUSH(self->arena, &before[side], calls[side]->inputs[i]));
    }
    KN_TRY(select_sharing(self, branch, before, calls_left - 1, chosen));
    KN_TRY(kn_graph_copy_node(self->draft, calls[0], chosen->items + count, &call));
    chosen->count = count;
    for (size_t i = 0; i < count; i++)
        if (sides[0].items[i]->producer == calls[0])
            chosen->items[i] = call->outputs[place_among(calls[0], sides[0].items[i])];
    return KILN_OK;
}

kiln_status kn_select(kn_specializer *self, const kn_outcome *branch, const kn_values sides[2],
                      kn_values *chosen) {
    return select_sharing(self, branch, sides, MOST_SHARED_CALLS, chosen);
}

/* The function that a branch between two functions gives: it branches again when it is called. */
static kiln_status call_chosen(kn_specializer *self, void *context, kn_term *const *arguments,
                               size_t count, kn_term **result) {
    kn_term *sides[2];
    for (int side = 0; side < 2; side++)
        KN_TRY(kn_term_partial(self->arena, arguments[1 + side], arguments + 3, count - 3,
                               &sides[side]));
    return kn_specialize_if(self, context, arguments[0]->recorded, sides[0], sides[1], result);
}

static kiln_status choose_function(kn_specializer *self, const kn_outcome *branch,
                                   kn_term *sides[2]) {
    kn_values captured = {0};
    kn_term *items[3] = {NULL, sides[0], sides[1]};
    for (int side = 0; side < 2; side++)
        KN_TRY(kn_gather_tensors(self, sides[side], true, &captured));
    for (size_t i = 0; i < captured.count; i++)
        KN_REQUIRE(captured.items[i]->id < branch->mark || !captured.items[i]->producer ||
                       kn_value_known(captured.items[i]),
                   KILN_ERROR_UNSUPPORTED,
                   "the branches give different functions, '%s' and '%s', that capture values made "
                   "inside the branches; return those values too",
                   sides[0]->name, sides[1]->name);
    KN_TRY(kn_term_tensor(self->arena, branch->condition, &items[0]));
    KN_TRY(kn_term_function(self->arena, branch->name, call_chosen, (void *)branch->name, items, 3,
                            &sides[0]));
    sides[1] = sides[0];
    return KILN_OK;
}

/* A literal cannot pass through an If and still take the type of what it meets. */
static bool holds_literal(const kn_term *term) {
    bool holds = term->is_literal;
    for (size_t i = 0; term->kind == KN_TERM_TUPLE && i < term->count; i++)
        holds = holds || holds_literal(term->items[i]);
    return holds;
}

static bool can_merge(const kn_specializer *self, const kn_term *a, const kn_term *b) {
    return kn_terms_identical(a, b) ||
           (!holds_literal(a) && !holds_literal(b) && kn_terms_alike(a, b, self->types_agree));
}

static bool is_data(const kn_term *term) {
    return term->kind == KN_TERM_TENSOR || term->kind == KN_TERM_VARIABLE;
}

/* Changes two results so that they differ in nothing but their tensors, if that can be done. */
static kiln_status match(kn_specializer *self, const kn_outcome *branch, kn_term *sides[2],
                         bool *matched) {
    const kn_term *a = sides[0], *b = sides[1];
    if (kn_terms_identical(a, b)) {
        sides[1] = sides[0];
        return KILN_OK;
    }
    if (is_data(a) && is_data(b)) {
        for (int side = 0; side < 2; side++) {
            kn_value *value;
            if (sides[side]->kind != KN_TERM_VARIABLE)
                continue;
            KN_TRY(kn_read_variable(self, branch->sides[side]->variables, sides[side]->variable,
                                    &value));
            KN_TRY(kn_term_tensor(self->arena, value, &sides[side]));
        }
        *matched &= self->types_agree(&sides[0]->type, &sides[1]->type);
        return KILN_OK;
    }
    if (a->kind == KN_TERM_FUNCTION && b->kind == KN_TERM_FUNCTION) {
        bool alike = a->code == b->code && a->context == b->context && a->count == b->count;
        for (size_t i = 0; alike && i < a->count; i++)
            alike = can_merge(self, a->items[i], b->items[i]);
        if (!alike)
            return choose_function(self, branch, sides);
    } else if (a->kind != KN_TERM_TUPLE || b->kind != KN_TERM_TUPLE || a->count != b->count) {
        *matched = false;
        return KILN_OK;
    }
    kn_term **items[2];
    for (int side = 0; side < 2; side++) {
        kn_term *copy = kn_arena_copy(self->arena, sides[side], sizeof *copy);
        items[side] = kn_arena_alloc(self->arena, a->count, sizeof *items[side]);
        if (!copy || !items[side])
            return KILN_ERROR_MEMORY;
        copy->items = items[side];
        sides[side] = copy;
    }
    for (size_t i = 0; i < a->count; i++) {
        kn_term *pair[2] = {a->items[i], b->items[i]};
        KN_TRY(match(self, branch, pair, matched));
        items[0][i] = pair[0];
        items[1][i] = pair[1];
    }
    return KILN_OK;
}

static kiln_status match_results(kn_specializer *self, const kn_outcome *branch,
                                 kn_term *terms[2]) {
    const kn_symbols *symbols = &self->draft->symbols;
    bool matched = true;
    KN_TRY(match(self, branch, terms, &matched));
    KN_REQUIRE(matched, KILN_ERROR_TYPE, "one branch gives %s and the other %s",
               kn_term_text(branch->sides[0]->term, symbols).text,
               kn_term_text(branch->sides[1]->term, symbols).text);
    return KILN_OK;
}

kiln_status kn_join_outcomes(kn_specializer *self, const kn_outcome *branch,
                             const kn_outcome **joined) {
    if (branch->sides[0]->kind != KN_RETURNS || branch->sides[1]->kind != KN_RETURNS)
        return keep(self, branch, joined);
    kn_term *terms[2] = {branch->sides[0]->term, branch->sides[1]->term};
    KN_TRY_IN(match_results(self, branch, terms), KN_NODE_FORMAT, branch->name, kn_op_if.name);
    kn_places assigned;
    KN_TRY(kn_assigned_compare(self->arena, branch->sides[0]->variables,
                               branch->sides[1]->variables, &assigned));
    kn_values chosen, sides[2] = {0};
    for (int side = 0; side < 2; side++) {
        KN_TRY(kn_read_variables(self, branch->sides[side]->variables, &assigned, &sides[side]));
        KN_TRY(kn_gather_tensors(self, terms[side], true, &sides[side]));
    }
    KN_TRY(kn_select(self, branch, sides, &chosen));
    kn_outcome returned = {KN_RETURNS, .variables = branch->sides[0]->variables};
    kn_value *const *next = chosen.items;
    KN_TRY(kn_write_variables(self, &returned.variables, &assigned, &next));
    KN_TRY(kn_replace_tensors(self, terms[0], true, &next, &returned.term));
    return keep(self, &returned, joined);
}

kiln_status kn_specialize_if(kn_specializer *specializer, const char *name, kn_value *condition,
                             const kn_term *then_function, const kn_term *else_function,
                             kn_term **result) {
    kn_specializer *self = specializer;
    KN_TRY(kn_require_no_pending(self));
    KN_TRY_IN(kn_require_condition(&condition->type, &self->draft->symbols), KN_NODE_FORMAT, name,
              kn_op_if.name);
    kn_term *calls[2];
    KN_TRY(kn_term_partial(self->arena, then_function, NULL, 0, &calls[0]));
    KN_TRY(kn_term_partial(self->arena, else_function, NULL, 0, &calls[1]));
    const kiln_tensor *known = kn_value_known(condition);
    if (known)
        return kn_call_inline(self, calls[!kn_load_int(KILN_BOOL, known->data, 0)], result);

    kn_outcome branch = {KN_BRANCHES, .name = kn_arena_strdup(self->arena, name),
                         .condition = condition, .mark = self->draft->values.count};
    if (!branch.name)
        return KILN_ERROR_MEMORY;
    const kn_assigned *before = self->current;
    for (int side = 0; side < 2; side++) {
        self->current = before;
        KN_TRY(kn_call_inline(self, calls[side], result));
        KN_TRY(kn_outcome_of(self, *result, &branch.sides[side]));
    }
    const kn_outcome *joined;
    KN_TRY(kn_join_outcomes(self, &branch, &joined));
    return kn_conclude(self, joined, result);
}
