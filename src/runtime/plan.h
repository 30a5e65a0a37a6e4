/* A plan: a graph as a routine, and the device that it runs on. */
#ifndef KN_RUNTIME_PLAN_H
#define KN_RUNTIME_PLAN_H

#include "runtime/schedule.h"

struct kiln_plan {
    atomic_int references;
    kn_routine routine;
    kn_device device;
};

/* `options` has been through kn_options_read, and `backend` is the one that its device names. The
 * plan retains the graph. */
kiln_status kn_plan_create(const kn_graph *graph, const kn_backend *backend,
                           const kiln_plan_options *options, kiln_plan **plan);

#endif
