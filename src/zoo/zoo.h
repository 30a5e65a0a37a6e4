/* The networks that netkiln can build for a checkpoint: finding one by name or by its weights. */
#ifndef KN_ZOO_ZOO_H
#define KN_ZOO_ZOO_H

#include "base/json.h"
#include "zoo/family.h"

/* The seed behind "zoo:NAME". */
#define KN_ZOO_SEED 1

/* Ends with NULL. */
extern const kn_family *const kn_families[];

/* A network with its default options. */
kn_design kn_design_of(const kn_family *family, const kn_network *network);
/* The same by name; the error lists the names. */
kiln_status kn_design_find(const char *name, kn_design *design);
/* Applies "KEY=VALUE" settings in order. The list ends with NULL, and may be NULL. */
kiln_status kn_design_set(kn_design *design, const char *const *settings);
/* The options and their values, or with `departures` only those that were set; NULL if memory
 * runs out. */
json_t *kn_design_json(const kn_design *design, bool departures);

/* For pictures of this size. */
kn_ends kn_design_ends(const kn_design *design, int height, int width);

/* Runs the definition in a new net, on the input "input" with a dynamic batch, or a batch of one in
 * a sketch. The setup's name and conventions are left out. A fault in the definition or the weights
 * stays in the net. */
kiln_status kn_design_build(const kn_design *design, kn_net_setup setup, int height, int width,
                            kiln_net **net);

typedef struct kn_match {
    kn_design design;
    kiln_net *sketch; /* whose binder lists the faults; the caller frees it */
} kn_match;

/* What is known about a checkpoint besides its tensors. Any field may be NULL. */
typedef struct kn_clues {
    const kn_design *wanted;     /* only its origins and options are tried */
    const char *const *settings; /* they override what the shapes say */
    /* How the names of the origins begin whose framework writes the file's format; ends with NULL.
     * Weights get converted, so this only decides between origins that fit equally well. */
    const char *const *native_origins;
} kn_clues;

/* Finds the design that accounts for every tensor. After KILN_ERROR_WEIGHTS `match` is the nearest
 * candidate, and has no sketch if nothing comes near. */
kiln_status kn_zoo_recognise(const kiln_dict *weights, const kn_clues *clues, kn_notes *notes,
                             kn_match *match);

#endif
