/* Depthwise and narrowly grouped convolution, some rows of output at a time. */
#ifndef KN_CPU_DEPTHWISE_H
#define KN_CPU_DEPTHWISE_H

#include "cpu/conv.h"

typedef struct kn_depthwise_layer {
    kn_depthwise_kernel *kernel;
    bool rolls; /* whether the kernel takes several rows */
    kn_window_axis height, width;
    /* The kernel's view of one filter row: so many of its own rows, each of so many pixels, which
     * lie so many input pixels apart. */
    int64_t pieces, span, step;
    /* A job's output pixels lie so far apart. At stride 1, pixels a dilation apart share inputs as
     * an undilated filter's neighbours do. */
    int64_t spacing;
    int64_t channels;
    const float *weights, *zeros;
} kn_depthwise_layer;

kiln_status kn_prepare_depthwise(kn_lowering *lowering, const kn_conv *conv,
                                 kn_depthwise_layer *layer);

/* How many input rows lie under so many output rows. Only one is allowed if the height is dilated.
 */
static inline int64_t kn_depthwise_input_rows(const kn_depthwise_layer *layer, int64_t rows) {
    return (rows - 1) * layer->height.stride + layer->height.kernel;
}

/* The height of the next strip from `row` on, where rows are counted over a batch of images. The
 * strips up to `end`, or the end of the image, are about equal. */
static inline int64_t kn_next_strip(int64_t row, int64_t end, int64_t height, int64_t tallest) {
    int64_t left = KN_MIN(end - row, height - row % height);
    return kn_ceil_div(left, kn_ceil_div(left, tallest));
}

/* How many pointers the table of kn_depthwise_rows must hold. */
static inline int64_t kn_depthwise_table_size(const kn_depthwise_layer *layer, int64_t rows) {
    return kn_depthwise_input_rows(layer, rows) * layer->pieces * layer->span;
}

/* So many output rows of one image. `inputs` has the input rows under them, or NULL on padding;
 * their pixels are `stride` floats apart. `sink` is at the first pixel. */
void kn_depthwise_rows(const kn_depthwise_layer *layer, const float *const *inputs, int64_t stride,
                       int64_t rows, const kn_sink *sink, const float **table);

#endif
