/* The kernels for AVX-512F: 32 registers of 16 floats. The tests also build this file over emulated
 * intrinsics, for machines that lack the instructions. */
#include "cpu/kernels/vector.h"

#if defined(__x86_64__) || defined(KN_EMULATED_AVX512)
#ifndef KN_EMULATED_AVX512
#include <immintrin.h>
#define KERNELS kn_kernels_avx512
#endif

#define ISA_NAME "avx512"
#define LANES 16
#define REGISTERS 32
#define TILE_ROWS_1 8
#define TILE_ROWS_2 8
#define TILE_ROWS_3 8
#define TILE_ROWS_4 6
#define TILE_EFFICIENCY_1 0.65f
#define TILE_EFFICIENCY_2 0.92f
#define TILE_EFFICIENCY_3 0.99f
#define TILE_EFFICIENCY_4 1
#define MAIN_VECTORS 4
#define SPARSE_DENSITY 0.62f

typedef float vec __attribute__((vector_size(64)));
typedef int32_t indices __attribute__((vector_size(64)));

INLINE vec vec_splat(float value) {
    return _mm512_set1_ps(value);
}

INLINE vec vec_load(const float *source) {
    return _mm512_loadu_ps(source);
}

INLINE void vec_store(float *target, vec value) {
    _mm512_storeu_ps(target, value);
}

INLINE __mmask16 first_lanes(int64_t count) {
    return (__mmask16)((1u << count) - 1);
}

INLINE vec vec_load_part(const float *source, int64_t count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), source);
}

INLINE void vec_store_part(float *target, vec value, int64_t count) {
    _mm512_mask_storeu_ps(target, first_lanes(count), value);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_sqrt(vec x) {
    return _mm512_sqrt_ps(x);
}

INLINE vec vec_raise(vec x, vec low) {
    return _mm512_max_ps(low, x);
}

INLINE vec vec_lower(vec x, vec high) {
    return _mm512_min_ps(high, x);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_EQ_OQ), b, a);
}

INLINE vec vec_select_negative(vec x, vec a, vec b) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, vec_splat(0), _CMP_LT_OQ), b, a);
}

INLINE vec vec_spread(vec x, int group, int member) {
    indices own = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return _mm512_permutexvar_ps((__m512i)((own & -group) + member), x);
}

INLINE vec vec_splat_pair(const float *source) {
    double pair;
    __builtin_memcpy(&pair, source, sizeof pair);
    return (vec)_mm512_set1_pd(pair);
}

INLINE vec vec_add_pairs(vec a, vec b) {
    indices even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return (vec)_mm512_permutex2var_ps(a, (__m512i)even, b) +
           (vec)_mm512_permutex2var_ps(a, (__m512i)(even + 1), b);
}

INLINE unsigned vec_nonzero_lanes(vec x) {
    return _mm512_cmp_ps_mask(x, vec_splat(0), _CMP_EQ_OQ) ^ 0xFFFFu;
}

INLINE vec vec_load_half(const void *source) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(source));
}

INLINE void vec_store_half(void *target, vec value) {
    _mm256_storeu_si256(target, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

#include "cpu/kernels/all.inc"
#endif
