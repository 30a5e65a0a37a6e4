/* Operators that move elements without arithmetic. */
#include <string.h>

#include "ops/rules.h"

/* The bytes of the dimensions from `axis` on. */
static size_t bytes_from(const kn_type *type, int axis) {
    return (size_t)kn_type_span(type, axis, type->rank) * kiln_dtype_size(type->dtype);
}

static kiln_status infer_concat(const kn_call *call) {
    kn_type *y = &call->outputs[0].type;
    *y = call->inputs[0].type;
    int axis;
    KN_TRY(kn_require_same_dtype(call));
    KN_TRY(kn_resolve_axis(call->attrs->axis, y->rank, &axis));
    for (int i = 1; i < call->input_count; i++) {
        const kn_type *x = &call->inputs[i].type;
        bool fits = x->rank == y->rank;
        for (int other = 0; fits && other < y->rank; other++)
            fits = other == axis || kn_dim_merge(y->dims[other], x->dims[other], &y->dims[other]);
        KN_REQUIRE(fits, KILN_ERROR_TYPE, "%s and %s cannot be joined along axis %d",
                   KN_INPUT_TEXT(call, 0), KN_INPUT_TEXT(call, i), axis);
        bool fixed = y->dims[axis] >= 0 && x->dims[axis] >= 0;
        y->dims[axis] = fixed ? y->dims[axis] + x->dims[axis] : KN_DIM_UNKNOWN;
        KN_TRY(kn_type_check_size(y));
    }
    return KILN_OK;
}

static kiln_status reference_concat(const kn_call *call) {
    const kn_type *type = &call->outputs[0].type;
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->axis, type->rank, &axis));
    char *next = call->outputs[0].data;
    for (size_t row = 0, rows = (size_t)kn_type_span(type, 0, axis); row < rows; row++) {
        for (int i = 0; i < call->input_count; i++) {
            size_t size = bytes_from(&call->inputs[i].type, axis);
            memcpy(next, (const char *)call->inputs[i].data + row * size, size);
            next += size;
        }
    }
    return KILN_OK;
}

const kn_op kn_op_concat = {
    .code = KN_OP_CONCAT,
    .name = "Concat",
    KN_ARITY(1, KN_VARIADIC),
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, axis), .required = true}),
    .infer = infer_concat,
    .reference = reference_concat,
};

/* The input axis that becomes `axis`. */
static int source_axis(const kn_call *call, int axis) {
    const kn_ints *perm = &call->attrs->perm;
    int rank = call->inputs[0].type.rank;
    return perm->count ? (int)(perm->at[axis] + rank) % rank : rank - 1 - axis;
}

static kiln_status infer_transpose(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    const kn_ints *perm = &call->attrs->perm;
    KN_REQUIRE(perm->count == 0 || perm->count == x->rank, KILN_ERROR_TYPE,
               "`perm` has %d values, which does not fit %s", perm->count, KN_INPUT_TEXT(call, 0));
    unsigned mask;
    KN_TRY(kn_axis_mask(perm, x->rank, &mask));
    call->outputs[0].type = *x;
    for (int axis = 0; axis < x->rank; axis++)
        call->outputs[0].type.dims[axis] = x->dims[source_axis(call, axis)];
    return KILN_OK;
}

static kiln_status reference_transpose(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    int64_t strides[KN_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        strides[axis] = kn_type_span(x, source_axis(call, axis) + 1, x->rank);
    kn_copy_strided(&call->outputs[0].type, call->inputs[0].data, strides, call->outputs[0].data);
    return KILN_OK;
}

const kn_op kn_op_transpose = {
    .code = KN_OP_TRANSPOSE,
    .name = "Transpose",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS({KN_ATTR("perm", INTS, perm)}),
    .infer = infer_transpose,
    .reference = reference_transpose,
};

static kiln_status infer_gather(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type, *indices = &call->inputs[1].type;
    KN_REQUIRE(indices->dtype == KILN_INT32 || indices->dtype == KILN_INT64, KILN_ERROR_TYPE,
               "the indices must be int32 or int64, not %s", KN_INPUT_TEXT(call, 1));
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->axis, x->rank, &axis));
    KN_TRY(kn_infer_unknown_dims(call, x->rank - 1 + indices->rank));
    int64_t *next = call->outputs[0].type.dims;
    for (int i = 0; i < x->rank; i++) {
        if (i != axis)
            *next++ = x->dims[i];
        for (int j = 0; i == axis && j < indices->rank; j++)
            *next++ = indices->dims[j];
    }
    return KILN_OK;
}

static kiln_status reference_gather(const kn_call *call) {
    const kn_operand *x = &call->inputs[0], *indices = &call->inputs[1];
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->axis, x->type.rank, &axis));
    int64_t limit = x->type.dims[axis];
    size_t size = bytes_from(&x->type, axis + 1), count = kn_type_count(&indices->type);
    char *next = call->outputs[0].data;
    for (int64_t row = 0, rows = kn_type_span(&x->type, 0, axis); row < rows; row++) {
        for (size_t i = 0; i < count; i++, next += size) {
            int64_t index = kn_load_int(indices->type.dtype, indices->data, i);
            KN_REQUIRE(index >= -limit && index < limit, KILN_ERROR_TYPE,
                       "index %" PRId64 " is out of range for axis %d of %s", index, axis,
                       KN_INPUT_TEXT(call, 0));
            size_t slice = (size_t)(row * limit + (index < 0 ? index + limit : index));
            memcpy(next, (const char *)x->data + slice * size, size);
        }
    }
    return KILN_OK;
}

const kn_op kn_op_gather = {
    .code = KN_OP_GATHER,
    .name = "Gather",
    KN_ARITY(2, 2),
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, axis)}),
    .infer = infer_gather,
    .reference = reference_gather,
};
