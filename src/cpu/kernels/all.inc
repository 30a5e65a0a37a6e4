/* Every kernel, and their table, for the instruction set of the file that includes this one. */
#include "cpu/kernels/accumulate.inc"
#include "cpu/kernels/sink.inc"

#include "cpu/kernels/curves.inc"
#include "cpu/kernels/half.inc"
#include "cpu/kernels/transpose.inc"

#include "cpu/kernels/blend.inc"
#include "cpu/kernels/depthwise.inc"
#include "cpu/kernels/lines.inc"
#include "cpu/kernels/map.inc"
#include "cpu/kernels/peak.inc"
#include "cpu/kernels/pooling.inc"
#include "cpu/kernels/product.inc"
#include "cpu/kernels/sparse.inc"
#include "cpu/kernels/winograd.inc"

#include "cpu/kernels/paired.inc"

const kn_kernels KERNELS = {
    .isa = ISA_NAME,
    .lanes = LANES,
    .tiles = {TILE_SHAPE(1), TILE_SHAPE(2), TILE_SHAPE(3), TILE_SHAPE(4)},
    .paired_tiles = {PAIRED_SHAPE(2), PAIRED_SHAPE(3)},
    .half_tile = HALF_TILE_SHAPE,
    .sparse_density = SPARSE_DENSITY,
    .mark_nonzeros = mark_nonzeros,
    .sum_rows = sum_rows,
    .depthwise_1 = depthwise_1_stride_1,
    .depthwise_3 = {depthwise_3_stride_1, depthwise_3_stride_2},
    .depthwise_5 = {depthwise_5_stride_1, depthwise_5_stride_2},
    .depthwise_7 = depthwise_7_stride_1,
    .rolling_3x3 = ROLLING_KERNELS,
    .grouped_3 = {GROUPED_KERNELS(4), GROUPED_KERNELS(8), GROUPED_KERNELS(16)},
    .winograd = {FOR_EACH_WINOGRAD_FORM(WINOGRAD_FORM)},
    .map = map,
    .softmax = softmax,
    .normalize = normalize,
    .reduce = reduce,
    .blend = blend,
    .max_pool = max_pool,
    .average_pool = average_pool,
    .transpose = transpose,
    .widen = widen,
    .narrow = narrow,
    .peak = peak,
    .peak_flops_per_round = 2 * PEAK_CHAINS * LANES,
};
