/* The operators that hold a MindIR program together: tuples, monads, branches and assignment. */
#include <inttypes.h>

#include "formats/mindir/reading.h"

static kn_value *give(kn_ms_call *call, kn_term *term) {
    call->result = term;
    return NULL;
}

static bool has_inputs(kn_ms_call *call, size_t count) {
    if (call->count < count)
        KN_SPELL_FAIL(&call->b, KILN_ERROR_FORMAT, "it has %zu inputs, and needs %zu", call->count,
                      count);
    return !call->b.status;
}

/* Not looked at, since it may be the pending result of a recursive call. */
static kn_value *first_input(kn_ms_call *call) {
    return has_inputs(call, 1) ? give(call, call->arguments[0]) : NULL;
}

static kn_value *monad(kn_ms_call *call) {
    return give(call, call->reader->monad);
}

static kn_value *current_value(kn_ms_call *call) {
    return kn_ms_tensor(call, "x");
}

static kn_value *assign(kn_ms_call *call) {
    if (!has_inputs(call, 2))
        return NULL;
    kn_builder *b = &call->b;
    kn_term *target = call->arguments[0];
    if (target->kind != KN_TERM_VARIABLE)
        return KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED,
                             "it changes a tensor in place, and only a Parameter can be assigned");
    kn_value *value = kn_build_cast(b, kn_ms_tensor(call, "value"), target->type.dtype);
    if (call->row->op)
        value = KN_BUILD(b, call->row->op, NULL, kn_ms_read(call, target), value);
    if (!kn_type_equal(&value->type, &target->type))
        value = kn_spell_reshape(b, value, kn_build_ints(b, target->type.dims, target->type.rank));
    if (!b->status)
        kn_ms_keep(call, kn_specializer_assign(call->reader->specializer, target, value));
    return give(call, target);
}

static kn_value *make_tuple(kn_ms_call *call) {
    kn_ms_keep(call,
               kn_term_tuple(&call->reader->arena, call->arguments, call->count, &call->result));
    return NULL;
}

static kn_value *get_item(kn_ms_call *call) {
    if (!has_inputs(call, 2))
        return NULL;
    kn_builder *b = &call->b;
    const kn_term *tuple = call->arguments[0];
    kn_value *index = kn_spell_scalar(b, kn_ms_list(call, "index"));
    int64_t at;
    if (tuple->kind != KN_TERM_TUPLE) {
        kn_value *list = kn_ms_read(call, tuple);
        if (list->type.rank == 1 && kn_spell_knows(index, 0, &at))
            return kn_spell_scalar(b, kn_spell_item(b, list, at));
        return KN_APPLY(b, gather, list, index);
    }
    if (kn_spell_knows(index, 0, &at)) {
        int64_t count = (int64_t)tuple->count;
        if (at < -count || at >= count)
            return KN_SPELL_FAIL(b, KILN_ERROR_FORMAT, "a tuple of %zu has no item %" PRId64,
                                 tuple->count, at);
        return give(call, tuple->items[at < 0 ? at + count : at]);
    }
    kn_value **items = kn_ms_allocate(call, tuple->count, sizeof *items);
    for (size_t i = 0; items && i < tuple->count; i++)
        items[i] = kn_spell_unsqueeze(b, kn_ms_read(call, tuple->items[i]), 0);
    return items ? KN_APPLY(b, gather, kn_build_joined(b, 0, items, (int)tuple->count), index)
                 : NULL;
}

static kn_value *set_item(kn_ms_call *call) {
    const kn_term *tuple = kn_ms_tuple(call, "tuple");
    int64_t at = kn_ms_int(call, "index", 0), count = (int64_t)tuple->count;
    kn_term **items = kn_ms_allocate(call, tuple->count, sizeof *items);
    if (!items || !has_inputs(call, 3))
        return NULL;
    if (at < -count || at >= count)
        return KN_SPELL_FAIL(&call->b, KILN_ERROR_FORMAT, "a tuple of %zu has no item %" PRId64,
                             tuple->count, at);
    for (int64_t i = 0; i < count; i++)
        items[i] = i == at || i == at + count ? call->arguments[2] : tuple->items[i];
    kn_ms_keep(call, kn_term_tuple(&call->reader->arena, items, tuple->count, &call->result));
    return NULL;
}

static kn_value *length(kn_ms_call *call) {
    kn_builder *b = &call->b;
    const kn_term *tuple = kn_ms_term(call, "x");
    if (tuple && tuple->kind == KN_TERM_TUPLE)
        return kn_build_scalar(b, KILN_INT64, (double)tuple->count);
    kn_value *x = kn_ms_tensor(call, "x");
    return kn_spell_scalar(b, kn_spell_size(b, x, 0));
}

