/* Loops, whether written as such or as tail recursion.
 *
 * A loop's slots are the tensors among its arguments, and all the variables. Its code runs with a
 * placeholder for each slot that is known to vary, and runs again whenever that shows another slot,
 * or another size, to vary. So a constant that is only handed round stays a constant. */
#include "functions/specializer.h"

#include "graph/builder.h"

typedef struct slot {
    kn_value *initial, *inside;
    kn_type type;
    bool varies;
} slot;

typedef struct loop {
    kn_specializer *self;
    const char *name;
    const kn_term *call;
    kn_activation activation;
    KN_VECTOR(slot) slots;
    size_t arguments; /* the slots that are not variables */
    size_t mark;
    kn_values placeholders, initial; /* of the slots that vary */
    bool is_settled;
} loop;

static kiln_status add_slot(loop *it, kn_value *value) {
    return KN_PUSH(it->self->arena, &it->slots, (slot){value, value, value->type});
}

static kiln_status open_loop(loop *it) {
    kn_values arguments = {0};
    KN_TRY(kn_gather_arguments(it->self, it->call, &arguments));
    it->arguments = arguments.count;
    for (size_t i = 0; i < arguments.count; i++)
        KN_TRY(add_slot(it, arguments.items[i]));
    for (size_t i = 0; i < it->self->current.count; i++)
        KN_TRY(add_slot(it, it->self->current.items[i]));
    return KILN_OK;
}

static kiln_status run_trip(loop *it, const kn_outcome **outcome) {
    kn_specializer *self = it->self;
    kn_values inside = {0};
    it->mark = self->draft->values.count;
    it->placeholders = it->initial = (kn_values){0};
    for (size_t i = 0; i < it->slots.count; i++) {
        slot *each = &it->slots.items[i];
        each->inside = each->initial;
        if (each->varies) {
            KN_TRY(kn_graph_add_placeholder(self->draft, each->initial->name, &each->type,
                                            &each->inside));
            KN_TRY(KN_PUSH(self->arena, &it->placeholders, each->inside));
            KN_TRY(KN_PUSH(self->arena, &it->initial, each->initial));
        }
        KN_TRY(KN_PUSH(self->arena, &inside, each->inside));
        if (i >= it->arguments)
            self->current.items[i - it->arguments] = each->inside;
    }
    kn_term *call;
    KN_TRY(kn_replace_arguments(self, it->call, inside.items, &call));
    KN_TRY(kn_run_code(self, &it->activation, call, outcome));
    while (it->slots.count < it->arguments + self->variables.count)
        KN_TRY(add_slot(it, self->variables.items[it->slots.count - it->arguments].start));
    it->is_settled = true;
    return KILN_OK;
}

/* Completes `next`, which has the arguments of the next trip, with the variables. Then it notes
 * what varies, and leaves in `next` only that. */
static kiln_status come_round(loop *it, const kn_values *variables, kn_values *next) {
    for (size_t i = it->arguments; i < it->slots.count; i++)
        KN_TRY(KN_PUSH(it->self->arena, next,
                       kn_saved_variable(it->self, variables, i - it->arguments)));
    size_t kept = 0;
    for (size_t i = 0; i < next->count; i++) {
        slot *each = &it->slots.items[i];
        kn_value *value = next->items[i];
        if (value != each->inside &&
            (!each->varies || !kn_type_covers(&each->type, &value->type))) {
            kn_type_join(&each->type, &value->type, &each->type);
            each->varies = true;
            it->is_settled = false;
        }
        if (each->varies)
            next->items[kept++] = value;
    }
    next->count = kept;
    return KILN_OK;
}

static kiln_status append_all(kn_arena *arena, kn_values *list, const kn_values *more) {
    for (size_t i = 0; i < more->count; i++)
        KN_TRY(KN_PUSH(arena, list, more->items[i]));
    return KILN_OK;
}

