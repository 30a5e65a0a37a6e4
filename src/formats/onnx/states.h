/* ONNX has no state. So each of a graph's states is an input, whose initializer is the initial
 * value, and one of the last outputs. The metadata pairs them again. */
#ifndef KN_FORMATS_ONNX_STATES_H
#define KN_FORMATS_ONNX_STATES_H

#include "formats/onnx/model.h"

#define KN_ONNX_STATES_KEY "netkiln.states"

typedef struct kn_onnx_state {
    const char *name, *input, *output;
} kn_onnx_state;

typedef KN_VECTOR(kn_onnx_state) kn_onnx_states;

/* Empty if the model has none, or if another tool has changed what the metadata describes. */
kiln_status kn_onnx_find_states(const kn_onnx_model *model, kn_arena *arena,
                                kn_onnx_states *states);
/* The metadata's value, in `arena`. */
kiln_status kn_onnx_describe_states(const kn_onnx_states *states, kn_arena *arena,
                                    const char **text);

#endif
