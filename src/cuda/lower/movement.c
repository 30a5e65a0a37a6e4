/* Operators that are only another view of their input, and concatenation. */
#include "cuda/lower/source.h"
#include "ops/strides.h"

/* `value` under another shape, copied only if its strides do not allow that. */
static kiln_status read_reshaped(kn_cuda_lowering *lowering, const kn_value *value,
                                 const kn_type *shape, kn_view *result) {
    kn_view view = kn_cuda_home_of(lowering, value)->view;
    if (view.slot && kn_view_reshape(&view, shape, result))
        return KILN_OK;
    kn_order plain = kn_plain_order(value->type.rank);
    kiln_dtype stored = kn_cuda_storage(lowering, value, kn_cuda_is_narrow(lowering, value));
    KN_TRY(kn_cuda_read_as(lowering, value, &plain, stored, &view));
    (void)kn_view_reshape(&view, shape, result);
    return KILN_OK;
}

kiln_status kn_cuda_lower_reshape(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_type *shape = &node->outputs[0]->type;
    kn_view view;
    if (shape->dtype != node->inputs[0]->type.dtype)
        return KILN_OK;
    KN_TRY(kn_type_equal(shape, &node->inputs[0]->type)
               ? kn_cuda_read(lowering, node->inputs[0], &view)
               : read_reshaped(lowering, node->inputs[0], shape, &view));
    kn_cuda_home_of(lowering, node->outputs[0])->view = view;
    kn_cuda_claim(lowering, node);
    return KILN_OK;
}

kiln_status kn_cuda_lower_strides(kn_cuda_lowering *lowering, const kn_node *node) {
    if (node->op->code == KN_OP_SLICE && !kn_cuda_has_known_parameters(node))
        return KILN_OK;
    kn_call call;
    kn_view input;
    kn_view *results =
        kn_arena_alloc(&lowering->scratch, (size_t)node->output_count, sizeof *results);
    if (!results)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(kn_cuda_read(lowering, node->inputs[0], &input));
    KN_TRY(kn_restride(&call, &input, results));
    for (int i = 0; i < node->output_count; i++)
        kn_cuda_home_of(lowering, node->outputs[i])->view = results[i];
    kn_cuda_claim(lowering, node);
    return KILN_OK;
}

kiln_status kn_cuda_lower_depth_to_space(kn_cuda_lowering *lowering, const kn_node *node) {
    kn_view from, to;
    KN_TRY(kn_cuda_read(lowering, node->inputs[0], &from));
    kn_order order = kn_order_of(&from);
    KN_TRY(kn_cuda_write(lowering, node->outputs[0], &order, from.type.dtype, &to));
    kn_align_blocks(&node->attrs, &from, &to);
    kn_cuda_claim(lowering, node);

    kn_source source;
    order = kn_order_of(&to);
    kn_source_begin(&source, lowering, &to.type, &order, 0);
    int moved = kn_source_load(&source, &from, source.own);
    kn_source_store(&source, kn_source_pointer(&source, &to, true), &to, source.own, moved);
    return kn_source_launch(&source, node, node->name, "copy");
}

/* Whether every input can be written in place, at an address that tensor cores accept. */
static bool can_reserve(const kn_cuda_lowering *lowering, const kn_node *node) {
    if (node->op->code != KN_OP_CONCAT || !kn_node_is_live(node, lowering->uses) ||
        kn_cuda_axis(node, node->attrs.axis) != 1 || kn_type_count(&node->outputs[0]->type) == 0)
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (!kn_cuda_home_of(lowering, node->inputs[i])->is_image ||
            node->inputs[i]->type.dims[1] % 8 != 0)
            return false;
    return true;
}

static void find_images(kn_cuda_lowering *lowering, const kn_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        const kn_value *result = node->outputs[0], *first = kn_node_input(node, 0);
        kn_op_code code = node->op->code;
        bool keeps = first && kn_cuda_home_of(lowering, first)->is_image &&
                     first->type.rank == result->type.rank && code != KN_OP_TRANSPOSE &&
                     !node->op->is_view;
        kn_cuda_home_of(lowering, result)->is_image =
            result->type.dtype == KILN_FLOAT32 &&
            (code == KN_OP_CONV || code == KN_OP_CONV_TRANSPOSE || keeps);
    }
}

/* Backwards, so that a concatenation inside another takes its room from that one. */
kiln_status kn_cuda_reserve_concatenations(kn_cuda_lowering *lowering) {
    const kn_graph *graph = lowering->program->graph;
    find_images(lowering, graph);
    for (size_t id = graph->nodes.count; id-- > 0;) {
        const kn_node *node = graph->nodes.items[id];
        if (!can_reserve(lowering, node))
            continue;
        const kn_value *result = node->outputs[0];
        kn_view *whole = &kn_cuda_home_of(lowering, result)->reserved;
        if (!whole->slot) {
            kn_order order = kn_channels_last_order(result->type.rank);
            *whole = kn_packed_view(&result->type, kn_cuda_layer_storage(lowering), &order);
            KN_TRY(kn_cuda_allocate(lowering, whole));
        }
        int64_t first = 0;
        for (int i = 0; i < node->input_count; first += node->inputs[i++]->type.dims[1])
            if (kn_sole_reader(node->inputs[i], lowering->uses))
                kn_cuda_home_of(lowering, node->inputs[i])->reserved =
                    kn_view_part(whole, 1, first, node->inputs[i]->type.dims[1]);
    }
    return KILN_OK;
}

kiln_status kn_cuda_lower_concat(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_value *result = node->outputs[0], *largest = node->inputs[0];
    int axis = kn_cuda_axis(node, node->attrs.axis);
    bool is_narrow = true;
    for (int i = 0; i < node->input_count; i++) {
        is_narrow = is_narrow && kn_cuda_is_narrow(lowering, node->inputs[i]);
        if (node->inputs[i]->type.dims[axis] > largest->type.dims[axis])
            largest = node->inputs[i];
    }
    kn_order order = lowering->uses[result->id].is_output ? kn_plain_order(result->type.rank)
                                                          : kn_cuda_order(lowering, largest);
    kn_view whole;
    KN_TRY(kn_cuda_write(lowering, result, &order, kn_cuda_storage(lowering, result, is_narrow),
                         &whole));
    int64_t first = 0;
    for (int i = 0; i < node->input_count; first += node->inputs[i++]->type.dims[axis]) {
        const kn_value *input = node->inputs[i];
        kn_view part = kn_view_part(&whole, axis, first, input->type.dims[axis]);
        if (kn_cuda_home_of(lowering, input)->view.slot != whole.slot)
            KN_TRY(kn_cuda_store_value(lowering, input, &part));
    }
    kn_cuda_claim(lowering, node);
    return KILN_OK;
}
