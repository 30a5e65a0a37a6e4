/* The file of inputs and outputs that the original framework saved. */
#include "model/model.h"
#include "model/verify.h"

static kiln_status refuse_absent(const kiln_dict *saved, const char *kind, const char *name) {
    kn_error_set("no tensor is named '%s', as the model's %s is", name, kind);
    for (size_t i = 0; i < kiln_dict_count(saved); i++)
        kn_error_append("%s'%s'", i ? ", " : "; the file has ", kiln_dict_name(saved, i));
    return KILN_ERROR_FORMAT;
}

/* NumPy makes float64 unless it is told otherwise, so one float type may stand for another. */
static kiln_status take(kn_arena *arena, const kiln_dict *saved, const char *kind, const char *name,
                        kiln_dtype dtype, kiln_tensor **tensor) {
    kiln_tensor *found = kiln_dict_find(saved, name);
    if (!found)
        return refuse_absent(saved, kind, name);
    bool are_floats = kn_dtype_is_float(dtype) && kn_dtype_is_float(found->type.dtype);
    KN_TRY(kiln_tensor_cast(found, are_floats ? dtype : found->type.dtype, tensor));
    return kn_tensor_give(arena, *tensor);
}

static kiln_status read_sample(kn_verifier *verifier, const kiln_dict *saved) {
    const kn_graph *graph = verifier->source;
    kn_arena *arena = verifier->arena;
    kn_sample *sample = &verifier->expected;
    sample->inputs = kn_arena_alloc(arena, graph->inputs.count, sizeof *sample->inputs);
    sample->outputs = kn_arena_alloc(arena, graph->outputs.count, sizeof *sample->outputs);
    if (!sample->inputs || !sample->outputs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kn_value *input = graph->inputs.items[i];
        KN_TRY(take(arena, saved, "input", input->name, input->type.dtype, &sample->inputs[i]));
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const kn_output *output = &graph->outputs.items[i];
        KN_TRY(take(arena, saved, "output", output->name, output->value->type.dtype,
                    &sample->outputs[i]));
    }
    return kn_graph_check_inputs(graph, sample->inputs, graph->inputs.count);
}

kiln_status kn_verifier_expect(kn_verifier *verifier, const char *path) {
    kiln_dict *saved;
    KN_TRY(kiln_dict_load(path, &saved));
    KN_TRY(kn_arena_defer(verifier->arena, kn_dict_cleanup, saved));
    KN_TRY_IN(read_sample(verifier, saved), "%s", path);
    const kn_graph *graph = verifier->source;
    for (size_t i = 0; i < kiln_dict_count(saved); i++) {
        const char *name = kiln_dict_name(saved, i);
        if (!kn_map_get(&graph->input_names, name) && !kn_map_get(&graph->output_names, name))
            KN_TRY(KN_NOTE(verifier->notes, "ignored '%s' in %s, which is no input or output", name,
                           path));
    }
    return KILN_OK;
}
