/* The kernels for any processor, in the compiler's portable vectors. */
#include <string.h>

#include "cpu/kernels/vector.h"

#define KERNELS kn_kernels_generic
#define ISA_NAME "generic"
#define LANES 4
#define TILE_ROWS_1 8
#define TILE_ROWS_2 5
#define TILE_ROWS_3 0
#define TILE_ROWS_4 0
#define TILE_EFFICIENCY_1 0.6f
#define TILE_EFFICIENCY_2 1
#define TILE_EFFICIENCY_3 0
#define TILE_EFFICIENCY_4 0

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

#include "cpu/kernels/all.inc"
