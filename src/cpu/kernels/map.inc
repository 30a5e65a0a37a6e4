/* Arithmetic on each element. */

INLINE vec operand_at(const float *const *operands, unsigned splats, int index, int64_t channel,
                      int64_t count) {
    return splats >> index & 1 ? vec_splat(*operands[index])
                               : vec_load_upto(operands[index] + channel, count);
}

INLINE vec map_vector(kn_map_kind kind, const float *const *operands, unsigned splats,
                      int64_t channel, int64_t count) {
    vec a = operand_at(operands, splats, 0, channel, count);
    if (kind == KN_MAP_COPY)
        return a;
    if (kind == KN_MAP_ROUND_TO_HALF)
        return vec_round_to_half(a);
    vec b = operand_at(operands, splats, 1, channel, count);
    switch (kind) {
    case KN_MAP_ADD:
        return a + b;
    case KN_MAP_SUBTRACT:
        return a - b;
    case KN_MAP_MULTIPLY:
        return a * b;
    case KN_MAP_DIVIDE:
        return a / b;
    case KN_MAP_MAX:
        return vec_max(a, b);
    case KN_MAP_MIN:
        return -vec_max(-a, -b);
    default:
        return vec_fma(a, b, vec_load_upto(operands[2] + channel, count));
    }
}

INLINE void map_pixels(const kn_element_map *job, kn_map_kind kind) {
    const kn_sink sink = job->sink; /* a copy, which the stores below cannot alias */
    const int64_t channels = job->channels;
    const unsigned splats = job->splats;
    const bool is_bare = !splats && !sink.residual && sink.activation.kind == KN_ACTIVATION_NONE;
    for (int64_t pixel = 0; pixel < job->pixels; pixel++) {
        const float *operands[3];
        UNROLL
        for (int i = 0; i < 3; i++)
            operands[i] = job->operands[i] + pixel * job->strides[i];
        int64_t c = 0;
        for (; is_bare && c + LANES <= channels; c += LANES)
            vec_store(sink.output + pixel * sink.output_stride + c,
                      map_vector(kind, operands, 0, c, LANES));
        for (; c + LANES <= channels; c += LANES)
            drain_vector(map_vector(kind, operands, splats, c, LANES), &sink, pixel, c, LANES);
        if (c < channels)
            drain_vector(map_vector(kind, operands, splats, c, channels - c), &sink, pixel, c,
                         channels - c);
    }
}

static void map(const kn_element_map *job) {
    if (job->kind == KN_MAP_COPY && job->sink.activation.kind >= KN_FIRST_CURVE &&
        !job->sink.residual && !job->splats) {
        bend(job->operands[0], job->strides[0], &job->sink, job->pixels, job->channels);
        return;
    }
    UNROLL
    for (int kind = KN_MAP_COPY; kind <= KN_MAP_AFFINE; kind++)
        if (job->kind == (kn_map_kind)kind)
            map_pixels(job, (kn_map_kind)kind);
    finish_sink(&job->sink, job->pixels, job->channels);
}