/* `results` are the body's, after its `go`. */
static kiln_status add_while(loop *it, kn_value *first_go, kn_value *next_go,
                             const kn_values *results, const kn_node **node) {
    kn_specializer *self = it->self;
    kn_part part = {0};
    KN_TRY(append_all(self->arena, &part.inputs, &it->placeholders));
    KN_TRY(KN_PUSH(self->arena, &part.outputs, next_go));
    KN_TRY(append_all(self->arena, &part.outputs, results));
    KN_TRY(kn_slice(self, it->mark, &part));
    kn_attrs attrs = {.control.carried = (int)it->initial.count};
    KN_TRY(kn_slice_body(self, "body", &part, &attrs.control.bodies[0]));
    kn_values inputs = {0};
    KN_TRY(KN_PUSH(self->arena, &inputs, first_go));
    KN_TRY(append_all(self->arena, &inputs, &it->initial));
    for (size_t i = it->initial.count; i < part.inputs.count; i++)
        KN_TRY(KN_PUSH(self->arena, &inputs, part.inputs.items[i]));
    return kn_graph_append(self->draft, it->name, &kn_op_while, &attrs, inputs.items,
                           (int)inputs.count, node);
}

/* Tail recursion. */

/* Counts the endings that go round again, and the others. */
static void count_endings(const loop *it, const kn_outcome *outcome, size_t counts[2]) {
    if (outcome->kind != KN_BRANCHES)
        counts[outcome->target != &it->activation]++;
    for (int side = 0; outcome->kind == KN_BRANCHES && side < 2; side++)
        count_endings(it, outcome->sides[side], counts);
}

static bool goes_round(const loop *it, const kn_outcome *outcome) {
    size_t counts[2] = {0};
    count_endings(it, outcome, counts);
    return counts[0];
}

static bool leaves(const loop *it, const kn_outcome *outcome) {
    size_t counts[2] = {0};
    count_endings(it, outcome, counts);
    return counts[1];
}

static kiln_status note_jumps(loop *it, const kn_outcome *outcome, kn_values *next) {
    for (int side = 0; outcome->kind == KN_BRANCHES && side < 2; side++)
        KN_TRY(note_jumps(it, outcome->sides[side], next));
    if (outcome->target != &it->activation)
        return KILN_OK;
    *next = (kn_values){0};
    KN_TRY(kn_gather_arguments(it->self, outcome->term, next));
    return come_round(it, &outcome->variables, next);
}

/* The slots after a trip, and then whether to go on. A trip that leaves the loop changes nothing:
 * what it computes is computed after the loop, from the same slots. */
static kiln_status end_trip(loop *it, const kn_outcome *outcome, kn_value *const truths[2],
                            kn_values *next) {
    bool goes_on = goes_round(it, outcome);
    if (goes_on && outcome->kind == KN_BRANCHES) {
        kn_values sides[2] = {0};
        for (int side = 0; side < 2; side++)
            KN_TRY(end_trip(it, outcome->sides[side], truths, &sides[side]));
        return kn_select(it->self, outcome, sides, next);
    }
    KN_TRY(goes_on ? note_jumps(it, outcome, next)
                   : append_all(it->self->arena, next, &it->placeholders));
    return KN_PUSH(it->self->arena, next, truths[goes_on]);
}

static kiln_status recompute_one(loop *it, kn_value *value, kn_value *const *slots,
                                 kn_value **result) {
    *result = value;
    return kn_recompute(it->self, it->mark, &it->placeholders, slots, &(kn_values){result, 1, 1},
                        NULL);
}

static kiln_status add_recursion(loop *it, const kn_outcome *outcome, const kn_node **node) {
    kn_builder b = {it->self->draft, it->name};
    kn_value *truths[2] = {kn_build_scalar(&b, KILN_BOOL, 0), kn_build_scalar(&b, KILN_BOOL, 1)};
    KN_TRY(b.status);
    /* The usual shape, "if (c) go round, else leave", tests c without a branch. */
    bool is_plain = outcome->kind == KN_BRANCHES && !leaves(it, outcome->sides[0]) &&
                    !goes_round(it, outcome->sides[1]);
    kn_values next = {0};
    KN_TRY(end_trip(it, is_plain ? outcome->sides[0] : outcome, truths, &next));
    kn_value *first_go = truths[1], *next_go = next.items[--next.count];
    if (is_plain) {
        KN_TRY(recompute_one(it, outcome->condition, next.items, &next_go));
        KN_TRY(recompute_one(it, outcome->condition, it->initial.items, &first_go));
    }
    return add_while(it, first_go, next_go, &next, node);
}

