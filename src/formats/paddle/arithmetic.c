/* Elementwise arithmetic, products and reductions. */
#include <math.h>

#include "formats/paddle/step.h"

kn_value *kn_paddle_plain(kn_paddle_step *s) {
    kn_value *inputs[3];
    for (int i = 0; i < s->row->op->min_inputs; i++)
        inputs[i] = kn_paddle_tensor(s, i);
    return kn_build(s->b, s->row->op, NULL, inputs, s->row->op->min_inputs);
}

typedef struct pair {
    kn_value *x, *y;
} pair;

/* A float beats an integer, a tensor beats a scalar, and then the wider type wins. */
static int precedence(const kn_type *type) {
    return 32 * kn_dtype_is_float(type->dtype) + 16 * (type->rank > 0) +
           (int)kiln_dtype_size(type->dtype);
}

/* With `axis`, the operand of lower rank lines up from that axis and not from the right. */
static pair operands(kn_paddle_step *s) {
    pair p = {kn_paddle_tensor(s, 0), kn_paddle_tensor(s, 1)};
    kiln_dtype dtype = (precedence(&p.x->type) >= precedence(&p.y->type) ? p.x : p.y)->type.dtype;
    p = (pair){kn_build_cast(s->b, p.x, dtype), kn_build_cast(s->b, p.y, dtype)};
    kn_value **lower = p.x->type.rank < p.y->type.rank ? &p.x : &p.y;
    int rank = KN_MAX(p.x->type.rank, p.y->type.rank), own = (*lower)->type.rank;
    int64_t axis = kn_paddle_int(s, "axis", -1);
    if (axis >= 0 && axis < rank - own)
        *lower = kn_paddle_settled(
            s, kn_build_unsqueezed(s->b, *lower, kn_axes_between(own, rank - (int)axis)));
    return p;
}

kn_value *kn_paddle_binary(kn_paddle_step *s) {
    pair p = operands(s);
    return KN_BUILD(s->b, s->row->op, NULL, p.x, p.y);
}

/* Whether `y` is a constant with one value for each channel of `x`. */
static bool is_bias(const kn_value *x, const kn_value *y) {
    int channels = y->type.rank - x->type.rank + 1;
    return y->constant && channels >= 0 && channels <= 1 && x->type.rank >= 2 &&
           y->type.dims[channels] == x->type.dims[1] &&
           (int64_t)kn_type_count(&y->type) == x->type.dims[1];
}

/* Paddle adds a layer's bias in an operator of its own. It joins the layer here, as in any other
 * format, so that a batch normalisation after it can be folded. */
kn_value *kn_paddle_add(kn_paddle_step *s) {
    pair p = operands(s);
    const kn_node *layer = p.x->producer;
    bool is_dense = layer && layer->op == &kn_op_matmul && layer->inputs[0]->type.rank == 2 &&
                    layer->inputs[1]->type.rank == 2 && kn_dtype_is_float(p.x->type.dtype);
    bool is_conv = layer && (layer->op == &kn_op_conv || layer->op == &kn_op_conv_transpose);
    if (!(is_dense || is_conv) || layer->input_count != 2 || !is_bias(p.x, p.y) ||
        !kn_paddle_is_sole_reader(s, 0))
        return KN_APPLY(s->b, add, p.x, p.y);
    kn_value *bias = kn_paddle_settled(s, KN_APPLY(s->b, reshape, p.y, KN_BUILD_INTS(s->b, -1)));
    s->b->name = layer->name;
    return KN_BUILD(s->b, is_dense ? &kn_op_gemm : layer->op, is_dense ? NULL : &layer->attrs,
                    layer->inputs[0], layer->inputs[1], bias);
}

kn_value *kn_paddle_add_n(kn_paddle_step *s) {
    kn_paddle_list terms = kn_paddle_tensors(s, 0);
    kn_value *sum = kn_paddle_tensor(s, 0);
    for (int i = 1; i < terms.count; i++)
        sum = KN_APPLY(s->b, add, sum, terms.items[i]);
    return sum;
}

kn_value *kn_paddle_not_equal(kn_paddle_step *s) {
    return KN_APPLY(s->b, not, kn_paddle_binary(s));
}

static kn_value *floored_quotient(kn_builder *b, pair p) {
    if (kn_dtype_is_float(p.x->type.dtype))
        return KN_APPLY(b, floor, KN_APPLY(b, div, p.x, p.y));
    return KN_APPLY(b, div, KN_APPLY(b, sub, p.x, KN_APPLY(b, mod, p.x, p.y)), p.y);
}

