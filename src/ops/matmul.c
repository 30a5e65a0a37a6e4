/* Matrix products. */
#include "ops/quantize.h"
#include "ops/rules.h"
#include "ops/sums.h"

enum { A, B, C, A_ZERO = C, B_ZERO };

static kiln_status require_same_depth(const kn_call *call, int64_t a, int64_t b) {
    int64_t merged;
    KN_REQUIRE(kn_dim_merge(a, b, &merged), KILN_ERROR_TYPE,
               "the input %s has %" PRId64 " features, but %s takes %" PRId64,
               KN_INPUT_TEXT(call, A), a, KN_INPUT_TEXT(call, B), b);
    return KILN_OK;
}

static int64_t gemm_depth(const kn_call *call) {
    return call->inputs[A].type.dims[!call->attrs->gemm.trans_a];
}

static kiln_status infer_gemm(const kn_call *call) {
    const kn_type *a = &call->inputs[A].type, *b = &call->inputs[B].type;
    bool trans_a = call->attrs->gemm.trans_a, trans_b = call->attrs->gemm.trans_b;
    KN_TRY(kn_require_float_weights(call));
    KN_REQUIRE(a->rank == 2 && b->rank == 2, KILN_ERROR_TYPE, "%s and %s must both be matrices",
               KN_INPUT_TEXT(call, A), KN_INPUT_TEXT(call, B));
    KN_TRY(require_same_depth(call, gemm_depth(call), b->dims[trans_b]));
    kn_type *y = &call->outputs[0].type;
    *y = (kn_type){a->dtype, 2, {a->dims[trans_a], b->dims[!trans_b]}};
    KN_REQUIRE(!kn_call_has(call, C) || kn_broadcasts_to(&call->inputs[C].type, y), KILN_ERROR_TYPE,
               "the bias %s does not broadcast to the result %s", KN_INPUT_TEXT(call, C),
               kn_type_text(y, call->symbols).text);
    return KILN_OK;
}

static kiln_status reference_gemm(const kn_call *call) {
    const kn_gemm_attrs *attrs = &call->attrs->gemm;
    const kn_operand *y = &call->outputs[0], *c = kn_call_has(call, C) ? &call->inputs[C] : NULL;
    int64_t rows = y->type.dims[0], columns = y->type.dims[1], depth = gemm_depth(call);
    for (int64_t row = 0; row < rows; row++) {
        kn_matrix a = attrs->trans_a ? (kn_matrix){&call->inputs[A], row, rows}
                                     : (kn_matrix){&call->inputs[A], row * depth, 1};
        for (int64_t first = 0; first < columns; first += KN_SUMS) {
            kn_matrix b = attrs->trans_b ? (kn_matrix){&call->inputs[B], first * depth, 1, depth}
                                         : (kn_matrix){&call->inputs[B], first, columns, 1};
            int64_t count = KN_MIN(columns - first, KN_SUMS);
            double sums[KN_SUMS] = {0};
            kn_add_products(sums, a, b, depth, count);
            for (int64_t j = 0; j < count; j++) {
                size_t at = (size_t)(row * columns + first + j);
                double bias =
                    c ? attrs->beta * kn_operand_real(c, kn_broadcast_index(&c->type, &y->type, at))
                      : 0;
                kn_operand_set(y, at, attrs->alpha * sums[j] + bias);
            }
        }
    }
    return KILN_OK;
}

static double gemm_flops(const kn_call *call) {
    return 2 * (double)kn_type_count(&call->outputs[0].type) * (double)gemm_depth(call);
}

const kn_op kn_op_gemm = {
    .code = KN_OP_GEMM,
    .name = "Gemm",
    KN_ARITY(2, 3),
    .attrs =
        KN_ATTRS({KN_ATTR("alpha", FLOAT, gemm.alpha)}, {KN_ATTR("beta", FLOAT, gemm.beta)},
                 {KN_ATTR("transA", INT, gemm.trans_a)}, {KN_ATTR("transB", INT, gemm.trans_b)}),
    .defaults.gemm = {.alpha = 1, .beta = 1},
    .infer = infer_gemm,
    .reference = reference_gemm,
    .flops = gemm_flops,
};

/* A MatMul as a stack of matrix products. A vector counts as one row on the left, and as one column
 * on the right. */
typedef struct product_stack {
    kn_type a_batch, b_batch, batch;
    int64_t rows, depth, columns;
} product_stack;

static kiln_status resolve_stack(const kn_call *call, product_stack *stack) {
    const kn_type *a = &call->inputs[A].type, *b = &call->inputs[B].type;
    KN_REQUIRE(a->rank > 0 && b->rank > 0, KILN_ERROR_TYPE, "neither %s nor %s may be a scalar",
               KN_INPUT_TEXT(call, A), KN_INPUT_TEXT(call, B));
    *stack = (product_stack){
        .a_batch = *a,
        .b_batch = *b,
        .rows = a->rank > 1 ? a->dims[a->rank - 2] : 1,
        .depth = a->dims[a->rank - 1],
        .columns = b->rank > 1 ? b->dims[b->rank - 1] : 1,
    };
    stack->a_batch.rank = KN_MAX(a->rank - 2, 0);
    stack->b_batch.rank = KN_MAX(b->rank - 2, 0);
    KN_REQUIRE(kn_broadcast(&stack->a_batch, &stack->b_batch, &stack->batch), KILN_ERROR_TYPE,
               "the leading dimensions of %s and %s do not broadcast", KN_INPUT_TEXT(call, A),
               KN_INPUT_TEXT(call, B));
    return require_same_depth(call, stack->depth, b->dims[stack->b_batch.rank]);
}

