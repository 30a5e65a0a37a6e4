/* One NumPy array, as a .npy file or an entry of a .npz file holds it. */
#ifndef KN_FORMATS_WEIGHTS_NPY_H
#define KN_FORMATS_WEIGHTS_NPY_H

#include "formats/wire/bytes.h"
#include "tensor/tensor.h"

#define KN_NPY_MAGIC "\x93NUMPY"

/* `contents` is a uint8 tensor. The array shares its memory, unless the elements are big-endian or
 * in Fortran order. */
kiln_status kn_npy_decode(kiln_tensor *contents, kiln_tensor **array);

/* NumPy's kind and size, such as "f4", and back. NULL and KILN_DTYPE_NONE where there is none. */
const char *kn_npy_code(kiln_dtype dtype);
kiln_dtype kn_npy_dtype(kn_bytes code);
/* The strides of a dense array, in elements. */
void kn_npy_strides(const kn_type *type, bool fortran_order, int64_t *strides);
/* Reverses each element's bytes, in place. */
void kn_swap_bytes(kiln_tensor *tensor);

/* All that precedes the elements. Its size is a multiple of 64. */
typedef struct kn_npy_header {
    uint8_t data[256];
    size_t size;
} kn_npy_header;

kiln_status kn_npy_make_header(const kn_type *type, kn_npy_header *header);

#endif
