/* Building the graph of a program, or only its outline. */
#include "formats/paddle/paddle.h"
#include "formats/paddle/step.h"
#include "graph/rewrite.h"

typedef struct reader {
    kn_file *file;
    kn_arena arena;
    kn_paddle_program program;
    kn_graph *graph;
    kn_map values, reads; /* as in kn_paddle_step */
    kn_map weights;       /* variable to the kn_value that the file gives it */
    kn_map used_weights;  /* the same, for those whose stored value has been read */
} reader;

static kiln_status list_unsupported(const kn_paddle_program *program, kn_arena *arena,
                                    kn_unsupported *list) {
    for (size_t i = 0; i < program->ops.count; i++) {
        const kn_paddle_op *op = &program->ops.items[i];
        if (!kn_paddle_find_operator(op->type, program->is_json))
            KN_TRY(kn_unsupported_add(list, arena, op->name, "%s", op->type));
    }
    return KILN_OK;
}

/* Paddle does not say which dynamic dimensions go together, so each gets a name of its own. */
static kiln_status name_dimensions(const kn_paddle_program *program, size_t index,
                                   kn_symbols *symbols, kn_arena *arena, kn_type *type) {
    static const char *const usual[] = {"N", "C", "H", "W"};
    const kn_declared *input = &program->inputs.items[index].declared;
    *type = input->type;
    for (int axis = 0; axis < type->rank; axis++) {
        if (type->dims[axis] >= 0)
            continue;
        const char *name = index == 0 && (axis == 0 || type->rank == 4)
                               ? usual[axis]
                               : kn_arena_printf(arena, "%s_%d", input->name, axis);
        KN_TRY(name ? kn_symbols_intern(symbols, arena, name, &type->dims[axis])
                    : KILN_ERROR_MEMORY);
    }
    return KILN_OK;
}

static kiln_status add_inputs(reader *self) {
    kn_graph *graph = self->graph;
    for (size_t i = 0; i < self->program.inputs.count; i++) {
        const char *name = self->program.inputs.items[i].declared.name;
        kn_type type;
        kn_value *value;
        KN_TRY(name_dimensions(&self->program, i, &graph->symbols, &graph->arena, &type));
        KN_REQUIRE(type.rank != KN_RANK_UNKNOWN, KILN_ERROR_UNSUPPORTED,
                   "input '%s' must be a tensor of at most %d dimensions", name, KN_MAX_RANK);
        KN_TRY(kn_read_input(self->file, graph, name, &type, &value));
        KN_TRY(kn_map_put(&self->values, &self->arena, name, value));
    }
    return KILN_OK;
}

static kiln_status add_parameters(reader *self) {
    kiln_tensor **tensors;
    KN_TRY(kn_paddle_load_parameters(self->file, &self->program, &self->arena, &tensors));
    for (size_t i = 0; i < self->program.parameters.count; i++) {
        const char *name = self->program.parameters.items[i].name;
        kn_value *value;
        KN_TRY(kn_graph_add_constant(self->graph, name, tensors[i], &value));
        KN_TRY(kn_map_put(&self->weights, &self->arena, name, value));
        KN_TRY(kn_map_put(&self->values, &self->arena, name, value));
    }
    return KILN_OK;
}

static kiln_status count_read(reader *self, const char *variable) {
    size_t *count = kn_map_get(&self->reads, variable);
    if (!count)
        count = kn_arena_alloc(&self->arena, 1, sizeof *count);
    if (!count)
        return KILN_ERROR_MEMORY;
    ++*count;
    return kn_map_put(&self->reads, &self->arena, variable, count);
}

static kiln_status count_reads(reader *self) {
    const kn_paddle_program *program = &self->program;
    for (size_t i = 0; i < program->ops.count; i++) {
        const kn_paddle_slots *operands = &program->ops.items[i].operands;
        for (size_t k = 0; k < operands->count; k++)
            for (size_t n = 0; n < operands->items[k].variables.count; n++)
                KN_TRY(count_read(self, operands->items[k].variables.items[n]));
    }
    for (size_t i = 0; i < program->outputs.count; i++)
        KN_TRY(count_read(self, program->outputs.items[i].variable));
    return KILN_OK;
}

static kiln_status note_used_weights(reader *self, const kn_paddle_slots *operands) {
    for (size_t k = 0; k < operands->count; k++)
        for (size_t n = 0; n < operands->items[k].variables.count; n++) {
            const char *name = operands->items[k].variables.items[n];
            kn_value *stored = kn_map_get(&self->weights, name);
            if (stored && stored == kn_map_get(&self->values, name))
                KN_TRY(kn_map_put(&self->used_weights, &self->arena, name, stored));
        }
    return KILN_OK;
}

