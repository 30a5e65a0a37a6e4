/* Loops, whether written as such or as tail recursion.
 *
 * A loop's slots are the tensors among its arguments, and the variables that it assigns. Its code
 * runs with a placeholder for each slot that is known to vary, and runs again whenever that shows
 * another slot, or another size, to vary. So a constant that is only handed round stays a constant.
 *
 * A loop that is written as one runs in an enclosure, where each variable has a placeholder from
 * the start. Only a size can make it run again, so loops inside loops do not multiply the work. */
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
    kn_enclosure *enclosure; /* NULL for recursion */
    kn_running_call activation;
    KN_VECTOR(slot) slots;
    size_t arguments;          /* the slots that are not variables */
    kn_places variables;       /* of the others */
    const kn_assigned *listed; /* has a value for each of those */
    const kn_assigned *before; /* the loop */
    const kn_assigned *start;  /* of the latest trip */
    size_t mark;
    kn_values placeholders, initial; /* of the slots that vary */
    bool is_settled;
} loop;

static kiln_status open_loop(loop *it) {
    kn_values arguments = {0};
    KN_TRY(kn_gather_arguments(it->self, it->call, &arguments));
    it->arguments = arguments.count;
    it->before = it->self->current;
    for (size_t i = 0; i < arguments.count; i++) {
        kn_value *value = arguments.items[i];
        KN_TRY(KN_PUSH(it->self->arena, &it->slots,
                       (slot){value, value, value->type, it->enclosure != NULL}));
    }
    return KILN_OK;
}

static kiln_status note_carried(loop *it, const slot *carried) {
    KN_TRY(KN_PUSH(it->self->arena, &it->placeholders, carried->inside));
    return KN_PUSH(it->self->arena, &it->initial, carried->initial);
}

static kiln_status add_variable(loop *it, size_t variable, bool varies) {
    kn_specializer *self = it->self;
    kn_value *value;
    KN_TRY(kn_read_variable(self, it->before, variable, &value));
    slot added = {value, value, value->type, varies};
    if (it->enclosure) {
        KN_TRY(kn_read_outside(self, variable, &added.initial));
        KN_TRY(note_carried(it, &added));
    }
    KN_TRY(KN_PUSH(self->arena, &it->slots, added));
    KN_TRY(KN_PUSH(self->arena, &it->variables, variable));
    return kn_assigned_set(self->arena, &it->listed, variable, value);
}

static kiln_status run_trip(loop *it, const kn_outcome **outcome) {
    kn_specializer *self = it->self;
    kn_values inside = {0};
    it->mark = self->draft->values.count;
    it->placeholders = it->initial = (kn_values){0};
    it->start = it->before;
    for (size_t i = 0; i < it->slots.count; i++) {
        slot *each = &it->slots.items[i];
        each->inside = each->initial;
        if (each->varies) {
            KN_TRY(kn_graph_add_placeholder(self->draft, each->initial->name, &each->type,
                                            &each->inside));
            KN_TRY(note_carried(it, each));
        }
        if (i < it->arguments)
            KN_TRY(KN_PUSH(self->arena, &inside, each->inside));
        else if (each->varies)
            KN_TRY(kn_assigned_set(self->arena, &it->start, it->variables.items[i - it->arguments],
                                   each->inside));
    }
    kn_term *call;
    self->current = it->start;
    KN_TRY(kn_replace_arguments(self, it->call, inside.items, &call));
    KN_TRY(kn_run_code(self, &it->activation, call, outcome));
    it->is_settled = true;
    return KILN_OK;
}

/* Gives a slot to each variable that the trip changed. */
static kiln_status list_assigned(loop *it, const kn_assigned *variables) {
    kn_places assigned;
    KN_TRY(kn_assigned_compare(it->self->arena, it->start, variables, &assigned));
    for (size_t i = 0; i < assigned.count; i++) {
        size_t variable = assigned.items[i];
        kn_value *first;
        KN_TRY(kn_read_variable(it->self, it->start, variable, &first));
        if (!kn_assigned_get(it->listed, variable) && kn_assigned_get(variables, variable) != first)
            KN_TRY(add_variable(it, variable, it->enclosure != NULL));
    }
    return KILN_OK;
}

/* Completes `next`, which has the arguments of the next trip, with the variables. Then it notes
 * what varies, and leaves in `next` only that. */
