/* The nodes of one graph, body or function: names become values, and nodes are put in order. */
#include "formats/expansion.h"
#include "formats/onnx/external.h"
#include "formats/onnx/opsets.h"
#include "formats/onnx/reader.h"
#include "graph/control.h"

/* A node of the file, on its way into the graph. */
typedef struct step {
    const kn_onnx_node *node;
    kn_onnx_names needs; /* its inputs, and what its bodies capture */
    enum { WAITING, STARTED, ADDED } state;
    size_t next_need;       /* the first whose producer may not be in the graph yet */
    struct step *wanted_by; /* while STARTED */
} step;

/* Stands for NULL in a scope's values. */
static kn_value left_out;

kiln_status kn_onnx_define(kn_onnx_scope *scope, const char *name, kn_value *value) {
    return kn_map_put(&scope->values, &scope->reader->arena, name, value ? value : &left_out);
}

kiln_status kn_onnx_load(kn_onnx_reader *reader, const char *name, const kn_onnx_tensor *source,
                         kiln_tensor **tensor) {
    KN_TRY_IN(source->external ? kn_onnx_load_external(reader->file, source, &reader->arena,
                                                       &reader->side_files, tensor)
                               : kn_onnx_load_tensor(reader->file, source, tensor),
              "tensor '%s'", name);
    return kn_tensor_give(&reader->arena, *tensor);
}

/* Inside a function, names begin with the call's. NULL if memory runs out. */
static const char *full_name(const kn_onnx_scope *scope, const char *name) {
    if (!scope->call)
        return name;
    return kn_arena_printf(&scope->reader->arena, "%s/%s", scope->call->name, name);
}

/* A list of numbers is decoded once, however often its function is called. */
static kiln_status load_shared(kn_onnx_reader *reader, const char *name,
                               const kn_onnx_tensor *source, kiln_tensor **tensor) {
    if (source->external || source->raw.size)
        return kn_onnx_load(reader, name, source, tensor);
    const char *key =
        kn_arena_printf(&reader->arena, "%p %u %zu", (const void *)source->message.data,
                        (unsigned)source->list_tag, source->rank);
    if (!key)
        return KILN_ERROR_MEMORY;
    *tensor = kn_map_get(&reader->decoded, key);
    if (*tensor)
        return KILN_OK;
    KN_TRY(kn_onnx_load(reader, name, source, tensor));
    return kn_map_put(&reader->decoded, &reader->arena, key, *tensor);
}

static kiln_status add_constant(kn_onnx_scope *scope, const char *name,
                                const kn_onnx_tensor *source, kn_value **value) {
    kiln_tensor *tensor;
    name = full_name(scope, name);
    if (!name)
        return KILN_ERROR_MEMORY;
    KN_TRY(load_shared(scope->reader, name, source, &tensor));
    return kn_graph_add_constant(scope->reader->graph, name, tensor, value);
}

/* An initializer enters the graph when it is first read, so an unread one costs nothing. */
static kiln_status look_up_optional(kn_onnx_scope *scope, const char *name, kn_value **value) {
    for (; scope; scope = scope->graph == scope->function ? NULL : scope->parent) {
        kn_value *found = kn_map_get(&scope->values, name);
        *value = found == &left_out ? NULL : found;
        if (found)
            return KILN_OK;
        const kn_onnx_tensor *initializer = kn_map_get(&scope->graph->initializer_names, name);
        if (initializer) {
            KN_TRY(add_constant(scope, name, initializer, value));
            return kn_onnx_define(scope, name, *value);
        }
        const step *producer = kn_map_get(&scope->producers, name);
        KN_REQUIRE(!producer, KILN_ERROR_UNSUPPORTED,
                   "'%s' is an extra output of " KN_NODE_FORMAT ", which netkiln does not compute",
                   name, producer->node->name, producer->node->op);
    }
    return kn_fail(KILN_ERROR_FORMAT, "nothing defines '%s'", name);
}

kiln_status kn_onnx_look_up(kn_onnx_scope *scope, const char *name, kn_value **value) {
    KN_TRY(look_up_optional(scope, name, value));
    KN_REQUIRE(*value, KILN_ERROR_FORMAT, "the call leaves out '%s', which is needed", name);
    return KILN_OK;
}

/* A node inside a function, as the call makes it. A reference to an attribute that has neither a
 * value nor a default leaves the attribute out. */
static kiln_status instantiate(const kn_onnx_scope *scope, kn_onnx_node *node) {
    kn_onnx_reader *reader = scope->reader;
    kn_onnx_attributes written = node->attributes;
    node->attributes = (kn_onnx_attributes){0};
    for (size_t i = 0; i < written.count; i++) {
        const kn_onnx_attribute *own = &written.items[i], *given = own;
        if (own->reference)
            given = kn_onnx_attribute_named(&scope->call->attributes, own->reference);
        if (!given)
            given = kn_onnx_attribute_named(&scope->function->defaults, own->reference);
        if (!given)
            continue;
        kn_onnx_attribute attribute = *given;
        attribute.name = own->name;
        KN_TRY(KN_PUSH(&reader->arena, &node->attributes, attribute));
    }
    node->name = full_name(scope, node->name);
    return node->name ? KILN_OK : KILN_ERROR_MEMORY;
}

