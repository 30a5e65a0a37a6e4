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
    double real;     /* a real literal, before it is rounded */

    /* A tuple's items, or a function's captured values and then its bound arguments. */
    kn_term *const *items;
    size_t count, captured;
    int depth;   /* how deep `items` nest */
    size_t size; /* how many there are at all depths, where a shared one counts each time */

    kn_code *code;
    void *context; /* a function's or an opaque term's; the same pointer means the same thing */
    /* If not NULL, calls become Call nodes, and functions with the same key share their copies. */
    const void *copy_key;
    size_t variable;                  /* its place among the specializer's or the eager net's */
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

/* A term like `term`, with `leaf` applied to each of its tensors and variables; `leaf` may leave
 * `*term` as it is. Parts that do not change are shared. */
typedef struct kn_term_mapper {
    kn_arena *arena;
    kiln_status (*leaf)(struct kn_term_mapper *mapper, kn_term **term);
    void *context;
    bool enters_functions;
} kn_term_mapper;
kiln_status kn_term_map(kn_term_mapper *mapper, kn_term *term, kn_term **mapped);

/* Whether two terms are the same thing. */
bool kn_terms_identical(const kn_term *a, const kn_term *b);
/* Whether they are the same but for the elements of tensors outside functions. */
typedef bool kn_types_test(const kn_type *a, const kn_type *b);
bool kn_terms_alike(const kn_term *a, const kn_term *b, kn_types_test *test);
/* Whether two functions, whose arguments are all bound, run the same code on the same captured
 * values and on alike arguments. */
bool kn_calls_alike(const kn_term *a, const kn_term *b, kn_types_test *test);

/* The same for any two calls that kn_calls_alike takes for alike under kn_type_equal. */
uint64_t kn_call_hash(const kn_term *call);

/* These two fail, saying why recursion cannot become a loop. `earlier` is the first call of the
 * same code, or NULL. Macros, for the reason that kn_fail is one. */
#define kn_fail_not_tail_call(call, symbols)                                                       \
    (kn_explain_not_tail_call(call, symbols), KILN_ERROR_UNSUPPORTED)
#define kn_fail_too_deep(call, earlier, symbols)                                                   \
    (kn_explain_too_deep(call, earlier, symbols),                                                  \
     (earlier) ? KILN_ERROR_TYPE : KILN_ERROR_UNSUPPORTED)
void kn_explain_not_tail_call(const kn_term *call, const kn_symbols *symbols);
void kn_explain_too_deep(const kn_term *call, const kn_term *earlier, const kn_symbols *symbols);

/* "(float32[2], function 'f')", for a message. */
kn_type_string kn_term_text(const kn_term *term, const kn_symbols *symbols);

#endif
