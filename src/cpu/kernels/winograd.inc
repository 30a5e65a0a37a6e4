/* The transforms of Winograd's F(m x m, r x r), whose patches are n = m + r - 1 pixels wide.
 *
 * They evaluate polynomials at 0, +-1 and infinity for n = 4, and at 0, +-NEAR, +-FAR and infinity
 * for n = 6. With fused multiply-adds these points cost no more than the textbook's 1 and 2, and
 * they round less. All their powers below are exact in a float. */
#define NEAR 0.625f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* a + factor * b */
INLINE vec plus(vec a, float factor, vec b) {
    return vec_fma(vec_splat(factor), b, a);
}

/* n values to n */
INLINE void input_line(int n, const vec *d, vec *v) {
    if (n == 4) {
        v[0] = d[2] - d[0];
        v[1] = d[2] + d[1];
        v[2] = d[2] - d[1];
        v[3] = d[3] - d[1];
        return;
    }
    vec near_even = plus(d[4], -FAR2, d[2]), near_odd = plus(d[3], -FAR2, d[1]);
    vec far_even = plus(d[4], -NEAR2, d[2]), far_odd = plus(d[3], -NEAR2, d[1]);
    v[0] = plus(near_even, -NEAR2, plus(d[2], -FAR2, d[0]));
    v[1] = plus(near_even, NEAR, near_odd);
    v[2] = plus(near_even, -NEAR, near_odd);
    v[3] = plus(far_even, FAR, far_odd);
    v[4] = plus(far_even, -FAR, far_odd);
    v[5] = plus(plus(d[5], -FAR2, d[3]), -NEAR2, near_odd);
}

/* n values to m */
INLINE void output_line(int n, int m, const vec *s, vec *y) {
    vec near_even = s[1] + s[2], near_odd = s[1] - s[2];
    if (n == 4) {
        y[0] = s[0] + near_even;
        y[1] = near_odd + s[3];
        return;
    }
    vec far_even = s[3] + s[4], far_odd = s[3] - s[4];
    y[0] = s[0] + near_even + far_even;
    if (m == 2) {
        y[1] = plus(plus(s[5], NEAR, near_odd), FAR, far_odd);
        return;
    }
    y[1] = plus(near_odd * vec_splat(NEAR), FAR, far_odd);
    y[2] = plus(near_even * vec_splat(NEAR2), FAR2, far_even);
    y[3] = plus(plus(s[5], NEAR * NEAR2, near_odd), FAR * FAR2, far_odd);
}

/* The filter at `point` and at its negative, divided by `norm`. */
INLINE void filter_pair(int r, const vec *g, float point, float norm, vec *u) {
    float square = point * point;
    vec even = plus(g[0], square, r == 3 ? g[2] : plus(g[2], square, g[4])) * vec_splat(1 / norm);
    vec odd = r == 3 ? g[1] : plus(g[1], square, g[3]);
    u[0] = plus(even, point / norm, odd);
    u[1] = plus(even, -point / norm, odd);
}

/* r values to n. Each is divided by the product of its point's distances to the other points. */
INLINE void filter_line(int n, int r, const vec *g, vec *u) {
    if (n == 4) {
        u[0] = -g[0];
        filter_pair(r, g, 1, 2, u + 1);
    } else {
        u[0] = g[0] * vec_splat(1 / (NEAR2 * FAR2));
        filter_pair(r, g, NEAR, 2 * NEAR2 * (NEAR2 - FAR2), u + 1);
        filter_pair(r, g, FAR, 2 * FAR2 * (FAR2 - NEAR2), u + 3);
    }
    u[n - 1] = g[r - 1];
}

INLINE void input_vector(int n, bool is_affine, const kn_winograd_input *job, int64_t channel,
                         int64_t count) {
    const int64_t stride = job->stride;
    float *target = job->target + channel;
    vec half[6][6], line[6], result[6];
    UNROLL
    for (int x = 0; x < n; x++) {
        UNROLL
        for (int y = 0; y < n; y++) {
            line[y] = vec_load_upto(job->pixels[y * n + x] + channel, count);
            if (is_affine)
                line[y] = vec_fma(line[y], vec_load(job->scales + channel),
                                  vec_load(job->shifts[y * n + x] + channel));
        }
        input_line(n, line, result);
        UNROLL
        for (int y = 0; y < n; y++)
            half[y][x] = result[y];
    }
    UNROLL
    for (int y = 0; y < n; y++) {
        input_line(n, half[y], result);
        UNROLL
        for (int x = 0; x < n; x++, target += stride)
            vec_store(target, result[x]);
    }
}