/* A copy of the tree without the endings that go round. It lists the tree's values and marks. */
static kiln_status prune(loop *it, const kn_outcome *outcome, kn_values *values, kn_marks *marks,
                         kn_outcome **pruned) {
    kn_specializer *self = it->self;
    for (int side = 0; outcome->kind == KN_BRANCHES && side < 2; side++)
        if (!leaves(it, outcome->sides[side]))
            return prune(it, outcome->sides[!side], values, marks, pruned);
    kn_outcome *copy = *pruned = kn_arena_copy(self->arena, outcome, sizeof *outcome);
    if (!copy)
        return KILN_ERROR_MEMORY;
    if (copy->kind != KN_BRANCHES) {
        KN_TRY(append_all(self->arena, values, &copy->variables));
        return kn_gather_tensors(self, copy->term, true, values);
    }
    KN_TRY(KN_PUSH(self->arena, values, copy->condition));
    KN_TRY(KN_PUSH(self->arena, marks, &copy->mark));
    for (int side = 0; side < 2; side++)
        KN_TRY(prune(it, outcome->sides[side], values, marks, (kn_outcome **)&copy->sides[side]));
    return KILN_OK;
}

/* Puts new values into a pruned tree, in the order in which `prune` listed the old. */
static kiln_status refill(kn_specializer *self, kn_outcome *tree, kn_value *const **next,
                          const kn_outcome **outcome) {
    if (tree->kind == KN_BRANCHES) {
        tree->condition = *(*next)++;
        for (int side = 0; side < 2; side++)
            KN_TRY(refill(self, (kn_outcome *)tree->sides[side], next, &tree->sides[side]));
        return kn_join_outcomes(self, tree, outcome);
    }
    size_t count = tree->variables.count;
    tree->variables = (kn_values){0};
    while (tree->variables.count < count)
        KN_TRY(KN_PUSH(self->arena, &tree->variables, *(*next)++));
    *outcome = tree;
    return kn_replace_tensors(self, tree->term, true, next, &tree->term);
}

static kiln_status close_recursion(loop *it, const kn_outcome **outcome) {
    KN_REQUIRE(leaves(it, *outcome), KILN_ERROR_UNSUPPORTED,
               "function '%s' calls itself on every path, so it never returns", it->name);
    const kn_node *node;
    KN_TRY(add_recursion(it, *outcome, &node));
    kn_values values = {0};
    kn_marks marks = {0};
    kn_outcome *tree;
    KN_TRY(prune(it, *outcome, &values, &marks, &tree));
    KN_TRY(kn_recompute(it->self, it->mark, &it->placeholders, node->outputs, &values, &marks));
    kn_value *const *next = values.items;
    return refill(it->self, tree, &next, outcome);
}

/* Starting from what varied last time keeps loops that follow each other, each called by the one
 * before, from doubling the work with every loop. */
static void recall(loop *it, const kn_memory *memory) {
    for (size_t i = 0; memory->varied.count == it->slots.count && i < it->slots.count; i++)
        it->slots.items[i].varies = memory->varied.items[i];
}

static kiln_status remember(const loop *it, kn_memory *memory) {
    memory->varied.count = 0;
    for (size_t i = 0; i < it->slots.count; i++)
        KN_TRY(KN_PUSH(it->self->arena, &memory->varied, it->slots.items[i].varies));
    return KILN_OK;
}

