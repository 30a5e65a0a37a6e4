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
            sums[r * vectors + v] = vec_accumulate(sums[r * vectors + v], element, columns[v]);
    }
}

/* One row uses each weight once, so it is bound by memory. Reading several panels at once keeps
 * more fetches in flight, and gives the multipliers independent sums. */
INLINE void product_row(const kn_product *job, int vectors, const float *panel, int64_t column) {
    enum { AHEAD = 1024 }; /* bytes */
    const int64_t width = (int64_t)vectors * LANES, stride = job->panel_floats;
    vec sums[KN_ROW_PANELS][KN_MAX_TILE_VECTORS];
    UNROLL
    for (int64_t p = 0; p < KN_ROW_PANELS; p++) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[p][v] = vec_load(panel + p * stride + v * LANES);
    }
    const float *weights = panel + width + job->skipped;
    for (int64_t segment = 0; segment < job->segments; segment++) {
        const float *row = job->rows[segment * KN_MAX_TILE_ROWS] + job->offset;
        for (int64_t k = 0; k < job->depth; k++, weights += width) {
            UNROLL
            for (int64_t p = 0; p < KN_ROW_PANELS; p++) {
                UNROLL
                for (int64_t line = 0; line < width; line += 16)
                    __builtin_prefetch(
                        (const void *)((uintptr_t)(weights + p * stride + line) + AHEAD), 0, 3);
                product_step(sums[p], 1, vectors, &row, k, weights + p * stride);
            }
        }
    }
    UNROLL
    for (int64_t p = 0; p < KN_ROW_PANELS; p++)
        drain_tile(sums[p], 1, vectors, &job->sink, column + p * width);
}

INLINE void product(const kn_product *job, int rows, int vectors) {
    const int64_t width = (int64_t)vectors * LANES, depth = job->depth;
    const float *panel = job->panels;
    int64_t column = 0;
    for (; rows == 1 && column + KN_ROW_PANELS * width <= job->columns;
         column += KN_ROW_PANELS * width) {
        product_row(job, vectors, panel, column);
        panel += KN_ROW_PANELS * job->panel_floats;
    }
    uintptr_t prefetch = job->prefetch, prefetch_step = job->prefetch_step;
    for (; column < job->columns; column += width, panel += job->panel_floats) {
        vec sums[KN_MAX_TILE_ROWS * KN_MAX_TILE_VECTORS];
        UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sums[i] = vec_load(panel + (int64_t)(i % vectors) * LANES);
        const float *weights = panel + width + job->skipped;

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
