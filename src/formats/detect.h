/* Recognising a file by its content. Each test looks only at how a file begins or is laid out, and
 * never fails: a damaged file is still recognised, so that its reader can say what is wrong. The
 * table in formats.c gives the order in which they are asked. */
#ifndef KN_FORMATS_DETECT_H
#define KN_FORMATS_DETECT_H

#include "base/file.h"

bool kn_is_onnx(const kn_file *file);
bool kn_is_safetensors(const kn_file *file);
bool kn_is_npy(const kn_file *file);
bool kn_is_npz(const kn_file *file);

bool kn_is_empty(const kn_file *file);
bool kn_is_stub(const kn_file *file);
bool kn_is_lfs_pointer(const kn_file *file);
bool kn_is_html(const kn_file *file);
bool kn_is_json(const kn_file *file);
bool kn_is_jpeg(const kn_file *file);
bool kn_is_png(const kn_file *file);
bool kn_is_gzip(const kn_file *file);
bool kn_is_tar(const kn_file *file);
bool kn_is_hdf5(const kn_file *file);
bool kn_is_gguf(const kn_file *file);
bool kn_is_tflite(const kn_file *file);
bool kn_is_zip(const kn_file *file);
bool kn_is_pickle(const kn_file *file);
bool kn_is_torch(const kn_file *file);
bool kn_is_torchscript(const kn_file *file);
bool kn_is_torch_export(const kn_file *file);
bool kn_is_shard_index(const kn_file *file);
bool kn_is_mindir(const kn_file *file);
bool kn_is_mindspore_checkpoint(const kn_file *file);
bool kn_is_mindspore_strategy(const kn_file *file);
bool kn_is_mindspore_encrypted(const kn_file *file);
bool kn_is_air(const kn_file *file);
bool kn_is_paddle_program(const kn_file *file);
bool kn_is_paddle_parameters(const kn_file *file);

#endif
