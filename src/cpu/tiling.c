#include "cpu/tiling.h"

static double cost_of(const kn_tile_shape *shape, int64_t columns) {
    return (double)kn_round_up(columns, shape->width) / shape->efficiency;
}

/* `best` or a cheaper one of so many shapes. */
static const kn_tile_shape *cheapest(const kn_tile_shape *best, const kn_tile_shape *shapes,
                                     size_t count, int64_t columns) {
    for (const kn_tile_shape *shape = shapes; shape < shapes + count; shape++)
        if (shape->rows && cost_of(shape, columns) < cost_of(best, columns))
            best = shape;
    return best;
}

const kn_tile_shape *kn_choose_tile_shape(const kn_kernels *kernels, int64_t columns) {
    return cheapest(kernels->tiles, kernels->tiles, KN_COUNT_OF(kernels->tiles), columns);
}

const kn_tile_shape *kn_choose_paired_shape(const kn_kernels *kernels, int64_t columns) {
    const kn_tile_shape *plain = kn_choose_tile_shape(kernels, columns);
    const kn_tile_shape *best =
        cheapest(plain, kernels->paired_tiles, KN_COUNT_OF(kernels->paired_tiles), columns);
    return best == plain ? NULL : best;
}
