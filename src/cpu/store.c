#include "cpu/store.h"

#include <string.h>

#include "base/memory.h"
#include "base/util.h"

#define LARGEST_SHARED_CHUNK ((size_t)32 << 20)

typedef struct kn_stored_chunk {
    char *memory;
    size_t size, used, holders;
} chunk;

/* The store's one reference to a tensor. */
typedef struct kn_stored_source {
    struct kn_stored_source *next;
    kiln_tensor *tensor;
    size_t blocks;
} source;

typedef struct kn_stored_block {
    struct kn_stored_block *next;
    kn_weight_key key;
    source *sources[KN_MAX_WEIGHT_SOURCES];
    chunk *chunk;
    float *floats;
    size_t size;
} block;

const float *kn_store_find(const kn_weight_store *store, const kn_weight_key *key) {
    for (const block *each = store->blocks; each; each = each->next)
        if (each->key.sources[0] == key->sources[0] &&
            memcmp(each->key.sources, key->sources, sizeof key->sources) == 0 &&
            strcmp(each->key.text, key->text) == 0)
            return each->floats;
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
    for (block **link = &store->blocks, *each; (each = *link);) {
        if (everything || is_abandoned(each)) {
            *link = each->next;
            free_block(store, each);
        } else {
            link = &each->next;
        }
    }
    for (source **link = &store->sources, *each; (each = *link);) {
        if (each->blocks == 0) {
            *link = each->next;
            kiln_tensor_release(each->tensor);
            kn_free(each);
        } else {
            link = &each->next;
        }
    }
}

static kiln_status hold(kn_weight_store *store, kiln_tensor *tensor, source **held) {
    source *found = store->sources;
    while (found && found->tensor != tensor)
        found = found->next;
    if (!found) {
        found = kn_alloc(1, sizeof *found);
        if (!found)
            return KILN_ERROR_MEMORY;
        *found = (source){store->sources, kiln_tensor_retain(tensor)};
        store->sources = found;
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
    sweep(store, false);
    block *self = kn_alloc(1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    *self = (block){store->blocks, *key};
    kiln_status status = fill_block(store, (size_t)kn_round_up((int64_t)size, KN_ALIGNMENT), self);
    if (status != KILN_OK) {
        free_block(store, self);
        return status;
    }
    store->blocks = self;
    *floats = self->floats;
    return KILN_OK;
}

void kn_store_free(kn_weight_store *store) {
    sweep(store, true);
    release_chunk(store->chunk);
    store->chunk = NULL;
}