static size_t bytes_of_names(const kn_onnx_names *names, size_t prefix) {
    size_t bytes = 0;
    for (size_t i = 0; i < names->count; i++)
        bytes += sizeof(kn_value *) + prefix + strlen(names->items[i]);
    return bytes;
}

/* Tensors are shared, and bodies count when they are read. */
static kiln_status count_expansion(const kn_onnx_scope *scope) {
    const kn_onnx_graph *graph = scope->graph;
    size_t prefix = scope->call ? strlen(scope->call->name) : 0;
    size_t bytes = bytes_of_names(&graph->captures, 0) + prefix * graph->initializers.count +
                   sizeof(kn_declared) * (graph->inputs.count + graph->outputs.count);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_onnx_node *node = graph->nodes.items[i];
        bytes += prefix + strlen(node->name) + bytes_of_names(&node->inputs, 0) +
                 bytes_of_names(&node->outputs, prefix);
        for (size_t j = 0; j < node->attributes.count; j++) {
            const kn_onnx_attribute *attribute = &node->attributes.items[j];
            bytes += attribute->graph || attribute->tensor.size ? sizeof *attribute
                                                                : attribute->message.size;
        }
    }
    return kn_expansion_add(&scope->reader->expanded, graph->nodes.count, bytes);
}

static kiln_status enter(kn_onnx_scope *scope, kn_value *const *inputs, size_t count) {
    KN_REQUIRE(scope->depth <= KN_MAX_NESTING, KILN_ERROR_UNSUPPORTED,
               "branches, loops and functions nest more than %d deep", KN_MAX_NESTING);
    bool *was_read = &scope->reader->was_read[scope->graph->index];
    if (*was_read)
        KN_TRY(count_expansion(scope));
    *was_read = true;
    for (size_t i = 0; i < scope->graph->inputs.count; i++)
        KN_TRY(kn_onnx_define(scope, scope->graph->inputs.items[i].name,
                              i < count ? inputs[i] : NULL));
    return kn_onnx_add_nodes(scope);
}

kiln_status kn_onnx_add_body(kn_onnx_scope *parent, const kn_onnx_graph *body,
                             kn_value *const *inputs, kn_value **outputs) {
    kn_onnx_scope scope = {parent->reader,   body,        parent, parent->depth + 1, parent->opset,
                           parent->function, parent->call};
    KN_TRY(enter(&scope, inputs, body->inputs.count));
    for (size_t i = 0; i < body->outputs.count; i++)
        KN_TRY(kn_onnx_look_up(&scope, body->outputs.items[i].name, &outputs[i]));
    return KILN_OK;
}

static kiln_status add_call(kn_onnx_scope *parent, const kn_onnx_node *call,
                            const kn_onnx_graph *function, kn_value *const *inputs,
                            kn_value **outputs) {
    kn_onnx_reader *reader = parent->reader;
    for (const kn_onnx_scope *outer = parent; outer; outer = outer->parent)
        KN_REQUIRE(outer->graph != function, KILN_ERROR_FORMAT,
                   "the function %s calls itself, which ONNX does not allow; write it as a Loop",
                   function->name);
    KN_REQUIRE(call->inputs.count <= function->inputs.count &&
                   call->outputs.count <= function->outputs.count,
               KILN_ERROR_FORMAT, KN_NODE_FORMAT " has more inputs or outputs than its function",
               call->name, call->op);
    int opset = function->opset ? function->opset : reader->model.opset;
    kn_onnx_scope scope = {reader, function, parent, parent->depth + 1, opset, function, call};
    KN_TRY(enter(&scope, inputs, call->inputs.count));
    for (size_t i = 0; i < call->outputs.count; i++)
        if (*call->outputs.items[i])
            KN_TRY_IN(kn_onnx_look_up(&scope, function->outputs.items[i].name, &outputs[i]),
                      KN_NODE_FORMAT, call->name, call->op);
    return KILN_OK;
}

static kiln_status add_constant_node(kn_onnx_scope *scope, const kn_onnx_node *node,
                                     kn_value **value) {
    kn_onnx_tensor tensor;
    KN_TRY(kn_onnx_parse_constant(node, &scope->reader->arena, &tensor));
    return add_constant(scope, node->outputs.items[0], &tensor, value);
}

