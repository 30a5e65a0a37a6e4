#ifndef KN_OPS_ACTIVATION_H
#define KN_OPS_ACTIVATION_H

#include "ops/op.h"

/* An activation operator other than Gelu, with the attributes in kn_attrs.activation. */
double kn_activate(kn_op_code code, double alpha, double beta, double x);

/* It passes a NaN through. `high` wins if the bounds cross. */
static inline double kn_clamp(double x, double low, double high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

#endif