static kiln_status come_round(loop *it, const kn_assigned *variables, kn_values *next) {
    KN_TRY(list_assigned(it, variables));
    KN_TRY(kn_read_variables(it->self, variables, &it->variables, next));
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

/* `results` are the body's, after its `go`. */
static kiln_status add_while(loop *it, kn_value *first_go, kn_value *next_go,
                             const kn_values *results, const kn_node **node) {
    kn_specializer *self = it->self;
    kn_part part = {0};
    KN_TRY(kn_append_values(self->arena, &part.inputs, &it->placeholders));
    KN_TRY(KN_PUSH(self->arena, &part.outputs, next_go));
    KN_TRY(kn_append_values(self->arena, &part.outputs, results));
    KN_TRY(kn_slice(self, it->mark, &part));
    kn_attrs attrs = {.control.carried = (int)it->initial.count};
    KN_TRY(kn_slice_body(self, "body", &part, &attrs.control.bodies[0]));
    kn_values inputs = {0};
    KN_TRY(KN_PUSH(self->arena, &inputs, first_go));
    KN_TRY(kn_append_values(self->arena, &inputs, &it->initial));
    const kn_enclosure *enclosure = it->enclosure ? it->enclosure : &(kn_enclosure){0};
    if (part.inputs.count > it->initial.count) {
        kn_values fixed = {part.inputs.items + it->initial.count,
                           part.inputs.count - it->initial.count};
        KN_TRY(kn_substitute(self, &fixed, &enclosure->placeholders, enclosure->originals.items,
                             &inputs));
    }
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
    return come_round(it, outcome->variables, next);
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
                   : kn_append_values(it->self->arena, next, &it->placeholders));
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
        kn_places assigned;
        KN_TRY(kn_assigned_compare(self->arena, it->before, copy->variables, &assigned));
        KN_TRY(kn_read_variables(self, copy->variables, &assigned, values));
        return kn_gather_tensors(self, copy->term, true, values);
    }
    KN_TRY(KN_PUSH(self->arena, values, copy->condition));
    KN_TRY(KN_PUSH(self->arena, marks, &copy->mark));
    for (int side = 0; side < 2; side++)
        KN_TRY(prune(it, outcome->sides[side], values, marks, (kn_outcome **)&copy->sides[side]));
    return KILN_OK;
}

/* Puts new values into a pruned tree, in the order in which `prune` listed the old. */
static kiln_status refill(loop *it, kn_outcome *tree, kn_value *const **next,
                          const kn_outcome **outcome) {
    kn_specializer *self = it->self;
    if (tree->kind == KN_BRANCHES) {
        tree->condition = *(*next)++;
        for (int side = 0; side < 2; side++)
            KN_TRY(refill(it, (kn_outcome *)tree->sides[side], next, &tree->sides[side]));
        return kn_join_outcomes(self, tree, outcome);
    }
    kn_places assigned;
    KN_TRY(kn_assigned_compare(self->arena, it->before, tree->variables, &assigned));
    KN_TRY(kn_write_variables(self, &tree->variables, &assigned, next));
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
    return refill(it, tree, &next, outcome);
}

/* Starting from what varied last time keeps loops that follow each other, each called by the one
 * before, from doubling the work with every loop. */
static kiln_status recall(loop *it, const kn_memory *memory) {
    if (memory->varied.count != it->arguments)
        return KILN_OK;
    for (size_t i = 0; i < it->arguments; i++)
        it->slots.items[i].varies = memory->varied.items[i];
    for (size_t i = 0; i < memory->assigned.count; i++)
        KN_TRY(add_variable(it, memory->assigned.items[i], true));
    return KILN_OK;
}

static kiln_status remember(const loop *it, kn_memory *memory) {
    memory->varied.count = 0;
    for (size_t i = 0; i < it->arguments; i++)
        KN_TRY(KN_PUSH(it->self->arena, &memory->varied, it->slots.items[i].varies));
    memory->assigned = it->variables;
    return KILN_OK;
}

kiln_status kn_run_function(kn_specializer *self, const kn_term *call, const kn_outcome **outcome) {
    loop it = {self, call->name, call};
    kn_memory *memory;
    KN_TRY(kn_memory_of(self, call, &memory));
    KN_TRY(open_loop(&it));
    KN_TRY(recall(&it, memory));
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
    return come_round(it, outcome->variables, next);
}

/* `*results` are the While's, or NULL for a loop that gives nothing. `*rows` is the tuple that a
 * trip gives to be stacked. */
static kiln_status add_loop(loop *it, kn_value *go, kn_term **rows, kn_value *const **results) {
    kn_term *trip;
    kn_values next;
    KN_TRY(open_loop(it));
    do
        KN_TRY(run_body(it, &trip, &next));
    while (!it->is_settled);
    kn_value *next_go;
    *rows = trip->items[2];
    KN_TRY(kn_specializer_read(it->self, trip->items[0], &next_go));
    KN_TRY(kn_gather_tensors(it->self, *rows, false, &next));
    const kn_node *node = NULL;
    if (next.count)
        KN_TRY(add_while(it, go, next_go, &next, &node));
    *results = node ? node->outputs : NULL;
    return KILN_OK;
}

kiln_status kn_specialize_loop(kn_specializer *specializer, const char *name, kn_value *go,
                               const kn_term *body, kn_term *carried, kn_term **result) {
    kn_specializer *self = specializer;
    kn_term *call, *rows, *parts[2];
    KN_TRY(kn_require_no_pending(self));
    KN_TRY(kn_term_map(&(kn_term_mapper){self->arena, read_leaf, self}, carried, &carried));
    KN_TRY(kn_term_partial(self->arena, body, &carried, 1, &call));
    call->captured = call->count - 1;
    kn_enclosure enclosure;
    kn_value *const *results;
    loop it = {self, name, call, &enclosure};
    kn_enclosure_open(self, &enclosure);
    kiln_status status = add_loop(&it, go, &rows, &results);
    kn_enclosure_close(self, &enclosure);
    KN_TRY(status);
    KN_TRY(kn_replace_tensors(self, carried, false, &results, &parts[0]));
    KN_TRY(kn_write_variables(self, &self->current, &it.variables, &results));
    KN_TRY(kn_replace_tensors(self, rows, false, &results, &parts[1]));
    return kn_term_tuple(self->arena, parts, 2, result);
}
