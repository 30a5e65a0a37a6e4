/* The specializer turns functions, closures, tuples, recursion and assignment into a graph of plain
 * operators, If, While and Call.
 *
 * It works by running a function's code on terms whose types are known and whose elements are not.
 * The code adds its nodes to one draft graph, in the usual way, whatever branch or loop it is in.
 * When a branch or a loop ends, the nodes that its results need are copied out into a body, and
 * what they read from before becomes that body's inputs. The originals stay behind, dead. */
#ifndef KN_FUNCTIONS_SPECIALIZE_H
#define KN_FUNCTIONS_SPECIALIZE_H

#include "functions/term.h"

typedef struct kn_specializer_options {
    /* Branches, and the trips of a loop, may give different sizes, as ONNX allows. */
    bool sizes_may_vary;
    /* A variable that nothing assigns becomes a constant, and not a state. */
    bool folds_unassigned;
} kn_specializer_options;

/* The specializer and its terms live in `arena`. `draft` must outlive it. */
kiln_status kn_specializer_create(kn_arena *arena, kn_graph *draft,
                                  const kn_specializer_options *options,
                                  kn_specializer **specializer);
/* Gives the graph: what the draft's outputs and the variables' last values need, with a state for
 * each variable. */
kiln_status kn_specializer_finish(kn_specializer *specializer, kn_graph **graph);

/* Calls share a copy only under the same scope, because that decides which weights they find. The
 * string must outlive the specializer. */
void kn_specializer_set_scope(kn_specializer *specializer, const char *scope);

/* The graph's value for a tensor, or for a variable as it stands now. Anything else is an error. */
kiln_status kn_specializer_read(kn_specializer *specializer, const kn_term *term, kn_value **value);

/* Effects happen in the order of these calls. */
kiln_status kn_specializer_variable(kn_specializer *specializer, const char *name,
                                    kiln_tensor *initial, kn_term **variable);
kiln_status kn_specializer_assign(kn_specializer *specializer, const kn_term *variable,
                                  kn_value *value);

/* Calls a function. If it is already running with arguments of the same types, the result is a
 * pending term, which every function and branch in between must return as it is, with no effect
 * after it; the running call then becomes a While. */
kiln_status kn_specialize_call(kn_specializer *specializer, const kn_term *function,
                               kn_term *const *arguments, size_t count, kn_term **result);

/* Calls one of two functions, with no further arguments. Where the condition is already known the
 * other is not looked at. */
kiln_status kn_specialize_if(kn_specializer *specializer, const char *name, kn_value *condition,
                             const kn_term *then_function, const kn_term *else_function,
                             kn_term **result);

/* A While. `body` takes one argument, shaped like `carried`, and gives the tuple (go, carried,
 * stacked), whose last item is a tuple of tensors. The result is the tuple (carried, stacked). */
kiln_status kn_specialize_loop(kn_specializer *specializer, const char *name, kn_value *go,
                               const kn_term *body, kn_term *carried, kn_term **result);

#endif
