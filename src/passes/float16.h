/* Half precision: the pass that export applies, and the one that undoes it for a processor.
 *
 * Both give each value back its old type with a Cast, which the next node looks through if it can.
 * So inputs, outputs, states and the borders of bodies keep their types, and needless Casts die. */
#ifndef KN_PASSES_FLOAT16_H
#define KN_PASSES_FLOAT16_H

#include "graph/rewrite.h"

/* The finite values that were seen. All zeros is none. */
typedef struct kn_value_range {
    float least, greatest;
    size_t count;
} kn_value_range;

/* Takes in the elements of a float32 tensor. */
void kn_value_range_extend(kn_value_range *range, const kiln_tensor *tensor);

/* A layer that would have been float16, but for its values. */
typedef struct kn_kept_layer {
    const char *node, *op, *reason;
} kn_kept_layer;

typedef struct kn_narrowing {
    kn_arena *arena; /* owns what follows */
    kn_map ranges;   /* for each graph that was run, an array by value id */
    KN_VECTOR(kn_kept_layer) kept;
    size_t narrowed; /* how many layers became float16 */
} kn_narrowing;

/* The ranges of a graph's or a body's values, for the caller to fill; NULL if memory runs out. */
kn_value_range *kn_narrowing_ranges(kn_narrowing *narrowing, const kn_graph *graph);

/* Float16 starts at each layer with weights, and spreads through the activations, pools, arithmetic
 * and data movement whose inputs all have it. Normalisations, reductions and all else stay float32,
 * as does a layer whose ranges float16 cannot hold. */
kiln_status kn_narrow_to_float16(const kn_graph *source, kn_narrowing *narrowing,
                                 kn_graph **target);

typedef struct kn_widening {
    /* Rounds each result that was float16, with a pair of Casts. Widening again leaves those. */
    bool rounds;
    /* Leaves the constant weights of Conv, Gemm and MatMul as they are, for a back end to pack. */
    bool keeps_weights;
} kn_widening;

/* Makes float16 nodes float32. A graph with no float16 in it comes back retained. */
kiln_status kn_widen_float16(const kn_graph *source, kn_widening widening, kn_graph **target);
bool kn_graph_has_float16(const kn_graph *graph);

/* What the two share. */

/* The input of the Cast from `dtype` that made `value`, or NULL. */
kn_value *kn_before_cast(const kn_value *value, kiln_dtype dtype);

/* Constants that were converted, so that nodes and bodies which shared one still do. */
typedef struct kn_conversions {
    kn_arena arena;
    kn_map tensors;
} kn_conversions;

/* A value of the target in another type: a converted constant or a Cast, either made only once. */
kiln_status kn_convert_value(kn_rewriter *rewriter, kn_conversions *conversions, kn_value *value,
                             kiln_dtype dtype, kn_value **converted);
/* Adds a node on inputs of other types, and casts its results to the types they had. */
kiln_status kn_rewrite_retyped(kn_rewriter *rewriter, const kn_node *node, kn_value *const *inputs);
/* kn_rewrite, and then a plain one that drops what died. */
kiln_status kn_rewrite_and_sweep(const kn_graph *source, kn_rule *rule, void *context,
                                 kn_graph **target);
/* Whether the operator is among `names`, each of which has a space on both sides. */
bool kn_op_is_among(const kn_op *op, const char *names);

#endif
