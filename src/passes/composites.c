#include "passes/composites.h"

#include "ops/rules.h"

int kn_build_axis(kn_builder *b, int64_t axis, const kn_value *x) {
    int resolved = 0;
    if (b->status == KILN_OK)
        b->status = kn_resolve_axis(axis, x->type.rank, &resolved);
    return resolved;
}

kn_value *kn_build_with(kn_builder *b, const kn_op *op, kn_value *x, double number) {
    return KN_BUILD(b, op, NULL, x, kn_build_scalar(b, x->type.dtype, number));
}

kn_value *kn_build_widened(kn_builder *b, kn_value *x) {
    bool narrow = x->type.dtype == KILN_FLOAT16 || x->type.dtype == KILN_BFLOAT16;
    return narrow ? kn_build_cast(b, x, KILN_FLOAT32) : x;
}

static kn_value *over_axes(kn_builder *b, const kn_op *op, const kn_attrs *attrs, kn_value *x,
                           unsigned axes) {
    int64_t list[32];
    int count = 0;
    for (int i = 0; i < 32; i++)
        if (axes >> i & 1)
            list[count++] = i;
    return count ? KN_BUILD(b, op, attrs, x, kn_build_ints(b, list, count)) : x;
}

kn_value *kn_build_reduced(kn_builder *b, const kn_op *op, kn_value *x, unsigned axes,
                           bool keep_dims) {
    return over_axes(b, op, &(kn_attrs){.reduce.keep_dims = keep_dims}, x, axes);
}

kn_value *kn_build_unsqueezed(kn_builder *b, kn_value *x, unsigned axes) {
    return over_axes(b, &kn_op_unsqueeze, NULL, x, axes);
}

kn_value *kn_build_squeezed(kn_builder *b, kn_value *x, unsigned axes) {
    return over_axes(b, &kn_op_squeeze, NULL, x, axes);
}

kn_value *kn_build_along(kn_builder *b, kn_value *list, int axis, int rank) {
    if (!list || list->type.rank != 1)
        return list;
    return kn_build_unsqueezed(b, list, kn_axes_between(1, rank - axis));
}

kn_value *kn_build_permuted(kn_builder *b, kn_value *x, const kn_ints *perm) {
    for (int i = 0; i < perm->count; i++)
        if (perm->at[i] != i)
            return KN_BUILD(b, &kn_op_transpose, &(kn_attrs){.perm = *perm}, x);
    return x;
}

kn_value *kn_build_swapped(kn_builder *b, kn_value *x, int axis, int other) {
    kn_ints perm = {x->type.rank};
    for (int i = 0; i < perm.count; i++)
        perm.at[i] = i == axis ? other : i == other ? axis : i;
    return kn_build_permuted(b, x, &perm);
}

kn_value *kn_build_sliced(kn_builder *b, kn_value *x, int axis, int64_t start, int64_t end,
                          int64_t step) {
    kn_value *inputs[5] = {x};
    const int64_t settings[] = {start, end, axis, step};
    for (int i = 0; i < (step == 1 ? 3 : 4); i++)
        inputs[1 + i] = kn_build_ints(b, &settings[i], 1);
    return kn_build(b, &kn_op_slice, NULL, inputs, 5);
}

kn_value *kn_build_joined(kn_builder *b, int axis, kn_value *const *parts, int count) {
    return count == 1 ? parts[0]
                      : kn_build(b, &kn_op_concat, &(kn_attrs){.axis = axis}, parts, count);
}

kn_value *kn_build_dims(kn_builder *b, kn_value *x, int first, int end) {
    for (int i = first; i < end; i++)
        if (x->type.dims[i] < 0)
            return KN_BUILD(b, &kn_op_shape, &((kn_attrs){.shape = {first, end}}), x);
    return kn_build_ints(b, x->type.dims + first, KN_MAX(end - first, 0));
}

kn_value *kn_build_span(kn_builder *b, kn_value *x, int first, int end) {
    int64_t fixed = 1;
    kn_value *product = NULL;
    for (int i = first; i < end; i++) {
        if (x->type.dims[i] >= 0) {
            fixed *= x->type.dims[i];
            continue;
        }
        kn_value *dim = kn_build_dims(b, x, i, i + 1);
        product = product ? KN_APPLY(b, mul, product, dim) : dim;
    }
    if (product && fixed == 1)
        return product;
    kn_value *rest = kn_build_ints(b, &fixed, 1);
    return product ? KN_APPLY(b, mul, product, rest) : rest;
}

kn_value *kn_build_live_dims(kn_builder *b, kn_value *x, int first, int end) {
    if (x->constant || first >= end)
        return kn_build_dims(b, x, first, end);
    return KN_BUILD(b, &kn_op_shape, &((kn_attrs){.shape = {first, end}}), x);
}

kn_value *kn_build_live_span(kn_builder *b, kn_value *x, int first, int end) {
    if (x->constant || first >= end)
        return kn_build_span(b, x, first, end);
    kn_value *product = kn_build_live_dims(b, x, first, first + 1);
    for (int i = first + 1; i < end; i++)
        product = KN_APPLY(b, mul, product, kn_build_live_dims(b, x, i, i + 1));
    return product;
}

