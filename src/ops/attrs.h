/* Operator attributes. Each operator keeps them in a plain struct, and its descriptor lists the
 * fields under ONNX's names, so readers, writers and printers need no code for each operator. */
#ifndef KN_OPS_ATTRS_H
#define KN_OPS_ATTRS_H

#include "ops/layer_attrs.h"

/* If, While and Call; see graph/control.h. */
typedef struct kn_control_attrs {
    const struct kn_graph *bodies[2];
    int carried; /* While */
} kn_control_attrs;

/* The attributes of any operator. Start from kn_op_defaults. */
typedef union kn_attrs {
    KN_LAYER_ATTRS;
    kn_control_attrs control;
    struct {
        int64_t keep_dims, noop_with_empty_axes;
    } reduce;
    struct {
        int64_t start, end;
    } shape;
    int64_t axis;       /* Concat, Flatten, Gather, Softmax, LogSoftmax */
    int64_t allow_zero; /* Reshape */
    int64_t to;         /* Cast: a kiln_dtype */
    kn_ints perm;       /* Transpose */
} kn_attrs;

/* A row of an attribute list: {KN_ATTR("transA", INT, gemm.trans_a)}. */
#define KN_ATTR(onnx_name, attr_kind, field)                                                       \
    .name = (onnx_name), .kind = KN_ATTR_##attr_kind, .offset = offsetof(kn_attrs, field)

/* Where an attribute's value lies; its C type follows from the kind. */
static inline void *kn_attr_field(const kn_attr *attr, const kn_attrs *attrs) {
    return (char *)attrs + attr->offset;
}

bool kn_attr_equal(const kn_attr *attr, const kn_attrs *a, const kn_attrs *b);

/* A value for people, such as "3", "[1,2]" or "reflect", returned by value as kn_type_text's is. */
typedef struct kn_attr_string {
    char text[256];
} kn_attr_string;
kn_attr_string kn_attr_text(const kn_attr *attr, const kn_attrs *attrs);

#endif
