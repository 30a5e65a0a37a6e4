/* AIR, the graph file that Huawei's compiler for Ascend takes. */
#ifndef KN_FORMATS_AIR_AIR_H
#define KN_FORMATS_AIR_AIR_H

#include "formats/air/schema.h"
#include "formats/formats.h"

extern const kn_format kn_air_format;

/* GraphEngine numbers element types in one way in descriptors, and in another in attributes. */
typedef struct kn_air_dtype {
    kiln_dtype dtype;
    int in_descriptor, in_attribute;
    const char *name;
} kn_air_dtype;

/* Each gives a row with KILN_DTYPE_NONE where there is no other. */
const kn_air_dtype *kn_air_dtype_of(kiln_dtype dtype);
const kn_air_dtype *kn_air_dtype_numbered(int64_t number, bool in_attribute);

typedef KN_VECTOR(const char *) kn_air_texts;

typedef struct kn_air_attr {
    const char *name;
    uint32_t kind; /* AIR_ATTR_... */
    int64_t whole;
    float real;
    const char *text;
    kn_ints ints;
    /* Only in a file that is read. */
    kn_air_texts texts;
    kn_bytes tensor;
    bool is_too_long; /* for `ints` */
} kn_air_attr;

typedef KN_VECTOR(kn_air_attr) kn_air_attrs;

/* NULL if it is absent. */
const kn_air_attr *kn_air_find_attr(const kn_air_attrs *attrs, const char *name);

/* A result of an operator. An optional input that is left out has no producer. */
typedef struct kn_air_edge {
    const char *producer;
    size_t index;
} kn_air_edge;

typedef struct kn_air_descriptor {
    kn_type type;
    const char *layout;
} kn_air_descriptor;

typedef struct kn_air_op {
    const char *name, *type;
    KN_VECTOR(kn_air_edge) inputs; /* without control edges */
    KN_VECTOR(kn_air_descriptor) input_descriptors, output_descriptors;
    kn_air_attrs attrs;
} kn_air_op;

/* The main graph of a file. Everything belongs to the arena that it was parsed into. */
typedef struct kn_air_model {
    const char *name;
    KN_VECTOR(kn_air_op *) ops, inputs; /* the inputs are the Data operators, by their index */
    KN_VECTOR(kn_air_edge) outputs;
    kn_air_attrs attrs;
} kn_air_model;

kiln_status kn_air_parse(const kn_file *file, kn_arena *arena, kn_air_model *model);
/* The value of a Const. The size of the data is not checked. */
kiln_status kn_air_parse_constant(const kn_air_op *op, kn_arena *arena, kn_type *type,
                                  kn_bytes *data);

/* Rewrites a graph so that each node is one of GraphEngine's operators, wherever that is possible.
 * Nobody else holds the result, so the caller may add to it. */
kiln_status kn_air_lower(const kn_graph *source, kn_graph **target);

kiln_status kn_air_read(kn_file *file, kn_graph **graph);
kiln_status kn_air_outline(kn_file *file, kn_arena *arena, kn_outline *outline);
kiln_status kn_air_write(const kn_graph *graph, kn_write_options *options, kn_writer *writer);

#endif
