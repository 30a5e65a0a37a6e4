/* Reading the layers of transformers. Inside, tensors are [batch, heads, sequence, features]. */
#include <inttypes.h>
#include <math.h>

#include "formats/onnx/layer_rules.h"

enum { BATCH, HEADS, SEQUENCE, FEATURES };

/* Whether two dimensions are sure to be equal. */
static bool same_dim(int64_t a, int64_t b) {
    return a == b && a != KN_DIM_UNKNOWN;
}

/* From [batch, sequence, heads * features]; four dimensions stay as they are. */
static kn_value *split_heads(kn_onnx_draft *self, kn_value *x, const char *attribute) {
    kn_builder *b = &self->b;
    if (x->type.rank == 4)
        return x;
    int64_t heads = kn_onnx_get_int(self, attribute, 0), width = x->type.dims[2];
    if (!KN_BUILD_CHECK(b, x->type.rank == 3 && heads > 0 && (width < 0 || width % heads == 0),
                        "%s needs four dimensions, or three and a `%s` that divides the last",
                        kn_type_text(&x->type, &b->graph->symbols).text, attribute))
        return x;
    x = KN_APPLY(b, reshape, x, KN_BUILD_INTS(b, 0, 0, heads, width < 0 ? -1 : width / heads));
    return kn_build_swapped(b, x, HEADS, SEQUENCE);
}

static kn_value *merge_heads(kn_builder *b, kn_value *x) {
    x = kn_build_swapped(b, x, HEADS, SEQUENCE);
    int64_t width = kn_type_span(&x->type, 2, 4);
    return KN_APPLY(b, reshape, x, KN_BUILD_INTS(b, 0, 0, width > 0 ? width : -1));
}

/* x times y, where several heads of x share one of y: they count as more rows, so y is not copied.
 */
static kn_value *grouped_product(kn_builder *b, kn_value *x, kn_value *y) {
    int64_t heads = x->type.dims[HEADS], shared = y->type.dims[HEADS];
    if (same_dim(heads, shared) || shared == 1)
        return KN_APPLY(b, matmul, x, y);
    if (!KN_BUILD_CHECK(b, heads < 0 || shared < 0 || (shared > 0 && heads % shared == 0),
                        "%" PRId64 " query heads cannot share %" PRId64 " key or value heads",
                        heads, shared))
        return x;
    kn_value *leading = kn_build_live_dims(b, y, BATCH, SEQUENCE), *rows = KN_BUILD_INTS(b, -1);
    kn_value *product =
        KN_APPLY(b, matmul,
                 KN_BUILD_RESHAPED(b, x, leading, rows, kn_build_live_dims(b, x, FEATURES, 4)), y);
    leading = kn_build_live_dims(b, x, BATCH, FEATURES);
    return KN_BUILD_RESHAPED(b, product, leading, kn_build_live_dims(b, y, FEATURES, 4));
}

/* What to add to the scores: 0 where `allowed`, and minus infinity elsewhere. */
static kn_value *bias_from(kn_builder *b, kn_value *allowed, kiln_dtype dtype) {
    kn_value *zero = kn_build_scalar(b, dtype, 0);
    return KN_APPLY(b, where, allowed, zero, kn_build_scalar(b, dtype, -INFINITY));
}

static kn_value *sum_of(kn_builder *b, kn_value *sum, kn_value *part) {
    return sum && part ? KN_APPLY(b, add, sum, part) : sum ? sum : part;
}

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

static kn_value *mask_bias(kn_onnx_draft *self, kn_value *key) {
    kn_builder *b = &self->b;
    kn_value *mask = self->inputs[MASK];
    kiln_dtype dtype = key->type.dtype;
    int rank = mask->type.rank;
    mask =
        mask->type.dtype == KILN_BOOL ? bias_from(b, mask, dtype) : kn_build_cast(b, mask, dtype);
    if (self->opset < 24 || rank == 0 ||
        same_dim(mask->type.dims[rank - 1], key->type.dims[SEQUENCE]))
        return mask;
    /* A mask may be shorter than the keys. */
    kn_value *total = kn_build_live_dims(b, key, SEQUENCE, FEATURES);
    kn_value *missing = kn_build_with(
        b, &kn_op_max, KN_APPLY(b, sub, total, kn_build_live_dims(b, mask, rank - 1, rank)), 0);
    kn_value *pads = KN_BUILD_JOINED(
        b, 0, kn_build_ints(b, (int64_t[2 * KN_MAX_RANK]){0}, 2 * rank - 1), missing);
    return KN_APPLY(b, pad, mask, pads, kn_build_scalar(b, dtype, -INFINITY));
}

