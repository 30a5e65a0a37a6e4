/* Moving sums from registers to a kn_sink. */

/* `count` is how many channels are left, which may be more than a vector. */
INLINE vec vec_load_upto(const float *source, int64_t count) {
    return count >= LANES ? vec_load(source) : vec_load_part(source, count);
}

INLINE void vec_store_upto(float *target, vec value, int64_t count) {
    if (count >= LANES)
        vec_store(target, value);
    else
        vec_store_part(target, value, count);
}

/* `count` sums of one vector of channels each. Sum i is for `channel` + i % `vectors` * LANES. */
INLINE void activate(vec *sums, int count, int vectors, const kn_activation *activation,
                     int64_t channel) {
    if (activation->kind == KN_ACTIVATION_CLAMP) {
        vec low = vec_splat(activation->low), high = vec_splat(activation->high);
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = vec_lower(vec_raise(sums[i], low), high);
    } else if (activation->kind == KN_ACTIVATION_SLOPE) {
        UNROLL
        for (int i = 0; i < count; i++) {
            vec slope = vec_load(activation->slopes + channel + (int64_t)(i % vectors) * LANES);
            sums[i] = vec_select_negative(sums[i], sums[i] * slope, sums[i]);
        }
    }
}

/* A whole tile of `pixels` by `vectors`, from `channel` on. */
INLINE void drain_tile(vec *sums, int pixels, int vectors, const kn_sink *sink, int64_t channel) {
    if (sink->residual) {
        const float *residual = sink->residual + channel;
        int64_t stride = sink->residual_stride;
        UNROLL
        for (int p = 0; p < pixels; p++, residual += stride) {
            UNROLL
            for (int64_t v = 0; v < vectors; v++)
                sums[(int64_t)p * vectors + v] += vec_load(residual + v * LANES);
        }
    }
    activate(sums, pixels * vectors, vectors, &sink->activation, channel);
    float *output = sink->output + channel;
    int64_t stride = sink->output_stride;
    UNROLL
    for (int p = 0; p < pixels; p++, output += stride) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            vec_store(output + v * LANES, sums[(int64_t)p * vectors + v]);
    }
}

/* One vector of one pixel, of which `count` channels may be fewer than the lanes. */
INLINE void drain_vector(vec sum, const kn_sink *sink, int64_t pixel, int64_t channel,
                         int64_t count) {
    if (sink->residual)
        sum += vec_load_upto(sink->residual + pixel * sink->residual_stride + channel, count);
    activate(&sum, 1, 1, &sink->activation, channel);
    vec_store_upto(sink->output + pixel * sink->output_stride + channel, sum, count);
}

static __attribute__((noinline)) void drain_spilled(const float *sums, int pixels, int64_t vectors,
                                                    const kn_sink *sink, int64_t channel,
                                                    int64_t count) {
    for (int64_t p = 0; p < pixels; p++)
        for (int64_t v = 0; v < vectors && v * LANES < count; v++)
            drain_vector(vec_load(sums + (p * vectors + v) * LANES), sink, p, channel + v * LANES,
                         count - v * LANES);
}

/* A tile that may reach past the last pixel or channel. Such a one goes through memory, so that the
 * common case has no edge handling and the code stays small. */
INLINE void drain(vec *sums, int tile_pixels, int vectors, const kn_sink *sink, int64_t channel,
                  int pixels, int64_t count) {
    if (pixels == tile_pixels && count >= (int64_t)vectors * LANES) {
        drain_tile(sums, tile_pixels, vectors, sink, channel);
        return;
    }
    float spilled[KN_MAX_TILE_ROWS * KN_MAX_TILE_VECTORS * LANES];
    UNROLL
    for (int64_t i = 0; i < (int64_t)tile_pixels * vectors; i++)
        vec_store(spilled + i * LANES, sums[i]);
    drain_spilled(spilled, pixels < tile_pixels ? pixels : tile_pixels, vectors, sink, channel,
                  count);
}
