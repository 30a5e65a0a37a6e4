/* SplitMix64. Element i of a stream depends only on the seed and i, so NumPy can reproduce a
 * stream in a few vector operations. Recorded test outputs rely on these exact values. */
#ifndef KN_BASE_RANDOM_H
#define KN_BASE_RANDOM_H

#include <stdint.h>

typedef struct kn_random {
    uint64_t state; /* starts as the seed */
} kn_random;

static inline uint64_t kn_random_next(kn_random *random) {
    uint64_t bits = random->state += 0x9E3779B97F4A7C15u;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
    return bits ^ (bits >> 31);
}

/* Uniform in [-1, 1), in exact steps of 2^-23. */
static inline float kn_random_signed(kn_random *random) {
    return (float)((int32_t)(kn_random_next(random) >> 40) - 0x800000) * 0x1p-23f;
}

#endif
