/* A plan: a graph, a device, and the programs for the input shapes seen lately. */
#ifndef KN_RUNTIME_PLAN_H
#define KN_RUNTIME_PLAN_H

#include "runtime/backend.h"

/* A program is small beside the weights, which all programs share; the limit only keeps a service
 * that sees endless image sizes from growing. */
#define KN_PLAN_PROGRAMS 64

struct kiln_plan {
    atomic_int references;
    kn_graph *graph;
    kn_device device;
    pthread_mutex_t lock;                   /* guards `programs` */
    kn_program *programs[KN_PLAN_PROGRAMS]; /* the most recently used first, then NULLs */
};

/* `options` has been through kn_options_read, and `backend` is the one that its device names. The
 * plan retains the graph. */
kiln_status kn_plan_create(const kn_graph *graph, const kn_backend *backend,
                           const kiln_plan_options *options, kiln_plan **plan);

/* Whether the program was made for inputs of these types. */
bool kn_program_fits(const kn_program *program, kiln_tensor *const *inputs);
/* A reference to the program for these inputs, which have been checked; made on first need. */
kiln_status kn_plan_program(kiln_plan *plan, kn_pool *pool, kiln_tensor *const *inputs,
                            kn_program **program);

#endif