/* Paddle's next run would start from the changed weight. */
static kiln_status check_weights_stay(const reader *self) {
    for (size_t i = 0; i < self->program.parameters.count; i++) {
        const char *name = self->program.parameters.items[i].name;
        const kn_value *used = kn_map_get(&self->used_weights, name);
        KN_REQUIRE(!used || used == kn_map_get(&self->values, name), KILN_ERROR_UNSUPPORTED,
                   "each run changes the weight '%s' for the next, which netkiln does not support "
                   "for Paddle; make it an input and an output of the model",
                   name);
    }
    return KILN_OK;
}

static kiln_status add_op(reader *self, const kn_paddle_op *op) {
    kn_builder builder = {self->graph, op->name};
    kn_paddle_step step = {&builder,
                           &self->arena,
                           &self->program,
                           &self->values,
                           &self->reads,
                           op,
                           kn_paddle_find_operator(op->type, self->program.is_json)};
    KN_TRY(note_used_weights(self, &op->operands));
    if (step.row->op)
        step.attrs = step.row->op->defaults;
    kn_paddle_set_result(&step, 0, 0, step.row->convert(&step));
    return builder.status;
}

static kiln_status add_outputs(reader *self) {
    for (size_t i = 0; i < self->program.outputs.count; i++) {
        const kn_paddle_port *port = &self->program.outputs.items[i];
        const char *name = port->declared.name;
        kn_value *value = kn_map_get(&self->values, port->variable);
        KN_REQUIRE(value, KILN_ERROR_UNSUPPORTED,
                   "output '%s' is not defined, or is a result that netkiln does not compute",
                   name);
        if (kn_map_get(&self->graph->output_names, name)) /* one variable, fetched twice */
            name = kn_arena_printf(&self->arena, "%s_%zu", name, i);
        KN_TRY(name ? kn_graph_add_output(self->graph, name, value) : KILN_ERROR_MEMORY);
    }
    return KILN_OK;
}

static kiln_status build(reader *self, kn_graph **graph) {
    kn_unsupported unsupported = {0};
    KN_TRY(kn_paddle_parse(self->file, &self->arena, &self->program));
    KN_REQUIRE(self->program.outputs.count, KILN_ERROR_FORMAT,
               "the program has no outputs; save it for inference, with paddle.jit.save or "
               "paddle.static.save_inference_model");
    KN_TRY(list_unsupported(&self->program, &self->arena, &unsupported));
    KN_TRY(kn_unsupported_check(&unsupported));
    KN_TRY(kn_graph_create("paddle", &self->graph));
    KN_TRY(add_parameters(self));
    KN_TRY(add_inputs(self));
    KN_TRY(count_reads(self));
    for (size_t i = 0; i < self->program.ops.count; i++)
        KN_TRY(add_op(self, &self->program.ops.items[i]));
    KN_TRY(check_weights_stay(self));
    KN_TRY(add_outputs(self));
    /* This drops the nodes that a converter built and then replaced. */
    return kn_rewrite(self->graph, &(kn_rewrite_options){0}, graph);
}

kiln_status kn_paddle_read(kn_file *file, kn_graph **graph) {
    reader self = {file};
    kiln_status status = build(&self, graph);
    kn_graph_release(self.graph);
    kn_arena_free(&self.arena);
    return status;
}

kiln_status kn_paddle_outline(kn_file *file, kn_arena *arena, kn_outline *outline) {
    kn_paddle_program program;
    KN_TRY(kn_paddle_parse(file, arena, &program));
    outline->node_count = program.ops.count;
    for (size_t i = 0; i < program.inputs.count; i++) {
        kn_declared input = program.inputs.items[i].declared;
        KN_TRY(name_dimensions(&program, i, &outline->symbols, arena, &input.type));
        KN_TRY(KN_PUSH(arena, &outline->inputs, input));
    }
    for (size_t i = 0; i < program.outputs.count; i++)
        KN_TRY(KN_PUSH(arena, &outline->outputs, program.outputs.items[i].declared));
    for (size_t i = 0; i < program.parameters.count; i++)
        KN_TRY(KN_PUSH(arena, &outline->tensors, program.parameters.items[i]));
    return list_unsupported(&program, arena, &outline->unsupported);
}
