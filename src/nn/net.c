#include "nn/net.h"

#include <stdarg.h>
#include <string.h>

#include "base/memory.h"
#include "nn/device.h"

const kn_conventions kn_torch_conventions = {
    .weight = "weight",
    .bias = "bias",
    .scale = "weight",
    .shift = "bias",
    .mean = "running_mean",
    .variance = "running_var",
    .counter = "num_batches_tracked",
    .slope = "weight",
};

const kn_conventions kn_mindspore_conventions = {KN_MINDSPORE_LEAVES};

const kn_conventions kn_paddle_conventions = {
    .weight = "weight",
    .bias = "bias",
    .scale = "weight",
    .shift = "bias",
    .mean = "_mean",
    .variance = "_variance",
    .slope = "_weight",
    .dense_is_transposed = true,
};

static kiln_status start(kiln_net *net, const kiln_plan_options *eager) {
    const kn_net_setup *setup = &net->setup;
    KN_TRY(kn_binder_init(&net->binder, &net->arena, setup->weights, setup->index, setup->seed,
                          setup->is_sketch));
    if (!eager)
        return kn_graph_create(setup->name, &net->graph);
    kiln_plan_options options;
    const kn_backend *backend;
    KN_TRY(kn_device_select(eager, &options, &backend));
    return kn_eager_create(backend, &options, &net->eager);
}

static kiln_status create(const kn_net_setup *setup, const kiln_plan_options *eager,
                          kiln_net **net) {
    *net = kn_alloc(1, sizeof **net);
    if (!*net)
        return KILN_ERROR_MEMORY;
    (*net)->setup = *setup;
    (*net)->values = &(*net)->clearable;
    kiln_status status = start(*net, eager);
    if (status != KILN_OK) {
        kiln_net_free(*net);
        *net = NULL;
    }
    return status;
}

kiln_status kn_net_create(const kn_net_setup *setup, kiln_net **net) {
    return create(setup, NULL, net);
}

kiln_status kiln_net_create(const kiln_net_options *options, kiln_net **net) {
    KN_REQUIRE_ARGUMENT(net);
    *net = NULL;
    kiln_net_options given;
    KN_TRY(kn_options_read(&given, sizeof given, options));
    KN_REQUIRE(!given.weights || !given.seed, KILN_ERROR_ARGUMENT,
               "a net takes `weights` or a `seed`, not both");
    kn_net_setup setup = {"net", &kn_torch_conventions, given.weights, given.seed};
    return create(&setup, given.eager, net);
}

void kiln_net_free(kiln_net *net) {
    if (!net)
        return;
    if (net->eager)
        kn_eager_free(net->eager);
    kn_graph_release(net->graph);
    kiln_dict_free(net->binder.bound);
    for (size_t i = 0; i < net->assigned.count; i++)
        kiln_tensor_release(net->assigned.items[i]);
    kn_arena_free(&net->clearable);
    kn_arena_free(&net->arena);
    kn_free(net);
}

bool kn_net_keep(kiln_net *net, kiln_status status) {
    if (net->status == KILN_OK && status != KILN_OK) {
        net->status = status;
        (void)snprintf(net->message, sizeof net->message, "%s", kiln_last_error());
    }
    return net->status == KILN_OK;
}

kiln_status kiln_net_status(const kiln_net *net) {
    KN_REQUIRE_ARGUMENT(net);
    return net->status == KILN_OK ? KILN_OK : kn_fail(net->status, "%s", net->message);
}

kiln_value *kn_net_yield(kiln_net *net, kiln_status status, kiln_value *const *value) {
    if (!kn_net_keep(net, status))
        return NULL;
    (*value)->net = net;
    return *value;
}

kiln_status kn_net_check_values(const kiln_net *net, const char *user, kiln_value *const *values,
                                size_t count) {
    for (size_t i = 0; i < count; i++)
        KN_REQUIRE(values && values[i] && values[i]->net == net, KILN_ERROR_ARGUMENT,
                   "%s: value %zu %s", user, i,
                   values && values[i] ? "belongs to another net" : "is NULL");
    return KILN_OK;
}

kiln_status kn_net_specializer(kiln_net *net, kn_specializer **specializer) {
    if (!net->specializer)
        KN_TRY(kn_specializer_create(&net->arena, net->graph, &(kn_specializer_options){0},
                                     &net->specializer));
    kn_specializer_set_scope(net->specializer, kn_net_scope(net));
    *specializer = net->specializer;
    return KILN_OK;
}

const kn_symbols *kn_net_symbols(const kiln_net *net) {
    return net->graph ? &net->graph->symbols : NULL;
}

