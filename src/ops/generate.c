/* Operators that make a tensor from a few numbers. */
#include <math.h>

#include "ops/runs.h"

static kiln_status infer_constant_of_shape(const kn_call *call) {
    KN_TRY(kn_read_shape(call, 0, &call->outputs[0].type));
    call->outputs[0].type.dtype = call->attrs->value.dtype;
    KN_REQUIRE(kiln_dtype_size(call->attrs->value.dtype), KILN_ERROR_TYPE,
               "`value` has no element type");
    return KILN_OK;
}

static kiln_status reference_constant_of_shape(const kn_call *call) {
    const kn_operand *y = &call->outputs[0];
    kn_copy_run(y->data, &call->attrs->value.bits, 0, (int64_t)kn_type_count(&y->type),
                kiln_dtype_size(y->type.dtype));
    return KILN_OK;
}

const kn_op kn_op_constant_of_shape = {
    .code = KN_OP_CONSTANT_OF_SHAPE,
    .name = "ConstantOfShape",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS({KN_ATTR("value", SCALAR, value)}),
    .defaults.value = {KILN_FLOAT32},
    .infer = infer_constant_of_shape,
    .reference = reference_constant_of_shape,
};

static kiln_status count_ints(const kn_call *call, int64_t *count) {
    int64_t start, limit, delta;
    bool known = kn_known_int(&call->inputs[2], 0, &delta);
    KN_REQUIRE(delta != 0, KILN_ERROR_TYPE, "`delta` cannot be 0");
    known &= kn_known_int(&call->inputs[0], 0, &start);
    if (!kn_known_int(&call->inputs[1], 0, &limit) || !known) {
        *count = known && start == 0 && delta == 1 ? limit : KN_DIM_UNKNOWN;
        return KILN_OK;
    }
    int64_t low = delta > 0 ? start : limit, high = delta > 0 ? limit : start;
    uint64_t step = delta > 0 ? (uint64_t)delta : 0 - (uint64_t)delta;
    uint64_t steps = high > low ? ((uint64_t)high - (uint64_t)low - 1) / step + 1 : 0;
    *count = (int64_t)KN_MIN(steps, (uint64_t)KN_MAX_ELEMENTS + 1);
    return KILN_OK;
}

static kiln_status count_reals(const kn_call *call, int64_t *count) {
    const kn_operand *inputs = call->inputs;
    if (!inputs[0].data || !inputs[1].data || !inputs[2].data)
        return KILN_OK;
    double span = kn_operand_real(&inputs[1], 0) - kn_operand_real(&inputs[0], 0);
    double delta = kn_operand_real(&inputs[2], 0);
    KN_REQUIRE(delta != 0, KILN_ERROR_TYPE, "`delta` cannot be 0");
    /* A last bit can decide the length, so this rounds where ONNX Runtime does. */
    if (inputs[0].type.dtype == KILN_FLOAT32)
        span = (float)span;
    double steps = ceil(span / delta);
    KN_REQUIRE(!isnan(steps), KILN_ERROR_TYPE, "its length is not a number");
    *count = (int64_t)fmin(fmax(steps, 0), (double)(KN_MAX_ELEMENTS + 1));
    return KILN_OK;
}

static kiln_status infer_range(const kn_call *call) {
    KN_TRY(kn_require_numbers(call));
    KN_TRY(kn_require_same_dtype(call));
    KN_TRY(kn_infer_unknown_dims(call, 1));
    for (int i = 0; i < 3; i++)
        KN_TRY(kn_require_one_element(call, i));
    kn_type *y = &call->outputs[0].type;
    return kn_dtype_is_float(y->dtype) ? count_reals(call, y->dims) : count_ints(call, y->dims);
}

static kiln_status reference_range(const kn_call *call) {
    const kn_operand *start = &call->inputs[0], *delta = &call->inputs[2], *y = &call->outputs[0];
    for (int64_t i = 0; i < y->type.dims[0]; i++) {
        if (kn_dtype_is_float(y->type.dtype)) {
            kn_operand_set(y, (size_t)i,
                           kn_operand_real(start, 0) + (double)i * kn_operand_real(delta, 0));
        } else {
            uint64_t value = (uint64_t)kn_operand_int(start, 0) +
                             (uint64_t)i * (uint64_t)kn_operand_int(delta, 0);
            kn_store_int_run(y, i, 1, &(int64_t){(int64_t)value});
        }
    }
    return KILN_OK;
}

const kn_op kn_op_range = {
    .code = KN_OP_RANGE,
    .name = "Range",
    KN_ARITY(3, 3),
    .infer = infer_range,
    .reference = reference_range,
};
