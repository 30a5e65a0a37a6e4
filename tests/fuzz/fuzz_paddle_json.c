/* Paddle's JSON programs, with their weights. */
#include "mutate.h"

FUZZ_MUTATE_AS(json)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_model("model.json", "model.pdiparams", data, size);
    return 0;
}
