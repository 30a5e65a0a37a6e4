#include "source.h"

#include <stdlib.h>

#include "text.h"

kiln_open_options open_options(const options *given) {
    return (kiln_open_options){.struct_size = sizeof(kiln_open_options),
                               .arch = given->arch,
                               .settings = given->settings.words,
                               .shapes = given->shapes.words,
                               .batch = given->batch,
                               .progress = draw_progress,
                               .weights = (kiln_weights)given->weights,
                               .drop_prefixes = given->drop_prefixes.words,
                               .strip_prefixes = given->strip_prefixes.words,
                               .renames = given->renames.words,
                               .preprocessing = given->preprocessing.words,
                               .labels = given->labels};
}

size_t note_model(const kiln_model *model) {
    size_t count = 0;
    while (kiln_model_note(model, count))
        note("%s", kiln_model_note(model, count++));
    return count;
}

engine engine_of(kiln_model *model) {
    size_t count = kiln_model_input_count(model), outputs = kiln_model_output_count(model);
    return (engine){.model = model,
                    .inputs = must(calloc(count + 1, sizeof(kiln_tensor *))),
                    .input_count = count,
                    .outputs = must(calloc(outputs + 1, sizeof(kiln_tensor *))),
                    .output_count = outputs};
}

exit_status engine_open(engine *self, const options *given, size_t expected_runs) {
    *self = (engine){0};
    kiln_open_options opening = open_options(given);
    TRY(check(kiln_model_open(given->operands.words[0], &opening, &self->model)));
    *self = engine_of(self->model);
    note_model(self->model);

    const kiln_plan_options *planning =
        KILN_OPTIONS(kiln_plan_options, .device = given->device, .mode = (kiln_mode)given->mode,
                     .threads = given->threads, .expected_runs = (int64_t)expected_runs,
                     .precision = (kiln_precision)given->precision);
    TRY(check(kiln_plan_create(self->model, planning, &self->plan)));
    return check(kiln_session_create(self->plan, &self->session));
}

void release_tensors(kiln_tensor **tensors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        kiln_tensor_release(tensors[i]);
        tensors[i] = NULL;
    }
}

void engine_clear_inputs(engine *self) {
    release_tensors(self->inputs, self->input_count);
}

void engine_clear_outputs(engine *self) {
    release_tensors(self->outputs, self->output_count);
}

kiln_status engine_run(engine *self) {
    engine_clear_outputs(self);
    kiln_status status = kiln_session_run(self->session, self->inputs, self->input_count);
    for (size_t i = 0; i < self->output_count; i++)
        self->outputs[i] = kiln_tensor_retain(kiln_session_output(self->session, i));
    return status;
}

exit_status engine_describe(const engine *self, json_t **plan) {
    char *text;
    TRY(check(kiln_plan_describe(self->plan, &text)));
    *plan = adopt_json(text);
    const json_t *on_cpu = json_object_get(*plan, "cpu_operators");
    for (size_t i = 0; i < json_array_size(on_cpu); i++)
        note("node '%s' (%s) ran on the CPU, because the GPU has no kernel for it",
             string_field(json_array_get(on_cpu, i), "node"),
             string_field(json_array_get(on_cpu, i), "op"));
    return EXIT_DONE;
}

void engine_close(engine *self) {
    engine_clear_inputs(self);
    engine_clear_outputs(self);
    free(self->inputs);
    free(self->outputs);
    kiln_session_free(self->session);
    kiln_plan_release(self->plan);
    kiln_model_free(self->model);
}
