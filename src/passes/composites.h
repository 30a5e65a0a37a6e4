/* Layers that the graph has no operator for, spelled in those that it has, and the shorthand that
 * spellings are written in. All of it holds for dynamic dimensions, and fails as builder.h says. */
#ifndef KN_PASSES_COMPOSITES_H
#define KN_PASSES_COMPOSITES_H

#include "graph/builder.h"

/* Shorthand. A set of axes has a bit for each. */

/* KN_APPLY(b, mul, x, y): an operator with its default attributes. */
#define KN_APPLY(builder, op, ...) KN_BUILD(builder, &kn_op_##op, NULL, __VA_ARGS__)
/* Fails the builder, unless the condition holds or it has failed already; gives whether it is well.
 */
#define KN_BUILD_CHECK(builder, condition, ...)                                                    \
    ((builder)->status == KILN_OK &&                                                               \
     ((condition) || ((builder)->status = kn_fail(KILN_ERROR_TYPE, __VA_ARGS__), false)))

static inline unsigned kn_axes_between(int first, int end) {
    return first < end && end <= KN_MAX_RANK ? (1u << end) - (1u << first) : 0;
}
/* In [0, rank), or 0 after a failure. */
int kn_build_axis(kn_builder *b, int64_t axis, const kn_value *x);

/* `op` applied to `x` and a number of its element type. */
kn_value *kn_build_with(kn_builder *b, const kn_op *op, kn_value *x, double number);
/* float32 in place of a 16-bit float, for steps whose rounding or range would show. */
kn_value *kn_build_widened(kn_builder *b, kn_value *x);
/* No axes leave `x` as it is. */
kn_value *kn_build_reduced(kn_builder *b, const kn_op *op, kn_value *x, unsigned axes,
                           bool keep_dims);
/* The axes are the result's. */
kn_value *kn_build_unsqueezed(kn_builder *b, kn_value *x, unsigned axes);
kn_value *kn_build_squeezed(kn_builder *b, kn_value *x, unsigned axes);
/* A list along `axis` of a tensor of `rank` dimensions, shaped to broadcast against that tensor. */
kn_value *kn_build_along(kn_builder *b, kn_value *list, int axis, int rank);
kn_value *kn_build_permuted(kn_builder *b, kn_value *x, const kn_ints *perm);
kn_value *kn_build_swapped(kn_builder *b, kn_value *x, int axis, int other);
kn_value *kn_build_sliced(kn_builder *b, kn_value *x, int axis, int64_t start, int64_t end,
                          int64_t step);
kn_value *kn_build_joined(kn_builder *b, int axis, kn_value *const *parts, int count);
#define KN_BUILD_JOINED(builder, axis, ...)                                                        \
    kn_build_joined(builder, axis, (kn_value *[]){__VA_ARGS__},                                    \
                    (int)KN_COUNT_OF(((kn_value *[]){__VA_ARGS__})))
/* `x` under the shape that the lists make up. */
#define KN_BUILD_RESHAPED(builder, x, ...)                                                         \
    KN_APPLY(builder, reshape, x, KN_BUILD_JOINED(builder, 0, __VA_ARGS__))

/* The dimensions from `first` up to `end` as an int64 list, and their product as a list of one. */
kn_value *kn_build_dims(kn_builder *b, kn_value *x, int first, int end);
kn_value *kn_build_span(kn_builder *b, kn_value *x, int first, int end);
/* The same for readers, which must not bake sizes in: the user may yet give the inputs others. */
kn_value *kn_build_live_dims(kn_builder *b, kn_value *x, int first, int end);
kn_value *kn_build_live_span(kn_builder *b, kn_value *x, int first, int end);
/* 0, 1, 2 and so on, up to an int64 scalar or list of one. */
kn_value *kn_build_count_to(kn_builder *b, kn_value *end);

/* Layers. A scale or a bias may be NULL. */

kn_value *kn_build_mish(kn_builder *b, kn_value *x);
kn_value *kn_build_softsign(kn_builder *b, kn_value *x);
/* x * sigmoid(alpha * x) */
kn_value *kn_build_swish(kn_builder *b, kn_value *x, float alpha);
/* x * scale + bias */
kn_value *kn_build_affine(kn_builder *b, kn_value *x, kn_value *scale, kn_value *bias);

/* Over some axes, which are kept; in float32 or wider. */
typedef struct kn_statistics {
    kn_value *mean, *centred, *variance;
} kn_statistics;
kn_statistics kn_build_statistics(kn_builder *b, kn_value *x, unsigned axes);
/* sqrt(variance + epsilon) */
kn_value *kn_build_deviation(kn_builder *b, kn_value *variance, float epsilon);

/* The scale and the bias have a value for each channel. */
kn_value *kn_build_group_norm(kn_builder *b, kn_value *x, kn_value *scale, kn_value *bias,
                              int64_t groups, float epsilon);
/* Over the axes from `axis` on. The result has the scale's element type. */
kn_value *kn_build_rms_norm(kn_builder *b, kn_value *x, kn_value *scale, int64_t axis,
                            float epsilon);
/* As MatMulInteger, in int32 arithmetic, where a zero point may also vary along the batch. */
kn_value *kn_build_wide_matmul(kn_builder *b, kn_value *x, kn_value *w, kn_value *x_zero,
                               kn_value *w_zero);
/* NumPy's einsum, as transposes, matrix products and sums. */
kn_value *kn_build_einsum(kn_builder *b, const char *equation, kn_value *const *inputs, int count);

#endif
