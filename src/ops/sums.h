/* What the layers share: the inner loop of every reference kernel that multiplies and adds,
 * and two checks. */
#ifndef KN_OPS_SUMS_H
#define KN_OPS_SUMS_H

#include "ops/op.h"

/* How many sums a kernel keeps on its stack. */
#define KN_SUMS 256

/* Part of an operand, seen as a matrix. `zero`, the zero point of 8-bit integers, is taken from
 * each element. */
typedef struct kn_matrix {
    const kn_operand *operand;
    int64_t first, row_step, column_step;
    double zero;
} kn_matrix;

/* Adds vector[k] * matrix[k][j] to sums[j], for k below `rows` and j below `columns`. The vector is
 * a matrix of one column. */
void kn_add_products(double *sums, kn_matrix vector, kn_matrix matrix, int64_t rows,
                     int64_t columns);

/* `count` neighbouring elements. A store rounds once, to the operand's type. */
void kn_load_reals(const kn_operand *operand, int64_t first, int64_t count, double *values);
void kn_store_reals(const kn_operand *operand, int64_t first, int64_t count, const double *values);

/* The input, unless it is left out, can have the type `wanted`. `name` is for the message. */
kiln_status kn_require_type(const kn_call *call, int input, const char *name, kn_type wanted);
/* As kn_require_float, but input 1 may be float16 where the others are float32: that is how the
 * weights of a float16 model stay small while it runs. */
kiln_status kn_require_float_weights(const kn_call *call);

#endif
