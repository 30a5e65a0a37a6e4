/* Weighted sums of a few pixels, for resizing. */

INLINE void blend_taps(const kn_blend *job, int64_t taps) {
    const int64_t channels = job->channels, stride = job->output_stride;
    const int64_t *offsets = job->offsets;
    const float *weights = job->weights, *input = job->input;
    float *output = job->output;
    for (int64_t left = job->pixels; left > 0; left--) {
        for (int64_t c = 0; c < channels; c += LANES) {
            vec sum = vec_load_upto(input + offsets[0] + c, channels - c) * vec_splat(weights[0]);
            for (int64_t t = 1; t < taps && weights[t] != 0; t++)
                sum = vec_fma(vec_load_upto(input + offsets[t] + c, channels - c),
                              vec_splat(weights[t]), sum);
            vec_store_upto(output + c, sum, channels - c);
        }
        offsets += taps;
        weights += taps;
        output += stride;
    }
}

static void blend(const kn_blend *job) {
    if (job->taps == 1)
        blend_taps(job, 1);
    else if (job->taps == 2)
        blend_taps(job, 2);
    else
        blend_taps(job, job->taps);
}
