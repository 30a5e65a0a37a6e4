/* Running two models on the same inputs, and reporting as docs/json.md describes. */
#include <math.h>

#include "base/util.h"
#include "model/describe.h"
#include "model/divergence.h"
#include "model/model.h"
#include "model/verify.h"
#include "tensor/compare.h"

#define UNPAIRED SIZE_MAX

static const char *const ordinals[] = {"first", "second"};

typedef struct comparison {
    kn_arena arena;
    kiln_compare_options options;
    const kiln_model *models[2];
    kn_side sides[2];
    /* For each of the first model's ports, the second's index or UNPAIRED. */
    size_t *input_twins, *output_twins;
    bool *is_output_paired; /* of the second model */
    double *errors;         /* by the first model's output */
    bool agree;
    kn_divergence divergence;
    kn_notes notes;
} comparison;

/* By name, and what is left over in order. */
static kiln_status pair_ports(comparison *self, const kiln_port *ours, size_t count,
                              const kiln_port *theirs, size_t their_count, size_t **twins,
                              bool **is_taken) {
    kn_map by_name = {0};
    *twins = kn_arena_alloc(&self->arena, count, sizeof **twins);
    *is_taken = kn_arena_alloc(&self->arena, their_count, sizeof **is_taken);
    if (!*twins || !*is_taken)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < their_count; i++)
        KN_TRY(kn_map_put(&by_name, &self->arena, theirs[i].name, *is_taken + i));
    for (size_t i = 0; i < count; i++) {
        bool *taken = kn_map_get(&by_name, ours[i].name);
        (*twins)[i] = taken ? (size_t)(taken - *is_taken) : UNPAIRED;
        if (taken)
            *taken = true;
    }
    for (size_t i = 0, next = 0; i < count; i++) {
        while (next < their_count && (*is_taken)[next])
            next++;
        if ((*twins)[i] != UNPAIRED || next == their_count)
            continue;
        (*twins)[i] = next;
        (*is_taken)[next] = true;
        if (count > 1 || their_count > 1)
            KN_TRY(KN_NOTE(&self->notes, "paired '%s' with '%s' by their order", ours[i].name,
                           theirs[next].name));
    }
    return KILN_OK;
}

static kiln_status prepare(comparison *self) {
    for (int i = 0; i < 2; i++) {
        kn_side *side = &self->sides[i];
        const kn_graph *graph = side->graph = self->models[i]->graph;
        side->inputs =
            kn_arena_alloc(&self->arena, kn_graph_plain_inputs(graph), sizeof(kiln_tensor *));
        side->differs = kn_arena_alloc(&self->arena, kn_graph_plain_outputs(graph), sizeof(bool));
        if (!side->inputs || !side->differs)
            return KILN_ERROR_MEMORY;
    }
    const kiln_model *first = self->models[0], *second = self->models[1];
    size_t count = kn_graph_plain_inputs(first->graph);
    KN_REQUIRE(count == kn_graph_plain_inputs(second->graph), KILN_ERROR_TYPE,
               "the first model has %zu input%s and the second %zu, so they cannot be compared",
               count, kn_plural(count), kn_graph_plain_inputs(second->graph));
    bool *is_input_paired;
    KN_TRY(pair_ports(self, first->inputs, count, second->inputs, count, &self->input_twins,
                      &is_input_paired));
    return pair_ports(self, first->outputs, kn_graph_plain_outputs(first->graph), second->outputs,
                      kn_graph_plain_outputs(second->graph), &self->output_twins,
                      &self->is_output_paired);
}

/* Gives input `index` of the first model to both, each in its own floating-point type. */
static kiln_status feed(comparison *self, size_t index, kiln_tensor *tensor) {
    for (int i = 0; i < 2; i++) {
        size_t place = i ? self->input_twins[index] : index;
        kiln_dtype dtype = self->models[i]->inputs[place].dtype, given = tensor->type.dtype;
        bool are_floats = kn_dtype_is_float(dtype) && kn_dtype_is_float(given);
        KN_TRY(kiln_tensor_cast(tensor, are_floats ? dtype : given, &self->sides[i].inputs[place]));
        KN_TRY(kn_tensor_give(&self->arena, self->sides[i].inputs[place]));
    }
    return KILN_OK;
}

