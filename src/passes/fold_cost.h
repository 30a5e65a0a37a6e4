/* What constant folding may spend. A few bytes of a file can ask for a huge constant, or for hours
 * of arithmetic on a modest one, so the work is kept in proportion to the constants that the graph
 * came with. Costs are in bytes read and written. */
#ifndef KN_PASSES_FOLD_COST_H
#define KN_PASSES_FOLD_COST_H

#include "graph/graph.h"

double kn_fold_allowance(const kn_graph *graph);
/* The cost of `node` on `inputs`, which are constant unless it reads only their types. Shape
 * arithmetic and views are free. It fails as the operator's type rule does. */
kiln_status kn_fold_cost(const kn_node *node, kn_value *const *inputs, double *cost);

#endif
