/* Operators that move elements without arithmetic. */
#include "ops/runs.h"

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
            kn_copy_bytes(next, (const char *)call->inputs[i].data + row * size, size);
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
    kn_copy_walk(call->outputs[0].data, &call->outputs[0].type, &call->inputs[0], 0, strides);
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

static kiln_status infer_expand(const kn_call *call) {
    kn_type shape;
    KN_TRY(kn_read_shape(call, 1, &shape));
    KN_REQUIRE(kn_broadcast(&call->inputs[0].type, &shape, &call->outputs[0].type), KILN_ERROR_TYPE,
               "%s cannot be expanded to %s", KN_INPUT_TEXT(call, 0),
               kn_type_text(&shape, call->symbols).text);
    return KILN_OK;
}

static kiln_status reference_expand(const kn_call *call) {
    /* The type can be static before the shape is known, so the rule may not have seen it. */
    kn_operand unused = {0};
    kn_call check = *call;
    check.outputs = &unused;
    KN_TRY(infer_expand(&check));
    int64_t strides[KN_MAX_RANK];
    kn_broadcast_strides(&call->inputs[0].type, &call->outputs[0].type, strides);
    kn_copy_walk(call->outputs[0].data, &call->outputs[0].type, &call->inputs[0], 0, strides);
    return KILN_OK;
}

const kn_op kn_op_expand = {
    .code = KN_OP_EXPAND,
    .name = "Expand",
    KN_ARITY(2, 2),
    .infer = infer_expand,
    .reference = reference_expand,
};

/* A product of two dimensions. One that is too large stays too large, and does not overflow. */
static int64_t times(int64_t a, int64_t b) {
    if (a == 1 || b == 1)
        return a == 1 ? b : a;
    if (a < 0 || b < 0)
        return KN_DIM_UNKNOWN;
    return b && a > KN_MAX_ELEMENTS / b ? KN_MAX_ELEMENTS + 1 : a * b;
}

static kiln_status infer_tile(const kn_call *call) {
    kn_type *y = &call->outputs[0].type, repeats;
    KN_TRY(kn_read_shape(call, 1, &repeats));
    *y = call->inputs[0].type;
    KN_REQUIRE(repeats.rank == y->rank, KILN_ERROR_TYPE,
               "`repeats` has %d values, which does not fit %s", repeats.rank,
               KN_INPUT_TEXT(call, 0));
    for (int axis = 0; axis < y->rank; axis++)
        y->dims[axis] = times(y->dims[axis], repeats.dims[axis]);
    return KILN_OK;
}

/* Writes the block of the axes from `axis` on once, and then repeats it. Returns its end. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the rank */
static char *tile(const kn_call *call, int axis, const char *source, char *target) {
    const kn_type *x = &call->inputs[0].type, *y = &call->outputs[0].type;
    size_t whole = bytes_from(y, axis), part = bytes_from(x, KN_MIN(axis + 1, x->rank));
    char *next = target;
    if (axis == x->rank || bytes_from(y, axis + 1) == part) {
        memcpy(target, source, bytes_from(x, axis));
        next += bytes_from(x, axis);
    } else {
        for (size_t i = 0; i < (size_t)x->dims[axis]; i++)
            next = tile(call, axis + 1, source + i * part, next);
    }
    for (size_t done = (size_t)(next - target); done < whole; done *= 2)
        memcpy(target + done, target, KN_MIN(done, whole - done));
    return target + whole;
}

static kiln_status reference_tile(const kn_call *call) {
    tile(call, 0, call->inputs[0].data, call->outputs[0].data);
    return KILN_OK;
}

const kn_op kn_op_tile = {
    .code = KN_OP_TILE,
    .name = "Tile",
    KN_ARITY(2, 2),
    .infer = infer_tile,
    .reference = reference_tile,
};

static kiln_status infer_depth_to_space(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    int64_t size = call->attrs->blocks.size;
    KN_REQUIRE(size > 0 && size <= INT16_MAX, KILN_ERROR_TYPE, "`blocksize` cannot be %" PRId64,
               size);
    KN_REQUIRE(x->rank == 4 && (x->dims[1] < 0 || x->dims[1] % (size * size) == 0), KILN_ERROR_TYPE,
               "the input must be [N,C,H,W] with C a multiple of %" PRId64 ", not %s", size * size,
               KN_INPUT_TEXT(call, 0));
    int64_t channels = x->dims[1] < 0 ? KN_DIM_UNKNOWN : x->dims[1] / (size * size);
    call->outputs[0].type = (kn_type){
        x->dtype, 4, {x->dims[0], channels, times(x->dims[2], size), times(x->dims[3], size)}};
    return KILN_OK;
}

static kiln_status reference_depth_to_space(const kn_call *call) {
    const int64_t *x = call->inputs[0].type.dims;
    int64_t size = call->attrs->blocks.size, channels = call->outputs[0].type.dims[1],
            plane = x[2] * x[3];
    bool depth_first = call->attrs->blocks.mode == KN_BLOCKS_DCR;
    int64_t channel = depth_first ? plane : size * size * plane,
            column = depth_first ? channels * plane : plane;
    kn_type shape = {call->inputs[0].type.dtype, 6, {x[0], channels, x[2], size, x[3], size}};
    int64_t strides[] = {x[1] * plane, channel, x[3], size * column, 1, column};
    kn_copy_walk(call->outputs[0].data, &shape, &call->inputs[0], 0, strides);
    return KILN_OK;
}

static const char *const block_modes[] = {"DCR", "CRD", NULL};

const kn_op kn_op_depth_to_space = {
    .code = KN_OP_DEPTH_TO_SPACE,
    .name = "DepthToSpace",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS({KN_ATTR("blocksize", INT, blocks.size), .required = true},
                      {KN_ATTR("mode", CHOICE, blocks.mode), .choices = block_modes}),
    .infer = infer_depth_to_space,
    .reference = reference_depth_to_space,
};
