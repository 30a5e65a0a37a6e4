/* The memory of packed weights, found again by the tensors that they were made from.
 *
 * The store holds those tensors, because an address that was freed could come back as another. A
 * program holds them too, through its graph. So once the store alone holds one, nothing can use or
 * ask for what was made from it, and both are let go as the store grows. */
#ifndef KN_CPU_STORE_H
#define KN_CPU_STORE_H

#include "tensor/tensor.h"

#define KN_MAX_WEIGHT_SOURCES 18

typedef struct kn_weight_key {
    kiln_tensor *sources[KN_MAX_WEIGHT_SOURCES]; /* any but the first may be NULL */
    char text[256];                              /* all else that tells two blocks apart */
} kn_weight_key;

/* A hash table with chains. The capacity is 0 or a power of two. */
typedef struct kn_stored_table {
    struct kn_stored_entry **chains;
    size_t count, capacity;
} kn_stored_table;

typedef struct kn_weight_store {
    /* Whether blocks are cut one after another from large chunks, in the order in which layers run.
     * Small layers then share huge pages, and a prefetch that runs off one layer's end lands in the
     * next; but a chunk is freed only with its last block. */
    bool shares_chunks;
    kn_stored_table blocks, sources;
    size_t effort; /* what the blocks since the last sweep cost to make, in visits to a block */
    struct kn_stored_chunk *chunk; /* the one that is being cut */
    size_t total_size;             /* of the blocks */
} kn_weight_store;

/* NULL if there is no such block. */
const float *kn_store_find(const kn_weight_store *store, const kn_weight_key *key);
/* A new block, which the caller must fill. */
kiln_status kn_store_add(kn_weight_store *store, const kn_weight_key *key, size_t size,
                         float **floats);
void kn_store_free(kn_weight_store *store);

#endif
