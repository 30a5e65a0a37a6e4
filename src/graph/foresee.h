/* Shape arithmetic. As a node is added, whatever its small results must be is worked out from
 * constants and types, so that the type rules of later nodes can use it. */
#ifndef KN_GRAPH_FORESEE_H
#define KN_GRAPH_FORESEE_H

#include "graph/graph.h"

/* Sets `known` or `sizes` of the node's results, where it can. `call` is the node's, with the
 * results' types; it may be changed. */
kiln_status kn_foresee(kn_graph *graph, const kn_node *node, kn_call *call, kn_arena *scratch);

#endif
