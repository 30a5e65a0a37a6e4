/* NVIDIA's libraries, loaded when a plan is made, so that a missing one is an error that names it.
 */
#ifndef KN_CUDA_RUN_LIBRARIES_H
#define KN_CUDA_RUN_LIBRARIES_H

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn_graph.h>
#include <nvrtc.h>

#include "base/status.h"

/* cuda.h turns some of these names into versioned ones, here and wherever they are called. */
#define KN_DRIVER_FUNCTIONS(X)                                                                     \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxPushCurrent)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetName)                                                                             \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDriverGetVersion)                                                                          \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventElapsedTime)                                                                          \
    X(cuEventRecord)                                                                               \
    X(cuEventSynchronize)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuGetErrorString)                                                                            \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphExecDestroy)                                                                          \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphLaunch)                                                                               \
    X(cuInit)                                                                                      \
    X(cuLaunchKernel)                                                                              \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemFreeHost)                                                                               \
    X(cuMemGetInfo)                                                                                \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemcpyDtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemsetD8Async)                                                                             \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuPointerGetAttribute)                                                                       \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamEndCapture)                                                                          \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)

#define KN_CUDNN_FUNCTIONS(X)                                                                      \
    X(cudnnBackendCreateDescriptor)                                                                \
    X(cudnnBackendDestroyDescriptor)                                                               \
    X(cudnnBackendExecute)                                                                         \
    X(cudnnBackendFinalize)                                                                        \
    X(cudnnBackendGetAttribute)                                                                    \
    X(cudnnBackendSetAttribute)                                                                    \
    X(cudnnCreate)                                                                                 \
    X(cudnnDestroy)                                                                                \
    X(cudnnGetErrorString)                                                                         \
    X(cudnnGetLastErrorString)                                                                     \
    X(cudnnGetVersion)                                                                             \
    X(cudnnSetStream)

#define KN_CUBLAS_FUNCTIONS(X)                                                                     \
    X(cublasLtCreate)                                                                              \
    X(cublasLtDestroy)                                                                             \
    X(cublasLtGetStatusName)                                                                       \
    X(cublasLtGetVersion)                                                                          \
    X(cublasLtMatmul)                                                                              \
    X(cublasLtMatmulAlgoGetHeuristic)                                                              \
    X(cublasLtMatmulDescCreate)                                                                    \
    X(cublasLtMatmulDescDestroy)                                                                   \
    X(cublasLtMatmulDescSetAttribute)                                                              \
    X(cublasLtMatmulPreferenceCreate)                                                              \
    X(cublasLtMatmulPreferenceDestroy)                                                             \
    X(cublasLtMatmulPreferenceSetAttribute)                                                        \
    X(cublasLtMatrixLayoutCreate)                                                                  \
    X(cublasLtMatrixLayoutDestroy)                                                                 \
    X(cublasLtMatrixLayoutSetAttribute)

#define KN_NVRTC_FUNCTIONS(X)                                                                      \
    X(nvrtcCompileProgram)                                                                         \
    X(nvrtcCreateProgram)                                                                          \
    X(nvrtcDestroyProgram)                                                                         \
    X(nvrtcGetCUBIN)                                                                               \
    X(nvrtcGetCUBINSize)                                                                           \
    X(nvrtcGetErrorString)                                                                         \
    X(nvrtcGetProgramLog)                                                                          \
    X(nvrtcGetProgramLogSize)                                                                      \
    X(nvrtcVersion)

typedef struct kn_cuda_api {
#define KN_CUDA_MEMBER(name) __typeof__(name) *(name);
    KN_DRIVER_FUNCTIONS(KN_CUDA_MEMBER)
    KN_CUDNN_FUNCTIONS(KN_CUDA_MEMBER)
    KN_CUBLAS_FUNCTIONS(KN_CUDA_MEMBER)
    KN_NVRTC_FUNCTIONS(KN_CUDA_MEMBER)
#undef KN_CUDA_MEMBER
} kn_cuda_api;

/* What is loaded stays so: these libraries start threads and register handlers for the exit. */
kiln_status kn_cuda_load_driver(kn_cuda_api *api);
kiln_status kn_cuda_load_libraries(kn_cuda_api *api);

/* Each turns a library's result into a status, with a message that names the call. */
kiln_status kn_driver_status(const kn_cuda_api *api, CUresult result, const char *call);
kiln_status kn_cudnn_status(const kn_cuda_api *api, cudnnStatus_t result, const char *call);
kiln_status kn_cublas_status(const kn_cuda_api *api, cublasStatus_t result, const char *call);

/* Calls a function for anything that has an `api`, and evaluates to a status. */
#define KN_DRIVER(owner, function, ...)                                                            \
    kn_driver_status(&(owner)->api, (owner)->api.function(__VA_ARGS__), #function)
#define KN_CUDNN(owner, function, ...)                                                             \
    kn_cudnn_status(&(owner)->api, (owner)->api.function(__VA_ARGS__), #function)
#define KN_CUBLAS(owner, function, ...)                                                            \
    kn_cublas_status(&(owner)->api, (owner)->api.function(__VA_ARGS__), #function)

#endif
