/* The graph's composite operators, spelled in simpler ones, for formats that lack them. Every
 * spelling holds for dynamic dimensions. decompose.c has the table. */
#ifndef KN_PASSES_DECOMPOSE_H
#define KN_PASSES_DECOMPOSE_H

#include "graph/builder.h"

/* Whether the target can hold the node as it is. */
typedef bool kn_keeps(const kn_node *node, void *context);

/* Spells out each node that `keeps` turns down, in bodies too, and then each such node of the
 * spelling, until nothing changes. A node without a spelling stays, for the caller to refuse. */
kiln_status kn_decompose(const kn_graph *source, kn_keeps *keeps, void *context, kn_graph **target);

/* Whether the table has a spelling for this node. */
bool kn_can_decompose(const kn_node *node);
/* One step of it, for use inside a rule: adds the spelling over `inputs`, which stand for the
 * node's in the builder's graph, and gives the result. Every such node has one result. The spelling
 * may hold other composites, but never leads back to the node's own operator. */
kn_value *kn_decompose_node(kn_builder *builder, const kn_node *node, kn_value *const *inputs);

#endif
