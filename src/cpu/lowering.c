#include "cpu/lowering.h"

#include <string.h>

#include "cpu/idioms.h"

static kn_node_lowering *const tuned[KN_OP_COUNT] = {
    [KN_OP_ABS] = kn_lower_activation,
    [KN_OP_ADD] = kn_lower_arithmetic,
    [KN_OP_AVERAGE_POOL] = kn_lower_pool,
    [KN_OP_BATCH_NORM] = kn_lower_arithmetic,
    [KN_OP_CLIP] = kn_lower_activation,
    [KN_OP_CONCAT] = kn_lower_concat,
    [KN_OP_CONV] = kn_lower_conv,
    [KN_OP_CONV_TRANSPOSE] = kn_lower_conv_transpose,
    [KN_OP_DEPTH_TO_SPACE] = kn_lower_depth_to_space,
    [KN_OP_DIV] = kn_lower_arithmetic,
    [KN_OP_ERF] = kn_lower_activation,
    [KN_OP_EXP] = kn_lower_activation,
    [KN_OP_EXPAND] = kn_lower_strides,
    [KN_OP_GATHER] = kn_lower_gather,
    [KN_OP_GELU] = kn_lower_activation,
    [KN_OP_GEMM] = kn_lower_dense,
    [KN_OP_GLOBAL_AVERAGE_POOL] = kn_lower_mean,
    [KN_OP_HARD_SIGMOID] = kn_lower_activation,
    [KN_OP_HARD_SWISH] = kn_lower_activation,
    [KN_OP_INSTANCE_NORMALIZATION] = kn_lower_instance_norm,
    [KN_OP_LAYER_NORMALIZATION] = kn_lower_layer_norm,
    [KN_OP_LEAKY_RELU] = kn_lower_activation,
    [KN_OP_LOG_SOFTMAX] = kn_lower_softmax,
    [KN_OP_MATMUL] = kn_lower_dense,
    [KN_OP_MAX] = kn_lower_arithmetic,
    [KN_OP_MAX_POOL] = kn_lower_pool,
    [KN_OP_MIN] = kn_lower_arithmetic,
    [KN_OP_MUL] = kn_lower_arithmetic,
    [KN_OP_NEG] = kn_lower_activation,
    [KN_OP_PAD] = kn_lower_pad,
    [KN_OP_POW] = kn_lower_activation,
    [KN_OP_PRELU] = kn_lower_activation,
    [KN_OP_RECIPROCAL] = kn_lower_activation,
    [KN_OP_REDUCE_MAX] = kn_lower_reduction,
    [KN_OP_REDUCE_MEAN] = kn_lower_mean,
    [KN_OP_REDUCE_MIN] = kn_lower_reduction,
    [KN_OP_REDUCE_SUM] = kn_lower_reduction,
    [KN_OP_RELU] = kn_lower_activation,
    [KN_OP_RESIZE] = kn_lower_resize,
    [KN_OP_SIGMOID] = kn_lower_activation,
    [KN_OP_SLICE] = kn_lower_strides,
    [KN_OP_SOFTMAX] = kn_lower_softmax,
    [KN_OP_SPLIT] = kn_lower_strides,
    [KN_OP_SQRT] = kn_lower_activation,
    [KN_OP_SUB] = kn_lower_arithmetic,
    [KN_OP_TANH] = kn_lower_activation,
    [KN_OP_TRANSPOSE] = kn_lower_strides,
};

void kn_claim(kn_lowering *lowering, const kn_node *node) {
    lowering->lowered[node->id] = true;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            kn_home_of(lowering, node->inputs[i])->reads_left--;
}

float *kn_channel_array(kn_lowering *lowering, int64_t channels, float value) {
    float *array = kn_lowering_alloc(lowering, (size_t)channels + KN_CHANNEL_SLACK, sizeof *array);
    for (int64_t i = 0; array && i < channels; i++)
        array[i] = value;
    return array;
}

float *kn_repeated_array(kn_lowering *lowering, int64_t channels, const kn_value *constant,
                         float value) {
    float *array = kn_channel_array(lowering, channels, value);
    size_t period = constant ? kn_type_count(&constant->type) : 0;
    for (size_t i = 0; array && period && i < (size_t)channels; i++)
        array[i] = i < period ? kn_float_at(constant, i) : array[i - period];
    return array;
}

kiln_status kn_constant_row(kn_lowering *lowering, int64_t channels, const kn_value *constant,
                            kn_slot **slot) {
    kn_slot row = {KN_SLOT_CONSTANT, (size_t)channels * sizeof(float),
                   .constant = kn_repeated_array(lowering, channels, constant, 0)};
    return row.constant ? kn_program_add_slot(lowering->program, row, slot) : KILN_ERROR_MEMORY;
}

int64_t kn_task_count(const kn_lowering *lowering, int64_t units, double cycles) {
    /* Enough tasks for a fast thread to relieve a slow one, but none so short that claiming it is
     * a noticeable part of its cost. */
    const double shortest_task = 8000;
    int threads = kn_pool_threads(lowering->pool);
    double wanted =
        KN_MIN(threads == 1 ? 1 : 16.0 * threads, (double)units * cycles / shortest_task);
    int64_t tasks = KN_MAX(KN_MIN((int64_t)wanted, units), 1);
    /* Equal shares leave each thread the same part of every layer, which is then in its cache. */
    return tasks > threads && tasks < units ? tasks - tasks % threads : tasks;
}

kiln_status kn_add_step(kn_lowering *lowering, kn_step step, const kn_place *places,
                        size_t place_count) {
    for (size_t i = 0; i < place_count; i++)
        if (places[i].slot)
            kn_program_touch(lowering->program, places[i].slot);
    return kn_program_add_step(lowering->program, step);
}

