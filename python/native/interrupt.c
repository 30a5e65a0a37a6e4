#include "interrupt.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

static struct sigaction displaced;
static _Atomic(kiln_session *) running; /* set while our handler is in place */
static atomic_bool was_heard;
static atomic_int cancelling; /* handlers, on any thread, that may be holding `running` */

static void on_interrupt(int number, siginfo_t *info, void *context) {
    /* The program's handler goes first, so that Python knows by the time the run ends. */
    if (displaced.sa_flags & SA_SIGINFO)
        displaced.sa_sigaction(number, info, context);
    else
        displaced.sa_handler(number);
    atomic_fetch_add(&cancelling, 1);
    atomic_store(&was_heard, true);
    kiln_session_cancel(atomic_load(&running));
    atomic_fetch_sub(&cancelling, 1);
}

void interrupt_listen(kiln_session *session) {
    struct sigaction action;
    atomic_store(&was_heard, false);
    if (sigaction(SIGINT, NULL, &action) != 0 || action.sa_handler == SIG_DFL ||
        action.sa_handler == SIG_IGN)
        return;
    /* Ours is there already if other code saved it during a run, and put it back afterwards. */
    if (action.sa_sigaction != on_interrupt)
        displaced = action;
    action.sa_sigaction = on_interrupt;
    action.sa_flags |= SA_SIGINFO;
    atomic_store(&running, session);
    sigaction(SIGINT, &action, NULL);
}

void interrupt_stop_listening(void) {
    if (!atomic_load(&running))
        return;
    sigaction(SIGINT, &displaced, NULL);
    atomic_store(&running, NULL);
    while (atomic_load(&cancelling))
        sched_yield();
}

bool interrupt_was_heard(void) {
    return atomic_load(&was_heard);
}

/* Another thread may fork during a run, and that run does not go on in the child. */
static void after_fork(void) {
    atomic_store(&cancelling, 0);
    interrupt_stop_listening();
}

bool interrupt_prepare(void) {
    return pthread_atfork(NULL, NULL, after_fork) == 0;
}
