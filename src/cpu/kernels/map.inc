/* Arithmetic on each element. */

INLINE vec map_vector(kn_map_kind kind, const float *const *operands, int64_t channel,
                      int64_t count) {
    vec a = vec_load_upto(operands[0] + channel, count);
    if (kind == KN_MAP_COPY)
        return a;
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
