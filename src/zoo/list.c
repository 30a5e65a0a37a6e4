/* The zoo as a JSON document, which docs/json.md describes. */
#include <string.h>

#include "netkiln/model.h"
#include "zoo/zoo.h"

static json_t *value_json(const kn_option *option, double value) {
    if (option->words)
        return json_string(option->words[(int)value]);
    if (option->is_flag)
        return json_boolean(value != 0);
    return option->is_whole ? json_integer((json_int_t)value) : json_real(value);
}

json_t *kn_design_json(const kn_design *design, bool departures) {
    json_t *object = json_object();
    if (departures && design->origin_is_set)
        kn_json_set(&object, "origin", json_string(design->origin->name));
    const kn_option *options = design->family->options;
    for (int i = 0; options[i].name; i++)
        if (!departures || design->is_set[i])
            kn_json_set(&object, options[i].name, value_json(&options[i], design->values[i]));
    return object;
}

/* Those of `network`, or of the whole family if that is NULL. */
static json_t *origins_json(const kn_family *family, const kn_network *network) {
    json_t *origins = json_array();
    const char *listed = "";
    for (const kn_origin *origin = family->origins; origin->name; origin++)
        if ((!network || kn_network_has(network, origin)) && strcmp(origin->name, listed) != 0) {
            listed = origin->name;
            kn_json_append(&origins, json_string(listed));
        }
    return origins;
}

static json_t *network_json(const kn_family *family, const kn_network *network) {
    kn_design design = kn_design_of(family, network);
    kn_net_setup setup = {.seed = KN_ZOO_SEED, .is_sketch = true};
    int size = kn_design_picture(&design).size;
    kiln_net *sketch;
    if (kn_design_build(&design, setup, size, size, &sketch) != KILN_OK)
        return NULL;
    json_t *entry = NULL;
    if (sketch->status == KILN_OK)
        entry = json_pack(
            "{s:s, s:o, s:[s,i,i,i], s:I, s:I, s:o}", "name", network->name, "settings",
            kn_design_json(&design, true), "input", "N", (int)design.values[KN_OPTION_IN_CHANNELS],
            size, size, "parameters", (json_int_t)sketch->binder.parameters, "flops",
            (json_int_t)sketch->sketched_flops, "origins", origins_json(family, network));
    kiln_net_free(sketch);
    return entry;
}

static json_t *family_json(const kn_family *family) {
    json_t *networks = json_array();
    json_t *options =
        json_pack("[{s:s, s:s, s:s}]", "name", "origin", "default", family->origins->name,
                  "description", "whose weight names and preprocessing to follow");
    for (const kn_option *option = family->options; option->name; option++)
        kn_json_append(&options, json_pack("{s:s, s:o, s:s}", "name", option->name, "default",
                                           value_json(option, option->initial), "description",
                                           option->description));
    for (const kn_network *network = family->networks; network->name; network++)
        kn_json_append(&networks, network_json(family, network));
    return json_pack("{s:s, s:s, s:o, s:o, s:o}", "name", family->name, "description",
                     family->description, "origins", origins_json(family, NULL), "options", options,
                     "networks", networks);
}

kiln_status kiln_zoo_list(char **json) {
    KN_REQUIRE_ARGUMENT(json);
    json_t *families = json_array();
    for (const kn_family *const *family = kn_families; *family; family++)
        kn_json_append(&families, family_json(*family));
    return kn_json_finish(json_pack("{s:o}", "families", families), json);
}
