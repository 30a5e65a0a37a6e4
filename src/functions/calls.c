/* Calls: inlined, recursive, or as a Call of the copy for their types and captured values. */
#include <string.h>

#include "functions/specializer.h"

/* A function, specialized. Its values are the draft's, as they were when its code ran. */
typedef struct kn_copy {
    const kn_term *call;
    const char *scope;
    size_t variable_count;
    kn_values
        parameters; /* placeholders or lists: the tensors among its arguments, then the variables */
    kn_term *result;
    kn_values results; /* the variables after it, then the tensors of `result` */
    kn_part part;
    const kn_graph *body; /* NULL if it computes nothing */
} kn_copy;

kiln_status kn_run_code(kn_specializer *self, kn_activation *activation, const kn_term *call,
                        const kn_outcome **outcome) {
    const kn_activation *caller = self->running;
    *activation = (kn_activation){call, caller, caller ? caller->depth + 1 : 1};
    if (activation->depth > KN_MAX_CALL_DEPTH) {
        const kn_term *first = NULL, *second = call;
        for (; caller; caller = caller->caller) {
            if (caller->call->code == call->code && caller->call->context == call->context) {
                second = first ? first : second;
                first = caller->call;
            }
        }
        return kn_fail_too_deep(second, first, &self->draft->symbols);
    }
    kn_term *result;
    self->running = activation;
    kiln_status status = call->code(self, call->context, call->items, call->count, &result);
    self->running = activation->caller;
    KN_TRY(status);
    return kn_outcome_of(self, result, outcome);
}

static const kn_activation *find_running(const kn_specializer *self, const kn_term *call) {
    const kn_activation *running = self->running;
    while (running && !kn_calls_alike(running->call, call, self->types_agree))
        running = running->caller;
    return running;
}

kiln_status kn_call_inline(kn_specializer *self, const kn_term *call, kn_term **result) {
    const kn_outcome *outcome;
    kn_outcome jump = {KN_JUMPS, (kn_term *)call, find_running(self, call)};
    if (jump.target) {
        KN_TRY(kn_save_variables(self, &jump.variables));
        outcome = kn_arena_copy(self->arena, &jump, sizeof jump);
    } else {
        KN_TRY(kn_run_function(self, call, &outcome));
    }
    return outcome ? kn_conclude(self, outcome, result) : KILN_ERROR_MEMORY;
}

/* The tensors among the arguments, then the variables. */
static kiln_status gather_operands(kn_specializer *self, const kn_term *call, kn_values *operands) {
    KN_TRY(kn_gather_arguments(self, call, operands));
    for (size_t i = 0; i < self->current.count; i++)
        KN_TRY(KN_PUSH(self->arena, operands, self->current.items[i]));
    return KILN_OK;
}

static kiln_status cut_body(kn_specializer *self, kn_copy *copy, size_t mark, size_t number) {
    for (size_t i = 0; i < copy->results.count; i++) {
        kn_value *result = copy->results.items[i];
        if (result->producer && result->id >= mark)
            KN_TRY(KN_PUSH(self->arena, &copy->part.outputs, result));
    }
    if (!copy->part.outputs.count)
        return KILN_OK;
    const char *name = number ? kn_arena_printf(self->arena, "%s_%zu", copy->call->name, number)
                              : copy->call->name;
    KN_TRY(kn_slice(self, mark, &copy->part));
    return name ? kn_slice_body(self, name, &copy->part, &copy->body) : KILN_ERROR_MEMORY;
}

/* Axes and shapes decide the types of results, so a copy keeps them as constants. */
static bool is_fixed_list(const kn_value *value) {
    return value->constant && value->type.dtype == KILN_INT64 && value->type.rank == 1 &&
           value->type.dims[0] <= KN_MAX_RANK;
}

/* Gives NULL for a function that has to be inlined. */
static kiln_status make_copy(kn_specializer *self, const kn_term *call, kn_memory *memory,
                             kn_copy **made) {
    kn_copy copy = {call, self->scope, self->variables.count};
    kn_values before;
    KN_TRY(kn_save_variables(self, &before));
    KN_TRY(gather_operands(self, call, &copy.parameters));
    size_t mark = self->draft->values.count, arguments = copy.parameters.count - before.count;
    for (size_t i = 0; i < copy.parameters.count; i++) {
        kn_value **parameter = &copy.parameters.items[i];
        if (i < arguments && is_fixed_list(*parameter))
            continue;
        KN_TRY(kn_graph_add_placeholder(self->draft, (*parameter)->name, &(*parameter)->type,
                                        parameter));
        if (i >= arguments)
            self->current.items[i - arguments] = *parameter;
    }
    kn_term *general;
    const kn_outcome *outcome;
    KN_TRY(kn_replace_arguments(self, call, copy.parameters.items, &general));
    KN_TRY(kn_run_function(self, general, &outcome));
    kn_restore_variables(self, &before);
    self->scope = copy.scope;
    *made = NULL;
    if (outcome->kind != KN_RETURNS) {
        memory->jumps_outward = true;
        return KILN_OK;
    }
    if (self->variables.count != before.count) /* the new ones had no placeholder */
        return make_copy(self, call, memory, made);

    copy.result = outcome->term;
    for (size_t i = 0; i < before.count; i++)
        KN_TRY(KN_PUSH(self->arena, &copy.results, outcome->variables.items[i]));
    KN_TRY(kn_gather_tensors(self, copy.result, true, &copy.results));
    KN_TRY(cut_body(self, &copy, mark, memory->copies.count));
    *made = kn_arena_copy(self->arena, &copy, sizeof copy);
    return *made ? KN_PUSH(self->arena, &memory->copies, *made) : KILN_ERROR_MEMORY;
}

