/* The nodes after a convolution or a product that become part of it. */
#ifndef KN_CUDA_LOWER_TAIL_H
#define KN_CUDA_LOWER_TAIL_H

#include "cuda/lower/source.h"

typedef struct kn_cuda_tail {
    const kn_value *result; /* of the last node taken so far */
    int axis;               /* of the result, with an element for each output feature */
    int64_t features;
    kiln_tensor *weights;   /* NULL unless they are constant, in which case they can be scaled */
    float *scales, *biases; /* NULL for none */
    kn_view residual;
    bool has_relu;
} kn_cuda_tail;

/* Starts at the node's own result, with `factor` times `bias`, which is constant or NULL and has
 * one element or one for each feature. */
kiln_status kn_cuda_tail_begin(kn_cuda_lowering *lowering, const kn_node *node, int axis,
                               const kn_value *bias, float factor, kn_cuda_tail *tail);
/* Takes the batch norms, sums and products that only scale and shift each feature. */
kiln_status kn_cuda_tail_fold(kn_cuda_lowering *lowering, kn_cuda_tail *tail);
/* Takes a residual sum, if the other side already lies as the result will, and then a ReLU. */
kiln_status kn_cuda_tail_extend(kn_cuda_lowering *lowering, kn_cuda_tail *tail,
                                const kn_order *order, kiln_dtype stored);
/* A list of the biases; without a slot if there are none. */
kiln_status kn_cuda_tail_bias(kn_cuda_lowering *lowering, const kn_cuda_tail *tail,
                              kiln_dtype stored, kn_view *view);

/* Writes a loop that adds x . weights to `sum`, at the thread's own position in y. */
typedef void kn_cuda_sum_writer(kn_source *source, const kn_cuda_layer *layer, const kn_view *views,
                                int sum);

/* Adds a layer, whose `conv`, `product`, `alpha`, `beta` and `y_stride` are set. `views` has its
 * KN_CUDA_OPERANDS; the bias broadcasts to y. */
kiln_status kn_cuda_add_layer(kn_cuda_lowering *lowering, const kn_node *node, kn_cuda_layer layer,
                              bool has_relu, const kn_view *views, kn_cuda_sum_writer *write_sum);

#endif
