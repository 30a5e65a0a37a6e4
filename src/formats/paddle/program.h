/* A Paddle inference program as either encoding gives it: the protobuf of a .pdmodel, or the JSON
 * of Paddle 3. Everything belongs to the arena that it was parsed into. */
#ifndef KN_FORMATS_PADDLE_PROGRAM_H
#define KN_FORMATS_PADDLE_PROGRAM_H

#include "formats/formats.h"

typedef KN_VECTOR(const char *) kn_paddle_names;

/* The variables in one operand or result. JSON knows a slot by its position alone. */
typedef struct kn_paddle_slot {
    const char *name;
    kn_paddle_names variables;
} kn_paddle_slot;

/* Both readings of a number, because Paddle's versions disagree on which an attribute is. */
typedef struct kn_paddle_number {
    int64_t whole;
    double real;
} kn_paddle_number;

/* A single number is a list of one. */
typedef struct kn_paddle_attr {
    const char *name;
    const char *text; /* NULL unless it is a string */
    KN_VECTOR(kn_paddle_number) numbers;
    kn_paddle_names variables; /* that stand in for the numbers */
} kn_paddle_attr;

typedef KN_VECTOR(kn_paddle_slot) kn_paddle_slots;

typedef struct kn_paddle_op {
    const char *type, *name;
    kn_paddle_slots operands, results;
    KN_VECTOR(kn_paddle_attr) attrs;
} kn_paddle_op;

typedef struct kn_paddle_port {
    kn_declared declared;
    const char *variable;
    int64_t column; /* its place among the inputs or the outputs */
} kn_paddle_port;

typedef KN_VECTOR(kn_paddle_port) kn_paddle_ports;

typedef struct kn_paddle_program {
    bool is_json;
    KN_VECTOR(kn_paddle_op) ops; /* in running order, without those that only declare or regroup */
    kn_paddle_ports inputs, outputs;
    KN_VECTOR(kn_declared) parameters; /* in the order of the .pdiparams */
    kn_map types;                      /* variable to kn_type; .pdmodel only */
} kn_paddle_program;

kiln_status kn_paddle_parse(const kn_file *file, kn_arena *arena, kn_paddle_program *program);

/* Its two halves, which leave ports and parameters in the file's order. */
kiln_status kn_paddle_parse_protobuf(const kn_file *file, kn_arena *arena,
                                     kn_paddle_program *program);
kiln_status kn_paddle_parse_json(const kn_file *file, kn_arena *arena, kn_paddle_program *program);

kn_paddle_number kn_paddle_real(double value);
static inline kn_paddle_number kn_paddle_whole(int64_t value) {
    return (kn_paddle_number){value, (double)value};
}

/* `names` may give alternatives, as in "keepdim|keep_dim". NULL if the operator has none. */
const kn_paddle_attr *kn_paddle_find_attr(const kn_paddle_op *op, const char *names);

/* KILN_DTYPE_NONE for a type that netkiln lacks. A name is "float32" or "f32". */
kiln_dtype kn_paddle_dtype_numbered(int64_t number);
kiln_dtype kn_paddle_dtype_named(const char *name);
/* Reads a TensorDesc message. Any negative dimension becomes KN_DIM_UNKNOWN. */
kiln_status kn_paddle_parse_type(const void *message, size_t size, kn_type *type);

/* Maps the .pdiparams beside `model`, and gives one tensor for each of the program's parameters,
 * which `arena` holds. */
kiln_status kn_paddle_load_parameters(const kn_file *model, const kn_paddle_program *program,
                                      kn_arena *arena, kiln_tensor ***tensors);

#endif
