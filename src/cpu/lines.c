/* Softmax, normalisations and reductions, which work along lines of any axes. */
#include "cpu/idioms.h"
#include "ops/reduce.h"

typedef struct lines_step {
    const kn_kernels *kernels;
    kn_op_code code;
    kn_place input, output;
    int64_t lines, length, tasks;
    const float *scales, *shifts;
    float epsilon;
} lines_step;

static void reduce_lines(const lines_step *self, const float *input, float *output, int64_t lines) {
    kn_reduction kind = self->code == KN_OP_REDUCE_MAX   ? KN_REDUCE_MAX
                        : self->code == KN_OP_REDUCE_MIN ? KN_REDUCE_MIN
                                                         : KN_REDUCE_SUM;
    double divisor = self->code == KN_OP_REDUCE_MEAN ? (double)self->length : 1;
    for (int64_t i = 0; i < lines; i++, input += self->input.stride)
        output[i] = (float)(self->kernels->reduce(kind, input, self->length) / divisor);
}

static void run_lines(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_job *job = context;
    const lines_step *self = job->state;
    int64_t first = kn_part_start(self->lines, self->tasks, task);
    int64_t lines = kn_part_start(self->lines, self->tasks, task + 1) - first;
    const float *input = kn_place_address(job->frame, self->input) + first * self->input.stride;
    float *output = kn_place_address(job->frame, self->output) + first * self->output.stride;
    if (self->scales) {
        bool by_line = self->code == KN_OP_INSTANCE_NORMALIZATION;
        int64_t skipped = by_line ? first : 0;
        self->kernels->normalize(&(kn_normalization){
            input, output, self->input.stride, self->output.stride, lines, self->length,
            self->scales + skipped, self->shifts + skipped, by_line, self->epsilon});
    } else if (self->code == KN_OP_SOFTMAX || self->code == KN_OP_LOG_SOFTMAX) {
        self->kernels->softmax(&(kn_softmax){input, output, self->input.stride, self->output.stride,
                                             lines, self->length, .scale = 1,
                                             .is_log = self->code == KN_OP_LOG_SOFTMAX});
    } else {
        reduce_lines(self, input, output, lines);
    }
}

/* `step` has its parameters, and its output unless that is lines like the input's. */
static kiln_status add_lines(kn_lowering *lowering, const kn_node *last, const kn_value *input,
                             unsigned axes, const char *kernel, lines_step step) {
    step.kernels = lowering->cpu->kernels;
    step.length = kn_line_length(&input->type, axes);
    step.lines = (int64_t)kn_type_count(&input->type) / step.length;
    step.tasks = kn_task_count(lowering, step.lines, 40 + (double)step.length);
    KN_TRY(kn_read_lines(lowering, input, axes, &step.input));
    if (!step.output.slot)
        KN_TRY(kn_write_lines(lowering, last->outputs[0], axes, &step.output));
    const lines_step *self = kn_arena_copy(&lowering->program->arena, &step, sizeof step);
    if (!self)
        return KILN_ERROR_MEMORY;
    return kn_add_parallel_step(lowering, (kn_step){last->name, kernel, .state = self}, run_lines,
                                self->tasks, (kn_place[]){self->input, self->output}, 2);
}

static unsigned axis_bit(int64_t axis, const kn_type *type) {
    return 1u << (axis < 0 ? axis + type->rank : axis);
}

kiln_status kn_lower_softmax(kn_lowering *lowering, const kn_node *node) {
    const kn_value *x = node->inputs[0];
    kn_claim(lowering, node);
    return add_lines(lowering, node, x, axis_bit(node->attrs.axis, &x->type), "softmax",
                     (lines_step){.code = node->op->code});
}

static kiln_status add_layer_norm(kn_lowering *lowering, const kn_node *last, const kn_value *input,
                                  const kn_layer_norm *norm) {
    int64_t length = kn_line_length(&input->type, norm->axes);
    lines_step step = {
        .scales = kn_repeated_array(lowering, length, norm->scale, 1),
        .shifts = kn_repeated_array(lowering, length, norm->shift, 0),
        .epsilon = norm->epsilon,
    };
    if (!step.scales || !step.shifts)
        return KILN_ERROR_MEMORY;
    return add_lines(lowering, last, input, norm->axes, "layer norm", step);
}

kiln_status kn_lower_spelled_norm(kn_lowering *lowering, const kn_idiom *idiom) {
    kn_claim_idiom(lowering, idiom);
    return add_layer_norm(lowering, idiom->last, idiom->input, &idiom->norm);
}

kiln_status kn_lower_layer_norm(kn_lowering *lowering, const kn_node *node) {
    const kn_type *type = &node->inputs[0]->type;
    kn_layer_norm norm = {(1u << type->rank) - axis_bit(node->attrs.layer_norm.axis, type),
                          node->attrs.layer_norm.epsilon, node->inputs[1], kn_node_input(node, 2)};
    if (!kn_fits_lines(norm.scale, type, norm.axes) ||
        (norm.shift && !kn_fits_lines(norm.shift, type, norm.axes)))
        return KILN_OK;
    kn_claim(lowering, node);
    return add_layer_norm(lowering, node, node->inputs[0], &norm);
}

kiln_status kn_lower_instance_norm(kn_lowering *lowering, const kn_node *node) {
    if (!kn_node_has_constant_parameters(node))
        return KILN_OK;
    const kn_type *type = &node->inputs[0]->type;
    int64_t lines = kn_type_span(type, 0, 2);
    lines_step step = {
        .code = node->op->code,
        .scales = kn_repeated_array(lowering, lines, node->inputs[1], 1),
        .shifts = kn_repeated_array(lowering, lines, node->inputs[2], 0),
        .epsilon = node->attrs.epsilon,
    };
    if (!step.scales || !step.shifts)
        return KILN_ERROR_MEMORY;
    kn_claim(lowering, node);
    return add_lines(lowering, node, node->inputs[0], (1u << type->rank) - 4, "instance norm",
                     step);
}

kiln_status kn_lower_reduction(kn_lowering *lowering, const kn_node *node) {
    if (!kn_node_has_constant_parameters(node))
        return KILN_OK;
    kn_call call;
    unsigned axes;
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(kn_reduced_axes(&call, &axes));
    bool is_pool = node->op->code == KN_OP_GLOBAL_AVERAGE_POOL;
    lines_step step = {.code = is_pool ? KN_OP_REDUCE_MEAN : node->op->code, .output.stride = 1};
    KN_TRY(kn_write_plain(lowering, node->outputs[0], &step.output.slot));
    kn_claim(lowering, node);
    return add_lines(lowering, node, node->inputs[0], axes, "reduction", step);
}
