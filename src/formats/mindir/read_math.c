/* Arithmetic, comparisons and reductions, on tensors and on Python's numbers. */
#include <math.h>

#include "formats/mindir/reading.h"

static int category(kiln_dtype dtype) {
    return dtype == KILN_BOOL ? 0 : kn_dtype_is_float(dtype) ? 2 : 1;
}

/* The compiler has already cast most operands. Between the rest, floats beat integers, and then the
 * wider type wins. */
void kn_ms_promote(kn_builder *b, kn_value **x, kn_value **y) {
    kiln_dtype left = (*x)->type.dtype, right = (*y)->type.dtype;
    bool is_left = category(left) != category(right)
                       ? category(left) > category(right)
                       : kiln_dtype_size(left) >= kiln_dtype_size(right);
    *x = kn_build_cast(b, *x, is_left ? left : right);
    *y = kn_build_cast(b, *y, is_left ? left : right);
}

static kn_value *as_real(kn_builder *b, kn_value *x) {
    return kn_dtype_is_float(x->type.dtype) ? x : kn_build_cast(b, x, KILN_FLOAT32);
}

/* A Python number takes the type of a tensor of its own category or a higher one. */
static kn_value *as_number_for(kn_builder *b, kn_value *number, const kn_value *x) {
    if (category(number->type.dtype) <= category(x->type.dtype))
        return kn_build_cast(b, number, x->type.dtype);
    return kn_dtype_is_float(number->type.dtype) ? kn_build_cast(b, number, KILN_FLOAT32) : number;
}

/* A row's second operand is `y` if it is of the same kind as the first, and else `number`. */
static void operands(kn_ms_call *call, kn_value **x, kn_value **y) {
    *x = kn_ms_tensor(call, "x");
    *y = kn_ms_optional(call, "number");
    *y = *y ? as_number_for(&call->b, *y, *x) : kn_ms_tensor(call, "y");
    kn_ms_promote(&call->b, x, y);
}

kn_value *kn_ms_unary(kn_ms_call *call) {
    return KN_BUILD(&call->b, call->row->op, NULL, kn_ms_tensor(call, "x"));
}

static kn_value *real_unary(kn_ms_call *call) {
    return KN_BUILD(&call->b, call->row->op, NULL, as_real(&call->b, kn_ms_tensor(call, "x")));
}

static kn_value *binary(kn_ms_call *call) {
    kn_value *x, *y;
    operands(call, &x, &y);
    double alpha = kn_ms_real(call, "alpha", 1);
    if (alpha != 1)
        y = kn_build_with(&call->b, &kn_op_mul, y, alpha);
    return KN_BUILD(&call->b, call->row->op, NULL, x, y);
}

static kn_value *logical(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_build_cast(b, kn_ms_tensor(call, "x"), KILN_BOOL);
    if (call->row->op == &kn_op_not)
        return KN_APPLY(b, not, x);
    return KN_BUILD(b, call->row->op, NULL, x,
                    kn_build_cast(b, kn_ms_tensor(call, "y"), KILN_BOOL));
}

static kn_value *not_equal(kn_ms_call *call) {
    return KN_APPLY(&call->b, not, binary(call));
}

static kn_value *true_divide(kn_ms_call *call) {
    kn_value *x, *y;
    operands(call, &x, &y);
    return KN_APPLY(&call->b, div, as_real(&call->b, x), as_real(&call->b, y));
}

/* Div divides integers as the file's declared type says, which changed between releases. */
static kn_value *divide(kn_ms_call *call) {
    kn_ms_reader *reader = call->reader;
    kn_mindir_value *type;
    bool is_real = call->node->declared.size &&
                   kn_ms_keep(call, kn_mindir_parse_value(reader->model.file, call->node->declared,
                                                          &reader->arena, &type)) &&
                   kn_dtype_is_float(kn_mindir_declared_type(type).dtype);
    return is_real ? true_divide(call) : binary(call);
}

static kn_value *toward_zero(kn_builder *b, kn_value *x) {
    if (!kn_dtype_is_float(x->type.dtype))
        return x;
    return KN_APPLY(b, mul, KN_APPLY(b, sign, x), KN_APPLY(b, floor, KN_APPLY(b, abs, x)));
}

static kn_value *truncate_divide(kn_ms_call *call) {
    return toward_zero(&call->b, binary(call));
}

static kn_value *truncate_real(kn_ms_call *call) {
    return toward_zero(&call->b, kn_ms_tensor(call, "x"));
}

