/* Operators that read or change a value's type. */
#include "ops/runs.h"

static kiln_status infer_cast(const kn_call *call) {
    int64_t to = call->attrs->to;
    KN_REQUIRE(to > 0 && to <= INT16_MAX && kiln_dtype_size((kiln_dtype)to), KILN_ERROR_UNSUPPORTED,
               "element type %" PRId64 " is not supported", to);
    call->outputs[0].type = call->inputs[0].type;
    call->outputs[0].type.dtype = (kiln_dtype)to;
    return KILN_OK;
}

static kiln_status reference_cast(const kn_call *call) {
    const kn_operand *x = &call->inputs[0], *y = &call->outputs[0];
    if (x->type.dtype == y->type.dtype) {
        memcpy(y->data, x->data, kn_type_bytes(&y->type));
        return KILN_OK;
    }
    bool real = kn_dtype_is_float(x->type.dtype) || kn_dtype_is_float(y->type.dtype);
    for (kn_walk w = kn_walk_inputs(call); kn_walk_next(&w);) {
        if (real) {
            double run[KN_RUN];
            kn_load_real_run(x, w.position, 1, w.length, run);
            kn_store_real_run(y, w.position, w.length, run);
        } else {
            int64_t run[KN_RUN];
            kn_load_int_run(x, w.position, 1, w.length, run);
            kn_store_int_run(y, w.position, w.length, run);
        }
    }
    return KILN_OK;
}

const kn_op kn_op_cast = {
    .code = KN_OP_CAST,
    .name = "Cast",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS({KN_ATTR("to", INT, to), .required = true}),
    .infer = infer_cast,
    .reference = reference_cast,
};

static kiln_status infer_bit_cast(const kn_call *call) {
    KN_TRY(infer_cast(call));
    kiln_dtype to = call->outputs[0].type.dtype;
    KN_REQUIRE(kiln_dtype_size(to) == kiln_dtype_size(call->inputs[0].type.dtype), KILN_ERROR_TYPE,
               "the elements of %s do not have the size of %s", KN_INPUT_TEXT(call, 0),
               kiln_dtype_name(to));
    return KILN_OK;
}

static kiln_status reference_bit_cast(const kn_call *call) {
    memcpy(call->outputs[0].data, call->inputs[0].data, kn_type_bytes(&call->outputs[0].type));
    return KILN_OK;
}

const kn_op kn_op_bit_cast = {
    .code = KN_OP_BIT_CAST,
    .name = "BitCast",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS({KN_ATTR("to", INT, to), .required = true}),
    .infer = infer_bit_cast,
    .reference = reference_bit_cast,
};

static int64_t clamp_axis(int64_t axis, int rank) {
    return axis < 0 ? KN_MAX(axis + rank, 0) : KN_MIN(axis, rank);
}

static kiln_status infer_shape(const kn_call *call) {
    int rank = call->inputs[0].type.rank;
    int64_t count =
        clamp_axis(call->attrs->shape.end, rank) - clamp_axis(call->attrs->shape.start, rank);
    call->outputs[0].type = (kn_type){KILN_INT64, 1, {KN_MAX(count, 0)}};
    return KILN_OK;
}

static kiln_status reference_shape(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    kn_convert(KILN_INT64, x->dims + clamp_axis(call->attrs->shape.start, x->rank), KILN_INT64,
               call->outputs[0].data, kn_type_count(&call->outputs[0].type));
    return KILN_OK;
}

const kn_op kn_op_shape = {
    .code = KN_OP_SHAPE,
    .name = "Shape",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS({KN_ATTR("start", INT, shape.start)}, {KN_ATTR("end", INT, shape.end)}),
    .defaults.shape.end = INT64_MAX,
    .infer = infer_shape,
    .reference = reference_shape,
    .reads_types_only = true,
};
