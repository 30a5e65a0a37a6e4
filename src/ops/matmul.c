/* Matrix products. */
#include "ops/rules.h"

enum { A, B, C };

static double dot(const kn_unaligned_float *a, int64_t a_step, const kn_unaligned_float *b,
                  int64_t b_step, int64_t depth) {
    double sum = 0;
    for (int64_t k = 0; k < depth; k++)
        sum += (double)a[k * a_step] * b[k * b_step];
    return sum;
}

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
    KN_TRY(kn_require_float32(call));
    KN_REQUIRE(a->rank == 2 && b->rank == 2, KILN_ERROR_TYPE, "%s and %s must both be matrices",
               KN_INPUT_TEXT(call, A), KN_INPUT_TEXT(call, B));
    KN_TRY(require_same_depth(call, gemm_depth(call), b->dims[trans_b]));
    kn_type *y = &call->outputs[0].type;
    *y = (kn_type){KILN_FLOAT32, 2, {a->dims[trans_a], b->dims[!trans_b]}};
    KN_REQUIRE(!kn_call_has(call, C) || kn_broadcasts_to(&call->inputs[C].type, y), KILN_ERROR_TYPE,
               "the bias %s does not broadcast to the result %s", KN_INPUT_TEXT(call, C),
               kn_type_text(y, call->symbols).text);
    return KILN_OK;
}

static kiln_status reference_gemm(const kn_call *call) {
    const kn_gemm_attrs *attrs = &call->attrs->gemm;
    const kn_unaligned_float *a = call->inputs[A].data, *b = call->inputs[B].data;
    const kn_type *type = &call->outputs[0].type;
    int64_t rows = type->dims[0], columns = type->dims[1], depth = gemm_depth(call);
    float *y = call->outputs[0].data;
    for (int64_t i = 0; i < rows * columns; i++) {
        int64_t row = i / columns, column = i % columns;
        double sum =
            attrs->alpha * dot(a + (attrs->trans_a ? row : row * depth), attrs->trans_a ? rows : 1,
                               b + (attrs->trans_b ? column * depth : column),
                               attrs->trans_b ? 1 : columns, depth);
        if (kn_call_has(call, C)) {
            const kn_operand *c = &call->inputs[C];
            sum += attrs->beta * kn_operand_real(c, kn_broadcast_index(&c->type, type, (size_t)i));
        }
        y[i] = (float)sum;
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

static kiln_status infer_matmul(const kn_call *call) {
    product_stack stack;
    KN_TRY(kn_require_float32(call));
    KN_TRY(resolve_stack(call, &stack));
    kn_type *y = &call->outputs[0].type;
    *y = stack.batch;
    if (call->inputs[A].type.rank > 1)
        y->dims[y->rank++] = stack.rows;
    if (call->inputs[B].type.rank > 1)
        y->dims[y->rank++] = stack.columns;
    return KILN_OK;
}

static kiln_status reference_matmul(const kn_call *call) {
    product_stack stack;
    KN_TRY(resolve_stack(call, &stack));
    float *y = call->outputs[0].data;
    for (size_t i = 0, count = kn_type_count(&stack.batch); i < count; i++) {
        const kn_unaligned_float *a = call->inputs[A].data, *b = call->inputs[B].data;
        a += kn_broadcast_index(&stack.a_batch, &stack.batch, i) * stack.rows * stack.depth;
        b += kn_broadcast_index(&stack.b_batch, &stack.batch, i) * stack.depth * stack.columns;
        for (int64_t row = 0; row < stack.rows; row++)
            for (int64_t column = 0; column < stack.columns; column++)
                *y++ = (float)dot(a + row * stack.depth, 1, b + column, stack.columns, stack.depth);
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
