/* What a program handles before it is specialized: tensors, and the tuples, functions and
 * parameters around them. None of the last three is left in the graph. A term never changes. */
#ifndef KN_FUNCTIONS_TERM_H
#define KN_FUNCTIONS_TERM_H

#include "graph/graph.h"

/* The public API hands these out as its values. */
typedef struct kiln_value kn_term;
typedef struct kn_specializer kn_specializer;

typedef enum kn_term_kind {
    KN_TERM_TENSOR,
    KN_TERM_TUPLE,
    KN_TERM_FUNCTION,
    KN_TERM_VARIABLE, /* a parameter that can be assigned */
    KN_TERM_OPAQUE,   /* anything else that a file has: a string, a type, a monad */
    /* What a recursive call gives. It stands for "go round again", and can only be returned. */
    KN_TERM_PENDING,
} kn_term_kind;

/* The code of a function. `arguments` are its captured values, then those that partial application
 * bound, then the call's own. It may run several times for one call, and must do the same each
 * time. */
typedef kiln_status kn_code(kn_specializer *specializer, void *context, kn_term *const *arguments,
                            size_t count, kn_term **result);

struct kiln_value {
    kn_term_kind kind;
    struct kiln_net *net; /* NULL for a reader's */
    const char *name;     /* of a function or a variable */

    kn_type type;        /* of a tensor or a variable */
    kn_value *recorded;  /* a tensor in the graph */
    kiln_tensor *tensor; /* its elements, in an eager net and for a net's constants */
    bool is_constant;
    bool is_literal; /* a number that takes the element type of what it is combined with */

    /* A tuple's items, or a function's captured values and then its bound arguments. */
    kn_term *const *items;
    size_t count, captured;
    int depth; /* how deep `items` nest */

    kn_code *code;
    void *context;    /* a function's or an opaque term's; the same pointer means the same thing */
    bool gets_copies; /* calls become Call nodes, and are not inlined at once */
    size_t variable;  /* its place among the specializer's or the eager net's */
    const struct kn_outcome *outcome; /* of a pending term */
};

/* These allocate in `arena`, and copy `items` and `name`. */

kiln_status kn_term_tensor(kn_arena *arena, kn_value *value, kn_term **term);
kiln_status kn_term_tuple(kn_arena *arena, kn_term *const *items, size_t count, kn_term **term);
kiln_status kn_term_opaque(kn_arena *arena, void *context, kn_term **term);
/* Two functions are the same if their code, context and captured values are. */
kiln_status kn_term_function(kn_arena *arena, const char *name, kn_code *code, void *context,
                             kn_term *const *captured, size_t count, kn_term **term);
/* `function` with its next arguments bound. */
kiln_status kn_term_partial(kn_arena *arena, const kn_term *function, kn_term *const *arguments,
                            size_t count, kn_term **term);

/* "(float32[2], function 'f')", for a message. */
kn_type_string kn_term_text(const kn_term *term, const kn_symbols *symbols);

#endif
