/* Files of named tensors: the functions behind their rows in formats.c. */
#ifndef KN_FORMATS_WEIGHTS_WEIGHTS_H
#define KN_FORMATS_WEIGHTS_WEIGHTS_H

#include "base/text.h"
#include "tensor/tensor.h"

kiln_status kn_safetensors_read(kn_file *file, kiln_dict *weights);
kiln_status kn_safetensors_write(const kiln_dict *weights, kn_writer *writer);

kiln_status kn_npy_read(kn_file *file, kiln_dict *weights);
kiln_status kn_npy_write(const kiln_dict *weights, kn_writer *writer);

kiln_status kn_npz_read(kn_file *file, kiln_dict *weights);
kiln_status kn_npz_write(const kiln_dict *weights, kn_writer *writer);

kiln_status kn_ckpt_read(kn_file *file, kiln_dict *weights);
kiln_status kn_ckpt_write(const kiln_dict *weights, kn_writer *writer);

/* These two readers give nested containers dotted names, and pass over all but tensors. */
kiln_status kn_torch_read(kn_file *file, kiln_dict *weights);
kiln_status kn_pdparams_read(kn_file *file, kiln_dict *weights);
kiln_status kn_pdparams_write(const kiln_dict *weights, kn_writer *writer);

/* Hands the caller's reference to the dictionary. On failure the reference is released. */
static inline kiln_status kn_dict_give(kiln_dict *dict, const char *name, kiln_tensor *tensor) {
    kiln_status status = kiln_dict_add(dict, name, tensor);
    kiln_tensor_release(tensor);
    return status;
}

/* For writers: Python, which loads all these files, fails on a name that is not strict UTF-8. */
static inline kiln_status kn_require_utf8(const char *name) {
    for (size_t at = 0, length; name[at]; at += length) {
        length = kn_utf8_decode(name + at, &(uint32_t){0});
        KN_REQUIRE(length, KILN_ERROR_UNSUPPORTED, "the name '%s' is not UTF-8; rename that tensor",
                   name);
    }
    return KILN_OK;
}

#endif
