/* What the parts of the MindIR writer share.
 *
 * Writing has two steps. Lowering (lower*.c) rewrites the graph until each node is in a form that
 * one or two of MindSpore's operators hold, and lists the nodes that have no such form. Emitting
 * (emit*.c) then serialises it and refuses nothing. As with kn_builder, an emitter remembers its
 * first failure, and its functions do nothing afterwards. */
#ifndef KN_FORMATS_MINDIR_WRITING_H
#define KN_FORMATS_MINDIR_WRITING_H

#include "formats/formats.h"
#include "formats/mindir/schema.h"
#include "formats/mindir/spell.h"

/* Lowering. */

/* One node being lowered. */
typedef struct kn_ms_lowering {
    kn_builder b;
    const kn_node *node;
    const kn_attrs *attrs;
    kn_value *x, **inputs; /* in the builder's graph; `x` is the first */
    kn_value **results;    /* a lowerer fills in all but the first */
    kn_arena *scratch;
    const char *lack; /* completes the operator's name: "with dilations" */
} kn_ms_lowering;

/* Gives the first result, or NULL to leave the node as it is. */
typedef kn_value *kn_ms_lowerer(kn_ms_lowering *self);

static inline kn_value *kn_ms_lacks(kn_ms_lowering *self, const char *lack) {
    self->lack = lack;
    return NULL;
}

static inline kn_value *kn_ms_operand(const kn_ms_lowering *self, int index) {
    return index < self->node->input_count ? self->inputs[index] : NULL;
}

/* `*target` is ready to emit; or else the error names everything that MindIR cannot hold. */
kiln_status kn_ms_lower(const kn_graph *source, kn_graph **target);
/* Makes each While carry what it stacked. */
kiln_status kn_ms_unstack(const kn_graph *source, kn_graph **target);

/* Whether a Reshape can state the shape outright, with -1 for what is dynamic. */
bool kn_ms_is_literal_shape(const kn_type *type);
/* Expand and MatMul, already lowered. */
kn_value *kn_ms_expand(kn_builder *b, kn_value *x, kn_value *shape);
kn_value *kn_ms_matmul(kn_builder *b, kn_value *x, kn_value *y);

kn_ms_lowerer kn_ms_lower_variadic, kn_ms_lower_pow, kn_ms_lower_is_inf, kn_ms_lower_reduce,
    kn_ms_lower_arg, kn_ms_lower_top_k, kn_ms_lower_matmul, kn_ms_lower_gemm,
    kn_ms_lower_leaky_relu, kn_ms_lower_layer_norm, kn_ms_lower_lstm;
kn_ms_lowerer kn_ms_lower_reshape, kn_ms_lower_axes, kn_ms_lower_expand, kn_ms_lower_slice,
    kn_ms_lower_split, kn_ms_lower_pad, kn_ms_lower_coordinates, kn_ms_lower_elements,
    kn_ms_lower_range, kn_ms_lower_trilu, kn_ms_lower_depth_to_space;
kn_ms_lowerer kn_ms_lower_conv, kn_ms_lower_conv_transpose, kn_ms_lower_max_pool,
    kn_ms_lower_average_pool, kn_ms_lower_resize, kn_ms_lower_grid_sample;

/* Emitting. A value in the file is known by its id. */

/* An attribute, or a constant that is no tensor. */
typedef struct kn_ms_literal {
    const char *name; /* NULL ends a list */
    int kind;         /* an element type, or a MINDIR_KIND; a tuple holds `list` */
    float real;
    int64_t integer;
    const char *text;
    int count;
    const int64_t *list;
} kn_ms_literal;

#define KN_MS_INT(name, value) ((kn_ms_literal){name, KILN_INT64, .integer = (value)})
#define KN_MS_BOOL(name, value) ((kn_ms_literal){name, KILN_BOOL, .integer = (value) != 0})
#define KN_MS_REAL(name, value) ((kn_ms_literal){name, KILN_FLOAT32, .real = (value)})
#define KN_MS_TEXT(name, value) ((kn_ms_literal){name, MINDIR_KIND_STRING, .text = (value)})
#define KN_MS_INTS(name, values, length)                                                           \
    ((kn_ms_literal){name, MINDIR_KIND_TUPLE, .count = (length), .list = (values)})
#define KN_MS_ATTRIBUTES(...) ((const kn_ms_literal[]){__VA_ARGS__, {0}})
#define KN_MS_IDS(...) (const char *[]){__VA_ARGS__}, KN_COUNT_OF(((const char *[]){__VA_ARGS__}))

/* The type of a node's result, as the file declares it. */
typedef struct kn_ms_result {
    int kind;             /* a MINDIR_KIND */
    const kn_type *types; /* NULL for a tuple of Python's integers */
    size_t count;
    const char *graphs[2];
} kn_ms_result;

static inline kn_ms_result kn_ms_typed(const kn_type *type) {
    return (kn_ms_result){MINDIR_KIND_TENSORS, type, 1};
}

typedef struct kn_ms_weight {
    const char *id, *key;
    const kiln_tensor *tensor;
} kn_ms_weight;

