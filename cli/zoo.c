/* netkiln zoo */
#include "options.h"
#include "table.h"
#include "text.h"

static void print_family(const json_t *family) {
    print_line("%s: %s", string_field(family, "name"), string_field(family, "description"));
    print_blank_line();
    table rows = {.alignment = "llrrl", .indent = 2};
    TABLE_ROW(&rows, "network", "input", "parameters", "FLOPs", "origins");
    const json_t *networks = json_object_get(family, "networks");
    for (size_t i = 0; i < json_array_size(networks); i++) {
        const json_t *network = json_array_get(networks, i);
        TABLE_ROW(&rows, string_field(network, "name"),
                  shape_text(json_object_get(network, "input")).text,
                  quantity_text(json_object_get(network, "parameters")).text,
                  quantity_text(json_object_get(network, "flops")).text,
                  value_text(json_object_get(network, "origins")).text);
    }
    table_print(&rows);

    print_blank_line();
    rows.alignment = "lll";
    TABLE_ROW(&rows, "--set", "default", "meaning");
    const json_t *settings = json_object_get(family, "options");
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const json_t *setting = json_array_get(settings, i);
        TABLE_ROW(&rows, string_field(setting, "name"),
                  value_text(json_object_get(setting, "default")).text,
                  string_field(setting, "description"));
    }
    table_print(&rows);
}

static exit_status zoo(const options *given) {
    char *text;
    TRY(check(kiln_zoo_list(&text)));
    json_t *document = adopt_json(text);
    if (given->json) {
        print_json(document);
        return EXIT_DONE;
    }
    const json_t *families = json_object_get(document, "families");
    for (size_t i = 0; i < json_array_size(families); i++) {
        if (i)
            print_blank_line();
        print_family(json_array_get(families, i));
    }
    json_decref(document);
    return EXIT_DONE;
}

const command zoo_command = {
    .id = ZOO,
    .name = "zoo",
    .synopsis = "[OPTIONS]",
    .summary = "list the built-in networks and their options",
    .description = "Lists the networks that netkiln can fill from a checkpoint. Give a name to\n"
                   "--arch, or use zoo:NAME as a SOURCE for the network with seeded weights.",
    .examples = "netkiln zoo\n"
                "netkiln export zoo:resnet50 --set classes=10 -o seeded.onnx",
    .run = zoo,
};
