#include "cuda/lower/lowering.h"

/* Whatever has no row is tried as a view or an elementwise operator. */
static kn_cuda_rule *const rules[KN_OP_COUNT] = {
    [KN_OP_ARG_MAX] = kn_cuda_lower_arg_extreme,
    [KN_OP_ARG_MIN] = kn_cuda_lower_arg_extreme,
    [KN_OP_AVERAGE_POOL] = kn_cuda_lower_pool,
    [KN_OP_CONCAT] = kn_cuda_lower_concat,
    [KN_OP_CONV] = kn_cuda_lower_conv,
    [KN_OP_CONV_TRANSPOSE] = kn_cuda_lower_conv_transpose,
    [KN_OP_DEPTH_TO_SPACE] = kn_cuda_lower_depth_to_space,
    [KN_OP_EXPAND] = kn_cuda_lower_strides,
    [KN_OP_GATHER] = kn_cuda_lower_gather,
    [KN_OP_GEMM] = kn_cuda_lower_gemm,
    [KN_OP_GLOBAL_AVERAGE_POOL] = kn_cuda_lower_reduction,
    [KN_OP_INSTANCE_NORMALIZATION] = kn_cuda_lower_normalization,
    [KN_OP_LAYER_NORMALIZATION] = kn_cuda_lower_normalization,
    [KN_OP_LOG_SOFTMAX] = kn_cuda_lower_softmax,
    [KN_OP_MATMUL] = kn_cuda_lower_matmul,
    [KN_OP_MAX_POOL] = kn_cuda_lower_pool,
    [KN_OP_PAD] = kn_cuda_lower_pad,
    [KN_OP_REDUCE_L2] = kn_cuda_lower_reduction,
    [KN_OP_REDUCE_LOG_SUM_EXP] = kn_cuda_lower_reduction,
    [KN_OP_REDUCE_MAX] = kn_cuda_lower_reduction,
    [KN_OP_REDUCE_MEAN] = kn_cuda_lower_reduction,
    [KN_OP_REDUCE_MIN] = kn_cuda_lower_reduction,
    [KN_OP_REDUCE_PROD] = kn_cuda_lower_reduction,
    [KN_OP_REDUCE_SUM] = kn_cuda_lower_reduction,
    [KN_OP_RESIZE] = kn_cuda_lower_resize,
    [KN_OP_SLICE] = kn_cuda_lower_strides,
    [KN_OP_SOFTMAX] = kn_cuda_lower_softmax,
    [KN_OP_SPLIT] = kn_cuda_lower_strides,
    [KN_OP_TILE] = kn_cuda_lower_tile,
    [KN_OP_TRANSPOSE] = kn_cuda_lower_strides,
};

bool kn_cuda_has_known_parameters(const kn_node *node) {
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] && !kn_value_known(node->inputs[i]))
            return false;
    return true;
}

static void touch(const kn_program *program, const kn_cuda_place *places, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (places[i].slot)
            kn_program_touch(program, places[i].slot);
}

kiln_status kn_cuda_add_launch(kn_cuda_lowering *lowering, const char *name, const char *kernel,
                               const kn_cuda_launch *launch) {
    kn_program *program = lowering->program;
    const kn_node *node = launch->node;
    touch(program, launch->kernel.arguments.items, launch->kernel.arguments.count);
    if (launch->kind == KN_CUDA_HOST)
        touch(program, launch->places, (size_t)node->input_count + (size_t)node->output_count);
    kn_step step = {
        .name = name,
        .kernel = kernel,
        .flops = node ? kn_node_flops(node) : 0,
        .is_reference = launch->kind == KN_CUDA_HOST,
        .state = kn_arena_copy(&program->arena, launch, sizeof *launch),
    };
    return step.state ? kn_program_add_step(program, step) : KILN_ERROR_MEMORY;
}

static kiln_status read_plain(kn_cuda_lowering *lowering, const kn_value *value,
                              kn_cuda_place *place) {
    *place = (kn_cuda_place){0};
    if (kn_type_count(&value->type) == 0)
        return KILN_OK;
    kn_order plain = kn_plain_order(value->type.rank);
    kn_view view;
    KN_TRY(kn_cuda_read_as(lowering, value, &plain, value->type.dtype, &view));
    *place = kn_view_place(&view);
    return KILN_OK;
}

static kiln_status write_plain(kn_cuda_lowering *lowering, const kn_value *value,
                               kn_cuda_place *place) {
    kn_order plain = kn_plain_order(value->type.rank);
    kn_view view;
    kn_cuda_home_of(lowering, value)->reserved.slot = NULL;
    KN_TRY(kn_cuda_write(lowering, value, &plain, value->type.dtype, &view));
    *place = kn_type_count(&value->type) ? kn_view_place(&view) : (kn_cuda_place){0};
    return KILN_OK;
}

