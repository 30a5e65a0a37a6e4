/* Arithmetic on runs of elements, for the operators that fold or scatter with it. */
#ifndef KN_OPS_BINARY_H
#define KN_OPS_BINARY_H

#include "ops/op.h"

/* a[i] = a[i] OP b[i], where OP is Add, Sub, Mul, Max or Min. Overflow wraps, and Max and Min pass
 * a NaN through. */
void kn_combine_reals(kn_op_code code, double *a, const double *b, int64_t count);
void kn_combine_ints(kn_op_code code, kiln_dtype dtype, int64_t *a, const int64_t *b,
                     int64_t count);

/* Sets the first output's shape to that which all the inputs broadcast to. */
kiln_status kn_infer_broadcast(const kn_call *call, kiln_dtype dtype);

#endif
