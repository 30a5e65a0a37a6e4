/* Calls: inlined, recursive, or as a Call of the copy for their types and captured values. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "functions/specializer.h"

/* A function, specialized. Its values are the draft's, as they were when its code ran. */
typedef struct kn_copy {
    const kn_term *call;
    const char *scope;
    const struct kn_copy *earlier; /* with the same hash */
    kn_places read, written;       /* variables */
    /* Placeholders or lists: the tensors among its arguments, then the variables that it reads. */
    kn_values parameters;
    kn_term *result;
    kn_values results; /* the variables that it writes, then the tensors of `result` */
    kn_part part;
    const kn_graph *body; /* NULL if it computes nothing */
} kn_copy;

/* Counts what the running function has added to the draft since the last count, and `calls`. */
static kiln_status count_work(kn_specializer *self, size_t calls) {
    if (self->running && self->running->depth > 1)
        self->nested_work += calls + self->draft->nodes.count - self->counted_nodes;
    self->counted_nodes = self->draft->nodes.count;
    KN_REQUIRE(
        self->nested_work <= KN_MAX_INLINED_NODES, KILN_ERROR_UNSUPPORTED,
        "the program expands to more than %d calls and nodes, which is the limit; where both "
        "sides of a branch go on to the rest of the program, make that follow the branch",
        KN_MAX_INLINED_NODES);
    return KILN_OK;
}

kiln_status kn_run_code(kn_specializer *self, kn_running_call *activation, const kn_term *call,
                        const kn_outcome **outcome) {
    const kn_running_call *caller = self->running;
    *activation = (kn_running_call){call, caller, caller ? caller->depth + 1 : 1};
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
    KN_TRY(count_work(self, 0));
    self->running = activation;
    kiln_status status = call->code(self, call->context, call->items, call->count, &result);
    /* What doubles is deep, so a deep call counts for more, and the refusal comes sooner. */
    if (status == KILN_OK)
        status = count_work(self, 1 + (size_t)activation->depth / 4);
    self->running = activation->caller;
    KN_TRY(status);
    return kn_outcome_of(self, result, outcome);
}

static const kn_running_call *find_running(const kn_specializer *self, const kn_term *call) {
    const kn_running_call *running = self->running;
    while (running && !kn_calls_alike(running->call, call, self->types_agree))
        running = running->caller;
    return running;
}

kiln_status kn_call_inline(kn_specializer *self, const kn_term *call, kn_term **result) {
    const kn_outcome *outcome;
    kn_outcome jump = {KN_JUMPS, (kn_term *)call, find_running(self, call), self->current};
    if (jump.target)
        outcome = kn_arena_copy(self->arena, &jump, sizeof jump);
    else
        KN_TRY(kn_run_function(self, call, &outcome));
    return outcome ? kn_conclude(self, outcome, result) : KILN_ERROR_MEMORY;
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
    kn_copy copy = {call, self->scope};
    KN_TRY(kn_gather_arguments(self, call, &copy.parameters));
    size_t mark = self->draft->values.count;
    for (size_t i = 0; i < copy.parameters.count; i++) {
        kn_value **parameter = &copy.parameters.items[i];
        if (!is_fixed_list(*parameter))
            KN_TRY(kn_graph_add_placeholder(self->draft, (*parameter)->name, &(*parameter)->type,
                                            parameter));
    }
    kn_term *general;
    const kn_outcome *outcome;
    kn_enclosure enclosure;
    KN_TRY(kn_replace_arguments(self, call, copy.parameters.items, &general));
    kn_enclosure_open(self, &enclosure);
    kiln_status status = kn_run_function(self, general, &outcome);
    kn_enclosure_close(self, &enclosure);
    KN_TRY(status);
    self->scope = copy.scope;
    *made = NULL;
    if (outcome->kind != KN_RETURNS) {
        memory->jumps_outward = true;
        return KILN_OK;
    }

    copy.read = enclosure.read;
    copy.result = outcome->term;
    KN_TRY(kn_append_values(self->arena, &copy.parameters, &enclosure.placeholders));
    KN_TRY(kn_assigned_compare(self->arena, NULL, outcome->variables, &copy.written));
    KN_TRY(kn_read_variables(self, outcome->variables, &copy.written, &copy.results));
    KN_TRY(kn_gather_tensors(self, copy.result, true, &copy.results));
    KN_TRY(cut_body(self, &copy, mark, memory->copy_count++));
    *made = kn_arena_copy(self->arena, &copy, sizeof copy);
    return *made ? KILN_OK : KILN_ERROR_MEMORY;
}

