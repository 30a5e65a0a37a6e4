/* Depthwise convolution. Each input vector is loaded once for all the pixels that use it. */

INLINE void depthwise_vector(const kn_depthwise *job, int width, int stride, const float *weights,
                             int64_t channel, int64_t count) {
    const int span = (KN_DEPTHWISE_PIXELS - 1) * stride + width;
    vec sums[KN_DEPTHWISE_PIXELS];
    UNROLL
    for (int p = 0; p < KN_DEPTHWISE_PIXELS; p++)
        sums[p] = vec_load(weights);
    weights += LANES;

    const float *const *inputs = job->inputs;
    for (int64_t row = job->filter_rows; row > 0; row--, inputs += span) {
        vec taps[5];
        UNROLL
        for (int t = 0; t < width; t++, weights += LANES)
            taps[t] = vec_load(weights);
        UNROLL
        for (int x = 0; x < span; x++) {
            vec value = vec_load_upto(inputs[x] + channel, count);
            UNROLL
            for (int t = 0; t < width; t++) {
                int p = (x - t) / stride;
                if (x >= t && (x - t) % stride == 0 && p < KN_DEPTHWISE_PIXELS)
                    sums[p] = vec_fma(value, taps[t], sums[p]);
            }
        }
    }
    drain(sums, KN_DEPTHWISE_PIXELS, 1, &job->sink, channel, job->pixels, count);
}

INLINE void depthwise(const kn_depthwise *job, int width, int stride) {
    const float *weights = job->weights;
    int64_t channel = 0, step = (1 + job->filter_rows * width) * LANES;
    for (; channel + LANES <= job->channels; channel += LANES, weights += step)
        depthwise_vector(job, width, stride, weights, channel, LANES);
    if (channel < job->channels)
        depthwise_vector(job, width, stride, weights, channel, (job->channels - channel) % LANES);
}

#define DEPTHWISE_KERNEL(width, stride)                                                            \
    static void depthwise_##width##_stride_##stride(const kn_depthwise *job) {                     \
        depthwise(job, width, stride);                                                             \
    }

DEPTHWISE_KERNEL(1, 1)
DEPTHWISE_KERNEL(3, 1)
DEPTHWISE_KERNEL(3, 2)
DEPTHWISE_KERNEL(5, 1)
DEPTHWISE_KERNEL(5, 2)
