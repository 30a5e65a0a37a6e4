/* The writing half of file.h. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/backup.h"
#include "base/memory.h"
#include "base/temporary.h"

/* `*mode` is the old file's, or -1 if there is none. */
static kiln_status check_destination(const char *path, int *mode) {
    struct stat old;
    bool replacing = stat(path, &old) == 0;
    KN_REQUIRE(!replacing || S_ISREG(old.st_mode), KILN_ERROR_IO, "cannot write %s: it is %s", path,
               S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
    *mode = replacing ? (int)(old.st_mode & 0777) : -1;
    return KILN_OK;
}

static kiln_status open_stream(kn_writer *writer, const kn_writer *main_file) {
    int mode, main_mode;
    KN_TRY(check_destination(writer->path, &mode));
    KN_TRY(check_destination(main_file->path, &main_mode));
    KN_TRY(kn_temporary_create(writer, main_file->path));
    mode = mode >= 0 ? mode : main_mode;
    if (mode >= 0) /* A private file stays private. Some file systems have no modes. */
        (void)fchmod(fileno(writer->stream), (mode_t)mode);
    return KILN_OK;
}

kiln_status kn_writer_open(kn_writer *writer, const char *path) {
    *writer = (kn_writer){.path = kn_strdup(path)};
    if (!writer->path)
        return KILN_ERROR_MEMORY;
    kn_backup_recover(path);
    KN_TRY(open_stream(writer, writer));
    kn_temporary_sweep(writer);
    return KILN_OK;
}

kiln_status kn_writer_add_side(kn_writer *writer, const char *name, kn_writer **side) {
    kn_writer *last = writer;
    while (last->next)
        last = last->next;
    *side = last->next = kn_alloc(1, sizeof **side);
    if (!*side)
        return KILN_ERROR_MEMORY;
    size_t folder = (size_t)kn_path_folder_length(writer->path), size = strlen(name) + 1;
    char *path = (*side)->path = kn_alloc(folder + size, 1);
    if (!path)
        return KILN_ERROR_MEMORY;
    memcpy(path, writer->path, folder);
    (*side)->name = memcpy(path + folder, name, size);
    return open_stream(*side, writer);
}

void kn_writer_write(kn_writer *writer, const void *data, size_t size) {
    if (!writer->error && size && fwrite(data, 1, size, writer->stream) != size)
        writer->error = errno ? errno : EIO;
    writer->size += size;
}

kiln_status kn_writer_flush(kn_writer *writer) {
    for (kn_writer *file = writer; file; file = file->next) {
        if (!file->error && fflush(file->stream) != 0)
            file->error = errno;
        if (file->error)
            return kn_write_failure(file, file->error);
#ifdef SYNC_FILE_RANGE_WRITE
        /* Only a head start: the disk works while the caller checks the file. */
        (void)sync_file_range(fileno(file->stream), 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
    }
    return KILN_OK;
}

kiln_status kn_writer_map(const kn_writer *writer, kn_file **file) {
    char *path = kn_strdup(writer->path);
    *file = NULL;
    kiln_status status = path ? kn_file_map(writer->temporary_path, file) : KILN_ERROR_MEMORY;
    if (status != KILN_OK) {
        kn_free(path);
        return status;
    }
    kn_free((*file)->path);
    (*file)->path = path;
    (*file)->staged = writer;
    return KILN_OK;
}

/* The slash that ends a side file's own folder, or NULL. */
static char *folder_end(const kn_writer *file) {
    return file->name ? strrchr(file->name, '/') : NULL;
}

static kiln_status put_in_place(kn_writer *file) {
    char *slash = folder_end(file);
    if (slash) { /* if this fails for a reason that matters, so does the renaming */
        *slash = '\0';
        file->made_folder = mkdir(file->path, 0777) == 0;
        *slash = '/';
    }
    if (rename(file->temporary_path, file->path) != 0)
        return kn_write_failure(file, errno);
    kn_free(file->temporary_path);
    file->temporary_path = NULL;
    return KILN_OK;
}

/* Undoes put_in_place for side files, last one first. */
static void withdraw(kn_writer *side) {
    if (!side)
        return;
    withdraw(side->next);
    if (!side->temporary_path)
        unlink(side->path);
    char *slash = folder_end(side);
    if (slash && side->made_folder) {
        *slash = '\0';
        rmdir(side->path);
        *slash = '/';
    }
}

static bool replaces_side_files(const kn_writer *writer) {
    struct stat info;
    for (const kn_writer *side = writer->next; side; side = side->next)
        if (lstat(side->path, &info) == 0)
            return true;
    return false;
}

static kiln_status exchange(kn_writer *writer, const kn_backup *backup) {
    for (kn_writer *file = replaces_side_files(writer) ? writer : NULL; file; file = file->next) {
        int error = kn_backup_take(backup, file->name ? file->name : backup->main_name);
        if (error)
            return kn_write_failure(file, error);
    }
    for (kn_writer *side = writer->next; side; side = side->next)
        KN_TRY(put_in_place(side));
    return put_in_place(writer);
}

static kiln_status publish(kn_writer *writer) {
    for (kn_writer *file = writer; file; file = file->next)
        KN_TRY(kn_temporary_name(file, writer->path));
    if (!writer->next)
        return put_in_place(writer);
    kn_backup backup;
    int error = kn_backup_begin(&backup, writer->path);
    if (error)
        return kn_write_failure(writer, error);
    kiln_status status = exchange(writer, &backup);
    if (status != KILN_OK)
        withdraw(writer->next);
    if (kn_backup_end(&backup) != 0 && status != KILN_OK)
        kn_error_append("; the old files are in %s", backup.path);
    return status;
}

kiln_status kn_writer_commit(kn_writer *writer) {
    KN_TRY(kn_writer_flush(writer));
    for (const kn_writer *file = writer; file; file = file->next)
        if (fsync(fileno(file->stream)) != 0)
            return kn_write_failure(file, errno);
    sigset_t all, before; /* Ctrl-C waits until every file is in place */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    kiln_status status = publish(writer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

static void close_file(kn_writer *file) {
    if (file->temporary_path && !file->is_nameless)
        unlink(file->temporary_path);
    if (file->stream)
        (void)fclose(file->stream); /* either synced already, or removed */
    kn_free(file->temporary_path);
    kn_free(file->path);
    kn_arena_free(&file->notes.arena);
}

void kn_writer_close(kn_writer *writer) {
    for (kn_writer *side = writer->next, *next; side; side = next) {
        next = side->next;
        close_file(side);
        kn_free(side);
    }
    close_file(writer);
    *writer = (kn_writer){0};
}
