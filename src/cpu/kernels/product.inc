/* The matrix product under every dense convolution and dense layer. */

INLINE void product_step(vec *sums, int rows, int vectors, const float *const *row, int64_t k,
                         const float *weights) {
    vec columns[KN_MAX_TILE_VECTORS];
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        columns[v] = vec_load(weights + v * LANES);
    UNROLL
    for (int r = 0; r < rows; r++) {
        vec element = vec_splat(row[r][k]);
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[r * vectors + v] = vec_fma(element, columns[v], sums[r * vectors + v]);
    }
}

INLINE void product(const kn_product *job, int rows, int vectors) {
    const int64_t width = (int64_t)vectors * LANES, depth = job->depth;
    const float *weights = job->panels;
    uintptr_t prefetch = job->prefetch, prefetch_step = job->prefetch_step;
    for (int64_t column = 0; column < job->columns; column += width) {
        vec sums[KN_MAX_TILE_ROWS * KN_MAX_TILE_VECTORS];
        UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sums[i] = vec_load(weights + (int64_t)(i % vectors) * LANES);
        weights += width;

        const float *const *segment = job->rows;
        for (int64_t left = job->segments; left > 0; left--, segment += KN_MAX_TILE_ROWS) {
            const float *row[KN_MAX_TILE_ROWS];
            UNROLL
            for (int r = 0; r < rows; r++)
                row[r] = segment[r] + job->offset;
            int64_t k = 0;
            for (; k + KN_PREFETCH_PERIOD <= depth; k += KN_PREFETCH_PERIOD) {
                __builtin_prefetch((const void *)prefetch, 0, 2);
                prefetch += prefetch_step;
                UNROLL
                for (int i = 0; i < KN_PREFETCH_PERIOD; i++, weights += width)
                    product_step(sums, rows, vectors, row, k + i, weights);
            }
            for (; k < depth; k++, weights += width)
                product_step(sums, rows, vectors, row, k, weights);
        }
        drain(sums, rows, vectors, &job->sink, column, rows, job->columns - column);
    }
}

/* Shapes that the instruction set has no registers for compile to nothing, and are never called. */
#define PRODUCT_KERNEL(vectors, rows)                                                              \
    static void product_##rows##_by_##vectors(const kn_product *job) {                             \
        if ((rows) <= TILE_ROWS_##vectors)                                                         \
            product(job, rows, vectors);                                                           \
    }
#define PRODUCT_NAME(vectors, rows) product_##rows##_by_##vectors,
#define FOR_EACH_ROW_COUNT(apply, vectors)                                                         \
    apply(vectors, 1) apply(vectors, 2) apply(vectors, 3) apply(vectors, 4) apply(vectors, 5)      \
        apply(vectors, 6) apply(vectors, 7) apply(vectors, 8)

FOR_EACH_ROW_COUNT(PRODUCT_KERNEL, 1)
FOR_EACH_ROW_COUNT(PRODUCT_KERNEL, 2)
FOR_EACH_ROW_COUNT(PRODUCT_KERNEL, 3)
FOR_EACH_ROW_COUNT(PRODUCT_KERNEL, 4)

#define TILE_SHAPE(vectors)                                                                        \
    {                                                                                              \
        .width = (vectors)*LANES, .rows = TILE_ROWS_##vectors,                                     \
        .efficiency = TILE_EFFICIENCY_##vectors,                                                   \
        .kernels = {FOR_EACH_ROW_COUNT(PRODUCT_NAME, vectors)},                                    \
    }
