/* The kernels for AVX2 with FMA and F16C: 16 registers of 8 floats. */
#include "cpu/kernels/vector.h"

#ifdef __x86_64__
#include <immintrin.h>

#define KERNELS kn_kernels_avx2
#define ISA_NAME "avx2"
#define LANES 8
#define REGISTERS 16
#define TILE_ROWS_1 8
#define TILE_ROWS_2 6
#define TILE_ROWS_3 4
#define TILE_ROWS_4 0
#define TILE_EFFICIENCY_1 0.7f
#define TILE_EFFICIENCY_2 1
#define TILE_EFFICIENCY_3 0.95f
#define TILE_EFFICIENCY_4 0
#define MAIN_VECTORS 2
#define SPARSE_DENSITY 0.62f

typedef float vec __attribute__((vector_size(32)));

INLINE vec vec_splat(float value) {
    return _mm256_set1_ps(value);
}

INLINE vec vec_load(const float *source) {
    return _mm256_loadu_ps(source);
}

INLINE void vec_store(float *target, vec value) {
    _mm256_storeu_ps(target, value);
}

INLINE vec vec_load_part(const float *source, int64_t count) {
    __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_maskload_ps(source, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), lanes));
}

/* In pieces, because a masked store is very slow on AMD processors. */
INLINE void vec_store_part(float *target, vec value, int64_t count) {
    __m128 rest = _mm256_castps256_ps128(value);
    if (count & 4) {
        _mm_storeu_ps(target, rest);
        rest = _mm256_extractf128_ps(value, 1);
    }
    if (count & 2) {
        _mm_storeu_si64(target + (count & 4), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        _mm_store_ss(target + (count & 6), rest);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_sqrt(vec x) {
    return _mm256_sqrt_ps(x);
}

INLINE vec vec_raise(vec x, vec low) {
    return _mm256_max_ps(low, x);
}

INLINE vec vec_lower(vec x, vec high) {
    return _mm256_min_ps(high, x);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm256_or_ps(_mm256_max_ps(b, a), _mm256_cmp_ps(b, b, _CMP_UNORD_Q));
}

INLINE vec vec_select_negative(vec x, vec a, vec b) {
    return _mm256_blendv_ps(b, a, _mm256_cmp_ps(x, vec_splat(0), _CMP_LT_OQ));
}

INLINE vec vec_spread(vec x, int group, int member) {
    (void)group; /* 4 is the only size below the vector's */
    return _mm256_permutevar_ps(x, _mm256_set1_epi32(member));
}

INLINE unsigned vec_nonzero_lanes(vec x) {
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(x, vec_splat(0), _CMP_NEQ_UQ));
}

/* F16C's two instructions are spelt out, so that the file needs no flag for them. */
INLINE vec vec_load_half(const void *source) {
    vec value;
    __asm__("vcvtph2ps %1, %0" : "=x"(value) : "m"(*(const __m128i_u *)source));
    return value;
}

INLINE void vec_store_half(void *target, vec value) {
    __m128i halves;
    __asm__("vcvtps2ph $0, %1, %0" : "=x"(halves) : "x"(value));
    _mm_storeu_si128(target, halves);
}

#include "cpu/kernels/all.inc"
#endif
