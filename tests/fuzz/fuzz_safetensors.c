/* Safetensors, and the index of a sharded checkpoint. An input with a side file is an index and its
 * shard, or a header and its data, to which the target adds the length. Any other is a file. */
#include <unistd.h>

#include "weights.h"

FUZZ_MUTATE_AS(json)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint64_t length = fuzz_main_size(data, size), side = length + strlen(FUZZ_SIDE_MARK);
    if (length == size) {
        fuzz_weights("model.safetensors", data, size);
    } else if (memmem(data, length, "weight_map", strlen("weight_map"))) {
        fuzz_path shard = fuzz_write("shard", data + side, size - side);
        fuzz_weights("index", data, length);
        (void)unlink(shard.text);
    } else {
        kn_buffer file = {0};
        kn_buffer_append(&file, &length, sizeof length);
        kn_buffer_append(&file, data, length);
        kn_buffer_append(&file, data + side, size - side);
        fuzz_weights("model.safetensors", file.data, file.size);
        kn_buffer_free(&file);
    }
    return 0;
}
