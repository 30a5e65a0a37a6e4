/* MindSpore's checkpoints. One input in eight gains a correct checksum. */
#include <zlib.h>

#include "weights.h"

FUZZ_MUTATE_AS(protobuf)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    kn_buffer file = {0};
    kn_buffer_append(&file, data, size);
    uint32_t crc = (uint32_t)crc32_z(0, data, size);
    if (crc >> 29 == 0) {
        kn_buffer_append(&file, "crc_num\0\0\0\0\0\0", 13);
        kn_buffer_append(&file, &(uint32_t){__builtin_bswap32(crc)}, 4);
    }
    fuzz_weights("model.ckpt", file.data, file.size);
    kn_buffer_free(&file);
    return 0;
}
