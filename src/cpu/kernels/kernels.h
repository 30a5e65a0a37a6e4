/* The tuned kernels, as one table for each instruction set.
 *
 * Each algorithm is written once, in a .inc file, over the thin vector layer that vector.h
 * describes. generic.c, avx2.c, avx512.c and neon.c each supply that layer and include all.inc.
 * Kernels know nothing of graphs or threads. They work on channels-last data, need no alignment,
 * and touch no activation beyond the counts they are given. Within one instruction set, an
 * element's value never depends on the tile that it falls in. */
#ifndef KN_CPU_KERNELS_KERNELS_H
#define KN_CPU_KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An array with a value for each channel must be readable this many floats past its end. */
#define KN_CHANNEL_SLACK 64

typedef uint16_t kn_half; /* the bits of a float16 */

typedef enum kn_activation_kind {
    KN_ACTIVATION_NONE,
    KN_ACTIVATION_CLAMP, /* to [low, high] */
    KN_ACTIVATION_SLOPE, /* negative values are multiplied by their channel's slope */
    /* The rest are curves. The first two clamp x * low + high to [0, 1]. */
    KN_ACTIVATION_HARD_SIGMOID,
    KN_ACTIVATION_HARD_SWISH,
    KN_ACTIVATION_SIGMOID,
    KN_ACTIVATION_SILU,
    KN_ACTIVATION_GELU,
    KN_ACTIVATION_GELU_TANH,
    KN_ACTIVATION_TANH,
    KN_ACTIVATION_ERF,
    KN_ACTIVATION_EXP,
    KN_ACTIVATION_SQRT,
    KN_ACTIVATION_RECIPROCAL,
    KN_ACTIVATION_SQUARE,
    KN_ACTIVATION_CUBE,
    KN_ACTIVATION_ABS,
    KN_ACTIVATION_NEGATE,
} kn_activation_kind;

#define KN_FIRST_CURVE KN_ACTIVATION_HARD_SIGMOID
#define KN_LAST_CURVE KN_ACTIVATION_NEGATE

typedef struct kn_activation {
    kn_activation_kind kind;
    float low, high;
    const float *slopes;
} kn_activation;

/* Where sums go as they leave the registers: output = activation(sum + residual). The residual may
 * be the output itself. Strides are in floats, from one pixel to the next. */
typedef struct kn_sink {
    float *output;
    int64_t output_stride;
    const float *residual; /* may be NULL */
    int64_t residual_stride;
    kn_activation activation;
} kn_sink;

/* The same sink from a later pixel and channel on. */
static inline kn_sink kn_sink_at(const kn_sink *sink, int64_t pixel, int64_t channel) {
    kn_sink moved = *sink;
    moved.output += pixel * sink->output_stride + channel;
    if (sink->residual)
        moved.residual += pixel * sink->residual_stride + channel;
    if (sink->activation.slopes)
        moved.activation.slopes += channel;
    return moved;
}

#define KN_MAX_TILE_ROWS 8
#define KN_MAX_TILE_VECTORS 4

/* Each term is rounded at the size of the sum so far, which a long sum must keep small. */
typedef struct kn_summing {
    /* Whether the bias comes last. With a batch norm folded in, it can dwarf the terms. */
    bool is_long;
    /* Unless 0, a long sum takes its terms in stretches of at most so many, each within a segment,
     * and adds up the stretches. */
    int64_t stretch;
} kn_summing;

/* Up to so many terms, the care would cost more time than it is worth. */
#define KN_SHORT_SUM 128
#define KN_USUAL_STRETCH 256

/* A tile of rows times a run of weight panels. A row comes in `segments` pieces of `depth` floats,
 * which is how a convolution reads its taps without copying them. A panel is `width` columns wide:
 * their biases, and then their weights for each element of a row in turn. */
