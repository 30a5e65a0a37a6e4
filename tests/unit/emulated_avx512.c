/* The AVX-512 kernels' own source over lane-by-lane stand-ins for the intrinsics that it uses, so
 * that every machine tests their tile shapes, edges and masks. Neither qemu nor SIMDe 0.7 has
 * masked AVX-512 loads and stores. */
#include <math.h>
#include <stdint.h>

#include "kernel_sets.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are Intel's
typedef float lanes __attribute__((vector_size(64)));
typedef int32_t __m512i __attribute__((vector_size(64)));
typedef uint16_t __mmask16;
enum { _CMP_EQ_OQ, _CMP_LT_OQ };

#define RETURN_LANES(...)                                                                          \
    lanes result = {0};                                                                            \
    for (int i = 0; i < 16; i++)                                                                   \
        result[i] = (__VA_ARGS__);                                                                 \
    return result

static lanes _mm512_set1_ps(float value) {
    RETURN_LANES(value);
}

static lanes _mm512_maskz_loadu_ps(__mmask16 mask, const float *source) {
    RETURN_LANES(mask >> i & 1 ? source[i] : 0);
}

static void _mm512_mask_storeu_ps(float *target, __mmask16 mask, lanes value) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            target[i] = value[i];
}

typedef float loose_lanes __attribute__((vector_size(64), aligned(4)));
#define _mm512_loadu_ps(source) (*(const loose_lanes *)(source))
#define _mm512_storeu_ps(target, value) (*(loose_lanes *)(target) = (value))
/* Rounded twice, which the kernels allow, because a fused one in software is slow. */
#define _mm512_fmadd_ps(a, b, c) ((a) * (b) + (c))

static lanes _mm512_sqrt_ps(lanes a) {
    RETURN_LANES(sqrtf(a[i]));
}

static lanes _mm512_min_ps(lanes a, lanes b) {
    RETURN_LANES(a[i] < b[i] ? a[i] : b[i]);
}

static lanes _mm512_mask_max_ps(lanes otherwise, __mmask16 mask, lanes a, lanes b) {
    RETURN_LANES(!(mask >> i & 1) ? otherwise[i] : a[i] > b[i] ? a[i] : b[i]);
}

#define _mm512_max_ps(a, b) _mm512_mask_max_ps(a, 0xFFFF, a, b)

static lanes _mm512_mask_blend_ps(__mmask16 mask, lanes a, lanes b) {
    RETURN_LANES(mask >> i & 1 ? b[i] : a[i]);
}

static lanes _mm512_permutexvar_ps(__m512i indices, lanes a) {
    RETURN_LANES(a[indices[i] & 15]);
}

static lanes _mm512_permutex2var_ps(lanes a, __m512i indices, lanes b) {
    RETURN_LANES(indices[i] & 16 ? b[indices[i] & 15] : a[indices[i] & 15]);
}

typedef double wide_lanes __attribute__((vector_size(64)));

static wide_lanes _mm512_set1_pd(double value) {
    return (wide_lanes){value, value, value, value, value, value, value, value};
}

static __mmask16 _mm512_cmp_ps_mask(lanes a, lanes b, int predicate) {
    unsigned mask = 0;
    for (int i = 0; i < 16; i++)
        mask |= (unsigned)(predicate == _CMP_EQ_OQ ? a[i] == b[i] : a[i] < b[i]) << i;
    return (__mmask16)mask;
}

typedef uint16_t half_lanes __attribute__((vector_size(32), aligned(1), may_alias));
#define _mm256_loadu_si256(source) (*(const half_lanes *)(source))
#define _mm256_storeu_si256(target, value) (*(half_lanes *)(target) = (value))

static lanes _mm512_cvtph_ps(half_lanes a) {
    RETURN_LANES(kn_float16_to_float(a[i]));
}

static half_lanes narrow_lanes(lanes a) {
    half_lanes result = {0};
    for (int i = 0; i < 16; i++)
        result[i] = kn_float16_from_float(a[i]);
    return result;
}

#define _mm512_cvtps_ph(a, rounding) narrow_lanes(a)
// NOLINTEND(bugprone-reserved-identifier)

#define KN_EMULATED_AVX512
#define KN_PLAIN_KERNELS
#define KERNELS emulated_avx512_kernels
#include "cpu/kernels/avx512.c" // NOLINT(bugprone-suspicious-include)
