/* Putting launches on a stream, or into a graph. */
#include "cuda/run/library.h"

static kiln_status issue_kernel(kn_gpu *gpu, const kn_cuda_kernel *kernel,
                                const kn_gpu_frame *frame) {
    long long count = kernel->count;
    CUdeviceptr addresses[KN_CUDA_MOST_ARGUMENTS];
    void *arguments[1 + KN_CUDA_MOST_ARGUMENTS];
    arguments[0] = &count;
    for (size_t i = 0; i < kernel->arguments.count; i++) {
        addresses[i] = kn_gpu_address(frame, kernel->arguments.items[i]);
        arguments[1 + i] = &addresses[i];
    }
    for (size_t i = 0; i < kernel->sizes.count; i++)
        arguments[1 + kernel->arguments.count + i] = &kernel->sizes.items[i];
    return KN_DRIVER(gpu, cuLaunchKernel, kernel->function, kernel->blocks, 1, 1, kernel->threads,
                     1, 1, 0, frame->stream, arguments, NULL);
}

kiln_status kn_gpu_issue(kn_gpu *gpu, const kn_cuda_launch *launch, const kn_gpu_frame *frame) {
    const kn_cuda_choice *choice = launch->choice;
    if (!choice || !choice->library)
        return issue_kernel(gpu, &launch->kernel, frame);
    void *operands[KN_CUDA_OPERANDS];
    for (int i = 0; i < KN_CUDA_OPERANDS; i++)
        operands[i] = kn_gpu_pointer(kn_gpu_address(frame, launch->operands[i]));
    pthread_mutex_lock(&gpu->issuing);
    kiln_status status = choice->library->execute(choice->offer, &choice->way, operands, frame);
    pthread_mutex_unlock(&gpu->issuing);
    KN_TRY(status);
    return choice->needs_finish ? issue_kernel(gpu, &launch->finish, frame) : KILN_OK;
}

/* The relaxed mode leaves other threads, and the libraries on this one, free to allocate. */
static kiln_status record(kn_gpu *gpu, CUstream stream, kiln_status (*work)(void *context),
                          void *context, CUgraph *captured) {
    KN_TRY(KN_DRIVER(gpu, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    kiln_status status = work(context);
    CUresult ended = gpu->api.cuStreamEndCapture(stream, captured);
    KN_TRY(status);
    return kn_driver_status(&gpu->api, ended, "cuStreamEndCapture");
}

kiln_status kn_gpu_capture(kn_gpu *gpu, CUstream stream, kiln_status (*work)(void *context),
                           void *context, CUgraphExec *graph) {
    *graph = NULL;
    CUgraph captured = NULL;
    pthread_mutex_lock(&gpu->issuing);
    kiln_status status = record(gpu, stream, work, context, &captured);
    pthread_mutex_unlock(&gpu->issuing);
    CUgraphExec made;
    if (status == KILN_OK)
        status = KN_DRIVER(gpu, cuGraphInstantiateWithFlags, &made, captured, 0);
    if (status == KILN_OK)
        *graph = made;
    if (captured)
        (void)gpu->api.cuGraphDestroy(captured);
    return status;
}
