/* Checking that a written model computes what its source does. */
#ifndef KN_MODEL_VERIFY_H
#define KN_MODEL_VERIFY_H

#include "base/notes.h"
#include "graph/graph.h"
#include "netkiln/session.h"

/* What is tried, in turn, for a dynamic dimension other than the batch. */
#define KN_USUAL_SIZES                                                                             \
    { 64, 224, 3, 1 }

/* The second batch size. */
#define KN_ROWS 3

#define KN_FLOAT16_TOLERANCE 1e-2
#define KN_FLOAT16_COSINE 0.999

#define KN_FIXED_BATCH_ADVICE                                                                      \
    "the model does not work for every batch size; give it one with --batch, such as --batch 1"

/* One comparison that passed; docs/json.md has the meaning of each field. */
typedef struct kn_check {
    const char *against, *output;
    int64_t batch; /* 0 where none applies */
    double error;
    double cosine; /* 0 where none applies */
} kn_check;

/* One run. The tensors are in the source's order of plain inputs and outputs. */
typedef struct kn_sample {
    kiln_tensor **inputs, **outputs;
    kiln_dict *states; /* after the run; NULL if the model has none */
    int64_t batch;     /* as in kn_check */
} kn_sample;

typedef struct kn_verifier {
    kn_arena *arena; /* owns all that follows */
    const kn_graph *source;
    int threads;
    kn_notes *notes;
    double expect_tolerance;           /* for the check against `expected` alone */
    bool is_half;                      /* the limits are those of float16 */
    kn_sample expected;                /* empty without kn_verifier_expect */
    KN_VECTOR(kiln_tensor **) samples; /* the user's inputs, which replace seeded ones */

    /* Set by kn_verifier_probe. Each probe starts from the states that the last one left. */
    bool is_probed;
    KN_VECTOR(kn_sample) probes;
    double patience; /* how many seconds a loop may run on any of them */
    /* If not NULL, the second probe row by row. The first of them is the first probe. */
    kiln_tensor **rows[KN_ROWS];

    KN_VECTOR(kn_check) checks;
} kn_verifier;

/* Reads the inputs and the original framework's outputs from a file of named tensors. */
kiln_status kn_verifier_expect(kn_verifier *verifier, const char *path);
/* Reads inputs alone. A model with a fixed batch gets a larger one in parts. */
kiln_status kn_verifier_sample(kn_verifier *verifier, const char *path);

/* Runs the source once, in the exact mode. The outputs belong to the arena. */
kiln_status kn_verifier_run(const kn_verifier *verifier, kiln_tensor *const *inputs,
                            kiln_tensor ***outputs);

/* Chooses inputs and runs the source on them, unless that is done. There may be no probes
 * afterwards, if a loop ended on none of them. */
kiln_status kn_verifier_probe(kn_verifier *verifier);

/* Runs the source and then `written`, never both at once, and records each comparison. One that
 * fails gives KILN_ERROR_MISMATCH. */
kiln_status kn_verify(kn_verifier *verifier, const kn_graph *written);

/* What the parts of the check share. */

/* A session in the exact mode, which rounds to float16 wherever the graph says so. */
typedef struct kn_runner {
    const kn_verifier *verifier;
    kiln_session *session;
    bool has_loop;
} kn_runner;

/* Free the session even if this fails. */
kiln_status kn_runner_open(const kn_verifier *verifier, const kn_graph *graph, kn_runner *runner);
/* Fills the sample's outputs and states. A loop that still runs after `seconds` gives
 * KILN_ERROR_CANCELLED; 0 is no limit. */
kiln_status kn_runner_run(const kn_runner *runner, double seconds, kn_sample *sample);
kiln_status kn_require_finite(const kn_graph *graph, kiln_tensor *const *outputs);

#endif
