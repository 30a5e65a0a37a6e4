/* An ONNX file, parsed but not yet interpreted. Strings are never NULL, and tensors' elements stay
 * in the file. */
#ifndef KN_FORMATS_ONNX_MODEL_H
#define KN_FORMATS_ONNX_MODEL_H

#include "formats/formats.h"
#include "formats/onnx/schema.h"

typedef struct kn_onnx_tensor {
    const char *name;
    uint64_t dtype;
    size_t rank;
    int64_t dims[KN_MAX_RANK];
    kn_bytes
        raw; /* if this is empty, the elements are the repeated field `list_tag` of `message` */
    kn_bytes message;
    uint32_t list_tag;
    bool external;
} kn_onnx_tensor;

typedef struct kn_onnx_attribute {
    const char *name;
    kn_bytes message; /* lists are read from here */
    uint64_t kind;    /* a kn_onnx_kind, or one that netkiln has no use for */
    int64_t integer;
    float real;
    kn_bytes string, tensor;
} kn_onnx_attribute;

typedef struct kn_onnx_node {
    const char *name; /* its first output's, if it has none of its own */
    const char *op;   /* with its domain in front, unless that is the standard one */
    KN_VECTOR(const char *) inputs, outputs; /* "" leaves one out */
    KN_VECTOR(kn_onnx_attribute) attributes;
} kn_onnx_node;

typedef struct kn_onnx_model {
    const char *name, *producer;
    int opset; /* of the standard domain */
    kn_symbols symbols;
    KN_VECTOR(kn_declared) inputs, outputs;
    KN_VECTOR(kn_onnx_tensor *) initializers;
    KN_VECTOR(kn_onnx_node *) nodes;
    KN_VECTOR(kn_property) metadata;
    kn_map initializer_names, function_names;
    bool has_sparse_initializers;
} kn_onnx_model;

/* The model belongs to `arena`. It fails only for a damaged file. */
kiln_status kn_onnx_parse(const kn_file *file, kn_arena *arena, kn_onnx_model *model);
/* Fills the outline's `unsupported` alone. */
kiln_status kn_onnx_list_unsupported(const kn_onnx_model *model, kn_arena *arena,
                                     kn_outline *outline);

kiln_status kn_onnx_parse_tensor(kn_bytes message, kn_arena *arena, kn_onnx_tensor *tensor);
/* Mapped from `file` wherever the elements lie there as they would in memory. */
kiln_status kn_onnx_load_tensor(kn_file *file, const kn_onnx_tensor *source, kiln_tensor **tensor);
/* The tensor that a Constant node holds. */
kiln_status kn_onnx_parse_constant(const kn_onnx_node *node, kn_arena *arena,
                                   kn_onnx_tensor *tensor);
/* Refuses an element type that netkiln lacks by its name. */
kiln_status kn_onnx_check_dtype(uint64_t dtype);

/* An element type from a file, kept within the range of the enumeration. */
static inline kiln_dtype kn_onnx_dtype(uint64_t dtype) {
    return dtype < 32 ? (kiln_dtype)dtype : KILN_DTYPE_NONE;
}

#endif
