/* A step that runs an operator's plain kernel, for what has no tuned one. */
#include <string.h>

#include "base/subnormals.h"
#include "cpu/lowering.h"

typedef struct reference_step {
    kn_call call;    /* its operands are one array: the inputs, then the outputs */
    kn_slot **slots; /* for each operand; NULL for a constant or one that is left out */
    size_t count;
} reference_step;

static kiln_status run_reference(const void *state, const kn_frame *frame) {
    const reference_step *self = state;
    kn_operand *operands = kn_frame_scratch(frame, 0);
    memcpy(operands, self->call.inputs, self->count * sizeof *operands);
    for (size_t i = 0; i < self->count; i++)
        if (self->slots[i])
            operands[i].data = kn_frame_address(frame, self->slots[i]);
    kn_call call = self->call;
    call.inputs = operands;
    call.outputs = operands + call.input_count;

    uint64_t mode = kn_flush_subnormals();
    kiln_status status = kn_call_reference(&call);
    kn_float_mode_set(mode);
    return status;
}

kiln_status kn_lower_reference(kn_lowering *lowering, const kn_node *node) {
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    reference_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    kn_slot **slots = kn_lowering_alloc(lowering, count, sizeof *slots);
    if (!self || !slots)
        return KILN_ERROR_MEMORY;
    *self = (reference_step){.slots = slots, .count = count};
    KN_TRY(kn_node_call(node, &lowering->program->arena, &self->call));
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->constant)
            KN_TRY(kn_read_plain(lowering, node->inputs[i], &slots[i]));
    for (int i = 0; i < node->output_count; i++)
        KN_TRY(kn_write_plain(lowering, node->outputs[i], &slots[node->input_count + i]));
    for (size_t i = 0; i < count; i++)
        if (slots[i])
            kn_program_touch(lowering->program, slots[i]);
    kn_claim(lowering, node);
    kn_step step = {
        .name = node->name,
        .kernel = node->op->name,
        .flops = kn_node_flops(node),
        .is_reference = true,
        .scratch_size = count * sizeof(kn_operand),
        .run = run_reference,
        .state = self,
    };
    return kn_program_add_step(lowering->program, step);
}