static kn_value *floor_quotient(kn_builder *b, kn_value *x, kn_value *y) {
    if (kn_dtype_is_float(x->type.dtype))
        return KN_APPLY(b, floor, KN_APPLY(b, div, x, y));
    kn_value *multiple = KN_APPLY(b, sub, x, KN_APPLY(b, mod, x, y));
    return KN_APPLY(b, div, multiple, y);
}

static kn_value *floor_divide(kn_ms_call *call) {
    kn_value *x, *y;
    operands(call, &x, &y);
    return floor_quotient(&call->b, x, y);
}

static kn_value *floor_modulo(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x, *y;
    operands(call, &x, &y);
    if (!kn_dtype_is_float(x->type.dtype))
        return KN_APPLY(b, mod, x, y);
    return KN_APPLY(b, sub, x, KN_APPLY(b, mul, floor_quotient(b, x, y), y));
}

static kn_value *truncate_modulo(kn_ms_call *call) {
    kn_value *x, *y;
    operands(call, &x, &y);
    return KN_BUILD(&call->b, &kn_op_mod, &(kn_attrs){.fmod = 1}, x, y);
}

static kn_value *square(kn_ms_call *call) {
    kn_value *x = call->row->op ? binary(call) : kn_ms_tensor(call, "x");
    return KN_APPLY(&call->b, mul, x, x);
}

static kn_value *reciprocal_root(kn_ms_call *call) {
    return KN_APPLY(&call->b, reciprocal, real_unary(call));
}

static kn_value *log_of_one_more(kn_ms_call *call) {
    kn_builder *b = &call->b;
    return KN_APPLY(b, log, kn_build_with(b, &kn_op_add, kn_ms_tensor(call, "x"), 1));
}

static kn_value *one_less(kn_ms_call *call) {
    return kn_build_with(&call->b, &kn_op_sub, real_unary(call), 1);
}

static kn_value *is_finite(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *size = KN_APPLY(b, abs, as_real(b, kn_ms_tensor(call, "x")));
    return kn_build_with(b, &kn_op_less, size, INFINITY);
}

static kn_value *round_to_even(kn_ms_call *call) {
    if (kn_ms_int(call, "decimals", 0))
        return KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED, "`decimals` is not supported");
    kn_value *x = kn_ms_tensor(call, "x");
    return kn_dtype_is_float(x->type.dtype) ? kn_ms_unary(call) : x;
}

static kn_value *clamp(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x");
    kn_value *bounds[] = {kn_ms_optional(call, "min"), kn_ms_optional(call, "max")};
    for (int i = 0; i < 2; i++)
        if (bounds[i] && category(bounds[i]->type.dtype) > category(x->type.dtype))
            x = as_real(b, x);
    for (int i = 0; i < 2; i++)
        if (bounds[i])
            bounds[i] = kn_spell_settled(b, kn_build_cast(b, bounds[i], x->type.dtype));
    if (bounds[0] && bounds[1] && !bounds[0]->type.rank && !bounds[1]->type.rank)
        return KN_APPLY(b, clip, x, bounds[0], bounds[1]);
    x = bounds[0] ? KN_APPLY(b, max, x, bounds[0]) : x;
    return bounds[1] ? KN_APPLY(b, min, x, bounds[1]) : x;
}

static kn_value *choose(kn_ms_call *call) {
    kn_value *x, *y;
    operands(call, &x, &y);
    return KN_APPLY(&call->b, where, kn_ms_tensor(call, "condition"), x, y);
}

static kn_value *masked_fill(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    kn_value *value = kn_build_cast(&call->b, kn_ms_tensor(call, "value"), x->type.dtype);
    return KN_APPLY(&call->b, where, kn_ms_tensor(call, "mask"), value, x);
}

static kn_value *add_all(kn_ms_call *call) {
    const kn_term *terms = kn_ms_tuple(call, "x");
    kn_value *sum = terms->count ? kn_ms_read(call, terms->items[0]) : kn_ms_tensor(call, "terms");
    for (size_t i = 1; i < terms->count; i++)
        sum = KN_APPLY(&call->b, add, sum, kn_ms_read(call, terms->items[i]));
    return sum;
}

static kn_value *cast(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    return kn_build_cast(&call->b, x, kn_ms_dtype(call, "dtype", x->type.dtype));
}

static kn_value *to_number(kn_ms_call *call) {
    return kn_spell_scalar(&call->b, cast(call));
}

