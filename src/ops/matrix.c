/* Functions of each matrix in a stack of them. */
#include <math.h>

#include "base/memory.h"
#include "ops/runs.h"

static kiln_status require_matrices(const kn_call *call) {
    KN_REQUIRE(call->inputs[0].type.rank >= 2, KILN_ERROR_TYPE,
               "it needs at least two dimensions, not %s", KN_INPUT_TEXT(call, 0));
    return KILN_OK;
}

static kiln_status infer_trilu(const kn_call *call) {
    KN_TRY(require_matrices(call));
    KN_TRY(kn_require_one_element(call, 1));
    call->outputs[0].type = call->inputs[0].type;
    return kn_call_has(call, 1) ? kn_require_indices(call, 1) : KILN_OK;
}

static kiln_status reference_trilu(const kn_call *call) {
    const kn_operand *y = &call->outputs[0];
    kn_lines matrices = kn_lines_along(&y->type, y->type.rank - 2);
    int64_t columns = matrices.inner, size = (int64_t)kiln_dtype_size(y->type.dtype);
    int64_t k = kn_call_has(call, 1) ? kn_operand_int(&call->inputs[1], 0) : 0;
    k = KN_MIN(KN_MAX(k, -matrices.length), columns);
    bool upper = call->attrs->upper;
    memcpy(y->data, call->inputs[0].data, kn_type_bytes(&y->type));
    for (int64_t row = 0; row < matrices.outer * matrices.length; row++) {
        int64_t edge = row % matrices.length + k + !upper;
        edge = KN_MIN(KN_MAX(edge, 0), columns);
        memset((char *)y->data + (row * columns + (upper ? 0 : edge)) * size, 0,
               (size_t)((upper ? edge : columns - edge) * size));
    }
    return KILN_OK;
}

const kn_op kn_op_trilu = {
    .code = KN_OP_TRILU,
    .name = "Trilu",
    KN_ARITY(1, 2),
    .attrs = KN_ATTRS({KN_ATTR("upper", INT, upper)}),
    .defaults.upper = 1,
    .infer = infer_trilu,
    .reference = reference_trilu,
};

static kiln_status infer_det(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    KN_TRY(kn_require_float(call));
    KN_TRY(require_matrices(call));
    KN_REQUIRE(kn_dim_merge(x->dims[x->rank - 2], x->dims[x->rank - 1], &(int64_t){0}),
               KILN_ERROR_TYPE, "the matrices of %s are not square", KN_INPUT_TEXT(call, 0));
    kn_type *y = &call->outputs[0].type;
    for (*y = (kn_type){x->dtype}; y->rank < x->rank - 2; y->rank++)
        y->dims[y->rank] = x->dims[y->rank];
    return KILN_OK;
}

/* Gaussian elimination with row pivoting, in place. */
static double determinant(double *m, int64_t n) {
    double product = 1;
    for (int64_t i = 0; i < n && product != 0; i++) {
        int64_t pivot = i;
        for (int64_t row = i + 1; row < n; row++)
            if (fabs(m[row * n + i]) > fabs(m[pivot * n + i]))
                pivot = row;
        for (int64_t column = i; pivot != i && column < n; column++) {
            double held = m[i * n + column];
            m[i * n + column] = m[pivot * n + column];
            m[pivot * n + column] = held;
        }
        product *= pivot == i ? m[i * n + i] : -m[i * n + i];
        for (int64_t row = i + 1; row < n; row++) {
            double factor = m[row * n + i] / m[i * n + i];
            for (int64_t column = i + 1; column < n; column++)
                m[row * n + column] -= factor * m[i * n + column];
        }
    }
    return product;
}

/* It allocates for matrices that do not fit the stack. */
static kiln_status reference_det(const kn_call *call) {
    const kn_operand *x = &call->inputs[0], *y = &call->outputs[0];
    int64_t n = x->type.dims[x->type.rank - 1];
    double small[KN_RUN], *m = n * n <= KN_RUN ? small : kn_alloc((size_t)(n * n), sizeof *m);
    if (!m)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0, count = kn_type_count(&y->type); i < count; i++) {
        kn_load_real_run(x, (int64_t)i * n * n, 1, n * n, m);
        kn_operand_set(y, i, determinant(m, n));
    }
    if (m != small)
        kn_free(m);
    return KILN_OK;
}

const kn_op kn_op_det = {
    .code = KN_OP_DET,
    .name = "Det",
    KN_ARITY(1, 1),
    .infer = infer_det,
    .reference = reference_det,
};
