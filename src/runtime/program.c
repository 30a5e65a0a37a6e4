#include "runtime/program.h"

#include "base/memory.h"
#include "base/util.h"

kiln_status kn_program_create(const kn_graph *graph, kn_program **program) {
    *program = kn_alloc(1, sizeof **program);
    if (!*program)
        return KILN_ERROR_MEMORY;
    (*program)->graph = kn_graph_retain(graph);
    return KILN_OK;
}

void kn_program_free(void *program) {
    kn_program *self = program;
    kn_arena_free(&self->arena);
    kn_graph_release(self->graph);
    kn_free(self);
}

kiln_status kn_program_add_slot(kn_program *program, kn_slot slot, kn_slot **added) {
    *added = kn_arena_copy(&program->arena, &slot, sizeof slot);
    return *added ? KN_PUSH(&program->arena, &program->slots, *added) : KILN_ERROR_MEMORY;
}

void kn_program_touch(const kn_program *program, kn_slot *slot) {
    if (!slot->touched)
        slot->first_step = program->steps.count;
    slot->last_step = program->steps.count;
    slot->touched = true;
}

kiln_status kn_program_add_step(kn_program *program, kn_step step) {
    size_t scratch_size = (size_t)kn_round_up((int64_t)step.scratch_size, KN_ALIGNMENT);
    program->scratch_size = KN_MAX(program->scratch_size, scratch_size);
    return KN_PUSH(&program->arena, &program->steps, step);
}
