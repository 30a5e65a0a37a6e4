/* A program: one graph at one set of input shapes, lowered by a back end to a list of steps over
 * slots of memory. It never changes once planned, so sessions share it. */
#ifndef KN_RUNTIME_PROGRAM_H
#define KN_RUNTIME_PROGRAM_H

#include "base/pool.h"
#include "graph/graph.h"

typedef enum kn_slot_kind {
    KN_SLOT_ARENA,    /* the planner places it in the session's arena */
    KN_SLOT_INPUT,    /* the caller's tensor */
    KN_SLOT_OUTPUT,   /* the session's output tensor */
    KN_SLOT_CONSTANT, /* memory that lives as long as the program */
} kn_slot_kind;

typedef struct kn_slot {
    kn_slot_kind kind;
    size_t size;
    size_t place; /* the offset in the arena, or the index of the input or output */
    void *constant;
    size_t first_step, last_step; /* of those that touch it */
    bool touched;
} kn_slot;

/* What a step runs in. */
typedef struct kn_frame {
    char *arena;
    kiln_tensor *const *inputs;
    kiln_tensor *const *outputs;
    char *scratch;
    size_t scratch_size; /* of each thread's part */
    kn_pool *pool;
} kn_frame;

typedef struct kn_step {
    const char *name;   /* of the layer */
    const char *kernel; /* for the profile */
    double flops;
    bool is_reference;   /* it runs a plain kernel */
    size_t scratch_size; /* bytes for each thread, undefined when the step starts */
    kiln_status (*run)(const void *state, const kn_frame *frame);
    const void *state;
} kn_step;

typedef struct kn_program {
    kn_arena arena; /* owns the slots and the steps' state */
    kn_graph *graph;
    bool is_lowered; /* false for an eager call whose shapes depend on data, which has no steps */
    KN_VECTOR(kn_slot *) slots;
    KN_VECTOR(kn_step) steps;
    size_t arena_size, scratch_size;
    void *backend_data; /* in the arena, for a back end that runs whole programs */
} kn_program;

/* Retains the graph. */
kiln_status kn_program_create(const kn_graph *graph, kn_program **program);
/* Takes a kn_program; the parameter's type lets it serve as a cleanup. */
void kn_program_free(void *program);

kiln_status kn_program_add_slot(kn_program *program, kn_slot slot, kn_slot **added);
/* Says that the step to be added next reads or writes the slot. */
void kn_program_touch(const kn_program *program, kn_slot *slot);
kiln_status kn_program_add_step(kn_program *program, kn_step step);

/* Places the arena's slots so that no two that are alive at the same step overlap. */
kiln_status kn_program_plan_memory(kn_program *program);

static inline void *kn_frame_address(const kn_frame *frame, const kn_slot *slot) {
    switch (slot->kind) {
    case KN_SLOT_ARENA:
        return frame->arena + slot->place;
    case KN_SLOT_INPUT:
        return frame->inputs[slot->place]->data;
    case KN_SLOT_OUTPUT:
        return frame->outputs[slot->place]->data;
    default:
        return slot->constant;
    }
}

static inline void *kn_frame_scratch(const kn_frame *frame, int thread) {
    return frame->scratch + (size_t)thread * frame->scratch_size;
}

#endif
