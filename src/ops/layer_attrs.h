/* The attributes of the layers of networks. Only attrs.h includes it. */
#ifndef KN_OPS_LAYER_ATTRS_H
#define KN_OPS_LAYER_ATTRS_H

#include "ops/attr_kinds.h"

/* The names of a CHOICE attribute's values, in the order of its enumeration. */
#define KN_NAMES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

enum { KN_PAD_EXPLICIT, KN_PAD_SAME_UPPER, KN_PAD_SAME_LOWER, KN_PAD_VALID };

/* Convolutions and pools. */
typedef struct kn_window_attrs {
    kn_ints kernel_shape, strides, dilations;
    kn_ints pads;                         /* all the beginnings, then all the ends */
    int64_t auto_pad;                     /* KN_PAD_... */
    int64_t group;                        /* convolutions */
    int64_t ceil_mode;                    /* pools */
    int64_t count_include_pad;            /* AveragePool */
    int64_t p;                            /* LpPool */
    int64_t storage_order;                /* MaxPool's indices: 1 counts columns first */
    int64_t offset_group;                 /* DeformConv */
    kn_ints output_padding, output_shape; /* ConvTranspose */
} kn_window_attrs;

typedef struct kn_gemm_attrs {
    float alpha, beta;
    int64_t trans_a, trans_b;
} kn_gemm_attrs;

enum { KN_RESIZE_NEAREST, KN_RESIZE_LINEAR, KN_RESIZE_CUBIC };
enum {
    KN_RESIZE_HALF_PIXEL,
    KN_RESIZE_HALF_PIXEL_SYMMETRIC,
    KN_RESIZE_PYTORCH_HALF_PIXEL,
    KN_RESIZE_ALIGN_CORNERS,
    KN_RESIZE_ASYMMETRIC,
    KN_RESIZE_CROP,
    KN_RESIZE_TF_HALF_PIXEL_FOR_NN,
};
enum { KN_RESIZE_ROUND_PREFER_FLOOR, KN_RESIZE_ROUND_PREFER_CEIL, KN_RESIZE_FLOOR, KN_RESIZE_CEIL };
enum { KN_RESIZE_STRETCH, KN_RESIZE_NOT_LARGER, KN_RESIZE_NOT_SMALLER };

/* The choices are the four enumerations above, in order. */
typedef struct kn_resize_attrs {
    int64_t mode, coordinates, nearest_mode, keep_aspect_ratio_policy;
    int64_t antialias, exclude_outside;
    float cubic_coeff_a, extrapolation_value;
    kn_ints axes;
} kn_resize_attrs;

enum { KN_FORWARD, KN_REVERSE, KN_BIDIRECTIONAL };

/* RNN, GRU and LSTM. */
typedef struct kn_recurrent_attrs {
    int64_t direction;           /* KN_FORWARD and so on */
    int64_t hidden_size;         /* 0 leaves it to the weights */
    int64_t layout;              /* 1 puts the batch first */
    int64_t input_forget;        /* LSTM */
    int64_t linear_before_reset; /* GRU */
    float clip;                  /* 0 for none */
    kn_ints activations;         /* empty for the usual ones */
    kn_floats activation_alpha, activation_beta;
} kn_recurrent_attrs;

enum { KN_GRID_BILINEAR = KN_RESIZE_CUBIC + 1, KN_GRID_BICUBIC }; /* the names before opset 20 */
enum { KN_GRID_ZEROS, KN_GRID_BORDER, KN_GRID_REFLECTION };

typedef struct kn_grid_sample_attrs {
    int64_t mode;         /* KN_RESIZE_NEAREST, _LINEAR or _CUBIC */
    int64_t padding_mode; /* KN_GRID_... */
    int64_t align_corners;
} kn_grid_sample_attrs;

enum { KN_ROI_AVERAGE, KN_ROI_MAX };
enum { KN_ROI_HALF_PIXEL, KN_ROI_OUTPUT_HALF_PIXEL };

typedef struct kn_roi_align_attrs {
    int64_t mode, coordinates; /* the two enumerations above */
    int64_t output_height, output_width, sampling_ratio;
    float spatial_scale;
} kn_roi_align_attrs;

enum { KN_GELU_EXACT, KN_GELU_TANH };

/* These become members of kn_attrs. */
#define KN_LAYER_ATTRS                                                                             \
    kn_window_attrs window;                                                                        \
    kn_gemm_attrs gemm;                                                                            \
    kn_resize_attrs resize;                                                                        \
    kn_recurrent_attrs recurrent;                                                                  \
    kn_grid_sample_attrs grid_sample;                                                              \
    kn_roi_align_attrs roi_align;                                                                  \
    struct {                                                                                       \
        float alpha, beta;                                                                         \
    } activation; /* Selu's gamma is `beta` */                                                     \
    struct {                                                                                       \
        int64_t axis;                                                                              \
        float epsilon;                                                                             \
    } layer_norm;                                                                                  \
    struct {                                                                                       \
        int64_t size;                                                                              \
        float alpha, beta, bias;                                                                   \
    } lrn;                                                                                         \
    struct {                                                                                       \
        int64_t axis, block_size, output_dtype;                                                    \
    } quantize;                                                                                    \
    struct {                                                                                       \
        int64_t inverse, onesided;                                                                 \
    } dft;                                                                                         \
    int64_t approximate;      /* Gelu: KN_GELU_... */                                              \
    int64_t center_point_box; /* NonMaxSuppression */                                              \
    float epsilon             /* BatchNormalization, InstanceNormalization */

#endif
