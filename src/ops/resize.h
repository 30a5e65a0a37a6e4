/* The geometry of Resize, which is separable: along each axis, an output position is a weighted sum
 * of a few input positions. */
#ifndef KN_OPS_RESIZE_H
#define KN_OPS_RESIZE_H

#include "ops/op.h"

/* Resize's inputs. Either the scales or the sizes are given. */
enum { KN_RESIZE_X, KN_RESIZE_ROI, KN_RESIZE_SCALES, KN_RESIZE_SIZES };

typedef struct kn_resize_taps {
    int64_t count;  /* for each output position; 1, with a weight of 1, for `nearest` */
    bool identity;  /* the axis is left as it is */
    int64_t *index; /* [output][count], all inside the input */
    double *weight; /* [output][count] */
    bool *outside;  /* [output]: the result there is `extrapolation_value` */
} kn_resize_taps;

/* Fills an entry of `taps` for each axis, in `arena`. It needs static types, a result that is not
 * empty, and the data of all inputs but the first. */
kiln_status kn_resize_tables(const kn_call *call, kn_arena *arena, kn_resize_taps *taps);

/* Keys' cubic filter, whose slope at a distance of 1 is `a`. */
double kn_cubic_weight(double distance, double a);

#endif
