/* The kernels for 64-bit Arm: 32 registers of 4 floats. */
#include "cpu/kernels/vector.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define KERNELS kn_kernels_neon
#define ISA_NAME "neon"
#define LANES 4
#define REGISTERS 32
#define TILE_ROWS_1 8
#define TILE_ROWS_2 8
#define TILE_ROWS_3 7
#define TILE_ROWS_4 6
#define TILE_EFFICIENCY_1 0.5f
#define TILE_EFFICIENCY_2 0.8f
#define TILE_EFFICIENCY_3 0.95f
#define TILE_EFFICIENCY_4 1
#define MAIN_VECTORS 4
#define SPARSE_DENSITY 0.4f

typedef float32x4_t vec;

INLINE vec vec_splat(float value) {
    return vdupq_n_f32(value);
}

INLINE vec vec_load(const float *source) {
    return vld1q_f32(source);
}

INLINE void vec_store(float *target, vec value) {
    vst1q_f32(target, value);
}

INLINE vec vec_load_part(const float *source, int64_t count) {
    return (vec){source[0], count > 1 ? source[1] : 0, count > 2 ? source[2] : 0, 0};
}

INLINE void vec_store_part(float *target, vec value, int64_t count) {
    target[0] = value[0];
    if (count > 1)
        target[1] = value[1];
    if (count > 2)
        target[2] = value[2];
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE vec vec_sqrt(vec x) {
    return vsqrtq_f32(x);
}

INLINE vec vec_raise(vec x, vec low) {
    return vmaxq_f32(x, low);
}

INLINE vec vec_lower(vec x, vec high) {
    return vminq_f32(x, high);
}

INLINE vec vec_max(vec a, vec b) {
    return vmaxq_f32(a, b);
}

INLINE vec vec_select_negative(vec x, vec a, vec b) {
    return vbslq_f32(vcltzq_f32(x), a, b);
}

INLINE unsigned vec_nonzero_lanes(vec x) {
    return vaddvq_u32(vbicq_u32((uint32x4_t){1, 2, 4, 8}, vceqzq_f32(x)));
}

INLINE vec vec_load_half(const void *source) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(source)));
}

INLINE void vec_store_half(void *target, vec value) {
    vst1_u8(target, vreinterpret_u8_f16(vcvt_f16_f32(value)));
}

#include "cpu/kernels/all.inc"
#endif
