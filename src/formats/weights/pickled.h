/* From a pickle's objects to named tensors: what the PyTorch and Paddle readers share.
 *
 * Dicts, lists, tuples and objects' attributes become dotted names; a pickled torch.nn.Module gives
 * the names of its state_dict(). Anything that is not a tensor is passed over. */
#ifndef KN_FORMATS_WEIGHTS_PICKLED_H
#define KN_FORMATS_WEIGHTS_PICKLED_H

#include "formats/wire/pickle.h"
#include "tensor/tensor.h"

typedef struct kn_pickled kn_pickled;

/* Start from kn_pickled_start. */
struct kn_pickled {
    kn_file *file;
    kn_arena *arena;
    /* The format's own tensors. It gives a new reference, or leaves NULL for any other object. */
    kiln_status (*decode)(kn_pickled *self, const kn_py *object, kiln_tensor **tensor);
    void *context;
    uint64_t copy_allowance; /* bytes */
};

static inline kn_pickled kn_pickled_start(kn_file *file, kn_arena *arena) {
    return (kn_pickled){file, arena,
                        .copy_allowance =
                            (uint64_t)file->size * KN_COPIES_PER_BYTE + KN_FREE_COPY_BYTES};
}

/* A pickle without tensors is an error, unless it is an empty dict. */
kiln_status kn_pickled_flatten(kn_pickled *self, const kn_pickle *pickle, kiln_dict *weights);

/* Call before copying that many bytes of elements. */
kiln_status kn_pickled_charge(kn_pickled *self, uint64_t size);
/* The elements that begin `offset` bytes into `base` and lie `strides` elements apart, which the
 * caller has checked. They stay in place if they are dense and little-endian. */
kiln_status kn_pickled_view(kn_pickled *self, const kn_type *type, kiln_tensor *base, size_t offset,
                            const int64_t *strides, bool big_endian, kiln_tensor **tensor);
/* A uint8 tensor: mapped if the bytes are in the file, and otherwise a copy. */
kiln_status kn_pickled_bytes(kn_pickled *self, kn_bytes bytes, kiln_tensor **tensor);

/* A `decode` for NumPy's arrays of numbers. */
kiln_status kn_ndarray_decode(kn_pickled *self, const kn_py *object, kiln_tensor **tensor);

#endif
