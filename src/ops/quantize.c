/* Between real numbers and scaled integers. */
#include "ops/quantize.h"

#include <math.h>

#include "ops/rules.h"

enum { X, SCALE, ZERO };

static int64_t count_of(const kn_type *type) {
    return kn_type_span(type, 0, type->rank);
}

kiln_status kn_require_quantized(const kn_call *call, int input, int zero, int64_t count) {
    kiln_dtype dtype = call->inputs[input].type.dtype;
    KN_REQUIRE(dtype == KILN_INT8 || dtype == KILN_UINT8, KILN_ERROR_TYPE,
               "input %d must be int8 or uint8, not %s", input, KN_INPUT_TEXT(call, input));
    if (!kn_call_has(call, zero))
        return KILN_OK;
    int64_t given = count_of(&call->inputs[zero].type), merged;
    KN_REQUIRE(call->inputs[zero].type.dtype == dtype &&
                   (given == 1 || call->inputs[zero].type.rank == 1) &&
                   (given == 1 || kn_dim_merge(given, count, &merged)),
               KILN_ERROR_TYPE, "the zero point %s does not fit %s", KN_INPUT_TEXT(call, zero),
               KN_INPUT_TEXT(call, input));
    return KILN_OK;
}

double kn_zero_point(const kn_call *call, int zero, int64_t index) {
    if (!kn_call_has(call, zero))
        return 0;
    return kn_operand_real(&call->inputs[zero],
                           count_of(&call->inputs[zero].type) == 1 ? 0 : index);
}

/* One scale serves the whole tensor, or each index of an axis, or each block along it. */
static kiln_status check_scale(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type, *scale = &call->inputs[SCALE].type;
    int64_t block = call->attrs->quantize.block_size, merged;
    KN_REQUIRE(kn_dtype_is_float(scale->dtype), KILN_ERROR_UNSUPPORTED,
               "the scale must be floating-point, not %s", KN_INPUT_TEXT(call, SCALE));
    KN_REQUIRE(block >= 0, KILN_ERROR_TYPE, "`block_size` is negative");
    KN_REQUIRE(!kn_call_has(call, ZERO) ||
                   kn_dim_merge(count_of(&call->inputs[ZERO].type), count_of(scale), &merged),
               KILN_ERROR_TYPE, "the zero point %s and the scale %s differ in size",
               KN_INPUT_TEXT(call, ZERO), KN_INPUT_TEXT(call, SCALE));
    if (count_of(scale) == 1)
        return KILN_OK;
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->quantize.axis, x->rank, &axis));
    kn_type wanted = {scale->dtype, 1, {x->dims[axis]}};
    if (block) {
        wanted = *x;
        wanted.dims[axis] = x->dims[axis] < 0 ? KN_DIM_UNKNOWN : kn_ceil_div(x->dims[axis], block);
    }
    bool fits = scale->rank == wanted.rank;
    for (int i = 0; fits && i < wanted.rank; i++)
        fits = kn_dim_merge(scale->dims[i], wanted.dims[i], &merged);
    KN_REQUIRE(fits, KILN_ERROR_TYPE, "the scale %s does not fit axis %d of %s",
               KN_INPUT_TEXT(call, SCALE), axis, KN_INPUT_TEXT(call, X));
    return KILN_OK;
}

static bool is_narrow_integer(int64_t dtype) {
    return dtype == KILN_INT8 || dtype == KILN_UINT8 || dtype == KILN_INT16 || dtype == KILN_UINT16;
}

static kiln_status infer_quantize(const kn_call *call) {
    kiln_dtype from = call->inputs[X].type.dtype;
    int64_t asked = call->attrs->quantize.output_dtype;
    int64_t to = kn_call_has(call, ZERO) ? call->inputs[ZERO].type.dtype
                 : asked                 ? asked
                                         : KILN_UINT8;
    KN_REQUIRE(kn_dtype_is_float(from) || from == KILN_INT32, KILN_ERROR_TYPE,
               "%s cannot be quantised", KN_INPUT_TEXT(call, X));
    KN_REQUIRE(!asked || asked == to, KILN_ERROR_TYPE,
               "`output_dtype` is not the type of the zero point");
    KN_REQUIRE(is_narrow_integer(to), KILN_ERROR_UNSUPPORTED,
               "only integers of 8 or 16 bits are supported as the quantised type");
    call->outputs[0].type = call->inputs[X].type;
    call->outputs[0].type.dtype = (kiln_dtype)to;
    return check_scale(call);
}

