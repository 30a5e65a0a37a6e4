/* Paddle's checkpoints, and PyTorch's from before zip. A listing becomes a tar archive. */
#include "base/util.h"
#include "weights.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    return fuzz_mutate_pickle(data, size, room, seed);
}

static void pack(kn_bytes listing, kn_buffer *archive) {
    enum { BLOCK = 512, NAME_SIZE = 100, SIZE_AT = 124, MAGIC_AT = 257 };
    static const char zeros[BLOCK];
    for (kn_bytes name, contents; fuzz_next_member(&listing, &name, &contents);) {
        char header[BLOCK] = {0};
        memcpy(header, name.data, KN_MIN(name.size, NAME_SIZE));
        (void)snprintf(header + SIZE_AT, 24, "%011zo", contents.size);
        memcpy(header + MAGIC_AT, "ustar", sizeof "ustar");
        kn_buffer_append(archive, header, BLOCK);
        kn_buffer_append(archive, contents.data, contents.size);
        kn_buffer_append(archive, zeros, -contents.size % BLOCK);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    kn_buffer archive = {0};
    pack((kn_bytes){data, size}, &archive);
    fuzz_weights("model.pth", archive.size ? (const void *)archive.data : data,
                 archive.size ? archive.size : size);
    kn_buffer_free(&archive);
    return 0;
}
