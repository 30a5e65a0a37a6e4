/* Running a model: one plan for the process, one session for each thread. */
#ifndef NETKILN_SESSION_H
#define NETKILN_SESSION_H

#include "netkiln/model.h"

/* Error is max |a - b| / max |b| over an output, against KILN_MODE_REFERENCE. No result depends on
 * the number of threads. */
typedef enum kiln_mode {
    KILN_MODE_FAST = 0,      /* compiled, folded and fused: error at most 1e-4 */
    KILN_MODE_EXACT = 1,     /* compiled, and bit-identical to eager */
    KILN_MODE_EAGER = 2,     /* tuned kernels, one operator at a time: error at most 1e-4 */
    KILN_MODE_REFERENCE = 3, /* the plain kernels */
} kiln_mode;

/* The arithmetic of float32 layers on a GPU. The CPU has only the first. */
typedef enum kiln_precision {
    KILN_PRECISION_FP32 = 0,
    KILN_PRECISION_TF32 = 1,
    KILN_PRECISION_FP16 = 2,
} kiln_precision;

typedef struct kiln_plan_options {
    size_t struct_size;
    const char *device; /* "cpu" by default, "cuda" or "cuda:N" */
    kiln_mode mode;
    int threads; /* for each session; by default, as many as the process has CPUs to use */
    /* How many runs the plan is likely to see; 0 for many. With only a few, the fast mode skips the
     * weight transforms that would not pay for themselves, and so starts sooner and is smaller. */
    int64_t expected_runs;
    kiln_precision precision;
} kiln_plan_options;

/* A model prepared for a device. It packs each weight on first need and keeps it. Threads may
 * share a plan; it does not need the model to live on. */
typedef struct kiln_plan kiln_plan;

KILN_API kiln_status kiln_plan_create(const kiln_model *model, const kiln_plan_options *options,
                                      kiln_plan **plan);
/* The plan lives on until its last session is freed, and other threads may go on using those. */
KILN_API void kiln_plan_release(kiln_plan *plan);

/* "cpu" or "cuda" */
KILN_API const char *kiln_plan_device(const kiln_plan *plan);
/* The instruction set in use: "generic", "avx2", "avx512" or "neon". The environment variable
 * KILN_ISA caps it. */
KILN_API const char *kiln_plan_isa(const kiln_plan *plan);
KILN_API int kiln_plan_threads(const kiln_plan *plan);

/* The working memory and worker threads for one run at a time. It may move between threads. A
 * forked child may use and free a session, provided that no thread was using it or its plan at the
 * fork. */
typedef struct kiln_session kiln_session;

/* Retains the plan. Threads may call this on one plan at once, and while its sessions run. */
KILN_API kiln_status kiln_session_create(kiln_plan *plan, kiln_session **session);
KILN_API void kiln_session_free(kiln_session *session);

/* Runs on `inputs`, in the model's order, which it neither changes nor keeps. In the compiled
 * modes, a run at shapes that the session has seen lately allocates nothing. */
KILN_API kiln_status kiln_session_run(kiln_session *session, kiln_tensor *const *inputs,
                                      size_t count);

/* An output of the latest run; NULL past the last one, or if that run failed. Unless you retain it,
 * it is valid only until the next run or until the session is freed. */
KILN_API kiln_tensor *kiln_session_output(const kiln_session *session, size_t index);

/* Makes the run in progress, if there is one, fail with KILN_ERROR_CANCELLED at the next trip of a
 * loop. Another thread or a signal handler may call it. The session stays usable. */
KILN_API void kiln_session_cancel(kiln_session *session);

/* A model's assigned parameters belong to the session, and last between runs. A run that fails
 * leaves them as they were. This gives a copy, which kiln_dict_save can write. */
KILN_API kiln_status kiln_session_state(const kiln_session *session, kiln_dict **state);
/* Copies in the parameters that `state` names, all or none. NULL resets every one. */
KILN_API kiln_status kiln_session_set_state(kiln_session *session, const kiln_dict *state);

/* Runs `runs` times in a compiled mode, and gives each step's kernel and median time as a JSON
 * document. */
KILN_API kiln_status kiln_session_profile(kiln_session *session, kiln_tensor *const *inputs,
                                          size_t count, int runs, char **json);

#endif
