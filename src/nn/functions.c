/* Tuples, functions, branches and loops: the checks that both kinds of net share. A recording net
 * then goes to the specializer, and an eager one to eager_control.c. */
#include <stdio.h>

#include "graph/control.h"
#include "nn/eager_control.h"

kiln_value *kiln_tuple(kiln_net *net, kiln_value *const *items, size_t count) {
    kiln_value *tuple;
    if (!kn_net_is_sound(net) ||
        !kn_net_keep(net, kn_net_check_values(net, "kiln_tuple", items, count)))
        return NULL;
    return kn_net_yield(net, kn_term_tuple(net->values, items, count, &tuple), &tuple);
}

static kiln_status take_item(const kiln_value *tuple, size_t index, kiln_value **item) {
    const kn_symbols *symbols = kn_net_symbols(tuple->net);
    if (tuple->kind == KN_TERM_PENDING)
        return kn_fail_not_tail_call(tuple->items[0], symbols);
    KN_REQUIRE(tuple->kind == KN_TERM_TUPLE && index < tuple->count, KILN_ERROR_TYPE,
               "%s has no item %zu", kn_term_text(tuple, symbols).text, index);
    *item = tuple->items[index];
    return KILN_OK;
}

kiln_value *kiln_item(kiln_value *tuple, size_t index) {
    kiln_net *net = kiln_value_net(tuple);
    kiln_value *item;
    return kn_net_is_sound(net) ? kn_net_yield(net, take_item(tuple, index, &item), &item) : NULL;
}

int64_t kiln_value_count(const kiln_value *value) {
    return value && value->kind == KN_TERM_TUPLE ? (int64_t)value->count : -1;
}

kiln_dtype kiln_value_dtype(const kiln_value *value) {
    return value ? value->type.dtype : KILN_DTYPE_NONE;
}

int kiln_value_rank(const kiln_value *value) {
    return kiln_value_dtype(value) ? value->type.rank : -1;
}

/* The user's code and context. A net has one for each pair, so that its address tells whether two
 * functions run the same code. */
typedef struct binding {
    kiln_net *net;
    kiln_code *code;
    void *context;
} binding;

static kiln_status run_binding(kn_specializer *specializer, void *context,
                               kiln_value *const *arguments, size_t count, kiln_value **result) {
    (void)specializer;
    const binding *self = context;
    kiln_net *net = self->net;
    for (size_t i = 0; i < count; i++)
        arguments[i]->net = net;
    const char *scope = kn_net_scope(net);
    net->open_calls++;
    kiln_value *given = self->code(net, self->context, arguments, count);
    net->open_calls--;
    bool is_balanced = kn_net_scope(net) == scope;
    if (!is_balanced) /* the net fails, and its scopes may be about to be freed */
        net->scopes.count = 0;
    KN_TRY(kiln_net_status(net));
    KN_REQUIRE(given && given->net == net, KILN_ERROR_ARGUMENT, "a function's code gave %s",
               given ? "a value of another net" : "NULL");
    KN_REQUIRE(is_balanced, KILN_ERROR_ARGUMENT,
               "a function's code must leave the scopes that it enters, and no others");
    return kn_net_settle(net, given, true, result);
}

static kiln_status bind(kiln_net *net, kiln_code *code, void *context, binding **bound) {
    char key[48];
    (void)snprintf(key, sizeof key, "%zx %p", (size_t)code, context);
    *bound = kn_map_get(&net->bindings, key);
    if (*bound)
        return KILN_OK;
    const char *kept = kn_arena_strdup(&net->clearable, key);
    *bound = kn_arena_copy(&net->clearable, &(binding){net, code, context}, sizeof **bound);
    return kept && *bound ? kn_map_put(&net->bindings, &net->clearable, kept, *bound)
                          : KILN_ERROR_MEMORY;
}

static kiln_status make_function(kiln_net *net, const char *name, kiln_code *code, void *context,
                                 kiln_value *const *captured, size_t count, kiln_value **function) {
    KN_REQUIRE(name && *name && code, KILN_ERROR_ARGUMENT, "a function needs a name and code");
    KN_TRY(kn_net_check_values(net, "kiln_function", captured, count));
    binding *bound;
    KN_TRY(bind(net, code, context, &bound));
    KN_TRY(kn_term_function(net->values, name, run_binding, bound, captured, count, function));
    /* A context's address may be used again for other contents, so only closures without one share
     * copies with each other. */
    (*function)->copy_key = context ? (void *)*function : bound;
    return KILN_OK;
}

kiln_value *kiln_function(kiln_net *net, const char *name, kiln_code *code, void *context,
                          kiln_value *const *captured, size_t count) {
    kiln_value *function;
    if (!kn_net_is_sound(net))
        return NULL;
    return kn_net_yield(net, make_function(net, name, code, context, captured, count, &function),
                        &function);
}

static kiln_status bind_arguments(kiln_net *net, const kiln_value *function,
                                  kiln_value *const *arguments, size_t count, kiln_value **call) {
    KN_TRY(kn_net_check_values(net, "a call", arguments, count));
    KN_TRY(kn_term_tuple(net->values, arguments, count, call));
    KN_TRY(kn_net_settle(net, *call, false, call));
    return kn_term_partial(net->values, function, (*call)->items, count, call);
}

