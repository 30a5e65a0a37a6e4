/* Matrix products whose panels are an odd number of half vectors wide, or too narrow to keep the
 * multipliers busy. A vector holds half as many columns, each with the weights of two neighbouring
 * elements, and the two sums are added at the end. */
#if LANES > 8

INLINE void paired_step(vec *sums, int rows, int vectors, const float *const *row, int64_t k,
                        const float *weights) {
    vec columns[KN_MAX_TILE_VECTORS];
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        columns[v] = vec_load(weights + v * LANES);
    UNROLL
    for (int r = 0; r < rows; r++) {
        vec pair = vec_splat_pair(row[r] + k);
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[r * vectors + v] = vec_accumulate(sums[r * vectors + v], pair, columns[v]);
    }
}

/* Two vectors of sums make a vector of columns, and a third makes half of one. */
INLINE void drain_pairs(const vec *sums, int rows, int vectors, const float *biases,
                        const kn_sink *sink, int64_t column, int64_t count) {
    vec whole[KN_MAX_TILE_ROWS];
    UNROLL
    for (int64_t r = 0; r < rows; r++)
        whole[r] = vec_add_pairs(sums[r * vectors], sums[r * vectors + 1]) + vec_load(biases);
    drain(whole, rows, 1, sink, column, rows, count);
    if (vectors < 3 || count <= LANES)
        return;
    const kn_sink own = *sink; /* a copy, which the stores below cannot alias */
    const int64_t rest = count - LANES < LANES / 2 ? count - LANES : LANES / 2;
    UNROLL
    for (int64_t r = 0; r < rows; r++) {
        vec half = sums[r * vectors + 2];
        drain_vector(vec_add_pairs(half, half) + vec_load(biases + LANES), &own, r, column + LANES,
                     rest);
    }
}

INLINE void paired_product(const kn_product *job, int rows, int vectors) {
    const int64_t step = (int64_t)vectors * LANES, width = step / 2, depth = job->depth;
    const float *row[KN_MAX_TILE_ROWS], *panel = job->panels;
    UNROLL
    for (int r = 0; r < rows; r++)
        row[r] = job->rows[r] + job->offset;
    for (int64_t column = 0; column < job->columns; column += width, panel += job->panel_floats) {
        vec sums[KN_MAX_TILE_ROWS * KN_MAX_TILE_VECTORS];
        UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sums[i] = vec_splat(0);
        const float *weights = panel + step;
        for (int64_t k = 0; k < depth; k += 2, weights += step)
            paired_step(sums, rows, vectors, row, k, weights);
        drain_pairs(sums, rows, vectors, panel, &job->sink, column, job->columns - column);
    }
    finish_sink(&job->sink, rows, job->columns);
}

#define PAIRED_KERNEL(vectors, rows)                                                               \
    static void paired_##rows##_by_##vectors(const kn_product *job) {                              \
        paired_product(job, rows, vectors);                                                        \
    }
#define PAIRED_NAME(vectors, rows) paired_##rows##_by_##vectors,

FOR_EACH_ROW_COUNT(PAIRED_KERNEL, 2)
FOR_EACH_ROW_COUNT(PAIRED_KERNEL, 3)

#define PAIRED_SHAPE(vectors)                                                                      \
    {                                                                                              \
        .width = (vectors)*LANES / 2, .rows = KN_MAX_TILE_ROWS,                                    \
        .efficiency = 0.95f * TILE_EFFICIENCY_##vectors,                                           \
        .kernels = {FOR_EACH_ROW_COUNT(PAIRED_NAME, vectors)},                                     \
    }
#else
#define PAIRED_SHAPE(vectors)                                                                      \
    { 0 }
#endif
