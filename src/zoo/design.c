/* Choosing a network and its options by name. */
#include <string.h>

#include "base/util.h"
#include "zoo/zoo.h"

const kn_family *const kn_families[] = {
#define KN_FAMILY(name) &kn_family_##name,
#include "zoo/families.inc"
#undef KN_FAMILY
    NULL,
};

/* Plain decimals, whatever the locale. Up to 15 digits, one division rounds correctly. */
static bool parse_number(const char *text, double *number) {
    double digits = 0, divisor = 1;
    int count = 0;
    for (bool in_fraction = false; *text; text++) {
        if (*text == '.' && !in_fraction) {
            in_fraction = true;
            continue;
        }
        if (*text < '0' || *text > '9' || ++count > 15)
            return false;
        digits = digits * 10 + (*text - '0');
        divisor *= in_fraction ? 10 : 1;
    }
    *number = digits / divisor;
    return count > 0;
}

/* No list stands for every name. */
static bool is_listed(const char *list, const char *name) {
    for (const char *word = list; word && *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        if (length == strlen(name) && strncmp(word, name, length) == 0)
            return true;
        word += length;
    }
    return !list;
}

bool kn_network_has(const kn_network *network, const kn_origin *origin) {
    return is_listed(network->origins, origin->name) && is_listed(origin->networks, network->name);
}

static kiln_status set_origin(kn_design *design, const char *name) {
    const kn_origin *origins = design->family->origins;
    for (const kn_origin *origin = origins; origin->name; origin++)
        if (strcmp(origin->name, name) == 0 && kn_network_has(design->network, origin)) {
            design->origin = origin;
            design->origin_is_set = true;
            return KILN_OK;
        }
    kn_error_set("%s has no origin '%s'; it has", design->network->name, name);
    const char *separator = " ";
    for (const kn_origin *origin = origins; origin->name; origin++)
        if (kn_network_has(design->network, origin)) {
            kn_error_append("%s%s", separator, origin->name);
            separator = ", ";
        }
    return KILN_ERROR_ARGUMENT;
}

static kiln_status read_number(const kn_option *option, const char *text, double *value) {
    KN_REQUIRE(parse_number(text, value) && *value >= option->least && *value <= option->most &&
                   (!option->is_whole || *value == (double)(int64_t)*value),
               KILN_ERROR_ARGUMENT, "option '%s' must be a %snumber from %.9g to %.9g, not '%s'",
               option->name, option->is_whole ? "whole " : "", option->least, option->most, text);
    return KILN_OK;
}

/* Also as Python prints it, and as the frameworks' configuration files give it. */
static kiln_status read_flag(const kn_option *option, const char *text, double *value) {
    static const char *const spellings[] = {"false", "true", "False", "True", "0", "1"};
    for (size_t i = 0; i < KN_COUNT_OF(spellings); i++)
        if (strcmp(spellings[i], text) == 0) {
            *value = (double)(i % 2);
            return KILN_OK;
        }
    return kn_fail(KILN_ERROR_ARGUMENT, "option '%s' must be true or false, not '%s'", option->name,
                   text);
}

static kiln_status read_word(const kn_option *option, const char *text, double *value) {
    const char *const *words = option->words;
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], text) == 0) {
            *value = i;
            return KILN_OK;
        }
    kn_error_set("option '%s' must be %s", option->name, words[0]);
    for (int i = 1; words[i]; i++)
        kn_error_append("%s%s", words[i + 1] ? ", " : " or ", words[i]);
    kn_error_append(", not '%s'", text);
    return KILN_ERROR_ARGUMENT;
}

static kiln_status set_option(kn_design *design, const kn_option *option, const char *text) {
    double value = 0;
    if (option->words)
        KN_TRY(read_word(option, text, &value));
    else if (option->is_flag)
        KN_TRY(read_flag(option, text, &value));
    else
        KN_TRY(read_number(option, text, &value));
    design->values[option - design->family->options] = value;
    design->is_set[option - design->family->options] = true;
    return KILN_OK;
}

