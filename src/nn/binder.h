/* Giving layers their weights, and accounting for every one. A weight that is missing or misshapen
 * does not stop the definition: it is listed, so that the user learns of all of them at once. */
#ifndef KN_NN_BINDER_H
#define KN_NN_BINDER_H

#include "base/buffer.h"
#include "base/notes.h"
#include "nn/checkpoint.h"

/* What a layer asks for. */
typedef struct kn_weight {
    const char *name; /* lives as long as the binder */
    kn_type type;     /* float32, unless it comes from a checkpoint */
    /* Seeded elements are center + spread * u in float32, where u comes from kn_random_signed on
     * the stream seed ^ kn_hash_string(name). Recorded test outputs rely on this. */
    float center, spread;
} kn_weight;

typedef struct kn_misshapen {
    const kn_stored *stored;
    kn_type expected;
} kn_misshapen;

typedef struct kn_binder {
    kn_arena *arena;
    kn_checkpoint checkpoint;
    bool has_checkpoint;
    uint64_t seed;
    /* Whether every weight so far is the seed's. A checkpoint is compared with the seed too, so
     * that seeded weights are still known for what they are after a framework has saved them. */
    bool is_seeded;
    kiln_dict *bound; /* the weights given out, under the layers' names; NULL in a sketch */
    size_t matched, ignored, converted, left_out;
    size_t parameters; /* elements asked for */
    const char *ignored_leaf;
    kiln_dtype converted_from; /* KILN_DTYPE_NONE if there were several types */
    KN_VECTOR(const char *) missing;
    KN_VECTOR(kn_misshapen) misshapen;
} kn_binder;

/* Weights come from `tensors`, or from the seed if that is NULL. A sketch only keeps the accounts.
 * `index` is NULL or that of `tensors`. The caller frees `bound`, also after a failure. */
kiln_status kn_binder_init(kn_binder *binder, kn_arena *arena, const kiln_dict *tensors,
                           const kn_checkpoint *index, uint64_t seed, bool is_sketch);

/* Once for each name. `*tensor` is lent; it is NULL in a sketch and for a weight that was listed.
 */
kiln_status kn_binder_take(kn_binder *binder, const kn_weight *weight, kiln_tensor **tensor);
/* Excuses a tensor that only training needs, if it is there. `leaf` is for the note. */
void kn_binder_ignore(kn_binder *binder, const char *name, const char *leaf);
/* Excuses the tensors whose names start with `scope`: a part of the network that is not built. Call
 * it after the weights are taken, when a wrapper's prefix is known. */
void kn_binder_leave_out(kn_binder *binder, const char *scope);

/* The tensors that no layer has claimed. */
size_t kn_binder_extra(const kn_binder *binder);
/* Missing and misshapen weights, and unless `partial` the extra ones. */
size_t kn_binder_faults(const kn_binder *binder, bool partial);
/* Appends a line for each kind of fault, each after a line break. */
void kn_binder_describe(const kn_binder *binder, bool partial, kn_buffer *text);
kiln_status kn_binder_check(const kn_binder *binder, bool partial);
/* Says what was stripped, ignored and converted. */
kiln_status kn_binder_notes(const kn_binder *binder, kn_notes *notes);

#endif