static kn_value *to_bool(kn_ms_call *call) {
    return kn_build_cast(&call->b, kn_ms_tensor(call, "x"), KILN_BOOL);
}

static kn_value *reduce_value(kn_ms_call *call, kn_value *x) {
    kn_builder *b = &call->b;
    kn_attrs attrs = {.reduce = {kn_ms_int(call, "keep_dims", 0)}};
    kn_ints axes = kn_ms_ints(call, "axis");
    if (!x->type.rank || (!axes.count && kn_ms_int(call, "skip_mode", 0)))
        return x;
    if (!axes.count)
        return KN_BUILD(b, call->row->op, &attrs, x);
    unsigned mask = 0;
    for (int i = 0; i < axes.count; i++)
        mask |= 1u << kn_build_axis(b, axes.at[i], x);
    if (call->row->op == &kn_op_reduce_mean && attrs.reduce.keep_dims && x->type.rank == 4 &&
        mask == (1 << 2 | 1 << 3) && kn_dtype_is_float(x->type.dtype))
        return KN_APPLY(b, global_average_pool, x);
    return KN_BUILD(b, call->row->op, &attrs, x, kn_build_ints(b, axes.at, axes.count));
}

static kn_value *reduce(kn_ms_call *call) {
    return reduce_value(call, cast(call));
}

/* The newer sums and products widen integers, as PyTorch's do. */
static kn_value *reduce_wide(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    kiln_dtype wide = kn_dtype_is_float(x->type.dtype) ? x->type.dtype : KILN_INT64;
    return reduce_value(call, kn_build_cast(&call->b, x, kn_ms_dtype(call, "dtype", wide)));
}

static kn_value *reduce_truth(kn_ms_call *call) {
    kn_builder *b = &call->b;
    return kn_build_cast(b, reduce_value(call, kn_build_cast(b, to_bool(call), KILN_INT32)),
                         KILN_BOOL);
}

static kn_value *position_of_extreme(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x");
    if (!kn_ms_term(call, "axis"))
        x = kn_spell_flat(b, x);
    kn_attrs attrs = {.arg = {kn_ms_axis(call, "axis", x, 0), kn_ms_int(call, "keep_dims", 0)}};
    return kn_build_cast(b, KN_BUILD(b, call->row->op, &attrs, x),
                         kn_ms_dtype(call, "output_type", KILN_INT64));
}

/* The positions' type changed between releases, so the file's word is taken. */
static kn_value *position_and_extreme(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_ms_reader *reader = call->reader;
    kn_value *x = kn_ms_tensor(call, "x"), *at = position_of_extreme(call);
    kn_mindir_value *type;
    if (call->node->declared.size &&
        kn_ms_keep(call, kn_mindir_parse_value(reader->model.file, call->node->declared,
                                               &reader->arena, &type)) &&
        type->items.count && kn_mindir_declared_type(type->items.items[0]).dtype == KILN_INT32)
        at = kn_build_cast(b, at, KILN_INT32);
    const kn_op *op = call->row->op == &kn_op_arg_max ? &kn_op_reduce_max : &kn_op_reduce_min;
    kn_attrs attrs = {.reduce = {kn_ms_int(call, "keep_dims", 0)}};
    kn_value *axis = KN_BUILD_INTS(b, kn_ms_axis(call, "axis", x, 0));
    kn_value *extreme = KN_BUILD(b, op, &attrs, x, axis);
    return KN_MS_RESULTS(call, at, extreme);
}

static kn_value *running_sum(kn_ms_call *call) {
    kn_attrs attrs = {
        .cumulative = {kn_ms_int(call, "exclusive", 0), kn_ms_int(call, "reverse", 0)}};
    return KN_BUILD(&call->b, &kn_op_cum_sum, &attrs, kn_ms_tensor(call, "x"),
                    kn_spell_scalar(&call->b, kn_ms_list(call, "axis")));
}

static kn_value *top_k(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *top = KN_APPLY(b, top_k, kn_ms_tensor(call, "x"), kn_ms_list(call, "k"));
    kn_value *at = kn_build_cast(b, kn_build_result(b, top, 1), KILN_INT32);
    return KN_MS_RESULTS(call, top, at);
}

#define REDUCTION "x axis keep_dims"

