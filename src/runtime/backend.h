/* What a back end provides, and the state of one that is in use. */
#ifndef KN_RUNTIME_BACKEND_H
#define KN_RUNTIME_BACKEND_H

#include <pthread.h>

#include "netkiln/session.h"
#include "runtime/program.h"

typedef struct kn_backend {
    const char *name;
    /* The state holds what all programs of a plan share, above all the packed weights. */
    kiln_status (*open)(const kiln_plan_options *options, void **state);
    void (*close)(void *state);
    const char *(*isa)(const void *state);
    /* Measures the most floating-point operations that one thread can do in a second. */
    double (*peak_flops)(const void *state);
    /* Adds the slots and steps for `program->graph`, whose types are all static. Outside
     * KILN_MODE_FAST, each node must give the same bits as it would in a graph of its own, at any
     * batch size. Calls on one state never overlap. */
    kiln_status (*lower)(void *state, kn_pool *pool, kn_program *program);
} kn_backend;

typedef struct kn_device {
    const kn_backend *backend;
    void *state;
    kiln_mode mode;
    int threads;
    pthread_mutex_t lowering;
} kn_device;

/* Checks the options and fills in their defaults. Close a device even if this fails. */
kiln_status kn_device_open(kn_device *device, const kn_backend *backend,
                           const kiln_plan_options *options);
void kn_device_close(kn_device *device);

/* Lowers a program and plans its memory. A graph with a shape that depends on data is left as it
 * is, to be interpreted. */
kiln_status kn_device_lower(kn_device *device, kn_pool *pool, kn_program *program);

#endif