/* `size` is for what both leave dynamic, other than the batch. */
static kiln_status seed_input(comparison *self, size_t index, int64_t size, bool *has_guessed) {
    const kn_graph *first = self->sides[0].graph, *second = self->sides[1].graph;
    const kn_value *ours = first->inputs.items[index];
    const kn_value *theirs = second->inputs.items[self->input_twins[index]];
    kn_type type = ours->type;
    bool fits = type.rank == theirs->type.rank;
    for (int axis = 0; fits && axis < type.rank; axis++) {
        int64_t a = type.dims[axis], b = theirs->type.dims[axis];
        fits = a < 0 || b < 0 || a == b;
        *has_guessed = *has_guessed || (a < 0 && b < 0 && axis > 0);
        type.dims[axis] = a >= 0 || b >= 0 ? KN_MAX(a, b) : axis ? size : 1;
    }
    KN_REQUIRE(fits, KILN_ERROR_TYPE,
               "no input suits both models: '%s' is %s in the first, and '%s' is %s in the second; "
               "--shape gives both one shape",
               ours->name, kn_type_text(&ours->type, &first->symbols).text, theirs->name,
               kn_type_text(&theirs->type, &second->symbols).text);
    kiln_tensor *noise;
    KN_TRY(kiln_tensor_random(type.dtype, type.rank, type.dims, index + 1, &noise));
    KN_TRY(kn_tensor_give(&self->arena, noise));
    return feed(self, index, noise);
}

static kiln_status run_both(comparison *self) {
    for (int i = 0; i < 2; i++) {
        kn_side *side = &self->sides[i];
        kn_verifier runner = {&self->arena, side->graph, self->options.threads};
        KN_TRY_IN(kn_verifier_run(&runner, side->inputs, &side->outputs), "running the %s model",
                  ordinals[i]);
    }
    return KILN_OK;
}

static kiln_status run_seeded(comparison *self) {
    static const int64_t usual[] = KN_USUAL_SIZES;
    kiln_status status = KILN_ERROR_TYPE;
    bool has_guessed = true;
    for (size_t i = 0; i < KN_COUNT_OF(usual) && status == KILN_ERROR_TYPE && has_guessed; i++) {
        has_guessed = false;
        for (size_t k = 0; k < kn_graph_plain_inputs(self->sides[0].graph); k++)
            KN_TRY(seed_input(self, k, usual[i], &has_guessed));
        status = run_both(self);
    }
    if (status == KILN_ERROR_TYPE && has_guessed)
        kn_error_append("; give the dynamic dimensions their sizes with --shape");
    return status;
}

static kiln_status run_given(comparison *self) {
    const kiln_compare_options *options = &self->options;
    size_t count = kn_graph_plain_inputs(self->sides[0].graph);
    KN_REQUIRE(options->input_count == count, KILN_ERROR_ARGUMENT,
               "the models take %zu input%s, not %zu", count, kn_plural(count),
               options->input_count);
    for (size_t i = 0; i < count; i++) {
        KN_REQUIRE(options->inputs[i], KILN_ERROR_ARGUMENT, "input %zu is NULL", i);
        KN_TRY(feed(self, i, options->inputs[i]));
    }
    return run_both(self);
}

static bool has_nan(const kiln_tensor *tensor) {
    for (size_t i = 0, count = kn_type_count(&tensor->type); i < count; i++)
        if (isnan(kn_load_real(tensor->type.dtype, tensor->data, i)))
            return true;
    return false;
}

static kiln_status judge(comparison *self) {
    kn_side *first = &self->sides[0], *second = &self->sides[1];
    size_t count = kn_graph_plain_outputs(first->graph);
    self->errors = kn_arena_alloc(&self->arena, count, sizeof *self->errors);
    if (!self->errors)
        return KILN_ERROR_MEMORY;
    bool any_pair_differs = false;
    for (size_t i = 0; i < count; i++) {
        size_t twin = self->output_twins[i];
        self->errors[i] = INFINITY;
        if (twin == UNPAIRED)
            continue;
        if (has_nan(first->outputs[i]))
            KN_TRY(KN_NOTE(&self->notes,
                           "output '%s' of the first model holds NaN, which agrees "
                           "with nothing",
                           first->graph->outputs.items[i].name));
        else
            KN_TRY(
                kn_error_across_types(second->outputs[twin], first->outputs[i], &self->errors[i]));
        first->differs[i] = second->differs[twin] = self->errors[i] > self->options.tolerance;
        any_pair_differs = any_pair_differs || first->differs[i];
    }
    self->agree = !any_pair_differs && count == kn_graph_plain_outputs(second->graph);
    if (!any_pair_differs)
        return KILN_OK;
    return kn_find_divergence(&self->arena, self->sides, self->options.tolerance,
                              self->options.threads, &self->divergence);
}

