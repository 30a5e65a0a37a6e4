/* Nodes that hold graphs. A body is closed: all that it reads from outside, constants apart, is
 * one of its inputs. It has no states, and numbers its symbols as the graph around it does.
 *
 *   Call(operands...)             body(operands...) -> results...
 *   If(condition, operands...)    then(operands...) -> results..., and the same for `else`
 *   While(go, carried..., fixed...)
 *                                 body(carried..., fixed...) -> go, carried..., stacked...
 *
 * While runs its body for as long as `go` holds. Its results are the last carried values, and then
 * each stacked value from every trip, along a new first axis. A condition is a bool tensor of one
 * element. Where branches, or trips, give different sizes, the result's dimension is unknown. */
#ifndef KN_GRAPH_CONTROL_H
#define KN_GRAPH_CONTROL_H

#include "graph/graph.h"

static inline int kn_node_body_count(const kn_node *node) {
    if (node->op->code == KN_OP_IF)
        return 2;
    return node->op->code == KN_OP_WHILE || node->op->code == KN_OP_CALL;
}

static inline const kn_graph *kn_node_body(const kn_node *node, int index) {
    return node->attrs.control.bodies[index];
}

/* The place, among the node's inputs, of its bodies' first input. */
static inline int kn_node_first_operand(const kn_node *node) {
    return node->op->code != KN_OP_CALL;
}

/* Whether a value of type `given` may stand where `wanted` is declared. */
bool kn_type_admits(const kn_type *wanted, const kn_type *given);
/* The same, but a symbol of `wanted` stands for that symbol alone. */
bool kn_type_covers(const kn_type *wanted, const kn_type *given);
bool kn_types_may_be_equal(const kn_type *a, const kn_type *b);
/* The narrowest type that both fit; false if the element types or the ranks differ. */
bool kn_type_join(const kn_type *a, const kn_type *b, kn_type *joined);
kiln_status kn_require_condition(const kn_type *type, const kn_symbols *symbols);

/* Calls `visit` on each node of the graph and, depth first, of its bodies, until one call fails. */
typedef kiln_status kn_node_visitor(void *context, const kn_node *node);
kiln_status kn_graph_visit(const kn_graph *graph, kn_node_visitor *visit, void *context);

#endif
