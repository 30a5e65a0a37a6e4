/* The matrix product under every dense convolution and dense layer. */

INLINE void product_step(vec *sums, int rows, int vectors, const float *const *row, int64_t k,
                         const char *weights, bool is_half) {
    vec columns[KN_MAX_TILE_VECTORS];
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        columns[v] = load_weights(weights, is_half, v * LANES);
    UNROLL
    for (int r = 0; r < rows; r++) {
        vec element = vec_splat(row[r][k]);
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[r * vectors + v] = vec_accumulate(sums[r * vectors + v], element, columns[v]);
    }
}

/* A tile's sums: those in registers, and what its earlier stretches came to. */
typedef struct tile_sums {
    int count;
    vec *running, *earlier;
    bool has_earlier;
} tile_sums;

INLINE void add_earlier(const tile_sums *sums) {
    if (!sums->has_earlier)
        return;
    UNROLL
    for (int i = 0; i < sums->count; i++)
        sums->running[i] += sums->earlier[i];
}

INLINE void set_aside(tile_sums *sums) {
    add_earlier(sums);
    UNROLL
    for (int i = 0; i < sums->count; i++) {
        sums->earlier[i] = sums->running[i];
        sums->running[i] = vec_splat(0);
    }
    __asm__("" : : "r"(sums->earlier) : "memory"); /* or they would compete for the registers */
    sums->has_earlier = true;
}

/* Each run of `vectors` sums has its biases `stride` floats after those of the run before. */
INLINE void start_sums(const tile_sums *sums, bool is_long, const float *biases, int vectors,
                       int64_t stride) {
    UNROLL
    for (int64_t i = 0; i < sums->count; i++)
        sums->running[i] =
            is_long ? vec_splat(0) : vec_load(biases + i / vectors * stride + i % vectors * LANES);
}

INLINE void finish_sums(const tile_sums *sums, bool is_long, const float *biases, int vectors,
                        int64_t stride) {
    if (!is_long)
        return;
    add_earlier(sums);
    UNROLL
    for (int64_t i = 0; i < sums->count; i++)
        sums->running[i] += vec_load(biases + i / vectors * stride + i % vectors * LANES);
}

INLINE int64_t stretch_end(int64_t k, int64_t stretch, int64_t depth) {
    return stretch && k + stretch < depth ? k + stretch : depth;
}

/* One row uses each weight once, so it is bound by memory. Reading several panels at once keeps
 * more fetches in flight, and gives the multipliers independent sums. */
INLINE void product_row(const kn_product *job, int vectors, bool is_half, const float *panel,
                        int64_t column) {
    enum { AHEAD = 1024, MOST = KN_ROW_PANELS * KN_MAX_TILE_VECTORS }; /* AHEAD is in bytes */
    const int64_t width = (int64_t)vectors * LANES, stride = job->panel_floats;
    const int64_t size = is_half ? sizeof(kn_half) : sizeof(float);
    const int64_t depth = job->depth, stretch = job->summing.is_long ? job->summing.stretch : 0;
    vec running[MOST], earlier[MOST];
    tile_sums sums = {KN_ROW_PANELS * vectors, running, earlier};
    start_sums(&sums, job->summing.is_long, panel, vectors, stride);
    const char *weights = (const char *)(panel + width) + job->skipped * size;
    for (int64_t segment = 0; segment < job->segments; segment++) {
        if (!job->rows[segment * KN_MAX_TILE_ROWS]) {
            weights += depth * width * size;
            continue;
        }
        const float *row = job->rows[segment * KN_MAX_TILE_ROWS] + job->offset;
        for (int64_t k = 0; k < depth;) {
            for (int64_t end = stretch_end(k, stretch, depth); k < end;
                 k++, weights += width * size) {
                UNROLL
                for (int64_t p = 0; p < KN_ROW_PANELS; p++) {
                    const char *own = weights + p * stride * (int64_t)sizeof(float);
                    UNROLL
                    for (int64_t line = 0; line < width * size; line += 64)
                        __builtin_prefetch((const void *)((uintptr_t)(own + line) + AHEAD), 0, 3);
                    product_step(running + p * vectors, 1, vectors, &row, k, own, is_half);
                }
            }
            if (stretch && (k < depth || segment + 1 < job->segments))
                set_aside(&sums);
        }
    }
    finish_sums(&sums, job->summing.is_long, panel, vectors, stride);
    UNROLL
    for (int64_t p = 0; p < KN_ROW_PANELS; p++)
        drain_tile(running + p * vectors, 1, vectors, &job->sink, column + p * width);
}

