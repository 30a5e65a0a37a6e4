#include "runtime/interpreter.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "runtime/eager.h"

kiln_status kn_interpreter_open(kn_interpreter *interpreter, kn_device *device) {
    *interpreter = (kn_interpreter){0};
    return kn_executor_open(&interpreter->executor, device);
}

void kn_interpreter_close(kn_interpreter *interpreter) {
    while (interpreter->tables) {
        kn_table *table = interpreter->tables;
        interpreter->tables = table->next;
        kn_free(table);
    }
    kn_spares_free(&interpreter->spares);
    kn_executor_close(&interpreter->executor);
}

kiln_status kn_table_take(kn_interpreter *interpreter, size_t count, kn_table **table) {
    *table = interpreter->tables;
    if (*table)
        interpreter->tables = (*table)->next;
    if (!*table || (*table)->capacity < count) {
        kn_free(*table);
        *table = kn_alloc(1, sizeof **table + count * sizeof(kiln_tensor *));
        if (!*table)
            return KILN_ERROR_MEMORY;
        (*table)->capacity = count;
    }
    (*table)->count = count;
    return KILN_OK;
}

static void let_go(kiln_tensor **tensor) {
    kiln_tensor_release(*tensor);
    *tensor = NULL;
}

void kn_table_return(kn_interpreter *interpreter, kn_table *table) {
    for (size_t i = 0; i < table->count; i++)
        let_go(&table->at[i]);
    table->next = interpreter->tables;
    interpreter->tables = table;
}

kiln_status kn_interpret_program(kn_interpreter *interpreter, const kn_program *program,
                                 kiln_tensor *const *inputs, kiln_tensor *const *outputs) {
    kn_watcher *watcher = interpreter->watcher;
    double *seconds = watcher ? kn_alloc(program->steps.count, sizeof *seconds) : NULL;
    if (watcher && !seconds)
        return KILN_ERROR_MEMORY;
    kiln_status status = kn_executor_run(&interpreter->executor, program, inputs, outputs, seconds);
    for (size_t i = 0; watcher && status == KILN_OK && i < program->steps.count; i++)
        status = watcher->note(watcher, &program->steps.items[i], seconds[i]);
    kn_free(seconds);
    return status;
}

static kiln_status run_program(kn_interpreter *self, const kn_program *program,
                               kiln_tensor *const *inputs, kiln_tensor **outputs) {
    const kn_graph *graph = program->graph;
    for (size_t i = 0; i < graph->outputs.count; i++)
        KN_TRY(kn_spares_take(&self->spares, &graph->outputs.items[i].value->type, &outputs[i]));
    return kn_interpret_program(self, program, inputs, outputs);
}

static kiln_status run_operator(kn_interpreter *self, const kn_node *node,
                                kiln_tensor *const *inputs, kiln_tensor **outputs) {
    kn_eager_input *operands = kn_alloc((size_t)node->input_count, sizeof *operands);
    if (!operands)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        operands[i] = (kn_eager_input){inputs[i], node->inputs[i] && node->inputs[i]->constant};
    double start = self->watcher ? kn_clock_seconds() : 0;
    kiln_status status = kn_executor_apply(&self->executor, node->name, node->op, &node->attrs,
                                           operands, node->input_count, outputs);
    kn_free(operands);
    if (status != KILN_OK || !self->watcher)
        return status;
    kn_step step = {node->name, "shape depends on data"};
    return self->watcher->note(self->watcher, &step, kn_clock_seconds() - start);
}

/* `values` is by id. `operands` is room for the stage's inputs and outputs. */
static kiln_status run_stage(kn_interpreter *self, const kn_stage *stage, kiln_tensor **values,
                             kiln_tensor **operands) {
    kiln_tensor **results = operands + stage->inputs.count;
    for (size_t i = 0; i < stage->inputs.count; i++)
        operands[i] = stage->inputs.items[i] ? values[stage->inputs.items[i]->id] : NULL;
    kiln_status status = stage->program     ? run_program(self, stage->program, operands, results)
                         : stage->bodies[0] ? kn_interpret_control(self, stage, operands, results)
                                            : run_operator(self, stage->node, operands, results);
    for (size_t i = 0; i < stage->outputs.count; i++)
        values[stage->outputs.items[i]->id] = results[i];
    memset(operands, 0, (stage->inputs.count + stage->outputs.count) * sizeof *operands);
    for (size_t i = 0; i < stage->spent.count; i++)
        let_go(&values[stage->spent.items[i]->id]);
    return status;
}

kiln_status kn_interpret(kn_interpreter *interpreter, const kn_schedule *schedule,
                         kiln_tensor *const *inputs, kiln_tensor **outputs) {
    if (schedule->whole)
        return run_program(interpreter, schedule->whole, inputs, outputs);
    const kn_graph *graph = schedule->graph;
    kn_table *table;
    KN_TRY(kn_table_take(interpreter, graph->values.count + schedule->widest_stage, &table));
    kiln_tensor **values = table->at;
    for (size_t i = 0; i < schedule->constants.count; i++)
        values[schedule->constants.items[i].id] =
            kiln_tensor_retain(schedule->constants.items[i].tensor);
    for (size_t i = 0; i < graph->inputs.count; i++)
        values[graph->inputs.items[i]->id] = kiln_tensor_retain(inputs[i]);
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < schedule->stages.count; i++)
        status = run_stage(interpreter, &schedule->stages.items[i], values,
                           values + graph->values.count);
    for (size_t i = 0; status == KILN_OK && i < graph->outputs.count; i++)
        outputs[i] = kiln_tensor_retain(values[graph->outputs.items[i].value->id]);
    kn_table_return(interpreter, table);
    return status;
}
