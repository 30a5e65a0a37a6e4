#include "interrupt.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "output.h"

/* The library writes ".netkiln-PID-N.tmp" beside the destination, where N counts the process's
 * files from 0. A handler may not list a folder, so it tries far more N than one command uses. */
enum { SERIALS = 1000 };

static char name[PATH_MAX + 64];
static size_t prefix_length;
static pthread_t writing_thread;

static void remove_temporary(int serial) {
    char *end = name + prefix_length;
    for (int power = SERIALS; power > 0; power /= 10)
        if (serial >= power || power == 1)
            *end++ = (char)('0' + serial / power % 10);
    memcpy(end, ".tmp", sizeof ".tmp");
    unlink(name);
}

static void on_signal(int number) {
    /* Only on the writing thread is it certain that no file appears after the sweep. */
    if (!pthread_equal(pthread_self(), writing_thread)) {
        int saved = errno;
        pthread_kill(writing_thread, number);
        errno = saved;
        return;
    }
    for (int serial = 0; serial < SERIALS; serial++)
        remove_temporary(serial);
    signal(number, SIG_DFL);
    raise(number);
}

void clean_up_on_interrupt(const char *destination) {
    const char *slash = strrchr(destination, '/');
    size_t folder_length = slash ? (size_t)(slash - destination) + 1 : 0;
    if (folder_length >= PATH_MAX) /* no file can be created there */
        return;
    prefix_length = (size_t)snprintf(name, sizeof name, "%.*s.netkiln-%d-", (int)folder_length,
                                     destination, (int)getpid());
    writing_thread = pthread_self();

    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART}, inherited;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < COUNT(numbers); i++) /* what nohup ignores stays ignored */
        if (sigaction(numbers[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
}
