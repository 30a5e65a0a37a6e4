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

enum { KN_PAD_MODE_CONSTANT, KN_PAD_MODE_REFLECT, KN_PAD_MODE_EDGE, KN_PAD_MODE_WRAP };
enum { KN_SCATTER_NONE, KN_SCATTER_ADD, KN_SCATTER_MUL, KN_SCATTER_MAX, KN_SCATTER_MIN };
enum { KN_SHIFT_LEFT, KN_SHIFT_RIGHT };
enum { KN_BLOCKS_DCR, KN_BLOCKS_CRD };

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
    struct {
        int64_t axis, keep_dims, select_last_index;
    } arg; /* ArgMax, ArgMin */
    struct {
        int64_t axis, count; /* `count` results */
        /* Without a list of sizes: `count` if the last part may be shorter, and 0 if not. */
        int64_t num_outputs;
    } split;
    struct {
        int64_t axis, largest, sorted;
    } top_k;
    struct {
        int64_t exclusive, reverse;
    } cumulative; /* CumSum, CumProd */
    struct {
        int64_t axis, reduction; /* KN_SCATTER_... */
    } scatter;
    struct {
        int64_t negative, positive;
    } is_inf;
    struct {
        int64_t size, mode; /* KN_BLOCKS_... */
    } blocks;               /* DepthToSpace */
    struct {
        int64_t axis, sorted; /* an axis of INT64_MAX flattens the input */
    } unique;
    kn_scalar value;    /* ConstantOfShape */
    int64_t mode;       /* Pad: KN_PAD_MODE_... */
    int64_t direction;  /* BitShift: KN_SHIFT_... */
    int64_t batch_dims; /* GatherND */
    int64_t fmod;       /* Mod */
    int64_t upper;      /* Trilu */
    int64_t axis;       /* Concat, Flatten, Gather, GatherElements, Softmax, LogSoftmax */
    int64_t allow_zero; /* Reshape */
    int64_t to;         /* Cast, BitCast: a kiln_dtype */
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
