/* Zero points, for the operators that multiply 8-bit integers. */
#ifndef KN_OPS_QUANTIZE_H
#define KN_OPS_QUANTIZE_H

#include "ops/op.h"

/* `input` is int8 or uint8, and `zero`, if it is there, has that type and 1 or `count` elements. */
kiln_status kn_require_quantized(const kn_call *call, int input, int zero, int64_t count);
/* Element `index` of the input `zero`, or its only one, or 0 if it is left out. */
double kn_zero_point(const kn_call *call, int zero, int64_t index);

#endif
