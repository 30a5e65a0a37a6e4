/* The one measure of agreement between two tensors. */
#ifndef KN_TENSOR_COMPARE_H
#define KN_TENSOR_COMPARE_H

#include "tensor/tensor.h"

#define KN_FLOAT32_TOLERANCE 1e-4

/* max |actual - expected| / max |expected|, over the finite elements of `expected`. It is infinite
 * if the types differ, or if there is any difference in an integer, boolean or all-zero tensor or
 * at an element that is infinite or NaN in either. It is never NaN. */
double kn_tensor_error(const kiln_tensor *actual, const kiln_tensor *expected);

#endif