static kiln_status infer_dequantize(const kn_call *call) {
    kiln_dtype from = call->inputs[X].type.dtype;
    KN_REQUIRE(is_narrow_integer(from) || from == KILN_INT32, KILN_ERROR_TYPE,
               "%s is not quantised", KN_INPUT_TEXT(call, X));
    KN_REQUIRE(!kn_call_has(call, ZERO) || call->inputs[ZERO].type.dtype == from, KILN_ERROR_TYPE,
               "the zero point %s does not fit %s", KN_INPUT_TEXT(call, ZERO),
               KN_INPUT_TEXT(call, X));
    call->outputs[0].type = call->inputs[X].type;
    call->outputs[0].type.dtype = call->inputs[SCALE].type.dtype;
    return check_scale(call);
}

/* A run of elements under one scale. */
static void convert_run(const kn_call *call, int64_t first, int64_t count, int64_t parameter) {
    const kn_operand *x = &call->inputs[X], *y = &call->outputs[0];
    double scale = kn_operand_real(&call->inputs[SCALE], parameter);
    double zero = kn_zero_point(call, ZERO, parameter);
    if (call->op->code == KN_OP_DEQUANTIZE_LINEAR) {
        for (int64_t i = first; i < first + count; i++)
            kn_operand_set(y, i, (kn_operand_real(x, i) - zero) * scale);
        return;
    }
    /* The quotient is rounded to the scale's type first, which decides the ties. */
    double rounded;
    kn_operand quotient = {{call->inputs[SCALE].type.dtype}, &rounded};
    for (int64_t i = first; i < first + count; i++) {
        double value = kn_operand_real(x, i) / scale;
        if (quotient.type.dtype == KILN_FLOAT32) {
            value = (float)value;
        } else {
            kn_operand_set(&quotient, 0, value);
            value = kn_operand_real(&quotient, 0);
        }
        kn_operand_set(y, i, rint(value) + zero);
    }
}

static kiln_status reference_convert(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type, *scale = &call->inputs[SCALE].type;
    if (count_of(scale) == 1) {
        convert_run(call, 0, count_of(x), 0);
        return KILN_OK;
    }
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->quantize.axis, x->rank, &axis));
    int64_t inner = kn_type_span(x, axis + 1, x->rank), size = x->dims[axis];
    int64_t block = call->attrs->quantize.block_size;
    for (int64_t line = 0, lines = kn_type_span(x, 0, axis + 1); line < lines; line++) {
        if (!block) {
            convert_run(call, line * inner, inner, line % size);
            continue;
        }
        int64_t scales = (line / size * scale->dims[axis] + line % size / block) * inner;
        for (int64_t i = 0; i < inner; i++)
            convert_run(call, line * inner + i, 1, scales + i);
    }
    return KILN_OK;
}

const kn_op kn_op_quantize_linear = {
    .code = KN_OP_QUANTIZE_LINEAR,
    .name = "QuantizeLinear",
    KN_ARITY(2, 3),
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, quantize.axis)},
                      {KN_ATTR("block_size", INT, quantize.block_size)},
                      {KN_ATTR("output_dtype", INT, quantize.output_dtype)}),
    .defaults.quantize.axis = 1,
    .infer = infer_quantize,
    .reference = reference_convert,
};

const kn_op kn_op_dequantize_linear = {
    .code = KN_OP_DEQUANTIZE_LINEAR,
    .name = "DequantizeLinear",
    KN_ARITY(2, 3),
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, quantize.axis)},
                      {KN_ATTR("block_size", INT, quantize.block_size)}),
    .defaults.quantize.axis = 1,
    .infer = infer_dequantize,
    .reference = reference_convert,
};