typedef struct kn_product {
    /* [segments][KN_MAX_TILE_ROWS]. A segment whose first pointer is NULL is left out. */
    const float *const *rows;
    int64_t segments, depth;
    kn_summing summing;
    int64_t offset; /* added to each pointer in `rows` */
    const float *panels;
    int64_t panel_floats; /* from one panel to the next */
    int64_t skipped;      /* weights of each panel that come before those of the first segment */
    int64_t columns;      /* the last panel may have fewer than its width */
    kn_sink sink;
    /* While it computes, the kernel prefetches from this address on, moving
     * `prefetch_step` bytes for every KN_PREFETCH_PERIOD elements of a row in each panel: up to 64,
     * or a multiple of kn_most_prefetches. Any address is safe. */
    uintptr_t prefetch, prefetch_step;
} kn_product;

#define KN_PREFETCH_PERIOD 4

/* The most cache lines that a tile of this width prefetches in a period: about half of those that
 * it reads. */
static inline int kn_most_prefetches(int width) {
    return width > 32 ? 8 : width > 16 ? 4 : 2;
}

/* A tile of one row works on this many panels at once. */
#define KN_ROW_PANELS 4

typedef void kn_product_kernel(const kn_product *product);

/* A band of a sparse product is so many vectors wide. */
#define KN_FEWEST_SPARSE_VECTORS 4
#define KN_BEST_SPARSE_VECTORS 8
#define KN_MOST_SPARSE_VECTORS 12
#define KN_MAX_SPARSE_DEPTH 64

/* One slice of each of some rows, times a band of panels. A band of under KN_BEST_SPARSE_VECTORS
 * takes the elements in pairs, so its slices must have an even length. */
typedef struct kn_sparse_product {
    const float *const *inputs; /* [rows] */
    int64_t offset;             /* added to each of those */
    int64_t rows, depth;
    uint64_t *masks;      /* for each row, which of its elements are not zero */
    bool has_masks;       /* otherwise the kernel fills them in */
    const float *weights; /* the slice's, in the first panel */
    int64_t panel_floats;
    int64_t columns;           /* from the band's first on; they may end within its last panel */
    float *sums;               /* [rows][the band's width], from one slice to the next */
    const float *biases;       /* those of the first panel */
    const kn_sink *sink;       /* for the last slice; otherwise NULL */
    const float *next_weights; /* to prefetch */
    bool is_first;
} kn_sparse_product;

typedef void kn_sparse_kernel(const kn_sparse_product *job);

/* The product kernels for one width of panel. */
typedef struct kn_tile_shape {
    int width;
    int rows;         /* the most in a tile; 0 if the instruction set lacks this shape */
    float efficiency; /* the rough share of peak speed, for choosing between shapes */
    kn_product_kernel *kernels[KN_MAX_TILE_ROWS]; /* by rows - 1 */
    /* By panels - 1, for panels of two vectors or more. */
    kn_sparse_kernel *sparse[KN_MOST_SPARSE_VECTORS / 2];
} kn_tile_shape;

#define KN_SUMMED_ROWS 4     /* at once */
#define KN_SUMMED_COLUMNS 32 /* a row's length is a multiple of this */

/* Adds so many rows of a matrix to `sums`, in order, each times its factor. */
typedef struct kn_row_sum {
    const void *weights;
    int64_t row_bytes;
    bool is_half;
    const int64_t *rows;
    const float *factors;
    int64_t count, columns;
    float *sums;
} kn_row_sum;

/* Seven divides the width of every feature map of a 224-pixel image. */
#define KN_DEPTHWISE_PIXELS 7

/* Neighbouring pixels of one output row. A kernel for filter width W and stride S reads, for each
 * filter row, (KN_DEPTHWISE_PIXELS - 1) * S + W input pixels. */
typedef struct kn_depthwise {
    const float *const
        *inputs;    /* [filter_rows][those pixels], all valid even if `pixels` is less */
    int64_t offset; /* added to each of those */
    int64_t filter_rows, channels;
    int pixels;
    const float *weights; /* for each vector of channels: the biases, then by tap and input */
    kn_sink sink;
    /* A rolling kernel does so many output rows, which lie so many of the sink's pixels apart.
     * `inputs` then has each of their input rows once. */
    int64_t rows, row_pixels;
} kn_depthwise;

