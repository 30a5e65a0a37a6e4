/* Finding a checkpoint's tensors by name, behind a wrapper prefix such as "module.". */
#ifndef KN_NN_CHECKPOINT_H
#define KN_NN_CHECKPOINT_H

#include "tensor/tensor.h"

typedef struct kn_stored {
    const char *name; /* as in the file */
    kiln_tensor *tensor;
    bool is_claimed;
} kn_stored;

typedef struct kn_checkpoint {
    kn_stored *entries;
    size_t count;
    /* The first `common_length` bytes of `common` are the dotted components that all names share.
     * Some may be the network's own, so how many are a wrapper's stays open until a name is found:
     * from then on, the first `prefix_length` bytes are. */
    const char *common;
    size_t common_length, prefix_length;
    bool is_settled;
    kn_map by_rest; /* keyed by what follows the common part; it points into `indexed` */
    const kn_stored *indexed;
} kn_checkpoint;

/* `tensors` may be NULL, and must outlive the result. */
kiln_status kn_checkpoint_index(kn_arena *arena, const kiln_dict *tensors,
                                kn_checkpoint *checkpoint);
/* The same from an index that nothing has claimed from, which is much quicker and must outlive the
 * searches in the copy. */
kiln_status kn_checkpoint_copy(kn_arena *arena, const kn_checkpoint *index,
                               kn_checkpoint *checkpoint);
/* NULL if it is not there. */
kn_stored *kn_checkpoint_find(kn_checkpoint *checkpoint, const char *name);

#endif
