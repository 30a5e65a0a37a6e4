/* The user's files for the check: real inputs, and outputs that the original framework saved. */
#include "base/util.h"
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
    sample->inputs = kn_arena_alloc(arena, kn_graph_plain_inputs(graph), sizeof *sample->inputs);
    sample->outputs = kn_arena_alloc(arena, kn_graph_plain_outputs(graph), sizeof *sample->outputs);
    if (!sample->inputs || !sample->outputs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < kn_graph_plain_inputs(graph); i++) {
        const kn_value *input = graph->inputs.items[i];
        KN_TRY(take(arena, saved, "input", input->name, input->type.dtype, &sample->inputs[i]));
    }
    for (size_t i = 0; i < kn_graph_plain_outputs(graph); i++) {
        const kn_output *output = &graph->outputs.items[i];
        KN_TRY(take(arena, saved, "output", output->name, output->value->type.dtype,
                    &sample->outputs[i]));
    }
    return kn_graph_check_inputs(graph, sample->inputs, kn_graph_plain_inputs(graph));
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

/* How many times a fixed batch fits into the one that is given. */
static int64_t count_parts(const kn_type *declared, const kn_type *given) {
    bool divides = declared->rank > 0 && declared->rank == given->rank && declared->dims[0] > 0 &&
                   given->dims[0] > 0 && given->dims[0] % declared->dims[0] == 0;
    return divides ? given->dims[0] / declared->dims[0] : 1;
}

static kiln_status add_part(kn_verifier *verifier, kiln_tensor *const *given, int64_t part,
                            int64_t parts) {
    size_t count = kn_graph_plain_inputs(verifier->source);
    kiln_tensor **inputs = kn_arena_copy(verifier->arena, given, count * sizeof *given);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; parts > 1 && i < count; i++) {
        kn_type type = given[i]->type;
        if (count_parts(&verifier->source->inputs.items[i]->type, &type) != parts)
            continue;
        type.dims[0] /= parts;
        KN_TRY(kn_tensor_from(&type, (char *)given[i]->data + (size_t)part * kn_type_bytes(&type),
                              &inputs[i]));
        KN_TRY(kn_tensor_give(verifier->arena, inputs[i]));
    }
    KN_TRY(kn_graph_check_inputs(verifier->source, inputs, count));
    return KN_PUSH(verifier->arena, &verifier->samples, inputs);
}

/* A lone tensor suits a lone input, whatever its name. */
static kiln_status read_inputs(kn_verifier *verifier, const kiln_dict *saved) {
    size_t count = kn_graph_plain_inputs(verifier->source);
    kiln_tensor **given = kn_arena_alloc(verifier->arena, count, sizeof *given);
    if (!given)
        return KILN_ERROR_MEMORY;
    int64_t parts = 1;
    for (size_t i = 0; i < count; i++) {
        const kn_value *input = verifier->source->inputs.items[i];
        bool is_lone = count == 1 && kiln_dict_count(saved) == 1;
        KN_TRY(take(verifier->arena, saved, "input",
                    is_lone ? kiln_dict_name(saved, 0) : input->name, input->type.dtype,
                    &given[i]));
        parts = KN_MAX(parts, count_parts(&input->type, &given[i]->type));
    }
    for (int64_t part = 0; part < parts; part++)
        KN_TRY(add_part(verifier, given, part, parts));
    return KILN_OK;
}

kiln_status kn_verifier_sample(kn_verifier *verifier, const char *path) {
    kiln_dict *saved;
    KN_TRY(kiln_dict_load(path, &saved));
    KN_TRY(kn_arena_defer(verifier->arena, kn_dict_cleanup, saved));
    KN_TRY_IN(read_inputs(verifier, saved), "%s", path);
    return KILN_OK;
}
