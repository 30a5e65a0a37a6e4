#include "base/map.h"

#include <string.h>

#include "base/random.h"
#include "base/testing.h"

/* Open addressing; the capacity is a power of two and the table is at most half full. */
struct kn_map_slot {
    const char *key;
    void *value;
};

static uint64_t hash_from(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001B3u;
    return hash;
}

uint64_t kn_hash_string(const char *text) {
    return hash_from(0xCBF29CE484222325u, text);
}

/* Keys come from files. The table's address salts their hashes, so that where addresses are random
 * no file can choose names that collide. */
static struct kn_map_slot *find_slot(const kn_map *map, const char *key) {
    uint64_t salt = kn_random_next(&(kn_random){(uintptr_t)map->slots});
    for (size_t i = kn_random_next(&(kn_random){hash_from(salt, key)});; i++) {
        struct kn_map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->key || strcmp(slot->key, key) == 0)
            return slot;
    }
}

void *kn_map_get(const kn_map *map, const char *key) {
    return map->count ? find_slot(map, key)->value : NULL;
}

static kiln_status grow(kn_map *map, kn_arena *arena) {
    kn_map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    grown.slots = kn_arena_alloc(arena, grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key)
            *find_slot(&grown, map->slots[i].key) = map->slots[i];
    *map = grown;
    return KILN_OK;
}

kiln_status kn_map_put(kn_map *map, kn_arena *arena, const char *key, void *value) {
    if (2 * map->count >= map->capacity)
        KN_TRY(grow(map, arena));
    else if (!kn_arena_grants(sizeof *map->slots))
        return KILN_ERROR_MEMORY;
    struct kn_map_slot *slot = find_slot(map, key);
    map->count += !slot->key;
    *slot = (struct kn_map_slot){key, value};
    return KILN_OK;
}