INLINE void input_channels(int n, bool is_affine, const kn_winograd_input *job) {
    int64_t c = 0;
    for (; c + LANES <= job->channels; c += LANES)
        input_vector(n, is_affine, job, c, LANES);
    if (c < job->channels)
        input_vector(n, is_affine, job, c, (job->channels - c) % LANES);
}

#define WINOGRAD_INPUT(n)                                                                          \
    static void winograd_input_##n(const kn_winograd_input *job) {                                 \
        if (job->scales)                                                                           \
            input_channels(n, true, job);                                                          \
        else                                                                                       \
            input_channels(n, false, job);                                                         \
    }

WINOGRAD_INPUT(4)
WINOGRAD_INPUT(6)

INLINE void winograd_output(int n, int m, const kn_winograd_output *job) {
    const int64_t stride = job->stride;
    kn_sink sinks[4];
    for (int y = 0; y < m; y++)
        sinks[y] = kn_sink_at(&job->sink, y < job->rows ? y * job->image_width : 0, 0);
    for (int64_t c = 0; c < job->channels; c += LANES) {
        vec half[6][4], line[6], result[4];
        const float *sums = job->sums + c;
        UNROLL
        for (int y = 0; y < n; y++) {
            UNROLL
            for (int x = 0; x < n; x++, sums += stride)
                line[x] = vec_load(sums);
            output_line(n, m, line, half[y]);
        }
        vec pixels[4][4], bias = vec_load(job->biases + c);
        UNROLL
        for (int x = 0; x < m; x++) {
            UNROLL
            for (int y = 0; y < n; y++)
                line[y] = half[y][x];
            output_line(n, m, line, result);
            UNROLL
            for (int y = 0; y < m; y++)
                pixels[y][x] = result[y] + bias;
        }
        UNROLL
        for (int y = 0; y < m; y++)
            if (y < job->rows)
                drain(pixels[y], m, 1, &sinks[y], c, job->columns, job->channels - c);
    }
}

INLINE void winograd_filter(int n, int r, const float *taps, const float *scales, int64_t width,
                            float *target, int64_t stride) {
    for (int64_t c = 0; c < width; c += LANES) {
        vec half[6][5], line[5], result[6];
        UNROLL
        for (int64_t x = 0; x < r; x++) {
            UNROLL
            for (int64_t y = 0; y < r; y++)
                line[y] = vec_load(taps + (y * r + x) * width + c) * vec_load(scales + c);
            filter_line(n, r, line, result);
            UNROLL
            for (int y = 0; y < n; y++)
                half[y][x] = result[y];
        }
        float *next = target + c;
        UNROLL
        for (int y = 0; y < n; y++) {
            filter_line(n, r, half[y], result);
            UNROLL
            for (int x = 0; x < n; x++, next += stride)
                vec_store(next, result[x]);
        }
    }
}

#define WINOGRAD_KERNELS(m, r)                                                                     \
    static void winograd_output_##m##_##r(const kn_winograd_output *job) {                         \
        winograd_output((m) + (r)-1, m, job);                                                      \
    }                                                                                              \
    static void winograd_filter_##m##_##r(const float *taps, const float *scales, int64_t width,   \
                                          float *target, int64_t stride) {                         \
        winograd_filter((m) + (r)-1, r, taps, scales, width, target, stride);                      \
    }

WINOGRAD_KERNELS(2, 3)
WINOGRAD_KERNELS(4, 3)
WINOGRAD_KERNELS(2, 5)

#define WINOGRAD_FORM(m, r, n)                                                                     \
    {                                                                                              \
        (m), (r), "Winograd F(" #m "," #r ")", winograd_input_##n, winograd_output_##m##_##r,      \
            winograd_filter_##m##_##r                                                              \
    }
