#ifndef KN_OPS_REDUCE_H
#define KN_OPS_REDUCE_H

#include "ops/op.h"

/* The axes that a reduction or a GlobalAveragePool works along, as a bit for each. The list of
 * axes, if there is one, must be known. */
kiln_status kn_reduced_axes(const kn_call *call, unsigned *mask);

#endif
