/* What the parts of the writer share. */
#ifndef KN_FORMATS_ONNX_WRITER_H
#define KN_FORMATS_ONNX_WRITER_H

#include "formats/onnx/model.h"

#define KN_ONNX_FUNCTION_DOMAIN "netkiln"

/* A tensor of this many bytes is an initializer wherever it is used. It is aligned, and goes from
 * its own memory straight to the file. */
enum { KN_ONNX_LARGE_TENSOR = 256 };

typedef struct kn_onnx_weight {
    const char *name;   /* in its unit */
    const char *wanted; /* the constant's own */
    const kiln_tensor *tensor;
    const struct kn_onnx_weight *alike; /* an earlier one with the same key */
} kn_onnx_weight;

/* The model's graph or a local function, with the bodies in it: one space of names. */
typedef struct kn_onnx_unit {
    struct kn_onnx_writer *writer;
    kn_pb_writer out;
    kn_map value_names, node_names; /* those taken, each with the last suffix tried on it */
    /* The graph's initializers, or a function's last inputs, since it can have none. */
    KN_VECTOR(kn_onnx_weight) weights;
    kn_map weights_by_key;
    const char *name; /* of a function */
} kn_onnx_unit;

typedef struct kn_onnx_writer {
    kn_arena arena;
    int opset;
    bool merges_copies;                  /* passes fold a weight anew for each body that uses it */
    KN_VECTOR(kn_onnx_unit *) functions; /* callees first */
    kn_map function_names, functions_by_body, functions_by_hash;
} kn_onnx_writer;

/* One writing of a graph or a body. */
typedef struct kn_onnx_block {
    kn_onnx_unit *unit;
    const kn_graph *graph;
    uint32_t node_tag;
    bool is_main;
    const char **names; /* by value id; NULL until a value is first read or defined */
} kn_onnx_block;

/* Takes `wanted`, or else the first of wanted_2, wanted_3... that is free. */
kiln_status kn_onnx_claim(kn_arena *arena, kn_map *taken, const char *wanted, const char **name);
kiln_status kn_onnx_new_name(kn_onnx_unit *unit, const char *wanted, const char **name);
/* The name of a weight, which is added unless the unit has the same elements already. */
kiln_status kn_onnx_name_weight(kn_onnx_unit *unit, const char *wanted, const kiln_tensor *tensor,
                                const char **name);
/* It may write a Constant, so call it before beginning the node that reads the value. */
kiln_status kn_onnx_name_value(kn_onnx_block *block, const kn_value *value, const char **name);

kiln_status kn_onnx_open_block(kn_onnx_unit *unit, const kn_graph *graph, uint32_t node_tag,
                               kn_onnx_block *block);
kiln_status kn_onnx_put_nodes(kn_onnx_block *block);
/* Adds the outputs, the name and the operator to an open NodeProto. */
kiln_status kn_onnx_put_results(kn_onnx_block *block, const kn_node *node, const char *op);
/* A whole node of one input and no attributes. */
kiln_status kn_onnx_put_unary(kn_onnx_block *block, const char *op, const char *input,
                              const char *output);
kn_pb_mark kn_onnx_begin_attribute(kn_pb_writer *out, const char *name, kn_onnx_kind kind);
/* All of a TensorProto but its elements. */
void kn_onnx_put_tensor_header(kn_pb_writer *out, const char *name, const kn_type *type);
void kn_onnx_put_port(const kn_onnx_block *block, uint32_t tag, const char *name,
                      const kn_type *type);
void kn_onnx_put_opset(kn_pb_writer *out, uint32_t tag, const char *domain, int version);

/* Writes an If, a While or a Call. */
kiln_status kn_onnx_put_control(kn_onnx_block *block, const kn_node *node);
/* Fills the writer's `functions` with those that the graph calls. */
kiln_status kn_onnx_define_functions(kn_onnx_writer *writer, const kn_graph *graph);

#endif
