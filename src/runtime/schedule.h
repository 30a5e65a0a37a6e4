/* A schedule: one graph at one set of input shapes, cut into stages. A stage is a program of the
 * back end, or a single node: an If, a While, a Call, or an operator whose shapes depend on data.
 * Most networks are one program. A routine is a graph with its schedules for the shapes seen
 * lately, and the body of an If or a While is a routine of its own. */
#ifndef KN_RUNTIME_SCHEDULE_H
#define KN_RUNTIME_SCHEDULE_H

#include "graph/extract.h"
#include "runtime/backend.h"

/* A schedule is small beside the weights, which all share; the limit only keeps a service that sees
 * endless image sizes from growing. */
#define KN_ROUTINE_SCHEDULES 64

typedef struct kn_routine {
    kn_graph *graph;
    pthread_mutex_t lock;                                /* guards `schedules` */
    struct kn_schedule *schedules[KN_ROUTINE_SCHEDULES]; /* the latest used first, then NULLs */
} kn_routine;

typedef struct kn_stage {
    kn_program *program; /* NULL for a node */
    const kn_node *node;
    kn_routine *bodies[2];
    kn_values inputs, outputs;
    kn_values spent; /* what no later stage reads */
} kn_stage;

/* It never changes once made, so sessions share it. */
typedef struct kn_schedule {
    kn_arena arena;
    atomic_int references;
    kn_graph *graph;
    kn_program *whole; /* if the graph is one program; then there are no stages */
    KN_VECTOR(kn_stage) stages;
    /* Each constant that a node stage reads or that is an output, with its elements aligned. */
    KN_VECTOR(struct kn_held_constant {
        size_t id;
        kiln_tensor *tensor;
    })
    constants;
    size_t widest_stage; /* its inputs and outputs together */
} kn_schedule;

/* Retains the graph. Only the compiled modes make programs. */
kiln_status kn_schedule_create(kn_device *device, kn_pool *pool, const kn_graph *graph,
                               kn_schedule **schedule);
void kn_schedule_release(kn_schedule *schedule);

/* Retains the graph. */
void kn_routine_open(kn_routine *routine, const kn_graph *graph);
/* Takes a kn_routine; the parameter's type lets it serve as a cleanup. */
void kn_routine_close(void *routine);
/* Makes `*schedule` a reference to the schedule for these inputs, which have been checked. It may
 * hold an earlier one of this routine, which is kept if it fits and released if not. */
kiln_status kn_routine_schedule(kn_routine *routine, kn_device *device, kn_pool *pool,
                                kiln_tensor *const *inputs, kn_schedule **schedule);

#endif
