#include "base/temporary.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"

#define NAME_FORMAT ".netkiln-%d-%u.tmp"
#define NAME_PATTERN ".netkiln-*-*.tmp"
#define NAME_ROOM 64
#define DESCRIPTORS "/proc/self/fd"

/* So that filling a folder with files takes linear time. */
#define MOST_ENTRIES_SWEPT 4096
#define SECONDS_IN_A_DAY 86400

kiln_status kn_write_failure(const kn_writer *file, int error) {
    return kn_fail(error == ENOMEM ? KILN_ERROR_MEMORY : KILN_ERROR_IO, "cannot write %s: %s",
                   file->path, strerror(error));
}

static size_t path_room(const char *main_path) {
    return (size_t)kn_path_folder_length(main_path) + NAME_ROOM;
}

static void put_folder(char *path, size_t room, const char *main_path) {
    (void)snprintf(path, room, "%.*s.", kn_path_folder_length(main_path), main_path);
}

/* The name leaves out the destination's, which may already be as long as a name can be. */
static void put_next_name(char *path, const char *main_path) {
    static atomic_uint serial;
    (void)snprintf(path, path_room(main_path), "%.*s" NAME_FORMAT, kn_path_folder_length(main_path),
                   main_path, (int)getpid(), atomic_fetch_add(&serial, 1));
}

/* These two fill in `path`, and give a descriptor or -1. */

static int open_nameless(char *path, const char *main_path) {
    put_folder(path, path_room(main_path), main_path);
    int descriptor = open(path, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return -1;
    (void)snprintf(path, NAME_ROOM, DESCRIPTORS "/%d", descriptor);
    if (access(path, F_OK) == 0)
        return descriptor;
    close(descriptor); /* without /proc it could never get a name */
    return -1;
}

static int open_named(char *path, const char *main_path) {
    int descriptor;
    do {
        put_next_name(path, main_path);
        descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (descriptor < 0 && errno == EEXIST);
    return descriptor;
}

kiln_status kn_temporary_create(kn_writer *file, const char *main_path) {
    char *path = kn_alloc(path_room(main_path), 1);
    if (!path)
        return KILN_ERROR_MEMORY;
    int descriptor = open_nameless(path, main_path);
    file->is_nameless = descriptor >= 0;
    if (!file->is_nameless)
        descriptor = open_named(path, main_path);
    if (descriptor < 0) {
        int error = errno;
        kn_free(path);
        return kn_write_failure(file, error);
    }
    file->temporary_path = path;
    (void)flock(descriptor, LOCK_EX | LOCK_NB); /* where that fails, so does the sweep's */
    file->stream = fdopen(descriptor, "wb");
    if (file->stream)
        return KILN_OK;
    int error = errno;
    close(descriptor);
    return kn_write_failure(file, error);
}

kiln_status kn_temporary_name(kn_writer *file, const char *main_path) {
    char nameless[NAME_ROOM];
    (void)snprintf(nameless, sizeof nameless, DESCRIPTORS "/%d", fileno(file->stream));
    while (file->is_nameless) {
        put_next_name(file->temporary_path, main_path);
        if (linkat(AT_FDCWD, nameless, AT_FDCWD, file->temporary_path, AT_SYMLINK_FOLLOW) == 0)
            file->is_nameless = false;
        else if (errno != EEXIST)
            return kn_write_failure(file, errno);
    }
    return KILN_OK;
}

/* A file system that has nameless files is a local one. On any other, a lock may not reach the host
 * that is writing, so a file must also be old. So must an empty one, which may be about to be
 * locked. */
static void remove_if_abandoned(int folder, const char *name, bool trusts_locks) {
    int descriptor = openat(folder, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return;
    struct stat info;
    if (fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode) &&
        ((trusts_locks && info.st_size) || time(NULL) - info.st_mtime > SECONDS_IN_A_DAY) &&
        flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        (void)unlinkat(folder, name, 0);
    close(descriptor);
}

void kn_temporary_sweep(const kn_writer *main_file) {
    char path[PATH_MAX];
    put_folder(path, sizeof path, main_file->path);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    const struct dirent *entry;
    for (int seen = 0; seen < MOST_ENTRIES_SWEPT && (entry = readdir(folder)); seen++)
        if (entry->d_name[0] == '.' && fnmatch(NAME_PATTERN, entry->d_name, 0) == 0)
            remove_if_abandoned(dirfd(folder), entry->d_name, main_file->is_nameless);
    closedir(folder);
}