static kiln_status infer_product(const kn_call *call, product_stack *stack) {
    KN_TRY(resolve_stack(call, stack));
    kn_type *y = &call->outputs[0].type;
    *y = stack->batch;
    if (call->inputs[A].type.rank > 1)
        y->dims[y->rank++] = stack->rows;
    if (call->inputs[B].type.rank > 1)
        y->dims[y->rank++] = stack->columns;
    return KILN_OK;
}

static kiln_status infer_matmul(const kn_call *call) {
    product_stack stack;
    KN_REQUIRE(call->inputs[A].type.dtype != KILN_BOOL, KILN_ERROR_UNSUPPORTED,
               "only numbers are supported, not %s", KN_INPUT_TEXT(call, A));
    bool real = kn_dtype_is_float(call->inputs[A].type.dtype);
    KN_TRY(real ? kn_require_float_weights(call) : kn_require_same_dtype(call));
    return infer_product(call, &stack);
}

/* A zero point is one number, or one for each row of A or each column of B. */
static kiln_status infer_matmul_integer(const kn_call *call) {
    product_stack stack;
    KN_TRY(infer_product(call, &stack));
    KN_TRY(kn_require_quantized(call, A, A_ZERO, stack.rows));
    KN_TRY(kn_require_quantized(call, B, B_ZERO, stack.columns));
    call->outputs[0].type.dtype = KILN_INT32;
    return KILN_OK;
}

/* One row of one product of the stack. `a`, `b` and `y` are where the operands start. */
typedef struct product_row {
    int64_t row, a, b, y;
} product_row;

/* Integers wrap, which a double would not show. */
static void multiply_integers(const kn_call *call, const product_stack *stack, product_row at) {
    kiln_dtype dtype = call->inputs[A].type.dtype;
    for (int64_t j = 0; j < stack->columns; j++) {
        uint64_t sum = 0;
        for (int64_t k = 0; k < stack->depth; k++)
            sum += (uint64_t)kn_load_int(dtype, call->inputs[A].data, (size_t)(at.a + k)) *
                   (uint64_t)kn_load_int(dtype, call->inputs[B].data,
                                         (size_t)(at.b + k * stack->columns + j));
        kn_store_int(dtype, call->outputs[0].data, (size_t)(at.y + j), (int64_t)sum);
    }
}

static void multiply_reals(const kn_call *call, const product_stack *stack, product_row at) {
    kn_matrix a = {&call->inputs[A], at.a, 1, .zero = kn_zero_point(call, A_ZERO, at.row)};
    double row_sum = 0;
    for (int64_t k = 0; kn_call_has(call, B_ZERO) && k < stack->depth; k++)
        row_sum += kn_operand_real(a.operand, at.a + k) - a.zero;
    for (int64_t first = 0; first < stack->columns; first += KN_SUMS) {
        int64_t count = KN_MIN(stack->columns - first, KN_SUMS);
        double sums[KN_SUMS];
        for (int64_t j = 0; j < count; j++)
            sums[j] = row_sum != 0 ? -row_sum * kn_zero_point(call, B_ZERO, first + j) : 0;
        kn_add_products(sums, a, (kn_matrix){&call->inputs[B], at.b + first, stack->columns, 1},
                        stack->depth, count);
        kn_store_reals(&call->outputs[0], at.y + first, count, sums);
    }
}

static kiln_status reference_matmul(const kn_call *call) {
    product_stack stack;
    KN_TRY(resolve_stack(call, &stack));
    bool wraps = call->op->code == KN_OP_MATMUL && !kn_dtype_is_float(stack.batch.dtype);
    for (size_t i = 0, count = kn_type_count(&stack.batch); i < count; i++) {
        int64_t a = (int64_t)kn_broadcast_index(&stack.a_batch, &stack.batch, i);
        int64_t b = (int64_t)kn_broadcast_index(&stack.b_batch, &stack.batch, i);
        for (int64_t row = 0; row < stack.rows; row++) {
            product_row at = {row, (a * stack.rows + row) * stack.depth,
                              b * stack.depth * stack.columns,
                              ((int64_t)i * stack.rows + row) * stack.columns};
            (wraps ? multiply_integers : multiply_reals)(call, &stack, at);
        }
    }
    return KILN_OK;
}

static double matmul_flops(const kn_call *call) {
    const kn_type *a = &call->inputs[A].type;
    return 2 * (double)kn_type_count(&call->outputs[0].type) * (double)a->dims[a->rank - 1];
}

const kn_op kn_op_matmul = {
    .code = KN_OP_MATMUL,
    .name = "MatMul",
    KN_ARITY(2, 2),
    .infer = infer_matmul,
    .reference = reference_matmul,
    .flops = matmul_flops,
};

const kn_op kn_op_matmul_integer = {
    .code = KN_OP_MATMUL_INTEGER,
    .name = "MatMulInteger",
    KN_ARITY(2, 4),
    .infer = infer_matmul_integer,
    .reference = reference_matmul,
    .flops = matmul_flops,
};
