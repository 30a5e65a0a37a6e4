/* What a caller of kiln_session_enqueue does with the driver, on whichever one the loader finds. */
#ifndef TESTS_CUDA_CALLER_H
#define TESTS_CUDA_CALLER_H

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include <cuda.h>

#include "netkiln/device.h"
#include "tensor/tensor.h"

static inline void *driver_function(const char *name) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function) {
        (void)fprintf(stderr, "%s\n", dlerror());
        exit(2);
    }
    return function;
}

static inline void require_success(CUresult result, const char *call) {
    if (result != CUDA_SUCCESS) {
        (void)fprintf(stderr, "%s failed with CUDA error %d\n", call, (int)result);
        exit(2);
    }
}

#define NAME_OF(function) #function
#define DRIVER(function, ...)                                                                      \
    require_success(((__typeof__(function) *)driver_function(NAME_OF(function)))(__VA_ARGS__),     \
                    #function)

/* Makes GPU 0 current, and gives a stream on it. */
static inline CUstream open_stream(void) {
    CUcontext context;
    CUstream stream;
    DRIVER(cuInit, 0);
    DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
    DRIVER(cuCtxPushCurrent, context);
    DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

static inline void close_stream(CUstream stream) {
    DRIVER(cuStreamDestroy, stream);
    DRIVER(cuCtxPopCurrent, &(CUcontext){0});
}

static inline kiln_device_array new_array(size_t size) {
    CUdeviceptr address = 0;
    if (size)
        DRIVER(cuMemAlloc, &address, size);
    return (kiln_device_array){(void *)(uintptr_t)address, size};
}

static inline void free_array(const kiln_device_array *array) {
    if (array->data)
        DRIVER(cuMemFree, (uintptr_t)array->data);
}

/* The copy is only queued. */
static inline kiln_device_array send_tensor(const kiln_tensor *tensor, CUstream stream) {
    kiln_device_array array = new_array(kn_type_bytes(&tensor->type));
    array.dtype = tensor->type.dtype;
    array.rank = tensor->type.rank;
    for (int i = 0; i < array.rank; i++)
        array.dims[i] = tensor->type.dims[i];
    if (array.size)
        DRIVER(cuMemcpyHtoDAsync, (uintptr_t)array.data, tensor->data, array.size, stream);
    return array;
}

static inline kiln_tensor *receive_tensor(const kiln_device_array *array, CUstream stream) {
    kiln_tensor *tensor;
    if (kiln_tensor_create(array->dtype, array->rank, array->dims, &tensor) != KILN_OK)
        exit(2);
    if (kn_type_bytes(&tensor->type))
        DRIVER(cuMemcpyDtoHAsync, tensor->data, (uintptr_t)array->data,
               kn_type_bytes(&tensor->type), stream);
    DRIVER(cuStreamSynchronize, stream);
    return tensor;
}

#endif