/* One of the file's graphs, being written. */
typedef struct kn_ms_scope {
    const char *name;
    kn_pb_writer *out; /* its fields */
    const char **ids;  /* by the id of a value of the graph being emitted */
    kn_map weights;    /* ids by kn_ms_tensor_key */
} kn_ms_scope;

typedef struct kn_ms_emitter {
    kn_arena arena;
    kiln_status status;
    kn_map taken;
    size_t counter;
    kn_pb_writer *model; /* primitives and finished functions */
    kn_ms_scope *main, *scope;
    const kn_node *node; /* being emitted, or NULL */
    const char *monad;
    KN_VECTOR(kn_ms_weight) parameters;
    KN_VECTOR(const char *) loads;
    KN_VECTOR(kn_type) load_types;
} kn_ms_emitter;

/* Gives the id of the node's first result, and sets those of any others. `name` is the row's. */
typedef const char *kn_ms_encoder(kn_ms_emitter *self, const kn_node *node, const char *name);

typedef struct kn_ms_row {
    const char *name; /* MindSpore's */
    kn_ms_encoder *encode;
    kn_ms_lowerer *lower;
    bool (*keeps)(const kn_node *node); /* false for a node that must be decomposed */
} kn_ms_row;

/* An operator whose row has neither function is decomposed, or refused. */
const kn_ms_row *kn_ms_row_of(const kn_op *op);
extern const kn_ms_row kn_ms_shape_rows[KN_OP_COUNT];

kn_ms_encoder kn_ms_encode_plain, kn_ms_encode_conv, kn_ms_encode_conv_transpose, kn_ms_encode_pool,
    kn_ms_encode_resize, kn_ms_encode_grid_sample, kn_ms_encode_gemm, kn_ms_encode_batch_norm,
    kn_ms_encode_layer_norm, kn_ms_encode_lstm, kn_ms_encode_if, kn_ms_encode_while,
    kn_ms_encode_call;

static inline int64_t kn_ms_from_front(int64_t axis, const kn_value *x) {
    return axis < 0 ? axis + x->type.rank : axis;
}

/* Remembers a failure; whether there has been none. */
bool kn_ms_check(kn_ms_emitter *self, kiln_status status);
/* Zeroed memory in the emitter's arena; NULL after a failure. */
void *kn_ms_reserve(kn_ms_emitter *self, size_t count, size_t size);
/* A message that the emitter frees. */
kn_pb_writer *kn_ms_new_message(kn_ms_emitter *self);
/* "scope:hint", or the like if that is taken. */
const char *kn_ms_new_id(kn_ms_emitter *self, const char *scope, const char *hint);

const char *kn_ms_emit_literal(kn_ms_emitter *self, kn_ms_literal literal);
const char *kn_ms_emit_data(kn_ms_emitter *self, const kn_type *type, const void *data);
/* `attributes` may be NULL. */
const char *kn_ms_emit(kn_ms_emitter *self, const char *op, const char *const *inputs, size_t count,
                       const kn_ms_literal *attributes, kn_ms_result result);
/* These three give the type of the node's first result: on any inputs, on the node's first `count`,
 * and on its first and a setting. */
const char *kn_ms_emit_to(kn_ms_emitter *self, const kn_node *node, const char *name,
                          const char *const *inputs, size_t count, const kn_ms_literal *attributes);
const char *kn_ms_emit_on(kn_ms_emitter *self, const kn_node *node, const char *name, int count,
                          const kn_ms_literal *attributes);
const char *kn_ms_emit_with(kn_ms_emitter *self, const kn_node *node, const char *name,
                            const char *setting, const kn_ms_literal *attributes);
const char *kn_ms_emit_call(kn_ms_emitter *self, const char *function, const char *const *inputs,
                            size_t count, kn_ms_result result);
const char *kn_ms_emit_item(kn_ms_emitter *self, const char *tuple, size_t index,
                            const kn_type *type);
/* An input or an output of the present scope. */
void kn_ms_emit_port(kn_ms_emitter *self, uint32_t tag, const char *id, kn_ms_result type);
/* The fields of a TensorProto that say its type. */
void kn_ms_put_type(kn_pb_writer *out, const kn_type *type);

/* Whether a constant becomes a Parameter. Bodies get those as arguments. */
bool kn_ms_is_weight(const kiln_tensor *tensor);
const char *kn_ms_tensor_key(kn_ms_emitter *self, const kiln_tensor *tensor);
/* Adds a Parameter under a new id of the main graph's, and gives the id of its value. */
const char *kn_ms_add_parameter(kn_ms_emitter *self, const char *id, const kiln_tensor *tensor);
const char *kn_ms_id(kn_ms_emitter *self, const kn_value *value);
/* A list as a tuple, which is how operators take shapes. */
const char *kn_ms_list_id(kn_ms_emitter *self, const kn_value *list);
/* Emits a graph's nodes into the present scope, whose `ids` has those of the inputs. */
void kn_ms_emit_nodes(kn_ms_emitter *self, const kn_graph *graph);

#endif