static kn_value *join_tuples(kn_ms_call *call) {
    if (!has_inputs(call, 2))
        return NULL;
    const kn_term *left = call->arguments[0], *right = call->arguments[1];
    if (left->kind != KN_TERM_TUPLE || right->kind != KN_TERM_TUPLE)
        return KN_BUILD_JOINED(&call->b, 0, kn_ms_read(call, left), kn_ms_read(call, right));
    size_t count = left->count + right->count;
    kn_term **items = kn_ms_allocate(call, count, sizeof *items);
    for (size_t i = 0; items && i < count; i++)
        items[i] = i < left->count ? left->items[i] : right->items[i - left->count];
    if (items)
        kn_ms_keep(call, kn_term_tuple(&call->reader->arena, items, count, &call->result));
    return NULL;
}

/* A tuple of numbers, such as part of a shape. */
static kn_value *slice_tuple(kn_ms_call *call) {
    return KN_APPLY(&call->b, slice, kn_ms_tensor(call, "x"), kn_ms_list(call, "start"),
                    kn_ms_list(call, "end"), KN_BUILD_INTS(&call->b, 0), kn_ms_list(call, "step"));
}

/* MindSpore asks whether a shape holds -1 or -2, its marks for what it does not know yet. */
static kn_value *contains(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *list = kn_ms_list(call, "tuple"), *wanted = kn_ms_list(call, "x");
    int64_t number, item;
    bool is_known = kn_spell_knows(wanted, 0, &number) && list->type.dims[0] >= 0;
    for (int64_t i = 0; is_known && i < list->type.dims[0]; i++) {
        if (!kn_spell_knows(list, i, &item))
            is_known = number < 0 && list->sizes && list->sizes->at[i] != KN_DIM_UNKNOWN;
        else if (item == number)
            return kn_build_scalar(b, KILN_BOOL, 1);
    }
    if (is_known)
        return kn_build_scalar(b, KILN_BOOL, 0);
    kn_value *hits = kn_build_cast(b, KN_APPLY(b, equal, list, wanted), KILN_INT64);
    return kn_build_cast(b, KN_BUILD(b, &kn_op_reduce_sum, &(kn_attrs){.reduce = {0}}, hits),
                         KILN_BOOL);
}

/* Python's `is`, which programs use with None, True and False. */
static kn_value *is_same(kn_ms_call *call) {
    if (!has_inputs(call, 2))
        return NULL;
    kn_builder *b = &call->b;
    const kn_term *x = call->arguments[0], *y = call->arguments[1];
    kn_value *same = x->kind == KN_TERM_TENSOR && y->kind == KN_TERM_TENSOR &&
                             x->type.dtype == KILN_BOOL && y->type.dtype == KILN_BOOL
                         ? KN_APPLY(b, equal, kn_ms_read(call, x), kn_ms_read(call, y))
                         : kn_build_scalar(b, KILN_BOOL, x == y);
    return call->row->op ? KN_BUILD(b, call->row->op, NULL, same) : same;
}

static kn_value *make_range(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *bounds[] = {kn_build_scalar(b, KILN_INT64, 0), kn_build_scalar(b, KILN_INT64, 0),
                          kn_build_scalar(b, KILN_INT64, 1)};
    for (size_t i = 0; i < call->count && i < 3; i++)
        bounds[call->count == 1 ? 1 : i] =
            kn_build_cast(b, kn_ms_read(call, call->arguments[i]), KILN_INT64);
    return kn_build(b, &kn_op_range, NULL, bounds, 3);
}

static kn_value *partial(kn_ms_call *call) {
    if (has_inputs(call, 1))
        kn_ms_keep(call, kn_term_partial(&call->reader->arena, call->arguments[0],
                                         call->arguments + 1, call->count - 1, &call->result));
    return NULL;
}

/* The arguments are the condition, the two functions, and then the call's own. */
static kiln_status run_switch(kn_specializer *specializer, void *context, kn_term *const *arguments,
                              size_t count, kn_term **result) {
    kn_ms_reader *reader = context;
    kn_value *condition;
    kn_term *branches[2];
    KN_TRY(kn_specializer_read(specializer, arguments[0], &condition));
    for (int i = 0; i < 2; i++)
        KN_TRY(kn_term_partial(&reader->arena, arguments[1 + i], arguments + 3, count - 3,
                               &branches[i]));
    return kn_specialize_if(specializer, "switch", condition, branches[0], branches[1], result);
}

static kiln_status run_constant(kn_specializer *specializer, void *context,
                                kn_term *const *arguments, size_t count, kn_term **result) {
    (void)specializer, (void)context, (void)count;
    *result = arguments[0];
    return KILN_OK;
}

