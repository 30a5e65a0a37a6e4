/* What the parts of the specializer share. specialize.h is its interface. */
#ifndef KN_FUNCTIONS_SPECIALIZER_H
#define KN_FUNCTIONS_SPECIALIZER_H

#include "functions/specialize.h"
#include "functions/variables.h"
#include "graph/control.h"

/* A call in progress. */
typedef struct kn_running_call {
    const kn_term *call; /* the function, with all its arguments bound */
    const struct kn_running_call *caller;
    int depth;
} kn_running_call;

/* How a function or a branch ends. While a recursive call is among its endings, the branches that
 * lead to them cannot become If nodes yet, and stay a tree. */
typedef struct kn_outcome {
    enum { KN_RETURNS, KN_JUMPS, KN_BRANCHES } kind;
    kn_term *term;                 /* what is returned, or the recursive call */
    const kn_running_call *target; /* of a jump */
    const kn_assigned *variables;  /* as the first two kinds leave them */

    const char *name;
    kn_value *condition;
    size_t mark; /* the id of the first value that the branches made */
    const struct kn_outcome *sides[2];
} kn_outcome;

struct kn_specializer {
    kn_arena *arena;
    kn_graph *draft;
    kn_specializer_options options;
    kn_types_test *types_agree;
    const char *scope;
    KN_VECTOR(kn_variable) variables;
    const kn_assigned *current; /* since the enclosure began */
    kn_enclosure *enclosure;    /* the innermost, or NULL */
    const kn_running_call *running;
    const kn_term *pending; /* until the function or the branch that made it ends */
    kn_map memories;        /* a kn_memory for each function's code and context */
    kn_value **map;         /* by the draft's value ids; all NULL between uses */
    size_t map_size;
    const kn_graph *last_body; /* the next shares its symbols */
    /* The calls made and the nodes added by functions that other functions called, which is where
     * a small program can grow without bound. It has the draft's nodes up to `counted_nodes`. */
    size_t nested_work, counted_nodes;
};

/* What earlier calls of some code have shown. */
typedef struct kn_memory {
    /* If it became a loop: which of its arguments' tensors the last one carried, and which
     * variables. */
    KN_VECTOR(bool) varied;
    kn_places assigned;
    bool jumps_outward; /* so that it cannot be a body of its own */
    kn_map copies;      /* by the hash of the call: the latest kn_copy */
    size_t copy_count;
} kn_memory;

/* specializer.c */

kiln_status kn_memory_of(kn_specializer *self, const kn_term *function, kn_memory **memory);
/* Fails if a recursive call's result is waiting to be returned. */
kiln_status kn_require_no_pending(const kn_specializer *self);

/* slices.c */

kiln_status kn_append_values(kn_arena *arena, kn_values *list, const kn_values *more);
/* Appends the tensors of `term`, in order. */
kiln_status kn_gather_tensors(kn_specializer *self, kn_term *term, bool enters_functions,
                              kn_values *values);
/* `term` with its tensors taken in order from `*next`, which moves past them. */
kiln_status kn_replace_tensors(kn_specializer *self, kn_term *term, bool enters_functions,
                               kn_value *const **next, kn_term **replaced);
/* The same two for the arguments of a call, and not its captured values. */
kiln_status kn_gather_arguments(kn_specializer *self, const kn_term *call, kn_values *values);
kiln_status kn_replace_arguments(kn_specializer *self, const kn_term *call, kn_value *const *values,
                                 kn_term **replaced);
/* Appends `values`, with `to` in place of any that is among `from`. */
kiln_status kn_substitute(kn_specializer *self, const kn_values *values, const kn_values *from,
                          kn_value *const *to, kn_values *substituted);
/* Fills in the nodes from `mark` on that the part's outputs need, and appends to its inputs what
 * else those read. */
kiln_status kn_slice(kn_specializer *self, size_t mark, kn_part *part);
/* The part as a graph, which the specializer's arena holds. */
kiln_status kn_slice_body(kn_specializer *self, const char *name, const kn_part *part,
                          const kn_graph **body);
/* Computes `values` again, in place, with `to` for `from`. `marks`, which may be NULL, are moved to
 * the same places among the new nodes. */
typedef KN_VECTOR(size_t *) kn_marks;
kiln_status kn_recompute(kn_specializer *self, size_t mark, const kn_values *from,
                         kn_value *const *to, kn_values *values, const kn_marks *marks);

/* branches.c */

/* How the code that has just given `result` ended. It clears `pending`. */
kiln_status kn_outcome_of(kn_specializer *self, kn_term *result, const kn_outcome **outcome);
/* The reverse: sets the variables, and gives the result or a pending term. */
kiln_status kn_conclude(kn_specializer *self, const kn_outcome *outcome, kn_term **result);
/* One outcome for a branch between two. If both return, it adds the If. */
kiln_status kn_join_outcomes(kn_specializer *self, const kn_outcome *branch,
                             const kn_outcome **joined);
/* Chooses between two lists of values by an If, where they differ. */
kiln_status kn_select(kn_specializer *self, const kn_outcome *branch, const kn_values sides[2],
                      kn_values *chosen);

/* calls.c */

/* Runs the code of `call` once, as `activation`. */
kiln_status kn_run_code(kn_specializer *self, kn_running_call *activation, const kn_term *call,
                        const kn_outcome **outcome);
/* kn_specialize_call, with the arguments bound, and never as a Call node. */
kiln_status kn_call_inline(kn_specializer *self, const kn_term *call, kn_term **result);

/* loops.c */

/* Runs `call`, as a While if it calls itself. */
kiln_status kn_run_function(kn_specializer *self, const kn_term *call, const kn_outcome **outcome);

#endif
