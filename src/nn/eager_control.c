#include "nn/eager_control.h"

#include "graph/control.h"

typedef struct kn_eager_call {
    kiln_value *call; /* the function, with all its arguments bound */
    struct kn_eager_call *caller;
    int depth;
} activation;

kiln_status kn_eager_require_no_pending(const kiln_net *net) {
    return net->pending ? kn_fail_not_tail_call(net->pending->items[0], NULL) : KILN_OK;
}

/* A copy in `arena` that needs nothing of the original. What a compiled graph would only know at
 * run time `varies`, and so stops being a constant. */
static kiln_status carry(kn_arena *arena, const kiln_value *value, bool varies, kiln_value **copy) {
    kiln_value *made = *copy = kn_arena_copy(arena, value, sizeof *value);
    kiln_value **items = kn_arena_alloc(arena, value->count, sizeof *items);
    if (!made || !items)
        return KILN_ERROR_MEMORY;
    made->items = items;
    for (size_t i = 0; i < value->count; i++)
        KN_TRY(carry(arena, value->items[i], varies && value->kind == KN_TERM_TUPLE, &items[i]));
    if (value->kind == KN_TERM_FUNCTION) {
        made->name = kn_arena_strdup(arena, value->name);
        return made->name ? KILN_OK : KILN_ERROR_MEMORY;
    }
    if (!value->tensor)
        return KILN_OK;
    if (varies && value->is_constant) {
        made->is_constant = false;
        KN_TRY(kn_tensor_aligned(value->tensor, &made->tensor));
    } else {
        kiln_tensor_retain(made->tensor);
    }
    return kn_tensor_give(arena, made->tensor);
}

/* Frees a trip's arena but for `*value`, unless the net has been cancelled. */
static kiln_status next_trip(kiln_net *net, kn_arena *trip, bool varies, kiln_value **value) {
    KN_REQUIRE(!atomic_load(&net->is_cancelled), KILN_ERROR_CANCELLED, "the run was cancelled");
    kn_arena next = {0};
    kiln_status status = carry(&next, *value, varies, value);
    kn_arena_free(trip);
    *trip = next;
    return status;
}

static kiln_status fail_too_deep(const activation *self) {
    const kiln_value *first = NULL, *second = self->call;
    for (const activation *caller = self->caller; caller; caller = caller->caller) {
        if (caller->call->context == self->call->context) {
            second = first ? first : second;
            first = caller->call;
        }
    }
    return kn_fail_too_deep(second, first, NULL);
}

/* A pending term's `context` is the activation that is to go round again. */
static kiln_status run_trips(kiln_net *net, activation *self, kn_arena *trip, kiln_value **result) {
    for (;;) {
        const kiln_value *call = self->call;
        KN_TRY(call->code(NULL, call->context, call->items, call->count, result));
        if (net->pending && *result != net->pending)
            KN_TRY(kn_eager_require_no_pending(net));
        if ((*result)->kind != KN_TERM_PENDING || (*result)->context != self)
            return KILN_OK;
        net->pending = NULL;
        self->call = (*result)->items[0];
        KN_TRY(next_trip(net, trip, false, &self->call));
    }
}

static kiln_status jump(kiln_net *net, activation *target, kiln_value *call, kiln_value **result) {
    kiln_value pending = {KN_TERM_PENDING, net, .count = 1, .context = target,
                          .items = kn_arena_copy(net->values, &call, sizeof call)};
    net->pending = *result = kn_arena_copy(net->values, &pending, sizeof pending);
    return pending.items && *result ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status call_with(kiln_net *net, const kiln_value *function,
                             kiln_value *const *arguments, size_t count, bool varies,
                             kiln_value **result) {
    activation self = {NULL, net->running, net->running ? net->running->depth + 1 : 1};
    KN_TRY(kn_eager_require_no_pending(net));
    KN_TRY(kn_term_partial(net->values, function, arguments, count, &self.call));
    for (activation *running = net->running; running; running = running->caller)
        if (kn_calls_alike(running->call, self.call, kn_type_equal))
            return jump(net, running, self.call, result);
    if (self.depth > KN_MAX_CALL_DEPTH)
        return fail_too_deep(&self);

    kn_arena trip = {0}, *outer = net->values;
    net->values = &trip;
    net->running = &self;
    kiln_status status = run_trips(net, &self, &trip, result);
    net->running = self.caller;
    net->values = outer;
    if (status == KILN_OK)
        status = carry(outer, *result, varies, result);
    net->pending = status == KILN_OK && (*result)->kind == KN_TERM_PENDING ? *result : NULL;
    kn_arena_free(&trip);
    return status;
}

kiln_status kn_eager_call(kiln_net *net, const kiln_value *function, kiln_value *const *arguments,
                          size_t count, kiln_value **result) {
    return call_with(net, function, arguments, count, false, result);
}

static kiln_status decide(kiln_net *net, kiln_value *condition, bool *holds) {
    KN_TRY(kn_net_load(net, condition, &condition));
    KN_TRY(kn_require_condition(&condition->type, NULL));
    if (!condition->tensor) /* it comes from a missing weight */
        return kn_binder_check(&net->binder, true);
    *holds = kn_load_int(KILN_BOOL, condition->tensor->data, 0);
    return KILN_OK;
}

kiln_status kn_eager_if(kiln_net *net, const char *name, kiln_value *condition,
                        kiln_value *const sides[2], kiln_value **result) {
    bool holds = false;
    KN_TRY_IN(decide(net, condition, &holds), KN_NODE_FORMAT, name, kn_op_if.name);
    return call_with(net, sides[!holds], NULL, 0, !condition->is_constant, result);
}

static kiln_status run_loop(kiln_net *net, const char *name, const kiln_value *condition,
                            const kiln_value *body, kn_arena *trip, kiln_value **value) {
    for (;;) {
        kiln_value *verdict, *next;
        bool holds = false;
        KN_TRY(next_trip(net, trip, true, value));
        KN_TRY(kn_eager_call(net, condition, value, 1, &verdict));
        KN_TRY_IN(decide(net, verdict, &holds), KN_NODE_FORMAT, name, kn_op_while.name);
        if (!holds)
            return KILN_OK;
        KN_TRY(kn_eager_call(net, body, value, 1, &next));
        KN_TRY(kn_eager_require_no_pending(net));
        KN_REQUIRE(kn_terms_alike(*value, next, kn_type_equal), KILN_ERROR_TYPE,
                   KN_NODE_FORMAT ": a value enters the loop as %s and comes round as %s", name,
                   kn_op_while.name, kn_term_text(*value, NULL).text,
                   kn_term_text(next, NULL).text);
        *value = next;
    }
}

kiln_status kn_eager_while(kiln_net *net, const char *name, const kiln_value *condition,
                           const kiln_value *body, kiln_value *value, kiln_value **result) {
    kn_arena trip = {0}, *outer = net->values;
    net->values = &trip;
    kiln_status status = run_loop(net, name, condition, body, &trip, &value);
    net->values = outer;
    net->pending = NULL;
    if (status == KILN_OK)
        status = carry(outer, value, true, result);
    kn_arena_free(&trip);
    return status;
}
