/* Running a schedule stage by stage, each value in a tensor that is let go after its last use. */
#ifndef KN_RUNTIME_INTERPRETER_H
#define KN_RUNTIME_INTERPRETER_H

#include "runtime/executor.h"
#include "runtime/schedule.h"
#include "runtime/spares.h"

/* Told of each step of a program, and of each node that runs alone, with the time it took. */
typedef struct kn_watcher {
    kiln_status (*note)(struct kn_watcher *watcher, const kn_step *step, double seconds);
} kn_watcher;

typedef struct kn_interpreter {
    kn_executor executor;
    kn_spares spares;
    struct kn_table *tables; /* those not in use */
    atomic_bool is_cancelled;
    kn_watcher *watcher; /* may be NULL */
} kn_interpreter;

/* Close an interpreter even if this fails. */
kiln_status kn_interpreter_open(kn_interpreter *interpreter, kn_device *device);
void kn_interpreter_close(kn_interpreter *interpreter);

/* Runs a program into `outputs`, which have the right types. */
kiln_status kn_interpret_program(kn_interpreter *interpreter, const kn_program *program,
                                 kiln_tensor *const *inputs, kiln_tensor *const *outputs);
/* Puts a reference into each of `outputs`, which are NULL; the caller releases them, also after a
 * failure. One may be an input, a constant or a view of either. */
kiln_status kn_interpret(kn_interpreter *interpreter, const kn_schedule *schedule,
                         kiln_tensor *const *inputs, kiln_tensor **outputs);

/* An array of NULLs, for references that are released when it is given back. Tables are reused, so
 * that a run like the one before allocates nothing. */
typedef struct kn_table {
    struct kn_table *next;
    size_t count, capacity;
    kiln_tensor *at[];
} kn_table;
kiln_status kn_table_take(kn_interpreter *interpreter, size_t count, kn_table **table);
void kn_table_return(kn_interpreter *interpreter, kn_table *table);

/* kn_interpret for an If, a While or a Call. It is in control.c. */
kiln_status kn_interpret_control(kn_interpreter *interpreter, const kn_stage *stage,
                                 kiln_tensor *const *inputs, kiln_tensor **outputs);

#endif
