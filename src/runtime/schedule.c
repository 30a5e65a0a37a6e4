/* Cutting a graph into stages.
 *
 * Nodes are sorted into phases, each as early as its inputs allow. An even phase holds nodes that
 * the back end can lower, and becomes one program; an odd one holds the others. */
#include "runtime/schedule.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/util.h"
#include "graph/control.h"

typedef struct placed_node {
    const kn_node *node;
    size_t phase;
} placed_node;

typedef struct cutter {
    kn_schedule *schedule;
    kn_device *device;
    kn_pool *pool;
    kn_arena scratch;
    const kn_uses *uses;
    KN_VECTOR(placed_node) nodes;
    size_t *made_in, *last_read_in; /* phases, by value id */
    kn_value **map;
} cutter;

static bool is_compiled(const kn_device *device) {
    return device->mode == KILN_MODE_FAST || device->mode == KILN_MODE_EXACT;
}

static bool can_be_lowered(const kn_node *node) {
    bool can = !kn_node_body_count(node);
    for (int i = 0; i < node->input_count; i++)
        can = can && (!node->inputs[i] || kn_type_is_static(&node->inputs[i]->type));
    for (int i = 0; i < node->output_count; i++)
        can = can && kn_type_is_static(&node->outputs[i]->type);
    return can;
}

static kiln_status lower(cutter *self, const kn_graph *graph, kn_program **program) {
    KN_TRY(kn_program_create(graph, program));
    KN_TRY(kn_arena_defer(&self->schedule->arena, kn_program_free, *program));
    return kn_device_lower(self->device, self->pool, *program);
}

static int by_phase(const void *left, const void *right) {
    const placed_node *a = left, *b = right;
    if (a->phase != b->phase)
        return a->phase < b->phase ? -1 : 1;
    return a->node->id < b->node->id ? -1 : 1;
}

static kiln_status place(cutter *self, const kn_node *node) {
    size_t phase = 0, parity = !is_compiled(self->device) || !can_be_lowered(node);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            phase = KN_MAX(phase, self->made_in[node->inputs[i]->id]);
    phase += phase % 2 != parity;
    for (int i = 0; i < node->input_count; i++) {
        size_t *last = node->inputs[i] ? &self->last_read_in[node->inputs[i]->id] : &phase;
        *last = KN_MAX(*last, phase);
    }
    for (int i = 0; i < node->output_count; i++)
        self->made_in[node->outputs[i]->id] = phase;
    return KN_PUSH(&self->scratch, &self->nodes, (placed_node){node, phase});
}

static kiln_status add_to_part(cutter *self, const placed_node *placed, kn_part *part) {
    kn_arena *arena = &self->schedule->arena;
    const kn_node *node = placed->node;
    for (int i = 0; i < node->input_count; i++) {
        kn_value *input = node->inputs[i];
        if (!input || input->constant || self->map[input->id])
            continue;
        KN_TRY(KN_PUSH(arena, &part->inputs, input));
        self->map[input->id] = input;
    }
    for (int i = 0; i < node->output_count; i++) {
        kn_value *output = node->outputs[i];
        self->map[output->id] = output;
        if (self->uses[output->id].is_output || self->last_read_in[output->id] > placed->phase)
            KN_TRY(KN_PUSH(arena, &part->outputs, output));
    }
    return KN_PUSH(&self->scratch, &part->nodes, node);
}

static kiln_status make_program_stage(cutter *self, size_t *next, kn_stage *stage) {
    const kn_graph *source = self->schedule->graph;
    size_t phase = self->nodes.items[*next].phase;
    kn_part part = {0};
    for (; *next < self->nodes.count && self->nodes.items[*next].phase == phase; ++*next)
        KN_TRY(add_to_part(self, &self->nodes.items[*next], &part));
    kn_unmap_part(&part, self->map);
    kn_graph *graph;
    KN_TRY(kn_graph_extract(source, source->name, &part, self->map, &graph));
    KN_TRY(kn_arena_defer(&self->scratch, kn_graph_release, graph));
    stage->inputs = part.inputs;
    stage->outputs = part.outputs;
    return lower(self, graph, &stage->program);
}

static kiln_status make_node_stage(cutter *self, const kn_node *node, kn_stage *stage) {
    kn_arena *arena = &self->schedule->arena;
    stage->node = node;
    stage->inputs = (kn_values){node->inputs, (size_t)node->input_count};
    stage->outputs = (kn_values){node->outputs, (size_t)node->output_count};
    for (int i = 0; i < kn_node_body_count(node); i++) {
        stage->bodies[i] = kn_arena_alloc(arena, 1, sizeof *stage->bodies[i]);
        if (!stage->bodies[i])
            return KILN_ERROR_MEMORY;
        kn_routine_open(stage->bodies[i], kn_node_body(node, i));
        KN_TRY(kn_arena_defer(arena, kn_routine_close, stage->bodies[i]));
    }
    return KILN_OK;
}

/* A body's programs take their operands as inputs, which must be aligned. An operator reads its
 * constants where they lie. */
