/* The writing half of file.h. Every temporary file, a side file's too, lies directly in the main
 * file's folder, which is where the command sweeps when it is interrupted. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/memory.h"

static kiln_status write_failure(const kn_writer *writer, int error) {
    return kn_fail(KILN_ERROR_IO, "cannot write %s: %s", writer->path, strerror(error));
}

/* The path of `name` in the folder of `path`. */
static kiln_status sibling(const char *path, const char *name, char **result) {
    kn_buffer text = {0};
    kn_buffer_printf(&text, "%.*s%s", (int)(kn_path_name(path) - path), path, name);
    kiln_status status = kn_buffer_status(&text);
    if (status != KILN_OK)
        kn_buffer_free(&text);
    *result = text.data;
    return status;
}

/* The name leaves out the destination's, which may already be as long as a name can be. */
static kiln_status create_temporary(const kn_writer *main_file, const char *extension, char **path,
                                    int *descriptor) {
    static atomic_uint serial;
    for (;;) {
        char name[64];
        (void)snprintf(name, sizeof name, ".netkiln-%d-%u.%s", (int)getpid(),
                       atomic_fetch_add(&serial, 1), extension);
        KN_TRY(sibling(main_file->path, name, path));
        *descriptor = open(*path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (*descriptor >= 0)
            return KILN_OK;
        int error = errno;
        kn_free(*path);
        *path = NULL;
        if (error != EEXIST)
            return write_failure(main_file, error);
    }
}

/* `*mode` is the old file's, or -1 if there is none. */
static kiln_status check_destination(const char *path, int *mode) {
    struct stat old;
    bool replacing = stat(path, &old) == 0;
    KN_REQUIRE(!replacing || S_ISREG(old.st_mode), KILN_ERROR_IO, "cannot write %s: it is %s", path,
               S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
    *mode = replacing ? (int)(old.st_mode & 0777) : -1;
    return KILN_OK;
}

/* A private file stays private. Some file systems have no modes. */
static void keep_mode(const kn_writer *writer, int mode) {
    if (mode >= 0)
        (void)fchmod(fileno(writer->stream), (mode_t)mode);
}

static kiln_status open_stream(kn_writer *writer, const kn_writer *main_file) {
    int mode, main_mode, descriptor;
    KN_TRY(check_destination(writer->path, &mode));
    KN_TRY(check_destination(main_file->path, &main_mode));
    KN_TRY(create_temporary(main_file, "tmp", &writer->temporary_path, &descriptor));
    writer->stream = fdopen(descriptor, "wb");
    if (!writer->stream) {
        int error = errno;
        close(descriptor);
        return write_failure(writer, error);
    }
    keep_mode(writer, mode >= 0 ? mode : main_mode);
    return KILN_OK;
}

kiln_status kn_writer_open(kn_writer *writer, const char *path) {
    *writer = (kn_writer){.path = kn_strdup(path)};
    return writer->path ? open_stream(writer, writer) : KILN_ERROR_MEMORY;
}

kiln_status kn_writer_add_side(kn_writer *writer, const char *name, kn_writer **side) {
    kn_writer *last = writer;
    while (last->next)
        last = last->next;
    *side = last->next = kn_alloc(1, sizeof **side);
    if (!*side)
        return KILN_ERROR_MEMORY;
    KN_TRY(sibling(writer->path, name, &(*side)->path));
    (*side)->name = (*side)->path + strlen((*side)->path) - strlen(name);
    return open_stream(*side, writer);
}

kiln_status kn_writer_rename(kn_writer *writer, const char *name) {
    char *path;
    int mode;
    KN_TRY(sibling(writer->path, name, &path));
    kn_free(writer->path);
    writer->path = path;
    KN_TRY(check_destination(path, &mode));
    keep_mode(writer, mode);
    return KILN_OK;
}

void kn_writer_write(kn_writer *writer, const void *data, size_t size) {
    if (!writer->error && size && fwrite(data, 1, size, writer->stream) != size)
        writer->error = errno;
    writer->size += size;
}

kiln_status kn_writer_flush(kn_writer *writer) {
    for (kn_writer *file = writer; file; file = file->next) {
        if (!file->error && fflush(file->stream) != 0)
            file->error = errno;
        if (file->error)
            return write_failure(file, file->error);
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
        return write_failure(file, errno);
    kn_free(file->temporary_path);
    file->temporary_path = NULL;
    return KILN_OK;
}

static kiln_status set_aside(kn_writer *file, const kn_writer *main_file) {
    int descriptor;
    KN_TRY(create_temporary(main_file, "old", &file->replaced_path, &descriptor));
    close(descriptor);
    if (rename(file->path, file->replaced_path) == 0)
        return KILN_OK;
    int error = errno;
    unlink(file->replaced_path);
    kn_free(file->replaced_path);
    file->replaced_path = NULL;
    return error == ENOENT ? KILN_OK : write_failure(file, error);
}

/* The old main file is the first to go, and the new one the last to come. */
static kiln_status exchange(kn_writer *writer) {
    for (kn_writer *file = writer; file; file = file->next)
        KN_TRY(set_aside(file, writer));
    for (kn_writer *side = writer->next; side; side = side->next)
        KN_TRY(put_in_place(side));
    return put_in_place(writer);
}

/* Undoes `exchange`, last file first. */
static void restore(kn_writer *file) {
    if (file->next)
        restore(file->next);
    if (!file->temporary_path)
        unlink(file->path);
    if (file->replaced_path && rename(file->replaced_path, file->path) != 0)
        kn_error_append("; the old %s is now %s", file->path, file->replaced_path);
    char *slash = folder_end(file);
    if (slash && file->made_folder) {
        *slash = '\0';
        rmdir(file->path);
        *slash = '/';
    }
}

kiln_status kn_writer_commit(kn_writer *writer) {
    bool is_alone = !writer->next;
    KN_TRY(kn_writer_flush(writer));
    for (const kn_writer *file = writer; file; file = file->next)
        if (fsync(fileno(file->stream)) != 0)
            return write_failure(file, errno);
    if (is_alone)
        return put_in_place(writer);

    sigset_t all, before; /* Ctrl-C waits until the set is whole again */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    kiln_status status = exchange(writer);
    if (status != KILN_OK)
        restore(writer);
    for (const kn_writer *file = writer; file && status == KILN_OK; file = file->next)
        if (file->replaced_path)
            unlink(file->replaced_path);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

static void close_file(kn_writer *file) {
    if (file->stream)
        (void)fclose(file->stream); /* either synced already, or about to be removed */
    if (file->temporary_path)
        unlink(file->temporary_path);
    kn_free(file->temporary_path);
    kn_free(file->replaced_path);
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