static bool has_key(const char *setting, const char *key) {
    size_t length = strlen(key);
    return strncmp(setting, key, length) == 0 && setting[length] == '=';
}

static kiln_status set(kn_design *design, const char *setting) {
    const char *equals = strchr(setting, '=');
    KN_REQUIRE(equals, KILN_ERROR_ARGUMENT, "setting '%s' is not of the form KEY=VALUE", setting);
    if (has_key(setting, "origin"))
        return set_origin(design, equals + 1);
    for (const kn_option *option = design->family->options; option->name; option++)
        if (has_key(setting, option->name))
            return set_option(design, option, equals + 1);
    kn_error_set("%s has no option '%.*s'; it has origin", design->network->name,
                 (int)(equals - setting), setting);
    for (const kn_option *option = design->family->options; option->name; option++)
        kn_error_append(", %s", option->name);
    return KILN_ERROR_ARGUMENT;
}

/* The setting of the network's own that the design has departed from, or NULL. */
static const char *broken_setting(const kn_design *design) {
    for (const char *const *fixed = design->network->settings; *fixed; fixed++) {
        kn_design restored = *design;
        (void)set(&restored, *fixed);
        bool is_same = restored.origin == design->origin;
        for (int i = 0; i < KN_MAX_OPTIONS; i++)
            is_same = is_same && restored.values[i] == design->values[i];
        if (!is_same)
            return *fixed;
    }
    return NULL;
}

kiln_status kn_design_set(kn_design *design, const char *const *settings) {
    for (; settings && *settings; settings++) {
        kn_design changed = *design;
        KN_TRY(set(&changed, *settings));
        const char *broken = broken_setting(&changed);
        KN_REQUIRE(!broken, KILN_ERROR_ARGUMENT, "the name %s means %s; for %s use %s",
                   design->network->name, broken, *settings, design->family->networks[0].name);
        *design = changed;
    }
    return KILN_OK;
}

kn_design kn_design_of(const kn_family *family, const kn_network *network) {
    kn_design design = {family, network, family->origins};
    while (!kn_network_has(network, design.origin))
        design.origin++;
    for (int i = 0; family->options[i].name; i++)
        design.values[i] = family->options[i].initial;
    for (const char *const *fixed = network->settings; *fixed; fixed++)
        (void)set(&design, *fixed);
    return design;
}

kiln_status kn_design_find(const char *name, kn_design *design) {
    for (const kn_family *const *family = kn_families; *family; family++)
        for (const kn_network *network = (*family)->networks; network->name; network++)
            if (strcmp(network->name, name) == 0) {
                *design = kn_design_of(*family, network);
                return KILN_OK;
            }
    kn_error_set("the zoo has no network '%.80s'; it has", name);
    const char *separator = " ";
    for (const kn_family *const *family = kn_families; *family; family++)
        for (const kn_network *network = (*family)->networks; network->name; network++) {
            kn_error_append("%s%s", separator, network->name);
            separator = ", ";
        }
    return KILN_ERROR_UNSUPPORTED;
}

kn_ends kn_design_ends(const kn_design *design, int height, int width) {
    kn_ends ends = {(int)design->values[KN_OPTION_IN_CHANNELS], height, width, true,
                    design->values[KN_OPTION_CLASSES] > 0 ? "logits" : "features"};
    if (design->family->adjust_ends)
        design->family->adjust_ends(design, &ends);
    return ends;
}

kiln_status kn_design_build(const kn_design *design, kn_net_setup setup, int height, int width,
                            kiln_net **net) {
    setup.name = design->network->name;
    setup.conventions = design->origin->conventions;
    KN_TRY(kn_net_create(&setup, net));
    kn_ends ends = kn_design_ends(design, height, width);
    char shape[64];
    (void)snprintf(shape, sizeof shape, "%s,%d,%d,%d", setup.is_sketch ? "1" : "N", ends.channels,
                   ends.height, ends.width);
    kiln_value *y = design->family->define(design, kiln_input(*net, "input", KILN_FLOAT32, shape));
    kiln_output(*net, ends.output, y);
    return KILN_OK;
}
