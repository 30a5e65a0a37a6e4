/* Failing a job's allocations in turn: those of malloc, of arenas, and of threads. */
#ifndef TESTS_FAULTS_SWEEP_H
#define TESTS_FAULTS_SWEEP_H

#include "support.h"

typedef struct job {
    const char *name;
    /* Frees whatever it makes, and passes what it computed to the result_ functions. */
    kiln_status (*run)(const struct job *self);
    /* If not NULL, called after each run once allocations work again. */
    void (*check)(const struct job *self, kiln_status status);
    const void *context;
    kiln_status expected; /* with all the memory it wants */
} job;

/* Each run must give KILN_ERROR_MEMORY, or the status and result that it gives undisturbed, and
 * must leak no memory or descriptor.
 *
 * Usually an allocation is failed only if some call on its stack has not yet passed a failure on,
 * in this job or an earlier one. That takes each error path once. With $KILN_ALL_FAULTS every one
 * is failed: alone, and then together with all that follow. A very long job gets only the first
 * treatment, and without that variable only its beginning does. */
void sweep(job task);
/* For a job in which the same error paths have other consequences. */
void forget_failed_calls(void);
/* Prints the totals. Whether any sweep found a fault; they go on after one, to show the others. */
bool finish_sweeps(void);

/* A `check` for an export into the folder "out": there are files only after a success, and they are
 * part of the result. */
void take_exported(const job *self, kiln_status status);

void result_text(const char *text);
void result_tensor(const kiln_tensor *tensor);
void result_dict(const kiln_dict *dict);
void result_bytes(const void *data, size_t size);

/* Lets the rest of this run allocate freely, to show that an object still works after a failure. */
void end_scarcity(void);

#endif