kiln_status kiln_net_clear(kiln_net *net) {
    KN_REQUIRE_ARGUMENT(net);
    KN_REQUIRE(net->eager, KILN_ERROR_ARGUMENT, "only an eager net can be cleared");
    KN_REQUIRE(net->values == &net->clearable, KILN_ERROR_ARGUMENT,
               "a net cannot be cleared from inside one of its functions");
    kn_arena_free(&net->clearable);
    net->name_uses = net->bindings = (kn_map){0};
    net->scopes.count = 0;
    net->pending = NULL;
    net->status = KILN_OK;
    atomic_store(&net->is_cancelled, false);
    return KILN_OK;
}

void kiln_net_cancel(kiln_net *net) {
    if (net)
        atomic_store(&net->is_cancelled, true);
}

/* Scopes and names. */

const char *kn_net_scope(const kiln_net *net) {
    return net->scopes.count ? net->scopes.items[net->scopes.count - 1] : "";
}

const char *kn_net_path(kiln_net *net, const char *name) {
    return kn_arena_printf(net->values, "%s%s", kn_net_scope(net), name);
}

static kiln_status enter(kiln_net *net, const char *name, int length, size_t room) {
    KN_REQUIRE(length > 0 && (size_t)length < room, KILN_ERROR_ARGUMENT,
               "a scope's name must have 1 to %zu bytes", room - 1);
    const char *scope = kn_arena_printf(net->values, "%s%s.", kn_net_scope(net), name);
    return scope ? KN_PUSH(&net->arena, &net->scopes, scope) : KILN_ERROR_MEMORY;
}

void kiln_scope_enter(kiln_net *net, const char *format, ...) {
    if (!kn_net_is_sound(net))
        return;
    char name[256] = "";
    va_list arguments;
    va_start(arguments, format);
    int length = format ? vsnprintf(name, sizeof name, format, arguments) : 0;
    va_end(arguments);
    kn_net_keep(net, enter(net, name, length, sizeof name));
}

void kiln_scope_leave(kiln_net *net) {
    if (!kn_net_is_sound(net))
        return;
    if (net->scopes.count)
        net->scopes.count--;
    else
        kn_net_keep(net, kn_fail(KILN_ERROR_ARGUMENT, "kiln_scope_leave: no scope is open"));
}

kiln_status kn_net_name_node(kiln_net *net, const char *name, const char **path) {
    *path = kn_net_path(net, name);
    if (!*path)
        return KILN_ERROR_MEMORY;
    size_t *uses = kn_map_get(&net->name_uses, *path);
    if (uses) {
        *path = kn_arena_printf(net->values, "%s_%zu", *path, ++*uses);
        return *path ? KILN_OK : KILN_ERROR_MEMORY;
    }
    const char *key = kn_arena_strdup(&net->clearable, *path);
    uses = kn_arena_alloc(&net->clearable, 1, sizeof *uses);
    return key && uses ? kn_map_put(&net->name_uses, &net->clearable, key, uses)
                       : KILN_ERROR_MEMORY;
}

/* Values. Each public function fills in a blank one, and gives it out if that went well. */

static kiln_value *blank(kiln_net *net) {
    if (!kn_net_is_sound(net))
        return NULL;
    kiln_value *value = kn_arena_alloc(net->values, 1, sizeof *value);
    if (value)
        value->net = net;
    else
        kn_net_keep(net, KILN_ERROR_MEMORY);
    return value;
}

static kiln_status hold(kiln_value *value, kiln_tensor *tensor) {
    value->type = tensor->type;
    value->tensor = tensor;
    return kn_tensor_give(value->net->values, kiln_tensor_retain(tensor));
}

kiln_status kn_net_hold(kiln_net *net, kiln_tensor *tensor, kiln_value **value) {
    *value = blank(net);
    return *value ? hold(*value, tensor) : kiln_net_status(net);
}

static kiln_status hold_constant(kiln_value *value, const char *name, kiln_tensor *tensor) {
    KN_TRY(hold(value, tensor));
    value->is_constant = true;
    kiln_net *net = value->net;
    if (net->eager || net->setup.is_sketch)
        return KILN_OK;
    return kn_graph_add_constant(net->graph, name, tensor, &value->recorded);
}

