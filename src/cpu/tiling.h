/* Cutting a matrix product into the tiles that kernels take. */
#ifndef KN_CPU_TILING_H
#define KN_CPU_TILING_H

#include "base/util.h"
#include "cpu/kernels/kernels.h"

/* The shape that covers so many columns soonest. It does not depend on the rows, so that a new
 * batch or image size finds the weights packed already. */
const kn_tile_shape *kn_choose_tile_shape(const kn_kernels *kernels, int64_t columns);

/* The paired shape that beats that one, or NULL. */
const kn_tile_shape *kn_choose_paired_shape(const kn_kernels *kernels, int64_t columns);

/* Rows shared out evenly: 49 rows in tiles of at most 6 are four tiles of 6 and five of 5, where a
 * last tile of one row would leave the multipliers waiting. */
typedef struct kn_row_tiles {
    int64_t count;
    int64_t taller; /* the first so many tiles have one more row */
    int rows;
} kn_row_tiles;

static inline kn_row_tiles kn_cut_rows(const kn_tile_shape *shape, int64_t rows) {
    int64_t count = KN_MAX(kn_ceil_div(rows, shape->rows), 1);
    return (kn_row_tiles){count, rows % count, (int)(rows / count)};
}

static inline int64_t kn_tile_start(const kn_row_tiles *tiles, int64_t tile) {
    return tile * tiles->rows + KN_MIN(tile, tiles->taller);
}

static inline int kn_tile_rows(const kn_row_tiles *tiles, int64_t tile) {
    return tiles->rows + (tile < tiles->taller);
}

/* The `prefetch_step` with which so many tiles, each running over the same panels, fetch as many
 * bytes as those panels hold; or as many of them as the kernel can. */
static inline uintptr_t kn_prefetch_step(const kn_tile_shape *shape, int64_t tiles) {
    const int64_t line = 64, most = kn_most_prefetches(shape->width);
    int64_t bytes_per_period = (int64_t)sizeof(float) * KN_PREFETCH_PERIOD * shape->width;
    int64_t step = kn_ceil_div(bytes_per_period, tiles);
    return (uintptr_t)(step <= line ? step : KN_MIN(kn_round_up(step, most), most * line));
}

#endif
