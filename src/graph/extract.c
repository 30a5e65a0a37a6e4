#include "graph/extract.h"

#include <stdio.h>

#include "base/memory.h"

/* `owner` is a graph of nothing but symbols, or NULL. */
static kiln_status create_borrowing(const char *name, const kn_graph *owner, kn_graph **graph) {
    KN_TRY(kn_graph_create(name, graph));
    if (!owner)
        return KILN_OK;
    (*graph)->symbol_owner = owner;
    (*graph)->symbols = owner->symbols;
    kiln_status status = kn_arena_defer(&(*graph)->arena, kn_graph_release, kn_graph_retain(owner));
    if (status != KILN_OK) {
        kn_graph_release(*graph);
        *graph = NULL;
    }
    return status;
}

kiln_status kn_graph_create_with(const char *name, const kn_symbols *symbols, kn_graph **graph) {
    kn_graph *owner = NULL;
    *graph = NULL;
    kiln_status status = symbols->names.count ? kn_graph_create("", &owner) : KILN_OK;
    /* Interned in order, each symbol keeps its number. */
    for (size_t i = 0; status == KILN_OK && i < symbols->names.count; i++) {
        int64_t dim;
        status = kn_symbols_intern(&owner->symbols, &owner->arena, symbols->names.items[i], &dim);
    }
    if (status == KILN_OK)
        status = create_borrowing(name, owner, graph);
    kn_graph_release(owner);
    return status;
}

kiln_status kn_graph_create_like(const char *name, const kn_graph *model, kn_graph **graph) {
    return model->symbol_owner ? create_borrowing(name, model->symbol_owner, graph)
                               : kn_graph_create_with(name, &model->symbols, graph);
}

kiln_status kn_graph_add_stand_in(kn_graph *graph, const kn_value *value, kn_value **input) {
    const char *name = value->name;
    for (size_t n = graph->inputs.count; name && kn_map_get(&graph->input_names, name); n++)
        name = kn_arena_printf(&graph->arena, "%s_%zu", value->name, n);
    if (!name)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_graph_add_input(graph, name, &value->type, input));
    (*input)->known = value->known;
    if (value->known)
        KN_TRY(kn_tensor_give(&graph->arena, kiln_tensor_retain(value->known)));
    if (!value->sizes)
        return KILN_OK;
    (*input)->sizes = kn_arena_copy(&graph->arena, value->sizes, sizeof *value->sizes);
    return (*input)->sizes ? KILN_OK : KILN_ERROR_MEMORY;
}

kiln_status kn_graph_copy_node(kn_graph *graph, const kn_node *node, kn_value *const *inputs,
                               const kn_node **copy) {
    KN_TRY(kn_graph_append(graph, node->name, node->op, &node->attrs, inputs, node->input_count,
                           copy));
    for (int i = 0; i < node->output_count; i++)
        KN_TRY(kn_graph_rename(graph, (*copy)->outputs[i], node->outputs[i]->name));
    return KILN_OK;
}

kiln_status kn_map_value(kn_graph *target, kn_value **map, const kn_value *value,
                         kn_value **mapped) {
    if (value && !map[value->id]) {
        KN_REQUIRE(
            value->constant, KILN_ERROR_ARGUMENT,
            "'%s' belongs to a loop or a function, and is used outside it; return it instead",
            value->name);
        KN_TRY(kn_graph_add_constant(target, value->name, value->constant, &map[value->id]));
    }
    *mapped = value ? map[value->id] : NULL;
    return KILN_OK;
}

static kiln_status copy_node(kn_graph *target, const kn_node *node, kn_value **map,
                             kn_value **inputs) {
    for (int i = 0; i < node->input_count; i++)
        KN_TRY(kn_map_value(target, map, node->inputs[i], &inputs[i]));
    const kn_node *copy;
    KN_TRY(kn_graph_copy_node(target, node, inputs, &copy));
    for (int i = 0; i < node->output_count; i++)
        map[node->outputs[i]->id] = copy->outputs[i];
    return KILN_OK;
}

kiln_status kn_copy_part(kn_graph *target, const kn_part *part, kn_value **map) {
    for (size_t i = 0; i < part->nodes.count; i++) {
        const kn_node *node = part->nodes.items[i];
        kn_value **inputs = kn_alloc((size_t)node->input_count, sizeof *inputs);
        kiln_status status = inputs ? copy_node(target, node, map, inputs) : KILN_ERROR_MEMORY;
        kn_free(inputs);
        KN_TRY(status);
    }
    return KILN_OK;
}

static void unmap(kn_value *const *values, size_t count, kn_value **map) {
    for (size_t i = 0; i < count; i++)
        if (values[i])
            map[values[i]->id] = NULL;
}

void kn_unmap_part(const kn_part *part, kn_value **map) {
    unmap(part->inputs.items, part->inputs.count, map);
    unmap(part->outputs.items, part->outputs.count, map);
    for (size_t i = 0; i < part->nodes.count; i++) {
        const kn_node *node = part->nodes.items[i];
        unmap(node->inputs, (size_t)node->input_count, map);
        unmap(node->outputs, (size_t)node->output_count, map);
    }
}

static kiln_status fill(kn_graph *graph, const kn_part *part, kn_value **map) {
    for (size_t i = 0; i < part->inputs.count; i++)
        KN_TRY(
            kn_graph_add_stand_in(graph, part->inputs.items[i], &map[part->inputs.items[i]->id]));
    KN_TRY(kn_copy_part(graph, part, map));
    for (size_t i = 0; i < part->outputs.count; i++) {
        char name[32];
        kn_value *value;
        (void)snprintf(name, sizeof name, "result_%zu", i);
        KN_TRY(kn_map_value(graph, map, part->outputs.items[i], &value));
        KN_TRY(kn_graph_add_output(graph, name, value));
    }
    return KILN_OK;
}

kiln_status kn_graph_extract(const kn_graph *model, const char *name, const kn_part *part,
                             kn_value **map, kn_graph **graph) {
    KN_TRY(kn_graph_create_like(name, model, graph));
    kiln_status status = fill(*graph, part, map);
    kn_unmap_part(part, map);
    if (status != KILN_OK) {
        kn_graph_release(*graph);
        *graph = NULL;
    }
    return status;
}
