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
    const struct kn_onnx_graph *graph; /* NULL for the other kinds */
    const char *reference; /* inside a function: the call's attribute that stands here, or NULL */
} kn_onnx_attribute;

typedef KN_VECTOR(const char *) kn_onnx_names;
typedef KN_VECTOR(kn_onnx_attribute) kn_onnx_attributes;

typedef struct kn_onnx_node {
    const char *name;      /* its first output's, if it has none of its own */
    const char *op;        /* with its domain in front, unless that is the standard one */
    const char *signature; /* `op` and its overload, which together choose a local function */
    kn_onnx_names inputs, outputs; /* "" leaves one out */
    kn_onnx_attributes attributes;
} kn_onnx_node;

/* The model's graph, a body or a local function. A function's ports have names and no types. */
typedef struct kn_onnx_graph {
    const char *name;
    size_t index; /* among the model's graphs */
    KN_VECTOR(kn_declared) inputs, outputs;
    KN_VECTOR(kn_onnx_tensor *) initializers;
    KN_VECTOR(kn_onnx_node *) nodes;
    kn_map initializer_names;
    kn_map read_names;           /* all that its nodes, their bodies and its outputs read */
    kn_onnx_names captures;      /* those of them that it does not define */
    int opset;                   /* of a function; 0 if it leaves that to the model */
    kn_onnx_attributes defaults; /* of a function */
} kn_onnx_graph;

typedef struct kn_onnx_model {
    const char *producer;
    int opset; /* of the standard domain */
    kn_symbols symbols;
    kn_onnx_graph *graph;
    KN_VECTOR(kn_onnx_graph *) graphs; /* that one, and every body and function */
    kn_map functions;                  /* by signature */
    KN_VECTOR(kn_property) metadata;
    bool has_sparse_initializers;
} kn_onnx_model;

/* The model belongs to `arena`. It fails only for a damaged file. */
kiln_status kn_onnx_parse(const kn_file *file, kn_arena *arena, kn_onnx_model *model);
/* Looks in the graph, in its bodies and in the functions that they call. */
kiln_status kn_onnx_list_unsupported(const kn_onnx_model *model, kn_arena *arena,
                                     kn_unsupported *list);
/* If, Loop or Scan. */
bool kn_onnx_is_control(const char *op);
/* NULL if there is none of that name. */
const kn_onnx_attribute *kn_onnx_attribute_named(const kn_onnx_attributes *attributes,
                                                 const char *name);

kiln_status kn_onnx_parse_tensor(kn_bytes message, kn_arena *arena, kn_onnx_tensor *tensor);
/* Mapped from `file` wherever the elements lie there as they would in memory. It refuses external
 * data. */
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
