#include "destination.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

exit_status check_destination(const char *path) {
    struct stat info;
    int error = stat(path, &info) == 0 ? 0 : errno;
    if (!error && !S_ISREG(info.st_mode))
        return FAIL(EXIT_BAD_INPUT, "cannot write %s: it is %s", path,
                    S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    if (error != ENOTDIR && error != ENAMETOOLONG) {
        char *copy = formatted("%s", path);
        error = access(dirname(copy), W_OK | X_OK) == 0 ? 0 : errno;
        free(copy);
    }
    return error ? FAIL(EXIT_BAD_INPUT, "cannot write %s: %s", path, strerror(error)) : EXIT_DONE;
}
