/* Products that pass over the zeros in their rows. Each sum takes its bias last. Summing the slices
 * apart, as kn_summing does, costs these short loops too much. */

INLINE uint64_t nonzero_mask(const float *source, int64_t count) {
    uint64_t mask = 0;
    UNROLL
    for (int64_t k = 0; k < KN_MAX_SPARSE_DEPTH; k += LANES) {
        if (k >= count)
            break;
        mask |= (uint64_t)vec_nonzero_lanes(vec_load_upto(source + k, count - k)) << k;
    }
    return mask;
}

static uint64_t mark_nonzeros(const float *source, int64_t count) {
    return nonzero_mask(source, count);
}

/* Gets later rows ready while this one is multiplied. */
INLINE void look_ahead(const kn_sparse_product *job, int64_t row) {
    enum { FETCHED = 4, LINE = 16 };
    if (row + FETCHED < job->rows) {
        uintptr_t start = (uintptr_t)(job->inputs[row + FETCHED] + job->offset);
        UNROLL
        for (size_t k = 0; k < KN_MAX_SPARSE_DEPTH; k += LINE)
            __builtin_prefetch((const void *)(start + k * sizeof(float)), 0, 3);
    }
    if (!job->has_masks && row + 1 < job->rows)
        job->masks[row + 1] = nonzero_mask(job->inputs[row + 1] + job->offset, job->depth);
}

/* Adds the lowest element of the mask, times its weights, and returns the rest of the mask. */
INLINE uint64_t sparse_step(vec *sums, int vectors, int panel_vectors, const float *const *panels,
                            const float *values, uint64_t mask) {
    size_t k = (size_t)__builtin_ctzll(mask), offset = k * (size_t)panel_vectors * LANES;
    vec value = vec_splat(values[k]);
    __asm__("" : "+r"(offset)); /* or the compiler adds up the strides in the inner loop */
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        sums[v] =
            vec_fma(value, vec_load(panels[v / panel_vectors] + offset + v % panel_vectors * LANES),
                    sums[v]);
    return mask & (mask - 1);
}

