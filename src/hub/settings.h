/* What the environment says about the hub, under the names that huggingface_hub reads. */
#ifndef KN_HUB_SETTINGS_H
#define KN_HUB_SETTINGS_H

#include "base/arena.h"

typedef struct kn_hub_settings {
    const char *endpoint; /* without a final slash; it may hold a password, so never show it */
    const char *cache;
    const char *token;               /* NULL if there is none */
    const char *ca_file, *ca_folder; /* NULL for the system's */
    double answer_timeout;           /* seconds for a question about a file */
    double stall_timeout;            /* seconds of silence during a download */
    bool offline;
    bool no_symlinks;
} kn_hub_settings;

kiln_status kn_hub_settings_read(kn_arena *arena, kn_hub_settings *settings);

#endif
