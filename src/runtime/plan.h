/* What the model layer needs from the runtime beyond netkiln/session.h. */
#ifndef KN_RUNTIME_PLAN_H
#define KN_RUNTIME_PLAN_H

#include "graph/graph.h"
#include "netkiln/session.h"

typedef struct kn_backend kn_backend;

/* `options` has been through kn_options_read, and `backend` is the one that its device names. The
 * plan retains the graph. */
kiln_status kn_plan_create(const kn_graph *graph, const kn_backend *backend,
                           const kiln_plan_options *options, kiln_plan **plan);

#endif
