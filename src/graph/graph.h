/* The graph in the middle: every reader builds one, and every writer and back end takes one.
 *
 * A graph is correct by construction. Nodes are appended in an order in which they can run, each
 * is type-checked as it is added, and each value is defined once. Once built, a graph never
 * changes, so threads share it; a pass makes a new one (see rewrite.h). */
#ifndef KN_GRAPH_GRAPH_H
#define KN_GRAPH_GRAPH_H

#include "ops/op.h"

/* A graph input, a constant or a node's result. */
typedef struct kn_value {
    size_t id;        /* its place in the graph's `values` */
    const char *name; /* for people; need not be unique, so a writer must make it so */
    kn_type type;
    struct kn_node *producer; /* NULL for inputs and constants */
    kiln_tensor *constant;    /* NULL for the others */
    /* Of a small result that shapes and constants decide: all of it, or else some of it. */
    kiln_tensor *known;
    const kn_sizes *sizes;
} kn_value;

typedef struct kn_node {
    size_t id;        /* its place in the graph's `nodes` */
    const char *name; /* the layer's path, such as "layer1.0.conv1" */
    const kn_op *op;
    kn_attrs attrs;
    int input_count, output_count;
    kn_value **inputs; /* NULL leaves an optional input out; the last is never NULL */
    kn_value **outputs;
} kn_node;

/* Several outputs may name one value, and it may be an input or a constant. */
typedef struct kn_output {
    const char *name;
    kn_value *value;
} kn_output;

typedef struct kn_property {
    const char *key, *value;
} kn_property;

typedef struct kn_symbol_place {
    size_t input;
    int axis;
} kn_symbol_place;

typedef struct kn_graph {
    kn_arena arena; /* owns all that the graph points to, and a reference to each constant */
    atomic_int references;
    const char *name;
    int nesting; /* how deep the bodies of its nodes nest */
    /* Its nodes with those of their bodies, and how many of those belong to functions. A function
     * counts once for each call, so these bound any walk that enters bodies. */
    size_t size, called_size;
    /* The specializer's: most of its nodes end up dead, so their bodies do not add to its size. */
    bool is_draft;
    /* What constant folding may still spend on this graph and those made from it; see
     * passes/fold_cost.h. It is unset until the first such pass. */
    struct kn_allowance {
        bool is_set;
        double bytes;
    } folding;
    KN_VECTOR(kn_value *) values;
    KN_VECTOR(kn_node *) nodes;
    KN_VECTOR(kn_value *) inputs; /* their names are unique */
    KN_VECTOR(kn_output) outputs; /* and so are theirs */
    /* The initial values of the states, which are the parameters that a run may assign. A graph has
     * no effects: its last inputs are the states before a run, and its last outputs are the same
     * states after it. So no pass can reorder an assignment, or take a state for a constant. */
    KN_VECTOR(kiln_tensor *) states;
    KN_VECTOR(kn_property) metadata;
    kn_symbols symbols;
    const struct kn_graph *symbol_owner; /* if not NULL, `symbols` is its table, and is fixed */
    kn_map input_names, output_names, metadata_keys;
    kn_map symbol_places; /* by name: the kn_symbol_place where the inputs first have a symbol */
} kn_graph;

kiln_status kn_graph_create(const char *name, kn_graph **graph);
kn_graph *kn_graph_retain(const kn_graph *graph);
/* Takes a kn_graph; the parameter's type lets it serve as a cleanup. */
void kn_graph_release(void *graph);

/* Building. Strings and attributes are copied, and tensors retained. After a failure the graph is
 * still whole, without what was being added. */

kiln_status kn_graph_add_input(kn_graph *graph, const char *name, const kn_type *type,
                               kn_value **value);
kiln_status kn_graph_add_constant(kn_graph *graph, const char *name, kiln_tensor *tensor,
                                  kn_value **value);
/* A constant from a copy of `data`. */
kiln_status kn_graph_add_data(kn_graph *graph, const char *name, const kn_type *type,
                              const void *data, kn_value **value);
/* Infers the results' types and appends a node; a message names it and its operator. NULL `attrs`
 * are the defaults. `outputs` receives kn_op_output_count values, named after the node. */
kiln_status kn_graph_add_node(kn_graph *graph, const char *name, const kn_op *op,
                              const kn_attrs *attrs, kn_value *const *inputs, int input_count,
                              kn_value **outputs);
/* The same, and `*node` is the new node. */
kiln_status kn_graph_append(kn_graph *graph, const char *name, const kn_op *op,
                            const kn_attrs *attrs, kn_value *const *inputs, int input_count,
                            const kn_node **node);
/* Makes the next input a state, which starts as `initial`. No plain input may follow it. */
kiln_status kn_graph_add_state(kn_graph *graph, const char *name, kiln_tensor *initial,
                               kn_value **value);
/* A value that nothing defines. A node that reads it is only there to be copied. */
kiln_status kn_graph_add_placeholder(kn_graph *graph, const char *name, const kn_type *type,
                                     kn_value **value);
kiln_status kn_graph_add_output(kn_graph *graph, const char *name, kn_value *value);
kiln_status kn_graph_rename(kn_graph *graph, kn_value *value, const char *name);
/* Adds or replaces. */
kiln_status kn_graph_set_metadata(kn_graph *graph, const char *key, const char *value);

/* Reading. */

/* NULL if the key is absent. */
const char *kn_graph_metadata(const kn_graph *graph, const char *key);
/* The number of inputs, and of outputs, that are not states. */
static inline size_t kn_graph_plain_inputs(const kn_graph *graph) {
    return graph->inputs.count - graph->states.count;
}
static inline size_t kn_graph_plain_outputs(const kn_graph *graph) {
    return graph->outputs.count - graph->states.count;
}
/* The elements of a constant, or of a result that is already known; NULL for any other value. */
static inline kiln_tensor *kn_value_known(const kn_value *value) {
    return value->constant ? value->constant : value->known;
}
/* NULL for an optional input that is left out. */
static inline kn_value *kn_node_input(const kn_node *node, int index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}
/* Whether every input but the first is a constant or is left out. */
bool kn_node_has_constant_parameters(const kn_node *node);
/* A call with the node's types and the data of its constant inputs. Its operands are in `arena`. */
kiln_status kn_node_call(const kn_node *node, kn_arena *arena, kn_call *call);
/* 0 unless the node's types are static. */
double kn_node_flops(const kn_node *node);

/* Who reads a value. Nodes that no output depends on do not count. */
typedef struct kn_uses {
    size_t count;        /* reads by nodes and by the graph's outputs */
    const kn_node *last; /* the latest node to read it */
    bool is_output;
} kn_uses;

/* An array in `arena`, indexed by value id; NULL if memory runs out. */
kn_uses *kn_graph_uses(const kn_graph *graph, kn_arena *arena);
/* Whether any output depends on the node. */
bool kn_node_is_live(const kn_node *node, const kn_uses *uses);
/* The node that holds the only read of `value`, or NULL. */
const kn_node *kn_sole_reader(const kn_value *value, const kn_uses *uses);

/* Checks tensors against the graph's plain inputs: their number, element types, fixed dimensions,
 * and that each symbol has one size. */
kiln_status kn_graph_check_inputs(const kn_graph *graph, kiln_tensor *const *inputs, size_t count);

#endif
