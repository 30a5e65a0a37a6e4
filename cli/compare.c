/* netkiln compare */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "inputs.h"
#include "table.h"
#include "text.h"

static bool has_checkpoint_options(const options *given) {
    return given->arch || given->weights || given->settings.count || given->renames.count ||
           given->drop_prefixes.count || given->strip_prefixes.count;
}

/* The options for checkpoints go to each source that can take them, since the usual pair is a
 * checkpoint and its export. `*refusal` tells why this source could not. */
static exit_status open_source(const options *given, size_t index, kiln_model **model,
                               char **refusal) {
    const char *source = given->operands.words[index];
    kiln_open_options opening = open_options(given);
    if (index) /* the second source gets the first one's tensors */
        opening.preprocessing = NULL;
    kiln_status status = kiln_model_open(source, &opening, model);
    if (status != KILN_ERROR_ARGUMENT || !has_checkpoint_options(given))
        return check(status);
    *refusal = formatted("%s", kiln_last_error());
    const kiln_open_options *bare =
        KILN_OPTIONS(kiln_open_options, .shapes = opening.shapes, .batch = opening.batch,
                     .progress = draw_progress, .preprocessing = opening.preprocessing);
    status = kiln_model_open(source, bare, model);
    /* Only a checkpoint's weights can fail for want of the options. */
    if (status == KILN_ERROR_WEIGHTS || status == KILN_ERROR_ARGUMENT)
        return FAIL(EXIT_BAD_USAGE, "%s", *refusal);
    return check(status);
}

static exit_status open_sources(const options *given, kiln_model *models[2]) {
    char *refusals[2] = {NULL, NULL};
    exit_status status = EXIT_DONE;
    for (size_t i = 0; i < 2 && status == EXIT_DONE; i++)
        status = open_source(given, i, &models[i], &refusals[i]);
    if (status == EXIT_DONE && refusals[0] && refusals[1])
        status = FAIL(EXIT_BAD_USAGE, "neither source takes the options:\n%s\n%s", refusals[0],
                      refusals[1]);
    for (size_t i = 0; i < 2; i++) {
        const char *source = given->operands.words[i];
        if (status == EXIT_DONE && refusals[i])
            note("opened %s without the options for checkpoints: %s", source, refusals[i]);
        for (size_t k = 0; status == EXIT_DONE && kiln_model_note(models[i], k); k++)
            note("%s: %s", source, kiln_model_note(models[i], k));
        free(refusals[i]);
    }
    return status;
}

static void add_output(table *rows, const json_t *pair) {
    const json_t *first = json_object_get(pair, "first"), *second = json_object_get(pair, "second");
    table_cell(rows, "output");
    if (json_is_null(first) || json_is_null(second)) {
        table_cell(rows, "%s: only the %s model has it",
                   string_field(json_is_null(first) ? second : first, "name"),
                   json_is_null(first) ? "second" : "first");
        return;
    }
    const json_t *ours = json_object_get(first, "shape"),
                 *theirs = json_object_get(second, "shape");
    bool same_name = json_equal(json_object_get(first, "name"), json_object_get(second, "name"));
    char *names = formatted("%s%s%s", string_field(first, "name"), same_name ? "" : " and ",
                            same_name ? "" : string_field(second, "name"));
    if (json_is_number(json_object_get(pair, "error")))
        table_cell(rows, "%s: error %.2g", names, number_field(pair, "error"));
    else if (json_equal(ours, theirs))
        table_cell(rows, "%s: not equal", names);
    else
        table_cell(rows, "%s: shapes %s and %s", names, shape_text(ours).text,
                   shape_text(theirs).text);
    free(names);
}

