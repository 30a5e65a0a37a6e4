/* Files that are read by mapping, and written so that they appear whole or not at all. Messages
 * from here name the path. */
#ifndef KN_BASE_FILE_H
#define KN_BASE_FILE_H

#include <stdatomic.h>
#include <stdio.h>

#include "base/status.h"

/* A read-only view of a whole regular file. Tensors that point into it hold a reference. */
typedef struct kn_file {
    const uint8_t *data; /* not NULL, even for an empty file */
    size_t size;
    char *path;
    atomic_int references;
} kn_file;

kiln_status kn_file_map(const char *path, kn_file **file);
kn_file *kn_file_retain(kn_file *file);
/* Takes a kn_file; the parameter's type lets it serve as a cleanup. */
void kn_file_release(void *file);
/* Gives back the memory behind a range that will not be read again soon. It stays readable. */
void kn_file_evict(const kn_file *file, const void *data, size_t size);

/* A file being written under a temporary name beside its destination. A failed write is remembered
 * and later ones do nothing, so the only check is at kn_writer_flush or kn_writer_commit. */
typedef struct kn_writer {
    char *path;
    char *temporary_path; /* can be read after kn_writer_flush */
    FILE *stream;
    uint64_t size; /* bytes written so far */
    int error;     /* errno of the first failed write */
} kn_writer;

kiln_status kn_writer_open(kn_writer *writer, const char *path);
void kn_writer_write(kn_writer *writer, const void *data, size_t size);
kiln_status kn_writer_flush(kn_writer *writer);
/* Flushes, syncs and renames over the destination. */
kiln_status kn_writer_commit(kn_writer *writer);
/* Always call this last, even after a failed open. It removes a file that was not committed. */
void kn_writer_close(kn_writer *writer);

/* Whether `path` ends in `extension`, such as ".onnx", in any letter case. */
bool kn_path_has_extension(const char *path, const char *extension);

#endif
