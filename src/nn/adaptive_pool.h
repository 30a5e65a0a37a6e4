/* Average pooling to a given size, as PyTorch and Paddle define it. */
#ifndef KN_NN_ADAPTIVE_POOL_H
#define KN_NN_ADAPTIVE_POOL_H

#include "nn/net.h"

/* Along an axis of n elements, output i of m is the mean of those from floor(i * n / m) up to
 * ceil((i + 1) * n / m). The nodes depend on the image's size, which must therefore be fixed; an
 * image that already has the size is returned as it is. */
kiln_value *kn_adaptive_avg_pool2d(kiln_value *x, int64_t height, int64_t width);

#endif
