/* A hash map from strings to pointers, inside an arena. */
#ifndef KN_BASE_MAP_H
#define KN_BASE_MAP_H

#include "base/arena.h"

/* All zeros is an empty map. */
typedef struct kn_map {
    struct kn_map_slot *slots;
    size_t count, capacity;
} kn_map;

/* NULL if the key is absent. */
void *kn_map_get(const kn_map *map, const char *key);
/* Adds or replaces. The key is not copied, and must live as long as the map. */
kiln_status kn_map_put(kn_map *map, kn_arena *arena, const char *key, void *value);

/* FNV-1a. Seeded weights derive from it, so it must never change. */
uint64_t kn_hash_string(const char *text);

#endif
