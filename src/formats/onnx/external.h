/* External data: tensors whose elements lie in a file beside the model. */
#ifndef KN_FORMATS_ONNX_EXTERNAL_H
#define KN_FORMATS_ONNX_EXTERNAL_H

#include "formats/onnx/model.h"

typedef struct kn_onnx_location {
    const char *file;
    uint64_t offset, length;
    bool has_length;
} kn_onnx_location;

kiln_status kn_onnx_parse_location(const kn_onnx_tensor *tensor, kn_arena *arena,
                                   kn_onnx_location *location);
/* `side_files` holds, by name and in `arena`, the files that are open already. */
kiln_status kn_onnx_load_external(const kn_file *model, const kn_onnx_tensor *source,
                                  kn_arena *arena, kn_map *side_files, kiln_tensor **tensor);
/* Appends the elements to `side`, and their location to an open TensorProto. */
void kn_onnx_put_external(kn_pb_writer *out, kn_writer *side, const kiln_tensor *tensor);

/* Writes a StringStringEntryProto. */
void kn_onnx_put_property(kn_pb_writer *out, uint32_t tag, const char *key, const char *value);

#endif
