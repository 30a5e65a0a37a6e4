/* Building a graph. */
#include "graph/graph.h"

#include "base/memory.h"
#include "base/util.h"
#include "graph/control.h"
#include "graph/foresee.h"

kiln_status kn_graph_create(const char *name, kn_graph **graph) {
    *graph = kn_alloc(1, sizeof **graph);
    if (!*graph)
        return KILN_ERROR_MEMORY;
    atomic_init(&(*graph)->references, 1);
    (*graph)->name = kn_arena_strdup(&(*graph)->arena, name);
    if ((*graph)->name)
        return KILN_OK;
    kn_graph_release(*graph);
    *graph = NULL;
    return KILN_ERROR_MEMORY;
}

kn_graph *kn_graph_retain(const kn_graph *graph) {
    kn_graph *shared = (kn_graph *)graph;
    atomic_fetch_add(&shared->references, 1);
    return shared;
}

void kn_graph_release(void *graph) {
    kn_graph *self = graph;
    if (!self || atomic_fetch_sub(&self->references, 1) > 1)
        return;
    kn_arena_free(&self->arena);
    kn_free(self);
}

/* `name` is already in the graph's arena, or NULL because copying it failed. */
static kiln_status add_value(kn_graph *graph, const char *name, const kn_type *type,
                             kn_value **value) {
    *value = name ? kn_arena_alloc(&graph->arena, 1, sizeof **value) : NULL;
    if (!*value)
        return KILN_ERROR_MEMORY;
    **value = (kn_value){.id = graph->values.count, .name = name, .type = *type};
    return KN_PUSH(&graph->arena, &graph->values, *value);
}

static kiln_status note_symbols(kn_graph *graph, const kn_type *type) {
    for (int axis = 0; axis < type->rank; axis++) {
        const char *symbol = kn_symbols_name(&graph->symbols, type->dims[axis]);
        if (!symbol || kn_map_get(&graph->symbol_places, symbol))
            continue;
        kn_symbol_place *place = kn_arena_alloc(&graph->arena, 1, sizeof *place);
        if (!place)
            return KILN_ERROR_MEMORY;
        *place = (kn_symbol_place){graph->inputs.count - 1, axis};
        KN_TRY(kn_map_put(&graph->symbol_places, &graph->arena, symbol, place));
    }
    return KILN_OK;
}

kiln_status kn_graph_add_input(kn_graph *graph, const char *name, const kn_type *type,
                               kn_value **value) {
    KN_REQUIRE(!kn_map_get(&graph->input_names, name), KILN_ERROR_TYPE, "two inputs are named '%s'",
               name);
    KN_REQUIRE(kiln_dtype_size(type->dtype), KILN_ERROR_UNSUPPORTED,
               "input '%s': element type %d is not supported", name, (int)type->dtype);
    KN_TRY_IN(kn_type_check_size(type), "input '%s'", name);
    KN_TRY(add_value(graph, kn_arena_strdup(&graph->arena, name), type, value));
    KN_TRY(kn_map_put(&graph->input_names, &graph->arena, (*value)->name, *value));
    KN_TRY(KN_PUSH(&graph->arena, &graph->inputs, *value));
    return note_symbols(graph, type);
}

kiln_status kn_graph_add_constant(kn_graph *graph, const char *name, kiln_tensor *tensor,
                                  kn_value **value) {
    KN_TRY(kn_tensor_give(&graph->arena, kiln_tensor_retain(tensor)));
    KN_TRY(add_value(graph, kn_arena_strdup(&graph->arena, name), &tensor->type, value));
    (*value)->constant = tensor;
    return KILN_OK;
}

kiln_status kn_graph_add_data(kn_graph *graph, const char *name, const kn_type *type,
                              const void *data, kn_value **value) {
    kiln_tensor *tensor;
    KN_TRY(kn_tensor_from(type, data, &tensor));
    kiln_status status = kn_graph_add_constant(graph, name, tensor, value);
    kiln_tensor_release(tensor);
    return status;
}

kiln_status kn_graph_add_placeholder(kn_graph *graph, const char *name, const kn_type *type,
                                     kn_value **value) {
    return add_value(graph, kn_arena_strdup(&graph->arena, name), type, value);
}

kiln_status kn_graph_add_state(kn_graph *graph, const char *name, kiln_tensor *initial,
                               kn_value **value) {
    KN_TRY(kn_tensor_give(&graph->arena, kiln_tensor_retain(initial)));
    KN_TRY(KN_PUSH(&graph->arena, &graph->states, initial));
    kiln_status status = kn_graph_add_input(graph, name, &initial->type, value);
    graph->states.count -= status != KILN_OK;
    return status;
}

/* The graph's `size` and `called_size` with one more node. */
static kiln_status measure(const kn_graph *graph, const kn_node *node, size_t *size,
                           size_t *called_size) {
    *size = 1 + (graph->is_draft ? 0 : graph->size);
    *called_size = graph->is_draft ? 0 : graph->called_size;
    for (int i = 0; i < kn_node_body_count(node); i++) {
        const kn_graph *body = kn_node_body(node, i);
        *size += body->size;
        *called_size += node->op->code == KN_OP_CALL ? body->size : body->called_size;
    }
    KN_REQUIRE(*called_size <= KN_MAX_INLINED_NODES, KILN_ERROR_UNSUPPORTED,
               "the calls of functions expand to more than %d nodes, which is the limit; a loop "
               "can take the place of repeated calls",
               KN_MAX_INLINED_NODES);
    KN_REQUIRE(*size <= KN_MAX_NODES && graph->nodes.count < KN_MAX_NODES, KILN_ERROR_UNSUPPORTED,
               "the graph has more than %d nodes, which is the limit", KN_MAX_NODES);
    return KILN_OK;
}