typedef void kn_depthwise_kernel(const kn_depthwise *job);

typedef enum kn_map_kind {
    KN_MAP_COPY,
    KN_MAP_ADD,
    KN_MAP_SUBTRACT,
    KN_MAP_MULTIPLY,
    KN_MAP_DIVIDE,
    KN_MAP_MAX,
    KN_MAP_MIN,
    KN_MAP_ROUND_TO_HALF,
    KN_MAP_AFFINE, /* a * b + c */
} kn_map_kind;

/* A function of up to three operands, element by element. An operand with a stride of 0 is the
 * same for every pixel. */
typedef struct kn_element_map {
    kn_map_kind kind;
    const float *operands[3];
    int64_t strides[3];
    int64_t pixels, channels;
    kn_sink sink;
    unsigned splats; /* a bit for each of the first two that has one value for all channels */
} kn_element_map;

#define KN_SOFTMAX_MASKS 2

/* The softmax of each line of input * scale + masks. The output may be the input. */
typedef struct kn_softmax {
    const float *input;
    float *output;
    int64_t input_stride, output_stride, lines, length;
    float scale;
    const float *masks[KN_SOFTMAX_MASKS]; /* each may be NULL */
    int64_t mask_strides[KN_SOFTMAX_MASKS];
    bool is_log;
    bool clears_nans; /* a line that would be all NaN is all 0 */
} kn_softmax;

/* Each line is brought to a mean of 0 and a variance of 1, and then scaled and shifted. */
typedef struct kn_normalization {
    const float *input;
    float *output;
    int64_t input_stride, output_stride, lines, length;
    const float *scales, *shifts; /* for each place in a line, unless `by_line` */
    bool by_line;
    float epsilon;
} kn_normalization;

typedef enum kn_reduction { KN_REDUCE_SUM, KN_REDUCE_MAX, KN_REDUCE_MIN } kn_reduction;

/* Each output pixel is a weighted sum of input pixels. A weight of 0, but for the first, ends a
 * pixel's list. */
typedef struct kn_blend {
    const float *input;
    const int64_t *offsets; /* [pixels][taps], in floats from `input` */
    const float *weights;   /* likewise */
    int64_t pixels, taps, channels;
    float *output;
    int64_t output_stride;
} kn_blend;

/* Neighbouring output pixels, each from a grid of input pixels. */
typedef struct kn_pooling {
    const float *input;
    int64_t rows, row_stride, columns, column_stride, channels;
    float *output;
    int64_t pixels, input_stride, output_stride; /* from one pixel and its grid to the next */
} kn_pooling;

#define KN_MAX_WINOGRAD_POINTS 64

/* One patch of input. It is stored as whole vectors, those of the next point `stride` floats on. */
typedef struct kn_winograd_input {
    const float *pixels[KN_MAX_WINOGRAD_POINTS]; /* row by row */
    int64_t channels;
    float *target;
    int64_t stride;
    int64_t ahead; /* floats from a pixel to that of the next patch, which is prefetched */
    /* If `scales` is not NULL, each pixel is first multiplied by them and gets its own shifts. */
    const float *scales, *shifts[KN_MAX_WINOGRAD_POINTS];
} kn_winograd_input;

/* One output tile from the products at each point. */
typedef struct kn_winograd_output {
    const float *sums; /* whole vectors; those of the next point lie `stride` floats on */
    int64_t stride, channels;
    const float *biases;
    kn_sink sink; /* at the tile's first pixel */
    int64_t image_width;
    int rows, columns; /* the part of the tile that lies inside the image, or more */
    /* If set, the largest of each 2x2 pixels goes to the sink, and the three fields above count
     * those. */
    bool pools;
} kn_winograd_output;

