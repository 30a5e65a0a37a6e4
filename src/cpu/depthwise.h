/* Depthwise and narrowly grouped convolution, a row of output at a time. */
#ifndef KN_CPU_DEPTHWISE_H
#define KN_CPU_DEPTHWISE_H

#include "cpu/conv.h"

typedef struct kn_depthwise_layer {
    kn_depthwise_kernel *kernel;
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

/* How many pointers the table of kn_depthwise_row must hold. */
static inline int64_t kn_depthwise_table_size(const kn_depthwise_layer *layer) {
    return layer->height.kernel * layer->pieces * layer->span;
}

/* `rows` has the input row under each filter row, or NULL on padding; its pixels are `stride`
 * floats apart. `sink` is at the first pixel of the output row. */
void kn_depthwise_row(const kn_depthwise_layer *layer, const float *const *rows, int64_t stride,
                      const kn_sink *sink, const float **table);

#endif
