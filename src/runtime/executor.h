/* The threads and memory with which one caller runs programs. */
#ifndef KN_RUNTIME_EXECUTOR_H
#define KN_RUNTIME_EXECUTOR_H

#include "runtime/backend.h"

typedef struct kn_executor {
    kn_device *device;
    kn_pool *pool;
    char *memory; /* the arena, then each thread's scratch; it only grows */
    size_t capacity;
    void *session; /* the back end's, if it runs whole programs */
} kn_executor;

/* Close an executor even if this fails. */
kiln_status kn_executor_open(kn_executor *executor, kn_device *device);
void kn_executor_close(kn_executor *executor);

/* Runs a lowered program into `outputs`, which have the right types. `seconds`, if not NULL,
 * receives each step's time. */
kiln_status kn_executor_run(kn_executor *executor, const kn_program *program,
                            kiln_tensor *const *inputs, kiln_tensor *const *outputs,
                            double *seconds);

/* kn_eager_apply, on an executor. It is in eager.c. */
struct kn_eager_input;
kiln_status kn_executor_apply(kn_executor *executor, const char *name, const kn_op *op,
                              const kn_attrs *attrs, const struct kn_eager_input *inputs,
                              int input_count, kiln_tensor **outputs);

#endif
