/* What a file says of itself, without building its graph. */
#include "base/json.h"
#include "formats/mindir/mindir.h"
#include "formats/mindir/reading.h"

kiln_status kn_mindir_list_unsupported(const kn_mindir_model *model, kn_arena *arena,
                                       kn_unsupported *unsupported) {
    for (size_t i = 0; i < model->graphs.count; i++) {
        const kn_mindir_items *nodes = &model->graphs.items[i]->nodes;
        for (size_t k = 0; k < nodes->count; k++) {
            const kn_mindir_item *node = nodes->items[k];
            if (node->op && !kn_ms_find_operator(node->op))
                KN_TRY(kn_unsupported_add(unsupported, arena, node->label, "%s", node->op));
        }
    }
    return KILN_OK;
}

/* Adds a tensor, or a tuple's tensors as NAME.0, NAME.1 and so on. */
static kiln_status flatten(const kn_mindir_value *value, const char *name, kn_arena *arena,
                           kn_mindir_declarations *list) {
    static const kn_mindir_value untyped = {KN_MINDIR_OTHER};
    value = value ? value : &untyped;
    if (!name)
        return KILN_ERROR_MEMORY;
    if (value->kind == KN_MINDIR_NONE || value->kind == KN_MINDIR_MONAD)
        return KILN_OK;
    if (value->kind != KN_MINDIR_TUPLE)
        return KN_PUSH(arena, list, (kn_declared){name, kn_mindir_declared_type(value)});
    for (size_t i = 0; i < value->items.count; i++)
        KN_TRY(
            flatten(value->items.items[i], kn_arena_printf(arena, "%s.%zu", name, i), arena, list));
    return KILN_OK;
}

static kiln_status name_input(const json_t *entry, kn_symbols *symbols, kn_arena *arena,
                              kn_declared *input) {
    const char *name = json_string_value(json_object_get(entry, "name"));
    input->name = name ? name : input->name;
    for (int axis = 0; axis < input->type.rank; axis++) {
        const char *symbol =
            json_string_value(json_array_get(json_object_get(entry, "shape"), (size_t)axis));
        if (symbol && *symbol && input->type.dims[axis] < 0)
            KN_TRY(kn_symbols_intern(symbols, arena, symbol, &input->type.dims[axis]));
    }
    return KILN_OK;
}

static kiln_status apply_names(const char *text, kn_symbols *symbols, kn_arena *arena,
                               kn_mindir_ports *ports) {
    json_t *root;
    KN_TRY_IN(kn_json_parse(arena, text, strlen(text), &root), "user_info " KN_MINDIR_PORTS_KEY);
    const json_t *inputs = json_object_get(root, "inputs");
    const json_t *outputs = json_object_get(root, "outputs");
    for (size_t i = 0; i < ports->inputs.count; i++)
        KN_TRY(name_input(json_array_get(inputs, i), symbols, arena, &ports->inputs.items[i]));
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(outputs, i), "name"));
        if (!name)
            return KN_MINDIR_DAMAGED("user_info " KN_MINDIR_PORTS_KEY " leaves an output unnamed");
        KN_TRY(KN_PUSH(arena, &ports->outputs, name));
    }
    return KILN_OK;
}

/* Only the dimensions of a lone input can be named without a guess at which are equal. */
static kiln_status name_dimensions(kn_symbols *symbols, kn_arena *arena, kn_type *type) {
    static const char *const of_images[] = {"N", "C", "H", "W"};
    for (int axis = 0; axis < (type->rank == 4 ? 4 : type->rank > 0); axis++)
        if (type->dims[axis] < 0)
            KN_TRY(kn_symbols_intern(symbols, arena, of_images[axis], &type->dims[axis]));
    return KILN_OK;
}

kiln_status kn_mindir_find_ports(const kn_mindir_model *model, kn_symbols *symbols, kn_arena *arena,
                                 kn_mindir_ports *ports) {
    const kn_mindir_items *inputs = &model->graphs.items[0]->inputs;
    *ports = (kn_mindir_ports){0};
    for (size_t i = 0; i < inputs->count; i++)
        KN_TRY(flatten(inputs->items[i]->value, inputs->items[i]->label, arena, &ports->inputs));
    for (size_t i = 0; i < model->user_info.count; i++)
        if (strcmp(model->user_info.items[i].key, KN_MINDIR_PORTS_KEY) == 0)
            return apply_names(model->user_info.items[i].value, symbols, arena, ports);
    return ports->inputs.count == 1 ? name_dimensions(symbols, arena, &ports->inputs.items[0].type)
                                    : KILN_OK;
}

static kiln_status list_outputs(const kn_mindir_model *model, const kn_mindir_ports *ports,
                                kn_arena *arena, kn_outline *outline) {
    const kn_mindir_items *outputs = &model->graphs.items[0]->outputs;
    kn_mindir_declarations flat = {0};
    for (size_t i = 0; i < outputs->count; i++) {
        kn_mindir_value *type = outputs->items[i]->value;
        if (outputs->items[i]->declared.size)
            KN_TRY(kn_mindir_parse_value(model->file, outputs->items[i]->declared, arena, &type));
        KN_TRY(flatten(type,
                       outputs->count > 1 ? kn_arena_printf(arena, "output.%zu", i) : "output",
                       arena, &flat));
    }
    for (size_t i = 0; i < flat.count; i++) {
        if (i < ports->outputs.count)
            flat.items[i].name = ports->outputs.items[i];
        KN_TRY(KN_PUSH(arena, &outline->outputs, flat.items[i]));
    }
    return KILN_OK;
}

kiln_status kn_mindir_outline(kn_file *file, kn_arena *arena, kn_outline *outline) {
    kn_mindir_model model;
    kn_mindir_ports ports;
    KN_TRY(kn_mindir_parse(file, arena, &model));
    KN_TRY(kn_mindir_find_ports(&model, &outline->symbols, arena, &ports));
    outline->producer = model.producer;
    for (size_t i = 0; i < ports.inputs.count; i++)
        KN_TRY(KN_PUSH(arena, &outline->inputs, ports.inputs.items[i]));
    KN_TRY(list_outputs(&model, &ports, arena, outline));
    for (size_t i = 0; i < model.items.count; i++) {
        const kn_mindir_item *item = model.items.items[i];
        outline->node_count += item->role == KN_MINDIR_NODE;
        if (item->role == KN_MINDIR_PARAMETER ||
            (item->role == KN_MINDIR_CONSTANT && kn_mindir_has_elements(item->value)))
            KN_TRY(KN_PUSH(arena, &outline->tensors,
                           (kn_declared){item->label, kn_mindir_declared_type(item->value)}));
    }
    return kn_mindir_list_unsupported(&model, arena, &outline->unsupported);
}
