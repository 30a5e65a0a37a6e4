/* Graph rewrites, one to a file. Each leaves its source alone and gives a reference to a graph. */
#ifndef KN_PASSES_PASSES_H
#define KN_PASSES_PASSES_H

#include "graph/graph.h"

typedef kiln_status kn_pass(const kn_graph *source, kn_graph **target);

/* Computes every node whose inputs are constant, or whose result follows from static shapes, drops
 * Identity, and inlines each Call and each If whose condition is known. The arithmetic of what
 * remains does not change. Work that is out of all proportion to the graph's own constants is left
 * for a run to do. */
kiln_status kn_fold_constants(const kn_graph *source, kn_graph **target);

/* The same for a format that has functions and quantisation: a Call stays, with its body folded,
 * and a quantised weight stays quantised. */
kiln_status kn_fold_keeping_calls(const kn_graph *source, kn_graph **target);

/* Gives the inputs other types and folds constants as it goes, so that shape arithmetic is settled
 * before the nodes that depend on it are checked. The types' symbols are those of `symbols`, or of
 * the source if that is NULL. */
kiln_status kn_retype(const kn_graph *source, const kn_type *input_types, const kn_symbols *symbols,
                      kn_graph **target);

/* Moves each batch normalisation into the weights of the Conv or Gemm before it, where those are
 * constant and nothing else reads the value between. It changes rounding. A graph with none comes
 * back retained. */
kiln_status kn_fold_batch_norm(const kn_graph *source, kn_graph **target);

#endif
