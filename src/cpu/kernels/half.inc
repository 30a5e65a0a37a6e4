/* Conversion between float16 and float32. No array need be aligned. */

/* `count` may be more than a vector. */
INLINE vec vec_load_half_upto(const void *source, int64_t count) {
    if (count >= LANES)
        return vec_load_half(source);
    kn_half part[LANES] = {0};
    __builtin_memcpy(part, source, (size_t)count * sizeof *part);
    return vec_load_half(part);
}

INLINE vec vec_round_to_half(vec value) {
    kn_half narrow[LANES];
    vec_store_half(narrow, value);
    return vec_load_half(narrow);
}

/* The vector `index` elements on, from weights of either type. */
INLINE vec load_weights(const void *weights, bool is_half, int64_t index) {
    return is_half ? vec_load_half((const kn_half *)weights + index)
                   : vec_load((const float *)weights + index);
}

static void widen(const void *source, float *target, int64_t count) {
    const char *halves = source;
    for (int64_t i = 0; i < count; i += LANES, halves += LANES * sizeof(kn_half))
        vec_store_upto(target + i, vec_load_half_upto(halves, count - i), count - i);
}

static void narrow(const float *source, void *target, int64_t count) {
    char *halves = target;
    for (; count >= LANES; count -= LANES, source += LANES, halves += LANES * sizeof(kn_half))
        vec_store_half(halves, vec_load(source));
    if (count > 0) {
        kn_half part[LANES];
        vec_store_half(part, vec_load_part(source, count));
        __builtin_memcpy(halves, part, (size_t)count * sizeof *part);
    }
}
