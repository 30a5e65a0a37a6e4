/* Files that are read by mapping, and written so that they appear whole or not at all. Messages
 * from here name the path. */
#ifndef KN_BASE_FILE_H
#define KN_BASE_FILE_H

#include <stdatomic.h>
#include <stdio.h>

#include "base/notes.h"

/* A read-only view of a whole regular file. Tensors that point into it hold a reference. */
typedef struct kn_file {
    const uint8_t *data; /* not NULL, even for an empty file */
    size_t size;
    char *path;
    atomic_int references;
    kn_notes notes;                 /* what its reader tells the user: KN_NOTE(&file->notes, ...) */
    const struct kn_writer *staged; /* set by kn_writer_map */
    const struct kn_graph *asked;   /* see kn_read_input */
    kn_notes *sides;                /* if set, gains each path that kn_file_map_beside maps */
} kn_file;

kiln_status kn_file_map(const char *path, kn_file **file);
/* Maps a file that `model` names, such as "weights.data" or "net_variables/data_0". The name is
 * not trusted: it must lead to the model's folder or below. A symbolic link may also lead to where
 * the model itself really lies, as the links in a hub's cache do. */
kiln_status kn_file_map_beside(const kn_file *model, const char *name, kn_file **file);
kn_file *kn_file_retain(kn_file *file);
/* Takes a kn_file; the parameter's type lets it serve as a cleanup. */
void kn_file_release(void *file);
/* Gives back the memory behind a range that will not be read again soon. It stays readable. */
void kn_file_evict(const kn_file *file, const void *data, size_t size);

/* A file being written beside its destination, under no name or a temporary one. A failed write is
 * remembered and later ones do nothing, so the only check is at kn_writer_flush or
 * kn_writer_commit. */
typedef struct kn_writer {
    char *path;
    char *temporary_path; /* can be read after kn_writer_flush; NULL once the file is in place */
    FILE *stream;
    uint64_t size;          /* bytes written so far */
    int error;              /* errno of the first failed write */
    kn_notes notes;         /* for the export's report: KN_NOTE(&writer->notes, ...) */
    struct kn_writer *next; /* the chain of side files */
    const char *name;       /* of a side file: the end of `path` */
    bool is_nameless;       /* `temporary_path` is in /proc, and the file dies with the process */
    bool made_folder;
} kn_writer;

kiln_status kn_writer_open(kn_writer *writer, const char *path);
/* Adds a file that belongs with the writer's own, and is flushed, committed and closed with it.
 * `name` is relative to the writer's folder, and may begin with one folder, which the commit makes.
 */
kiln_status kn_writer_add_side(kn_writer *writer, const char *name, kn_writer **side);
void kn_writer_write(kn_writer *writer, const void *data, size_t size);
kiln_status kn_writer_flush(kn_writer *writer);
/* Maps a flushed file under its destination's path. For as long as the writer is open and not
 * committed, kn_file_map_beside finds its side files, and no others. */
kiln_status kn_writer_map(const kn_writer *writer, kn_file **file);
/* Flushes, syncs and renames over the destination; a link there is replaced, not followed. With
 * side files, a failure puts the old files back, and at no moment does one model's main file lie
 * beside another's side files: backup.h says how. */
kiln_status kn_writer_commit(kn_writer *writer);
/* Always call this last, even after a failed open. It removes files that were not committed. */
void kn_writer_close(kn_writer *writer);

/* The length of the path's folder with its last slash, for "%.*s". */
int kn_path_folder_length(const char *path);
/* What follows the last slash. */
const char *kn_path_name(const char *path);
/* Whether `path` ends in `extension`, such as ".onnx", in any letter case. */
bool kn_path_has_extension(const char *path, const char *extension);

#endif
