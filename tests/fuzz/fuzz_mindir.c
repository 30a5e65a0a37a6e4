/* MindIR models, with weights in a folder beside them. */
#include "mutate.h"

FUZZ_MUTATE_AS(protobuf)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_model("model_graph.mindir", "model_variables/data_0", data, size);
    return 0;
}
