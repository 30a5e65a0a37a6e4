/* Depthwise convolution, and grouped convolution where a vector holds whole groups. Each input
 * vector is loaded once for all the pixels that use it. */

/* In each lane, input `member` of that lane's group. */
INLINE vec load_member(const float *source, int64_t count, int group, int member) {
    if (group == LANES)
        return vec_splat(source[member]);
    vec value = vec_load_upto(source, count);
#if LANES > 4
    if (group > 1)
        value = vec_spread(value, group, member);
#endif
    return value;
}

/* Adds input pixel `x` of a row to the sums that it lies under. */
INLINE void add_pixel(vec *sums, int width, int stride, int x, vec value, const vec *taps) {
    UNROLL
    for (int t = 0; t < width; t++) {
        int p = (x - t) / stride;
        if (x >= t && (x - t) % stride == 0 && p < KN_DEPTHWISE_PIXELS)
            sums[p] = vec_accumulate(sums[p], value, taps[t]);
    }
}

INLINE void depthwise_vector(const kn_depthwise *job, int width, int stride, int group,
                             const float *weights, int64_t channel, int64_t count) {
    const int span = (KN_DEPTHWISE_PIXELS - 1) * stride + width;
    vec sums[KN_DEPTHWISE_PIXELS];
    UNROLL
    for (int p = 0; p < KN_DEPTHWISE_PIXELS; p++)
        sums[p] = vec_load(weights);
    weights += LANES;

    const float *const *inputs = job->inputs;
    const int64_t offset = job->offset + channel;
    for (int64_t row = job->filter_rows; row > 0; row--, inputs += span) {
        for (int member = 0; member < group; member++) {
            vec taps[7];
            UNROLL
            for (int64_t t = 0; t < width; t++)
                taps[t] = vec_load(weights + (t * group + member) * LANES);
            UNROLL
            for (int x = 0; x < span; x++)
                add_pixel(sums, width, stride, x,
                          load_member(inputs[x] + offset, count, group, member), taps);
        }
        weights += (int64_t)width * group * LANES;
    }
    drain(sums, KN_DEPTHWISE_PIXELS, 1, &job->sink, channel, job->pixels, count);
}

INLINE void depthwise(const kn_depthwise *job, int width, int stride, int group) {
    const float *weights = job->weights;
    int64_t channel = 0, step = (1 + job->filter_rows * width * group) * LANES;
    for (; channel + LANES <= job->channels; channel += LANES, weights += step)
        depthwise_vector(job, width, stride, group, weights, channel, LANES);
    if (group < LANES && channel < job->channels)
        depthwise_vector(job, width, stride, group, weights, channel,
                         (job->channels - channel) % LANES);
    finish_sink(&job->sink, job->pixels, job->channels);
}

#define DEPTHWISE_KERNEL(width, stride)                                                            \
    static void depthwise_##width##_stride_##stride(const kn_depthwise *job) {                     \
        depthwise(job, width, stride, 1);                                                          \
    }

DEPTHWISE_KERNEL(1, 1)
DEPTHWISE_KERNEL(3, 1)
DEPTHWISE_KERNEL(3, 2)
DEPTHWISE_KERNEL(5, 1)
DEPTHWISE_KERNEL(5, 2)
DEPTHWISE_KERNEL(7, 1)

#define GROUPED_KERNEL(group, stride)                                                              \
    static void grouped_##group##_stride_##stride(const kn_depthwise *job) {                       \
        if ((group) <= LANES)                                                                      \
            depthwise(job, 3, stride, group);                                                      \
    }

GROUPED_KERNEL(4, 1)
GROUPED_KERNEL(4, 2)
GROUPED_KERNEL(8, 1)
GROUPED_KERNEL(8, 2)
GROUPED_KERNEL(16, 1)
GROUPED_KERNEL(16, 2)

#define GROUPED_KERNELS(group)                                                                     \
    { grouped_##group##_stride_1, grouped_##group##_stride_2 }

#if REGISTERS >= 32
/* Walks down the image, and keeps in registers the input rows that the next output row shares. The
 * sums have the order of depthwise_vector's. */
INLINE void rolling_vector(const kn_depthwise *job, int stride, bool is_whole, const float *weights,
                           int64_t channel) {
    const int64_t count = is_whole ? LANES : job->channels - channel;
    enum { SIDE = 3, LONGEST = (KN_DEPTHWISE_PIXELS - 1) * 2 + SIDE };
    const int span = (KN_DEPTHWISE_PIXELS - 1) * stride + SIDE, shared = SIDE - stride;
    const int64_t offset = job->offset + channel;
    const float *const *inputs = job->inputs;
    vec kept[SIDE - 1][LONGEST];
    UNROLL
    for (int row = 0; row < shared; row++, inputs += span) {
        UNROLL
        for (int x = 0; x < span; x++)
            kept[row][x] = vec_load_upto(inputs[x] + offset, count);
    }
    kn_sink sink = job->sink;
    const int64_t row_floats = job->row_pixels * sink.output_stride;
    for (int64_t y = job->rows; y > 0; y--, sink.output += row_floats) {
        vec sums[KN_DEPTHWISE_PIXELS];
        UNROLL
        for (int p = 0; p < KN_DEPTHWISE_PIXELS; p++)
            sums[p] = vec_load(weights);
        UNROLL
        for (int row = 0; row < SIDE; row++) {
            vec taps[SIDE];
            UNROLL
            for (int64_t t = 0; t < SIDE; t++)
                taps[t] = vec_load(weights + (1 + (int64_t)row * SIDE + t) * LANES);
            UNROLL
            for (int x = 0; x < span; x++) {
                vec value = row < shared ? kept[row][x] : vec_load_upto(inputs[x] + offset, count);
                add_pixel(sums, SIDE, stride, x, value, taps);
                if (row >= stride)
                    kept[row - stride][x] = value;
            }
            if (row >= shared)
                inputs += span;
        }
        if (is_whole)
            drain_tile(sums, KN_DEPTHWISE_PIXELS, 1, &sink, channel);
        else
            drain(sums, KN_DEPTHWISE_PIXELS, 1, &sink, channel, job->pixels, count);
        if (sink.residual)
            sink.residual += job->row_pixels * sink.residual_stride;
    }
}

INLINE void rolling(const kn_depthwise *job, int stride) {
    const float *weights = job->weights;
    const int64_t step = (int64_t)(1 + 3 * 3) * LANES;
    for (int64_t channel = 0; channel < job->channels; channel += LANES, weights += step) {
        if (job->pixels == KN_DEPTHWISE_PIXELS && channel + LANES <= job->channels)
            rolling_vector(job, stride, true, weights, channel);
        else
            rolling_vector(job, stride, false, weights, channel);
    }
    for (int64_t y = 0; job->sink.activation.kind >= KN_FIRST_CURVE && y < job->rows; y++) {
        kn_sink sink = kn_sink_at(&job->sink, y * job->row_pixels, 0);
        finish_sink(&sink, job->pixels, job->channels);
    }
}

static void rolling_stride_1(const kn_depthwise *job) {
    rolling(job, 1);
}

static void rolling_stride_2(const kn_depthwise *job) {
    rolling(job, 2);
}

#define ROLLING_KERNELS                                                                            \
    { rolling_stride_1, rolling_stride_2 }
#else
#define ROLLING_KERNELS                                                                            \
    { NULL }
#endif
