#include "ops/sums.h"

#include "ops/rules.h"

typedef uint16_t unaligned_half __attribute__((aligned(1)));

/* Four sums, so that each addition need not wait for the last. */
static double dot(const kn_unaligned_float *a, const kn_unaligned_float *b, int64_t count) {
    double sums[4] = {0};
    int64_t k = 0;
    for (; k + 4 <= count; k += 4)
        for (int i = 0; i < 4; i++)
            sums[i] += (double)a[k + i] * b[k + i];
    for (; k < count; k++)
        sums[0] += (double)a[k] * b[k];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* `element` is the matrix's at index `at`. A step of 1 has a loop of its own, which vectorises. */
#define ADD_ROWS(element)                                                                          \
    for (int64_t k = 0; k < rows; k++) {                                                           \
        double factor =                                                                            \
            kn_operand_real(vector.operand, vector.first + k * vector.row_step) - vector.zero;     \
        int64_t at = matrix.first + k * matrix.row_step;                                           \
        if (matrix.column_step == 1)                                                               \
            for (int64_t j = 0; j < columns; j++, at++)                                            \
                sums[j] += factor * (element);                                                     \
        else                                                                                       \
            for (int64_t j = 0; j < columns; j++, at += matrix.column_step)                        \
                sums[j] += factor * (element);                                                     \
    }

void kn_add_products(double *restrict sums, kn_matrix vector, kn_matrix matrix, int64_t rows,
                     int64_t columns) {
    const void *data = matrix.operand->data;
    kiln_dtype dtype = matrix.operand->type.dtype;
    if (dtype == KILN_FLOAT32 && vector.operand->type.dtype == dtype && matrix.row_step == 1 &&
        vector.row_step == 1 && rows > 1) {
        const kn_unaligned_float *a = vector.operand->data, *b = data;
        for (int64_t j = 0; j < columns; j++)
            sums[j] += dot(a + vector.first, b + matrix.first + j * matrix.column_step, rows);
    } else if (dtype == KILN_FLOAT32) {
        ADD_ROWS(((const kn_unaligned_float *)data)[at])
    } else if (dtype == KILN_FLOAT16) {
        ADD_ROWS(kn_float16_to_float(((const unaligned_half *)data)[at]))
    } else if (dtype == KILN_UINT8) {
        ADD_ROWS(((const uint8_t *)data)[at] - matrix.zero)
    } else if (dtype == KILN_INT8) {
        ADD_ROWS(((const int8_t *)data)[at] - matrix.zero)
    } else {
        ADD_ROWS(kn_load_real(dtype, data, (size_t)at))
    }
}

void kn_load_reals(const kn_operand *operand, int64_t first, int64_t count, double *values) {
    for (int64_t i = 0; i < count; i++)
        values[i] = kn_operand_real(operand, first + i);
}

void kn_store_reals(const kn_operand *operand, int64_t first, int64_t count, const double *values) {
    for (int64_t i = 0; i < count; i++)
        kn_operand_set(operand, first + i, values[i]);
}

kiln_status kn_require_float_weights(const kn_call *call) {
    bool narrow = call->inputs[0].type.dtype == KILN_FLOAT32 &&
                  call->inputs[1].type.dtype == KILN_FLOAT16 &&
                  (!kn_call_has(call, 2) || call->inputs[2].type.dtype == KILN_FLOAT32);
    return narrow ? KILN_OK : kn_require_float(call);
}

kiln_status kn_require_type(const kn_call *call, int input, const char *name, kn_type wanted) {
    if (!kn_call_has(call, input))
        return KILN_OK;
    const kn_type *type = &call->inputs[input].type;
    bool fits = type->dtype == wanted.dtype && type->rank == wanted.rank;
    int64_t merged;
    for (int i = 0; fits && i < wanted.rank; i++)
        fits = kn_dim_merge(type->dims[i], wanted.dims[i], &merged);
    KN_REQUIRE(fits, KILN_ERROR_TYPE, "`%s` is %s, and must be %s", name,
               KN_INPUT_TEXT(call, input), kn_type_text(&wanted, call->symbols).text);
    return KILN_OK;
}
