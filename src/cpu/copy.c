/* Copying from one view to another. */
#include <string.h>

#include "cpu/nest.h"

enum { TO, FROM };

typedef enum method { BY_ELEMENT, BY_ROW, TRANSPOSING } method;

typedef struct copy_step {
    const kn_kernels *kernels;
    kn_nest nest;
    method method;
} copy_step;

static void copy_elements(const kn_block *block, kn_loop columns, kn_loop rows) {
    const int64_t short_row = 8;
    columns.count = block->columns;
    rows.count = block->rows;
    bool swaps = columns.count < short_row && rows.count > columns.count;
    const kn_loop inner = swaps ? rows : columns, outer = swaps ? columns : rows;
    for (int64_t i = 0; i < outer.count; i++) {
        const float *from = block->at[FROM] + i * outer.strides[FROM];
        float *to = block->at[TO] + i * outer.strides[TO];
        for (int64_t j = 0; j < inner.count; j++)
            to[j * inner.strides[TO]] = from[j * inner.strides[FROM]];
    }
}

static void run_copy(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_job *job = context;
    const copy_step *self = job->state;
    const kn_nest *nest = &self->nest;
    const kn_loop *columns = &nest->loops[KN_COLUMNS], *rows = &nest->loops[KN_ROWS];
    int64_t end = kn_part_start(nest->blocks, nest->tasks, task + 1);
    for (int64_t index = kn_part_start(nest->blocks, nest->tasks, task); index < end; index++) {
        kn_block block = kn_nest_block(nest, job->frame, index);
        if (self->method == TRANSPOSING)
            self->kernels->transpose(block.at[FROM], columns->strides[FROM], block.at[TO],
                                     rows->strides[TO], block.columns, block.rows);
        else if (self->method == BY_ELEMENT)
            copy_elements(&block, *columns, *rows);
        else
            for (int64_t row = 0; row < block.rows; row++)
                memcpy(block.at[TO] + row * rows->strides[TO],
                       block.at[FROM] + row * rows->strides[FROM],
                       (size_t)block.columns * sizeof(float));
    }
}

/* For a transposition, it makes the source's innermost loop the rows. */
static method choose_method(kn_nest *nest) {
    const int64_t shortest_run = 8;
    kn_loop *loops = nest->loops;
    if (loops[KN_COLUMNS].strides[TO] != 1)
        return BY_ELEMENT;
    if (loops[KN_COLUMNS].strides[FROM] == 1)
        return loops[KN_COLUMNS].count >= shortest_run ? BY_ROW : BY_ELEMENT;
    for (int i = KN_ROWS; i < KN_MAX_RANK; i++) {
        kn_loop loop = loops[i];
        if (loop.strides[FROM] == 1) {
            loops[i] = loops[KN_ROWS];
            loops[KN_ROWS] = loop;
            return TRANSPOSING;
        }
    }
    return BY_ELEMENT;
}

kiln_status kn_add_copy(kn_lowering *lowering, const char *name, const char *kernel,
                        const kn_type *type, const kn_view *from, const kn_view *to) {
    if (kn_type_count(type) == 0)
        return KILN_OK;
    copy_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    self->kernels = lowering->cpu->kernels;
    self->nest = kn_nest_over(type, (const kn_view *[KN_NEST_VIEWS]){to, from});
    self->method = choose_method(&self->nest);
    kn_cut_nest(lowering, &self->nest, self->method == TRANSPOSING ? 512 : 8192,
                self->method == BY_ROW ? 0.4 : 1);
    return kn_add_parallel_step(lowering, (kn_step){name, kernel, .state = self}, run_copy,
                                self->nest.tasks, self->nest.starts, KN_NEST_VIEWS);
}
