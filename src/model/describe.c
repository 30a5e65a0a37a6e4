#include "model/describe.h"

json_t *kn_describe_shape(const kn_type *type, const kn_symbols *symbols) {
    json_t *shape = type->rank < 0 ? json_null() : json_array();
    for (int i = 0; i < type->rank; i++)
        kn_json_append(&shape, type->dims[i] >= 0
                                   ? json_integer(type->dims[i])
                                   : kn_json_text(kn_symbols_name(symbols, type->dims[i])));
    return shape;
}

json_t *kn_describe_tensor(const char *name, const kn_type *type, const kn_symbols *symbols) {
    return json_pack("{s:o, s:s, s:o}", "name", kn_json_text(name), "dtype",
                     kiln_dtype_name(type->dtype), "shape", kn_describe_shape(type, symbols));
}

json_t *kn_describe_inputs(const kn_graph *graph) {
    json_t *list = json_array();
    for (size_t i = 0; graph && i < kn_graph_plain_inputs(graph); i++) {
        const kn_value *input = graph->inputs.items[i];
        kn_json_append(&list, kn_describe_tensor(input->name, &input->type, &graph->symbols));
    }
    return list;
}

json_t *kn_describe_outputs(const kn_graph *graph) {
    json_t *list = json_array();
    for (size_t i = 0; graph && i < kn_graph_plain_outputs(graph); i++) {
        const kn_output *output = &graph->outputs.items[i];
        kn_json_append(&list,
                       kn_describe_tensor(output->name, &output->value->type, &graph->symbols));
    }
    return list;
}

json_t *kn_describe_states(const kn_graph *graph) {
    json_t *list = json_array();
    for (size_t i = 0; graph && i < graph->states.count; i++) {
        const kn_value *state = graph->inputs.items[kn_graph_plain_inputs(graph) + i];
        kn_json_append(&list, kn_describe_tensor(state->name, &state->type, NULL));
    }
    return list;
}

json_t *kn_describe_dict(const kiln_dict *dict) {
    json_t *list = json_array();
    for (size_t i = 0; i < kiln_dict_count(dict); i++)
        kn_json_append(&list, kn_describe_tensor(kiln_dict_name(dict, i),
                                                 &kiln_dict_tensor(dict, i)->type, NULL));
    return list;
}

json_t *kn_describe_strings(const char *const *strings, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        kn_json_append(&list, kn_json_text(strings[i]));
    return list;
}
