/* Running a graph for the check. */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "graph/control.h"
#include "model/model.h"
#include "model/verify.h"
#include "nn/device.h"
#include "passes/float16.h"

/* A thread that cancels a run which takes too long. */
typedef struct watchdog {
    kiln_session *session;
    double seconds;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool is_done;
} watchdog;

/* It cancels again and again, because a run that has not yet begun would not notice. */
static void *watch(void *context) {
    watchdog *self = context;
    pthread_mutex_lock(&self->lock);
    while (!self->is_done) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        double due = (double)until.tv_nsec * 1e-9 + self->seconds;
        until.tv_sec += (time_t)due;
        until.tv_nsec = (long)((due - floor(due)) * 1e9);
        if (pthread_cond_timedwait(&self->wake, &self->lock, &until) != 0 && !self->is_done)
            kiln_session_cancel(self->session);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* The application's signals belong to its own threads. */
static bool start_watchdog(watchdog *dog, pthread_t *thread) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool has_started = pthread_create(thread, NULL, watch, dog) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return has_started;
}

static kiln_status run_beside(watchdog *dog, kiln_tensor *const *inputs, size_t count) {
    pthread_t thread;
    KN_REQUIRE(start_watchdog(dog, &thread), KILN_ERROR_MEMORY,
               "out of memory or threads: cannot start the thread that stops an endless loop");
    kiln_status status = kiln_session_run(dog->session, inputs, count);
    pthread_mutex_lock(&dog->lock);
    dog->is_done = true;
    pthread_cond_signal(&dog->wake);
    pthread_mutex_unlock(&dog->lock);
    pthread_join(thread, NULL);
    return status;
}

static kiln_status run_watched(kiln_session *session, double seconds, kiln_tensor *const *inputs,
                               size_t count) {
    watchdog dog = {session, seconds, PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t steady; /* setting the date must not cancel a run */
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&dog.wake, &steady);
    pthread_condattr_destroy(&steady);
    kiln_status status = run_beside(&dog, inputs, count);
    pthread_cond_destroy(&dog.wake);
    return status;
}

static kiln_status find_loop(void *found, const kn_node *node) {
    *(bool *)found |= node->op->code == KN_OP_WHILE;
    return KILN_OK;
}

static kiln_status open_session(const kn_graph *graph, int threads, kiln_session **session) {
    kiln_plan_options options;
    const kn_backend *backend;
    KN_TRY(kn_device_select(
        KILN_OPTIONS(kiln_plan_options, .mode = KILN_MODE_EXACT, .threads = threads), &options,
        &backend));
    kiln_plan *plan;
    KN_TRY(kn_plan_create(graph, backend, &options, &plan));
    kiln_status status = kiln_session_create(plan, session);
    kiln_plan_release(plan);
    return status;
}

kiln_status kn_runner_open(const kn_verifier *verifier, const kn_graph *graph, kn_runner *runner) {
    *runner = (kn_runner){verifier};
    KN_TRY(kn_graph_visit(graph, find_loop, &runner->has_loop));
    kn_graph *wide;
    KN_TRY(kn_widen_float16(graph, (kn_widening){.rounds = true, .keeps_weights = true}, &wide));
    kiln_status status = open_session(wide, verifier->threads, &runner->session);
    kn_graph_release(wide);
    return status;
}

kiln_status kn_runner_run(const kn_runner *runner, double seconds, kn_sample *sample) {
    const kn_graph *graph = runner->verifier->source;
    kn_arena *arena = runner->verifier->arena;
    size_t count = kn_graph_plain_inputs(graph);
    sample->outputs = kn_arena_alloc(arena, graph->outputs.count, sizeof *sample->outputs);
    if (!sample->outputs)
        return KILN_ERROR_MEMORY;
    KN_TRY(runner->has_loop && seconds > 0
               ? run_watched(runner->session, seconds, sample->inputs, count)
               : kiln_session_run(runner->session, sample->inputs, count));
    for (size_t i = 0; i < kn_graph_plain_outputs(graph); i++) {
        sample->outputs[i] = kiln_tensor_retain(kiln_session_output(runner->session, i));
        KN_TRY(kn_tensor_give(arena, sample->outputs[i]));
    }
    if (!graph->states.count)
        return KILN_OK;
    KN_TRY(kiln_session_state(runner->session, &sample->states));
    return kn_arena_defer(arena, kn_dict_cleanup, sample->states);
}

kiln_status kn_verifier_run(const kn_verifier *verifier, kiln_tensor *const *inputs,
                            kiln_tensor ***outputs) {
    kn_runner runner;
    kn_sample sample = {(kiln_tensor **)inputs};
    kiln_status status = kn_runner_open(verifier, verifier->source, &runner);
    if (status == KILN_OK)
        status = kn_runner_run(&runner, 0, &sample);
    kiln_session_free(runner.session);
    *outputs = sample.outputs;
    return status;
}

kiln_status kn_require_finite(const kn_graph *graph, kiln_tensor *const *outputs) {
    for (size_t i = 0; i < kn_graph_plain_outputs(graph); i++) {
        const kiln_tensor *output = outputs[i];
        for (size_t k = 0, count = kn_type_count(&output->type); k < count; k++)
            KN_REQUIRE(isfinite(kn_load_real(output->type.dtype, output->data, k)),
                       KILN_ERROR_WEIGHTS,
                       "output '%s' holds NaN or infinity, so nothing can be checked; the weights "
                       "may be damaged (--no-verify writes the file all the same)",
                       graph->outputs.items[i].name);
    }
    return KILN_OK;
}
