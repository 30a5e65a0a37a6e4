#include "cuda/run/gpu.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* With fewer runs than this, timing the libraries' engines costs more than it can save. */
#define FEWEST_RUNS_TO_TUNE 1000
#define OLDEST_ARCHITECTURE 75

static kiln_status read_avoided(unsigned *avoided) {
    static const char *const words[] = {"tuning", "graphs", "fusion", "cudnn", "cublas"};
    const char *list = getenv("KILN_CUDA_AVOID");
    for (size_t length; list && *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        size_t i = 0;
        while (i < KN_COUNT_OF(words) &&
               (strlen(words[i]) != length || strncmp(list, words[i], length) != 0))
            i++;
        KN_REQUIRE(i < KN_COUNT_OF(words), KILN_ERROR_ARGUMENT,
                   "KILN_CUDA_AVOID has '%.*s'; it takes tuning, graphs, fusion, cudnn and cublas",
                   (int)length, list);
        *avoided |= 1u << i;
    }
    return KILN_OK;
}

static kiln_status read_options(kn_gpu *gpu, const kiln_plan_options *options) {
    KN_REQUIRE(options->mode != KILN_MODE_REFERENCE, KILN_ERROR_UNSUPPORTED,
               "the reference mode runs only on the CPU; use the fast or the eager mode");
    KN_REQUIRE(
        options->mode != KILN_MODE_EXACT, KILN_ERROR_UNSUPPORTED,
        "the exact mode runs only on the CPU, because cuDNN and cuBLASLt order their sums by "
        "the shape; use the fast or the eager mode");
    const char *number = strchr(options->device, ':');
    if (number) {
        char *end;
        long ordinal = strtol(number + 1, &end, 10);
        KN_REQUIRE(isdigit((unsigned char)number[1]) && !*end && ordinal <= INT32_MAX,
                   KILN_ERROR_ARGUMENT, "a GPU is named by its number, as in 'cuda:0'");
        gpu->ordinal = (int)ordinal;
    }
    gpu->precision = options->precision;
    if (options->mode != KILN_MODE_FAST ||
        (options->expected_runs && options->expected_runs < FEWEST_RUNS_TO_TUNE))
        gpu->avoided = KN_AVOID_TUNING;
    return read_avoided(&gpu->avoided);
}

static kiln_status find_device(kn_gpu *gpu, int *driver) {
    KN_TRY(kn_cuda_load_driver(&gpu->api));
    CUresult started = gpu->api.cuInit(0);
    KN_REQUIRE(started != CUDA_ERROR_STUB_LIBRARY, KILN_ERROR_DEVICE,
               "there is no NVIDIA driver: libcuda.so.1 is the toolkit's stub, which is only for "
               "linking");
    int count = 0;
    if (started != CUDA_ERROR_NO_DEVICE) {
        KN_TRY(kn_driver_status(&gpu->api, started, "cuInit"));
        KN_TRY(KN_DRIVER(gpu, cuDeviceGetCount, &count));
    }
    KN_REQUIRE(count > 0, KILN_ERROR_DEVICE, "the NVIDIA driver finds no GPU%s",
               getenv("CUDA_VISIBLE_DEVICES") ? "; CUDA_VISIBLE_DEVICES may be hiding them" : "");
    KN_REQUIRE(gpu->ordinal < count, KILN_ERROR_DEVICE,
               "there is no GPU %d: this machine has %d, numbered from 0", gpu->ordinal, count);
    KN_TRY(KN_DRIVER(gpu, cuDriverGetVersion, driver));
    KN_REQUIRE(*driver / 1000 >= CUDA_VERSION / 1000, KILN_ERROR_DEVICE,
               "the NVIDIA driver is for CUDA %d.%d, and netkiln was built for CUDA %d; update it",
               *driver / 1000, *driver % 1000 / 10, CUDA_VERSION / 1000);
    return KN_DRIVER(gpu, cuDeviceGet, &gpu->device, gpu->ordinal);
}

static kiln_status describe(kn_gpu *gpu, int driver) {
    char name[256];
    int major, minor, nvrtc[2] = {0};
    KN_TRY(KN_DRIVER(gpu, cuDeviceGetName, name, sizeof name, gpu->device));
    KN_TRY(KN_DRIVER(gpu, cuDeviceGetAttribute, &major,
                     CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu->device));
    KN_TRY(KN_DRIVER(gpu, cuDeviceGetAttribute, &minor,
                     CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu->device));
    KN_REQUIRE(major * 10 + minor >= OLDEST_ARCHITECTURE, KILN_ERROR_DEVICE,
               "GPU %d, %s, has compute capability %d.%d, and CUDA %d needs at least %d.%d",
               gpu->ordinal, name, major, minor, CUDA_VERSION / 1000, OLDEST_ARCHITECTURE / 10,
               OLDEST_ARCHITECTURE % 10);
    (void)gpu->api.nvrtcVersion(&nvrtc[0], &nvrtc[1]);
    gpu->nvrtc_version = nvrtc[0] * 1000 + nvrtc[1];
    (void)snprintf(gpu->isa, sizeof gpu->isa, "sm_%d", major * 10 + minor);
    (void)snprintf(gpu->description, sizeof gpu->description,
                   "%s; driver for CUDA %d.%d, cuDNN %zu, cuBLASLt %zu, NVRTC %d.%d", name,
                   driver / 1000, driver % 1000 / 10, gpu->api.cudnnGetVersion(),
                   gpu->api.cublasLtGetVersion(), nvrtc[0], nvrtc[1]);
    return KILN_OK;
}

