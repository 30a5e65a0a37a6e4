/* The devices that a plan or an eager net can name. */
#ifndef KN_NN_DEVICE_H
#define KN_NN_DEVICE_H

#include "runtime/plan.h"

/* Reads a caller's options, which may be NULL, and finds the back end that they name. */
kiln_status kn_device_select(const kiln_plan_options *given, kiln_plan_options *options,
                             const kn_backend **backend);

#endif
