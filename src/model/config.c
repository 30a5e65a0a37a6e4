#include "model/config.h"

#include <math.h>
#include <string.h>

#include "base/util.h"

/* NULL for null too, which is how Python writes an argument that was not given. */
static const json_t *member(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

kiln_status kn_config_load(kn_arena *arena, const char *path, kn_config *config) {
    json_t *root;
    KN_TRY(kn_json_load(arena, path, &root));
    const json_t *architecture = member(root, "architecture");
    KN_REQUIRE(!architecture || json_is_string(architecture), KILN_ERROR_FORMAT,
               "%s: `architecture` must be a string", path);
    const json_t *pretrained = member(root, "pretrained_cfg");
    KN_REQUIRE(!architecture || !pretrained || json_is_object(pretrained), KILN_ERROR_FORMAT,
               "%s: `pretrained_cfg` must be an object", path);
    *config = (kn_config){path, json_string_value(architecture), false, root,
                          pretrained ? pretrained : root};
    if (!architecture) { /* as the transformers library writes it */
        const json_t *name = json_array_get(member(root, "architectures"), 0);
        config->architecture = json_string_value(name ? name : member(root, "model_type"));
        config->is_foreign = config->architecture != NULL;
    }
    return KILN_OK;
}

static kiln_status set_count(kn_design *design, const char *option, const char *key,
                             const json_t *value) {
    if (!value)
        return KILN_OK;
    double count = json_number_value(value); /* some tools write 10 as 10.0 */
    KN_REQUIRE(json_is_number(value) && count == floor(count), KILN_ERROR_FORMAT,
               "`%s` must be a whole number%s", key,
               json_is_string(value) ? ", without quotes" : "");
    char setting[64];
    (void)snprintf(setting, sizeof setting, "%s=%.17g", option, count);
    KN_REQUIRE(kn_design_set(design, (const char *[]){setting, NULL}) == KILN_OK, KILN_ERROR_FORMAT,
               "`%s`: %s", key, kiln_last_error());
    return KILN_OK;
}

static kiln_status check_pool(const json_t *pool) {
    const char *name = json_is_string(pool) ? json_string_value(pool) : "?";
    KN_REQUIRE(!pool || strcmp(name, "avg") == 0, KILN_ERROR_UNSUPPORTED,
               "`global_pool` is \"%.40s\", and netkiln builds only \"avg\"", name);
    return KILN_OK;
}

static bool is_understood(const char *argument) {
    static const char *const known[] = {"num_classes", "in_chans", "global_pool",
                                        /* These act only in training. */
                                        "drop_rate", "drop_path_rate", "drop_block_rate",
                                        "zero_init_last", "bn_momentum"};
    for (size_t i = 0; i < KN_COUNT_OF(known); i++)
        if (strcmp(argument, known[i]) == 0)
            return true;
    return false;
}

static kiln_status apply_arguments(const json_t *arguments, kn_design *design) {
    KN_REQUIRE(!arguments || json_is_object(arguments), KILN_ERROR_FORMAT,
               "`model_args` must be an object");
    const char *key;
    json_t *value;
    size_t refused = 0;
    json_object_foreach((json_t *)arguments, key, value) {
        if (json_is_null(value) || is_understood(key))
            continue;
        if (refused++ == 0)
            kn_error_set("`model_args` changes %s in a way that netkiln cannot follow: %s",
                         design->network->name, key);
        else
            kn_error_append(", %s", key);
    }
    if (refused)
        return KILN_ERROR_UNSUPPORTED;
    KN_TRY(check_pool(member(arguments, "global_pool")));
    KN_TRY(set_count(design, "in_channels", "in_chans", member(arguments, "in_chans")));
    return set_count(design, "classes", "num_classes", member(arguments, "num_classes"));
}

static kiln_status read_design(const kn_config *config, kn_design *design) {
    KN_REQUIRE(!config->is_foreign && kn_design_find(config->architecture, design) == KILN_OK,
               KILN_ERROR_UNSUPPORTED,
               "it names the network '%.80s', which is not in the zoo (see `netkiln zoo`)",
               config->architecture);
    /* A file that someone wrote to name the network says nothing about its origin. */
    bool is_timms = config->pretrained != config->root || member(config->root, "num_features");
    if (is_timms && kn_design_set(design, (const char *[]){"origin=timm", NULL}) != KILN_OK)
        return KILN_ERROR_UNSUPPORTED;
    KN_TRY(check_pool(member(config->root, "global_pool")));
    const json_t *classes = member(config->root, "num_classes");
    KN_TRY(set_count(design, "classes", "num_classes",
                     classes ? classes : member(config->pretrained, "num_classes")));
    return apply_arguments(member(config->root, "model_args"), design);
}

kiln_status kn_config_design(const kn_config *config, kn_design *design) {
    kiln_status status = read_design(config, design);
    if (status == KILN_ERROR_UNSUPPORTED)
        kn_error_append("; a network with the same weights can give other answers, so export this "
                        "one to ONNX from its own framework");
    KN_TRY_IN(status, "%s", config->path);
    return KILN_OK;
}

bool kn_config_has_preprocessing(const kn_config *config) {
    static const char *const keys[] = {"input_size",    "mean",     "std",
                                       "interpolation", "crop_pct", "crop_mode"};
    for (size_t i = 0; i < KN_COUNT_OF(keys); i++)
        if (member(config->pretrained, keys[i]))
            return true;
    return false;
}

const json_t *kn_config_labels(const kn_config *config) {
    const json_t *labels = member(config->root, "label_names");
    if (!labels)
        labels = member(config->pretrained, "label_names");
    return labels ? labels : member(config->pretrained, "labels");
}