/* `operands` are the arguments' tensors. */
static kiln_status use_copy(kn_specializer *self, const kn_copy *copy, kn_values operands,
                            kn_term **result) {
    kn_values from = {0}, results = {0};
    KN_TRY(kn_read_variables(self, self->current, &copy->read, &operands));
    KN_TRY(kn_append_values(self->arena, &from, &copy->parameters));
    if (copy->body) {
        kn_values inputs = {0};
        const kn_node *node;
        KN_TRY(kn_substitute(self, &copy->part.inputs, &from, operands.items, &inputs));
        KN_TRY(kn_graph_append(self->draft, copy->call->name, &kn_op_call,
                               &(kn_attrs){.control = {{copy->body}}}, inputs.items,
                               (int)inputs.count, &node));
        KN_TRY(kn_append_values(self->arena, &from, &copy->part.outputs));
        KN_TRY(kn_append_values(self->arena, &operands,
                                &(kn_values){node->outputs, (size_t)node->output_count}));
    }
    KN_TRY(kn_substitute(self, &copy->results, &from, operands.items, &results));
    kn_value *const *next = results.items;
    KN_TRY(kn_write_variables(self, &self->current, &copy->written, &next));
    return kn_replace_tensors(self, copy->result, true, &next, result);
}

static bool takes(const kn_value *wanted, const kn_value *given) {
    if (!wanted->constant)
        return !is_fixed_list(given);
    return given->constant &&
           memcmp(wanted->constant->data, given->constant->data, kn_type_bytes(&given->type)) == 0;
}

static kiln_status check_copy(kn_specializer *self, const kn_copy *copy, const kn_term *call,
                              const kn_values *arguments, bool *fits) {
    *fits = copy->call->copy_key == call->copy_key && strcmp(copy->scope, self->scope) == 0 &&
            kn_calls_alike(copy->call, call, kn_type_equal);
    for (size_t i = 0; *fits && i < arguments->count; i++)
        *fits = takes(copy->parameters.items[i], arguments->items[i]);
    for (size_t i = 0; *fits && i < copy->read.count; i++) {
        kn_value *value;
        KN_TRY(kn_read_variable(self, self->current, copy->read.items[i], &value));
        *fits = kn_type_equal(&copy->parameters.items[arguments->count + i]->type, &value->type);
    }
    return KILN_OK;
}

/* Finds the copy for a call, or makes it as make_copy does. */
static kiln_status copy_for(kn_specializer *self, const kn_term *call, kn_memory *memory,
                            const kn_values *arguments, const kn_copy **copy) {
    uint64_t hash = kn_call_hash(call) ^ kn_hash_string(self->scope);
    for (size_t i = 0; i < arguments->count; i++) {
        const kn_value *list = arguments->items[i];
        for (int64_t k = 0; is_fixed_list(list) && k < list->type.dims[0]; k++)
            hash = hash * 1000003 + (uint64_t)kn_load_int(KILN_INT64, list->constant->data, k);
    }
    char key[48];
    (void)snprintf(key, sizeof key, "%" PRIx64 " %p", hash, call->copy_key);
    for (*copy = kn_map_get(&memory->copies, key); *copy; *copy = (*copy)->earlier) {
        bool fits;
        KN_TRY(check_copy(self, *copy, call, arguments, &fits));
        if (fits)
            return KILN_OK;
    }
    kn_copy *made;
    KN_TRY(make_copy(self, call, memory, &made));
    *copy = made;
    if (!made)
        return KILN_OK;
    made->earlier = kn_map_get(&memory->copies, key);
    const char *kept = kn_arena_strdup(self->arena, key);
    return kept ? kn_map_put(&memory->copies, self->arena, kept, made) : KILN_ERROR_MEMORY;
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
    const kn_copy *copy;
    KN_TRY(kn_gather_arguments(self, call, &operands));
    KN_TRY(copy_for(self, call, memory, &operands, &copy));
    return copy ? use_copy(self, copy, operands, result) : kn_call_inline(self, call, result);
}
