/* Arithmetic and activations on views, with any broadcasting. The result is laid out as its largest
 * operand is. */
#include "cpu/nest.h"
#include "cpu/tail.h"

typedef struct broadcast_step {
    const kn_kernels *kernels;
    kn_map_kind kind;
    kn_activation activation;
    kn_nest nest; /* the result, and then the operands */
} broadcast_step;

static void run_broadcast(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_job *job = context;
    const broadcast_step *self = job->state;
    const kn_nest *nest = &self->nest;
    const int64_t *columns = nest->loops[KN_COLUMNS].strides, *rows = nest->loops[KN_ROWS].strides;
    int64_t end = kn_part_start(nest->blocks, nest->tasks, task + 1);
    for (int64_t index = kn_part_start(nest->blocks, nest->tasks, task); index < end; index++) {
        kn_block block = kn_nest_block(nest, job->frame, index);
        self->kernels->map(&(kn_element_map){
            .kind = self->kind,
            .operands = {block.at[1], block.at[2] ? block.at[2] : block.at[1], block.at[1]},
            .strides = {rows[1], rows[2]},
            .pixels = block.rows,
            .channels = block.columns,
            .sink = {block.at[0], rows[0], .activation = self->activation},
            .splats = (columns[1] == 0 ? 1u : 0) | (block.at[2] && columns[2] == 0 ? 2u : 0),
        });
    }
}

/* The order of the first operand that is not broadcast, or else the plain one. */
static kiln_status choose_order(kn_lowering *lowering, const kn_value *const *operands,
                                const kn_type *type, kn_view *order) {
    for (int i = 0; i < 2 && operands[i]; i++) {
        bool is_whole = kn_type_equal(&operands[i]->type, type) && !operands[i]->constant;
        if (is_whole)
            KN_TRY(kn_read_view(lowering, operands[i], order));
        for (int axis = 0; is_whole && axis < type->rank; axis++)
            is_whole = order->strides[axis] != 0 || type->dims[axis] == 1;
        if (is_whole)
            return KILN_OK;
    }
    *order = kn_plain_view(type, NULL);
    return KILN_OK;
}

/* Along the result's innermost axis, the kernel needs an operand to be dense or all one value. */
static kiln_status read_operand(kn_lowering *lowering, const kn_value *value, const kn_type *type,
                                const kn_view *result, kn_view *view) {
    kn_view own;
    KN_TRY(kn_read_view(lowering, value, &own));
    *view = kn_view_broadcast(&own, type);
    bool fits = true;
    kn_type part = *type;
    for (int axis = 0; axis < type->rank; axis++) {
        if (result->strides[axis] == 1 && type->dims[axis] > 1)
            fits = view->strides[axis] == 0 || view->strides[axis] == 1;
        part.dims[axis] = view->strides[axis] ? type->dims[axis] : 1;
    }
    if (fits)
        return KILN_OK;
    KN_TRY(kn_new_view_like(lowering, &part, result, &own));
    KN_TRY(kn_add_copy(lowering, value->name, "copy", &part, view, &own));
    *view = kn_view_broadcast(&own, type);
    return KILN_OK;
}

kiln_status kn_add_broadcast(kn_lowering *lowering, const char *name, kn_map_kind kind,
                             const kn_value *const operands[2], const kn_tail *tail) {
    const kn_type *type = &tail->result->type;
    broadcast_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    kn_view order, result, views[2];
    KN_TRY(choose_order(lowering, operands, type, &order));
    KN_TRY(kn_new_view_like(lowering, type, &order, &result));
    for (int i = 0; i < 2 && operands[i]; i++)
        KN_TRY(read_operand(lowering, operands[i], type, &result, &views[i]));
    kn_set_view(lowering, tail->result, &result);
    self->kernels = lowering->cpu->kernels;
    self->kind = kind;
    self->nest =
        kn_nest_over(type, (const kn_view *[]){&result, &views[0], operands[1] ? &views[1] : NULL});
    kn_cut_nest(lowering, &self->nest, 2048, tail->activation ? 1 : 0.5);
    KN_TRY(kn_claim_tail(lowering, tail, self->nest.block[KN_COLUMNS], &self->activation));
    return kn_add_parallel_step(lowering, (kn_step){name, "elementwise", .state = self},
                                run_broadcast, self->nest.tasks, self->nest.starts, KN_NEST_VIEWS);
}
