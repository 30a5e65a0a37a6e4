/* What the rules for single operators are written with. There are two sets of them: layer_*.c for
 * the layers of networks, and tensor_*.c for the rest. A row of zeros ends each table. */
#ifndef KN_FORMATS_ONNX_TRANSLATE_H
#define KN_FORMATS_ONNX_TRANSLATE_H

#include "formats/onnx/opsets.h"
#include "graph/builder.h"
#include "graph/rewrite.h"

/* An operator, or an attribute of it, that came after opset 7. */
typedef struct kn_onnx_addition {
    const char *op, *attribute;
    int opset;
} kn_onnx_addition;

typedef struct kn_onnx_history {
    const kn_onnx_addition *additions;
    const kn_onnx_moved *moves;
    const kn_onnx_inert *inert;
    const kn_onnx_old_default *old_defaults;
} kn_onnx_history;

extern const kn_onnx_history kn_onnx_tensor_history, kn_onnx_layer_history;

/* Reading. */

/* A node of a file, on its way into the graph. */
typedef struct kn_onnx_draft {
    kn_builder b; /* its status is checked after the rule, and also holds the getters' failures */
    const kn_onnx_node *node;
    int opset;
    const kn_op *op;   /* the graph's operator of that name, or NULL */
    kn_attrs attrs;    /* the attributes of `op`, already read */
    kn_value **inputs; /* with the attributes that became inputs */
    int input_count;
    kn_value **outputs; /* for the rule to fill */
    int output_count;
} kn_onnx_draft;

/* An operator that the graph lacks, or that needs more than its attributes read. */
typedef struct kn_onnx_reading {
    const char *op;
    kiln_status (*read)(kn_onnx_draft *draft); /* a failure's message gains the node's name */
    int min_inputs, max_inputs;                /* checked first, unless both are 0 */
    const char *attributes; /* those that the rule reads itself, with spaces between; or NULL */
} kn_onnx_reading;

extern const kn_onnx_reading kn_onnx_tensor_readings[], kn_onnx_layer_readings[];

/* Adds the draft as one node of `op`, and fills its outputs. */
kiln_status kn_onnx_add(kn_onnx_draft *self);
/* NULL for an input that is left out. */
static inline kn_value *kn_onnx_input(const kn_onnx_draft *draft, int index) {
    return index < draft->input_count ? draft->inputs[index] : NULL;
}
/* Whether the file names this output. */
static inline bool kn_onnx_wants(const kn_onnx_draft *draft, int output) {
    return output < draft->output_count && *draft->node->outputs.items[output];
}

/* NULL if the node lacks it. */
const kn_onnx_attribute *kn_onnx_find_attribute(const kn_onnx_node *node, const char *name);
/* Reads an attribute into a field of the C type of `attr`'s kind. */
kiln_status kn_onnx_read_attribute(const kn_onnx_attribute *attribute, const kn_attr *attr,
                                   void *field);
/* The same by name. If the node lacks it, the field stays as it is; the result says which. */
bool kn_onnx_get(kn_onnx_draft *draft, const kn_attr *attr, void *field);
int64_t kn_onnx_get_int(kn_onnx_draft *draft, const char *name, int64_t fallback);
float kn_onnx_get_float(kn_onnx_draft *draft, const char *name, float fallback);
/* An index into `choices`, whose first is the default and whose last is NULL. */
int64_t kn_onnx_get_choice(kn_onnx_draft *draft, const char *name, const char *const *choices);

#define KN_ONNX_NOT_FOR_TRAINING "netkiln does not train: export the model in evaluation mode"

/* Writing. */

/* A node of the graph, on its way into a file. */
typedef struct kn_onnx_lowering {
    kn_builder b; /* adds to the new graph */
    kn_rewriter *rewriter;
    const kn_node *node;
    kn_attrs attrs;    /* a copy, for the rule to change */
    kn_value **inputs; /* in the new graph */
    int opset;
} kn_onnx_lowering;

/* Each ends in one of the next four functions. The first passes the operators that it has no rule
 * for to the second. */
kiln_status kn_onnx_lower_layer(kn_onnx_lowering *self);
kiln_status kn_onnx_lower_tensor(kn_onnx_lowering *self);

/* The node as it is, with `attrs`; refused if the opset lacks the operator or an attribute that is
 * not at its default. */
kiln_status kn_onnx_keep(const kn_onnx_lowering *self);
/* Another node takes the original's place and names, and is written as it is. */
kiln_status kn_onnx_finish(const kn_onnx_lowering *self, const kn_op *op, const kn_attrs *attrs,
                           kn_value *const *inputs, int input_count);
/* Values from `b`, one for each output (NULL for one that nothing reads), take the outputs' places
 * and names. All nodes are then lowered once more, so these may be of any operator, and every rule
 * must leave alone what it has already settled. */
kiln_status kn_onnx_replace(const kn_onnx_lowering *self, kn_value *const *results);
/* `what` needs opset `needed`. */
kiln_status kn_onnx_refuse(const kn_onnx_lowering *self, const char *what, int needed);

/* Whether the opset has the node's operator, or this attribute of it. */
static inline bool kn_onnx_has(const kn_onnx_lowering *self, const char *attribute) {
    return self->opset >= kn_onnx_since(self->node->op->name, attribute);
}

#endif
