/* Pooling, one output pixel at a time. */

#define POOLED_VECTORS 4

/* `count` channels, in `vectors` vectors. */
INLINE void pool_vectors(const kn_pooling *job, bool is_max, float divisor, int vectors,
                         int64_t channel, int64_t count) {
    vec results[POOLED_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        results[v] = vec_splat(is_max ? -__builtin_inff() : 0);
    for (int64_t row = 0; row < job->rows; row++) {
        /* Summing each row apart keeps the rounding error of a large window small. */
        vec partial[POOLED_VECTORS] = {0};
        for (int64_t column = 0; column < job->columns; column++) {
            const float *pixel = job->input + row * job->row_stride + column * job->column_stride;
            UNROLL
            for (int64_t v = 0; v < vectors; v++) {
                vec value = vec_load_upto(pixel + channel + v * LANES, count - v * LANES);
                if (is_max)
                    results[v] = vec_max(results[v], value);
                else
                    partial[v] += value;
            }
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            results[v] = is_max ? results[v] : results[v] + partial[v];
    }
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        vec_store_upto(job->output + channel + v * LANES,
                       is_max ? results[v] : results[v] / vec_splat(divisor), count - v * LANES);
}

INLINE void pool_channels(const kn_pooling *pixels, bool is_max, float divisor) {
    const int64_t block = (int64_t)POOLED_VECTORS * LANES;
    kn_pooling job = *pixels;
    for (int64_t pixel = 0; pixel < job.pixels; pixel++) {
        job.input = pixels->input + pixel * job.input_stride;
        job.output = pixels->output + pixel * job.output_stride;
        int64_t channel = 0;
        for (; channel + block <= job.channels; channel += block)
            pool_vectors(&job, is_max, divisor, POOLED_VECTORS, channel, block);
        for (; channel + block / 2 <= job.channels; channel += block / 2)
            pool_vectors(&job, is_max, divisor, POOLED_VECTORS / 2, channel, block / 2);
        for (; channel < job.channels; channel += LANES)
            pool_vectors(&job, is_max, divisor, 1, channel, job.channels - channel);
    }
}

static void max_pool(const kn_pooling *job) {
    pool_channels(job, true, 1);
}

static void average_pool(const kn_pooling *job, float divisor) {
    pool_channels(job, false, divisor);
}
