/* Copying a part of a graph into another. */
#ifndef KN_GRAPH_EXTRACT_H
#define KN_GRAPH_EXTRACT_H

#include "graph/graph.h"

typedef KN_VECTOR(kn_value *) kn_values;

/* Nodes, in order, which read nothing but each other, `inputs` and constants. */
typedef struct kn_part {
    KN_VECTOR(const kn_node *) nodes;
    kn_values inputs, outputs;
} kn_part;

/* An empty graph that numbers its symbols as `symbols` does, and can gain no others. */
kiln_status kn_graph_create_with(const char *name, const kn_symbols *symbols, kn_graph **graph);
/* The same with `model`'s symbols. It shares the table where it can, so that a body's cost does not
 * depend on their number. */
kiln_status kn_graph_create_like(const char *name, const kn_graph *model, kn_graph **graph);
/* An input that stands for a value of another graph: it has the value's name, made unique, its type
 * and what is known of its elements. */
kiln_status kn_graph_add_stand_in(kn_graph *graph, const kn_value *value, kn_value **input);
/* A copy of `node`, with the same names, that reads `inputs`. */
kiln_status kn_graph_copy_node(kn_graph *graph, const kn_node *node, kn_value *const *inputs,
                               const kn_node **copy);

/* `map` below is indexed by the source's value ids. */

/* The target's value for `value`: what `map` says, or else a new constant, which `map` then holds.
 * It fails for a value that is neither mapped nor constant. */
kiln_status kn_map_value(kn_graph *target, kn_value **map, const kn_value *value,
                         kn_value **mapped);
/* Copies the part's nodes, whose inputs are already in `map`, and maps their results. */
kiln_status kn_copy_part(kn_graph *target, const kn_part *part, kn_value **map);
/* Clears all that the part can have put into `map`. */
void kn_unmap_part(const kn_part *part, kn_value **map);

/* The part as a graph of its own, with `model`'s symbols. `map` is all NULL, before and after. */
kiln_status kn_graph_extract(const kn_graph *model, const char *name, const kn_part *part,
                             kn_value **map, kn_graph **graph);

#endif