kn_value *kn_paddle_floor_divide(kn_paddle_step *s) {
    return floored_quotient(s->b, operands(s));
}

/* It has the divisor's sign. */
kn_value *kn_paddle_remainder(kn_paddle_step *s) {
    pair p = operands(s);
    if (!kn_dtype_is_float(p.x->type.dtype))
        return KN_APPLY(s->b, mod, p.x, p.y);
    kn_builder *b = s->b;
    kn_value *rest = KN_BUILD(b, &kn_op_mod, &(kn_attrs){.fmod = 1}, p.x, p.y);
    kn_value *signs = KN_APPLY(b, mul, KN_APPLY(b, sign, rest), KN_APPLY(b, sign, p.y));
    kn_value *is_opposite = kn_build_with(b, &kn_op_less, signs, 0);
    return KN_APPLY(b, where, is_opposite, KN_APPLY(b, add, rest, p.y), rest);
}

static kn_value *unless_neutral(kn_paddle_step *s, const kn_op *op, kn_value *x, kn_value *y) {
    return kn_paddle_is_constant(y, op == &kn_op_mul) ? x : KN_BUILD(s->b, op, NULL, x, y);
}

kn_value *kn_paddle_scale(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_value *scale = kn_paddle_scalar(s, 1, x->type.dtype, 1);
    kn_value *bias = kn_paddle_scalar(s, 2, x->type.dtype, 0);
    if (kn_paddle_int(s, "bias_after_scale", 1))
        return unless_neutral(s, &kn_op_add, unless_neutral(s, &kn_op_mul, x, scale), bias);
    return unless_neutral(s, &kn_op_mul, unless_neutral(s, &kn_op_add, x, bias), scale);
}

kn_value *kn_paddle_clip(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_value *least = kn_paddle_scalar(s, 1, x->type.dtype, -INFINITY);
    return KN_APPLY(s->b, clip, x, least, kn_paddle_scalar(s, 2, x->type.dtype, INFINITY));
}

kn_value *kn_paddle_cast(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    return kn_build_cast(s->b, x, kn_paddle_dtype(s, "out_dtype|dtype", x->type.dtype));
}

kn_value *kn_paddle_power(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    return KN_APPLY(s->b, pow, x, kn_paddle_scalar(s, 1, x->type.dtype, 1));
}

kn_value *kn_paddle_square(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    return KN_APPLY(s->b, mul, x, x);
}

kn_value *kn_paddle_rsqrt(kn_paddle_step *s) {
    return KN_APPLY(s->b, reciprocal, KN_APPLY(s->b, sqrt, kn_paddle_tensor(s, 0)));
}

kn_value *kn_paddle_log1p(kn_paddle_step *s) {
    return KN_APPLY(s->b, log, kn_build_with(s->b, &kn_op_add, kn_paddle_tensor(s, 0), 1));
}

/* Paddle 2, which had no `decimals`, rounds a half away from zero, and Paddle 3.3 to even. */
kn_value *kn_paddle_round(kn_paddle_step *s) {
    (void)KN_PADDLE_CHECK(s, kn_paddle_int(s, "decimals", 0) == 0, "`decimals` must be 0");
    kn_builder *b = s->b;
    kn_value *x = kn_paddle_tensor(s, 0), *even = KN_APPLY(b, round, x);
    if (s->program->is_json || kn_paddle_find_attr(s->source, "decimals"))
        return even;
    kn_value *gap = KN_APPLY(b, abs, KN_APPLY(b, sub, x, even));
    kn_value *away = KN_APPLY(b, add, x, kn_build_with(b, &kn_op_mul, KN_APPLY(b, sign, x), 0.5));
    return KN_APPLY(b, where, kn_build_with(b, &kn_op_equal, gap, 0.5), away, even);
}

static kn_value *factor(kn_paddle_step *s, int index, const char *flag) {
    kn_value *x = kn_paddle_tensor(s, index);
    int rank = x->type.rank;
    return rank >= 2 && kn_paddle_int(s, flag, 0) ? kn_build_swapped(s->b, x, rank - 2, rank - 1)
                                                  : x;
}

kn_value *kn_paddle_matmul(kn_paddle_step *s) {
    kn_value *x = factor(s, 0, "transpose_x|transpose_X|trans_x");
    kn_value *y = KN_APPLY(s->b, matmul, x, factor(s, 1, "transpose_y|transpose_Y|trans_y"));
    float alpha = kn_paddle_float(s, "alpha", 1);
    return alpha == 1 ? y : kn_build_with(s->b, &kn_op_mul, y, alpha);
}