kn_value *kn_build_count_to(kn_builder *b, kn_value *end) {
    kn_value *zero = kn_build_scalar(b, KILN_INT64, 0), *one = kn_build_scalar(b, KILN_INT64, 1);
    return KN_APPLY(b, range, zero, kn_build_squeezed(b, end, kn_axes_between(0, end->type.rank)),
                    one);
}

kn_value *kn_build_mish(kn_builder *b, kn_value *x) {
    return KN_APPLY(b, mul, x, KN_APPLY(b, tanh, KN_APPLY(b, softplus, x)));
}

kn_value *kn_build_softsign(kn_builder *b, kn_value *x) {
    return KN_APPLY(b, div, x, kn_build_with(b, &kn_op_add, KN_APPLY(b, abs, x), 1));
}

kn_value *kn_build_swish(kn_builder *b, kn_value *x, float alpha) {
    kn_value *scaled = alpha == 1 ? x : kn_build_with(b, &kn_op_mul, x, alpha);
    return KN_APPLY(b, mul, x, KN_APPLY(b, sigmoid, scaled));
}

kn_value *kn_build_affine(kn_builder *b, kn_value *x, kn_value *scale, kn_value *bias) {
    if (scale)
        x = KN_APPLY(b, mul, x, kn_build_cast(b, scale, x->type.dtype));
    return bias ? KN_APPLY(b, add, x, kn_build_cast(b, bias, x->type.dtype)) : x;
}

kn_statistics kn_build_statistics(kn_builder *b, kn_value *x, unsigned axes) {
    x = kn_build_widened(b, x);
    kn_value *mean = kn_build_reduced(b, &kn_op_reduce_mean, x, axes, true);
    kn_value *centred = KN_APPLY(b, sub, x, mean), *squares = KN_APPLY(b, mul, centred, centred);
    return (kn_statistics){mean, centred,
                           kn_build_reduced(b, &kn_op_reduce_mean, squares, axes, true)};
}

kn_value *kn_build_deviation(kn_builder *b, kn_value *variance, float epsilon) {
    return KN_APPLY(b, sqrt, kn_build_with(b, &kn_op_add, variance, epsilon));
}

static kn_value *filled_list(kn_builder *b, kiln_dtype dtype, int64_t count, double value) {
    kn_attrs attrs = {.value = kn_scalar_of(dtype, value)};
    return KN_BUILD(b, &kn_op_constant_of_shape, &attrs, kn_build_ints(b, &count, 1));
}

kn_value *kn_build_group_norm(kn_builder *b, kn_value *x, kn_value *scale, kn_value *bias,
                              int64_t groups, float epsilon) {
    const kn_type *type = &x->type;
    if (!KN_BUILD_CHECK(b,
                        type->rank >= 2 && groups > 0 && groups <= KN_MAX_ELEMENTS &&
                            (type->dims[1] < 0 || type->dims[1] % groups == 0),
                        "the channels of %s cannot be split into %" PRId64 " groups",
                        kn_type_text(type, &b->graph->symbols).text, groups))
        return x;
    kn_value *grouped = KN_APPLY(b, reshape, x, KN_BUILD_INTS(b, 0, groups, -1));
    kn_value *ones = filled_list(b, type->dtype, groups, 1),
             *zeros = filled_list(b, type->dtype, groups, 0);
    kn_value *y = KN_BUILD(b, &kn_op_instance_normalization, &(kn_attrs){.epsilon = epsilon},
                           grouped, ones, zeros);
    y = KN_APPLY(b, reshape, y, kn_build_live_dims(b, x, 0, type->rank));
    scale = kn_build_along(b, scale, 1, type->rank);
    return kn_build_affine(b, y, scale, kn_build_along(b, bias, 1, type->rank));
}

kn_value *kn_build_rms_norm(kn_builder *b, kn_value *x, kn_value *scale, int64_t axis,
                            float epsilon) {
    unsigned axes = kn_axes_between(kn_build_axis(b, axis, x), x->type.rank);
    kn_value *wide = kn_build_widened(b, x);
    kn_value *power =
        kn_build_reduced(b, &kn_op_reduce_mean, KN_APPLY(b, mul, wide, wide), axes, true);
    kn_value *y = KN_APPLY(b, div, wide, kn_build_deviation(b, power, epsilon));
    return kn_build_affine(b, kn_build_cast(b, y, (scale ? scale : x)->type.dtype), scale, NULL);
}

static kn_value *centred_integers(kn_builder *b, kn_value *x, kn_value *zero) {
    x = kn_build_cast(b, x, KILN_INT32);
    return zero ? KN_APPLY(b, sub, x, kn_build_cast(b, zero, KILN_INT32)) : x;
}

kn_value *kn_build_wide_matmul(kn_builder *b, kn_value *x, kn_value *w, kn_value *x_zero,
                               kn_value *w_zero) {
    x = centred_integers(b, x, kn_build_along(b, x_zero, 0, KN_MIN(x->type.rank, 2)));
    return KN_APPLY(b, matmul, x, centred_integers(b, w, w_zero));
}
