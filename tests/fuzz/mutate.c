#include "mutate.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/util.h"

size_t fuzz_roll(uint64_t *dice, size_t count) {
    *dice = *dice * 6364136223846793005u + 1442695040888963407u;
    uint64_t mixed = (*dice ^ *dice >> 32) * 0x9e3779b97f4a7c15u;
    return count ? (size_t)(mixed >> 32) % count : 0;
}

int64_t fuzz_edge_integer(uint64_t *dice, int64_t old) {
    static const int bits[] = {4,  5,  6,  7,  8,  15, 16, 20, 24, 30,
                               31, 32, 39, 40, 41, 61, 62, 63, 63};
    uint64_t nudge = fuzz_roll(dice, 3) - 1;
    switch (fuzz_roll(dice, 8)) {
    case 0:
        return (int64_t)fuzz_roll(dice, 2);
    case 1:
    case 2:
        return (int64_t)fuzz_roll(dice, 9) - 3;
    case 3:
        return (int64_t)fuzz_roll(dice, 40) - 10;
    case 4:
        return (int64_t)((uint64_t)old + (nudge ? nudge : (uint64_t)old));
    default: {
        uint64_t edge = ((uint64_t)1 << bits[fuzz_roll(dice, KN_COUNT_OF(bits))]) + nudge;
        return (int64_t)(fuzz_roll(dice, 4) ? edge : -edge);
    }
    }
}

double fuzz_edge_real(uint64_t *dice) {
    static const double edges[] = {0,    1,   0.5,  0.3,  2,    3,       1e-3,     1e-10, 1e-42,
                                   1000, 3e9, 1e12, 1e19, 1e30, FLT_MAX, INFINITY, NAN};
    double edge = edges[fuzz_roll(dice, KN_COUNT_OF(edges))];
    return fuzz_roll(dice, 3) ? edge : -edge;
}

void fuzz_change_element(uint64_t *dice, uint8_t *data, size_t size) {
    size_t width = size % 8 == 0 && fuzz_roll(dice, 3) ? 8 : size % 4 == 0 ? 4 : 1;
    if (size < width)
        return;
    uint8_t *element = data + fuzz_roll(dice, size / width) * width;
    int64_t integer = 0;
    memcpy(&integer, element, width);
    integer = fuzz_edge_integer(dice, integer);
    double real = fuzz_edge_real(dice);
    float single = (float)real;
    if (width == 4 && fuzz_roll(dice, 2))
        memcpy(element, &single, width);
    else if (width == 8 && !fuzz_roll(dice, 8))
        memcpy(element, &real, width);
    else
        memcpy(element, &integer, width);
}

size_t fuzz_mutate_blindly(uint64_t *dice, uint8_t *data, size_t size, size_t room) {
    size_t side = fuzz_main_size(data, size) + strlen(FUZZ_SIDE_MARK);
    if (side < size && size <= room && !fuzz_roll(dice, 12))
        return side + LLVMFuzzerMutate(data + side, size - side, room - side);
    return fuzz_roll(dice, 16) ? 0 : LLVMFuzzerMutate(data, size, room);
}
