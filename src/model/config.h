/* The config.json that timm saves beside a checkpoint. */
#ifndef KN_MODEL_CONFIG_H
#define KN_MODEL_CONFIG_H

#include "zoo/zoo.h"

/* All zeros stands for no config. */
typedef struct kn_config {
    const char *path;
    const char *architecture; /* NULL if the file names no network */
    bool is_foreign;          /* it names one in another library's terms */
    const json_t *root;
    const json_t *pretrained; /* `pretrained_cfg`, or the root of an older, flat file */
} kn_config;

/* Everything belongs to the arena. Messages from these functions name the file. */
kiln_status kn_config_load(kn_arena *arena, const char *path, kn_config *config);

/* The network that the config names. One that the zoo lacks, or arguments that would change it in
 * a way that the zoo cannot, give KILN_ERROR_UNSUPPORTED. */
kiln_status kn_config_design(const kn_config *config, kn_design *design);

/* Whether it says anything about how a picture is prepared. */
bool kn_config_has_preprocessing(const kn_config *config);

/* `label_names` as it stands, or NULL. */
const json_t *kn_config_labels(const kn_config *config);

#endif
