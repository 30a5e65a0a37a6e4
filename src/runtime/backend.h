/* What a back end provides, and the state of one that is in use. */
#ifndef KN_RUNTIME_BACKEND_H
#define KN_RUNTIME_BACKEND_H

#include <pthread.h>

#include "netkiln/session.h"
#include "runtime/program.h"

/* One run of a program on a back end that has memory of its own. */
typedef struct kn_run {
    kiln_tensor *const *inputs;
    kiln_tensor *const *outputs;
    double *seconds; /* if not NULL, receives each step's time */
    kn_pool *pool;   /* for copying; NULL where the tensors are on the device */
    /* If set, the tensors' data is the device's memory, and the run is only queued on `stream`. */
    bool on_device;
    void *stream;
} kn_run;

/* What a back end says of a node that it does not run in the best way it has. */
typedef struct kn_remark {
    const char *node, *op;
    const char *reason; /* NULL if the node runs on the CPU for want of a kernel */
} kn_remark;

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

    /* The rest is for a back end with memory of its own, and NULL for the CPU. */

    /* Follows `lower` once the memory is planned, and does not overlap with it either. */
    kiln_status (*prepare)(void *state, kn_pool *pool, kn_program *program);
    /* Runs a whole program, in place of its steps' `run`. `*session` belongs to one executor, and
     * starts as NULL. */
    kiln_status (*run)(void *state, void **session, const kn_program *program, const kn_run *run);
    void (*close_session)(void *state, void *session);
    /* Copies between the host's memory and a caller's device memory, after the work that `stream`
     * holds, and waits for it. */
    kiln_status (*copy)(void *state, void *target, const void *source, size_t size, bool to_device,
                        void *stream);
    /* The hardware and its libraries, for people. */
    const char *(*describe)(const void *state);
    /* Those of all programs so far, with NULL past the last. Any thread may ask. */
    const kn_remark *(*remark)(const void *state, size_t index);

    /* `lower` takes the constant weights of Conv, Gemm and MatMul in float16 too. */
    bool packs_float16;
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

/* The graph with float16 arithmetic made float32, which is what the back ends lower. */
kiln_status kn_device_widen(const kn_device *device, const kn_graph *graph, kn_graph **wide);

/* Lowers a program and plans its memory. A graph with a shape that depends on data is left as it
 * is, without `is_lowered`. */
kiln_status kn_device_lower(kn_device *device, kn_pool *pool, kn_program *program);

#endif
