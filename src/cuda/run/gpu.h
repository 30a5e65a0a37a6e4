/* The back end's state: one GPU, and all that a plan's programs share on it. Functions here expect
 * the GPU's context to be current, which plugin.c sees to. */
#ifndef KN_CUDA_RUN_GPU_H
#define KN_CUDA_RUN_GPU_H

#include "base/util.h"
#include "cuda/launch.h"
#include "cuda/run/libraries.h"

/* What KILN_CUDA_AVOID can switch off, to find the cause of a fault or to work around one. */
enum {
    KN_AVOID_TUNING = 1,
    KN_AVOID_GRAPHS = 2,
    KN_AVOID_FUSION = 4,
    KN_AVOID_CUDNN = 8,
    KN_AVOID_CUBLAS = 16,
};

typedef struct kn_gpu {
    kn_cuda_api api;
    int ordinal;
    CUdevice device;
    CUcontext context;
    int nvrtc_version;
    char isa[16], description[384];
    kiln_precision precision;
    unsigned avoided;

    /* Only preparing a program uses these, and that is done for one at a time. */
    kn_arena arena;
    CUstream stream;
    uint64_t serials;
    kn_map functions; /* by source */
    KN_VECTOR(CUmodule) modules;
    KN_VECTOR(struct kn_cuda_choice *) choices;
    struct kn_cuda_holding *holdings;

    /* cuDNN's handle and plans, and cuBLASLt's descriptors, take one caller at a time. It is held
     * while a layer is queued, and never for a replay. It is recursive, and also held for the whole
     * of a capture: the handle has streams of its own, which stay in a capture until it ends. */
    pthread_mutex_t issuing;
    cudnnHandle_t cudnn;
    cublasLtHandle_t cublas;

    pthread_mutex_t remarking;
    kn_arena remark_arena;
    kn_map remark_keys;
    KN_VECTOR(kn_remark *) remarks;
} kn_gpu;

/* These two see to the context themselves. Close a GPU even if opening it fails. */
kiln_status kn_gpu_open(kn_gpu *gpu, const kiln_plan_options *options);
void kn_gpu_close(kn_gpu *gpu);

/* Notes, once, a node that runs on the CPU (if `reason` is NULL) or more slowly than it should. */
kiln_status kn_gpu_remark(kn_gpu *gpu, const char *node, const char *op, const char *reason);

/* Device memory that only grows, and loses its contents when it does. */
typedef struct kn_gpu_block {
    CUdeviceptr address;
    size_t size;
} kn_gpu_block;

/* `purpose` ends the message about exhausted memory, after "for". */
kiln_status kn_gpu_reserve(kn_gpu *gpu, kn_gpu_block *block, size_t size, const char *purpose);
void kn_gpu_free(kn_gpu *gpu, kn_gpu_block *block);

#define KN_FOR_VALUES "the values between layers; try a smaller batch"

/* Sets each kernel's `function`, from memory, the disk or the compiler. It is in compile.c. */
kiln_status kn_gpu_compile(kn_gpu *gpu, kn_pool *pool, kn_cuda_kernel *const *kernels,
                           size_t count);

/* These are in constants.c. The first gives each constant slot its address. */
kiln_status kn_gpu_upload_constants(kn_gpu *gpu, kn_pool *pool, const kn_cuda_program *program);
void kn_gpu_drop_constants(kn_gpu *gpu);

/* The driver has a device address as an integer, and the libraries as a pointer. */
static inline void *kn_gpu_pointer(CUdeviceptr address) {
    return (void *)(uintptr_t)address;
}

/* Where launches run. */
typedef struct kn_gpu_frame {
    CUdeviceptr arena, workspace;
    CUstream stream;
} kn_gpu_frame;

static inline CUdeviceptr kn_gpu_address(const kn_gpu_frame *frame, kn_cuda_place place) {
    if (!place.slot)
        return 0;
    bool is_constant = place.slot->kind == KN_SLOT_CONSTANT;
    return place.offset +
           (is_constant ? (uintptr_t)place.slot->constant : frame->arena + place.slot->place);
}

/* These are in issue.c. The first queues a kernel or a layer. */
kiln_status kn_gpu_issue(kn_gpu *gpu, const kn_cuda_launch *launch, const kn_gpu_frame *frame);
/* Makes a graph of what `work` queues on `stream`, without running it. */
kiln_status kn_gpu_capture(kn_gpu *gpu, CUstream stream, kiln_status (*work)(void *context),
                           void *context, CUgraphExec *graph);

/* These are in choose.c. The first gives each layer its `choice`, and compiles what that needs. */
kiln_status kn_gpu_choose(kn_gpu *gpu, kn_pool *pool, kn_program *program);
void kn_gpu_drop_choices(kn_gpu *gpu);

/* These are in session.c, and are the kn_backend's functions of the same names. */
kiln_status kn_gpu_run(kn_gpu *gpu, void **state, const kn_program *program, const kn_run *run);
void kn_gpu_close_session(kn_gpu *gpu, void *state);
kiln_status kn_gpu_copy(kn_gpu *gpu, void *target, const void *source, size_t size, bool to_device,
                        CUstream stream);

#endif
