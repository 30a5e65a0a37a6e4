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
    KN_TRY(
        kn_binder_init(&net->binder, &net->arena, setup->weights, setup->seed, setup->is_sketch));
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

kiln_status kn_net_status(const kiln_net *net) {
    return net->status == KILN_OK ? KILN_OK : kn_fail(net->status, "%s", net->message);
}

static bool is_sound(const kiln_net *net) {
    return net && net->status == KILN_OK;
}

/* Scopes and names. */

static const char *prefix(const kiln_net *net) {
    return net->scopes.count ? net->scopes.items[net->scopes.count - 1] : "";
}

const char *kn_net_path(kiln_net *net, const char *name) {
    return kn_arena_printf(&net->arena, "%s%s", prefix(net), name);
}

static kiln_status enter(kiln_net *net, const char *name, int length, size_t room) {
    KN_REQUIRE(length > 0 && (size_t)length < room, KILN_ERROR_ARGUMENT,
               "a scope's name must have 1 to %zu bytes", room - 1);
    const char *scope = kn_arena_printf(&net->arena, "%s%s.", prefix(net), name);
    return scope ? KN_PUSH(&net->arena, &net->scopes, scope) : KILN_ERROR_MEMORY;
}

void kiln_scope_enter(kiln_net *net, const char *format, ...) {
    if (!is_sound(net))
        return;
    char name[256] = "";
    va_list arguments;
    va_start(arguments, format);
    int length = format ? vsnprintf(name, sizeof name, format, arguments) : 0;
    va_end(arguments);
    kn_net_keep(net, enter(net, name, length, sizeof name));
}

void kiln_scope_leave(kiln_net *net) {
    if (!is_sound(net))
        return;
    if (net->scopes.count)
        net->scopes.count--;
    else
        kn_net_keep(net, kn_fail(KILN_ERROR_ARGUMENT, "kiln_scope_leave: no scope is open"));
}

/* "relu", then "relu_1", as PyTorch's exporter counts. */
static kiln_status name_node(kiln_net *net, const char *name, const char **path) {
    *path = kn_net_path(net, name);
    if (!*path)
        return KILN_ERROR_MEMORY;
    size_t *uses = kn_map_get(&net->name_uses, *path);
    if (uses) {
        *path = kn_arena_printf(&net->arena, "%s_%zu", *path, ++*uses);
        return *path ? KILN_OK : KILN_ERROR_MEMORY;
    }
    uses = kn_arena_alloc(&net->arena, 1, sizeof *uses);
    return uses ? kn_map_put(&net->name_uses, &net->arena, *path, uses) : KILN_ERROR_MEMORY;
}

/* Values. Each public function fills in a blank one, and gives it out if that went well. */

static kiln_value *blank(kiln_net *net) {
    if (!is_sound(net))
        return NULL;
    kiln_value *value = kn_arena_alloc(&net->arena, 1, sizeof *value);
    if (value)
        value->net = net;
    else
        kn_net_keep(net, KILN_ERROR_MEMORY);
    return value;
}

static kiln_status hold(kiln_value *value, kiln_tensor *tensor) {
    value->type = tensor->type;
    value->tensor = tensor;
    return kn_tensor_give(&value->net->arena, kiln_tensor_retain(tensor));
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
    KN_TRY(name_node(value->net, name, &path));
    return hold_constant(value, path, tensor);
}

kiln_value *kiln_constant(kiln_net *net, kiln_tensor *tensor) {
    kiln_value *value = blank(net);
    return value && kn_net_keep(net, name_constant(value, "constant", tensor)) ? value : NULL;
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

static kiln_status bind_weight(kiln_value *value, const kn_weight *weight) {
    kiln_net *net = value->net;
    if (!weight->name)
        return KILN_ERROR_MEMORY;
    const kiln_value *shared = kn_map_get(&net->weights, weight->name);
    if (shared) {
        KN_REQUIRE(kn_type_equal(&shared->type, &weight->type), KILN_ERROR_WEIGHTS,
                   "two layers use '%s', as %s and as %s; give them different names", weight->name,
                   kn_type_text(&shared->type, NULL).text, kn_type_text(&weight->type, NULL).text);
        *value = *shared;
        return KILN_OK;
    }
    KN_TRY_IN(kn_type_check_size(&weight->type), "%s", weight->name);
    kiln_tensor *tensor;
    KN_TRY_IN(kn_binder_take(&net->binder, weight, &tensor), "%s", weight->name);
    KN_REQUIRE(!net->setup.stops_at_fault || !kn_binder_faults(&net->binder, true),
               KILN_ERROR_WEIGHTS, "'%s' is missing or misshapen", weight->name);
    value->type = weight->type;
    if (tensor)
        KN_TRY(hold_constant(value, weight->name, tensor));
    return kn_map_put(&net->weights, &net->arena, weight->name, value);
}

kiln_value *kn_net_weight(kiln_net *net, const char *layer, const char *leaf, kn_weight weight) {
    kiln_value *value = blank(net);
    if (!value)
        return NULL;
    weight.name = kn_arena_printf(&net->arena, "%s%s.%s", prefix(net), layer, leaf);
    return kn_net_keep(net, bind_weight(value, &weight)) ? value : NULL;
}

/* Applying an operator. */

typedef struct application {
    const char *name;
    const kn_op *op;
    const kn_attrs *attrs;
    kiln_value *const *inputs;
    int count;
} application;

static kiln_status record(kiln_value *result, const application *use) {
    kiln_net *net = result->net;
    kn_value **inputs = kn_arena_alloc(&net->arena, (size_t)use->count, sizeof *inputs);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < use->count; i++)
        inputs[i] = use->inputs[i]->recorded;
    KN_TRY(kn_graph_add_node(net->graph, use->name, use->op, use->attrs, inputs, use->count,
                             &result->recorded));
    result->type = result->recorded->type;
    return KILN_OK;
}

