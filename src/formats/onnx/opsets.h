/* How operators have changed between opsets. The graph holds their newest meaning; the reader
 * translates upward and the writer downward, both by the tables of translate.h. An operator that
 * has not changed since opset 7 needs nothing here. */
#ifndef KN_FORMATS_ONNX_OPSETS_H
#define KN_FORMATS_ONNX_OPSETS_H

#include "formats/onnx/model.h"

enum {
    KN_ONNX_OLDEST_READ = 7,
    KN_ONNX_NEWEST_READ = 27,
    KN_ONNX_OLDEST_WRITTEN = 11,
    KN_ONNX_NEWEST_WRITTEN = 21,
    KN_ONNX_DEFAULT_OPSET = 17,
};

/* The first opset with this operator, or with this attribute of it if that is not NULL; 1 for
 * anything that is older than netkiln cares. */
int kn_onnx_since(const char *op, const char *attribute);

/* An attribute that later became an input. */
typedef struct kn_onnx_moved {
    const char *op, *name;
    int input;
    int opset;         /* the first with the input */
    kn_onnx_kind kind; /* INTS and INT become a list, FLOAT a scalar of the first input's type */
} kn_onnx_moved;

/* NULL unless it is an attribute at `opset`. */
const kn_onnx_moved *kn_onnx_moved_by_name(const char *op, const char *name, int opset);
const kn_onnx_moved *kn_onnx_moved_by_input(const char *op, int input, int opset);

/* An attribute that the graph has no place for, because it does not affect inference. */
typedef struct kn_onnx_inert {
    const char *op, *name;
    int first, last; /* opsets */
} kn_onnx_inert;

const kn_onnx_inert *kn_onnx_find_inert(const char *op, const char *name, int opset);

/* An integer attribute whose default was another before `opset`. */
typedef struct kn_onnx_old_default {
    const char *op, *name;
    int opset;
    int64_t value;
} kn_onnx_old_default;

const kn_onnx_old_default *kn_onnx_find_old_default(const char *op, const char *name, int opset);

/* Whether the reader knows the operator: one of the graph's, or one that it dissolves. */
bool kn_onnx_is_supported(const char *op);
/* Adds what a node of a file at `opset` means to the graph. `inputs` has room for
 * KN_ONNX_MOVED_INPUTS more than the node has. `outputs` has room for those of the node, and one
 * that netkiln does not compute is left as it was. */
enum { KN_ONNX_MOVED_INPUTS = 3 };
kiln_status kn_onnx_upgrade(kn_graph *graph, const kn_onnx_node *node, int opset, kn_value **inputs,
                            kn_value **outputs);
/* The same graph in nodes that `opset` can express, once moved inputs are written as attributes. */
kiln_status kn_onnx_downgrade(const kn_graph *graph, int opset, kn_graph **result);

/* Writes one attribute, of any kind, into an open NodeProto. */
void kn_onnx_put_attribute(kn_pb_writer *out, const kn_attr *attr, const kn_attrs *attrs);
/* Writes those of a downgraded node's attributes that a file at `opset` must carry. */
void kn_onnx_put_attributes(kn_pb_writer *out, const kn_node *node, int opset);

#endif