/* The mask, causality and the keys' padding together; NULL if there is none of them. */
static kn_value *attention_bias(kn_onnx_draft *self, kn_value *query, kn_value *key) {
    kn_builder *b = &self->b;
    kn_value *bias = kn_onnx_input(self, MASK) ? mask_bias(self, key) : NULL;
    kn_value *past = kn_onnx_input(self, PAST_KEY), *counts = kn_onnx_input(self, KEY_COUNTS);
    bool causal = kn_onnx_get_int(self, "is_causal", 0);
    if (!causal && !counts)
        return bias;
    kn_value *columns = kn_build_count_to(b, kn_build_live_dims(b, key, SEQUENCE, FEATURES));
    if (causal) {
        kn_value *rows = kn_build_count_to(b, kn_build_live_dims(b, query, SEQUENCE, FEATURES));
        rows = sum_of(b, rows, past ? kn_build_live_dims(b, past, SEQUENCE, FEATURES) : NULL);
        kn_value *allowed = KN_APPLY(b, less_or_equal, columns, kn_build_along(b, rows, 0, 2));
        bias = sum_of(b, bias, bias_from(b, allowed, key->type.dtype));
    }
    if (counts)
        bias = sum_of(b, bias,
                      bias_from(b, KN_APPLY(b, less, columns, kn_build_along(b, counts, BATCH, 4)),
                                key->type.dtype));
    return bias;
}

static kn_value *scaled_query(kn_onnx_draft *self, kn_value *query) {
    kn_builder *b = &self->b;
    float scale = kn_onnx_get_float(self, "scale", 0);
    if (scale != 0)
        return kn_build_with(b, &kn_op_mul, query, scale);
    if (query->type.dims[FEATURES] > 0)
        return kn_build_with(b, &kn_op_mul, query, 1 / sqrt((double)query->type.dims[FEATURES]));
    kn_value *size = kn_build_cast(b, kn_build_live_dims(b, query, FEATURES, 4), query->type.dtype);
    return KN_APPLY(b, div, query, KN_APPLY(b, sqrt, size));
}

/* It works in float32 or wider, whatever `softmax_precision` allows. */
kiln_status kn_onnx_read_attention(kn_onnx_draft *self) {
    enum { PRODUCT, CAPPED, BIASED, WEIGHTS, STAGES };
    kn_builder *b = &self->b;
    int64_t shown = kn_onnx_get_int(self, "qk_matmul_output_mode", PRODUCT);
    KN_REQUIRE(shown >= 0 && shown < STAGES, KILN_ERROR_FORMAT,
               "`qk_matmul_output_mode` must be from 0 to 3");
    KN_REQUIRE(!kn_onnx_input(self, PAST_KEY) == !kn_onnx_input(self, PAST_VALUE),
               KILN_ERROR_FORMAT, "`past_key` and `past_value` must be given together");
    kiln_dtype dtype = self->inputs[QUERY]->type.dtype;
    KN_REQUIRE(kn_dtype_is_float(dtype), KILN_ERROR_TYPE, "the query must be floating-point");
    kn_value *parts[3], *stages[STAGES];
    for (int i = QUERY; i <= VALUE; i++) {
        parts[i] = split_heads(self, self->inputs[i], i == QUERY ? "q_num_heads" : "kv_num_heads");
        if (i != QUERY && kn_onnx_input(self, PAST_KEY))
            parts[i] = KN_BUILD_JOINED(b, SEQUENCE, self->inputs[PAST_KEY + i - KEY], parts[i]);
        if (i != QUERY)
            KN_TRY(kn_onnx_set_output(self, i, parts[i]));
        parts[i] = kn_build_cast(b, parts[i], dtype == KILN_FLOAT64 ? dtype : KILN_FLOAT32);
    }
    kn_value *query = scaled_query(self, parts[QUERY]);
    stages[CAPPED] = stages[PRODUCT] =
        grouped_product(b, query, kn_build_swapped(b, parts[KEY], SEQUENCE, FEATURES));
    float cap = kn_onnx_get_float(self, "softcap", 0);
    if (cap > 0)
        stages[CAPPED] = kn_build_with(
            b, &kn_op_mul, KN_APPLY(b, tanh, kn_build_with(b, &kn_op_div, stages[PRODUCT], cap)),
            cap);
    stages[BIASED] = sum_of(b, stages[CAPPED], attention_bias(self, query, parts[KEY]));
    stages[WEIGHTS] = KN_APPLY(b, softmax, stages[BIASED]);
    if (kn_onnx_wants(self, 3))
        self->outputs[3] = kn_build_cast(b, stages[shown], dtype);
    kn_value *y = kn_build_cast(b, grouped_product(b, stages[WEIGHTS], parts[VALUE]), dtype);
    return kn_onnx_set_output(self, 0, self->inputs[QUERY]->type.rank == 3 ? merge_heads(b, y) : y);
}