static kiln_status choose(kn_ms_call *call, kn_value *condition, kn_term *one, kn_term *other,
                          kn_term **chosen) {
    kn_arena *arena = &call->reader->arena;
    condition = kn_spell_scalar(&call->b, kn_build_cast(&call->b, condition, KILN_BOOL));
    kn_term *parts[] = {kn_ms_wrap(call, condition), one, other};
    KN_TRY(call->b.status);
    int64_t holds;
    if (kn_spell_knows(condition, 0, &holds)) {
        *chosen = holds ? one : other;
        return KILN_OK;
    }
    if (one->kind == KN_TERM_FUNCTION)
        return kn_term_function(arena, call->b.name, run_switch, call->reader, parts, 3, chosen);
    KN_TRY(kn_term_function(arena, call->b.name, run_constant, NULL, &one, 1, &parts[1]));
    KN_TRY(kn_term_function(arena, call->b.name, run_constant, NULL, &other, 1, &parts[2]));
    return run_switch(call->reader->specializer, call->reader, parts, 3, chosen);
}

static kn_value *switch_of_two(kn_ms_call *call) {
    if (has_inputs(call, 3))
        kn_ms_keep(call, choose(call, kn_ms_tensor(call, "condition"), call->arguments[1],
                                call->arguments[2], &call->result));
    return NULL;
}

/* A search by halves among `functions`, the first of which is number `first`. */
static kn_term *choose_among(kn_ms_call *call, kn_value *index, kn_term *const *functions,
                             size_t first, size_t count) {
    if (count == 1)
        return functions[first];
    size_t middle = first + count / 2;
    kn_term *low = choose_among(call, index, functions, first, count / 2), *chosen = low;
    kn_term *high = choose_among(call, index, functions, middle, count - count / 2);
    kn_value *is_low = kn_build_with(&call->b, &kn_op_less, index, (double)middle);
    kn_ms_keep(call, choose(call, is_low, low, high, &chosen));
    return chosen;
}

static kn_value *switch_of_many(kn_ms_call *call) {
    kn_builder *b = &call->b;
    const kn_term *functions = kn_ms_tuple(call, "functions");
    if (!functions->count)
        return KN_SPELL_FAIL(b, KILN_ERROR_FORMAT, "it has nothing to choose from");
    kn_value *index =
        kn_build_with(b, &kn_op_mod, kn_ms_list(call, "index"), (double)functions->count);
    return give(call, choose_among(call, index, functions->items, 0, functions->count));
}

const kn_ms_operator kn_ms_program_operators[] = {
    {"Load", "x", current_value},
    {"UpdateState", "", monad},
    {"Depend", "", first_input},
    {"Return", "", first_input},
    {"TensorMove", "x", current_value},
    {"Clone", "x", current_value},
    {"Identity", "", first_input},
    {"identity", "", first_input},
    {"Contiguous", "", first_input},
    {"StopGradient", "", first_input},
    {"stop_gradient", "", first_input},
    {"mutable", "", first_input},
    {"Print", "", monad},
    {"Assign", "x value", assign, NULL, true},
    {"AssignAdd", "x value", assign, &kn_op_add, true},
    {"AssignSub", "x value", assign, &kn_op_sub, true},

    {"MakeTuple", "", make_tuple},
    {"make_tuple", "", make_tuple},
    {"RealMakeTuple", "", make_tuple},
    {"MakeList", "", make_tuple},
    {"make_list", "", make_tuple},
    {"TupleGetItem", "tuple index", get_item},
    {"tuple_getitem", "tuple index", get_item},
    {"RealTupleGetItem", "tuple index", get_item},
    {"ListGetItem", "tuple index", get_item},
    {"list_getitem", "tuple index", get_item},
    {"tuple_setitem", "tuple index", set_item},
    {"list_setitem", "tuple index", set_item},
    {"ListToTuple", "", first_input},
    {"TupleToList", "", first_input},
    {"TensorToTuple", "x", current_value},
    {"TensorToList", "x", current_value},
    {"sequence_len", "x", length},
    {"SequenceAdd", "", join_tuples},
    {"SequenceSlice", "x start end step", slice_tuple},
    {"InSequence", "x tuple", contains},
    {"is_", "", is_same},
    {"is_not", "", is_same, &kn_op_not},
    {"make_range", "", make_range},

    {"Partial", "", partial},
    {"Switch", "condition", switch_of_two},
    {"switch_layer", "index functions", switch_of_many},
    {"SwitchLayer", "index functions", switch_of_many},
    {0},
};