/* One input channel of one panel of filters. */
typedef struct kn_winograd_filter {
    const float *taps;   /* [all taps][width] */
    const float *scales; /* a factor for each column */
    int64_t width;       /* whole vectors */
    float *target;       /* the values of the next point go `stride` floats on */
    int64_t stride;
} kn_winograd_filter;

typedef struct kn_winograd_axis {
    int tile, taps; /* a patch of input has tile + taps - 1 pixels along it, and as many points */
} kn_winograd_axis;

typedef struct kn_winograd_form {
    const char *name;
    kn_winograd_axis down, across;
    void (*input)(const kn_winograd_input *job);
    void (*output)(const kn_winograd_output *job);
    void (*filter)(const kn_winograd_filter *job);
} kn_winograd_form;

static inline int64_t kn_winograd_points(const kn_winograd_form *form) {
    return (int64_t)(form->down.tile + form->down.taps - 1) *
           (form->across.tile + form->across.taps - 1);
}

static inline bool kn_winograd_can_pool(const kn_winograd_form *form) {
    return form->down.tile % 2 == 0 && form->across.tile % 2 == 0;
}

#define KN_WINOGRAD_FORMS 11

typedef struct kn_kernels {
    const char *isa;
    int lanes; /* floats in a vector */
    kn_tile_shape tiles[KN_MAX_TILE_VECTORS];
    /* For one segment of an even depth, and the panels of kn_paired_panel_form. They take the bias
     * last, have no stretches and prefetch nothing. */
    kn_tile_shape paired_tiles[2];
    kn_tile_shape half_tile; /* the main one, for panels with float16 weights after the biases */
    /* With a larger share of nonzero elements, the dense product beats the best sparse band. */
    float sparse_density;
    /* A bit for each of up to KN_MAX_SPARSE_DEPTH elements that is not zero. */
    uint64_t (*mark_nonzeros)(const float *source, int64_t count);
    void (*sum_rows)(const kn_row_sum *job);
    /* Width 1 and stride 1 serves any filter, with each tap as a row of its own. */
    kn_depthwise_kernel *depthwise_1, *depthwise_3[2], *depthwise_5[2]; /* by stride - 1 */
    kn_depthwise_kernel *depthwise_7;                                   /* at stride 1 */
    /* For 3x3 filters with the same stride both ways, or NULL if the registers are too few. */
    kn_depthwise_kernel *rolling_3x3[2];
    /* Width 3, for groups of 4, 8 and 16 channels in and out, up to the vector's width. */
    kn_depthwise_kernel *grouped_3[3][2];
    kn_winograd_form winograd[KN_WINOGRAD_FORMS];
    void (*map)(const kn_element_map *job);
    void (*softmax)(const kn_softmax *job);
    void (*normalize)(const kn_normalization *job);
    double (*reduce)(kn_reduction kind, const float *input, int64_t length);
    void (*blend)(const kn_blend *job);
    void (*max_pool)(const kn_pooling *job);
    void (*average_pool)(const kn_pooling *job, float divisor);
    /* target[column][row] = source[row][column]; `source` need not be aligned even to a float. */
    void (*transpose)(const void *source, int64_t source_stride, float *target,
                      int64_t target_stride, int64_t rows, int64_t columns);
    /* From float16 and to it, at any alignment. */
    void (*widen)(const void *source, float *target, int64_t count);
    void (*narrow)(const float *source, void *target, int64_t count);
    /* Nothing but multiply-adds. It returns their sum, so that they are not optimised away. */
    float (*peak)(int64_t rounds, float factor);
    int peak_flops_per_round;
} kn_kernels;

extern const kn_kernels kn_kernels_generic;
#if defined(__x86_64__)
extern const kn_kernels kn_kernels_avx2, kn_kernels_avx512;
#elif defined(__aarch64__)
extern const kn_kernels kn_kernels_neon;
#endif

#endif
