/* Nested loops over the elements of a few views of one shape. Loops that can be are merged, and the
 * two innermost, called rows and columns, are cut into blocks for kernels and threads. */
#ifndef KN_CPU_NEST_H
#define KN_CPU_NEST_H

#include "cpu/lowering.h"

#define KN_NEST_VIEWS 3

typedef struct kn_loop {
    int64_t count, strides[KN_NEST_VIEWS];
} kn_loop;

enum { KN_COLUMNS, KN_ROWS };

typedef struct kn_nest {
    kn_loop loops[KN_MAX_RANK]; /* from the innermost; those that are not needed count to 1 */
    kn_place starts[KN_NEST_VIEWS];
    int64_t block[2], blocks, tasks;
} kn_nest;

typedef struct kn_block {
    float *at[KN_NEST_VIEWS];
    int64_t columns, rows;
} kn_block;

/* The loops follow the order in memory of the first view. A view may be NULL. */
kn_nest kn_nest_over(const kn_type *type, const kn_view *const views[KN_NEST_VIEWS]);
/* Sets the blocks, which are at most `widest` columns, and the tasks. */
void kn_cut_nest(const kn_lowering *lowering, kn_nest *nest, int64_t widest,
                 double cycles_per_element);
kn_block kn_nest_block(const kn_nest *nest, const kn_frame *frame, int64_t index);

#endif