/* Paddle 1's dense layer, which flattens its input. */
kn_value *kn_paddle_flat_matmul(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0), *w = kn_paddle_tensor(s, 1);
    int kept = kn_paddle_axis(s, kn_paddle_int(s, "x_num_col_dims", 1), x->type.rank);
    if (!KN_PADDLE_CHECK(s, w->type.rank == 2, "its weight must be a matrix"))
        return x;
    if (kept + 1 < x->type.rank) {
        kn_ints shape = {kept + 1};
        shape.at[kept] = w->type.dims[0];
        x = KN_APPLY(s->b, reshape, x, kn_build_ints(s->b, shape.at, shape.count));
    }
    return KN_APPLY(s->b, matmul, x, w);
}

kn_value *kn_paddle_reduce(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    kiln_dtype dtype = x->type.dtype;
    if (s->row->op == &kn_op_reduce_sum &&
        (dtype == KILN_BOOL || (dtype == KILN_INT32 && s->program->is_json)))
        dtype = KILN_INT64;
    x = kn_build_cast(s->b, x, kn_paddle_dtype(s, "out_dtype|dtype", dtype));
    kn_ints axes = kn_paddle_fixed(s, 1);
    bool is_total = !axes.count || !x->type.rank || kn_paddle_int(s, "reduce_all", 0);
    unsigned mask = is_total ? kn_axes_between(0, x->type.rank) : 0;
    for (int i = 0; !is_total && i < axes.count; i++)
        mask |= 1u << kn_paddle_axis(s, axes.at[i], x->type.rank);
    return kn_build_reduced(s->b, s->row->op, x, mask, kn_paddle_int(s, "keepdim|keep_dim", 0));
}

kn_value *kn_paddle_norm(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    float order = kn_paddle_float(s, "porder", 2);
    bool keeps = kn_paddle_int(s, "keepdim", 0);
    unsigned mask = kn_paddle_int(s, "asvector", 0)
                        ? kn_axes_between(0, x->type.rank)
                        : 1u << kn_paddle_axis(s, kn_paddle_int(s, "axis", -1), x->type.rank);
    (void)KN_PADDLE_CHECK(s, order == 1 || order == 2, "only the orders 1 and 2 are supported");
    return order == 2
               ? kn_build_reduced(s->b, &kn_op_reduce_l2, x, mask, keeps)
               : kn_build_reduced(s->b, &kn_op_reduce_sum, KN_APPLY(s->b, abs, x), mask, keeps);
}

static kn_value *flat_if_asked(kn_paddle_step *s, kn_value *x, int64_t *axis) {
    bool flattens = kn_paddle_int(s, "flatten", 0);
    *axis = flattens ? 0 : kn_paddle_fixed_one(s, 1, -1);
    return flattens ? KN_APPLY(s->b, reshape, x, KN_BUILD_INTS(s->b, -1)) : x;
}

kn_value *kn_paddle_arg_extreme(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0), *flat = flat_if_asked(s, x, &s->attrs.arg.axis);
    s->attrs.arg.keep_dims = kn_paddle_int(s, "keepdims", 0) != 0;
    kn_value *y = KN_BUILD(s->b, s->row->op, &s->attrs, flat);
    if (s->attrs.arg.keep_dims)
        y = kn_build_unsqueezed(s->b, y, kn_axes_between(y->type.rank, x->type.rank));
    return kn_build_cast(s->b, y, kn_paddle_dtype(s, "dtype", KILN_INT64));
}

kn_value *kn_paddle_top_k(kn_paddle_step *s) {
    s->attrs.top_k.axis = kn_paddle_int(s, "axis", -1);
    s->attrs.top_k.largest = kn_paddle_int(s, "largest", 1) != 0;
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_value *values = KN_BUILD(s->b, &kn_op_top_k, &s->attrs, x, kn_paddle_sizes(s, 1));
    kn_paddle_set_result(s, 1, 0, kn_build_result(s->b, values, 1));
    return values;
}

kn_value *kn_paddle_cumsum(kn_paddle_step *s) {
    int64_t axis;
    kn_value *x = flat_if_asked(s, kn_paddle_tensor(s, 0), &axis);
    s->attrs.cumulative.exclusive = kn_paddle_int(s, "exclusive", 0) != 0;
    s->attrs.cumulative.reverse = kn_paddle_int(s, "reverse", 0) != 0;
    return KN_BUILD(s->b, &kn_op_cum_sum, &s->attrs, x,
                    kn_build_scalar(s->b, KILN_INT64, (double)axis));
}
