/* Direct convolution that passes over the zeros which a ReLU leaves in its input. It reads the same
 * packed weights as the dense form, so the choice between the two is made at each run. The two can
 * differ in their last bits, so that choice must never depend on the number of threads. */
#ifndef KN_CPU_SPARSE_H
#define KN_CPU_SPARSE_H

#include "cpu/direct.h"

/* Whether the layer is worth looking for zeros in. */
bool kn_may_skip_zeros(const kn_cpu *cpu, const kn_conv *conv);

typedef struct kn_sparse_layer {
    const kn_direct_layer *dense;
    int64_t bands;
    int64_t depth; /* of a slice */
    float density; /* with a larger share of nonzero inputs, the dense product wins */
} kn_sparse_layer;

kn_sparse_layer kn_sparse_form(const kn_cpu *cpu, const kn_direct_layer *dense);

/* Whether a sample of so many input pixels has zeros enough. */
bool kn_has_many_zeros(const kn_sparse_layer *layer, const float *input, int64_t pixels);

size_t kn_sparse_scratch_size(const kn_sparse_layer *layer);

/* As kn_direct_pixels. */
void kn_sparse_pixels(const kn_sparse_layer *layer, const float *input, int64_t pixel,
                      int64_t count, const kn_sink *sink, void *scratch);

/* Adds a step that runs the layer in this way if its input has zeros enough, and otherwise runs the
 * tasks of `dense`. */
kiln_status kn_add_sparse(kn_lowering *lowering, const kn_conv *conv, const kn_direct_layer *layer,
                          kn_step dense, kn_task *dense_task, int64_t dense_tasks);

#endif
