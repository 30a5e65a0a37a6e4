/* Element types, and conversion between them. */
#ifndef KN_TENSOR_DTYPE_H
#define KN_TENSOR_DTYPE_H

#include "netkiln/tensor.h"

bool kn_dtype_is_float(kiln_dtype dtype);

/* IEEE half precision and bfloat16, as bit patterns. Narrowing rounds to nearest, ties to even. */
float kn_float16_to_float(uint16_t bits);
uint16_t kn_float16_from_float(float value);
float kn_bfloat16_to_float(uint16_t bits);
uint16_t kn_bfloat16_from_float(float value);

/* One element of an array of any type, which need not be aligned. Integers go through the `int`
 * pair unchanged, wrapping where they do not fit; a real that an integer type cannot hold
 * saturates, and NaN becomes 0. */
double kn_load_real(kiln_dtype dtype, const void *data, size_t index);
void kn_store_real(kiln_dtype dtype, void *data, size_t index, double value);
int64_t kn_load_int(kiln_dtype dtype, const void *data, size_t index);
void kn_store_int(kiln_dtype dtype, void *data, size_t index, int64_t value);

/* Converts `count` elements; neither array need be aligned. */
void kn_convert(kiln_dtype from, const void *source, kiln_dtype to, void *target, size_t count);

#endif
