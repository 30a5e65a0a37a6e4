#include "nn/checkpoint.h"

#include <string.h>

static size_t shared_components(const char *a, const char *b, size_t limit) {
    size_t length = 0;
    for (size_t i = 0; i < limit && a[i] == b[i]; i++)
        if (a[i] == '.')
            length = i + 1;
    return length;
}

kiln_status kn_checkpoint_index(kn_arena *arena, const kiln_dict *tensors,
                                kn_checkpoint *checkpoint) {
    size_t count = kiln_dict_count(tensors);
    const char *first = count ? kiln_dict_name(tensors, 0) : "";
    *checkpoint = (kn_checkpoint){.common = first, .common_length = strlen(first)};
    checkpoint->entries = kn_arena_alloc(arena, count, sizeof *checkpoint->entries);
    if (!checkpoint->entries)
        return KILN_ERROR_MEMORY;
    checkpoint->indexed = checkpoint->entries;
    checkpoint->count = count;
    for (size_t i = 0; i < count; i++) {
        const char *name = kiln_dict_name(tensors, i);
        checkpoint->entries[i] = (kn_stored){name, kiln_dict_tensor(tensors, i)};
        checkpoint->common_length = shared_components(first, name, checkpoint->common_length);
    }
    for (size_t i = 0; i < count; i++) {
        kn_stored *entry = &checkpoint->entries[i];
        KN_TRY(kn_map_put(&checkpoint->by_rest, arena, entry->name + checkpoint->common_length,
                          entry));
    }
    return KILN_OK;
}

kiln_status kn_checkpoint_copy(kn_arena *arena, const kn_checkpoint *index,
                               kn_checkpoint *checkpoint) {
    *checkpoint = *index;
    checkpoint->is_settled = false;
    checkpoint->prefix_length = 0;
    checkpoint->entries = kn_arena_copy(arena, index->entries, index->count * sizeof(kn_stored));
    return checkpoint->entries ? KILN_OK : KILN_ERROR_MEMORY;
}

static kn_stored *find_behind(const kn_checkpoint *checkpoint, size_t prefix, const char *name) {
    size_t own = checkpoint->common_length - prefix;
    if (strncmp(name, checkpoint->common + prefix, own) != 0)
        return NULL;
    const kn_stored *found = kn_map_get(&checkpoint->by_rest, name + own);
    return found ? &checkpoint->entries[found - checkpoint->indexed] : NULL;
}

kn_stored *kn_checkpoint_find(kn_checkpoint *checkpoint, const char *name) {
    if (checkpoint->is_settled)
        return find_behind(checkpoint, checkpoint->prefix_length, name);
    for (size_t prefix = 0; prefix <= checkpoint->common_length; prefix++) {
        if (prefix > 0 && checkpoint->common[prefix - 1] != '.')
            continue;
        kn_stored *found = find_behind(checkpoint, prefix, name);
        if (found) {
            checkpoint->is_settled = true;
            checkpoint->prefix_length = prefix;
            return found;
        }
    }
    return NULL;
}