static kiln_status declare(kiln_value *value, const char *name, kiln_dtype dtype,
                           const char *shape) {
    kn_graph *graph = value->net->graph;
    KN_REQUIRE(name && *name && shape, KILN_ERROR_ARGUMENT, "an input needs a name and a shape");
    KN_REQUIRE(graph, KILN_ERROR_ARGUMENT, "an eager net takes its inputs from kiln_feed");
    KN_REQUIRE(kiln_dtype_size(dtype), KILN_ERROR_ARGUMENT,
               "input '%s': there is no element type %d", name, (int)dtype);
    value->type.dtype = dtype;
    KN_TRY_IN(kn_shape_parse(shape, &graph->symbols, &graph->arena, &value->type), "input '%s'",
              name);
    if (value->net->setup.is_sketch)
        return KILN_OK;
    return kn_graph_add_input(graph, name, &value->type, &value->recorded);
}

kiln_value *kiln_input(kiln_net *net, const char *name, kiln_dtype dtype, const char *shape) {
    kiln_value *value = blank(net);
    return value && kn_net_keep(net, declare(value, name, dtype, shape)) ? value : NULL;
}

static kiln_status feed(kiln_value *value, kiln_tensor *tensor) {
    KN_REQUIRE(tensor, KILN_ERROR_ARGUMENT, "kiln_feed: `tensor` is NULL");
    KN_REQUIRE(value->net->eager, KILN_ERROR_ARGUMENT,
               "a recording net takes its inputs from kiln_input");
    return hold(value, tensor);
}

kiln_value *kiln_feed(kiln_net *net, kiln_tensor *tensor) {
    kiln_value *value = blank(net);
    return value && kn_net_keep(net, feed(value, tensor)) ? value : NULL;
}

static kiln_status name_constant(kiln_value *value, const char *name, kiln_tensor *tensor) {
    KN_REQUIRE(tensor, KILN_ERROR_ARGUMENT, "kiln_constant: `tensor` is NULL");
    const char *path;
    KN_TRY(kn_net_name_node(value->net, name, &path));
    return hold_constant(value, path, tensor);
}

kiln_value *kiln_constant(kiln_net *net, kiln_tensor *tensor) {
    kiln_value *value = blank(net);
    return value && kn_net_keep(net, name_constant(value, "constant", tensor)) ? value : NULL;
}

kiln_value *kiln_weight(kiln_net *net, const char *name, kiln_tensor *tensor) {
    kiln_value *value = blank(net);
    if (!value)
        return NULL;
    kiln_status status = name && *name && tensor
                             ? hold_constant(value, name, tensor)
                             : kn_fail(KILN_ERROR_ARGUMENT, "a weight needs a name and a tensor");
    return kn_net_yield(net, status, &value);
}

kiln_value *kn_net_data(kiln_net *net, const char *name, const kn_type *type, const void *data) {
    kiln_value *value = blank(net);
    kiln_tensor *tensor;
    if (!value || !kn_net_keep(net, kn_tensor_from(type, data, &tensor)))
        return NULL;
    bool sound = kn_net_keep(net, name_constant(value, name, tensor));
    kiln_tensor_release(tensor);
    return sound ? value : NULL;
}

static kiln_status bind_weight(kiln_value *value, kn_weight *weight) {
    kiln_net *net = value->net;
    if (!weight->name)
        return KILN_ERROR_MEMORY;
    const kiln_value *shared = kn_map_get(&net->weights, weight->name);
    if (!shared)
        shared = kn_map_get(&net->parameters, weight->name);
    if (shared) {
        KN_REQUIRE(kn_type_equal(&shared->type, &weight->type), KILN_ERROR_WEIGHTS,
                   "two layers use '%s', as %s and as %s; give them different names", weight->name,
                   kn_type_text(&shared->type, NULL).text, kn_type_text(&weight->type, NULL).text);
        *value = *shared;
        return KILN_OK;
    }
    weight->name = kn_arena_strdup(&net->arena, weight->name);
    if (!weight->name)
        return KILN_ERROR_MEMORY;
    KN_TRY_IN(kn_type_check_size(&weight->type), "%s", weight->name);
    kiln_tensor *tensor;
    KN_TRY_IN(kn_binder_take(&net->binder, weight, &tensor), "%s", weight->name);
    KN_REQUIRE(!net->setup.stops_at_fault || !kn_binder_faults(&net->binder, true),
               KILN_ERROR_WEIGHTS, "'%s' is missing or misshapen", weight->name);
    value->type = weight->type;
    if (tensor)
        KN_TRY(hold_constant(value, weight->name, tensor));
    else if (net->graph && !net->setup.is_sketch)
        KN_TRY(kn_graph_add_placeholder(net->graph, weight->name, &value->type, &value->recorded));
    /* The binder holds the tensor for as long as the net lives. */
    kiln_value *kept = kn_arena_copy(&net->arena, value, sizeof *value);
    return kept ? kn_map_put(&net->weights, &net->arena, weight->name, kept) : KILN_ERROR_MEMORY;
}

