/* The vector layer. Before it includes all.inc, the file of an instruction set defines:
 *
 *   KERNELS, ISA_NAME       the table's identifier and name
 *   LANES, vec              the vector of floats
 *   REGISTERS               how many of those there are
 *   TILE_ROWS_1 to _4       the most rows of a product tile that is so many vectors wide, or 0
 *   TILE_EFFICIENCY_1 to _4   the efficiency of each of those
 *   MAIN_VECTORS            the width of the most efficient tile
 *   SPARSE_DENSITY          see kn_kernels
 *   vec_splat, vec_load, vec_store
 *   vec_load_part, vec_store_part   the first 1 to LANES - 1 lanes; the others load as zero
 *   vec_fma(a, b, c)        a * b + c
 *   vec_sqrt
 *   vec_raise(x, low)       x < low ? low : x, so a NaN in x stays
 *   vec_lower(x, high)      x > high ? high : x
 *   vec_max(a, b)           the larger, or NaN if either is
 *   vec_select_negative(x, a, b)   x < 0 ? a : b
 *   vec_nonzero_lanes(x)    a bit for each lane that is not zero
 *   vec_load_half, vec_store_half   float16 at any alignment, rounded to nearest and ties to even
 *   vec_spread(x, group, member)   in each group of lanes, that member's value; if LANES > 4
 *   vec_splat_pair(source)  two floats in turn over all lanes; if LANES > 8
 *   vec_add_pairs(a, b)     the sums of a's neighbouring lanes, then those of b's; if LANES > 8
 *
 * The operators + - * / are the compiler's vector extension. */
#ifndef KN_CPU_KERNELS_VECTOR_H
#define KN_CPU_KERNELS_VECTOR_H

#include "cpu/kernels/kernels.h"

/* Kernels are templates: inlined with constant sizes and unrolled, their arrays become registers.
 */
#ifndef KN_PLAIN_KERNELS
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#else /* for sanitizers, whose checks in unrolled code take minutes to compile */
#define INLINE static inline
#define UNROLL
#endif

#endif
