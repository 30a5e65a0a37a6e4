/* Products that pass over the zeros in their rows. Each sum takes its other terms in order, and
 * its bias last. Summing the slices apart, as kn_summing does, costs these short loops too much. */

static int64_t mark_nonzeros(const float *source, int64_t count, float *values, uint64_t *masks,
                             int64_t rows) {
    const int64_t depth = SPARSE_DEPTH;
    int64_t nonzeros = 0;
    for (; count > 0; count -= depth, source += depth, values += rows * depth, masks += rows) {
        uint64_t mask = 0;
        UNROLL
        for (int64_t k = 0; k < depth; k += LANES) {
            if (k >= count)
                break;
            vec value = vec_load_upto(source + k, count - k);
            vec_store(values + k, value);
            mask |= (uint64_t)vec_nonzero_lanes(value) << k;
        }
        *masks = mask;
        nonzeros += __builtin_popcountll(mask);
    }
    return nonzeros;
}

/* One row at a time, so every multiplication loads a weight: they must stay in the first-level
 * cache. A mask is used up long before the sums are, which hides the mispredicted end of its loop.
 */
INLINE void sparse_band(const kn_sparse_product *job, int vectors) {
    enum { WIDTH = MAIN_VECTORS * LANES, LINE = 16 };
    const int64_t stride = job->panel_floats, rows = job->rows;
    const int64_t share = ((int64_t)SPARSE_DEPTH * WIDTH / LINE + rows - 1) / rows * LINE;
    const float *panels[KN_WIDE_SPARSE_VECTORS / MAIN_VECTORS], *values = job->values;
    UNROLL
    for (int64_t p = 0; p < vectors / MAIN_VECTORS; p++) {
        panels[p] = job->weights + p * stride;
        __asm__("" : "+r"(panels[p])); /* or the compiler adds up the strides in the inner loop */
    }
    static const float zeros[KN_WIDE_SPARSE_VECTORS * LANES];
    float *partial = job->sums;
    uintptr_t prefetch = (uintptr_t)job->next_weights;
    for (int64_t row = 0; row < rows; row++, values += SPARSE_DEPTH) {
        vec sums[KN_WIDE_SPARSE_VECTORS];
        const float *start = job->is_first ? zeros : partial;
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[v] = vec_load(start + v * LANES);
        for (int64_t done = 0; done < share; done += LINE, prefetch += LINE * sizeof(float)) {
            UNROLL
            for (int64_t p = 0; p < vectors / MAIN_VECTORS; p++)
                __builtin_prefetch((const void *)(prefetch + (size_t)(p * stride) * sizeof(float)),
                                   0, 2);
        }
        for (uint64_t mask = job->masks[row]; mask; mask &= mask - 1) {
            size_t k = (unsigned)__builtin_ctzll(mask), offset = k * WIDTH;
            vec value = vec_splat(values[k]);
            __asm__("" : "+r"(offset)); /* likewise */
            UNROLL
            for (int64_t v = 0; v < vectors; v++)
                sums[v] = vec_fma(
                    value, vec_load(panels[v / MAIN_VECTORS] + offset + v % MAIN_VECTORS * LANES),
                    sums[v]);
        }
        if (job->sink) {
            UNROLL
            for (int64_t v = 0; v < vectors; v++)
                sums[v] +=
                    vec_load(job->biases + v / MAIN_VECTORS * stride + v % MAIN_VECTORS * LANES);
            kn_sink sink = kn_sink_at(job->sink, row, 0);
            drain_tile(sums, 1, vectors, &sink, 0);
        } else {
            UNROLL
            for (int64_t v = 0; v < vectors; v++)
                vec_store(partial + v * LANES, sums[v]);
        }
        partial += (int64_t)vectors * LANES;
    }
    if (job->sink)
        finish_sink(job->sink, rows, (int64_t)vectors * LANES);
}

static void sparse_product(const kn_sparse_product *job) {
    if (job->is_wide)
        sparse_band(job, KN_WIDE_SPARSE_VECTORS);
    else
        sparse_band(job, KN_SPARSE_VECTORS);
}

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