static kiln_status hold_constant(cutter *self, kn_value *value, bool aligned) {
    kn_schedule *schedule = self->schedule;
    if (!value || !value->constant || self->map[value->id])
        return KILN_OK;
    kiln_tensor *tensor = value->constant;
    if (aligned && self->device->mode != KILN_MODE_REFERENCE) {
        KN_TRY(kn_tensor_aligned(value->constant, &tensor));
        KN_TRY(kn_tensor_give(&schedule->arena, tensor));
    }
    self->map[value->id] = value;
    return KN_PUSH(&schedule->arena, &schedule->constants,
                   (struct kn_held_constant){value->id, tensor});
}

static kiln_status hold_constants(cutter *self) {
    const kn_schedule *schedule = self->schedule;
    for (size_t i = 0; i < schedule->graph->outputs.count; i++)
        KN_TRY(hold_constant(self, schedule->graph->outputs.items[i].value, true));
    for (size_t i = 0; i < schedule->stages.count; i++) {
        const kn_stage *stage = &schedule->stages.items[i];
        for (size_t j = 0; stage->bodies[0] && j < stage->inputs.count; j++)
            KN_TRY(hold_constant(self, stage->inputs.items[j], true));
    }
    for (size_t i = 0; i < schedule->stages.count; i++) {
        const kn_stage *stage = &schedule->stages.items[i];
        for (size_t j = 0; j < stage->inputs.count; j++)
            KN_TRY(hold_constant(self, stage->inputs.items[j], false));
    }
    return KILN_OK;
}

/* Going backwards, the first stage to mention a value is the last to need it. */
static kiln_status list_spent(cutter *self) {
    kn_schedule *schedule = self->schedule;
    for (size_t i = schedule->stages.count; i-- > 0;) {
        kn_stage *stage = &schedule->stages.items[i];
        size_t width = stage->inputs.count + stage->outputs.count;
        schedule->widest_stage = KN_MAX(schedule->widest_stage, width);
        for (size_t j = 0; j < width; j++) {
            kn_value *value = j < stage->inputs.count
                                  ? stage->inputs.items[j]
                                  : stage->outputs.items[j - stage->inputs.count];
            if (!value || self->map[value->id] || self->uses[value->id].is_output)
                continue;
            self->map[value->id] = value;
            KN_TRY(KN_PUSH(&schedule->arena, &stage->spent, value));
        }
    }
    return KILN_OK;
}

static kiln_status cut(cutter *self, const kn_graph *graph) {
    kn_arena *scratch = &self->scratch;
    self->uses = kn_graph_uses(graph, scratch);
    self->made_in = kn_arena_alloc(scratch, graph->values.count, sizeof *self->made_in);
    self->last_read_in = kn_arena_alloc(scratch, graph->values.count, sizeof *self->last_read_in);
    self->map = kn_arena_alloc(scratch, graph->values.count, sizeof *self->map);
    if (!self->uses || !self->made_in || !self->last_read_in || !self->map)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (kn_node_is_live(graph->nodes.items[i], self->uses))
            KN_TRY(place(self, graph->nodes.items[i]));
    if (self->nodes.count)
        qsort(self->nodes.items, self->nodes.count, sizeof *self->nodes.items, by_phase);
    for (size_t next = 0; next < self->nodes.count;) {
        kn_stage stage = {0};
        if (self->nodes.items[next].phase % 2)
            KN_TRY(make_node_stage(self, self->nodes.items[next++].node, &stage));
        else
            KN_TRY(make_program_stage(self, &next, &stage));
        KN_TRY(KN_PUSH(&self->schedule->arena, &self->schedule->stages, stage));
    }
    KN_TRY(hold_constants(self));
    return list_spent(self);
}

static bool is_one_program(const kn_device *device, const kn_graph *graph) {
    bool is = is_compiled(device) && graph->nodes.count > 0;
    for (size_t i = 0; is && i < graph->nodes.count; i++)
        is = can_be_lowered(graph->nodes.items[i]);
    return is;
}

kiln_status kn_schedule_create(kn_device *device, kn_pool *pool, const kn_graph *graph,
                               kn_schedule **schedule) {
    *schedule = kn_alloc(1, sizeof **schedule);
    if (!*schedule)
        return KILN_ERROR_MEMORY;
    atomic_init(&(*schedule)->references, 1);
    (*schedule)->graph = kn_graph_retain(graph);
    cutter self = {*schedule, device, pool};
    kiln_status status = is_one_program(device, graph) ? lower(&self, graph, &(*schedule)->whole)
                                                       : cut(&self, graph);
    kn_arena_free(&self.scratch);
    if (status != KILN_OK) {
        kn_schedule_release(*schedule);
        *schedule = NULL;
    }
    return status;
}

void kn_schedule_release(kn_schedule *schedule) {
    if (!schedule || atomic_fetch_sub(&schedule->references, 1) > 1)
        return;
    kn_arena_free(&schedule->arena);
    kn_graph_release(schedule->graph);
    kn_free(schedule);
}
