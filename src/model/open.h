/* Opening a source, step by step. What each step learns stays here even if a later one fails,
 * which is how kiln_inspect describes a source that cannot run. */
#ifndef KN_MODEL_OPEN_H
#define KN_MODEL_OPEN_H

#include "formats/formats.h"
#include "model/config.h"
#include "model/model.h"

typedef struct kn_opening {
    kn_arena arena;
    const char *source;
    kiln_open_options options;
    bool wants_tensors; /* so weights are worth fetching even if they cannot run */
    const char *path, *config_path;
    kn_file *file;
    const kn_format *format; /* NULL for "zoo:" */
    kiln_dict *stored;       /* a checkpoint's tensors */
    kiln_dict *weights;      /* those of them that are the network's, unwrapped */
    kn_config config;
    kn_match match;
    kiln_model *model; /* holds the notes from the start */
} kn_opening;

/* `opening` starts as zeros, but for `wants_tensors`. Close it whatever the outcome. */
kiln_status kn_open(kn_opening *opening, const char *source, const kiln_open_options *options);
void kn_opening_close(kn_opening *opening);

/* The steps. */

/* Sets `path`, and `config_path` if a config.json lies beside it. */
kiln_status kn_locate(kn_opening *opening);
/* Gives the model the graph of a zoo network, with the weights in `weights`. */
kiln_status kn_open_checkpoint(kn_opening *opening);
/* The same with seeded weights. */
kiln_status kn_open_seeded(kn_opening *opening, const char *name);

/* For a zoo network that has opened: warns if its weights, saved as `target`, would be recognised
 * as another origin's. */
kiln_status kn_note_reopening(kn_opening *opening, const kn_format *target);

#endif
