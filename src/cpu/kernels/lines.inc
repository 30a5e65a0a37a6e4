/* Kernels that work along whole lines: softmax, normalisation and reduction. */

/* So many floats are summed in single precision, and those sums in double. */
#define SUMMED_RUN ((int64_t)64 * LANES)

typedef union vec_quads {
    vec whole;
    quad parts[LANES / 4];
} vec_quads;

INLINE float sum_of_lanes(vec x) {
    vec_quads own = {x};
    quad sum = own.parts[0];
    UNROLL
    for (int i = 1; i < LANES / 4; i++)
        sum += own.parts[i];
    sum += SHUFFLE(sum, sum, 2, 3, 0, 1);
    return sum[0] + sum[1];
}

/* A NaN may be missed. */
INLINE float largest_lane(vec x) {
    float own[LANES];
    vec_store(own, x);
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++)
            own[i] = own[i] > own[i + half] ? own[i] : own[i + half];
    }
    return own[0];
}

/* The first `count` lanes of `x`, and `filler` in the others. */
INLINE vec first_of(vec x, int64_t count, float filler) {
    static const float order[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vec_select_negative(vec_load(order) - vec_splat((float)count), x, vec_splat(filler));
}

INLINE vec score_at(const float *input, vec scale, const float *const *masks, int64_t at,
                    int64_t count) {
    vec score = vec_load_upto(input + at, count) * scale;
    UNROLL
    for (int i = 0; i < KN_SOFTMAX_MASKS; i++)
        if (masks[i])
            score += vec_load_upto(masks[i] + at, count);
    return score;
}

INLINE vec weight_of(vec score, vec largest) {
    return bounded_exp(vec_raise(score - largest, vec_splat(-88)), vec_splat(ROUNDER));
}

/* The last vector, whole or not, stays in a register from pass to pass. */
INLINE void softmax_line(const kn_softmax *job, const float *input, const float *const *masks,
                         float *output) {
    const int64_t body = (job->length - 1) / LANES * LANES, rest = job->length - body;
    const vec scale = vec_splat(job->scale);
    const bool is_log = job->is_log;
    vec last = first_of(score_at(input, scale, masks, body, rest), rest, -__builtin_inff());
    vec largest = last;
    for (int64_t i = 0; i < body; i += LANES) {
        vec score = score_at(input, scale, masks, i, LANES);
        vec_store(output + i, score);
        largest = vec_raise(largest, score);
    }
    largest = vec_splat(largest_lane(largest));

    vec last_weight = weight_of(last, largest), sums = last_weight;
    double total = 0;
    int64_t i = 0;
    do {
        for (int64_t end = body - i < SUMMED_RUN ? body : i + SUMMED_RUN; i < end; i += LANES) {
            vec weight = weight_of(vec_load(output + i), largest);
            if (!is_log)
                vec_store(output + i, weight);
            sums += weight;
        }
        total += sum_of_lanes(sums);
        sums = vec_splat(0);
    } while (i < body);

    if (is_log) {
        vec log_total = vec_splat((float)__builtin_log(total));
        for (i = 0; i < body; i += LANES)
            vec_store(output + i, vec_load(output + i) - largest - log_total);
        vec_store_upto(output + body, last - largest - log_total, rest);
    } else if (job->clears_nans && __builtin_isnan(total)) {
        __builtin_memset(output, 0, (size_t)job->length * sizeof(float));
    } else {
        vec factor = vec_splat(1 / (float)total);
        for (i = 0; i < body; i += LANES)
            vec_store(output + i, vec_load(output + i) * factor);
        vec_store_upto(output + body, last_weight * factor, rest);
    }
}

static void softmax(const kn_softmax *job) {
    for (int64_t line = 0; line < job->lines; line++) {
        const float *masks[KN_SOFTMAX_MASKS];
        UNROLL
        for (int i = 0; i < KN_SOFTMAX_MASKS; i++)
            masks[i] = job->masks[i] ? job->masks[i] + line * job->mask_strides[i] : NULL;
        softmax_line(job, job->input + line * job->input_stride, masks,
                     job->output + line * job->output_stride);
    }
}

typedef struct line_sums {
    double plain, squared;
} line_sums;

/* Of the distances from `centre`. */
INLINE line_sums sum_line(const float *input, int64_t length, float centre) {
    line_sums total = {0};
    for (; length > 0; length -= SUMMED_RUN, input += SUMMED_RUN) {
        const int64_t run = length < SUMMED_RUN ? length : SUMMED_RUN;
        vec plain[2] = {0}, squared[2] = {0};
        int64_t i = 0;
        for (; i + (int64_t)2 * LANES <= run; i += (int64_t)2 * LANES) {
            UNROLL
            for (int64_t v = 0; v < 2; v++) {
                vec distance = vec_load(input + i + v * LANES) - vec_splat(centre);
                plain[v] += distance;
                squared[v] = vec_fma(distance, distance, squared[v]);
            }
        }
        for (; i < run; i += LANES) {
            vec distance =
                first_of(vec_load_upto(input + i, run - i) - vec_splat(centre), run - i, 0);
            plain[0] += distance;
            squared[0] = vec_fma(distance, distance, squared[0]);
        }
        total.plain += sum_of_lanes(plain[0] + plain[1]);
        total.squared += sum_of_lanes(squared[0] + squared[1]);
    }
    return total;
}

/* The second pass also measures what rounding left of the mean, so a large offset costs no
 * accuracy. Lines go through each pass a few at a time, which hides the wait for their sums. */
static void normalize(const kn_normalization *job) {
    enum { TOGETHER = 4 };
    const int64_t length = job->length;
    const double share = 1 / (double)length;
    const float *scales = job->scales, *shifts = job->shifts;
    const bool by_line = job->by_line;
    for (int64_t first = 0; first < job->lines; first += TOGETHER) {
        const int64_t count = job->lines - first < TOGETHER ? job->lines - first : TOGETHER;
        const float *input = job->input + first * job->input_stride;
        float means[TOGETHER], rests[TOGETHER], variances[LANES] = {0}, factors[LANES];
        for (int64_t i = 0; i < count; i++)
            means[i] = (float)(sum_line(input + i * job->input_stride, length, 0).plain * share);
        for (int64_t i = 0; i < count; i++) {
            line_sums sums = sum_line(input + i * job->input_stride, length, means[i]);
            double rest = sums.plain * share, variance = sums.squared * share - rest * rest;
            rests[i] = (float)rest;
            variances[i] = (float)(variance < 0 ? 0 : variance) + job->epsilon;
        }
        vec_store(factors, vec_splat(1) / vec_sqrt(vec_load(variances)));
        for (int64_t i = 0; i < count; i++, input += job->input_stride) {
            float *output = job->output + (first + i) * job->output_stride;
            vec mean = vec_splat(means[i]), rest = vec_splat(rests[i]);
            vec factor = vec_splat(factors[i]);
            int64_t c = 0;
            for (; !by_line && c + LANES <= length; c += LANES)
                vec_store(output + c, vec_fma((vec_load(input + c) - mean - rest) * factor,
                                              vec_load(scales + c), vec_load(shifts + c)));
            for (; c < length; c += LANES) {
                vec unit = (vec_load_upto(input + c, length - c) - mean - rest) * factor;
                vec scale = by_line ? vec_splat(scales[first + i]) : vec_load(scales + c);
                vec shift = by_line ? vec_splat(shifts[first + i]) : vec_load(shifts + c);
                vec_store_upto(output + c, vec_fma(unit, scale, shift), length - c);
            }
        }
    }
}

INLINE float largest_of(const float *input, int64_t length, float sign) {
    vec largest = vec_splat(-__builtin_inff());
    for (int64_t i = 0; i < length; i += LANES)
        largest = vec_max(largest, first_of(vec_load_upto(input + i, length - i) * vec_splat(sign),
                                            length - i, -__builtin_inff()));
    bool has_nan = __builtin_isnan(sum_of_lanes(vec_clamp(largest, 0, 0)));
    return has_nan ? __builtin_nanf("") : largest_lane(largest) * sign;
}

static double reduce(kn_reduction kind, const float *input, int64_t length) {
    if (kind == KN_REDUCE_SUM)
        return sum_line(input, length, 0).plain;
    return largest_of(input, length, kind == KN_REDUCE_MAX ? 1 : -1);
}
