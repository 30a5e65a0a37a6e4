/* The attributes of the layers of networks. Only attrs.h includes it. */
#ifndef KN_OPS_LAYER_ATTRS_H
#define KN_OPS_LAYER_ATTRS_H

#include "ops/attr_kinds.h"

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

/* These become members of kn_attrs. */
#define KN_LAYER_ATTRS                                                                             \
    kn_window_attrs window;                                                                        \
    kn_gemm_attrs gemm;                                                                            \
    struct {                                                                                       \
        float alpha, beta;                                                                         \
    } activation; /* LeakyRelu, HardSigmoid */                                                     \
    float epsilon /* BatchNormalization */

#endif
