/* netkiln export */
#include <string.h>

#include "destination.h"
#include "interrupt.h"
#include "source.h"
#include "table.h"
#include "text.h"

static const char *comparison_text(const char *against) {
    return strcmp(against, "source") == 0    ? "against the source"
           : strcmp(against, "rows") == 0    ? "against each row run alone"
           : strcmp(against, "expect") == 0  ? "against the expected output"
           : strcmp(against, "weights") == 0 ? "against the source's tensors"
                                             : against;
}

static void add_check(table *rows, const json_t *comparison) {
    const json_t *batch = json_object_get(comparison, "batch");
    bool batched = json_is_integer(batch);
    const char *output = string_field(comparison, "output");
    table_cell(rows, "check");
    table_cell(rows, "%s%s%s%s%s: error %.2g", output, *output ? " " : "",
               comparison_text(string_field(comparison, "against")), batched ? ", batch " : "",
               batched ? value_text(batch).text : "", number_field(comparison, "error"));
}

static void print_wrapped(const char *text) {
    enum { WIDTH = 78 };
    for (const char *space; strlen(text) > WIDTH && (space = memrchr(text, ' ', WIDTH + 1));) {
        print_line("  %.*s", (int)(space - text), text);
        text = space + 1;
    }
    print_line("  %s", text);
}

static void print_report(const json_t *report) {
    print_line("Wrote %s (%s)", string_field(report, "path"),
               bytes_text(number_field(report, "bytes")).text);
    table rows = {.alignment = "ll", .indent = 2};
    size_t nodes = (size_t)number_field(report, "node_count");
    size_t tensors = (size_t)number_field(report, "tensor_count");
    const char *format = string_field(report, "format");
    table_cell(&rows, "format");
    if (json_is_integer(json_object_get(report, "opset")))
        table_cell(&rows, "%s, opset %.0f, %zu operator%s, %zu tensor%s", format,
                   number_field(report, "opset"), nodes, plural(nodes), tensors, plural(tensors));
    else
        table_cell(&rows, "%s, %zu tensor%s", format, tensors, plural(tensors));
    const json_t *side_files = json_object_get(report, "side_files");
    for (size_t i = 0; i < json_array_size(side_files); i++)
        TABLE_ROW(&rows, "beside it", json_string_value(json_array_get(side_files, i)));
    table_ports(&rows, report);
    const json_t *checks = json_object_get(report, "checks");
    for (size_t i = 0; i < json_array_size(checks); i++)
        add_check(&rows, json_array_get(checks, i));
    table_print(&rows);

    double tolerance = number_field(report, "tolerance");
    const json_t *own = json_object_get(report, "expect_tolerance");
    if (json_is_number(own) && json_number_value(own) != tolerance)
        print_line("Verified, with a tolerance of %g, and of %g against --expect.", tolerance,
                   json_number_value(own));
    else if (json_is_true(json_object_get(report, "verified")))
        print_line("Verified, with a tolerance of %g.", tolerance);
    else
        print_line("Not verified.");
    print_wrapped(string_field(report, "proves"));
}

/* A model's notes come first, since they often explain a failed check. `*told` counts them. */
static exit_status write_file(const options *given, char **report, size_t *told) {
    const char *source = given->operands.words[0];
    kiln_open_options opening = open_options(given);
    double tolerance = 0;
    if (given->tolerance)
        TRY(parse_tolerance(given->tolerance, &tolerance));
    const kiln_export_options *exporting =
        KILN_OPTIONS(kiln_export_options, .expect = given->expect, .opset = given->opset,
                     .threads = given->threads, .skip_verify = given->no_verify,
                     .expect_tolerance = tolerance, .fp16 = given->fp16, .sample = given->sample);
    bool weights_alone;
    TRY(check(kiln_export_check(given->output, exporting, &weights_alone)));
    TRY(check_destination(given->output));
    if (weights_alone) {
        clean_up_on_interrupt(given->output);
        return check(kiln_export_weights(source, &opening, given->output, exporting, report));
    }
    kiln_model *model;
    TRY(check(kiln_model_open(source, &opening, &model)));
    *told = note_model(model);
    clean_up_on_interrupt(given->output);
    exit_status status = check(kiln_model_export(model, given->output, exporting, report));
    kiln_model_free(model);
    return status;
}

static exit_status export(const options *given) {
    if (!given->output)
        return FAIL(EXIT_BAD_USAGE, "export needs a file to write: add -o FILE.onnx");
    if (given->expect && given->no_verify)
        return FAIL(EXIT_BAD_USAGE, "--no-verify would skip the check that --expect asks for");
    if (given->tolerance && !given->expect)
        return FAIL(EXIT_BAD_USAGE, "--tolerance applies to --expect, which is missing");
    char *text;
    size_t told = 0;
    TRY(write_file(given, &text, &told));
    json_t *report = adopt_json(text);
    note_each(json_object_get(report, "notes"), told); /* the list begins with the model's own */
    if (given->json)
        print_json(json_incref(report));
    else
        print_report(report);
    json_decref(report);
    return EXIT_DONE;
}

const command export_command = {
    .id = EXPORT,
    .name = "export",
    .synopsis = "SOURCE -o FILE [OPTIONS]",
    .summary = "write a model file, and check that it computes the same thing",
    .description =
        "Writes SOURCE as .onnx, .mindir or .air, or its weights alone as .safetensors,\n"
        ".ckpt, .pdparams or .npz, which also works for weights that fit no network.\n"
        "The new file is read back and run beside the source, and takes its name\n"
        "only if they agree. If they do not, the exit status is 3. A failure leaves\n"
        "no file, and an existing one untouched.",
    .examples = "netkiln export hf:timm/resnet18.a1_in1k -o resnet18.onnx\n"
                "netkiln export best.safetensors --arch resnet50 --batch 8 -o best.onnx\n"
                "netkiln export best.safetensors --expect from_torch.npz -o best.onnx",
    .fewest_operands = 1,
    .most_operands = 1,
    .run = export,
};
