/* GraphEngine's operators, each beside the graph operator that means the same. One table serves
 * the writer and the reader. */
#ifndef KN_FORMATS_AIR_OPERATORS_H
#define KN_FORMATS_AIR_OPERATORS_H

#include "formats/air/air.h"
#include "graph/builder.h"

/* An attribute of GraphEngine's. With `onnx` it carries the graph attribute of that name, and the
 * value here is GraphEngine's default. Without, the value here is the only one that netkiln writes
 * and reads. */
typedef struct kn_air_link {
    const char *name;
    uint32_t kind; /* AIR_ATTR_...; a list holds the one graph attribute */
    const char *onnx;
    double number;
    const char *text;
    bool is_required; /* because GraphEngine's default is another value */
} kn_air_link;

/* An operator on its way out. It starts with the node's inputs and the linked attributes. */
typedef struct kn_air_draft {
    kn_builder builder; /* for constants */
    kn_arena *arena;
    const kn_node *node;
    const struct kn_air_operator *row;
    kn_value **inputs; /* with room for KN_AIR_PORTS */
    int input_count;
    kn_air_attrs attrs;
    const char *lack; /* completes the operator's name if GraphEngine cannot express the node */
} kn_air_draft;

/* An operator on its way in. It starts with the file's inputs and the linked attributes. */
typedef struct kn_air_step {
    kn_builder builder;
    const kn_air_op *source;
    const kn_op *op;
    kn_attrs attrs;
    kn_value **inputs; /* with room for KN_AIR_PORTS; those that the row requires are there */
    int input_count;
    kn_value *result;
} kn_air_step;

#define KN_AIR_PORTS 8
#define KN_AIR_LINKS 7

typedef struct kn_air_operator {
    const char *type;
    const kn_op *op;
    /* The names of the ports: "x filter bias?" has an optional one, and "x*" any number. */
    const char *inputs, *outputs;
    kn_air_link links[KN_AIR_LINKS];
    /* Among the rows of one graph operator, the first that suits a node is written. */
    bool (*suits)(const kn_node *node);
    /* The graph attributes that `write` translates. Any other without a link must be its default.
     */
    const char *translated;
    /* What the links leave to do. */
    void (*write)(kn_air_draft *draft);
    void (*read)(kn_air_step *step);
    bool is_narrow_float;   /* it lacks float64 and integers */
    bool has_int32_indices; /* in its second output, where the graph has int64 */
} kn_air_operator;

/* Adds the operator to the graph, and sets the result. */
kiln_status kn_air_apply(kn_air_step *step, const kn_air_operator *row);

/* NULL if there is none. */
const kn_air_operator *kn_air_operator_named(const char *type);
const kn_air_operator *kn_air_operator_for(const kn_node *node);

/* Of a graph operator that has one. */
static inline int64_t *kn_air_axis(const kn_op *op, const kn_attrs *attrs) {
    return kn_attr_field(kn_op_find_attr(op, "axis"), attrs);
}

/* A draft for each node of a lowered graph, which gains constants. The error lists all that
 * GraphEngine cannot express. */
kiln_status kn_air_draft_all(kn_graph *graph, kn_arena *arena, kn_air_draft **drafts);

/* The hooks, in draft.c and step.c. */
void kn_air_write_window(kn_air_draft *draft);
void kn_air_write_prelu(kn_air_draft *draft);
void kn_air_write_first_input(kn_air_draft *draft);
void kn_air_write_axis_input(kn_air_draft *draft);
void kn_air_write_axes_attr(kn_air_draft *draft);
void kn_air_write_reduce(kn_air_draft *draft);
void kn_air_write_transpose(kn_air_draft *draft);
void kn_air_write_cast(kn_air_draft *draft);
void kn_air_write_concat(kn_air_draft *draft);
void kn_air_write_split(kn_air_draft *draft);
void kn_air_write_top_k(kn_air_draft *draft);
void kn_air_write_pad(kn_air_draft *draft);

void kn_air_read_window(kn_air_step *step);
void kn_air_read_prelu(kn_air_step *step);
void kn_air_read_bias_add(kn_air_step *step);
void kn_air_read_relu6(kn_air_step *step);
void kn_air_read_axis_input(kn_air_step *step);
void kn_air_read_axes_attr(kn_air_step *step);
void kn_air_read_reduce(kn_air_step *step);
void kn_air_read_sizes(kn_air_step *step);
void kn_air_read_transpose(kn_air_step *step);
void kn_air_read_cast(kn_air_step *step);
void kn_air_read_split(kn_air_step *step);
void kn_air_read_fmod(kn_air_step *step);
void kn_air_read_arg_extreme(kn_air_step *step);

#endif
