/* Making one graph from another. The rewriter visits the live nodes in order and asks a rule what
 * each becomes, so a pass is linear in the graph's size, drops dead code, and has every type
 * inferred afresh. Metadata, symbols and the names of inputs and outputs carry over.
 *
 * The rule is also applied inside the bodies of If, While and Call, by a rewriter for each, but is
 * not asked about those nodes themselves. */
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
    kn_map made;         /* for a rule to find again what it added to this target; in `scratch` */
    size_t noted;        /* how many of the target's nodes the rule has looked at for `made` */
    int loops;           /* how many the source is inside */
    const struct kn_rewrite_options *options;
    const struct kn_rewriter *outer; /* NULL unless the source is a body */
} kn_rewriter;

/* Must map the node's live outputs. A rule may also map the outputs of later nodes that it
 * absorbs; it is not asked about those. */
typedef kiln_status kn_rule(kn_rewriter *rewriter, const kn_node *node);

/* `input_types`, if not NULL, replaces the type of each plain input. Its symbols are those of
 * `symbols`, or of the source if that is NULL. */
typedef struct kn_rewrite_options {
    kn_rule *rule; /* kn_rewrite_keep by default */
    void *context;
    const kn_type *input_types;
    const kn_symbols *symbols;
    kn_rule *control_rule; /* for If, While and Call; kn_rewrite_control by default */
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

/* Keeps an If, While or Call, and rewrites its bodies. */
kiln_status kn_rewrite_control(kn_rewriter *rewriter, const kn_node *node);
/* Puts a body of an If or a Call, rewritten, in the node's place. */
kiln_status kn_rewrite_inline(kn_rewriter *rewriter, const kn_node *node, int body);

/* For those two: what a rewrite does before, and after, the source's inputs are mapped. */
kiln_status kn_rewrite_begin(kn_rewriter *rewriter);
kiln_status kn_rewrite_nodes(kn_rewriter *rewriter);

static inline void kn_rewrite_map(kn_rewriter *rewriter, const kn_value *from, kn_value *to) {
    rewriter->mapped[from->id] = to;
}

#endif
