#include "cpu/store.h"

#include <string.h>

#include "base/memory.h"
#include "base/util.h"

#define LARGEST_SHARED_CHUNK ((size_t)32 << 20)

typedef struct kn_stored_chunk {
    char *memory;
    size_t size, used, holders;
} chunk;

/* The first member of what a table holds. */
typedef struct kn_stored_entry {
    struct kn_stored_entry *next;
    uint64_t hash;
} entry;

/* The store's one reference to a tensor. */
typedef struct source {
    entry link;
    kiln_tensor *tensor;
    size_t blocks;
} source;

typedef struct block {
    entry link;
    kn_weight_key key;
    source *sources[KN_MAX_WEIGHT_SOURCES];
    chunk *chunk;
    float *floats;
    size_t size;
} block;

static uint64_t mix(uint64_t hash, const kiln_tensor *tensor) {
    hash = (hash ^ (uintptr_t)tensor) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 32;
}

static uint64_t hash_of(const kn_weight_key *key) {
    uint64_t hash = kn_hash_string(key->text);
    for (int i = 0; i < KN_MAX_WEIGHT_SOURCES; i++)
        hash = mix(hash, key->sources[i]);
    return hash;
}

static entry *chain_of(const kn_stored_table *table, uint64_t hash) {
    return table->count ? table->chains[hash & (table->capacity - 1)] : NULL;
}

/* After `reserve`. */
static void insert(kn_stored_table *table, entry *added) {
    entry **chain = &table->chains[added->hash & (table->capacity - 1)];
    added->next = *chain;
    *chain = added;
    table->count++;
}

static kiln_status reserve(kn_stored_table *table) {
    if (table->count < table->capacity)
        return KILN_OK;
    kn_stored_table grown = {.capacity = KN_MAX(2 * table->capacity, 8)};
    grown.chains = kn_alloc(grown.capacity, sizeof *grown.chains);
    if (!grown.chains)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < table->capacity; i++) {
        for (entry *each = table->chains[i], *next; each; each = next) {
            next = each->next;
            insert(&grown, each);
        }
    }
    kn_free(table->chains);
    *table = grown;
    return KILN_OK;
}

const float *kn_store_find(const kn_weight_store *store, const kn_weight_key *key) {
    for (const entry *each = chain_of(&store->blocks, hash_of(key)); each; each = each->next) {
        const block *found = (const block *)each;
        if (memcmp(found->key.sources, key->sources, sizeof key->sources) == 0 &&
            strcmp(found->key.text, key->text) == 0)
            return found->floats;
    }
    return NULL;
}

static void release_chunk(chunk *self) {
    if (self && --self->holders == 0) {
        kn_free(self->memory);
        kn_free(self);
    }
}

static void free_block(kn_weight_store *store, block *self) {
    for (int i = 0; i < KN_MAX_WEIGHT_SOURCES; i++)
        if (self->sources[i])
            self->sources[i]->blocks--;
    store->total_size -= self->size;
    release_chunk(self->chunk);
    kn_free(self);
}

static bool is_abandoned(const block *self) {
    for (int i = 0; i < KN_MAX_WEIGHT_SOURCES; i++)
        if (self->key.sources[i] && atomic_load(&self->key.sources[i]->references) == 1)
            return true;
    return false;
}

static void sweep(kn_weight_store *store, bool everything) {
    for (size_t i = 0; i < store->blocks.capacity; i++) {
        for (entry **link = &store->blocks.chains[i], *each; (each = *link);) {
            if (everything || is_abandoned((block *)each)) {
                *link = each->next;
                store->blocks.count--;
                free_block(store, (block *)each);
            } else {
                link = &each->next;
            }
        }
    }
    for (size_t i = 0; i < store->sources.capacity; i++) {
        for (entry **link = &store->sources.chains[i], *each; (each = *link);) {
            if (((source *)each)->blocks == 0) {
                *link = each->next;
                store->sources.count--;
                kiln_tensor_release(((source *)each)->tensor);
                kn_free(each);
            } else {
                link = &each->next;
            }
        }
    }
    store->effort = 0;
}

static kiln_status hold(kn_weight_store *store, kiln_tensor *tensor, source **held) {
    uint64_t hash = mix(0, tensor);
    source *found = (source *)chain_of(&store->sources, hash);
    while (found && found->tensor != tensor)
        found = (source *)found->link.next;
    if (!found) {
        KN_TRY(reserve(&store->sources));
        found = kn_alloc(1, sizeof *found);
        if (!found)
            return KILN_ERROR_MEMORY;
        *found = (source){{.hash = hash}, kiln_tensor_retain(tensor)};
        insert(&store->sources, &found->link);
    }
    found->blocks++;
    *held = found;
    return KILN_OK;
}

static kiln_status start_chunk(kn_weight_store *store, size_t size) {
    /* Chunks grow with the model, so that a small one stays small. */
    if (store->shares_chunks)
        size = KN_MAX(size, KN_MIN(4 * store->total_size, LARGEST_SHARED_CHUNK));
    chunk *self = kn_alloc(1, sizeof *self);
    char *memory = self ? kn_alloc_aligned(size) : NULL;
    if (!memory) {
        kn_free(self);
        return KILN_ERROR_MEMORY;
    }
    *self = (chunk){memory, size, .holders = 1};
    release_chunk(store->chunk);
    store->chunk = self;
    return KILN_OK;
}

static kiln_status fill_block(kn_weight_store *store, size_t size, block *self) {
    for (int i = 0; i < KN_MAX_WEIGHT_SOURCES; i++)
        if (self->key.sources[i])
            KN_TRY(hold(store, self->key.sources[i], &self->sources[i]));
    if (!store->chunk || size > store->chunk->size - store->chunk->used)
        KN_TRY(start_chunk(store, size));
    self->chunk = store->chunk;
    self->floats = (float *)(void *)(self->chunk->memory + self->chunk->used);
    self->size = size;
    self->chunk->used += size;
    self->chunk->holders++;
    store->total_size += size;
    return KILN_OK;
}

kiln_status kn_store_add(kn_weight_store *store, const kn_weight_key *key, size_t size,
                         float **floats) {
    /* A sweep visits every block, so it waits until as much has gone into making new ones. */
    store->effort += 8 + size / 256;
    if (store->effort >= store->blocks.capacity)
        sweep(store, false);
    KN_TRY(reserve(&store->blocks));
    block *self = kn_alloc(1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    *self = (block){{.hash = hash_of(key)}, *key};
    kiln_status status = fill_block(store, (size_t)kn_round_up((int64_t)size, KN_ALIGNMENT), self);
    if (status != KILN_OK) {
        free_block(store, self);
        return status;
    }
    insert(&store->blocks, &self->link);
    *floats = self->floats;
    return KILN_OK;
}

void kn_store_free(kn_weight_store *store) {
    sweep(store, true);
    release_chunk(store->chunk);
    kn_free(store->blocks.chains);
    kn_free(store->sources.chains);
    *store = (kn_weight_store){store->shares_chunks};
}
