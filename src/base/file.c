#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/backup.h"
#include "base/memory.h"

static kiln_status map_descriptor(int descriptor, kn_file *file) {
    struct stat info;
    KN_REQUIRE(fstat(descriptor, &info) == 0, KILN_ERROR_IO, "cannot read %s: %s", file->path,
               strerror(errno));
    KN_REQUIRE(S_ISREG(info.st_mode), KILN_ERROR_IO, "cannot read %s: it is %s", file->path,
               S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    if (info.st_size == 0)
        return KILN_OK;
    void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    kiln_status failure = errno == ENOMEM ? KILN_ERROR_MEMORY : KILN_ERROR_IO;
    KN_REQUIRE(data != MAP_FAILED, failure, "cannot map %s: %s", file->path, strerror(errno));
    file->data = data;
    file->size = (size_t)info.st_size;
    return KILN_OK;
}

static kiln_status map_path(const char *path, kn_file *file) {
    file->path = kn_strdup(path);
    if (!file->path)
        return KILN_ERROR_MEMORY;
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
    int descriptor = open(path, flags);
    if (descriptor < 0 && errno == ENOENT) {
        kn_backup_recover(path);
        descriptor = open(path, flags);
    }
    KN_REQUIRE(descriptor >= 0, KILN_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    kiln_status status = map_descriptor(descriptor, file);
    close(descriptor);
    return status;
}

kiln_status kn_file_map(const char *path, kn_file **file) {
    *file = kn_alloc(1, sizeof **file);
    if (!*file)
        return KILN_ERROR_MEMORY;
    (*file)->data = (const uint8_t *)"";
    atomic_init(&(*file)->references, 1);
    kiln_status status = map_path(path, *file);
    if (status != KILN_OK) {
        kn_file_release(*file);
        *file = NULL;
    }
    return status;
}

kn_file *kn_file_retain(kn_file *file) {
    atomic_fetch_add(&file->references, 1);
    return file;
}

void kn_file_release(void *file) {
    kn_file *self = file;
    if (!self || atomic_fetch_sub(&self->references, 1) > 1)
        return;
    if (self->size)
        munmap((void *)self->data, self->size);
    kn_arena_free(&self->notes.arena);
    kn_free(self->path);
    kn_free(self);
}

void kn_file_evict(const kn_file *file, const void *data, size_t size) {
    size_t offset = (size_t)((const uint8_t *)data - file->data);
    size_t start = offset - offset % (size_t)sysconf(_SC_PAGESIZE);
    if (size && file->size) /* only advice, and the mapping has no changes to lose */
        (void)madvise((void *)(file->data + start), offset + size - start, MADV_DONTNEED);
}

static bool stays_below(const char *name) {
    for (const char *part = name; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            return false;
        part += length;
    }
    return *name && *name != '/';
}

/* Both are free of links. */
static bool is_inside(const char *path, const char *folder, size_t length) {
    length -= length && folder[length - 1] == '/';
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static kiln_status map_beside(const kn_file *model, const char *name, kn_arena *arena,
                              kn_file **file) {
    char *real_folder = kn_arena_alloc(arena, 3, PATH_MAX);
    const char *folder =
        kn_arena_printf(arena, "%.*s.", kn_path_folder_length(model->path), model->path);
    const char *path =
        kn_arena_printf(arena, "%.*s%s", kn_path_folder_length(model->path), model->path, name);
    if (!real_folder || !folder || !path)
        return KILN_ERROR_MEMORY;
    char *real_model = real_folder + PATH_MAX, *real = real_model + PATH_MAX;
    KN_REQUIRE(realpath(folder, real_folder) && realpath(model->path, real_model), KILN_ERROR_IO,
               "cannot open %s: %s", model->path, strerror(errno));
    if (!realpath(path, real)) { /* the model may be a lone link to where both files lie */
        int error = errno;
        const char *other =
            kn_arena_printf(arena, "%.*s%s", kn_path_folder_length(real_model), real_model, name);
        if (!other)
            return KILN_ERROR_MEMORY;
        KN_REQUIRE(realpath(other, real), KILN_ERROR_IO,
                   "cannot open %s: %s; it is part of the model, and must be copied with it", path,
                   strerror(error));
        path = other;
    }
    KN_REQUIRE(is_inside(real, real_folder, strlen(real_folder)) ||
                   is_inside(real, real_model, (size_t)kn_path_folder_length(real_model)),
               KILN_ERROR_FORMAT,
               "%s is a link that leaves the model's folder; put the file itself there", path);
    if (model->sides)
        KN_TRY(KN_NOTE(model->sides, "%s", path));
    return kn_file_map(path, file);
}

kiln_status kn_file_map_beside(const kn_file *model, const char *name, kn_file **file) {
    *file = NULL;
    KN_REQUIRE(stays_below(name), KILN_ERROR_FORMAT,
               "the model names the file '%s', which is not inside the model's folder", name);
    if (model->staged) {
        for (const kn_writer *side = model->staged->next; side; side = side->next)
            if (strcmp(side->name, name) == 0)
                return kn_writer_map(side, file);
        return kn_fail(KILN_ERROR_IO, "'%s' was not written with the model", name);
    }
    kn_arena arena = {0};
    kiln_status status = map_beside(model, name, &arena, file);
    kn_arena_free(&arena);
    return status;
}

int kn_path_folder_length(const char *path) {
    return (int)(kn_path_name(path) - path);
}

const char *kn_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool kn_path_has_extension(const char *path, const char *extension) {
    size_t length = strlen(path), wanted = strlen(extension);
    return length >= wanted && strcasecmp(path + length - wanted, extension) == 0;
}
