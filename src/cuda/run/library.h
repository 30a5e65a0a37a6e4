/* What cuDNN and cuBLASLt look like to the code that chooses between them. */
#ifndef KN_CUDA_RUN_LIBRARY_H
#define KN_CUDA_RUN_LIBRARY_H

#include "cuda/run/gpu.h"

/* A way that wants more is passed over. */
#define KN_MOST_WORKSPACE ((size_t)512 << 20)

/* One way in which a library can compute a layer. */
typedef struct kn_way {
    void *proposal, *plan; /* the library's own */
    int64_t number;        /* of the engine, or in the list of algorithms */
    size_t workspace_size; /* known once it is built */
} kn_way;

/* A library's ways for one layer, the most promising first. */
typedef struct kn_offer {
    kn_gpu *gpu;
    kn_cuda_layer layer;
    bool is_last_resort; /* ask for the slow ways that take nearly anything */
    kn_arena arena;      /* owns all that the library has made */
    KN_VECTOR(kn_way) ways;
} kn_offer;

/* KILN_ERROR_DEVICE from any of these means only that another way must be found. The caller holds
 * the GPU's `issuing`. */
typedef struct kn_library {
    const char *name;
    kiln_status (*propose)(kn_offer *offer);
    kiln_status (*build)(kn_offer *offer, kn_way *way); /* NULL if there is nothing to build */
    /* `operands` has the KN_CUDA_OPERANDS. */
    kiln_status (*execute)(const kn_offer *offer, const kn_way *way, void *const *operands,
                           const kn_gpu_frame *frame);
} kn_library;

extern const kn_library kn_cudnn_library, kn_cublas_library;

/* How a layer is computed. Layers that are alike share one. */
typedef struct kn_cuda_choice {
    kn_cuda_layer layer;
    const kn_library *library; /* NULL for the launch's own kernel */
    kn_offer *offer;
    kn_way way;
    bool needs_finish;  /* the library leaves out the bias, the residual and the ReLU */
    char name[48];      /* for the profile */
    const char *excuse; /* why nothing better was to be had; NULL if nothing is amiss */
} kn_cuda_choice;

#endif
