/* The kernels for any processor, in the compiler's portable vectors. */
#include <math.h>
#include <string.h>

#include "cpu/kernels/vector.h"
#include "tensor/dtype.h"

#define KERNELS kn_kernels_generic
#define ISA_NAME "generic"
#define LANES 4
#define REGISTERS 16
#define TILE_ROWS_1 8
#define TILE_ROWS_2 5
#define TILE_ROWS_3 0
#define TILE_ROWS_4 0
#define TILE_EFFICIENCY_1 0.6f
#define TILE_EFFICIENCY_2 1
#define TILE_EFFICIENCY_3 0
#define TILE_EFFICIENCY_4 0
#define MAIN_VECTORS 2
#define SPARSE_DENSITY 0.5f

typedef float vec __attribute__((vector_size(16)));
typedef int32_t lane_mask __attribute__((vector_size(16)));

INLINE vec vec_splat(float value) {
    return (vec){value, value, value, value};
}

INLINE vec vec_load_part(const float *source, int64_t count) {
    vec value = {0};
    memcpy(&value, source, (size_t)count * sizeof(float));
    return value;
}

INLINE void vec_store_part(float *target, vec value, int64_t count) {
    memcpy(target, &value, (size_t)count * sizeof(float));
}

INLINE vec vec_load(const float *source) {
    return vec_load_part(source, LANES);
}

INLINE void vec_store(float *target, vec value) {
    vec_store_part(target, value, LANES);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec choose(lane_mask mask, vec a, vec b) {
    return (vec)((mask & (lane_mask)a) | (~mask & (lane_mask)b));
}

INLINE vec vec_sqrt(vec x) {
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE vec vec_raise(vec x, vec low) {
    return choose(x < low, low, x);
}

INLINE vec vec_lower(vec x, vec high) {
    return choose(x > high, high, x);
}

INLINE vec vec_max(vec a, vec b) {
    return choose(b == b, vec_raise(a, b), b); // NOLINT(misc-redundant-expression): not NaN
}

INLINE vec vec_select_negative(vec x, vec a, vec b) {
    return choose(x < vec_splat(0), a, b);
}

INLINE unsigned vec_nonzero_lanes(vec x) {
    lane_mask bits = (x != vec_splat(0)) & (lane_mask){1, 2, 4, 8};
    return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
}

/* No step makes a subnormal float32, which would be flushed. */
INLINE vec vec_load_half(const void *source) {
    typedef uint32_t words __attribute__((vector_size(16)));
    kn_half halves __attribute__((vector_size(8)));
    memcpy(&halves, source, sizeof halves);
    words bits = __builtin_convertvector(halves, words);
    lane_mask size = (lane_mask)(bits & 0x7FFF);
    lane_mask normal = (size << 13) + (112 << 23) + ((size >= 0x7C00) & (112 << 23));
    vec subnormal = __builtin_convertvector(size, vec) * vec_splat(0x1p-24f);
    return (vec)((words)choose(size < 0x400, subnormal, (vec)normal) | (bits & 0x8000) << 16);
}

INLINE void vec_store_half(void *target, vec value) {
    kn_half halves[LANES];
    for (int i = 0; i < LANES; i++)
        halves[i] = kn_float16_from_float(value[i]);
    memcpy(target, halves, sizeof halves);
}

#include "cpu/kernels/all.inc"