typedef struct parallel_step {
    kn_task *task;
    int64_t tasks;
    const void *state;
} parallel_step;

static kiln_status run_parallel(const void *state, const kn_frame *frame) {
    const parallel_step *step = state;
    kn_pool_run(frame->pool, step->tasks, step->task, &(kn_job){step->state, frame});
    return KILN_OK;
}

kiln_status kn_add_parallel_step(kn_lowering *lowering, kn_step step, kn_task *task, int64_t tasks,
                                 const kn_place *places, size_t place_count) {
    parallel_step *parallel = kn_lowering_alloc(lowering, 1, sizeof *parallel);
    if (!parallel)
        return KILN_ERROR_MEMORY;
    *parallel = (parallel_step){task, tasks, step.state};
    step.run = run_parallel;
    step.state = parallel;
    return kn_add_step(lowering, step, places, place_count);
}

static bool suits_tuned_kernels(const kn_node *node) {
    /* Old opsets leave Resize's parameters out by making them empty. */
    for (int i = 0; i < (node->op->code == KN_OP_RESIZE ? 1 : node->input_count); i++)
        if (node->inputs[i] && kn_type_count(&node->inputs[i]->type) == 0)
            return false;
    const kn_type *result = &node->outputs[0]->type;
    return result->dtype == KILN_FLOAT32 && kn_type_count(result) > 0;
}

static kiln_status lower_idiom(kn_lowering *lowering, const kn_idiom *idiom) {
    return (idiom->kind == KN_IDIOM_CURVE        ? kn_lower_curve
            : idiom->kind == KN_IDIOM_LAYER_NORM ? kn_lower_spelled_norm
                                                 : kn_lower_attention)(lowering, idiom);
}

static kiln_status lower_node(kn_lowering *lowering, const kn_node *node) {
    const kn_idiom *idiom = lowering->idioms[node->id];
    if (idiom)
        return node == idiom->last ? lower_idiom(lowering, idiom) : KILN_OK;
    bool can_be_tuned = suits_tuned_kernels(node);
    if (node->op->code == KN_OP_CAST)
        KN_TRY(kn_lower_cast(lowering, node));
    if (can_be_tuned && lowering->cpu->may_reorder && node->op->is_view)
        KN_TRY(kn_lower_flatten_and_dense(lowering, node));
    if (can_be_tuned && node->op->code == KN_OP_BATCH_NORM)
        KN_TRY(kn_lower_norm_and_conv(lowering, node));
    if (can_be_tuned && !lowering->lowered[node->id] && tuned[node->op->code])
        KN_TRY(tuned[node->op->code](lowering, node));
    if (lowering->lowered[node->id])
        return KILN_OK;
    return node->op->is_view ? kn_lower_view(lowering, node) : kn_lower_reference(lowering, node);
}

typedef struct copy_step {
    kn_slot *from, *to;
} copy_step;

static kiln_status run_copy(const void *state, const kn_frame *frame) {
    const copy_step *copy = state;
    memcpy(kn_frame_address(frame, copy->to), kn_frame_address(frame, copy->from), copy->to->size);
    return KILN_OK;
}

/* Where it can, an output's tensor simply takes the place of the slot that holds the value. */
static kiln_status lower_output(kn_lowering *lowering, size_t index) {
    kn_program *program = lowering->program;
    const kn_output *output = &program->graph->outputs.items[index];
    kn_slot *slot, wanted = {KN_SLOT_OUTPUT, kn_type_bytes(&output->value->type), index};
    KN_TRY(kn_read_plain(lowering, output->value, &slot));
    if (slot->kind == KN_SLOT_ARENA && slot->size == wanted.size) {
        *slot = wanted;
        return KILN_OK;
    }
    copy_step *copy = kn_lowering_alloc(lowering, 1, sizeof *copy);
    if (!copy)
        return KILN_ERROR_MEMORY;
    copy->from = slot;
    KN_TRY(kn_program_add_slot(program, wanted, &copy->to));
    kn_program_touch(program, slot);
    return kn_program_add_step(program,
                               (kn_step){output->name, "copy", .run = run_copy, .state = copy});
}

static kiln_status lower_graph(kn_lowering *lowering, const kn_graph *graph) {
    kn_arena *scratch = &lowering->scratch;
    lowering->uses = kn_graph_uses(graph, scratch);
    lowering->homes = kn_arena_alloc(scratch, graph->values.count, sizeof *lowering->homes);
    lowering->lowered = kn_arena_alloc(scratch, graph->nodes.count, sizeof *lowering->lowered);
    lowering->idioms = kn_arena_alloc(scratch, graph->nodes.count, sizeof *lowering->idioms);
    if (!lowering->uses || !lowering->homes || !lowering->lowered || !lowering->idioms)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->values.count; i++)
        lowering->homes[i].reads_left = lowering->uses[i].count;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kn_value *input = graph->inputs.items[i];
        KN_TRY(kn_program_add_slot(lowering->program,
                                   (kn_slot){KN_SLOT_INPUT, kn_type_bytes(&input->type), i},
                                   &kn_home_of(lowering, input)->plain));
    }
    KN_TRY(kn_find_idioms(lowering));
    KN_TRY(kn_reserve_concatenations(lowering));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        if (!lowering->lowered[i] && kn_node_is_live(node, lowering->uses))
            KN_TRY_IN(lower_node(lowering, node), KN_NODE_FORMAT, node->name, node->op->name);
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        KN_TRY(lower_output(lowering, i));
    return KILN_OK;
}

kiln_status kn_cpu_lower(void *state, kn_pool *pool, kn_program *program) {
    kn_lowering lowering = {state, pool, program};
    kiln_status status = lower_graph(&lowering, program->graph);
    kn_arena_free(&lowering.scratch);
    return status;
}
