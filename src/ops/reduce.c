/* Reductions. */
#include "ops/reduce.h"

#include "ops/rules.h"

kiln_status kn_reduced_axes(const kn_call *call, unsigned *mask) {
    int rank = call->inputs[0].type.rank;
    unsigned all = (1u << rank) - 1;
    if (call->op->code == KN_OP_GLOBAL_AVERAGE_POOL) {
        KN_REQUIRE(rank >= 3, KILN_ERROR_TYPE, "the input %s has no spatial dimensions",
                   KN_INPUT_TEXT(call, 0));
        *mask = all & ~3u;
        return KILN_OK;
    }
    kn_ints axes;
    bool known;
    KN_TRY(kn_read_ints(call, 1, &axes, &known));
    KN_TRY(kn_axis_mask(&axes, rank, mask));
    if (axes.count == 0 && !call->attrs->reduce.noop_with_empty_axes)
        *mask = all;
    return KILN_OK;
}

static kiln_status infer_mean(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    kn_type *y = &call->outputs[0].type;
    KN_REQUIRE(kn_dtype_is_float(x->dtype), KILN_ERROR_UNSUPPORTED,
               "only floating-point inputs are supported, not %s", KN_INPUT_TEXT(call, 0));
    bool keep = call->op->code == KN_OP_GLOBAL_AVERAGE_POOL || call->attrs->reduce.keep_dims, known;
    kn_ints axes;
    KN_TRY(kn_read_ints(call, 1, &axes, &known));
    if (!known)
        return kn_infer_unknown_dims(call, keep ? x->rank : x->rank - axes.count);
    unsigned mask;
    KN_TRY(kn_reduced_axes(call, &mask));
    y->dtype = x->dtype;
    for (int axis = 0; axis < x->rank; axis++)
        if (keep || !(mask >> axis & 1))
            y->dims[y->rank++] = mask >> axis & 1 ? 1 : x->dims[axis];
    return KILN_OK;
}

/* The offset of the `index`th element among the axes in `mask`, with the other axes at 0. */
static size_t offset_along(const kn_type *type, unsigned mask, size_t index) {
    size_t offset = 0, stride = 1;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        size_t size = (size_t)type->dims[axis];
        if (mask >> axis & 1) {
            offset += index % size * stride;
            index /= size;
        }
        stride *= size;
    }
    return offset;
}

static kiln_status reference_mean(const kn_call *call) {
    const kn_operand *x = &call->inputs[0], *y = &call->outputs[0];
    unsigned mask;
    KN_TRY(kn_reduced_axes(call, &mask));
    size_t results = kn_type_count(&y->type), terms = kn_type_count(&x->type) / results;
    for (size_t i = 0; i < results; i++) {
        size_t start = offset_along(&x->type, ~mask, i);
        double sum = 0;
        for (size_t j = 0; j < terms; j++)
            sum += kn_operand_real(x, start + offset_along(&x->type, mask, j));
        kn_operand_set(y, i, sum / (double)terms);
    }
    return KILN_OK;
}

const kn_op kn_op_reduce_mean = {
    .code = KN_OP_REDUCE_MEAN,
    .name = "ReduceMean",
    KN_ARITY(1, 2),
    .attrs = KN_ATTRS({KN_ATTR("keepdims", INT, reduce.keep_dims)},
                      {KN_ATTR("noop_with_empty_axes", INT, reduce.noop_with_empty_axes)}),
    .defaults.reduce.keep_dims = 1,
    .infer = infer_mean,
    .reference = reference_mean,
};

const kn_op kn_op_global_average_pool = {
    .code = KN_OP_GLOBAL_AVERAGE_POOL,
    .name = "GlobalAveragePool",
    KN_ARITY(1, 1),
    .infer = infer_mean,
    .reference = reference_mean,
};
