/* Parameters that can be assigned, and reading them. */
#include "nn/eager_control.h"

static kiln_status starting_tensor(kiln_net *net, const char *path, kiln_tensor **tensor) {
    kn_binder *binder = &net->binder;
    if (!binder->has_checkpoint || !kn_checkpoint_find(&binder->checkpoint, path))
        return KILN_OK;
    kiln_tensor *stored;
    KN_TRY(kn_binder_take(binder, &(kn_weight){path, (*tensor)->type}, &stored));
    *tensor = stored ? stored : *tensor;
    return KILN_OK;
}

static kiln_status add_eager(kiln_net *net, const char *path, const kiln_tensor *initial,
                             kiln_value **parameter) {
    kiln_value draft = {KN_TERM_VARIABLE, net, path, initial->type,
                        .variable = net->assigned.count};
    *parameter = kn_arena_copy(&net->arena, &draft, sizeof draft);
    if (!*parameter)
        return KILN_ERROR_MEMORY;
    KN_TRY(KN_PUSH(&net->arena, &net->assigned, NULL));
    return kn_tensor_from(&initial->type, initial->data, &net->assigned.items[draft.variable]);
}

static kiln_status find_or_add(kiln_net *net, const char *name, kiln_tensor *initial,
                               kiln_value **parameter) {
    KN_REQUIRE(name && *name && initial, KILN_ERROR_ARGUMENT,
               "a parameter needs a name and an initial value");
    const char *path = kn_net_path(net, name);
    if (!path)
        return KILN_ERROR_MEMORY;
    *parameter = kn_map_get(&net->parameters, path);
    if (*parameter) {
        KN_REQUIRE(kn_type_equal(&(*parameter)->type, &initial->type), KILN_ERROR_TYPE,
                   "parameter '%s' is declared as %s and as %s", path,
                   kn_type_text(&(*parameter)->type, NULL).text,
                   kn_type_text(&initial->type, NULL).text);
        return KILN_OK;
    }
    KN_REQUIRE(!kn_map_get(&net->weights, path), KILN_ERROR_WEIGHTS,
               "'%s' is a layer's weight already; to assign it, declare the parameter first", path);
    path = kn_arena_strdup(&net->arena, path);
    KN_TRY(path ? starting_tensor(net, path, &initial) : KILN_ERROR_MEMORY);
    kn_specializer *specializer;
    if (net->eager) {
        KN_TRY(add_eager(net, path, initial, parameter));
    } else {
        KN_TRY(kn_net_specializer(net, &specializer));
        KN_TRY(kn_specializer_variable(specializer, path, initial, parameter));
    }
    return kn_map_put(&net->parameters, &net->arena, path, *parameter);
}

kiln_value *kiln_parameter(kiln_net *net, const char *name, kiln_tensor *initial) {
    kiln_value *parameter;
    if (!kn_net_is_sound(net))
        return NULL;
    return kn_net_yield(net, find_or_add(net, name, initial, &parameter), &parameter);
}

kiln_status kn_net_load(kiln_net *net, kiln_value *value, kiln_value **loaded) {
    *loaded = value;
    if (value->kind == KN_TERM_PENDING)
        return kn_fail_not_tail_call(value->items[0], kn_net_symbols(net));
    KN_REQUIRE(value->kind == KN_TERM_TENSOR || value->kind == KN_TERM_VARIABLE, KILN_ERROR_TYPE,
               "%s is used where a tensor is needed",
               kn_term_text(value, kn_net_symbols(net)).text);
    if (value->kind == KN_TERM_TENSOR)
        return KILN_OK;
    if (net->eager)
        return kn_net_hold(net, net->assigned.items[value->variable], loaded);
    kn_value *current;
    KN_TRY(kn_specializer_read(net->specializer, value, &current));
    KN_TRY(kn_term_tensor(net->values, current, loaded));
    (*loaded)->net = net;
    return KILN_OK;
}

static kiln_status harden(kn_term_mapper *mapper, kiln_value **value) {
    if (!(*value)->is_literal)
        return KILN_OK;
    *value = kn_arena_copy(mapper->arena, *value, sizeof **value);
    if (!*value)
        return KILN_ERROR_MEMORY;
    (*value)->is_literal = false;
    return KILN_OK;
}

static kiln_status load_and_harden(kn_term_mapper *mapper, kiln_value **value) {
    KN_TRY(kn_net_load(mapper->context, *value, value));
    return harden(mapper, value);
}

kiln_status kn_net_settle(kiln_net *net, kiln_value *value, bool loads, kiln_value **settled) {
    kn_term_mapper mapper = {net->values, loads ? load_and_harden : harden, net};
    return kn_term_map(&mapper, value, settled);
}

kiln_value *kiln_load(kiln_value *parameter) {
    kiln_net *net = kiln_value_net(parameter);
    kiln_value *loaded;
    if (!kn_net_is_sound(net))
        return NULL;
    return kn_net_yield(net, kn_net_load(net, parameter, &loaded), &loaded);
}

/* The parameter gets a copy, because the tensor may be one that the caller goes on to change. */
static kiln_status assign_eagerly(kiln_net *net, const kiln_value *parameter,
                                  const kiln_value *value) {
    KN_TRY(kn_eager_require_no_pending(net));
    KN_REQUIRE(kn_type_equal(&parameter->type, &value->type), KILN_ERROR_TYPE,
               "parameter '%s' is %s, and is assigned %s", parameter->name,
               kn_type_text(&parameter->type, NULL).text, kn_type_text(&value->type, NULL).text);
    kiln_tensor *copy, **held = &net->assigned.items[parameter->variable];
    if (!value->tensor) /* it comes from a missing weight */
        return kn_binder_check(&net->binder, true);
    KN_TRY(kn_tensor_from(&value->type, value->tensor->data, &copy));
    kiln_tensor_release(*held);
    *held = copy;
    return KILN_OK;
}

static kiln_status assign(kiln_net *net, kiln_value *parameter, kiln_value *value,
                          kiln_value **result) {
    KN_REQUIRE(parameter && value && value->net == net, KILN_ERROR_ARGUMENT,
               "kiln_assign takes a parameter and a value of the same net");
    KN_REQUIRE(parameter->kind == KN_TERM_VARIABLE, KILN_ERROR_TYPE,
               "only a parameter can be assigned, and not %s",
               kn_term_text(parameter, kn_net_symbols(net)).text);
    KN_TRY(kn_net_load(net, value, &value));
    if (value->is_literal) {
        kiln_value *pair[2] = {value};
        KN_TRY(kn_net_load(net, parameter, &pair[1]));
        KN_TRY(kn_net_promote(net, &kn_op_add, pair, 2));
        value = pair[0];
    }
    KN_TRY(net->eager ? assign_eagerly(net, parameter, value)
                      : kn_specializer_assign(net->specializer, parameter, value->recorded));
    return kn_net_settle(net, value, true, result);
}

kiln_value *kiln_assign(kiln_value *parameter, kiln_value *value) {
    kiln_net *net = kiln_value_net(parameter ? parameter : value);
    kiln_value *result;
    if (!kn_net_is_sound(net))
        return NULL;
    return kn_net_yield(net, assign(net, parameter, value, &result), &result);
}
