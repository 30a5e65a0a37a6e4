/* What the parts of the reader share. All nodes go into one draft graph: a function's are inlined
 * there, and the specializer cuts those of branches and loops out into bodies. */
#ifndef KN_FORMATS_ONNX_READER_H
#define KN_FORMATS_ONNX_READER_H

#include "formats/onnx/model.h"
#include "functions/specialize.h"

typedef struct kn_onnx_reader {
    kn_file *file;
    kn_arena arena;
    kn_onnx_model model;
    kn_graph *graph;
    kn_specializer *specializer; /* NULL for a model with no control flow and no states */
    kn_map side_files;
    kn_map decoded;  /* tensors that could not be mapped, by their place in the file */
    bool *was_read;  /* by a graph's index */
    size_t expanded; /* see expansion.h */
} kn_onnx_reader;

/* One reading of the model's graph, a body or a function. */
typedef struct kn_onnx_scope {
    kn_onnx_reader *reader;
    const kn_onnx_graph *graph;
    struct kn_onnx_scope *parent; /* that of the node which led here */
    int depth, opset;
    /* The function that this is, or lies in, and the node that called it; otherwise NULL. A
     * function sees none of its parent's names. */
    const kn_onnx_graph *function;
    const kn_onnx_node *call;
    kn_map values, producers; /* by name */
} kn_onnx_scope;

kiln_status kn_onnx_check_opset(int opset);
kiln_status kn_onnx_load(kn_onnx_reader *reader, const char *name, const kn_onnx_tensor *source,
                         kiln_tensor **tensor);

/* A NULL value is an optional input that a call left out. */
kiln_status kn_onnx_define(kn_onnx_scope *scope, const char *name, kn_value *value);
kiln_status kn_onnx_look_up(kn_onnx_scope *scope, const char *name, kn_value **value);
kiln_status kn_onnx_add_nodes(kn_onnx_scope *scope);
/* Adds the nodes of a body that lies in `parent`. The arrays are as long as its lists of ports. */
kiln_status kn_onnx_add_body(kn_onnx_scope *parent, const kn_onnx_graph *body,
                             kn_value *const *inputs, kn_value **outputs);

/* Adds an If, a Loop or a Scan. The arrays are as long as the node's lists. */
kiln_status kn_onnx_add_control(kn_onnx_scope *scope, const kn_onnx_node *node,
                                kn_value *const *inputs, kn_value **outputs);

#endif
