/* Visiting tensors a run of elements at a time, so that a plain kernel pays for index arithmetic
 * and for the choice of element type once a run, and not once an element. */
#ifndef KN_OPS_RUNS_H
#define KN_OPS_RUNS_H

#include "ops/rules.h"

/* The longest run that a kernel keeps on its stack. */
enum { KN_RUN = 256, KN_MOST_WALKED = 3 };

/* Goes through a static shape in row-major order, and through up to three strided arrays with it:
 * `for (kn_walk w = ...; kn_walk_next(&w);)`. After its end it starts again. */
typedef struct kn_walk {
    int64_t position, length;                             /* of the run, in the shape */
    int64_t offset[KN_MOST_WALKED], step[KN_MOST_WALKED]; /* of the run, in each array */
    int64_t longest, total;
    int rank;
    int64_t dims[KN_MAX_RANK], index[KN_MAX_RANK], strides[KN_MAX_RANK][KN_MOST_WALKED];
} kn_walk;

/* Through one array whose elements lie `strides` apart. */
kn_walk kn_walk_strided(const kn_type *shape, const int64_t *strides, int64_t longest);
/* Through a call's first output and its inputs, which broadcast to it, in runs of up to KN_RUN. */
kn_walk kn_walk_inputs(const kn_call *call);
bool kn_walk_next(kn_walk *walk);

/* The strides of a dense array of a static type. */
void kn_dense_strides(const kn_type *type, int64_t *strides);
/* The strides by which `from` stretches to `to`. */
void kn_broadcast_strides(const kn_type *from, const kn_type *to, int64_t *strides);

/* `count` elements from `offset` on, `step` apart. Integers and booleans may be read as reals, but
 * not the other way round. A store converts as kn_store_real or kn_store_int does. */
void kn_load_real_run(const kn_operand *x, int64_t offset, int64_t step, int64_t count,
                      double *run);
void kn_load_int_run(const kn_operand *x, int64_t offset, int64_t step, int64_t count,
                     int64_t *run);
void kn_store_real_run(const kn_operand *y, int64_t offset, int64_t count, const double *run);
void kn_store_int_run(const kn_operand *y, int64_t offset, int64_t count, const int64_t *run);

/* Copies `count` elements of `size` bytes, which lie `step` elements apart, to a dense array. */
void kn_copy_run(void *target, const void *source, int64_t step, int64_t count, size_t size);
/* Fills a dense array of `shape` from the elements of `x`, starting at `offset`. */
void kn_copy_walk(void *target, const kn_type *shape, const kn_operand *x, int64_t offset,
                  const int64_t *strides);

/* A memcpy that is one move for the sizes of elements. */
static inline void kn_copy_bytes(void *target, const void *source, size_t size) {
    if (size == 4)
        memcpy(target, source, 4);
    else if (size == 8)
        memcpy(target, source, 8);
    else if (size == 2)
        memcpy(target, source, 2);
    else if (size == 1)
        memcpy(target, source, 1);
    else
        memcpy(target, source, size);
}

/* What to xor into a loaded integer so that signed comparison orders it. */
static inline int64_t kn_order_bias(kiln_dtype dtype) {
    return dtype == KILN_UINT64 ? INT64_MIN : 0;
}

/* A shape around one axis: element (o, i, j) is at (o * length + i) * inner + j. */
typedef struct kn_lines {
    int64_t outer, length, inner;
} kn_lines;

static inline kn_lines kn_lines_along(const kn_type *type, int axis) {
    return (kn_lines){kn_type_span(type, 0, axis), type->dims[axis],
                      kn_type_span(type, axis + 1, type->rank)};
}

/* Where the `line`th of the outer * inner lines begins. */
static inline int64_t kn_line_start(kn_lines lines, int64_t line) {
    return line / lines.inner * lines.length * lines.inner + line % lines.inner;
}

#endif
