/* Reading and writing at places that a tensor of indices names. A negative index counts from the
 * end. */
#include "ops/binary.h"
#include "ops/runs.h"

/* The `position`th of the call's indices, as a place along `axis` of its first input. */
static inline kiln_status read_index(const kn_call *call, int64_t position, int axis,
                                     int64_t *index) {
    int64_t limit = call->inputs[0].type.dims[axis];
    int64_t value = kn_operand_int(&call->inputs[1], (size_t)position);
    KN_REQUIRE(value >= -limit && value < limit, KILN_ERROR_TYPE,
               "index %" PRId64 " is out of range for axis %d of %s", value, axis,
               KN_INPUT_TEXT(call, 0));
    *index = value < 0 ? value + limit : value;
    return KILN_OK;
}

static kiln_status infer_gather(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type, *indices = &call->inputs[1].type;
    KN_TRY(kn_require_indices(call, 1));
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
    const kn_operand *x = &call->inputs[0];
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->axis, x->type.rank, &axis));
    kn_lines lines = kn_lines_along(&x->type, axis);
    int64_t size = lines.inner * (int64_t)kiln_dtype_size(x->type.dtype);
    int64_t count = (int64_t)kn_type_count(&call->inputs[1].type), index;
    char *next = call->outputs[0].data;
    for (int64_t row = 0; row < lines.outer; row++) {
        for (int64_t i = 0; i < count; i++, next += size) {
            KN_TRY(read_index(call, i, axis, &index));
            kn_copy_bytes(next, (const char *)x->data + (row * lines.length + index) * size,
                          (size_t)size);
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

static bool is_scatter(const kn_call *call) {
    return call->input_count == 3;
}

/* Carries `count` elements between their `place` in the first input's shape and their `position` in
 * the gathered result, or in the updates. */
static void transfer(const kn_call *call, int64_t place, int64_t position, int64_t count,
                     int64_t size) {
    static const kn_op_code codes[] = {[KN_SCATTER_ADD] = KN_OP_ADD,
                                       [KN_SCATTER_MUL] = KN_OP_MUL,
                                       [KN_SCATTER_MAX] = KN_OP_MAX,
                                       [KN_SCATTER_MIN] = KN_OP_MIN};
    const kn_operand *y = &call->outputs[0];
    if (!is_scatter(call)) {
        kn_copy_bytes((char *)y->data + position * size,
                      (const char *)call->inputs[0].data + place * size, (size_t)(count * size));
        return;
    }
    const kn_operand *updates = &call->inputs[2];
    int64_t reduction = call->attrs->scatter.reduction;
    if (reduction == KN_SCATTER_NONE) {
        kn_copy_bytes((char *)y->data + place * size, (const char *)updates->data + position * size,
                      (size_t)(count * size));
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        size_t to = (size_t)(place + i), from = (size_t)(position + i);
        if (kn_dtype_is_float(y->type.dtype)) {
            double value = kn_operand_real(y, to);
            kn_combine_reals(codes[reduction], &value, &(double){kn_operand_real(updates, from)},
                             1);
            kn_operand_set(y, to, value);
        } else {
            int64_t value = kn_operand_int(y, to);
            kn_combine_ints(codes[reduction], y->type.dtype, &value,
                            &(int64_t){kn_operand_int(updates, from)}, 1);
            kn_store_int_run(y, (int64_t)to, 1, &value);
        }
    }
}

/* A scatter's updates have the type that the same indices would gather. */
static kiln_status infer_scatter(const kn_call *call) {
    const kn_type *updates = &call->inputs[2].type, *gathered = &call->outputs[0].type;
    bool fits = updates->dtype == gathered->dtype && updates->rank == gathered->rank;
    for (int axis = 0; fits && axis < updates->rank; axis++)
        fits = kn_dim_merge(updates->dims[axis], gathered->dims[axis], &(int64_t){0});
    KN_REQUIRE(fits, KILN_ERROR_TYPE, "the updates must be %s, not %s",
               kn_type_text(gathered, call->symbols).text, KN_INPUT_TEXT(call, 2));
    call->outputs[0].type = call->inputs[0].type;
    return KILN_OK;
}

static void start_scatter(const kn_call *call) {
    if (is_scatter(call))
        memcpy(call->outputs[0].data, call->inputs[0].data, kn_type_bytes(&call->inputs[0].type));
}

static kiln_status element_axis(const kn_call *call, int *axis) {
    return kn_resolve_axis(is_scatter(call) ? call->attrs->scatter.axis : call->attrs->axis,
                           call->inputs[0].type.rank, axis);
}

static kiln_status infer_elements(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type, *indices = &call->inputs[1].type;
    int axis;
    KN_TRY(kn_require_indices(call, 1));
    KN_TRY(element_axis(call, &axis));
    bool fits = indices->rank == x->rank;
    for (int i = 0; fits && i < x->rank; i++)
        fits = i == axis || x->dims[i] < 0 || indices->dims[i] <= x->dims[i];
    KN_REQUIRE(fits, KILN_ERROR_TYPE, "the indices %s do not fit %s", KN_INPUT_TEXT(call, 1),
               KN_INPUT_TEXT(call, 0));
    call->outputs[0].type = *indices;
    call->outputs[0].type.dtype = x->dtype;
    return is_scatter(call) ? infer_scatter(call) : KILN_OK;
}

static kiln_status reference_elements(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    int axis;
    KN_TRY(element_axis(call, &axis));
    int64_t strides[KN_MAX_RANK], size = (int64_t)kiln_dtype_size(x->dtype), index;
    kn_dense_strides(x, strides);
    int64_t along = kn_type_span(x, axis + 1, x->rank);
    strides[axis] = 0;
    start_scatter(call);
    for (kn_walk w = kn_walk_strided(&call->inputs[1].type, strides, INT64_MAX);
         kn_walk_next(&w);) {
        for (int64_t i = 0; i < w.length; i++) {
            KN_TRY(read_index(call, w.position + i, axis, &index));
            transfer(call, w.offset[0] + i * w.step[0] + index * along, w.position + i, 1, size);
        }
    }
    return KILN_OK;
}

static const char *const reductions[] = {"none", "add", "mul", "max", "min", NULL};

const kn_op kn_op_gather_elements = {
    .code = KN_OP_GATHER_ELEMENTS,
    .name = "GatherElements",
    KN_ARITY(2, 2),
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, axis)}),
    .infer = infer_elements,
    .reference = reference_elements,
};

