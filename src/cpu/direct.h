/* Direct convolution: a matrix product with a row for each output pixel. Nothing is copied. A small
 * table points at the input pixel under each tap, or at zeros where the tap lies on padding. */
#ifndef KN_CPU_DIRECT_H
#define KN_CPU_DIRECT_H

#include "cpu/conv.h"
#include "cpu/tiling.h"

typedef struct kn_direct_layer {
    kn_conv conv;
    const kn_kernels *kernels;
    const kn_tile_shape *shape;
    const float *panels, *zeros;
    int64_t panel_floats, panel_count, panels_per_group, group_outputs;
    kn_summing summing;
    bool rows_are_runs; /* the taps of one filter row lie side by side in memory */
    bool skips_padding;
} kn_direct_layer;

/* Whether a filter row, or a tap of a dilated filter, is left out where a whole tile has it on
 * padding. Adding a zero can turn -0 into 0, so the bits of such a layer depend on how its pixels
 * are cut into tiles. */
bool kn_skips_padding(const kn_cpu *cpu, const kn_conv *conv);

kiln_status kn_prepare_direct(kn_lowering *lowering, const kn_conv *conv, kn_direct_layer *layer);

/* How many pointers the table must hold. */
static inline int64_t kn_direct_table_size(const kn_direct_layer *layer) {
    return layer->conv.filter.taps * KN_MAX_TILE_ROWS;
}

/* All channels of `count` output pixels from `pixel` on. `sink` is at that pixel. */
void kn_direct_pixels(const kn_direct_layer *layer, const float *input, int64_t pixel,
                      int64_t count, const kn_sink *sink, const float **table);

#endif