kiln_status kn_run_function(kn_specializer *self, const kn_term *call, const kn_outcome **outcome) {
    loop it = {self, call->name, call};
    kn_memory *memory;
    KN_TRY(kn_memory_of(self, call, &memory));
    KN_TRY(open_loop(&it));
    recall(&it, memory);
    KN_TRY(run_trip(&it, outcome));
    if (!goes_round(&it, *outcome) && it.placeholders.count) {
        for (size_t i = 0; i < it.slots.count; i++)
            it.slots.items[i].varies = false;
        KN_TRY(run_trip(&it, outcome));
    }
    if (!goes_round(&it, *outcome))
        return KILN_OK;
    for (;;) {
        KN_TRY(note_jumps(&it, *outcome, &(kn_values){0}));
        if (it.is_settled)
            break;
        KN_TRY(run_trip(&it, outcome));
    }
    KN_REQUIRE(it.placeholders.count, KILN_ERROR_UNSUPPORTED,
               "function '%s' calls itself with nothing changed, so it would never end", it.name);
    KN_TRY(remember(&it, memory));
    return close_recursion(&it, outcome);
}

/* Loops that are written as loops. */

static kiln_status read_leaf(kn_term_mapper *mapper, kn_term **term) {
    kn_value *value;
    if ((*term)->kind == KN_TERM_TENSOR)
        return KILN_OK;
    KN_TRY(kn_specializer_read(mapper->context, *term, &value));
    return kn_term_tensor(mapper->arena, value, term);
}

/* Runs the body, and gives its result with every variable read. */
static kiln_status run_body(loop *it, kn_term **result, kn_values *next) {
    kn_specializer *self = it->self;
    const kn_symbols *symbols = &self->draft->symbols;
    const kn_outcome *outcome;
    KN_TRY(run_trip(it, &outcome));
    KN_TRY(kn_conclude(self, outcome, result));
    KN_TRY(kn_require_no_pending(self));
    KN_TRY(kn_term_map(&(kn_term_mapper){self->arena, read_leaf, self}, *result, result));
    kn_term *before = it->call->items[it->call->count - 1], *after = (*result)->items[1];
    KN_REQUIRE(kn_terms_alike(before, after, self->types_agree), KILN_ERROR_TYPE,
               KN_NODE_FORMAT ": a value enters the loop as %s and comes round as %s", it->name,
               kn_op_while.name, kn_term_text(before, symbols).text,
               kn_term_text(after, symbols).text);
    *next = (kn_values){0};
    KN_TRY(kn_gather_tensors(self, after, false, next));
    return come_round(it, &outcome->variables, next);
}

kiln_status kn_specialize_loop(kn_specializer *specializer, const char *name, kn_value *go,
                               const kn_term *body, kn_term *carried, kn_term **result) {
    kn_specializer *self = specializer;
    kn_term *call, *trip, *parts[2];
    KN_TRY(kn_require_no_pending(self));
    KN_TRY(kn_term_map(&(kn_term_mapper){self->arena, read_leaf, self}, carried, &carried));
    KN_TRY(kn_term_partial(self->arena, body, &carried, 1, &call));
    call->captured = call->count - 1;
    loop it = {self, name, call};
    KN_TRY(open_loop(&it));
    for (size_t i = 0; i < it.arguments; i++)
        it.slots.items[i].varies = true;
    kn_values next;
    do
        KN_TRY(run_body(&it, &trip, &next));
    while (!it.is_settled);

    kn_value *next_go, *const *results = NULL;
    KN_TRY(kn_specializer_read(self, trip->items[0], &next_go));
    KN_TRY(kn_gather_tensors(self, trip->items[2], false, &next));
    if (next.count) {
        const kn_node *node;
        KN_TRY(add_while(&it, go, next_go, &next, &node));
        results = node->outputs;
    }
    KN_TRY(kn_replace_tensors(self, carried, false, &results, &parts[0]));
    for (size_t i = it.arguments; i < it.slots.count; i++) {
        const slot *each = &it.slots.items[i];
        self->current.items[i - it.arguments] =
            each->varies && results ? *results++ : each->initial;
    }
    KN_TRY(kn_replace_tensors(self, trip->items[2], false, &results, &parts[1]));
    return kn_term_tuple(self->arena, parts, 2, result);
}
