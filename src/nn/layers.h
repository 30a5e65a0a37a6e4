/* What the zoo needs from the layers beyond netkiln/net.h. */
#ifndef KN_NN_LAYERS_H
#define KN_NN_LAYERS_H

#include "nn/net.h"

/* kiln_conv2d with a KN_PAD_... rule, which unless it is KN_PAD_EXPLICIT replaces the padding. */
kiln_value *kn_conv2d(kiln_value *x, const char *name, const kiln_conv_options *options,
                      int auto_pad);
/* The same for pools. MindSpore's "same" is KN_PAD_SAME_UPPER, and its average does not count the
 * padding. */
kiln_value *kn_max_pool2d(kiln_value *x, const kiln_pool_options *options, int auto_pad);
kiln_value *kn_avg_pool2d(kiln_value *x, const kiln_pool_options *options, int auto_pad);

/* kiln_batch_norm, whose seeded scale is near `gain` in place of 1. A network lowers it where
 * activations would otherwise grow with depth; weights from a checkpoint are not affected. */
kiln_value *kn_batch_norm(kiln_value *x, const char *name, float epsilon, float gain);

#endif
