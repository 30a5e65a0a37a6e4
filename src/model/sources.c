#include "model/sources.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* What cannot be resolved does not exist, and stands for itself. */
static const char *target_of(kn_arena *arena, const char *path) {
    char real[PATH_MAX];
    return kn_arena_strdup(arena, realpath(path, real) ? real : path);
}

/* The entry that a rename to `path` replaces: links are followed, but for the last. */
static const char *entry_of(kn_arena *arena, const char *path) {
    const char *folder = kn_arena_printf(arena, "%.*s.", kn_path_folder_length(path), path);
    folder = folder ? target_of(arena, folder) : NULL;
    if (!folder)
        return NULL;
    return kn_arena_printf(arena, "%s/%s", strcmp(folder, "/") == 0 ? "" : folder,
                           kn_path_name(path));
}

static kiln_status add_side(kn_sources *sources, kn_arena *arena, const char *path) {
    return path ? kn_map_put(&sources->sides, arena, path, (void *)path) : KILN_ERROR_MEMORY;
}

kiln_status kn_sources_record(kn_sources *sources, kn_arena *arena, const char *main_path,
                              const kn_notes *side_paths) {
    if (!side_paths->lines.count)
        return KILN_OK;
    sources->main_path = entry_of(arena, main_path);
    sources->main_target = target_of(arena, main_path);
    if (!sources->main_path || !sources->main_target)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < side_paths->lines.count; i++) {
        KN_TRY(add_side(sources, arena, entry_of(arena, side_paths->lines.items[i])));
        KN_TRY(add_side(sources, arena, target_of(arena, side_paths->lines.items[i])));
    }
    return KILN_OK;
}

kiln_status kn_sources_protect(const kn_sources *sources, kn_arena *arena,
                               const kn_writer *writer) {
    if (!sources->main_path)
        return KILN_OK;
    for (const kn_writer *file = writer; file; file = file->next) {
        const char *entry = entry_of(arena, file->path);
        if (!entry)
            return KILN_ERROR_MEMORY;
        if (strcmp(entry, sources->main_path) == 0 || strcmp(entry, sources->main_target) == 0)
            return KILN_OK;
        KN_REQUIRE(!kn_map_get(&sources->sides, entry), KILN_ERROR_IO,
                   "cannot write %s: that would replace %s, where %s keeps its weights; choose "
                   "another name or folder",
                   writer->path, file->path, sources->main_path);
    }
    return KILN_OK;
}