static json_t *error_json(double error) {
    return isfinite(error) ? json_real(error) : json_null();
}

static json_t *output_json(const kn_side *side, size_t index) {
    if (index == UNPAIRED)
        return json_null();
    return kn_describe_tensor(side->graph->outputs.items[index].name, &side->outputs[index]->type,
                              NULL);
}

static json_t *pair_json(const comparison *self, size_t ours, size_t theirs) {
    double error = ours == UNPAIRED ? INFINITY : self->errors[ours];
    return json_pack("{s:o, s:o, s:o, s:b}", "first", output_json(&self->sides[0], ours), "second",
                     output_json(&self->sides[1], theirs), "error", error_json(error), "agree",
                     error <= self->options.tolerance);
}

static json_t *layer_json(const kn_value *value) {
    if (!value)
        return json_null();
    json_t *layer = kn_describe_tensor(value->name, &value->type, NULL);
    kn_json_set(&layer, "layer", kn_json_text(value->producer->name));
    kn_json_set(&layer, "op", json_string(value->producer->op->name));
    return layer;
}

static json_t *divergence_json(const kn_divergence *found) {
    if (!found->values[0] && !found->values[1])
        return json_null();
    return json_pack("{s:o, s:o, s:o, s:o}", "first", layer_json(found->values[0]), "second",
                     layer_json(found->values[1]), "matched_by", kn_json_text(found->matched_by),
                     "error", error_json(found->error));
}

static json_t *report_json(const comparison *self) {
    const kn_side *first = &self->sides[0];
    json_t *inputs = json_array(), *outputs = json_array();
    for (size_t i = 0; i < kn_graph_plain_inputs(first->graph); i++)
        kn_json_append(&inputs, kn_describe_tensor(first->graph->inputs.items[i]->name,
                                                   &first->inputs[i]->type, NULL));
    for (size_t i = 0; i < kn_graph_plain_outputs(first->graph); i++)
        kn_json_append(&outputs, pair_json(self, i, self->output_twins[i]));
    for (size_t i = 0; i < kn_graph_plain_outputs(self->sides[1].graph); i++)
        if (!self->is_output_paired[i])
            kn_json_append(&outputs, pair_json(self, UNPAIRED, i));
    return json_pack("{s:b, s:f, s:b, s:o, s:o, s:o, s:o}", "agree", self->agree, "tolerance",
                     self->options.tolerance, "seeded_inputs", !self->options.inputs, "inputs",
                     inputs, "outputs", outputs, "divergence", divergence_json(&self->divergence),
                     "notes",
                     kn_describe_strings(self->notes.lines.items, self->notes.lines.count));
}

static kiln_status compare(comparison *self, char **report) {
    double *tolerance = &self->options.tolerance;
    KN_REQUIRE(isfinite(*tolerance), KILN_ERROR_ARGUMENT, "the tolerance must be a finite number");
    *tolerance = *tolerance == 0 ? KN_FLOAT32_TOLERANCE : fmax(*tolerance, 0);
    KN_TRY(prepare(self));
    KN_TRY(self->options.inputs ? run_given(self) : run_seeded(self));
    KN_TRY(judge(self));
    return kn_json_finish(report_json(self), report);
}

kiln_status kiln_model_compare(const kiln_model *first, const kiln_model *second,
                               const kiln_compare_options *options, char **report) {
    KN_REQUIRE_ARGUMENT(report);
    *report = NULL;
    KN_REQUIRE_ARGUMENT(first);
    KN_REQUIRE_ARGUMENT(second);
    comparison self = {.models = {first, second}};
    KN_TRY(kn_options_read(&self.options, sizeof self.options, options));
    kiln_status status = compare(&self, report);
    kn_arena_free(&self.notes.arena);
    kn_arena_free(&self.arena);
    return status;
}
