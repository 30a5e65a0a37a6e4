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
            for (int x = 0; x < span; x++) {
                vec value = load_member(inputs[x] + offset, count, group, member);
                UNROLL
                for (int t = 0; t < width; t++) {
                    int p = (x - t) / stride;
                    if (x >= t && (x - t) % stride == 0 && p < KN_DEPTHWISE_PIXELS)
                        sums[p] = vec_accumulate(sums[p], value, taps[t]);
                }
            }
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
