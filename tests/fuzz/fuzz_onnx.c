/* ONNX models, with external data. */
#include "mutate.h"

FUZZ_MUTATE_AS(protobuf)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_model("model.onnx", "side", data, size);
    return 0;
}
