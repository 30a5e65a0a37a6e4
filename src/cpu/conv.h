/* The algorithms for convolution. conv.c describes a layer and picks one. */
#ifndef KN_CPU_CONV_H
#define KN_CPU_CONV_H

#include "cpu/tail.h"
#include "ops/window.h"

/* A two-dimensional convolution with constant weights. A dense layer is one over 1x1 images. */
typedef struct kn_conv {
    const char *name;
    double flops;
    kn_filter filter;
    int64_t batch;
    kn_window_axis height, width;
    kn_place input;
    kn_outlet outlet;
    bool is_rectified; /* the input comes from a ReLU, so much of it may be zero */
    bool keeps_halves; /* for a dense layer alone: its packed weights stay float16 */
    bool pools; /* a 2x2 max pool follows; given to kn_add_winograd, it is part of the layer */
    /* For Winograd alone, a batch normalisation of the input. It cannot move into the weights,
     * because it must leave the padding at zero. */
    const float *input_scales, *input_shifts;
} kn_conv;

/* Any convolution, as a matrix product whose rows point into the input. */
kiln_status kn_add_direct(kn_lowering *lowering, const kn_conv *conv);
bool kn_is_pointwise(const kn_conv *conv);

/* Gives a layer a padded copy of its input, and takes the padding out of its window. */
bool kn_suits_padded_input(const kn_conv *conv, const kn_type *input);
kiln_status kn_read_padded(kn_lowering *lowering, const kn_value *input, kn_conv *conv);

/* A dense layer with one row of inputs, which skips the weights of those that are zero. */
bool kn_suits_row_sum(const kn_cpu *cpu, const kn_conv *conv);
kiln_status kn_add_row_sum(kn_lowering *lowering, const kn_conv *conv);

/* Groups with as many outputs as inputs, and no more of them than a vector holds. */
bool kn_suits_depthwise(const kn_kernels *kernels, const kn_conv *conv);
kiln_status kn_add_depthwise(kn_lowering *lowering, const kn_conv *conv);

/* The form of Winograd's algorithm that should run the layer soonest, or NULL if none suits it or
 * the direct one should win. The answer does not depend on the number of threads. */
const kn_winograd_form *kn_choose_winograd(const kn_cpu *cpu, const kn_conv *conv);
kiln_status kn_add_winograd(kn_lowering *lowering, const kn_conv *conv,
                            const kn_winograd_form *form);

/* A depthwise convolution, any ungrouped one before it and the pointwise one after it, as one step.
 * One of those two may be NULL. Only the first has an input place, and only the last an output
 * place. Whether it pays does not depend on the number of threads, since bits may depend on it. */
bool kn_strips_pay(const kn_lowering *lowering, const kn_conv *expand, const kn_conv *depthwise,
                   const kn_conv *project);
kiln_status kn_add_strips(kn_lowering *lowering, const kn_conv *expand, const kn_conv *depthwise,
                          const kn_conv *project);

/* Adds the step of one of those, with the layer's name, operations and places. */
kiln_status kn_add_conv_step(kn_lowering *lowering, const kn_conv *conv, kn_step step,
                             kn_task *task, int64_t tasks);

static inline kiln_status kn_pack(kn_lowering *lowering, const kn_filter *filter,
                                  kn_packed_form form, const float **packed) {
    kn_cpu *cpu = lowering->cpu;
    return kn_pack_filter(&cpu->weights, cpu->kernels, lowering->pool, filter, &form, packed);
}

#endif
