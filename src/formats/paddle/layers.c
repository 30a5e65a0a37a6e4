/* Activations, normalisation and the other layers without a window. */
#include "formats/paddle/step.h"
#include "formats/wire/words.h"

/* The row's further arguments are the operator's alpha and beta. */
kn_value *kn_paddle_activation(kn_paddle_step *s) {
    float *settings[] = {&s->attrs.activation.alpha, &s->attrs.activation.beta};
    for (size_t i = 0; i < KN_COUNT_OF(settings); i++)
        *settings[i] = kn_paddle_float(s, (const char *)kn_word_at(s->row->arguments, i + 1).data,
                                       *settings[i]);
    return KN_BUILD(s->b, s->row->op, &s->attrs, kn_paddle_tensor(s, 0));
}

static kn_value *capped(kn_paddle_step *s, kn_value *x) {
    kn_value *zero = kn_build_scalar(s->b, x->type.dtype, 0);
    return KN_APPLY(s->b, clip, x, zero,
                    kn_build_scalar(s->b, x->type.dtype, kn_paddle_float(s, "threshold", 6)));
}

kn_value *kn_paddle_relu6(kn_paddle_step *s) {
    return capped(s, kn_paddle_tensor(s, 0));
}

kn_value *kn_paddle_hard_swish(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    float offset = kn_paddle_float(s, "offset", 3), scale = kn_paddle_float(s, "scale", 6);
    if (offset == 3 && scale == 6 && kn_paddle_float(s, "threshold", 6) == 6)
        return KN_APPLY(s->b, hard_swish, x);
    kn_value *gate = capped(s, kn_build_with(s->b, &kn_op_add, x, offset));
    return kn_build_with(s->b, &kn_op_div, KN_APPLY(s->b, mul, x, gate), scale);
}

kn_value *kn_paddle_swish(kn_paddle_step *s) {
    return kn_build_swish(s->b, kn_paddle_tensor(s, 0), kn_paddle_float(s, "beta", 1));
}

kn_value *kn_paddle_mish(kn_paddle_step *s) {
    return kn_build_mish(s->b, kn_paddle_tensor(s, 0));
}

kn_value *kn_paddle_gelu(kn_paddle_step *s) {
    s->attrs.approximate = kn_paddle_int(s, "approximate", 0) ? KN_GELU_TANH : KN_GELU_EXACT;
    return KN_BUILD(s->b, &kn_op_gelu, &s->attrs, kn_paddle_tensor(s, 0));
}

kn_value *kn_paddle_softplus(kn_paddle_step *s) {
    const float unseen = 20; /* from here on, float32 cannot tell the function from its input */
    kn_builder *b = s->b;
    float beta = kn_paddle_float(s, "beta", 1), threshold = kn_paddle_float(s, "threshold", unseen);
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_value *scaled = beta == 1 ? x : kn_build_with(b, &kn_op_mul, x, beta);
    kn_value *y = KN_APPLY(b, softplus, scaled);
    y = beta == 1 ? y : kn_build_with(b, &kn_op_div, y, beta);
    if (threshold >= unseen)
        return y;
    return KN_APPLY(b, where, kn_build_with(b, &kn_op_greater, scaled, threshold), x, y);
}

kn_value *kn_paddle_softsign(kn_paddle_step *s) {
    return kn_build_softsign(s->b, kn_paddle_tensor(s, 0));
}

kn_value *kn_paddle_log_sigmoid(kn_paddle_step *s) {
    return KN_APPLY(s->b, neg,
                    KN_APPLY(s->b, softplus, KN_APPLY(s->b, neg, kn_paddle_tensor(s, 0))));
}

kn_value *kn_paddle_tanh_shrink(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    return KN_APPLY(s->b, sub, x, KN_APPLY(s->b, tanh, x));
}

kn_value *kn_paddle_prelu(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0), *slope = kn_paddle_tensor(s, 1);
    if (kn_paddle_says(s, "mode", "element"))
        return KN_APPLY(s->b, prelu, x, slope);
    x = kn_paddle_channels_first(s, x);
    int64_t shape[KN_MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1};
    slope = KN_APPLY(s->b, reshape, slope, kn_build_ints(s->b, shape, KN_MAX(x->type.rank - 1, 1)));
    return kn_paddle_channels_back(s, KN_APPLY(s->b, prelu, x, kn_paddle_settled(s, slope)));
}

kn_value *kn_paddle_softmax(kn_paddle_step *s) {
    s->attrs.axis = kn_paddle_int(s, "axis", -1);
    return KN_BUILD(s->b, s->row->op, &s->attrs, kn_paddle_tensor(s, 0));
}

