#include "model/side_files.h"

#include <string.h>

#include "formats/formats.h"
#include "hub/names.h"

kiln_status kn_fetch_side_files(kn_arena *arena, kn_hub_repo *repo, const char *path) {
    kn_file *file;
    KN_TRY(kn_file_map(path, &file));
    KN_TRY(kn_arena_defer(arena, kn_file_release, file));
    const kn_format *format = kn_format_of(file);
    kn_side_names names = {0};
    kiln_status status =
        format->list_side_files ? format->list_side_files(file, arena, &names) : KILN_OK;
    if (status != KILN_OK)
        return status == KILN_ERROR_MEMORY ? status : KILN_OK;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        while (strncmp(name, "./", 2) == 0)
            name += 2;
        if (kn_hub_is_relative_path(name))
            KN_TRY(kn_hub_fetch_beside(repo, path, name));
    }
    return KILN_OK;
}
