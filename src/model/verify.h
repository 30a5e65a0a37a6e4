/* Checking that a written model computes what its source does. */
#ifndef KN_MODEL_VERIFY_H
#define KN_MODEL_VERIFY_H

#include "base/notes.h"
#include "graph/graph.h"

/* What is tried, in turn, for a dynamic dimension other than the batch. */
#define KN_USUAL_SIZES                                                                             \
    { 64, 224, 3, 1 }

/* One comparison that passed; docs/json.md has the meaning of each field. */
typedef struct kn_check {
    const char *against, *output;
    int64_t batch; /* 0 where none applies */
    double error;
} kn_check;

/* Tensors in a graph's order of inputs and outputs. */
typedef struct kn_sample {
    kiln_tensor **inputs, **outputs;
} kn_sample;

typedef struct kn_verifier {
    kn_arena *arena; /* owns all that follows */
    const kn_graph *source;
    int threads;
    kn_notes *notes;
    double expect_tolerance; /* for the check against `expected` alone */
    kn_sample expected;      /* empty without kn_verifier_expect */
    KN_VECTOR(kn_check) checks;
} kn_verifier;

/* Reads the inputs and the original framework's outputs from a file of named tensors. */
kiln_status kn_verifier_expect(kn_verifier *verifier, const char *path);

/* Runs the source once, in the exact mode. The outputs belong to the arena. */
kiln_status kn_verifier_run(const kn_verifier *verifier, kiln_tensor *const *inputs,
                            kiln_tensor ***outputs);

/* Runs the source and then `written`, never both at once, and records each comparison. One that
 * fails gives KILN_ERROR_MISMATCH. */
kiln_status kn_verify(kn_verifier *verifier, const kn_graph *written);

#endif
