/* NumPy's arrays. An input with a side file is a header's text and the elements, to which the
 * target adds the magic and the length. Any other is a file. */
#include "formats/weights/npy.h"
#include "weights.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t length = fuzz_main_size(data, size), side = length + strlen(FUZZ_SIDE_MARK);
    if (length == size) {
        fuzz_weights("array.npy", data, size);
        return 0;
    }
    kn_buffer file = {0};
    kn_buffer_append(&file, KN_NPY_MAGIC "\2", 8); /* the terminator is the minor version */
    kn_buffer_append(&file, &(uint32_t){(uint32_t)length}, 4);
    kn_buffer_append(&file, data, length);
    kn_buffer_append(&file, data + side, size - side);
    fuzz_weights("array.npy", file.data, file.size);
    kn_buffer_free(&file);
    return 0;
}
