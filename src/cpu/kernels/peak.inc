/* The most multiply-adds that the processor can do, for judging the other kernels. */

#define PEAK_CHAINS 12

static float peak(int64_t rounds, float factor) {
    vec sums[PEAK_CHAINS];
    UNROLL
    for (int i = 0; i < PEAK_CHAINS; i++)
        sums[i] = vec_splat((float)i);
    for (; rounds > 0; rounds--) {
        UNROLL
        for (int i = 0; i < PEAK_CHAINS; i++)
            sums[i] = vec_fma(sums[i], vec_splat(factor), vec_splat(factor));
    }
    UNROLL
    for (int i = 1; i < PEAK_CHAINS; i++)
        sums[0] += sums[i];
    return sums[0][0];
}
