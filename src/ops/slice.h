/* What a Slice or a Pad does along each axis, for back ends and writers. */
#ifndef KN_OPS_SLICE_H
#define KN_OPS_SLICE_H

#include "ops/op.h"

/* For each axis of the input. Where a dimension of `type` is a size, the result's element i is the
 * input's `starts + i * steps`. */
typedef struct kn_slice {
    kn_type type;
    int64_t starts[KN_MAX_RANK], steps[KN_MAX_RANK];
} kn_slice;

kiln_status kn_slice_resolve(const kn_call *call, kn_slice *slice);

/* For each axis of the input; a negative amount crops. */
typedef struct kn_padding {
    unsigned unknown; /* a bit for each axis whose amounts are not known yet */
    int64_t before[KN_MAX_RANK], after[KN_MAX_RANK];
} kn_padding;

kiln_status kn_padding_resolve(const kn_call *call, kn_padding *padding);

#endif