const kn_ms_operator kn_ms_math_operators[] = {
    {"Add", "x y", binary, &kn_op_add},
    {"TensorAdd", "x y", binary, &kn_op_add},
    {"AddV2", "x y", binary, &kn_op_add},
    {"AddExt", "x y alpha", binary, &kn_op_add},
    {"AddScalar", "x number alpha", binary, &kn_op_add},
    {"AddN", "x", add_all},
    {"Sub", "x y", binary, &kn_op_sub},
    {"SubExt", "x y alpha", binary, &kn_op_sub},
    {"SubScalar", "x number alpha", binary, &kn_op_sub},
    {"Mul", "x y", binary, &kn_op_mul},
    {"Muls", "x number", binary, &kn_op_mul},
    {"Div", "x y", divide, &kn_op_div},
    {"RealDiv", "x y", divide, &kn_op_div},
    {"Divs", "x number", true_divide},
    {"TruncateDiv", "x y", truncate_divide, &kn_op_div},
    {"FloorDiv", "x y", floor_divide},
    {"FloorDivScalar", "x number", floor_divide},
    {"FloorMod", "x y", floor_modulo},
    {"RemainderTensorTensor", "x y", floor_modulo},
    {"RemainderTensorScalar", "x number", floor_modulo},
    {"Mod", "x y", truncate_modulo},
    {"TruncateMod", "x y", truncate_modulo},
    {"Pow", "x y", binary, &kn_op_pow},
    {"PowTensorScalar", "x number", binary, &kn_op_pow},
    {"Maximum", "x y", binary, &kn_op_max},
    {"Minimum", "x y", binary, &kn_op_min},
    {"SquaredDifference", "x y", square, &kn_op_sub},
    {"BitwiseAnd", "x y", binary, &kn_op_bitwise_and},
    {"BitwiseOr", "x y", binary, &kn_op_bitwise_or},
    {"BitwiseXor", "x y", binary, &kn_op_bitwise_xor},

    {"Equal", "x y", binary, &kn_op_equal},
    {"EqScalar", "x number", binary, &kn_op_equal},
    {"NotEqual", "x y", not_equal, &kn_op_equal},
    {"Less", "x y", binary, &kn_op_less},
    {"LessScalar", "x number", binary, &kn_op_less},
    {"LessEqual", "x y", binary, &kn_op_less_or_equal},
    {"Greater", "x y", binary, &kn_op_greater},
    {"GreaterEqual", "x y", binary, &kn_op_greater_or_equal},
    {"GreaterEqualScalar", "x number", binary, &kn_op_greater_or_equal},
    {"LogicalAnd", "x y", logical, &kn_op_and},
    {"LogicalOr", "x y", logical, &kn_op_or},
    {"LogicalXor", "x y", logical, &kn_op_xor},
    {"LogicalNot", "x", logical, &kn_op_not},
    {"IsNan", "x", real_unary, &kn_op_is_nan},
    {"IsInf", "x", real_unary, &kn_op_is_inf},
    {"IsFinite", "x", is_finite},
    {"Select", "condition x y", choose},
    {"SelectV2", "condition x y", choose},
    {"MaskedFill", "x mask value", masked_fill},
    {"MaskedFillScalar", "x mask value", masked_fill},
    {"ClampScalar", "x min max", clamp},
    {"ClampTensor", "x min max", clamp},
    {"ClipByValue", "x min max", clamp},
    {"Hardtanh", "x min max", clamp},

    {"Abs", "x", kn_ms_unary, &kn_op_abs},
    {"Neg", "x", kn_ms_unary, &kn_op_neg},
    {"Sign", "x", kn_ms_unary, &kn_op_sign},
    {"Floor", "x", round_to_even, &kn_op_floor},
    {"Ceil", "x", round_to_even, &kn_op_ceil},
    {"Round", "x decimals", round_to_even, &kn_op_round},
    {"Rint", "x", round_to_even, &kn_op_round},
    {"Trunc", "x", truncate_real},
    {"Square", "x", square},
    {"Sqrt", "x", real_unary, &kn_op_sqrt},
    {"Rsqrt", "x", reciprocal_root, &kn_op_sqrt},
    {"Reciprocal", "x", real_unary, &kn_op_reciprocal},
    {"Inv", "x", real_unary, &kn_op_reciprocal},
    {"Exp", "x", real_unary, &kn_op_exp},
    {"Expm1", "x", one_less, &kn_op_exp},
    {"Log", "x", real_unary, &kn_op_log},
    {"Log1p", "x", log_of_one_more},
    {"Erf", "x", real_unary, &kn_op_erf},
    {"Sin", "x", real_unary, &kn_op_sin},
    {"Cos", "x", real_unary, &kn_op_cos},
    {"Tan", "x", real_unary, &kn_op_tan},
    {"Asin", "x", real_unary, &kn_op_asin},
    {"ACos", "x", real_unary, &kn_op_acos},
    {"Atan", "x", real_unary, &kn_op_atan},
    {"Sinh", "x", real_unary, &kn_op_sinh},
    {"Cosh", "x", real_unary, &kn_op_cosh},
    {"Asinh", "x", real_unary, &kn_op_asinh},
    {"Acosh", "x", real_unary, &kn_op_acosh},
    {"Atanh", "x", real_unary, &kn_op_atanh},

    {"ReduceMean", REDUCTION, reduce, &kn_op_reduce_mean},
    {"ReduceSum", REDUCTION " skip_mode", reduce, &kn_op_reduce_sum},
    {"ReduceMax", REDUCTION, reduce, &kn_op_reduce_max},
    {"ReduceMin", REDUCTION, reduce, &kn_op_reduce_min},
    {"ReduceProd", REDUCTION, reduce, &kn_op_reduce_prod},
    {"ReduceAll", REDUCTION, reduce_truth, &kn_op_reduce_min},
    {"ReduceAny", REDUCTION, reduce_truth, &kn_op_reduce_max},
    {"MeanExt", REDUCTION " dtype", reduce, &kn_op_reduce_mean},
    {"SumExt", REDUCTION " dtype", reduce_wide, &kn_op_reduce_sum},
    {"ProdExt", REDUCTION " dtype", reduce_wide, &kn_op_reduce_prod},
    {"Max", "x", reduce, &kn_op_reduce_max},
    {"Min", "x", reduce, &kn_op_reduce_min},
    {"Argmax", "x axis output_type", position_of_extreme, &kn_op_arg_max},
    {"Argmin", "x axis output_type", position_of_extreme, &kn_op_arg_min},
    {"ArgMaxExt", REDUCTION, position_of_extreme, &kn_op_arg_max},
    {"ArgMinExt", REDUCTION, position_of_extreme, &kn_op_arg_min},
    {"ArgMaxWithValue", REDUCTION, position_and_extreme, &kn_op_arg_max},
    {"ArgMinWithValue", REDUCTION, position_and_extreme, &kn_op_arg_min},
    {"CumSum", "x axis exclusive reverse", running_sum},
    {"TopK", "x k", top_k},

    {"Cast", "x dtype|DstT|dst_type", cast},
    {"ToDtype", "x dtype", cast},
    {"ScalarToTensor", "x dtype", cast},
    {"TupleToTensor", "x dtype", cast},
    {"ListToTensor", "x dtype", cast},
    {"ScalarCast", "x dtype", to_number},
    {"TensorToScalar", "x", to_number},

    {"ScalarAdd", "x y", binary, &kn_op_add},
    {"ScalarSub", "x y", binary, &kn_op_sub},
    {"ScalarMul", "x y", binary, &kn_op_mul},
    {"ScalarDiv", "x y", true_divide},
    {"ScalarFloorDiv", "x y", floor_divide},
    {"ScalarFloordiv", "x y", floor_divide},
    {"ScalarMod", "x y", floor_modulo},
    {"ScalarPow", "x y", binary, &kn_op_pow},
    {"ScalarMax", "x y", binary, &kn_op_max},
    {"ScalarMin", "x y", binary, &kn_op_min},
    {"ScalarUadd", "x", cast},
    {"ScalarUsub", "x", kn_ms_unary, &kn_op_neg},
    {"ScalarBool", "x", to_bool},
    {"ScalarEq", "x y", binary, &kn_op_equal},
    {"ScalarLt", "x y", binary, &kn_op_less},
    {"ScalarLe", "x y", binary, &kn_op_less_or_equal},
    {"ScalarGt", "x y", binary, &kn_op_greater},
    {"ScalarGe", "x y", binary, &kn_op_greater_or_equal},
    {"scalar_eq", "x y", binary, &kn_op_equal},
    {"scalar_lt", "x y", binary, &kn_op_less},
    {"scalar_le", "x y", binary, &kn_op_less_or_equal},
    {"scalar_gt", "x y", binary, &kn_op_greater},
    {"scalar_ge", "x y", binary, &kn_op_greater_or_equal},
    {"BoolNot", "x", logical, &kn_op_not},
    {"bool_not", "x", logical, &kn_op_not},
    {"bool_and", "x y", logical, &kn_op_and},
    {"bool_or", "x y", logical, &kn_op_or},
    {0},
};
