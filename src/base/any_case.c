#include "base/any_case.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

const char *kn_path_in_any_case(kn_arena *arena, const char *path, size_t length,
                                const char *ending) {
    const char *exact = kn_arena_printf(arena, "%.*s%s", (int)length, path, ending);
    struct stat info;
    if (!exact || lstat(exact, &info) == 0 || errno != ENOENT)
        return exact;
    const char *name = kn_path_name(exact);
    size_t folder_length = (size_t)(name - exact), name_length = strlen(name);
    size_t stem = length > folder_length ? length - folder_length : 0;
    const char *folder = kn_arena_printf(arena, "%.*s.", (int)folder_length, exact);
    char *other = kn_arena_strdup(arena, exact);
    if (!folder || !other)
        return NULL;
    DIR *listing = opendir(folder);
    if (!listing && errno == ENOMEM) {
        kn_error_set("out of memory");
        return NULL;
    }
    if (!listing)
        return exact;
    size_t found = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strlen(entry->d_name) == name_length && memcmp(entry->d_name, name, stem) == 0 &&
            kn_path_has_extension(entry->d_name, name + stem)) {
            memcpy(other + folder_length, entry->d_name, name_length + 1);
            found++;
        }
    }
    closedir(listing);
    return found == 1 ? other : exact;
}