/* One tile against one panel. Returns where prefetching has got to. */
INLINE uintptr_t product_panel(const kn_product *job, int rows, int vectors, bool is_half,
                               bool is_long, const float *panel, uintptr_t prefetch, vec *running) {
    const int64_t size = is_half ? sizeof(kn_half) : sizeof(float);
    const int64_t width = (int64_t)vectors * LANES, step = width * size;
    const int64_t depth = job->depth, stretch = is_long ? job->summing.stretch : 0;
    const uintptr_t prefetch_step = job->prefetch_step;
    const int prefetches = kn_most_prefetches(vectors * LANES);
    vec earlier[KN_MAX_TILE_ROWS * KN_MAX_TILE_VECTORS];
    tile_sums sums = {rows * vectors, running, earlier};
    start_sums(&sums, is_long, panel, vectors, 0);
    const char *weights = (const char *)(panel + width) + job->skipped * size;

    const float *const *segment = job->rows;
    for (int64_t left = job->segments; left > 0; left--, segment += KN_MAX_TILE_ROWS) {
        if (__builtin_expect(!segment[0], 0)) {
            weights += depth * step;
            continue;
        }
        const float *row[KN_MAX_TILE_ROWS];
        UNROLL
        for (int r = 0; r < rows; r++)
            row[r] = segment[r] + job->offset;
        int64_t k = 0;
        do {
            const int64_t end = stretch_end(k, stretch, depth);
            /* A loop of its own: even the test for a second prefetch slows the usual one. */
            for (; is_long && prefetch_step > 64 && k + KN_PREFETCH_PERIOD <= end;
                 k += KN_PREFETCH_PERIOD) {
                UNROLL
                for (int i = 0; i < KN_PREFETCH_PERIOD; i++, weights += step) {
                    UNROLL
                    for (int j = i; j < prefetches; j += KN_PREFETCH_PERIOD) {
                        __builtin_prefetch((const void *)prefetch, 0, 2);
                        prefetch += prefetch_step / (uintptr_t)prefetches;
                    }
                    product_step(running, rows, vectors, row, k + i, weights, is_half);
                }
            }
            for (; k + KN_PREFETCH_PERIOD <= end; k += KN_PREFETCH_PERIOD) {
                __builtin_prefetch((const void *)prefetch, 0, 2);
                prefetch += prefetch_step;
                UNROLL
                for (int i = 0; i < KN_PREFETCH_PERIOD; i++, weights += step)
                    product_step(running, rows, vectors, row, k + i, weights, is_half);
            }
            for (; k < end; k++, weights += step)
                product_step(running, rows, vectors, row, k, weights, is_half);
            if (stretch && (k < depth || left > 1))
                set_aside(&sums);
        } while (stretch && k < depth);
    }
    finish_sums(&sums, is_long, panel, vectors, 0);
    return prefetch;
}

INLINE void product(const kn_product *job, int rows, int vectors, bool is_half) {
    const int64_t width = (int64_t)vectors * LANES;
    const float *panel = job->panels;
    int64_t column = 0;
    for (; rows == 1 && column + KN_ROW_PANELS * width <= job->columns;
         column += KN_ROW_PANELS * width) {
        product_row(job, vectors, is_half, panel, column);
        panel += KN_ROW_PANELS * job->panel_floats;
    }
    uintptr_t prefetch = job->prefetch;
    for (; column < job->columns; column += width, panel += job->panel_floats) {
        vec sums[KN_MAX_TILE_ROWS * KN_MAX_TILE_VECTORS];
        /* Compiled twice, so that short sums pay nothing for what long ones need. */
        if (job->summing.is_long)
            prefetch = product_panel(job, rows, vectors, is_half, true, panel, prefetch, sums);
        else
            prefetch = product_panel(job, rows, vectors, is_half, false, panel, prefetch, sums);
        drain(sums, rows, vectors, &job->sink, column, rows, job->columns - column);
    }
    finish_sink(&job->sink, rows, job->columns);
}

/* Shapes that the instruction set has no registers for compile to nothing, and are never called. */
#define PRODUCT_KERNEL(vectors, rows)                                                              \
    static void product_##rows##_by_##vectors(const kn_product *job) {                             \
        if ((rows) <= TILE_ROWS_##vectors)                                                         \
            product(job, rows, vectors, false);                                                    \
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
        .sparse = SPARSE_KERNELS_##vectors,                                                        \
    }

#define PASTE(a, b) a##b
#define ROWS_OF(vectors) PASTE(TILE_ROWS_, vectors)
#define HALF_PRODUCT_KERNEL(vectors, rows)                                                         \
    static void half_product_##rows(const kn_product *job) {                                       \
        if ((rows) <= ROWS_OF(vectors))                                                            \
            product(job, rows, vectors, true);                                                     \
    }
#define HALF_PRODUCT_NAME(vectors, rows) half_product_##rows,

FOR_EACH_ROW_COUNT(HALF_PRODUCT_KERNEL, MAIN_VECTORS)

#define HALF_TILE_SHAPE                                                                            \
    {                                                                                              \
        .width = MAIN_VECTORS * LANES, .rows = ROWS_OF(MAIN_VECTORS), .efficiency = 1,             \
        .kernels = {FOR_EACH_ROW_COUNT(HALF_PRODUCT_NAME, MAIN_VECTORS)},                          \
    }
