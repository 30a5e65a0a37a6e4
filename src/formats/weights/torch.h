/* What torch.save's three containers share. Each holds a pickle whose tensors are views of
 * storages, and keeps the storages' bytes outside that pickle. */
#ifndef KN_FORMATS_WEIGHTS_TORCH_H
#define KN_FORMATS_WEIGHTS_TORCH_H

#include "formats/weights/pickled.h"

#define KN_REQUIRE_TORCH(condition, what)                                                          \
    KN_REQUIRE(condition, KILN_ERROR_FORMAT, "the file is damaged: %s", what)

typedef struct kn_storage {
    const kn_py *class; /* such as torch.FloatStorage */
    int64_t count;      /* of that class's elements */
    kiln_tensor *bytes; /* the arena's; NULL until the container's reader has found them */
    size_t offset;      /* of the first element, in `bytes` */
    bool big_endian;
} kn_storage;

/* The size of all the elements, which is known even for types that netkiln lacks. */
kiln_status kn_storage_size(const kn_storage *storage, size_t *size);
/* `count` of the elements, from `first` on. */
kiln_status kn_storage_narrow(kn_storage *storage, int64_t first, int64_t count);

/* Where a tensor lies in its storage, in elements. */
typedef struct kn_torch_view {
    kiln_dtype dtype; /* KILN_DTYPE_NONE for the storage's own */
    int64_t offset, rank, dims[KN_MAX_RANK], strides[KN_MAX_RANK];
} kn_torch_view;

/* Checks the view, whose numbers must not be negative, against the storage. */
kiln_status kn_torch_tensor(kn_pickled *self, const kn_storage *storage, const kn_torch_view *view,
                            kiln_tensor **tensor);

/* Looks through parameters and subclasses to the object that makes their tensor. */
const kn_py *kn_torch_unwrap(const kn_py *object);
/* The `decode` of kn_pickled, whose `context` is a kn_map from keys to storages. */
kiln_status kn_torch_decode(kn_pickled *self, const kn_py *object, kiln_tensor **tensor);

/* A storage's key, which is a short string or an integer, as a string. */
typedef struct kn_torch_key {
    char text[64];
} kn_torch_key;
kiln_status kn_torch_key_of(const kn_py *object, kn_torch_key *key);
/* Adds a copy of `storage` to the map, or finds the one that has that key. */
kiln_status kn_storage_intern(kn_pickled *self, const kn_py *key, const kn_storage *storage,
                              kn_storage **interned);
/* A key that is not there is an error. */
kiln_status kn_storage_find(kn_pickled *self, const kn_py *key, kn_storage **storage);
/* Takes a 64-bit count and the elements from the front of `input`. */
kiln_status kn_storage_take(kn_pickled *self, kn_bytes *input, kn_storage *storage);

/* `self` is set up as for kn_torch_decode. */
kiln_status kn_torch_read_tar(kn_pickled *self, kiln_dict *weights);

#endif