/* Unless it scaled up in training, it scales down now. */
kn_value *kn_paddle_dropout(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    if (kn_paddle_says(s, "mode|dropout_implementation", "upscale_in_train"))
        return x;
    kn_value *kept = kn_build_scalar(s->b, KILN_FLOAT32, 1);
    kept = KN_APPLY(s->b, sub, kept, kn_paddle_scalar(s, 2, KILN_FLOAT32, 0.5));
    return KN_APPLY(s->b, mul, x, kn_build_cast(s->b, kept, x->type.dtype));
}

/* A scale or a bias for the axes of `x` from `first` up to `end`. Paddle keeps it flat. */
static kn_value *parameter(kn_paddle_step *s, int index, kn_value *x, int first, int end,
                           double fallback) {
    kn_value *given = kn_paddle_optional(s, index);
    if (!given)
        return KN_APPLY(s->b, expand, kn_build_scalar(s->b, x->type.dtype, fallback),
                        kn_build_dims(s->b, x, first, end));
    if (end - first > 1)
        given = KN_APPLY(s->b, reshape, given, kn_build_dims(s->b, x, first, end));
    return kn_build_cast(s->b, given, x->type.dtype);
}

static kn_value *channel_parameter(kn_paddle_step *s, int index, kn_value *x, double fallback) {
    return KN_PADDLE_CHECK(s, x->type.rank >= 2, "its input has no channels")
               ? parameter(s, index, x, 1, 2, fallback)
               : x;
}

static float epsilon_of(const kn_paddle_step *s) {
    return kn_paddle_float(s, "epsilon", 1e-5f);
}

/* Paddle's predictor uses the stored statistics whatever the file's flags say. A float16 model
 * keeps them in float32. */
kn_value *kn_paddle_batch_norm(kn_paddle_step *s) {
    kn_value *x = kn_paddle_channels_first(s, kn_paddle_tensor(s, 0));
    kn_value *mean = kn_paddle_tensor(s, 1), *variance = kn_paddle_tensor(s, 2);
    kn_value *wide = kn_build_cast(s->b, x, mean->type.dtype);
    kn_value *scale = channel_parameter(s, 3, wide, 1), *bias = channel_parameter(s, 4, wide, 0);
    s->attrs.epsilon = epsilon_of(s);
    kn_value *y = KN_BUILD(s->b, &kn_op_batch_norm, &s->attrs, wide, scale, bias, mean, variance);
    return kn_paddle_channels_back(s, kn_build_cast(s->b, y, x->type.dtype));
}

kn_value *kn_paddle_layer_norm(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    int rank = x->type.rank, axis = kn_paddle_axis(s, kn_paddle_int(s, "begin_norm_axis", 1), rank);
    kn_value *scale = parameter(s, 1, x, axis, rank, 1), *bias = parameter(s, 2, x, axis, rank, 0);
    s->attrs.layer_norm.axis = axis - rank;
    s->attrs.layer_norm.epsilon = epsilon_of(s);
    return KN_BUILD(s->b, &kn_op_layer_normalization, &s->attrs, x, scale, bias);
}

kn_value *kn_paddle_instance_norm(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_value *scale = channel_parameter(s, 1, x, 1), *bias = channel_parameter(s, 2, x, 0);
    s->attrs.epsilon = epsilon_of(s);
    return KN_BUILD(s->b, &kn_op_instance_normalization, &s->attrs, x, scale, bias);
}

kn_value *kn_paddle_group_norm(kn_paddle_step *s) {
    kn_value *x = kn_paddle_channels_first(s, kn_paddle_tensor(s, 0));
    kn_value *scale = channel_parameter(s, 1, x, 1), *bias = channel_parameter(s, 2, x, 0);
    return kn_paddle_channels_back(
        s, kn_build_group_norm(s->b, x, scale, bias, kn_paddle_int(s, "groups", 1), epsilon_of(s)));
}

kn_value *kn_paddle_embedding(kn_paddle_step *s) {
    kn_builder *b = s->b;
    kn_value *ids = kn_paddle_tensor(s, 0), *y = KN_APPLY(b, gather, kn_paddle_tensor(s, 1), ids);
    int64_t padding = kn_paddle_int(s, "padding_idx", -1);
    if (padding < 0)
        return y;
    kn_value *is_padding = kn_build_unsqueezed(
        b, kn_build_with(b, &kn_op_equal, ids, (double)padding), 1u << ids->type.rank);
    return KN_APPLY(b, where, is_padding, kn_build_scalar(b, y->type.dtype, 0), y);
}
