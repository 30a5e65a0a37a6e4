/* Functions of one element. The polynomials are minimax fits, highest power first. All pass a NaN
 * through. */

typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));

#define POLYNOMIAL(x, ...)                                                                         \
    horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE vec horner(vec x, const float *coefficients, int count) {
    vec sum = vec_splat(coefficients[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

INLINE vec vec_abs(vec x) {
    return (vec)((vec_bits)x & 0x7FFFFFFFu);
}

INLINE vec vec_clamp(vec x, float low, float high) {
    return vec_lower(vec_raise(x, vec_splat(low)), vec_splat(high));
}

/* Adding this to n leaves n + 127, which is the exponent field of 2^n, in the low bits. */
#define ROUNDER (0x1.8p23f + 127)

/* e^x is 2^n e^r, with n the whole number nearest to x / ln 2. It is for x in [-88, 89], and gives
 * 0 and infinity at those ends. A `rounder` that is one less halves the result. */
INLINE vec bounded_exp(vec x, vec rounder) {
    const float ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f, log2_e = 1.44269504f;
    vec rounded = vec_fma(x, vec_splat(log2_e), rounder), n = rounded - rounder;
    vec r = vec_fma(n, vec_splat(-ln2_low), vec_fma(n, vec_splat(-ln2_high), x));
    return POLYNOMIAL(r, 0.00138146356f, 0.00836872792f, 0.0416683884f, 0.166665205f, 0.499999934f,
                      1, 1) *
           (vec)((vec_bits)rounded << 23);
}

/* Just short of overflow, e^x is finite though 2^n is not. */
INLINE vec exponential(vec x) {
    vec rounder = vec_select_negative(x, vec_splat(ROUNDER), vec_splat(ROUNDER - 1));
    return bounded_exp(vec_clamp(x, -88, 89), rounder) *
           vec_select_negative(x, vec_splat(1), vec_splat(2));
}

INLINE vec sigmoid(vec x) {
    return vec_splat(1) / (bounded_exp(vec_clamp(-x, -88, 89), vec_splat(ROUNDER)) + vec_splat(1));
}

/* The share of a normal distribution that lies more than t >= 0 deviations above its mean, as a
 * power of two. That needs no division, keeps four digits however small it is, and reaches
 * exactly 0. */
INLINE vec normal_tail(vec t) {
    vec power =
        POLYNOMIAL(vec_lower(t, vec_splat(14)), 5.94962066e-11f, -4.03462641e-09f, 1.14843886e-07f,
                   -1.73921967e-06f, 1.38680816e-05f, -2.75173425e-05f, -0.000610296091f,
                   0.0078042564f, -0.0530872233f, -0.458997101f, -1.15112901f, -1);
    power = vec_raise(power, vec_splat(-127));
    vec rounded = power + vec_splat(ROUNDER), rest = power - (rounded - vec_splat(ROUNDER));
    return POLYNOMIAL(rest, 0.00132647593f, 0.0096715354f, 0.0555073388f, 0.240222418f,
                      0.693146977f, 1) *
           (vec)((vec_bits)rounded << 23);
}

INLINE vec gelu(vec x) {
    vec tail = normal_tail(vec_abs(x));
    return x * vec_select_negative(x, tail, vec_splat(1) - tail);
}

/* An odd function that tends to 1. Near 0, where `far` has cancelled, its Taylor series serves. */
INLINE vec odd_function(vec x, float reach, vec series, vec far) {
    vec signed_far = (vec)((vec_bits)far | ((vec_bits)x & 0x80000000u));
    return vec_select_negative(vec_abs(x) - vec_splat(reach), x * series, signed_far);
}

INLINE vec error_function(vec x) {
    vec series = POLYNOMIAL(x * x, -0.000854832702f, 0.00522397763f, -0.0268661706f, 0.112837917f,
                            -0.376126389f, 1.12837917f);
    vec tail = normal_tail(vec_abs(x) * vec_splat(1.41421356f));
    return odd_function(x, 0.5f, series, vec_fma(tail, vec_splat(-2), vec_splat(1)));
}

INLINE vec hyperbolic_tangent(vec x) {
    vec series = POLYNOMIAL(x * x, 62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1);
    vec tail = sigmoid(vec_abs(x) * vec_splat(-2));
    return odd_function(x, 0.3f, series, vec_fma(tail, vec_splat(-2), vec_splat(1)));
}

INLINE vec curve(vec x, kn_activation_kind kind, vec slope, vec shift) {
    switch (kind) {
    case KN_ACTIVATION_HARD_SIGMOID:
        return vec_clamp(vec_fma(x, slope, shift), 0, 1);
    case KN_ACTIVATION_HARD_SWISH:
        return x * vec_clamp(vec_fma(x, slope, shift), 0, 1);
    case KN_ACTIVATION_SIGMOID:
        return sigmoid(x);
    case KN_ACTIVATION_SILU:
        return x * sigmoid(x);
    case KN_ACTIVATION_GELU:
        return gelu(x);
    case KN_ACTIVATION_GELU_TANH:
        return x * sigmoid(x * POLYNOMIAL(x * x, 1.59576912f * 0.044715f, 1.59576912f));
    case KN_ACTIVATION_TANH:
        return hyperbolic_tangent(x);
    case KN_ACTIVATION_ERF:
        return error_function(x);
    case KN_ACTIVATION_EXP:
        return exponential(x);
    case KN_ACTIVATION_SQRT:
        return vec_sqrt(x);
    case KN_ACTIVATION_RECIPROCAL:
        return vec_splat(1) / x;
    case KN_ACTIVATION_SQUARE:
        return x * x;
    case KN_ACTIVATION_CUBE:
        return x * x * x;
    case KN_ACTIVATION_ABS:
        return vec_abs(x);
    default:
        return -x;
    }
}

INLINE void bend_pixels(const float *source, int64_t stride, const kn_sink *sink, int64_t pixels,
                        int64_t channels, kn_activation_kind kind) {
    const vec slope = vec_splat(sink->activation.low), shift = vec_splat(sink->activation.high);
    const int64_t target_stride = sink->output_stride;
    float *target = sink->output;
    for (; pixels > 0; pixels--, source += stride, target += target_stride) {
        int64_t c = 0;
        /* One vector's chain of operations is too long for the processor to overlap with the next.
         */
        for (; kind < KN_ACTIVATION_TANH && c + (int64_t)3 * LANES <= channels;
             c += (int64_t)3 * LANES) {
            vec values[3];
            UNROLL
            for (int64_t v = 0; v < 3; v++)
                values[v] = curve(vec_load(source + c + v * LANES), kind, slope, shift);
            UNROLL
            for (int64_t v = 0; v < 3; v++)
                vec_store(target + c + v * LANES, values[v]);
        }
        for (; c < channels; c += LANES)
            vec_store_upto(target + c,
                           curve(vec_load_upto(source + c, channels - c), kind, slope, shift),
                           channels - c);
    }
}

/* From `source` through the sink's curve to its output. */
static __attribute__((noinline)) void bend(const float *source, int64_t stride, const kn_sink *sink,
                                           int64_t pixels, int64_t channels) {
    if (stride == channels && sink->output_stride == channels) {
        channels *= pixels;
        pixels = 1;
    }
    UNROLL
    for (int kind = KN_FIRST_CURVE; kind <= KN_LAST_CURVE; kind++)
        if (sink->activation.kind == (kn_activation_kind)kind)
            bend_pixels(source, stride, sink, pixels, channels, (kn_activation_kind)kind);
}

/* Every kernel that drains ends with this. A curve needs more registers than a tile leaves, and
 * more code than every kernel could hold, so it runs over the output while that is in cache. */
INLINE void finish_sink(const kn_sink *sink, int64_t pixels, int64_t channels) {
    if (sink->activation.kind >= KN_FIRST_CURVE)
        bend(sink->output, sink->output_stride, sink, pixels, channels);
}
