/* netkiln inspect */
#include <stdlib.h>
#include <string.h>

#include "source.h"
#include "table.h"
#include "text.h"

/* "49 Conv, 16 Add", in order of first use. */
static void add_operator_counts(table *rows, const json_t *layers) {
    json_t *counts = must(json_object());
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *op = string_field(json_array_get(layers, i), "op");
        set_field(counts, op, json_integer(json_integer_value(json_object_get(counts, op)) + 1));
    }
    char *line = formatted("%zu", json_array_size(layers));
    const char *op, *separator = " in all: ";
    json_t *count;
    json_object_foreach(counts, op, count) {
        char *longer = formatted("%s%s%s %s", line, separator, value_text(count).text, op);
        free(line);
        line = longer;
        separator = ", ";
    }
    TABLE_ROW(rows, "layers", line);
    free(line);
    json_decref(counts);
}

static void add_network(table *rows, const char *heading, const json_t *network) {
    if (!*string_field(network, "arch"))
        return;
    table_cell(rows, "%s", heading);
    table_cell(rows, "%s (%s)", string_field(network, "arch"), string_field(network, "origin"));
}

static void add_members(table *rows, const char *heading, json_t *object) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        table_cell(rows, "%s", heading);
        table_cell(rows, "%s: %s", key, value_text(value).text);
        heading = "";
    }
}

static void print_overview(const json_t *document) {
    print_line("%s", string_field(document, "source"));
    table rows = {.alignment = "ll", .indent = 2};
    if (*string_field(document, "path") &&
        !json_equal(json_object_get(document, "path"), json_object_get(document, "source")))
        TABLE_ROW(&rows, "file", string_field(document, "path"));
    TABLE_ROW(&rows, "format", string_field(document, "format"));
    add_network(&rows, "network", document);
    add_network(&rows, "nearest", json_object_get(document, "nearest"));
    add_members(&rows, "settings", json_object_get(document, "settings"));
    table_ports(&rows, document);
    table_port_list(&rows, "state", json_object_get(document, "states"));
    const json_t *layers = json_object_get(document, "layers");
    if (json_array_size(layers))
        add_operator_counts(&rows, layers);

    size_t tensors = json_array_size(json_object_get(document, "tensors"));
    table_cell(&rows, "parameters");
    table_cell(&rows, "%s in %zu tensor%s%s",
               quantity_text(json_object_get(document, "parameters")).text, tensors,
               plural(tensors),
               json_is_true(json_object_get(document, "seeded")) ? ", seeded" : "");
    if (json_is_number(json_object_get(document, "flops")))
        TABLE_ROW(&rows, "FLOPs", quantity_text(json_object_get(document, "flops")).text);
    add_members(&rows, "preprocessing", json_object_get(document, "preprocessing"));
    if (number_field(document, "label_count") > 0)
        TABLE_ROW(&rows, "labels", value_text(json_object_get(document, "label_count")).text);
    table_print(&rows);
}

static void print_layers(const json_t *layers) {
    print_blank_line();
    table rows = {.alignment = "llllrr"};
    TABLE_ROW(&rows, "layer", "operator", "type", "shape", "parameters", "FLOPs");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        TABLE_ROW(&rows, string_field(layer, "name"), string_field(layer, "op"),
                  string_field(layer, "dtype"), shape_text(json_object_get(layer, "shape")).text,
                  quantity_text(json_object_get(layer, "parameters")).text,
                  quantity_text(json_object_get(layer, "flops")).text);
    }
    table_print(&rows);
}

static void print_tensors(const json_t *tensors) {
    print_blank_line();
    table rows = {.alignment = "lll"};
    TABLE_ROW(&rows, "tensor", "type", "shape");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *tensor = json_array_get(tensors, i);
        TABLE_ROW(&rows, string_field(tensor, "name"), string_field(tensor, "dtype"),
                  shape_text(json_object_get(tensor, "shape")).text);
    }
    table_print(&rows);
}

static void print_description(const json_t *document, const options *given) {
    const json_t *layers = json_object_get(document, "layers");
    const json_t *tensors = json_object_get(document, "tensors");
    /* Of weights that fit no network, the tensors are all there is to show. */
    bool bare = !json_array_size(layers) && !json_array_size(json_object_get(document, "outputs"));
    print_overview(document);
    if (given->layers && json_array_size(layers))
        print_layers(layers);
    if ((given->tensors || bare) && json_array_size(tensors))
        print_tensors(tensors);
    if (!json_is_true(json_object_get(document, "runnable"))) {
        print_blank_line();
        print_line("netkiln cannot run this:");
        print_indented(string_field(document, "problem"));
    }
}

static exit_status print_graph(const options *given) {
    const char *asked = given->dot ? "--dot" : given->graph ? "--graph" : "--passes";
    const char *other = given->json                  ? "--json"
                        : given->layers              ? "--layers"
                        : given->tensors             ? "--tensors"
                        : given->dot && given->graph ? "--graph"
                                                     : NULL;
    if (other)
        return FAIL(EXIT_BAD_USAGE, "%s does not go with %s", asked, other);
    kiln_open_options opening = open_options(given);
    kiln_model *model;
    char *text;
    TRY(check(kiln_model_open(given->operands.words[0], &opening, &model)));
    note_model(model);
    exit_status status = check(kiln_model_graph(
        model, KILN_OPTIONS(kiln_graph_options, .dot = given->dot, .passes = given->passes),
        &text));
    kiln_model_free(model);
    TRY(status);
    for (char *line = text, *end; (end = strchr(line, '\n')); line = end + 1)
        print_line("%.*s", (int)(end - line), line);
    kiln_string_free(text);
    return EXIT_DONE;
}

static exit_status inspect(const options *given) {
    if (given->graph || given->dot || given->passes)
        return print_graph(given);
    kiln_open_options opening = open_options(given);
    char *text;
    TRY(check(kiln_inspect(given->operands.words[0], &opening, &text)));
    json_t *document = adopt_json(text);
    note_each(json_object_get(document, "notes"), 0);
    if (given->json)
        print_json(json_incref(document));
    else
        print_description(document, given);
    json_decref(document);
    return EXIT_DONE;
}

const command inspect_command = {
    .id = INSPECT,
    .name = "inspect",
    .synopsis = "SOURCE [OPTIONS]",
    .summary = "show inputs, outputs, layers, weights and what is unsupported",
    .description = "Describes SOURCE without running it. It also describes a checkpoint that\n"
                   "fits no network and a model with unsupported operators, and says what\n"
                   "stands in the way.",
    .examples = "netkiln inspect resnet18.onnx --layers\n"
                "netkiln inspect best.safetensors --tensors\n"
                "netkiln inspect model.mindir --dot | dot -Tsvg -o model.svg",
    .fewest_operands = 1,
    .most_operands = 1,
    .run = inspect,
};