static kiln_status translate(kn_onnx_scope *scope, const kn_onnx_node *node, kn_value **inputs,
                             kn_value **outputs) {
    const kn_onnx_graph *function = kn_map_get(&scope->reader->model.functions, node->signature);
    if (function)
        return add_call(scope, node, function, inputs, outputs);
    KN_TRY(kn_onnx_check_opset(scope->opset));
    if (kn_onnx_is_control(node->op))
        return kn_onnx_add_control(scope, node, inputs, outputs);
    if (strcmp(node->op, "Constant") != 0)
        return kn_onnx_upgrade(scope->reader->graph, node, scope->opset, inputs, outputs);
    KN_TRY_IN(add_constant_node(scope, node, outputs), KN_NODE_FORMAT, node->name, node->op);
    return KILN_OK;
}

static kiln_status add_node(kn_onnx_scope *scope, kn_onnx_node node) {
    kn_onnx_reader *reader = scope->reader;
    if (scope->call)
        KN_TRY(instantiate(scope, &node));
    KN_REQUIRE(node.outputs.count, KILN_ERROR_FORMAT, KN_NODE_FORMAT " has no output", node.name,
               node.op);
    KN_REQUIRE(node.inputs.count < KN_VARIADIC, KILN_ERROR_FORMAT,
               KN_NODE_FORMAT " has too many inputs", node.name, node.op);
    kn_value **outputs = kn_arena_alloc(&reader->arena, node.outputs.count, sizeof *outputs);
    kn_value **inputs =
        kn_arena_alloc(&reader->arena, node.inputs.count + KN_ONNX_MOVED_INPUTS, sizeof *inputs);
    if (!inputs || !outputs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < node.inputs.count; i++)
        if (*node.inputs.items[i])
            KN_TRY_IN(look_up_optional(scope, node.inputs.items[i], &inputs[i]), KN_NODE_FORMAT,
                      node.name, node.op);
    while (scope->call && node.inputs.count && !inputs[node.inputs.count - 1])
        node.inputs.count--;

    size_t first_new = reader->graph->values.count;
    KN_TRY(translate(scope, &node, inputs, outputs));
    for (size_t i = 0; i < node.outputs.count; i++) {
        const char *name = node.outputs.items[i], *shown = full_name(scope, name);
        if (!shown)
            return KILN_ERROR_MEMORY;
        if (!outputs[i] || !*name)
            continue;
        if (outputs[i]->id >= first_new)
            KN_TRY(kn_graph_rename(reader->graph, outputs[i], shown));
        KN_TRY(kn_onnx_define(scope, name, outputs[i]));
    }
    return KILN_OK;
}

/* ONNX demands that nodes be in an order in which they can run, but edited models often break that
 * rule and other engines accept them. This search keeps its stack in the steps. */
static kiln_status add_after_producers(kn_onnx_scope *scope, step *current) {
    while (current) {
        const kn_onnx_node *node = current->node;
        current->state = STARTED;
        if (current->next_need == current->needs.count) {
            KN_TRY(add_node(scope, *node));
            current->state = ADDED;
            current = current->wanted_by;
            continue;
        }
        step *producer = kn_map_get(&scope->producers, current->needs.items[current->next_need++]);
        if (!producer || producer->state == ADDED)
            continue;
        KN_REQUIRE(producer->state == WAITING, KILN_ERROR_FORMAT,
                   KN_NODE_FORMAT " depends on its own result", node->name, node->op);
        producer->wanted_by = current;
        current = producer;
    }
    return KILN_OK;
}

static kiln_status note_step(kn_onnx_scope *scope, step *self) {
    kn_arena *arena = &scope->reader->arena;
    const kn_onnx_node *node = self->node;
    self->needs = node->inputs;
    self->needs.capacity = self->needs.count; /* so that growing it leaves the node's list alone */
    for (size_t i = 0; i < node->attributes.count; i++) {
        const kn_onnx_graph *body = node->attributes.items[i].graph;
        for (size_t j = 0; body && j < body->captures.count; j++)
            KN_TRY(KN_PUSH(arena, &self->needs, body->captures.items[j]));
    }
    for (size_t i = 0; i < node->outputs.count; i++) {
        const char *name = node->outputs.items[i];
        if (!*name)
            continue;
        KN_REQUIRE(!kn_map_get(&scope->producers, name) && !kn_map_get(&scope->values, name) &&
                       !kn_map_get(&scope->graph->initializer_names, name),
                   KILN_ERROR_FORMAT, "'%s' is defined twice", name);
        KN_TRY(kn_map_put(&scope->producers, arena, name, self));
    }
    return KILN_OK;
}

kiln_status kn_onnx_add_nodes(kn_onnx_scope *scope) {
    size_t count = scope->graph->nodes.count;
    step *steps = kn_arena_alloc(&scope->reader->arena, count, sizeof *steps);
    if (!steps)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        steps[i].node = scope->graph->nodes.items[i];
        KN_TRY(note_step(scope, &steps[i]));
    }
    for (size_t i = 0; i < count; i++)
        if (steps[i].state == WAITING)
            KN_TRY(add_after_producers(scope, &steps[i]));
    return KILN_OK;
}
