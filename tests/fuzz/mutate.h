/* Mutators that keep a file's syntax, since changing bytes at random rarely gets past a parser.
 * Each suits LLVMFuzzerCustomMutator, and each `cross` LLVMFuzzerCustomCrossOver. */
#ifndef TESTS_FUZZ_MUTATE_H
#define TESTS_FUZZ_MUTATE_H

#include "harness.h"

size_t fuzz_mutate_protobuf(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t fuzz_cross_protobuf(const uint8_t *data, size_t size, const uint8_t *other,
                           size_t other_size, uint8_t *result, size_t room, unsigned seed);
size_t fuzz_mutate_json(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t fuzz_cross_json(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                       uint8_t *result, size_t room, unsigned seed);

/* Defines both hooks in a target: FUZZ_MUTATE_AS(protobuf) */
#define FUZZ_MUTATE_AS(syntax)                                                                     \
    size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {       \
        return fuzz_mutate_##syntax(data, size, room, seed);                                       \
    }                                                                                              \
    size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,       \
                                     size_t other_size, uint8_t *result, size_t room,              \
                                     unsigned seed) {                                              \
        return fuzz_cross_##syntax(data, size, other, other_size, result, room, seed);             \
    }

/* What the mutators share. */

/* libFuzzer's own changes to bytes. Weak, because a replay links the mutators but never calls them.
 */
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* A number below `count`; the state starts as libFuzzer's seed. */
size_t fuzz_roll(uint64_t *dice, size_t count);
/* A small number, one near `old`, or one at the edge of some type's range. */
int64_t fuzz_edge_integer(uint64_t *dice, int64_t old);
double fuzz_edge_real(uint64_t *dice);
/* Overwrites one element, as if the bytes were a tensor's. */
void fuzz_change_element(uint64_t *dice, uint8_t *data, size_t size);
/* Now and then changes the side file, or any bytes at all, and then gives the new size; else 0. */
size_t fuzz_mutate_blindly(uint64_t *dice, uint8_t *data, size_t size, size_t room);

#endif