static kiln_status append_node(kn_graph *graph, kn_node draft, kn_arena *scratch,
                               const kn_node **added) {
    kn_call call;
    size_t size, called_size;
    KN_TRY(measure(graph, &draft, &size, &called_size));
    KN_TRY(kn_node_call(&draft, scratch, &call));
    call.symbols = &graph->symbols;
    KN_TRY_IN(kn_call_infer(&call), KN_NODE_FORMAT, draft.name, draft.op->name);

    kn_arena *arena = &graph->arena;
    draft.name = kn_arena_strdup(arena, draft.name);
    draft.inputs = kn_arena_copy(arena, draft.inputs, draft.input_count * sizeof *draft.inputs);
    draft.outputs = kn_arena_alloc(arena, (size_t)draft.output_count, sizeof *draft.outputs);
    kn_node *node = kn_arena_copy(arena, &draft, sizeof draft);
    if (!node || !node->name || !node->inputs || !node->outputs)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < kn_node_body_count(node); i++) {
        const kn_graph *body = kn_node_body(node, i);
        KN_TRY(kn_arena_defer(arena, kn_graph_release, kn_graph_retain(body)));
        graph->nesting = KN_MAX(graph->nesting, body->nesting + 1);
    }
    for (int i = 0; i < node->output_count; i++) {
        const char *name = i ? kn_arena_printf(arena, "%s:%d", node->name, i) : node->name;
        KN_TRY(add_value(graph, name, &call.outputs[i].type, &node->outputs[i]));
        node->outputs[i]->producer = node;
    }
    KN_TRY(kn_foresee(graph, node, &call, scratch));
    *added = node;
    KN_TRY(KN_PUSH(arena, &graph->nodes, node));
    graph->size = size;
    graph->called_size = called_size;
    return KILN_OK;
}

kiln_status kn_graph_append(kn_graph *graph, const char *name, const kn_op *op,
                            const kn_attrs *attrs, kn_value *const *inputs, int input_count,
                            const kn_node **node) {
    while (input_count > 0 && !inputs[input_count - 1])
        input_count--;
    kn_node draft = {
        .id = graph->nodes.count,
        .name = name,
        .op = op,
        .attrs = attrs ? *attrs : op->defaults,
        .input_count = input_count,
        .output_count = kn_op_output_count(op, attrs),
        .inputs = (kn_value **)inputs,
    };
    kn_arena scratch = {0};
    size_t value_count = graph->values.count;
    kiln_status status = append_node(graph, draft, &scratch, node);
    if (status != KILN_OK)
        graph->values.count = value_count;
    kn_arena_free(&scratch);
    return status;
}

kiln_status kn_graph_add_node(kn_graph *graph, const char *name, const kn_op *op,
                              const kn_attrs *attrs, kn_value *const *inputs, int input_count,
                              kn_value **outputs) {
    const kn_node *node;
    KN_TRY(kn_graph_append(graph, name, op, attrs, inputs, input_count, &node));
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = node->outputs[i];
    return KILN_OK;
}

kiln_status kn_graph_add_output(kn_graph *graph, const char *name, kn_value *value) {
    KN_REQUIRE(!kn_map_get(&graph->output_names, name), KILN_ERROR_TYPE,
               "two outputs are named '%s'", name);
    const char *copy = kn_arena_strdup(&graph->arena, name);
    if (!copy)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_map_put(&graph->output_names, &graph->arena, copy, value));
    return KN_PUSH(&graph->arena, &graph->outputs, (kn_output){copy, value});
}

kiln_status kn_graph_rename(kn_graph *graph, kn_value *value, const char *name) {
    const char *copy = kn_arena_strdup(&graph->arena, name);
    if (!copy)
        return KILN_ERROR_MEMORY;
    value->name = copy;
    return KILN_OK;
}

/* `metadata_keys` maps a key to its place in `metadata`, because that array moves as it grows. */
kiln_status kn_graph_set_metadata(kn_graph *graph, const char *key, const char *value) {
    kn_arena *arena = &graph->arena;
    kn_property property = {kn_arena_strdup(arena, key), kn_arena_strdup(arena, value)};
    if (!property.key || !property.value)
        return KILN_ERROR_MEMORY;
    size_t *place = kn_map_get(&graph->metadata_keys, key);
    if (place) {
        graph->metadata.items[*place] = property;
        return KILN_OK;
    }
    place = kn_arena_copy(arena, &graph->metadata.count, sizeof *place);
    if (!place)
        return KILN_ERROR_MEMORY;
    KN_TRY(KN_PUSH(arena, &graph->metadata, property));
    kiln_status status = kn_map_put(&graph->metadata_keys, arena, property.key, place);
    graph->metadata.count -= status != KILN_OK;
    return status;
}

const char *kn_graph_metadata(const kn_graph *graph, const char *key) {
    const size_t *place = kn_map_get(&graph->metadata_keys, key);
    return place ? graph->metadata.items[*place].value : NULL;
}