static kiln_status lower_on_host(kn_cuda_lowering *lowering, const kn_node *node) {
    kn_arena *arena = &lowering->program->arena;
    kn_cuda_launch launch = {KN_CUDA_HOST, node};
    launch.places = kn_arena_alloc(arena, (size_t)node->input_count + (size_t)node->output_count,
                                   sizeof *launch.places);
    if (!launch.places)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_node_call(node, arena, &launch.call));
    for (int i = 0; i < node->input_count && !node->op->reads_types_only; i++)
        if (node->inputs[i] && !kn_value_known(node->inputs[i]))
            KN_TRY(read_plain(lowering, node->inputs[i], &launch.places[i]));
    for (int i = 0; i < node->output_count; i++)
        KN_TRY(write_plain(lowering, node->outputs[i], &launch.places[node->input_count + i]));
    return kn_cuda_add_launch(lowering, node->name, node->op->name, &launch);
}

static bool is_empty(const kn_value *value) {
    return value && kn_type_count(&value->type) == 0;
}

static kiln_status lower_node(kn_cuda_lowering *lowering, const kn_node *node) {
    bool has_work = false;
    for (int i = 0; i < node->output_count; i++)
        has_work = has_work || !(is_empty(node->outputs[i]) || kn_value_known(node->outputs[i]));
    if (!has_work) {
        for (int i = 0; i < node->output_count; i++)
            if (!kn_value_known(node->outputs[i]))
                KN_TRY(write_plain(lowering, node->outputs[i], &(kn_cuda_place){0}));
        return KILN_OK;
    }
    kn_cuda_rule *rule = rules[node->op->code];
    if (!rule)
        rule = node->op->is_view ? kn_cuda_lower_reshape : kn_cuda_lower_elementwise;
    if (node->op->code == KN_OP_CONCAT || !is_empty(kn_node_input(node, 0)))
        KN_TRY(rule(lowering, node));
    return lowering->lowered[node->id] ? KILN_OK : lower_on_host(lowering, node);
}

static void live_from_start(kn_slot *slot) {
    if (slot)
        slot->first_step = 0;
}

static kiln_status lower_graph(kn_cuda_lowering *lowering, const kn_graph *graph) {
    kn_program *program = lowering->program;
    kn_cuda_program *result = lowering->result;
    for (size_t i = 0; i < graph->values.count; i++)
        kn_cuda_widen_indices_for(lowering, &graph->values.items[i]->type);
    for (size_t i = 0; i < graph->inputs.count; i++)
        KN_TRY(write_plain(lowering, graph->inputs.items[i], &result->inputs[i]));
    KN_TRY(kn_cuda_reserve_concatenations(lowering));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        if (!lowering->lowered[i] && kn_node_is_live(node, lowering->uses))
            KN_TRY_IN(lower_node(lowering, node), KN_NODE_FORMAT, node->name, node->op->name);
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        KN_TRY(read_plain(lowering, graph->outputs.items[i].value, &result->outputs[i]));

    touch(program, result->outputs, graph->outputs.count);
    touch(program, &(kn_cuda_place){result->fault}, 1);
    live_from_start(result->fault);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        if (result->inputs[i].slot && !result->inputs[i].slot->touched)
            result->inputs[i].slot = NULL;
        live_from_start(result->inputs[i].slot);
    }
    return KILN_OK;
}

kiln_status kn_cuda_lower(kiln_precision precision, kn_program *program) {
    const kn_graph *graph = program->graph;
    kn_cuda_program *result = kn_arena_alloc(&program->arena, 1, sizeof *result);
    if (!result)
        return KILN_ERROR_MEMORY;
    program->backend_data = result;
    result->inputs = kn_arena_alloc(&program->arena, graph->inputs.count, sizeof *result->inputs);
    result->outputs =
        kn_arena_alloc(&program->arena, graph->outputs.count, sizeof *result->outputs);

    kn_cuda_lowering lowering = {program, result, precision};
    kn_arena *scratch = &lowering.scratch;
    lowering.uses = kn_graph_uses(graph, scratch);
    lowering.homes = kn_arena_alloc(scratch, graph->values.count, sizeof *lowering.homes);
    lowering.lowered = kn_arena_alloc(scratch, graph->nodes.count, sizeof *lowering.lowered);
    bool has_room =
        result->inputs && result->outputs && lowering.uses && lowering.homes && lowering.lowered;
    kiln_status status = has_room ? lower_graph(&lowering, graph) : KILN_ERROR_MEMORY;
    kn_arena_free(scratch);
    return status;
}
