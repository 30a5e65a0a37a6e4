/* Tensor storage. */
#ifndef KN_TENSOR_TENSOR_H
#define KN_TENSOR_TENSOR_H

#include <stdatomic.h>

#include "base/file.h"
#include "tensor/type.h"

struct kiln_tensor {
    kn_type type; /* static */
    /* Aligned to the element size, except where it is mapped from a file: protobuf and pickle put
     * weights at any offset, and copying them would double the memory and the start-up time. Code
     * that may meet a weight reads it with memcpy, kn_load_real or kn_unaligned_float. */
    void *data;
    atomic_int references;
    void (*release)(void *owner);
    void *owner;
};

typedef float kn_unaligned_float __attribute__((aligned(1)));

/* `type` is static and checked. The elements are not initialised. */
kiln_status kn_tensor_new(const kn_type *type, kiln_tensor **tensor);
/* A copy of `data`. */
kiln_status kn_tensor_from(const kn_type *type, const void *data, kiln_tensor **tensor);
/* Points at `data`, inside `file`, which it retains. The caller has checked the range. */
kiln_status kn_tensor_map(const kn_type *type, kn_file *file, const void *data,
                          kiln_tensor **tensor);
/* The elements of `base`, which it retains, under another shape of the same size. */
kiln_status kn_tensor_view(const kn_type *type, kiln_tensor *base, kiln_tensor **tensor);
/* A dense copy of elements that lie `strides[axis]` elements apart. The caller has checked that
 * the farthest one exists. */
kiln_status kn_tensor_gather(const kn_type *type, const void *data, const int64_t *strides,
                             kiln_tensor **tensor);
/* The same into existing memory. */
void kn_copy_strided(const kn_type *type, const void *source, const int64_t *strides, void *target);
/* `tensor` itself, retained, if its elements are aligned; otherwise a copy. */
kiln_status kn_tensor_aligned(kiln_tensor *tensor, kiln_tensor **aligned);

/* Hands the caller's reference to the arena. On failure the reference is released. */
kiln_status kn_tensor_give(kn_arena *arena, kiln_tensor *tensor);
/* If the tensor is mapped from a file, gives back the memory behind it. It stays readable. */
void kn_tensor_evict(const kiln_tensor *tensor);

#endif