kiln_value *kn_net_weight(kiln_net *net, const char *layer, const char *leaf, kn_weight weight) {
    kiln_value *value = blank(net);
    if (!value)
        return NULL;
    weight.name = kn_arena_printf(net->values, "%s%s.%s", kn_net_scope(net), layer, leaf);
    return kn_net_keep(net, bind_weight(value, &weight)) ? value : NULL;
}

kiln_net *kiln_value_net(const kiln_value *value) {
    return value ? value->net : NULL;
}

int64_t kiln_value_dim(const kiln_value *value, int axis) {
    if (!value || axis < -value->type.rank || axis >= value->type.rank)
        return -1;
    int64_t dim = value->type.dims[axis < 0 ? axis + value->type.rank : axis];
    return dim < 0 ? -1 : dim;
}

/* Results. */

static kiln_status add_outputs(kiln_net *net, const char *name, kiln_value *value) {
    for (size_t i = 0; value->kind == KN_TERM_TUPLE && i < value->count; i++) {
        const char *item = kn_arena_printf(net->values, "%s.%zu", name, i);
        KN_TRY(item ? add_outputs(net, item, value->items[i]) : KILN_ERROR_MEMORY);
    }
    if (value->kind == KN_TERM_TUPLE)
        return KILN_OK;
    KN_TRY_IN(kn_net_load(net, value, &value), "output '%s'", name);
    return value->recorded ? kn_graph_add_output(net->graph, name, value->recorded) : KILN_OK;
}

static kiln_status add_output(kiln_net *net, const char *name, kiln_value *value) {
    KN_REQUIRE(name && *name, KILN_ERROR_ARGUMENT, "an output needs a name");
    KN_REQUIRE(value && value->net == net, KILN_ERROR_ARGUMENT, "output '%s' %s", name,
               value ? "belongs to another net" : "is NULL");
    KN_REQUIRE(net->graph, KILN_ERROR_ARGUMENT,
               "an eager net gives its results through kiln_net_read");
    KN_REQUIRE(!net->open_calls, KILN_ERROR_ARGUMENT,
               "output '%s' is named inside a function; return its value instead", name);
    return add_outputs(net, name, value);
}

void kiln_output(kiln_net *net, const char *name, kiln_value *value) {
    if (kn_net_is_sound(net))
        kn_net_keep(net, add_output(net, name, value));
}

kiln_status kn_net_finish(kiln_net *net, kn_notes *notes, kn_graph **graph, kiln_dict **weights) {
    KN_TRY(kiln_net_status(net));
    KN_REQUIRE(net->graph, KILN_ERROR_ARGUMENT,
               "an eager net records nothing, so it cannot become a model");
    KN_REQUIRE(!net->open_calls, KILN_ERROR_ARGUMENT,
               "a net cannot be finished from inside one of its functions");
    KN_TRY(kn_binder_check(&net->binder, false));
    KN_REQUIRE(net->graph->outputs.count, KILN_ERROR_ARGUMENT,
               "the net has no output: name one with kiln_output");
    KN_TRY(kn_binder_notes(&net->binder, notes));
    if (net->specializer)
        KN_TRY(kn_specializer_finish(net->specializer, graph));
    else
        *graph = kn_graph_retain(net->graph);
    *weights = net->binder.bound;
    net->binder.bound = NULL;
    net->status = KILN_ERROR_ARGUMENT;
    (void)snprintf(net->message, sizeof net->message, "the net is finished, and can only be freed");
    return KILN_OK;
}

kiln_status kiln_net_read(kiln_net *net, kiln_value *value, bool partial, kiln_tensor **tensor) {
    KN_REQUIRE_ARGUMENT(tensor);
    *tensor = NULL;
    KN_REQUIRE_ARGUMENT(net);
    KN_TRY(kiln_net_status(net));
    KN_REQUIRE(net->eager, KILN_ERROR_ARGUMENT,
               "a recording net computes nothing: use kiln_net_finish, or create an eager net");
    KN_REQUIRE_ARGUMENT(value);
    KN_REQUIRE(value->net == net, KILN_ERROR_ARGUMENT, "the value belongs to another net");
    KN_TRY(kn_binder_check(&net->binder, partial));
    KN_TRY(kn_net_load(net, value, &value));
    return kn_tensor_aligned(value->tensor, tensor);
}
