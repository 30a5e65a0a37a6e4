/* Tensors for the values between stages. One that nobody else holds is used again, so their
 * number depends on how many were alive at once, and not on how long a loop runs. */
#ifndef KN_RUNTIME_SPARES_H
#define KN_RUNTIME_SPARES_H

#include "tensor/tensor.h"

/* All zeros is an empty set. */
typedef struct kn_spares {
    kn_arena arena;
    KN_VECTOR(struct kn_spare {
        kiln_tensor *tensor;
        size_t capacity;
    })
    all;
    size_t hand;   /* where a search starts */
    size_t passed; /* how far it has moved since the spares were last counted */
} kn_spares;

/* As kn_tensor_new. */
kiln_status kn_spares_take(kn_spares *spares, const kn_type *type, kiln_tensor **tensor);
void kn_spares_free(kn_spares *spares);

#endif
