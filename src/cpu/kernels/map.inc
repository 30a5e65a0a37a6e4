/* Arithmetic on each element. */

/* 1 / (1 + e^-x), to a few units in the last place. e^t is 2^n e^r, with n the whole number nearest
 * to t / ln 2 and e^r from its Taylor series. */
INLINE vec sigmoid(vec x) {
    typedef uint32_t bits __attribute__((vector_size(sizeof(vec))));
    const float ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f, log2_e = 1.44269504f;
    /* Adding this leaves n + 127, which is the exponent field of 2^n, in the low bits. */
    const vec rounder = vec_splat(0x1.8p23f + 127);
    /* At the upper bound 2^n is infinity, so the result there is 0. */
    vec t = vec_lower(vec_raise(-x, vec_splat(-87)), vec_splat(89));
    vec rounded = vec_fma(t, vec_splat(log2_e), rounder), n = rounded - rounder;
    vec r = vec_fma(n, vec_splat(-ln2_low), vec_fma(n, vec_splat(-ln2_high), t));
    vec series = vec_splat(1);
    UNROLL
    for (int term = 7; term > 0; term--)
        series = vec_fma(series, r * vec_splat(1 / (float)term), vec_splat(1));
    return vec_splat(1) / vec_fma(series, (vec)((bits)rounded << 23), vec_splat(1));
}

INLINE vec map_vector(kn_map_kind kind, const float *const *operands, int64_t channel,
                      int64_t count) {
    vec a = vec_load_upto(operands[0] + channel, count);
    if (kind == KN_MAP_COPY)
        return a;
    if (kind == KN_MAP_SIGMOID)
        return sigmoid(a);
    if (kind == KN_MAP_ROUND_TO_HALF)
        return vec_round_to_half(a);
    vec b = vec_load_upto(operands[1] + channel, count);
    switch (kind) {
    case KN_MAP_ADD:
        return a + b;
    case KN_MAP_SUBTRACT:
        return a - b;
    case KN_MAP_MULTIPLY:
        return a * b;
    case KN_MAP_DIVIDE:
        return a / b;
    default:
        break;
    }
    vec affine = vec_fma(a, b, vec_load_upto(operands[2] + channel, count));
    if (kind == KN_MAP_AFFINE)
        return affine;
    vec gate = vec_lower(vec_raise(affine, vec_splat(0)), vec_splat(1));
    return kind == KN_MAP_HARD_SIGMOID ? gate : a * gate;
}

INLINE void map_pixels(const kn_element_map *job, kn_map_kind kind) {
    const kn_sink sink = job->sink; /* a copy, which the stores below cannot alias */
    const int64_t channels = job->channels;
    for (int64_t pixel = 0; pixel < job->pixels; pixel++) {
        const float *operands[3];
        UNROLL
        for (int i = 0; i < 3; i++)
            operands[i] = job->operands[i] + pixel * job->strides[i];
        int64_t c = 0;
        for (; c + LANES <= channels; c += LANES)
            drain_vector(map_vector(kind, operands, c, LANES), &sink, pixel, c, LANES);
        if (c < channels)
            drain_vector(map_vector(kind, operands, c, channels - c), &sink, pixel, c,
                         channels - c);
    }
}

static void map(const kn_element_map *job) {
    UNROLL
    for (int kind = KN_MAP_COPY; kind <= KN_MAP_HARD_SWISH; kind++)
        if (job->kind == (kn_map_kind)kind)
            map_pixels(job, (kn_map_kind)kind);
}
