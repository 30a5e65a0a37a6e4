#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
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
    KN_REQUIRE(data != MAP_FAILED, KILN_ERROR_IO, "cannot map %s: %s", file->path, strerror(errno));
    file->data = data;
    file->size = (size_t)info.st_size;
    return KILN_OK;
}

static kiln_status map_path(const char *path, kn_file *file) {
    file->path = kn_strdup(path);
    if (!file->path)
        return KILN_ERROR_MEMORY;
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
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
    kn_free(self->path);
    kn_free(self);
}

void kn_file_evict(const kn_file *file, const void *data, size_t size) {
    size_t offset = (size_t)((const uint8_t *)data - file->data);
    size_t start = offset - offset % (size_t)sysconf(_SC_PAGESIZE);
    if (size && file->size) /* only advice, and the mapping has no changes to lose */
        (void)madvise((void *)(file->data + start), offset + size - start, MADV_DONTNEED);
}

static kiln_status write_failure(const kn_writer *writer, int error) {
    return kn_fail(KILN_ERROR_IO, "cannot write %s: %s", writer->path, strerror(error));
}

/* The name leaves out the destination's, which may already be as long as a name can be. */
static kiln_status create_temporary(kn_writer *writer, int *descriptor) {
    static atomic_uint serial;
    const char *slash = strrchr(writer->path, '/');
    int folder_length = slash ? (int)(slash - writer->path) + 1 : 0;
    for (;;) {
        kn_buffer name = {0};
        kn_buffer_printf(&name, "%.*s.netkiln-%d-%u.tmp", folder_length, writer->path,
                         (int)getpid(), atomic_fetch_add(&serial, 1));
        KN_TRY(kn_buffer_status(&name));
        *descriptor = open(name.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (*descriptor >= 0) {
            writer->temporary_path = name.data;
            return KILN_OK;
        }
        int error = errno;
        kn_buffer_free(&name);
        if (error != EEXIST)
            return write_failure(writer, error);
    }
}

kiln_status kn_writer_open(kn_writer *writer, const char *path) {
    *writer = (kn_writer){.path = kn_strdup(path)};
    if (!writer->path)
        return KILN_ERROR_MEMORY;
    struct stat old;
    bool replacing = stat(path, &old) == 0;
    KN_REQUIRE(!replacing || S_ISREG(old.st_mode), KILN_ERROR_IO, "cannot write %s: it is %s", path,
               S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");

    int descriptor;
    KN_TRY(create_temporary(writer, &descriptor));
    if (replacing) /* a private file stays private; some file systems have no modes */
        (void)fchmod(descriptor, old.st_mode & 0777);
    writer->stream = fdopen(descriptor, "wb");
    if (writer->stream)
        return KILN_OK;
    int error = errno;
    close(descriptor);
    return write_failure(writer, error);
}

void kn_writer_write(kn_writer *writer, const void *data, size_t size) {
    if (!writer->error && size && fwrite(data, 1, size, writer->stream) != size)
        writer->error = errno;
    writer->size += size;
}

kiln_status kn_writer_flush(kn_writer *writer) {
    if (!writer->error && fflush(writer->stream) != 0)
        writer->error = errno;
#ifdef SYNC_FILE_RANGE_WRITE
    /* Only a head start: the disk works while the caller checks the file. */
    (void)sync_file_range(fileno(writer->stream), 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
    return writer->error ? write_failure(writer, writer->error) : KILN_OK;
}

kiln_status kn_writer_commit(kn_writer *writer) {
    KN_TRY(kn_writer_flush(writer));
    if (fsync(fileno(writer->stream)) != 0 || rename(writer->temporary_path, writer->path) != 0)
        return write_failure(writer, errno);
    kn_free(writer->temporary_path);
    writer->temporary_path = NULL;
    return KILN_OK;
}

void kn_writer_close(kn_writer *writer) {
    if (writer->stream)
        (void)fclose(writer->stream); /* either synced already, or about to be removed */
    if (writer->temporary_path)
        unlink(writer->temporary_path);
    kn_free(writer->temporary_path);
    kn_free(writer->path);
    *writer = (kn_writer){0};
}

bool kn_path_has_extension(const char *path, const char *extension) {
    size_t length = strlen(path), wanted = strlen(extension);
    return length >= wanted && strcasecmp(path + length - wanted, extension) == 0;
}
