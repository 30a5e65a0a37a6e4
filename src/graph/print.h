/* A graph for people to read. Text from files stays text: a name that is not a plain word is
 * quoted, with its quotes and control characters escaped. */
#ifndef KN_GRAPH_PRINT_H
#define KN_GRAPH_PRINT_H

#include "base/buffer.h"
#include "graph/graph.h"

/* A line for each node, with its types. */
kiln_status kn_graph_print(const kn_graph *graph, kn_buffer *text);
/* A digraph in Graphviz's DOT language, titled `title`. It is in dot.c. */
kiln_status kn_graph_draw(const kn_graph *graph, const char *title, kn_buffer *text);

/* For both: what a body is to its node: "then", "else", "do" or "call". */
const char *kn_body_role(const kn_node *node, int index);

#endif
