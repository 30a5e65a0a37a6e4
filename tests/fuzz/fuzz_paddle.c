/* Paddle's protobuf programs, with their weights. */
#include "mutate.h"

FUZZ_MUTATE_AS(protobuf)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_model("model.pdmodel", "model.pdiparams", data, size);
    return 0;
}
