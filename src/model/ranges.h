/* Measuring how large a graph's values get, to decide what float16 can hold. */
#ifndef KN_MODEL_RANGES_H
#define KN_MODEL_RANGES_H

#include "model/verify.h"
#include "passes/float16.h"

/* Runs `graph`, which computes what the verifier's source does, on the verifier's probes, and
 * extends the range of each float32 value, in bodies too. */
kiln_status kn_measure_ranges(const kn_verifier *verifier, const kn_graph *graph,
                              kn_narrowing *narrowing);

#endif
