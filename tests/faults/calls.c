#include "calls.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static mishap planned;
static int calls;

void plan_mishap(mishap plan) {
    planned = plan;
    calls = 0;
}

bool mishap_has_struck(void) {
    return planned.call && calls >= planned.call;
}

static bool goes_ahead(bool needs_room) {
    if (!planned.call || ++calls < planned.call)
        return true;
    if (planned.signal && calls == planned.call)
        (void)raise(planned.signal);
    if (planned.signal || !needs_room || (calls > planned.call && !planned.lasts))
        return true;
    errno = ENOSPC;
    return false;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
#define WRAP(type, name, needs_room, failure, parameters, arguments)                               \
    __typeof__(name) __real_##name, __wrap_##name;                                                 \
    type __wrap_##name parameters {                                                                \
        return goes_ahead(needs_room) ? __real_##name arguments : failure;                         \
    }

/* clang-format off */
WRAP(size_t, fwrite, true, 0, (const void *a, size_t b, size_t c, FILE *d), (a, b, c, d))
WRAP(int, fflush, true, EOF, (FILE *a), (a))
WRAP(int, fsync, true, -1, (int a), (a))
WRAP(int, linkat, true, -1, (int a, const char *b, int c, const char *d, int e), (a, b, c, d, e))
WRAP(int, rename, true, -1, (const char *a, const char *b), (a, b))
WRAP(int, renameat, true, -1, (int a, const char *b, int c, const char *d), (a, b, c, d))
WRAP(int, mkdir, true, -1, (const char *a, mode_t b), (a, b))
WRAP(int, mkdirat, true, -1, (int a, const char *b, mode_t c), (a, b, c))
WRAP(int, unlink, false, -1, (const char *a), (a))
WRAP(int, unlinkat, false, -1, (int a, const char *b, int c), (a, b, c))
WRAP(int, rmdir, false, -1, (const char *a), (a))
__typeof__(open) __wrap_open;
__typeof__(openat) __real_openat, __wrap_openat;
/* clang-format on */

static int open_or_create(int folder, const char *path, int flags, va_list rest) {
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    if (!is_nameless && !(flags & O_CREAT)) {
        if (planned.before_reading)
            planned.before_reading(path);
        return __real_openat(folder, path, flags);
    }
    if (is_nameless && planned.lacks_nameless_files) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return goes_ahead(true) ? __real_openat(folder, path, flags, va_arg(rest, mode_t)) : -1;
}

int __wrap_open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int descriptor = open_or_create(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return descriptor;
}

int __wrap_openat(int folder, const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int descriptor = open_or_create(folder, path, flags, rest);
    va_end(rest);
    return descriptor;
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