kiln_status kn_onnx_read_rotary_embedding(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = split_heads(self, self->inputs[0], "num_heads"),
             *positions = kn_onnx_input(self, 3), *waves[2];
    for (int i = 0; i < 2; i++) {
        kn_value *cache = self->inputs[1 + i];
        waves[i] = kn_build_unsqueezed(b, positions ? KN_APPLY(b, gather, cache, positions) : cache,
                                       1u << HEADS);
    }
    int64_t turned = kn_onnx_get_int(self, "rotary_embedding_dim", 0),
            size = x->type.dims[FEATURES];
    int64_t half = waves[0]->type.dims[FEATURES], merged;
    bool partly = turned != 0 && turned != size,
         interleaved = kn_onnx_get_int(self, "interleaved", 0);
    if (!turned)
        turned = size >= 0 ? size : 2 * half;
    if (!KN_BUILD_CHECK(b,
                        waves[0]->type.rank == 4 && waves[1]->type.rank == 4 && turned > 0 &&
                            turned % 2 == 0 && (size < 0 || turned <= size) &&
                            kn_dim_merge(half, turned / 2, &merged),
                        "the caches must hold, for each position, half as many values as a head "
                        "has features to rotate"))
        return b->status;
    kn_value *real =
        kn_build_sliced(b, x, FEATURES, 0, interleaved ? turned : turned / 2, 1 + interleaved);
    kn_value *imaginary =
        kn_build_sliced(b, x, FEATURES, interleaved ? 1 : turned / 2, turned, 1 + interleaved);
    kn_value *parts[2];
    for (int i = 0; i < 2; i++) {
        kn_value *first = KN_APPLY(b, mul, real, waves[i]),
                 *second = KN_APPLY(b, mul, imaginary, waves[!i]);
        parts[i] =
            kn_build_unsqueezed(b, KN_BUILD(b, i ? &kn_op_add : &kn_op_sub, NULL, first, second),
                                interleaved ? 1u << 4 : 0);
    }
    kn_value *y = kn_build_joined(b, -1, parts, 2);
    if (interleaved)
        y = KN_APPLY(b, reshape, y, KN_BUILD_INTS(b, 0, 0, 0, turned));
    if (partly)
        y = KN_BUILD_JOINED(b, FEATURES, y, kn_build_sliced(b, x, FEATURES, turned, INT64_MAX, 1));
    return kn_onnx_set_output(self, 0, self->inputs[0]->type.rank == 3 ? merge_heads(b, y) : y);
}

kiln_status kn_onnx_read_causal_conv(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0], *weights = self->inputs[1], *past = kn_onnx_input(self, 3);
    int64_t kept = weights->type.dims[2] - 1, merged;
    KN_REQUIRE(x->type.rank == 3 && weights->type.rank == 3 && kn_type_is_static(&weights->type) &&
                   kept >= 0 && (!past || kn_dim_merge(past->type.dims[2], kept, &merged)),
               KILN_ERROR_TYPE,
               "it takes an input [N,C,L], fixed-size weights [C,1,K] and a state [N,C,K-1]");
    bool gated =
        kn_onnx_get_choice(self, "activation", (const char *[]){"none", "silu", "swish", NULL});
    kn_value *padded = past ? KN_BUILD_JOINED(b, 2, past, x)
                            : KN_APPLY(b, pad, x, KN_BUILD_INTS(b, 0, 0, kept, 0, 0, 0));
    kn_value *y = KN_BUILD(b, &kn_op_conv, &(kn_attrs){.window.group = weights->type.dims[0]},
                           padded, weights, kn_onnx_input(self, 2));
    if (gated)
        y = kn_build_cast(b, kn_build_swish(b, kn_build_widened(b, y), 1), x->type.dtype);
    KN_TRY(kn_onnx_set_output(self, 0, y));
    return kn_onnx_set_output(self, 1,
                              kn_build_sliced(b, padded, 2, -kept, kept ? INT64_MAX : 0, 1));
}
