/* Groups of nodes that exporters write for what is one kernel here. Nothing outside a group reads
 * any of its values but the last, and it is lowered when its last node's turn comes. Outside `fast`
 * there are only those whose kernel gives the bits of their nodes. */
#ifndef KN_CPU_IDIOMS_H
#define KN_CPU_IDIOMS_H

#include "cpu/lowering.h"

#define KN_MAX_IDIOM_NODES 24

typedef enum kn_idiom_kind {
    KN_IDIOM_CURVE,
    KN_IDIOM_LAYER_NORM,
    KN_IDIOM_ATTENTION
} kn_idiom_kind;

typedef struct kn_layer_norm {
    unsigned axes;
    float epsilon;
    const kn_value *scale, *shift; /* constants that kn_fits_lines accepts, or NULL */
} kn_layer_norm;

/* softmax(queries * keys * scale + masks) * values, where the keys are already transposed. */
typedef struct kn_attention {
    const kn_node *scores; /* the first product */
    const kn_value *queries, *keys, *values;
    float scale;
    int mask_count;
    const kn_value *masks[KN_SOFTMAX_MASKS];
    const kn_type *masked[KN_SOFTMAX_MASKS]; /* the scores' shape where each is added */
    bool clears_nans;
} kn_attention;

typedef struct kn_idiom {
    kn_idiom_kind kind;
    const kn_node *last, *nodes[KN_MAX_IDIOM_NODES];
    int count;
    const kn_value *input; /* of a curve or a normalisation */
    union {
        kn_activation_kind curve;
        kn_layer_norm norm;
        kn_attention attention;
    };
} kn_idiom;

/* Fills `lowering->idioms`. */
kiln_status kn_find_idioms(kn_lowering *lowering);
void kn_claim_idiom(kn_lowering *lowering, const kn_idiom *idiom);
/* The curve that holds all the reads of `value`, or NULL. */
const kn_idiom *kn_curve_after(const kn_lowering *lowering, const kn_value *value);

/* Whether `parameter` is a constant that is the same for every line of `type` along `axes`, and
 * has one element or a whole line of them. */
bool kn_fits_lines(const kn_value *parameter, const kn_type *type, unsigned axes);

kiln_status kn_lower_curve(kn_lowering *lowering, const kn_idiom *idiom);
kiln_status kn_lower_spelled_norm(kn_lowering *lowering, const kn_idiom *idiom);
kiln_status kn_lower_attention(kn_lowering *lowering, const kn_idiom *idiom);

#endif