static void map_all(kn_specializer *self, const kn_values *from, kn_value *const *to) {
    for (size_t i = 0; i < from->count; i++)
        self->map[from->items[i]->id] = to ? to[i] : NULL;
}

static kiln_status translate(kn_specializer *self, const kn_values *from, kn_values *to) {
    for (size_t i = 0; i < from->count; i++) {
        kn_value *mapped = self->map[from->items[i]->id];
        KN_TRY(KN_PUSH(self->arena, to, mapped ? mapped : from->items[i]));
    }
    return KILN_OK;
}

static kiln_status add_call(kn_specializer *self, const kn_copy *copy, kn_values *results) {
    if (copy->body) {
        kn_values inputs = {0};
        const kn_node *node;
        KN_TRY(translate(self, &copy->part.inputs, &inputs));
        KN_TRY(kn_graph_append(self->draft, copy->call->name, &kn_op_call,
                               &(kn_attrs){.control = {{copy->body}}}, inputs.items,
                               (int)inputs.count, &node));
        map_all(self, &copy->part.outputs, node->outputs);
    }
    return translate(self, &copy->results, results);
}

static kiln_status use_copy(kn_specializer *self, const kn_copy *copy, const kn_values *operands,
                            kn_term **result) {
    kn_values results = {0};
    KN_TRY(kn_grow_map(self));
    map_all(self, &copy->parameters, operands->items);
    kiln_status status = add_call(self, copy, &results);
    map_all(self, &copy->parameters, NULL);
    map_all(self, &copy->part.outputs, NULL);
    KN_TRY(status);
    kn_value *const *next = results.items;
    for (size_t i = 0; next && i < copy->variable_count; i++)
        self->current.items[i] = *next++;
    return kn_replace_tensors(self, copy->result, true, &next, result);
}

static bool takes(const kn_copy *copy, const kn_values *operands) {
    bool fits = copy->parameters.count == operands->count;
    for (size_t i = 0; fits && i < operands->count; i++) {
        const kn_value *wanted = copy->parameters.items[i], *given = operands->items[i];
        fits = kn_type_equal(&wanted->type, &given->type);
        if (fits && wanted->constant)
            fits = given->constant && memcmp(wanted->constant->data, given->constant->data,
                                             kn_type_bytes(&given->type)) == 0;
        else if (i + copy->variable_count < operands->count)
            fits = fits && !is_fixed_list(given);
    }
    return fits;
}

static kn_copy *find_copy(const kn_specializer *self, const kn_memory *memory, const kn_term *call,
                          const kn_values *operands) {
    for (size_t i = memory->copies.count; i-- > 0;) {
        kn_copy *copy = memory->copies.items[i];
        if (copy->call->copy_key == call->copy_key && strcmp(copy->scope, self->scope) == 0 &&
            kn_calls_alike(copy->call, call, kn_type_equal) && takes(copy, operands))
            return copy;
    }
    return NULL;
}

kiln_status kn_specialize_call(kn_specializer *specializer, const kn_term *function,
                               kn_term *const *arguments, size_t count, kn_term **result) {
    kn_specializer *self = specializer;
    kn_term *call;
    kn_memory *memory;
    KN_TRY(kn_require_no_pending(self));
    KN_TRY(kn_term_partial(self->arena, function, arguments, count, &call));
    KN_TRY(kn_memory_of(self, call, &memory));
    if (!call->copy_key || memory->jumps_outward || find_running(self, call))
        return kn_call_inline(self, call, result);
    kn_values operands = {0};
    KN_TRY(gather_operands(self, call, &operands));
    kn_copy *copy = find_copy(self, memory, call, &operands);
    if (!copy) {
        KN_TRY(make_copy(self, call, memory, &copy));
        operands.count = 0; /* it may have added variables */
        KN_TRY(gather_operands(self, call, &operands));
    }
    return copy ? use_copy(self, copy, &operands, result) : kn_call_inline(self, call, result);
}