static kiln_status start_libraries(kn_gpu *gpu) {
    KN_TRY(KN_DRIVER(gpu, cuStreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING));
    KN_TRY(KN_CUBLAS(gpu, cublasLtCreate, &gpu->cublas));
    return KN_CUDNN(gpu, cudnnCreate, &gpu->cudnn);
}

/* The primary context is the one that the CUDA runtime uses, and so the caller's. It is never
 * released: the last release would reset it under the libraries, which stay loaded. */
kiln_status kn_gpu_open(kn_gpu *gpu, const kiln_plan_options *options) {
    *gpu = (kn_gpu){.issuing = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                    .remarking = PTHREAD_MUTEX_INITIALIZER};
    int driver;
    KN_TRY(read_options(gpu, options));
    KN_TRY(find_device(gpu, &driver));
    KN_TRY(kn_cuda_load_libraries(&gpu->api));
    KN_TRY(describe(gpu, driver));
    KN_TRY(KN_DRIVER(gpu, cuDevicePrimaryCtxRetain, &gpu->context, gpu->device));
    KN_TRY(KN_DRIVER(gpu, cuCtxPushCurrent, gpu->context));
    kiln_status status = start_libraries(gpu);
    (void)gpu->api.cuCtxPopCurrent(&(CUcontext){0});
    return status;
}

void kn_gpu_close(kn_gpu *gpu) {
    const kn_cuda_api *api = &gpu->api;
    if (gpu->context && api->cuCtxPushCurrent(gpu->context) == CUDA_SUCCESS) {
        kn_gpu_drop_choices(gpu);
        kn_gpu_drop_constants(gpu);
        for (size_t i = 0; i < gpu->modules.count; i++)
            (void)api->cuModuleUnload(gpu->modules.items[i]);
        if (gpu->cudnn)
            (void)api->cudnnDestroy(gpu->cudnn);
        if (gpu->cublas)
            (void)api->cublasLtDestroy(gpu->cublas);
        if (gpu->stream)
            (void)api->cuStreamDestroy(gpu->stream);
        (void)api->cuCtxPopCurrent(&(CUcontext){0});
    }
    kn_arena_free(&gpu->arena);
    kn_arena_free(&gpu->remark_arena);
}

static kiln_status add_remark(kn_gpu *gpu, const char *key, const kn_remark *given) {
    if (kn_map_get(&gpu->remark_keys, key))
        return KILN_OK;
    kn_arena *arena = &gpu->remark_arena;
    kn_remark *remark = kn_arena_alloc(arena, 1, sizeof *remark);
    key = kn_arena_strdup(arena, key);
    if (!remark || !key)
        return KILN_ERROR_MEMORY;
    *remark = (kn_remark){kn_arena_strdup(arena, given->node), given->op,
                          given->reason ? kn_arena_strdup(arena, given->reason) : NULL};
    if (!remark->node || (given->reason && !remark->reason))
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_map_put(&gpu->remark_keys, arena, key, remark));
    return KN_PUSH(arena, &gpu->remarks, remark);
}

kiln_status kn_gpu_remark(kn_gpu *gpu, const char *node, const char *op, const char *reason) {
    char key[KN_MESSAGE_SIZE];
    (void)snprintf(key, sizeof key, "%s %d %s", op, reason != NULL, node);
    pthread_mutex_lock(&gpu->remarking);
    kiln_status status = add_remark(gpu, key, &(kn_remark){node, op, reason});
    pthread_mutex_unlock(&gpu->remarking);
    return status;
}

void kn_gpu_free(kn_gpu *gpu, kn_gpu_block *block) {
    if (block->address)
        (void)gpu->api.cuMemFree(block->address);
    *block = (kn_gpu_block){0};
}

kiln_status kn_gpu_reserve(kn_gpu *gpu, kn_gpu_block *block, size_t size, const char *purpose) {
    if (size <= block->size)
        return KILN_OK;
    kn_gpu_free(gpu, block);
    CUdeviceptr address;
    CUresult result = gpu->api.cuMemAlloc(&address, size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        size_t available = 0, total = 0;
        (void)gpu->api.cuMemGetInfo(&available, &total);
        return kn_fail(KILN_ERROR_MEMORY,
                       "out of GPU memory, with %zu of %zu MB free: cannot allocate %zu MB for %s",
                       available / 1000000, total / 1000000, (size + 999999) / 1000000, purpose);
    }
    KN_TRY(kn_driver_status(&gpu->api, result, "cuMemAlloc"));
    *block = (kn_gpu_block){address, size};
    return KILN_OK;
}
