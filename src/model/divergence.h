/* Finding where two graphs that give different outputs part ways. */
#ifndef KN_MODEL_DIVERGENCE_H
#define KN_MODEL_DIVERGENCE_H

#include "graph/graph.h"

/* One of the two, with what it was run on. */
typedef struct kn_side {
    const kn_graph *graph;
    kiln_tensor **inputs, **outputs;
    bool *differs; /* by output */
} kn_side;

typedef struct kn_divergence {
    /* Each side's layer, by its result. NULL where a side has none to set against the other's. */
    const kn_value *values[2];
    const char *matched_by; /* "name" or "order"; NULL unless there are both */
    double error;
} kn_divergence;

/* kn_tensor_error, where one floating-point type may stand for another. */
kiln_status kn_error_across_types(kiln_tensor *actual, kiln_tensor *expected, double *error);

/* Runs both sides layer by layer. The first is the reference. The result belongs to the arena. */
kiln_status kn_find_divergence(kn_arena *arena, const kn_side sides[2], double tolerance,
                               int threads, kn_divergence *divergence);

#endif
