/* Reductions, and their running forms. */
#include "ops/reduce.h"

#include <math.h>

#include "ops/binary.h"
#include "ops/runs.h"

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

static kiln_status infer_reduce(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    kn_type *y = &call->outputs[0].type;
    if (call->op->code != KN_OP_REDUCE_MAX && call->op->code != KN_OP_REDUCE_MIN)
        KN_TRY(kn_require_numbers(call));
    KN_REQUIRE(call->op->code != KN_OP_GLOBAL_AVERAGE_POOL || kn_dtype_is_float(x->dtype),
               KILN_ERROR_UNSUPPORTED, "only floating-point inputs are supported, not %s",
               KN_INPUT_TEXT(call, 0));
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

/* The elements that reduce to one result. */
typedef struct group {
    const kn_operand *x;
    int64_t start;
    kn_walk walk;
} group;

/* The body of a case. */
#define FOLD(expression)                                                                           \
    for (int64_t i = 0; i < w->length; i++)                                                        \
        total = (expression);                                                                      \
    break

/* `shift` serves ReduceLogSumExp alone. */
static double fold_reals(group *terms, kn_op_code code, double total, double shift) {
    double run[KN_RUN];
    for (kn_walk *w = &terms->walk; kn_walk_next(w);) {
        kn_load_real_run(terms->x, terms->start + w->offset[0], w->step[0], w->length, run);
        switch (code) {
        case KN_OP_REDUCE_MAX:
            FOLD(run[i] > total || isnan(run[i]) ? run[i] : total);
        case KN_OP_REDUCE_MIN:
            FOLD(run[i] < total || isnan(run[i]) ? run[i] : total);
        case KN_OP_REDUCE_PROD:
            FOLD(total * run[i]);
        case KN_OP_REDUCE_L2:
            FOLD(total + run[i] * run[i]);
        case KN_OP_REDUCE_LOG_SUM_EXP:
            FOLD(total + exp(run[i] - shift));
        default:
            FOLD(total + run[i]);
        }
    }
    return total;
}

static double reduce_reals(group *terms, kn_op_code code) {
    switch (code) {
    case KN_OP_REDUCE_MAX:
        return fold_reals(terms, code, -INFINITY, 0);
    case KN_OP_REDUCE_MIN:
        return fold_reals(terms, code, INFINITY, 0);
    case KN_OP_REDUCE_PROD:
        return fold_reals(terms, code, 1, 0);
    case KN_OP_REDUCE_SUM:
        return fold_reals(terms, code, 0, 0);
    case KN_OP_REDUCE_L2:
        return sqrt(fold_reals(terms, code, 0, 0));
    case KN_OP_REDUCE_LOG_SUM_EXP: {
        double largest = fold_reals(terms, KN_OP_REDUCE_MAX, -INFINITY, 0);
        return isfinite(largest) ? largest + log(fold_reals(terms, code, 0, largest)) : largest;
    }
    default:
        return fold_reals(terms, code, 0, 0) / (double)terms->walk.total;
    }
}

static int64_t fold_ints(group *terms, kn_op_code code, int64_t total) {
    int64_t run[KN_RUN], bias = kn_order_bias(terms->x->type.dtype);
    for (kn_walk *w = &terms->walk; kn_walk_next(w);) {
        kn_load_int_run(terms->x, terms->start + w->offset[0], w->step[0], w->length, run);
        switch (code) {
        case KN_OP_REDUCE_MAX:
            FOLD((run[i] ^ bias) > (total ^ bias) ? run[i] : total);
        case KN_OP_REDUCE_MIN:
            FOLD((run[i] ^ bias) < (total ^ bias) ? run[i] : total);
        case KN_OP_REDUCE_PROD:
            FOLD((int64_t)((uint64_t)total * (uint64_t)run[i]));
        default:
            FOLD((int64_t)((uint64_t)total + (uint64_t)run[i]));
        }
    }
    return total;
}

/* Whether the reduction stays in the integers, and if so what it gives for no terms. */
static bool integer_identity(kn_op_code code, kiln_dtype dtype, int64_t *identity) {
    if (code == KN_OP_REDUCE_MAX || code == KN_OP_REDUCE_MIN) {
        double far = code == KN_OP_REDUCE_MIN ? INFINITY : dtype == KILN_BOOL ? 0 : -INFINITY;
        kn_scalar saturated = kn_scalar_of(dtype, far);
        *identity = kn_load_int(dtype, &saturated.bits, 0);
    } else {
        *identity = code == KN_OP_REDUCE_PROD;
    }
    return !kn_dtype_is_float(dtype) && (code == KN_OP_REDUCE_MAX || code == KN_OP_REDUCE_MIN ||
                                         code == KN_OP_REDUCE_PROD || code == KN_OP_REDUCE_SUM);
}

static kiln_status reference_reduce(const kn_call *call) {
    const kn_operand *x = &call->inputs[0], *y = &call->outputs[0];
    unsigned mask;
    KN_TRY(kn_reduced_axes(call, &mask));
    kn_type kept = x->type, reduced = x->type;
    for (int axis = 0; axis < x->type.rank; axis++)
        (mask >> axis & 1 ? kept.dims : reduced.dims)[axis] = 1;
    int64_t strides[KN_MAX_RANK], identity;
    kn_dense_strides(&x->type, strides);
    kn_op_code code = call->op->code;
    bool integral = integer_identity(code, x->type.dtype, &identity);
    group terms = {x, 0, kn_walk_strided(&reduced, strides, KN_RUN)};
    for (kn_walk w = kn_walk_strided(&kept, strides, INT64_MAX); kn_walk_next(&w);) {
        for (int64_t i = 0; i < w.length; i++) {
            terms.start = w.offset[0] + i * w.step[0];
            if (integral)
                kn_store_int_run(y, w.position + i, 1,
                                 &(int64_t){fold_ints(&terms, code, identity)});
            else
                kn_operand_set(y, (size_t)(w.position + i), reduce_reals(&terms, code));
        }
    }
    return KILN_OK;
}

static const kn_attr reduce_attrs[] = {
    {KN_ATTR("keepdims", INT, reduce.keep_dims)},
    {KN_ATTR("noop_with_empty_axes", INT, reduce.noop_with_empty_axes)},
    {0},
};

#define REDUCE(constant, onnx_name)                                                                \
    .code = KN_OP_REDUCE_##constant, .name = (onnx_name), KN_ARITY(1, 2), .attrs = reduce_attrs,   \
    .defaults.reduce.keep_dims = 1, .infer = infer_reduce, .reference = reference_reduce

const kn_op kn_op_reduce_l2 = {REDUCE(L2, "ReduceL2")};
const kn_op kn_op_reduce_log_sum_exp = {REDUCE(LOG_SUM_EXP, "ReduceLogSumExp")};
const kn_op kn_op_reduce_max = {REDUCE(MAX, "ReduceMax")};
const kn_op kn_op_reduce_mean = {REDUCE(MEAN, "ReduceMean")};
const kn_op kn_op_reduce_min = {REDUCE(MIN, "ReduceMin")};
const kn_op kn_op_reduce_prod = {REDUCE(PROD, "ReduceProd")};
const kn_op kn_op_reduce_sum = {REDUCE(SUM, "ReduceSum")};

const kn_op kn_op_global_average_pool = {
    .code = KN_OP_GLOBAL_AVERAGE_POOL,
    .name = "GlobalAveragePool",
    KN_ARITY(1, 1),
    .infer = infer_reduce,
    .reference = reference_reduce,
};

static kiln_status infer_cumulative(const kn_call *call) {
    int64_t axis;
    KN_TRY(kn_require_numbers(call));
    KN_TRY(kn_require_indices(call, 1));
    KN_TRY(kn_require_one_element(call, 1));
    call->outputs[0].type = call->inputs[0].type;
    if (kn_known_int(&call->inputs[1], 0, &axis))
        return kn_resolve_axis(axis, call->inputs[0].type.rank, &(int){0});
    return KILN_OK;
}

static void accumulate(const kn_call *call, int64_t place, int64_t step, int64_t length) {
    const kn_operand *x = &call->inputs[0], *y = &call->outputs[0];
    bool sums = call->op->code == KN_OP_CUM_SUM, exclusive = call->attrs->cumulative.exclusive;
    bool is_real = kn_dtype_is_float(x->type.dtype);
    double real = !sums;
    uint64_t whole = !sums;
    for (int64_t i = 0; i < length; i++, place += step) {
        if (is_real) {
            double term = kn_operand_real(x, (size_t)place), before = real;
            real = sums ? real + term : real * term;
            kn_operand_set(y, (size_t)place, exclusive ? before : real);
        } else {
            uint64_t term = (uint64_t)kn_operand_int(x, (size_t)place), before = whole;
            whole = sums ? whole + term : whole * term;
            kn_store_int_run(y, place, 1, &(int64_t){(int64_t)(exclusive ? before : whole)});
        }
    }
}

static kiln_status reference_cumulative(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    int axis;
    KN_TRY(kn_resolve_axis(kn_operand_int(&call->inputs[1], 0), x->rank, &axis));
    kn_lines lines = kn_lines_along(x, axis);
    bool reverse = call->attrs->cumulative.reverse;
    int64_t first = reverse ? (lines.length - 1) * lines.inner : 0;
    for (int64_t line = 0; line < lines.outer * lines.inner; line++)
        accumulate(call, kn_line_start(lines, line) + first, reverse ? -lines.inner : lines.inner,
                   lines.length);
    return KILN_OK;
}

static const kn_attr cumulative_attrs[] = {
    {KN_ATTR("exclusive", INT, cumulative.exclusive)},
    {KN_ATTR("reverse", INT, cumulative.reverse)},
    {0},
};

#define CUMULATIVE(constant, onnx_name)                                                            \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(2, 2), .attrs = cumulative_attrs,      \
    .infer = infer_cumulative, .reference = reference_cumulative

const kn_op kn_op_cum_sum = {CUMULATIVE(CUM_SUM, "CumSum")};
const kn_op kn_op_cum_prod = {CUMULATIVE(CUM_PROD, "CumProd")};
