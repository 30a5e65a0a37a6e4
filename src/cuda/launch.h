/* A program for the GPU: what lower/ makes, without a CUDA call, and what run/ carries out. Every
 * slot is device memory, the inputs and outputs too, so that a captured run stays valid. */
#ifndef KN_CUDA_LAUNCH_H
#define KN_CUDA_LAUNCH_H

#include "ops/window.h"
#include "runtime/backend.h"

/* Of every slot. The libraries' fastest kernels ask for this much. */
#define KN_CUDA_ALIGNMENT 256
/* The widest load, and what the operands of a layer are aligned to at least. */
#define KN_CUDA_VECTOR_BYTES 16

/* Generated source includes a header of this name, which holds all that is not plain C. */
#define KN_CUDA_HEADER_NAME "netkiln.cuh"
#define KN_CUDA_KERNEL_NAME "netkiln"
extern const char kn_cuda_header[];
/* For NVRTC, beside the architecture. A product must be rounded where the graph rounds it: fused
 * into a subtraction, x - x need not be 0, and the passes of a softmax would see different values.
 * So sums of products ask for fmaf by name. NVRTC's own cache, which goes through the driver, would
 * only hold everything twice. */
#define KN_CUDA_OPTIONS "--fmad=false", "--minimal", "--disable-warnings", "--no-cache"

typedef struct kn_cuda_place {
    kn_slot *slot; /* NULL for none */
    size_t offset; /* in bytes */
} kn_cuda_place;

/* A generated kernel. It takes a 64-bit count, then a pointer for each place, then the 64-bit
 * sizes. The count keeps the batch size out of the source, so that batches share their compiled
 * code. */
#define KN_CUDA_MOST_ARGUMENTS 256 /* places and sizes together */
typedef struct kn_cuda_kernel {
    const char *source; /* NULL for none */
    int64_t count;
    unsigned blocks, threads;
    KN_VECTOR(kn_cuda_place) arguments;
    KN_VECTOR(int64_t) sizes;
    void *function; /* set by run/ */
} kn_cuda_kernel;

/* The recipe for a constant slot. It is followed only if the device does not hold the result. */
typedef struct kn_cuda_constant {
    kn_slot *slot;
    kiln_tensor *owner; /* the device keeps the result for as long as anyone holds this */
    const char *key;    /* tells the results of one owner apart */
    kn_type type;       /* of `data` */
    const void *data;
    kiln_dtype stored;
    int64_t strides[KN_MAX_RANK]; /* in the slot, whose gaps are zero */
    const float *scales;          /* NULL, or a factor for each position on `scaled_axis` */
    int scaled_axis;
} kn_cuda_constant;

void kn_cuda_constant_fill(const kn_cuda_constant *constant, void *target);
/* FNV-1a. */
uint64_t kn_cuda_hash(const void *data, size_t size);

/* Channels-last throughout: the weights are [outputs][taps][inputs of a group]. */
typedef struct kn_cuda_conv {
    int64_t axes; /* the last 2 or 3 of the window's; 0 if the layer is no convolution */
    int64_t batch, inputs, outputs, groups;
    kn_window window;
} kn_cuda_conv;

typedef struct kn_cuda_matrix {
    int64_t is_transposed; /* columns are contiguous, rather than rows */
    int64_t stride, batch_stride;
} kn_cuda_matrix;

/* x is [batch][rows][depth], and the weights are [batch][depth][columns]. */
typedef struct kn_cuda_product {
    int64_t batch; /* 0 if the layer is no product */
    int64_t rows, columns, depth;
    kn_cuda_matrix x, weights;
} kn_cuda_product;

/* y = relu(alpha * (x . weights) + beta * residual + bias), for cuDNN or cuBLASLt. A pointwise
 * convolution is described in both ways. There is no padding, so memcmp compares two of them. */
typedef struct kn_cuda_layer {
    int64_t is_half;
    int64_t has_bias, has_residual, has_relu;
    float alpha, beta; /* 1 in a convolution */
    int64_t y_stride;  /* from one pixel or row to the next, in y and in the residual */
    kn_cuda_conv conv;
    kn_cuda_product product;
} kn_cuda_layer;

enum { KN_CUDA_X, KN_CUDA_WEIGHTS, KN_CUDA_Y, KN_CUDA_BIAS, KN_CUDA_RESIDUAL, KN_CUDA_OPERANDS };

typedef enum kn_cuda_launch_kind {
    KN_CUDA_KERNEL,
    KN_CUDA_LAYER,
    KN_CUDA_HOST, /* the reference kernel, on copies in the host's memory */
} kn_cuda_launch_kind;

/* The state of a step. */
typedef struct kn_cuda_launch {
    kn_cuda_launch_kind kind;
    const kn_node *node;   /* the first of those that it computes; NULL for a change of layout */
    kn_cuda_kernel kernel; /* for a layer, all of it: the last resort */

    kn_cuda_layer layer;
    kn_cuda_place operands[KN_CUDA_OPERANDS];
    kn_cuda_kernel finish;               /* the bias, residual and ReLU alone, in place on y */
    const struct kn_cuda_choice *choice; /* set by run/ */

    kn_call call;          /* its operands are one array: the inputs, then the outputs */
    kn_cuda_place *places; /* for each operand; none for a constant or one that is left out */
} kn_cuda_launch;

/* A kn_program's `backend_data`. */
typedef struct kn_cuda_program {
    kn_cuda_place *inputs, *outputs; /* row-major, in the graph's own element types */
    KN_VECTOR(kn_cuda_constant) constants;
    /* An int32 that starts as 0. A kernel that meets an index out of range stores its step's
     * number there, counted from 1. NULL if no kernel can. */
    kn_slot *fault;

    /* Set by run/. */
    uint64_t serial; /* never given twice, as an address may be */
    size_t workspace_size;
} kn_cuda_program;

static inline kn_cuda_launch *kn_cuda_launch_of(const kn_program *program, size_t step) {
    return (kn_cuda_launch *)program->steps.items[step].state;
}

/* Adds the slots, the steps and the kn_cuda_program. */
kiln_status kn_cuda_lower(kiln_precision precision, kn_program *program);

#endif
