#ifndef KN_OPS_NORMALIZE_H
#define KN_OPS_NORMALIZE_H

#include "ops/op.h"

/* y = x * scale + shift */
typedef struct kn_affine {
    double scale, shift;
} kn_affine;

/* What a BatchNormalization does to one channel. It needs the data of all inputs but the first. */
kn_affine kn_batch_norm_affine(const kn_call *call, size_t channel);

#endif