static void print_divergence(const json_t *divergence) {
    print_line("The first layer that diverges:");
    table rows = {.alignment = "ll", .indent = 2};
    static const char *const sides[] = {"first", "second"};
    for (size_t i = 0; i < COUNT(sides); i++) {
        const json_t *layer = json_object_get(divergence, sides[i]);
        table_cell(&rows, "%s", sides[i]);
        if (json_is_null(layer))
            table_cell(&rows, "has no such layer");
        else
            table_cell(&rows, "%s (%s) %s", string_field(layer, "layer"), string_field(layer, "op"),
                       shape_text(json_object_get(layer, "shape")).text);
    }
    if (json_is_number(json_object_get(divergence, "error"))) {
        table_cell(&rows, "error");
        table_cell(&rows, "%.2g, matched by %s", number_field(divergence, "error"),
                   string_field(divergence, "matched_by"));
    }
    table_print(&rows);
}

static void print_report(const json_t *report, const options *given) {
    print_line("%s against %s", given->operands.words[1], given->operands.words[0]);
    table rows = {.alignment = "ll", .indent = 2};
    const json_t *inputs = json_object_get(report, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        table_cell(&rows, "input");
        table_cell(&rows, "%s: %s %s, from %s", string_field(input, "name"),
                   string_field(input, "dtype"), shape_text(json_object_get(input, "shape")).text,
                   given->input ? given->input : "seeded noise");
    }
    const json_t *outputs = json_object_get(report, "outputs");
    for (size_t i = 0; i < json_array_size(outputs); i++)
        add_output(&rows, json_array_get(outputs, i));
    table_print(&rows);
    print_line("The outputs %s, with a tolerance of %g.",
               json_is_true(json_object_get(report, "agree")) ? "agree" : "differ",
               number_field(report, "tolerance"));
    if (json_is_object(json_object_get(report, "divergence")))
        print_divergence(json_object_get(report, "divergence"));
}

static exit_status compare_models(engine *first, const kiln_model *second, const options *given,
                                  double tolerance) {
    if (given->input) {
        input_file file = {must(strdup(given->input))};
        exit_status status = load_input(first, &file);
        free(file.path);
        TRY(status);
    }
    const kiln_compare_options *comparing = KILN_OPTIONS(
        kiln_compare_options, .inputs = given->input ? first->inputs : NULL,
        .input_count = first->input_count, .threads = given->threads, .tolerance = tolerance);
    char *text;
    TRY(check(kiln_model_compare(first->model, second, comparing, &text)));
    json_t *report = adopt_json(text);
    note_each(json_object_get(report, "notes"), 0);
    if (given->json)
        print_json(json_incref(report));
    else
        print_report(report, given);
    bool agree = json_is_true(json_object_get(report, "agree"));
    json_decref(report);
    return agree ? EXIT_DONE : EXIT_MISMATCH;
}

static exit_status compare(const options *given) {
    if (given->preprocessing.count && !given->input)
        return FAIL(EXIT_BAD_USAGE, "the options for pictures apply to --input, which is missing");
    double tolerance = 0;
    if (given->tolerance)
        TRY(parse_tolerance(given->tolerance, &tolerance));
    kiln_model *models[2] = {NULL, NULL};
    exit_status status = open_sources(given, models);
    engine first = engine_of(models[0]);
    if (status == EXIT_DONE)
        status = compare_models(&first, models[1], given, tolerance);
    engine_close(&first);
    kiln_model_free(models[1]);
    return status;
}

const command compare_command = {
    .id = COMPARE,
    .name = "compare",
    .synopsis = "SOURCE SOURCE [OPTIONS]",
    .summary = "show how two models' outputs differ, and at which layer",
    .description = "Runs both on the same inputs, and gives the error of each output:\n"
                   "max |second - first| / max |first|. If one is above the tolerance, it\n"
                   "names the first layer that diverges, and the exit status is 3.",
    .examples = "netkiln compare best.ckpt best.onnx\n"
                "netkiln compare best.pth from_torch.onnx --input cat.jpg --tolerance 1e-3",
    .fewest_operands = 2,
    .most_operands = 2,
    .run = compare,
};
