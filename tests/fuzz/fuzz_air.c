/* AIR models. */
#include "mutate.h"

FUZZ_MUTATE_AS(protobuf)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_model("model.air", "side", data, size);
    return 0;
}
