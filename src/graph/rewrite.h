/* Making one graph from another. The rewriter visits the live nodes in order and asks a rule what
 * each becomes, so a pass is linear in the graph's size, drops dead code, and has every type
 * inferred afresh. Metadata, symbols and the names of inputs and outputs carry over. */
#ifndef KN_GRAPH_REWRITE_H
#define KN_GRAPH_REWRITE_H

#include "graph/graph.h"

typedef struct kn_rewriter {
    const kn_graph *source;
    kn_graph *target;
    const kn_uses *uses; /* of the source's values */
    kn_value **mapped;   /* by source id: the target's value, once there is one */
    kn_arena scratch;    /* freed when the rewrite ends */
    void *context;       /* the rule's own */
} kn_rewriter;

/* Must map the node's live outputs. A rule may also map the outputs of later nodes that it
 * absorbs; it is not asked about those. */
typedef kiln_status kn_rule(kn_rewriter *rewriter, const kn_node *node);

/* `input_types`, if not NULL, replaces the type of each input. Its symbols are those of `symbols`,
 * or of the source if that is NULL. */
typedef struct kn_rewrite_options {
    kn_rule *rule; /* kn_rewrite_keep by default */
    void *context;
    const kn_type *input_types;
    const kn_symbols *symbols;
} kn_rewrite_options;

kiln_status kn_rewrite(const kn_graph *source, const kn_rewrite_options *options,
                       kn_graph **target);

/* The rule that changes nothing. */
kiln_status kn_rewrite_keep(kn_rewriter *rewriter, const kn_node *node);
/* The target's value for one of the source's. A constant is brought over on first need, and NULL
 * gives NULL. */
kiln_status kn_rewrite_value(kn_rewriter *rewriter, const kn_value *value, kn_value **mapped);
/* The same for all of a node's inputs, as an array in `scratch`. */
kiln_status kn_rewrite_inputs(kn_rewriter *rewriter, const kn_node *node, kn_value ***inputs);

static inline void kn_rewrite_map(kn_rewriter *rewriter, const kn_value *from, kn_value *to) {
    rewriter->mapped[from->id] = to;
}

#endif
