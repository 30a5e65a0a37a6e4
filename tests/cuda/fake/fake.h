/* A stand-in for the driver, NVRTC, cuDNN and cuBLASLt, so that the real plug-in can run without a
 * GPU. It is strict where the real ones would misbehave now and then: work waits in its stream
 * until something waits for it, device memory starts as NaN and cannot be touched in between, and a
 * wrong call aborts. The environment sets it up:
 *
 *   FAKE_CUDA_DEVICES, FAKE_CUDA_MEMORY, FAKE_CUDA_VERSION  how many GPUs, bytes, and which driver
 *   FAKE_CUDA_REFUSE  any of fused, bare, fallback, cublas, capture and compile; or relu, which
 *                     cuDNN then silently leaves out
 *   FAKE_CUDA_DAWDLE  microseconds that a capture stays open, for other threads to run into
 *   FAKE_CUDA_DRY     nothing is compiled or computed
 *   FAKE_CUDA_COUNTS  a file that receives the numbers of some calls, as JSON */
#ifndef TESTS_CUDA_FAKE_H
#define TESTS_CUDA_FAKE_H

#pragma GCC visibility push(default)
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn_graph.h>
#include <nvrtc.h>
#pragma GCC visibility pop

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                          \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : ((void)fprintf(stderr, "fake CUDA: %s: not so: %s\n", __func__, #condition), abort()))

extern struct fake_counts {
    _Atomic long compiled, launches, captures, replays, uploads, cudnn_fused, cudnn_bare, products;
    _Atomic long alive; /* objects of every kind */
} fake_counts;

bool fake_refuses(const char *what);
bool fake_is_dry(void);
void fake_expect_context(void);
/* Counted in `alive`. */
void *fake_new(size_t size);
void fake_delete(void *object);

/* Calls `work` on a copy of `data` when the stream gets that far, or at each replay. */
void fake_queue(CUstream stream, void (*work)(void *data), const void *data, size_t size);
/* Aborts unless the range lies in one allocation. */
void fake_expect_device(const void *address, size_t size);

float fake_widen(uint16_t bits);
uint16_t fake_narrow(float value);
/* What a tensor core keeps of a float32. */
float fake_tf32(float value);

static inline float fake_load(const void *data, bool is_half, int64_t index) {
    return is_half ? fake_widen(((const uint16_t *)data)[index]) : ((const float *)data)[index];
}

static inline void fake_store(void *data, bool is_half, int64_t index, float value) {
    if (is_half)
        ((uint16_t *)data)[index] = fake_narrow(value);
    else
        ((float *)data)[index] = value;
}

#endif
