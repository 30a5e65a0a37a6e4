/* Width multipliers: how the frameworks scale a layer's channels, and reading one back. */
#ifndef KN_ZOO_MULTIPLIER_H
#define KN_ZOO_MULTIPLIER_H

#include "zoo/family.h"

#define KN_WIDTH_OPTION                                                                            \
    { "width", "multiplies the channels of every layer", 1, 0.01, 8 }

/* The channels that a layer has at `width`, if it has `channels` at 1. */
typedef int64_t kn_scaling(int channels, double width);

/* To the nearest multiple of 8, or the next one up if that would lose over a tenth. */
int64_t kn_scale_to_eights(int channels, double width);
/* Drops the fraction, but leaves one channel at least. */
int64_t kn_scale_down(int channels, double width);

typedef struct kn_scaled_layer {
    kn_scaling *scaling;
    int channels;
    int64_t seen; /* in the checkpoint; 0 if the layer is not there */
} kn_scaled_layer;

/* Rounding hides the multiplier, so this offers the roundest one that explains the most layers. */
void kn_offer_width(kn_design *design, int option, const kn_scaled_layer *layers, size_t count);

#endif