kiln_value *kiln_partial(kiln_value *function, kiln_value *const *arguments, size_t count) {
    kiln_net *net = kiln_value_net(function);
    kiln_value *call;
    if (!kn_net_is_sound(net))
        return NULL;
    return kn_net_yield(net, bind_arguments(net, function, arguments, count, &call), &call);
}

static kiln_status call_bound(kiln_net *net, const kiln_value *call, kiln_value **result) {
    if (net->eager)
        return kn_eager_call(net, call, NULL, 0, result);
    kn_specializer *specializer;
    KN_TRY(kn_net_specializer(net, &specializer));
    return kn_specialize_call(specializer, call, NULL, 0, result);
}

kiln_value *kiln_call(kiln_value *function, kiln_value *const *arguments, size_t count) {
    kiln_value *result, *call = kiln_partial(function, arguments, count);
    return call ? kn_net_yield(call->net, call_bound(call->net, call, &result), &result) : NULL;
}

static kiln_status require_functions(const kiln_net *net, const char *user,
                                     kiln_value *const functions[2]) {
    for (int i = 0; i < 2; i++)
        KN_REQUIRE(functions[i]->kind == KN_TERM_FUNCTION, KILN_ERROR_TYPE,
                   "%s takes functions, and is given %s", user,
                   kn_term_text(functions[i], kn_net_symbols(net)).text);
    return KILN_OK;
}

/* `operands` are kiln_if's. */
static kiln_status branch(kiln_net *net, kiln_value *const operands[3], kiln_value **result) {
    const char *name;
    kiln_value *condition;
    kn_specializer *specializer;
    KN_TRY(kn_net_check_values(net, "kiln_if", operands, 3));
    KN_TRY(require_functions(net, "kiln_if", operands + 1));
    KN_TRY(kn_net_name_node(net, "if", &name));
    KN_TRY_IN(kn_net_load(net, operands[0], &condition), KN_NODE_FORMAT, name, kn_op_if.name);
    if (net->eager)
        return kn_eager_if(net, name, condition, operands + 1, result);
    KN_TRY(kn_net_specializer(net, &specializer));
    return kn_specialize_if(specializer, name, condition->recorded, operands[1], operands[2],
                            result);
}

static kiln_net *net_of_any(kiln_value *const operands[3]) {
    return kiln_value_net(operands[0] ? operands[0] : operands[1] ? operands[1] : operands[2]);
}

kiln_value *kiln_if(kiln_value *condition, kiln_value *then_function, kiln_value *else_function) {
    kiln_value *result, *operands[] = {condition, then_function, else_function};
    kiln_net *net = net_of_any(operands);
    return kn_net_is_sound(net) ? kn_net_yield(net, branch(net, operands, &result), &result) : NULL;
}

/* A loop's condition and body are part of it, and not calls of copies. */
static kiln_status call_in_place(kn_specializer *specializer, const kiln_value *function,
                                 kiln_value *argument, kiln_value **result) {
    kiln_value inlined = *function;
    inlined.copy_key = NULL;
    return kn_specialize_call(specializer, &inlined, &argument, 1, result);
}

/* `arguments` are the condition, the body and the value. */
static kiln_status run_trip(kn_specializer *specializer, void *context,
                            kiln_value *const *arguments, size_t count, kiln_value **result) {
    (void)count;
    kiln_net *net = context;
    kiln_value *parts[3];
    KN_TRY(call_in_place(specializer, arguments[1], arguments[2], &parts[1]));
    /* Given other types, the condition might fail before the loop can say that they differ. */
    bool keeps_types = kn_terms_alike(arguments[2], parts[1], kn_types_may_be_equal);
    KN_TRY(
        call_in_place(specializer, arguments[0], keeps_types ? parts[1] : arguments[2], &parts[0]));
    KN_TRY(kn_term_tuple(net->values, NULL, 0, &parts[2]));
    return kn_term_tuple(net->values, parts, 3, result);
}

/* `operands` are kiln_while's. */
static kiln_status loop(kiln_net *net, kiln_value *const operands[3], kiln_value **result) {
    const char *name;
    kiln_value *value, *go, *trip;
    kn_specializer *specializer;
    KN_TRY(kn_net_check_values(net, "kiln_while", operands, 3));
    KN_TRY(require_functions(net, "kiln_while", operands));
    KN_TRY(kn_net_name_node(net, "while", &name));
    KN_TRY(kn_net_settle(net, operands[2], true, &value));
    if (net->eager)
        return kn_eager_while(net, name, operands[0], operands[1], value, result);
    KN_TRY(kn_net_specializer(net, &specializer));
    KN_TRY(call_in_place(specializer, operands[0], value, &go));
    KN_TRY_IN(kn_net_load(net, go, &go), KN_NODE_FORMAT, name, kn_op_while.name);
    KN_TRY(kn_term_function(net->values, name, run_trip, net, operands, 2, &trip));
    KN_TRY(kn_specialize_loop(specializer, name, go->recorded, trip, value, result));
    *result = (*result)->items[0];
    return KILN_OK;
}

kiln_value *kiln_while(kiln_value *condition, kiln_value *body, kiln_value *value) {
    kiln_value *result, *operands[] = {condition, body, value};
    kiln_net *net = net_of_any(operands);
    return kn_net_is_sound(net) ? kn_net_yield(net, loop(net, operands, &result), &result) : NULL;
}
