/* Operator attributes. Each operator keeps them in a plain struct, and its descriptor lists the
 * fields under ONNX's names, so readers, writers and printers need no code for each operator. */
#ifndef KN_OPS_ATTRS_H
#define KN_OPS_ATTRS_H

#include "tensor/type.h"

/* A short list. An empty one stands for the operator's default. */
typedef struct kn_ints {
    int count;
    int64_t at[KN_MAX_RANK];
} kn_ints;

typedef enum kn_attr_kind {
    KN_ATTR_INT,    /* int64_t */
    KN_ATTR_FLOAT,  /* float */
    KN_ATTR_INTS,   /* kn_ints */
    KN_ATTR_CHOICE, /* int64_t: an index into `choices`, and a string in files */
} kn_attr_kind;

typedef struct kn_attr {
    const char *name; /* NULL ends a list */
    kn_attr_kind kind;
    size_t offset;              /* in kn_attrs */
    const char *const *choices; /* ends with NULL */
    bool required;
} kn_attr;

enum { KN_PAD_EXPLICIT, KN_PAD_SAME_UPPER, KN_PAD_SAME_LOWER, KN_PAD_VALID };

/* Conv, MaxPool and AveragePool. */
typedef struct kn_window_attrs {
    kn_ints kernel_shape, strides, dilations;
    kn_ints pads;              /* all the beginnings, then all the ends */
    int64_t auto_pad;          /* KN_PAD_... */
    int64_t group;             /* Conv */
    int64_t ceil_mode;         /* pools */
    int64_t count_include_pad; /* AveragePool */
} kn_window_attrs;

typedef struct kn_gemm_attrs {
    float alpha, beta;
    int64_t trans_a, trans_b;
} kn_gemm_attrs;

/* The attributes of any operator. Start from kn_op_defaults. */
typedef union kn_attrs {
    kn_window_attrs window;
    kn_gemm_attrs gemm;
    struct {
        float alpha, beta;
    } activation; /* LeakyRelu, HardSigmoid */
    struct {
        int64_t keep_dims, noop_with_empty_axes;
    } reduce;
    struct {
        int64_t start, end;
    } shape;
    float epsilon;      /* BatchNormalization */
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

#endif
