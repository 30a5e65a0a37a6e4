/* The constants on the device. Each is uploaded once, and is shared by every program and session of
 * the plan. */
#include <string.h>

#include "base/memory.h"
#include "cuda/run/gpu.h"

/* About this much is packed on the host at a time. */
#define BATCH_BYTES ((size_t)64 << 20)
#define BATCH_COUNT 256

typedef struct form {
    struct form *next;
    kn_gpu_block block;
    char key[];
} form;

/* A tensor, retained so that its address stays its own, and all that was made of it. */
typedef struct kn_cuda_holding {
    struct kn_cuda_holding *next;
    kiln_tensor *owner;
    form *forms;
} holding;

static void drop(kn_gpu *gpu, holding **link) {
    holding *self = *link;
    *link = self->next;
    for (form *next; self->forms; self->forms = next) {
        next = self->forms->next;
        kn_gpu_free(gpu, &self->forms->block);
        kn_free(self->forms);
    }
    kiln_tensor_release(self->owner);
    kn_free(self);
}

void kn_gpu_drop_constants(kn_gpu *gpu) {
    while (gpu->holdings)
        drop(gpu, &gpu->holdings);
}

/* A program holds its constants' owners, so none can want a tensor that only this list holds. */
static void drop_unwanted(kn_gpu *gpu) {
    for (holding **link = &gpu->holdings; *link;) {
        if (atomic_load(&(*link)->owner->references) == 1)
            drop(gpu, link);
        else
            link = &(*link)->next;
    }
}

static holding *holding_of(const kn_gpu *gpu, const kn_cuda_constant *constant) {
    holding *self = gpu->holdings;
    while (self && self->owner != constant->owner)
        self = self->next;
    return self;
}

static bool find(const kn_gpu *gpu, const kn_cuda_constant *constant) {
    const holding *self = holding_of(gpu, constant);
    for (const form *held = self ? self->forms : NULL; held; held = held->next) {
        if (strcmp(held->key, constant->key) == 0) {
            constant->slot->constant = kn_gpu_pointer(held->block.address);
            return true;
        }
    }
    return false;
}

static kiln_status send(kn_gpu *gpu, form *made, const void *data, size_t size) {
    KN_TRY(kn_gpu_reserve(gpu, &made->block, size, "the weights"));
    KN_TRY(KN_DRIVER(gpu, cuMemcpyHtoDAsync, made->block.address, data, size, gpu->stream));
    return KN_DRIVER(gpu, cuStreamSynchronize, gpu->stream);
}

static kiln_status upload(kn_gpu *gpu, const kn_cuda_constant *constant, const void *data) {
    if (find(gpu, constant)) /* the batch had it twice */
        return KILN_OK;
    holding *self = holding_of(gpu, constant);
    if (!self) {
        self = kn_alloc(1, sizeof *self);
        if (!self)
            return KILN_ERROR_MEMORY;
        *self = (holding){gpu->holdings, kiln_tensor_retain(constant->owner)};
        gpu->holdings = self;
    }
    size_t length = strlen(constant->key) + 1;
    form *made = kn_alloc(1, sizeof *made + length);
    if (!made)
        return KILN_ERROR_MEMORY;
    kiln_status status = send(gpu, made, data, constant->slot->size);
    if (status != KILN_OK) {
        kn_gpu_free(gpu, &made->block);
        kn_free(made);
        return status;
    }
    memcpy(made->key, constant->key, length);
    made->next = self->forms;
    self->forms = made;
    constant->slot->constant = kn_gpu_pointer(made->block.address);
    return KILN_OK;
}

typedef struct batch {
    const kn_cuda_constant *constants[BATCH_COUNT];
    size_t offsets[BATCH_COUNT], count, size;
    char *memory;
} batch;

static void fill(const void *context, int64_t index, int thread) {
    (void)thread;
    const batch *self = context;
    kn_cuda_constant_fill(self->constants[index], self->memory + self->offsets[index]);
}

static kiln_status flush(kn_gpu *gpu, kn_pool *pool, batch *self) {
    if (self->count == 0)
        return KILN_OK;
    self->memory = kn_alloc_aligned(self->size);
    if (!self->memory)
        return KILN_ERROR_MEMORY;
    kn_pool_run(pool, (int64_t)self->count, fill, self);
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < self->count; i++)
        status = upload(gpu, self->constants[i], self->memory + self->offsets[i]);
    kn_free(self->memory);
    self->count = self->size = 0;
    return status;
}

kiln_status kn_gpu_upload_constants(kn_gpu *gpu, kn_pool *pool, const kn_cuda_program *program) {
    drop_unwanted(gpu);
    batch pending = {0};
    for (size_t i = 0; i < program->constants.count; i++) {
        const kn_cuda_constant *constant = &program->constants.items[i];
        if (!constant->slot->touched || find(gpu, constant))
            continue;
        pending.constants[pending.count] = constant;
        pending.offsets[pending.count++] = pending.size;
        pending.size += (size_t)kn_round_up((int64_t)constant->slot->size, KN_ALIGNMENT);
        if (pending.count == BATCH_COUNT || pending.size >= BATCH_BYTES)
            KN_TRY(flush(gpu, pool, &pending));
    }
    return flush(gpu, pool, &pending);
}
