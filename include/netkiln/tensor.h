/* Tensors, and ordered dictionaries of them. */
#ifndef NETKILN_TENSOR_H
#define NETKILN_TENSOR_H

#include "netkiln/status.h"

/* The numbers are ONNX's. */
typedef enum kiln_dtype {
    KILN_DTYPE_NONE = 0,
    KILN_FLOAT32 = 1,
    KILN_UINT8 = 2,
    KILN_INT8 = 3,
    KILN_UINT16 = 4,
    KILN_INT16 = 5,
    KILN_INT32 = 6,
    KILN_INT64 = 7,
    KILN_BOOL = 9,
    KILN_FLOAT16 = 10,
    KILN_FLOAT64 = 11,
    KILN_UINT32 = 12,
    KILN_UINT64 = 13,
    KILN_BFLOAT16 = 16,
} kiln_dtype;

/* NumPy's name for the type, such as "float32"; "unknown" for any other number. The string lasts
 * for good. */
KILN_API const char *kiln_dtype_name(kiln_dtype dtype);
/* Bytes per element; 0 for an unknown type. */
KILN_API size_t kiln_dtype_size(kiln_dtype dtype);

/* A dense row-major array of at most 8 dimensions. It is reference counted, and no call changes
 * one that it is given. So threads may pass a tensor to any call at once, `const` or not, as long
 * as nobody writes its elements. */
typedef struct kiln_tensor kiln_tensor;

/* A tensor of zeros. */
KILN_API kiln_status kiln_tensor_create(kiln_dtype dtype, int rank, const int64_t *dims,
                                        kiln_tensor **tensor);

/* A tensor over the caller's memory, which must be aligned to the element size and stay valid until
 * the last reference is gone. The thread that drops that one calls `release`, if not NULL, with
 * `context`; it is not called on failure. */
KILN_API kiln_status kiln_tensor_wrap(kiln_dtype dtype, int rank, const int64_t *dims, void *data,
                                      void (*release)(void *context), void *context,
                                      kiln_tensor **tensor);

/* A tensor of seeded noise, the same on every machine: floating-point elements have mean 0 and
 * variance 1, the others are 0 or 1. */
KILN_API kiln_status kiln_tensor_random(kiln_dtype dtype, int rank, const int64_t *dims,
                                        uint64_t seed, kiln_tensor **tensor);

/* The same values in another element type, as ONNX's Cast gives them, except that a float beyond
 * an integer type's range saturates. Already of that type, the result is another reference to
 * `tensor`. */
KILN_API kiln_status kiln_tensor_cast(kiln_tensor *tensor, kiln_dtype dtype, kiln_tensor **result);

/* Gives `tensor` back, with one more reference for the caller to release. */
KILN_API kiln_tensor *kiln_tensor_retain(kiln_tensor *tensor);
KILN_API void kiln_tensor_release(kiln_tensor *tensor);

KILN_API kiln_dtype kiln_tensor_dtype(const kiln_tensor *tensor);
KILN_API int kiln_tensor_rank(const kiln_tensor *tensor);
KILN_API const int64_t *kiln_tensor_dims(const kiln_tensor *tensor);
/* The number of elements. */
KILN_API size_t kiln_tensor_count(const kiln_tensor *tensor);
/* The elements. Those of a tensor that was read from a file are mapped, and read-only. */
KILN_API void *kiln_tensor_data(const kiln_tensor *tensor);

/* Named tensors in insertion order: a checkpoint's weights, or a run's inputs or outputs. Threads
 * may share one that nobody adds to. Retain a tensor to keep it after the dictionary is freed. */
typedef struct kiln_dict kiln_dict;

KILN_API kiln_status kiln_dict_create(kiln_dict **dict);
/* Reads a file of tensors, recognised by content. A .npy file gives one tensor, named "". */
KILN_API kiln_status kiln_dict_load(const char *path, kiln_dict **dict);
/* Writes the format that the extension names. The file appears whole or not at all. */
KILN_API kiln_status kiln_dict_save(const kiln_dict *dict, const char *path);
KILN_API void kiln_dict_free(kiln_dict *dict);

/* Copies the name and retains the tensor. A name that is already there is an error. */
KILN_API kiln_status kiln_dict_add(kiln_dict *dict, const char *name, kiln_tensor *tensor);
KILN_API size_t kiln_dict_count(const kiln_dict *dict);
/* These three return NULL for an index or name that is not there. */
KILN_API const char *kiln_dict_name(const kiln_dict *dict, size_t index);
KILN_API kiln_tensor *kiln_dict_tensor(const kiln_dict *dict, size_t index);
KILN_API kiln_tensor *kiln_dict_find(const kiln_dict *dict, const char *name);

#endif
