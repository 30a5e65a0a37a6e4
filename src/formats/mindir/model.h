/* A MindIR file, parsed but not yet interpreted. Strings are never NULL, and tensors' elements stay
 * in the file. */
#ifndef KN_FORMATS_MINDIR_MODEL_H
#define KN_FORMATS_MINDIR_MODEL_H

#include "formats/formats.h"
#include "formats/mindir/schema.h"

/* A tensor with its elements, or only a type. */
typedef struct kn_mindir_tensor {
    const char *name;
    uint64_t dtype, compression;
    size_t rank;
    int64_t dims[KN_MAX_RANK];
    bool has_raw;
    kn_bytes raw;
    const char *location; /* of the file that holds the elements; NULL if this one does */
    uint64_t offset, length;
    kn_file *file; /* where `raw` lies */
} kn_mindir_tensor;

typedef enum kn_mindir_kind {
    KN_MINDIR_OTHER, /* a dictionary, a Python class and so on */
    KN_MINDIR_NONE,
    KN_MINDIR_MONAD,
    KN_MINDIR_NUMBER,
    KN_MINDIR_STRING,
    KN_MINDIR_TENSOR, /* without elements it stands for its element type, or declares a type */
    KN_MINDIR_TUPLE,
} kn_mindir_kind;

/* A constant, a setting or a declared type, from either encoding. */
typedef struct kn_mindir_value {
    kn_mindir_kind kind;
    kiln_dtype dtype; /* of a number, which is in `integer` or `real` accordingly */
    int64_t integer;
    double real;
    const char *text;
    kn_mindir_tensor *tensor;
    KN_VECTOR(struct kn_mindir_value *) items;
} kn_mindir_value;

typedef struct kn_mindir_attribute {
    const char *name;
    kn_bytes message; /* for kn_mindir_parse_value, since most attributes are never looked at */
} kn_mindir_attribute;

typedef KN_VECTOR(kn_mindir_attribute) kn_mindir_attributes;

typedef enum kn_mindir_role {
    KN_MINDIR_INPUT,
    KN_MINDIR_NODE,
    /* These belong to the whole model. */
    KN_MINDIR_CONSTANT,
    KN_MINDIR_PARAMETER,
    KN_MINDIR_PRIMITIVE,
    KN_MINDIR_GRAPH,
} kn_mindir_role;

typedef KN_VECTOR(struct kn_mindir_item *) kn_mindir_items;

/* Anything that has a name. One namespace covers them all. */
typedef struct kn_mindir_item {
    kn_mindir_role role;
    const char *id;    /* the name in the file */
    const char *label; /* for people: a node's scope, or a parameter's name in checkpoints */
    size_t index;      /* among all the model's items */
    /* An input's or a node's graph, and its place among that graph's inputs and nodes; the graph
     * itself for KN_MINDIR_GRAPH. */
    struct kn_mindir_graph *graph;
    size_t slot;

    /* Of a primitive or a node. After linking it is NULL for a call, whose first input is then the
     * function. */
    const char *op;
    kn_mindir_attributes attributes;
    KN_VECTOR(const char *) input_ids;
    kn_mindir_items inputs;

    kn_mindir_value *value; /* a constant's or a parameter's, or an input's declared type */
    kn_bytes declared;      /* a node's type, as an attribute; empty if the file gives none */
} kn_mindir_item;

typedef struct kn_mindir_graph {
    kn_mindir_item *item;
    kn_mindir_items inputs;
    /* Those whose result is needed, in an order in which they can run; before linking, all. */
    kn_mindir_items nodes;
    size_t slot_count;
    KN_VECTOR(const char *) output_ids;
    kn_mindir_items outputs;
    /* The inputs and nodes of other graphs that this one reads, itself or through the graphs that
     * it names, in order of `index`. */
    kn_mindir_items free;
} kn_mindir_graph;

typedef struct kn_mindir_model {
    kn_file *file;
    const char *producer;
    KN_VECTOR(kn_mindir_graph *) graphs; /* the main one first */
    kn_mindir_items items, parameters;
    kn_map ids, data_files;
    KN_VECTOR(kn_property) user_info;
} kn_mindir_model;

#define KN_MINDIR_DAMAGED(...) kn_fail(KILN_ERROR_FORMAT, "the file is damaged: " __VA_ARGS__)

/* The model belongs to `arena`, and is linked. */
kiln_status kn_mindir_parse(kn_file *file, kn_arena *arena, kn_mindir_model *model);
/* Resolves names, finds each graph's free variables and orders its nodes. */
kiln_status kn_mindir_link(kn_mindir_model *model, kn_arena *arena);
/* The place of an item in a graph's `free`; their count if it is not there. */
size_t kn_mindir_find_free(const kn_mindir_graph *graph, const kn_mindir_item *item);

kiln_status kn_mindir_parse_value(kn_file *file, kn_bytes attribute, kn_arena *arena,
                                  kn_mindir_value **value);
/* A TensorProto, as a value. */
kiln_status kn_mindir_parse_tensor(kn_file *file, kn_bytes message, kn_arena *arena,
                                   kn_mindir_value **value);

static inline bool kn_mindir_has_elements(const kn_mindir_value *value) {
    return value->kind == KN_MINDIR_TENSOR && (value->tensor->has_raw || value->tensor->location);
}

/* Refuses an element type that netkiln lacks by its name. */
kiln_status kn_mindir_dtype(uint64_t number, kiln_dtype *dtype);
/* The rank is KN_RANK_UNKNOWN unless the value is a tensor whose shape netkiln can hold. */
kn_type kn_mindir_declared_type(const kn_mindir_value *value);
/* Mapped from the model's file or from one beside it. The tensor belongs to `arena`. */
kiln_status kn_mindir_load_tensor(kn_mindir_model *model, const kn_mindir_tensor *source,
                                  kn_arena *arena, kiln_tensor **tensor);

typedef KN_VECTOR(kn_declared) kn_mindir_declarations;

/* The main graph's inputs, and the names of its outputs. */
typedef struct kn_mindir_ports {
    kn_mindir_declarations inputs;   /* the tensors of a tuple come one by one */
    KN_VECTOR(const char *) outputs; /* none unless netkiln wrote the file */
} kn_mindir_ports;

/* Names of dimensions go into `symbols`, and everything into `arena`. */
kiln_status kn_mindir_find_ports(const kn_mindir_model *model, kn_symbols *symbols, kn_arena *arena,
                                 kn_mindir_ports *ports);
kiln_status kn_mindir_list_unsupported(const kn_mindir_model *model, kn_arena *arena,
                                       kn_unsupported *unsupported);

#endif
