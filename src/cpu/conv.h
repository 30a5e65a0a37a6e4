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
} kn_conv;

/* Any convolution, as a matrix product whose rows point into the input. */
kiln_status kn_add_direct(kn_lowering *lowering, const kn_conv *conv);
/* One input and one output for each group. */
kiln_status kn_add_depthwise(kn_lowering *lowering, const kn_conv *conv);

/* Adds the step of one of those, with the layer's name, operations and places. */
kiln_status kn_add_conv_step(kn_lowering *lowering, const kn_conv *conv, kn_step step,
                             kn_task *task, int64_t tasks);

static inline kiln_status kn_pack(kn_lowering *lowering, const kn_filter *filter,
                                  kn_packed_form form, const float **packed) {
    kn_cpu *cpu = lowering->cpu;
    return kn_pack_filter(&cpu->weights, cpu->kernels, lowering->pool, filter, &form, packed);
}

#endif
