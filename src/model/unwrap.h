/* From the tensors of a file to the weights of one network: the user's edits, the container that
 * holds the weights, averaged or plain ones, and none of what only training needs. Readers flatten
 * nested containers into dotted names, so all of it is work on names. docs/checkpoints.md has the
 * rules. */
#ifndef KN_MODEL_UNWRAP_H
#define KN_MODEL_UNWRAP_H

#include "base/notes.h"
#include "netkiln/model.h"
#include "tensor/tensor.h"

/* A prefix that all the remaining names share stays, since only a network can tell how much of it
 * is its own. The caller frees `*weights`, which is NULL after a failure. */
kiln_status kn_unwrap(const kiln_dict *stored, const kiln_open_options *options, kn_notes *notes,
                      kiln_dict **weights);
/* For weights that fit no network: strips the shared prefixes that well-known wrappers add. The
 * caller frees `*bare`, also after a failure. */
kiln_status kn_unwrap_known_prefixes(const kiln_dict *weights, kn_notes *notes, kiln_dict **bare);

/* The steps. */

typedef struct kn_entry {
    const char *name;
    kiln_tensor *tensor;
    bool is_marked; /* for the step at hand; false between steps */
} kn_entry;

typedef KN_VECTOR(kn_entry) kn_entries;

typedef struct kn_unwrapping {
    kn_arena arena;
    kn_notes *notes;
    kn_entries entries;
} kn_unwrapping;

/* The length of the whole components, with their dots, that every name begins with. */
size_t kn_entries_common(const kn_entries *entries);
/* The length of `name` up to and including the dot after its first component that is one of
 * `words`, or 0. The last component never counts. The list ends with NULL. */
size_t kn_name_through(const char *name, const char *const *words);
/* Removes the marked entries. Unless `what` is NULL, a note says "dropped 3 tensors WHAT: ...". */
kiln_status kn_unwrap_sweep(kn_unwrapping *self, const char *what);

/* --drop-prefix, --strip-prefix or --rename: a prefix, and what replaces it. */
typedef struct kn_edit {
    const char *flag, *from;
    const char *to; /* NULL drops the tensor */
    bool is_done;
} kn_edit;

typedef KN_VECTOR(kn_edit) kn_edits;

kiln_status kn_edits_read(kn_arena *arena, const kiln_open_options *options, kn_edits *edits);
/* Applies those that are not yet done. In the last round an edit may also match behind the shared
 * prefix, and one that matches nothing is an error. */
kiln_status kn_edits_apply(kn_unwrapping *self, kn_edits *edits, bool is_last_round);

kiln_status kn_drop_training_state(kn_unwrapping *self);

/* Tensors whose names say that they are a moving average of the weights. */
typedef struct kn_average {
    kn_entries entries;
    size_t prefix_length; /* of the container, in each name */
} kn_average;

/* Moves them out of the entries. */
kiln_status kn_average_take(kn_unwrapping *self, kn_average *average);
/* Lays them over the plain weights or drops them, as `choice` says. If they turn out to be no copy
 * of the weights, they stay in `average`. */
kiln_status kn_average_choose(kn_unwrapping *self, kn_average *average, kiln_weights choice);

#endif
