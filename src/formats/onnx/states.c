#include "formats/onnx/states.h"

#include "base/json.h"
#include "base/memory.h"

static kiln_status pair_up(const kn_onnx_graph *graph, const json_t *list, kn_arena *arena,
                           kn_onnx_states *states) {
    size_t count = json_array_size(list);
    for (size_t i = 0; i < count && count <= graph->outputs.count; i++) {
        const json_t *item = json_array_get(list, i);
        kn_onnx_state state = {json_string_value(json_object_get(item, "name")),
                               json_string_value(json_object_get(item, "input")),
                               json_string_value(json_object_get(item, "output"))};
        const char *output = graph->outputs.items[graph->outputs.count - count + i].name;
        if (!state.name || !state.input || !state.output || strcmp(state.output, output) != 0 ||
            !kn_map_get(&graph->initializer_names, state.input)) {
            states->count = 0;
            break;
        }
        KN_TRY(KN_PUSH(arena, states, state));
    }
    return KILN_OK;
}

kiln_status kn_onnx_find_states(const kn_onnx_model *model, kn_arena *arena,
                                kn_onnx_states *states) {
    *states = (kn_onnx_states){0};
    for (size_t i = 0; i < model->metadata.count; i++) {
        const kn_property *property = &model->metadata.items[i];
        if (strcmp(property->key, KN_ONNX_STATES_KEY) != 0)
            continue;
        json_t *list;
        kiln_status status = kn_json_parse(arena, property->value, strlen(property->value), &list);
        if (status != KILN_OK)
            return status == KILN_ERROR_MEMORY ? status : KILN_OK;
        return pair_up(model->graph, list, arena, states);
    }
    return KILN_OK;
}

kiln_status kn_onnx_describe_states(const kn_onnx_states *states, kn_arena *arena,
                                    const char **text) {
    json_t *list = json_array();
    for (size_t i = 0; i < states->count; i++) {
        const kn_onnx_state *state = &states->items[i];
        kn_json_append(&list, json_pack("{s:o, s:o, s:o}", "name", kn_json_text(state->name),
                                        "input", kn_json_text(state->input), "output",
                                        kn_json_text(state->output)));
    }
    char *made;
    KN_TRY(kn_json_finish(list, &made));
    *text = made;
    return kn_arena_defer(arena, kn_free, made);
}
