#include "base/backup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdalign.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"

/* A file, since network file systems lock a folder on one host only. */
#define LOCK_NAME ".netkiln-lock"
#define MOST_TRIES 1000
#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* A hash, because the main file's name may already be as long as a name can be. */
static bool name_backup(const char *main_path, char path[PATH_MAX]) {
    return snprintf(path, PATH_MAX, "%.*s.netkiln-%016" PRIx64 ".old",
                    kn_path_folder_length(main_path), main_path,
                    kn_hash_string(kn_path_name(main_path))) < PATH_MAX;
}

static void close_if_open(int descriptor) {
    if (descriptor >= 0)
        close(descriptor);
}

typedef struct clearance {
    int from, to; /* folders; with `to` at -1 the files are deleted */
    const char *spared;
    bool is_nested;
} clearance;

static int clear_folder(clearance job);

static int clear_file(const clearance *job, const char *name) {
    int result =
        job->to < 0 ? unlinkat(job->from, name, 0) : renameat(job->from, name, job->to, name);
    return result == 0 || errno == ENOENT ? 0 : errno;
}

static int clear_entry(const clearance *job, const char *name) {
    struct stat info;
    if (job->is_nested || fstatat(job->from, name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISDIR(info.st_mode))
        return clear_file(job, name);
    clearance inner = {openat(job->from, name, FOLDER_FLAGS), -1, "", true};
    if (inner.from < 0)
        return errno;
    if (job->to >= 0)
        inner.to = openat(job->to, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int error = job->to >= 0 && inner.to < 0 ? errno : clear_folder(inner);
    close(inner.from);
    close_if_open(inner.to);
    (void)unlinkat(job->from, name, AT_REMOVEDIR);
    return error;
}

/* Not through opendir, which allocates: putting the old files back must not fail for that. */
static int clear_folder(clearance job) {
    alignas(struct dirent64) char entries[2048];
    if (lseek(job.from, 0, SEEK_SET) < 0)
        return errno;
    long size;
    while ((size = syscall(SYS_getdents64, job.from, entries, sizeof entries)) > 0) {
        const struct dirent64 *entry;
        for (long at = 0; at < size; at += entry->d_reclen) {
            entry = (const void *)(entries + at);
            const char *name = entry->d_name;
            bool stays = strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
                         strcmp(name, LOCK_NAME) == 0 || strcmp(name, job.spared) == 0;
            int error = stays ? 0 : clear_entry(&job, name);
            if (error)
                return error;
        }
    }
    return size < 0 ? errno : 0;
}

/* The main file goes back last and is deleted first, so this too may be killed at any point. */
static int settle(const kn_backup *self) {
    struct stat info;
    bool is_there = fstatat(self->home, self->main_name, &info, AT_SYMLINK_NOFOLLOW) == 0;
    if (!is_there && errno != ENOENT)
        return errno;
    clearance job = {self->folder, is_there ? -1 : self->home, self->main_name};
    int error = is_there ? clear_file(&job, self->main_name) : clear_folder(job);
    if (error)
        return error;
    return is_there ? clear_folder(job) : clear_file(&job, self->main_name);
}

static void close_descriptors(kn_backup *self) {
    if (self->lock >= 0) /* closing is not enough if a forked child shares the descriptor */
        (void)flock(self->lock, LOCK_UN);
    close_if_open(self->lock);
    close_if_open(self->folder);
    close_if_open(self->home);
    self->lock = self->folder = self->home = -1;
}

/* ENOENT means that the last holder has just removed the folder or the lock. */
static int take_lock(kn_backup *self) {
    self->folder = open(self->path, FOLDER_FLAGS);
    if (self->folder < 0)
        return errno;
    self->home = openat(self->folder, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (self->home < 0)
        return errno;
    self->lock = openat(self->folder, LOCK_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (self->lock < 0)
        return errno;
    while (flock(self->lock, LOCK_EX) != 0 && errno == EINTR) /* without locks, go ahead */
        continue;
    struct stat held, named;
    if (fstat(self->lock, &held) != 0 || fstatat(self->folder, LOCK_NAME, &named, 0) != 0)
        return errno;
    return held.st_ino == named.st_ino ? 0 : ENOENT;
}

static bool prepare(kn_backup *self, const char *main_path) {
    self->main_name = kn_path_name(main_path);
    self->home = self->folder = self->lock = -1;
    return name_backup(main_path, self->path);
}

int kn_backup_begin(kn_backup *backup, const char *main_path) {
    if (!prepare(backup, main_path))
        return ENAMETOOLONG;
    int error = ENOENT;
    for (int tries = 0; tries < MOST_TRIES && (error == ENOENT || error == ESTALE); tries++) {
        close_descriptors(backup);
        if (mkdir(backup->path, 0777) != 0 && errno != EEXIST)
            return errno;
        error = take_lock(backup);
    }
    error = error ? error : settle(backup);
    if (error) {
        close_descriptors(backup);
        (void)rmdir(backup->path); /* if it is empty */
    }
    return error;
}

int kn_backup_take(const kn_backup *backup, const char *name) {
    struct stat info;
    if (fstatat(backup->home, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? 0 : errno;
    if (S_ISDIR(info.st_mode))
        return EISDIR;
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s", kn_path_folder_length(name), name);
    if (*folder && mkdirat(backup->folder, folder, 0700) != 0 && errno != EEXIST)
        return errno;
    return renameat(backup->home, name, backup->folder, name) == 0 ? 0 : errno;
}

int kn_backup_end(kn_backup *backup) {
    int error = settle(backup);
    if (!error)
        (void)unlinkat(backup->folder, LOCK_NAME, 0);
    close_descriptors(backup);
    (void)rmdir(backup->path); /* unless the next writer is in it already */
    return error;
}

void kn_backup_recover(const char *main_path) {
    kn_backup backup;
    struct stat info;
    if (!prepare(&backup, main_path) || lstat(backup.path, &info) != 0 || info.st_uid != geteuid())
        return;
    if (take_lock(&backup) == 0)
        (void)kn_backup_end(&backup);
    close_descriptors(&backup);
}
