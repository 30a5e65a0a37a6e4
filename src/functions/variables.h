/* What the variables hold. Nothing here costs more for there being many of them: a branch, a call
 * or a loop pays only for those that it touches. */
#ifndef KN_FUNCTIONS_VARIABLES_H
#define KN_FUNCTIONS_VARIABLES_H

#include "functions/term.h"
#include "graph/extract.h"

typedef struct kn_variable {
    kiln_tensor *initial;
    kn_value *start; /* a placeholder for its value before the run */
} kn_variable;

/* The values of some variables, by their places; NULL has none. It never changes, and shares most
 * of itself with the one that it was made from, so to save and restore them is to copy a pointer.
 */
typedef struct kn_assigned kn_assigned;
typedef KN_VECTOR(size_t) kn_places;

/* NULL if the variable has no value there. */
kn_value *kn_assigned_get(const kn_assigned *assigned, size_t variable);
kiln_status kn_assigned_set(kn_arena *arena, const kn_assigned **assigned, size_t variable,
                            kn_value *value);
/* The variables for which kn_assigned_get differs, in order. */
kiln_status kn_assigned_compare(kn_arena *arena, const kn_assigned *a, const kn_assigned *b,
                                kn_places *differing);

/* Code that is to become a body. It starts with nothing assigned, and gets a placeholder for each
 * variable when it first reads it. */
typedef struct kn_enclosure {
    struct kn_enclosure *outer;
    const kn_assigned *outside; /* as it began */
    const kn_assigned *by_variable;
    kn_places read;
    kn_values placeholders, originals; /* for each of `read`: inside, and outside */
} kn_enclosure;

void kn_enclosure_open(kn_specializer *self, kn_enclosure *enclosure);
/* Call it after a failure too. The variables are then as they were before. */
void kn_enclosure_close(kn_specializer *self, const kn_enclosure *enclosure);

/* A variable's value after `assigned`, which belongs to the open enclosure, if there is one. */
kiln_status kn_read_variable(kn_specializer *self, const kn_assigned *assigned, size_t variable,
                             kn_value **value);
/* Appends those of several. */
kiln_status kn_read_variables(kn_specializer *self, const kn_assigned *assigned,
                              const kn_places *variables, kn_values *values);
/* Takes their values in order from `*next`, which moves past them. */
kiln_status kn_write_variables(kn_specializer *self, const kn_assigned **assigned,
                               const kn_places *variables, kn_value *const **next);
/* Its value where the open enclosure began. */
kiln_status kn_read_outside(kn_specializer *self, size_t variable, kn_value **value);

#endif