static kiln_status compute(kiln_value *result, const application *use) {
    kiln_net *net = result->net;
    kn_eager_input *inputs = kn_arena_alloc(&net->arena, (size_t)use->count, sizeof *inputs);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    result->is_constant = true;
    for (int i = 0; i < use->count; i++) {
        inputs[i] = (kn_eager_input){use->inputs[i]->tensor, use->inputs[i]->is_constant};
        result->is_constant = result->is_constant && inputs[i].is_constant;
    }
    KN_TRY(kn_eager_apply(net->eager, use->name, use->op, use->attrs, inputs, use->count,
                          &result->tensor));
    result->type = result->tensor->type;
    return kn_tensor_give(&net->arena, result->tensor);
}

static kiln_status sketch(kiln_value *result, const application *use) {
    kiln_net *net = result->net;
    kn_operand output = {0};
    kn_operand *inputs = kn_arena_alloc(&net->arena, (size_t)use->count, sizeof *inputs);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    bool is_static = true;
    for (int i = 0; i < use->count; i++) {
        const kiln_value *input = use->inputs[i];
        inputs[i] = (kn_operand){input->type, kiln_tensor_data(input->tensor)};
        is_static = is_static && kn_type_is_static(&input->type);
    }
    kn_call call = {use->op,    use->attrs ? use->attrs : &use->op->defaults, inputs, &output,
                    use->count, net->graph ? &net->graph->symbols : NULL};
    KN_TRY_IN(kn_call_infer(&call), KN_NODE_FORMAT, use->name, use->op->name);
    result->type = output.type;
    if (is_static && use->op->flops)
        net->sketched_flops += use->op->flops(&call);
    return KILN_OK;
}

static kiln_status apply(kiln_value *result, application *use) {
    kiln_net *net = result->net;
    KN_TRY(name_node(net, use->name, &use->name));
    bool has_values = true;
    for (int i = 0; i < use->count; i++) {
        const kiln_value *input = use->inputs[i];
        KN_REQUIRE(input && input->net == net, KILN_ERROR_ARGUMENT, "layer '%s': input %d %s",
                   use->name, i, input ? "belongs to another net" : "is NULL");
        has_values = has_values && (net->eager ? input->tensor != NULL : input->recorded != NULL);
    }
    if (!has_values)
        return sketch(result, use);
    return net->eager ? compute(result, use) : record(result, use);
}

kiln_value *kn_net_apply(kiln_net *net, const char *name, const kn_op *op, const kn_attrs *attrs,
                         kiln_value *const *inputs, int count) {
    kiln_value *result = blank(net);
    application use = {name, op, attrs, inputs, count};
    return result && kn_net_keep(net, apply(result, &use)) ? result : NULL;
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

static kiln_status add_output(kiln_net *net, const char *name, const kiln_value *value) {
    KN_REQUIRE(name && *name, KILN_ERROR_ARGUMENT, "an output needs a name");
    KN_REQUIRE(value && value->net == net, KILN_ERROR_ARGUMENT, "output '%s' %s", name,
               value ? "belongs to another net" : "is NULL");
    KN_REQUIRE(net->graph, KILN_ERROR_ARGUMENT,
               "an eager net gives its results through kiln_net_read");
    return value->recorded ? kn_graph_add_output(net->graph, name, value->recorded) : KILN_OK;
}

void kiln_output(kiln_net *net, const char *name, kiln_value *value) {
    if (is_sound(net))
        kn_net_keep(net, add_output(net, name, value));
}

kiln_status kn_net_finish(kiln_net *net, kn_notes *notes, kn_graph **graph, kiln_dict **weights) {
    KN_TRY(kn_net_status(net));
    KN_REQUIRE(net->graph, KILN_ERROR_ARGUMENT,
               "an eager net records nothing, so it cannot become a model");
    KN_TRY(kn_binder_check(&net->binder, false));
    KN_REQUIRE(net->graph->outputs.count, KILN_ERROR_ARGUMENT,
               "the net has no output: name one with kiln_output");
    KN_TRY(kn_binder_notes(&net->binder, notes));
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
    KN_TRY(kn_net_status(net));
    KN_REQUIRE(net->eager, KILN_ERROR_ARGUMENT,
               "a recording net computes nothing: use kiln_net_finish, or create an eager net");
    KN_REQUIRE_ARGUMENT(value);
    KN_REQUIRE(value->net == net, KILN_ERROR_ARGUMENT, "the value belongs to another net");
    KN_TRY(kn_binder_check(&net->binder, partial));
    return kn_tensor_aligned(value->tensor, tensor);
}
