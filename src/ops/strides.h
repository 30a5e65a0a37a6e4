/* The operators that only pick and order elements, as changes of a view. The back ends share them.
 * All types are static, and no input is empty. */
#ifndef KN_OPS_STRIDES_H
#define KN_OPS_STRIDES_H

#include "ops/op.h"
#include "tensor/view.h"

/* The results of a Transpose, Expand, Slice or Split, one for each output, as views of its first
 * input. A Slice's other inputs must be known. */
kiln_status kn_restride(const kn_call *call, const kn_view *input, kn_view *results);

/* The same for a Gather with one known index. False if that is out of range. */
bool kn_restride_gather(const kn_call *call, const kn_view *input, kn_view *result);

/* Gives views of a DepthToSpace's input and output one shape, in which the operator is a copy. */
void kn_align_blocks(const kn_attrs *attrs, kn_view *input, kn_view *output);

/* The axis of a Transpose's input that becomes `axis`. */
int kn_permuted_axis(const kn_ints *perm, int rank, int axis);

#endif
