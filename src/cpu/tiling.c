#include "cpu/tiling.h"

static double cost_of(const kn_tile_shape *shape, int64_t columns) {
    return (double)kn_round_up(columns, shape->width) / shape->efficiency;
}

const kn_tile_shape *kn_choose_tile_shape(const kn_kernels *kernels, int64_t columns) {
    const kn_tile_shape *best = &kernels->tiles[0];
    for (int i = 1; i < KN_MAX_TILE_VECTORS; i++) {
        const kn_tile_shape *shape = &kernels->tiles[i];
        if (shape->rows && cost_of(shape, columns) < cost_of(best, columns))
            best = shape;
    }
    return best;
}