const kn_op kn_op_scatter_elements = {
    .code = KN_OP_SCATTER_ELEMENTS,
    .name = "ScatterElements",
    KN_ARITY(3, 3),
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, scatter.axis)},
                      {KN_ATTR("reduction", CHOICE, scatter.reduction), .choices = reductions}),
    .infer = infer_elements,
    .reference = reference_elements,
};

static int64_t batch_dims(const kn_call *call) {
    return is_scatter(call) ? 0 : call->attrs->batch_dims;
}

static kiln_status infer_tuples(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type, *indices = &call->inputs[1].type;
    int64_t batch = batch_dims(call);
    KN_TRY(kn_require_indices(call, 1));
    KN_REQUIRE(batch >= 0 && batch < KN_MIN(x->rank, indices->rank), KILN_ERROR_TYPE,
               "the indices %s do not fit %s with %" PRId64 " batch dimensions",
               KN_INPUT_TEXT(call, 1), KN_INPUT_TEXT(call, 0), batch);
    int64_t depth = indices->dims[indices->rank - 1];
    KN_REQUIRE(depth >= 0, KILN_ERROR_UNSUPPORTED,
               "the last dimension of the indices %s must be fixed", KN_INPUT_TEXT(call, 1));
    KN_REQUIRE(batch + depth <= x->rank, KILN_ERROR_TYPE,
               "the indices %s name more axes than %s has", KN_INPUT_TEXT(call, 1),
               KN_INPUT_TEXT(call, 0));
    int rest = (int)(batch + depth);
    KN_TRY(kn_infer_unknown_dims(call, indices->rank - 1 + x->rank - rest));
    int64_t *next = call->outputs[0].type.dims;
    for (int i = 0; i < indices->rank - 1; i++, next++) {
        *next = indices->dims[i];
        KN_REQUIRE(i >= batch || kn_dim_merge(*next, x->dims[i], next), KILN_ERROR_TYPE,
                   "the batch dimensions of %s and %s differ", KN_INPUT_TEXT(call, 0),
                   KN_INPUT_TEXT(call, 1));
    }
    for (int i = rest; i < x->rank; i++)
        *next++ = x->dims[i];
    return is_scatter(call) ? infer_scatter(call) : KILN_OK;
}

static kiln_status reference_tuples(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type, *indices = &call->inputs[1].type;
    int batch = (int)batch_dims(call), depth = (int)indices->dims[indices->rank - 1];
    int64_t tuples = kn_type_span(indices, 0, indices->rank - 1);
    int64_t in_batch = kn_type_span(indices, batch, indices->rank - 1);
    int64_t block = kn_type_span(x, batch + depth, x->rank),
            size = (int64_t)kiln_dtype_size(x->dtype);
    start_scatter(call);
    for (int64_t tuple = 0; tuple < tuples; tuple++) {
        int64_t place = batch ? tuple / in_batch : 0, index;
        for (int i = 0; i < depth; i++) {
            KN_TRY(read_index(call, tuple * depth + i, batch + i, &index));
            place = place * x->dims[batch + i] + index;
        }
        transfer(call, place * block, tuple * block, block, size);
    }
    return KILN_OK;
}

const kn_op kn_op_gather_nd = {
    .code = KN_OP_GATHER_ND,
    .name = "GatherND",
    KN_ARITY(2, 2),
    .attrs = KN_ATTRS({KN_ATTR("batch_dims", INT, batch_dims)}),
    .infer = infer_tuples,
    .reference = reference_tuples,
};

const kn_op kn_op_scatter_nd = {
    .code = KN_OP_SCATTER_ND,
    .name = "ScatterND",
    KN_ARITY(3, 3),
    .attrs = KN_ATTRS({KN_ATTR("reduction", CHOICE, scatter.reduction), .choices = reductions}),
    .infer = infer_tuples,
    .reference = reference_tuples,
};