/* A mask is used up long before the sums are, which hides the mispredicted end of its loop. */
INLINE void sparse_row(vec *sums, int vectors, int panel_vectors, const float *const *panels,
                       const float *values, uint64_t mask) {
    if (vectors >= KN_BEST_SPARSE_VECTORS) {
        while (mask)
            mask = sparse_step(sums, vectors, panel_vectors, panels, values, mask);
        return;
    }
    /* So few sums would wait for one another, so every other element goes to a second set. The
     * first zero makes up an odd count. */
    vec others[KN_BEST_SPARSE_VECTORS] = {0};
    mask |= mask + (uint64_t)(__builtin_popcountll(mask) & 1);
    while (mask) {
        mask = sparse_step(sums, vectors, panel_vectors, panels, values, mask);
        mask = sparse_step(others, vectors, panel_vectors, panels, values, mask);
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        sums[v] += others[v];
}

/* One row at a time, so every multiplication loads a weight: they must stay in the first-level
 * cache. */
INLINE void sparse_band(const kn_sparse_product *job, int panel_vectors, int panel_count) {
    enum { LINE = 16 };
    const int vectors = panel_vectors * panel_count;
    const int64_t stride = job->panel_floats, rows = job->rows, depth = job->depth;
    const int64_t share = (depth * panel_vectors * LANES / LINE + rows - 1) / rows * LINE;
    const float *panels[KN_MOST_SPARSE_VECTORS / 2];
    UNROLL
    for (int64_t p = 0; p < panel_count; p++) {
        panels[p] = job->weights + p * stride;
        __asm__("" : "+r"(panels[p])); /* as in sparse_step */
    }
    static const float zeros[KN_MOST_SPARSE_VECTORS * LANES];
    float *partial = job->sums;
    uintptr_t prefetch = (uintptr_t)job->next_weights;
    look_ahead(job, -1);
    for (int64_t row = 0; row < rows; row++) {
        look_ahead(job, row);
        vec sums[KN_MOST_SPARSE_VECTORS];
        const float *start = job->is_first ? zeros : partial;
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[v] = vec_load(start + v * LANES);
        for (int64_t done = 0; done < share; done += LINE, prefetch += LINE * sizeof(float)) {
            UNROLL
            for (int64_t p = 0; p < panel_count; p++)
                __builtin_prefetch((const void *)(prefetch + (size_t)(p * stride) * sizeof(float)),
                                   0, 2);
        }
        sparse_row(sums, vectors, panel_vectors, panels, job->inputs[row] + job->offset,
                   job->masks[row]);
        if (job->sink) {
            UNROLL
            for (int64_t v = 0; v < vectors; v++)
                sums[v] +=
                    vec_load(job->biases + v / panel_vectors * stride + v % panel_vectors * LANES);
            kn_sink sink = kn_sink_at(job->sink, row, 0);
            drain(sums, 1, vectors, &sink, 0, 1, job->columns);
        } else {
            UNROLL
            for (int64_t v = 0; v < vectors; v++)
                vec_store(partial + v * LANES, sums[v]);
        }
        partial += (int64_t)vectors * LANES;
    }
    const int64_t width = (int64_t)vectors * LANES;
    if (job->sink)
        finish_sink(job->sink, rows, job->columns < width ? job->columns : width);
}

#define SPARSE_KERNEL(vectors, panels)                                                             \
    static void sparse_##panels##_of_##vectors(const kn_sparse_product *job) {                     \
        if (TILE_ROWS_##vectors)                                                                   \
            sparse_band(job, vectors, panels);                                                     \
    }

SPARSE_KERNEL(2, 2)
SPARSE_KERNEL(2, 3)
SPARSE_KERNEL(2, 4)
SPARSE_KERNEL(2, 5)
SPARSE_KERNEL(2, 6)
SPARSE_KERNEL(3, 2)
SPARSE_KERNEL(3, 3)
SPARSE_KERNEL(3, 4)
SPARSE_KERNEL(4, 1)
SPARSE_KERNEL(4, 2)
SPARSE_KERNEL(4, 3)

// clang-format off
#define SPARSE_KERNELS_1 {NULL}
#define SPARSE_KERNELS_2 \
    {NULL, sparse_2_of_2, sparse_3_of_2, sparse_4_of_2, sparse_5_of_2, sparse_6_of_2}
#define SPARSE_KERNELS_3 {NULL, sparse_2_of_3, sparse_3_of_3, sparse_4_of_3}
#define SPARSE_KERNELS_4 {sparse_1_of_4, sparse_2_of_4, sparse_3_of_4}
// clang-format on

/* The rows are long enough for the processor's own prefetcher, which extra prefetches only slow. */
INLINE void add_rows(const kn_row_sum *job, bool is_half, int64_t first, int rows) {
    const char *row[KN_SUMMED_ROWS];
    vec factors[KN_SUMMED_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        row[r] = (const char *)job->weights + job->rows[first + r] * job->row_bytes;
        factors[r] = vec_splat(job->factors[first + r]);
    }
    float *sums = job->sums;
    for (int64_t i = 0, columns = job->columns; i < columns; i += LANES) {
        vec sum = vec_load(sums + i);
        UNROLL
        for (int r = 0; r < rows; r++)
            sum = vec_fma(factors[r], load_weights(row[r], is_half, i), sum);
        vec_store(sums + i, sum);
    }
}

INLINE void add_all_rows(const kn_row_sum *job, bool is_half) {
    int64_t done = 0;
    for (; done + KN_SUMMED_ROWS <= job->count; done += KN_SUMMED_ROWS)
        add_rows(job, is_half, done, KN_SUMMED_ROWS);
    for (; done < job->count; done++)
        add_rows(job, is_half, done, 1);
}

static void sum_rows(const kn_row_sum *job) {
    if (job->is_half)
        add_all_rows(job, true);
    else
        add_all_rows(job, false);
}
