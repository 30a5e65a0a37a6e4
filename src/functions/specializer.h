/* What the parts of the specializer share. specialize.h is its interface. */
#ifndef KN_FUNCTIONS_SPECIALIZER_H
#define KN_FUNCTIONS_SPECIALIZER_H

#include "functions/specialize.h"
#include "graph/control.h"
#include "graph/extract.h"

/* A call in progress. */
typedef struct kn_activation {
    const kn_term *call; /* the function, with all its arguments bound */
    const struct kn_activation *caller;
    int depth;
} kn_activation;

/* How a function or a branch ends. While a recursive call is among its endings, the branches that
 * lead to them cannot become If nodes yet, and stay a tree. */
typedef struct kn_outcome {
    enum { KN_RETURNS, KN_JUMPS, KN_BRANCHES } kind;
    kn_term *term;               /* what is returned, or the recursive call */
    const kn_activation *target; /* of a jump */
    kn_values variables;         /* as the first two kinds leave them */

    const char *name;
    kn_value *condition;
    size_t mark; /* the id of the first value that the branches made */
    const struct kn_outcome *sides[2];
} kn_outcome;

typedef struct kn_variable {
    kiln_tensor *initial;
    kn_value *start; /* a placeholder for its value before the run */
} kn_variable;

struct kn_specializer {
    kn_arena *arena;
    kn_graph *draft;
    kn_specializer_options options;
    kn_types_test *types_agree;
    const char *scope;
    KN_VECTOR(kn_variable) variables;
    kn_values current; /* of the variables; assignment changes it in place */
    const kn_activation *running;
    const kn_term *pending; /* until the function or the branch that made it ends */
    kn_map memories;        /* a kn_memory for each function's code and context */
    kn_value **map;         /* by the draft's value ids; all NULL between uses */
    size_t map_size;
};

/* What earlier calls of some code have shown. */
typedef struct kn_memory {
    KN_VECTOR(bool) varied; /* which slots its last loop carried, if it became one */
    bool jumps_outward;     /* so that it cannot be a body of its own */
    KN_VECTOR(struct kn_copy *) copies;
} kn_memory;

/* specializer.c */

kiln_status kn_memory_of(kn_specializer *self, const kn_term *function, kn_memory **memory);
/* Fails if a recursive call's result is waiting to be returned. */
kiln_status kn_require_no_pending(const kn_specializer *self);
kiln_status kn_save_variables(kn_specializer *self, kn_values *saved);
/* A variable that is newer than `saved` had its starting value then. */
kn_value *kn_saved_variable(const kn_specializer *self, const kn_values *saved, size_t index);
void kn_restore_variables(kn_specializer *self, const kn_values *saved);

/* slices.c */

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
/* Makes `map` cover the draft. */
kiln_status kn_grow_map(kn_specializer *self);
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
kiln_status kn_run_code(kn_specializer *self, kn_activation *activation, const kn_term *call,
                        const kn_outcome **outcome);
/* kn_specialize_call, with the arguments bound, and never as a Call node. */
kiln_status kn_call_inline(kn_specializer *self, const kn_term *call, kn_term **result);

/* loops.c */

/* Runs `call`, as a While if it calls itself. */
kiln_status kn_run_function(kn_specializer *self, const kn_term *call, const kn_outcome **outcome);

#endif
