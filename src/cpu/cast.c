/* Casts between float32 and float16. A pair that only rounds is in elementwise.c. */
#include "cpu/lowering.h"

typedef struct cast_step {
    const kn_kernels *kernels;
    kn_slot *from, *to;
    bool widens;
    int64_t count, tasks;
} cast_step;

static void run_cast(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_job *job = context;
    const cast_step *self = job->state;
    int64_t first = kn_part_start(self->count, self->tasks, task);
    int64_t count = kn_part_start(self->count, self->tasks, task + 1) - first;
    void *from = kn_frame_address(job->frame, self->from);
    void *to = kn_frame_address(job->frame, self->to);
    if (self->widens)
        self->kernels->widen((kn_half *)from + first, (float *)to + first, count);
    else
        self->kernels->narrow((float *)from + first, (kn_half *)to + first, count);
}

static bool casts(const kn_node *node, kiln_dtype from, kiln_dtype to) {
    return node && node->op->code == KN_OP_CAST && node->inputs[0]->type.dtype == from &&
           node->outputs[0]->type.dtype == to;
}

/* Whether all that reads the result of `node` casts it back to float32. */
static bool is_only_widened(const kn_lowering *lowering, const kn_node *node) {
    return casts(kn_sole_reader(node->outputs[0], lowering->uses), KILN_FLOAT16, KILN_FLOAT32);
}

kiln_status kn_lower_cast(kn_lowering *lowering, const kn_node *node) {
    if (casts(node, KILN_FLOAT32, KILN_FLOAT32))
        return kn_lower_view(lowering, node);
    bool widens = casts(node, KILN_FLOAT16, KILN_FLOAT32);
    int64_t count = (int64_t)kn_type_count(&node->inputs[0]->type);
    if (count == 0 || !(widens || casts(node, KILN_FLOAT32, KILN_FLOAT16)))
        return KILN_OK;
    if (!widens && is_only_widened(lowering, node))
        return kn_add_rounding(lowering, node, kn_sole_reader(node->outputs[0], lowering->uses));
    cast_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    *self = (cast_step){lowering->cpu->kernels, .widens = widens, .count = count,
                        .tasks = kn_task_count(lowering, count, 0.25)};
    KN_TRY(kn_read_plain(lowering, node->inputs[0], &self->from));
    KN_TRY(kn_write_plain(lowering, node->outputs[0], &self->to));
    kn_claim(lowering, node);
    return kn_add_parallel_step(lowering, (kn_step){node->name, "cast", .state = self}, run_cast,
                                self->tasks, (kn_place[]){{self->from}, {self->to}}, 2);
}
