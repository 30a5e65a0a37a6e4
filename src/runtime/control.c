/* Running If, While and Call. */
#include <string.h>

#include "base/memory.h"
#include "graph/control.h"
#include "runtime/interpreter.h"

static kiln_status read_condition(const kiln_tensor *condition, bool *holds) {
    KN_TRY(kn_require_condition(&condition->type, NULL));
    *holds = kn_load_int(KILN_BOOL, condition->data, 0);
    return KILN_OK;
}

/* `schedule` is as for kn_routine_schedule. */
static kiln_status run_body(kn_interpreter *self, kn_routine *body, kn_schedule **schedule,
                            kiln_tensor *const *inputs, kiln_tensor **outputs) {
    KN_TRY(kn_routine_schedule(body, self->executor.device, self->executor.pool, inputs, schedule));
    return kn_interpret(self, *schedule, inputs, outputs);
}

/* The rows that the trips have given for one stacked result. */
typedef struct stack {
    kn_type row;
    char *bytes;
    size_t capacity;
} stack;

typedef struct loop {
    kn_interpreter *interpreter;
    kn_routine *body;
    size_t carried, stacked;
    kiln_tensor **operands, **results; /* the body's */
    stack *stacks;
    int64_t trips;
} loop;

static kiln_status push_row(stack *self, int64_t rows, const kiln_tensor *row) {
    KN_REQUIRE(!rows || kn_type_equal(&self->row, &row->type), KILN_ERROR_TYPE,
               "one trip gives %s and another %s, which cannot be stacked",
               kn_type_text(&self->row, NULL).text, kn_type_text(&row->type, NULL).text);
    self->row = row->type;
    size_t size = kn_type_bytes(&row->type), used = (size_t)rows * size;
    if (used + size > self->capacity) {
        char *grown = kn_realloc(self->bytes, 2 * used + size);
        if (!grown)
            return KILN_ERROR_MEMORY;
        self->bytes = grown;
        self->capacity = 2 * used + size;
    }
    if (size)
        memcpy(self->bytes + used, row->data, size);
    return KILN_OK;
}

static kiln_status finish_stack(const loop *self, size_t index, kiln_tensor **output) {
    const stack *rows = &self->stacks[index];
    const kn_type *row =
        self->trips ? &rows->row
                    : &self->body->graph->outputs.items[1 + self->carried + index].value->type;
    kn_type type = {row->dtype, row->rank + 1, {self->trips}};
    for (int axis = 0; axis < row->rank; axis++)
        type.dims[axis + 1] = row->dims[axis] < 0 ? 0 : row->dims[axis];
    KN_TRY(kn_type_check_size(&type));
    return rows->bytes ? kn_tensor_from(&type, rows->bytes, output) : kn_tensor_new(&type, output);
}

static kiln_status run_trip(loop *self, kn_schedule **schedule, bool *goes_on) {
    KN_REQUIRE(!atomic_load(&self->interpreter->is_cancelled), KILN_ERROR_CANCELLED,
               "the run was cancelled");
    kiln_tensor **results = self->results;
    KN_TRY(run_body(self->interpreter, self->body, schedule, self->operands, results));
    KN_TRY(read_condition(results[0], goes_on));
    for (size_t i = 0; i < self->stacked; i++)
        KN_TRY(push_row(&self->stacks[i], self->trips, results[1 + self->carried + i]));
    self->trips++;
    for (size_t i = 0; i < self->carried; i++) {
        kiln_tensor *previous = self->operands[i];
        self->operands[i] = results[1 + i];
        results[1 + i] = previous;
    }
    for (size_t i = 0; i < 1 + self->carried + self->stacked; i++) {
        kiln_tensor_release(results[i]);
        results[i] = NULL;
    }
    return KILN_OK;
}

static kiln_status run_loop(loop *self, kn_schedule **schedule, kiln_tensor *const *inputs,
                            kiln_tensor **outputs) {
    bool goes_on;
    KN_TRY(read_condition(inputs[0], &goes_on));
    for (size_t i = 0; i < self->body->graph->inputs.count; i++)
        self->operands[i] = kiln_tensor_retain(inputs[1 + i]);
    while (goes_on)
        KN_TRY(run_trip(self, schedule, &goes_on));
    for (size_t i = 0; i < self->carried; i++)
        outputs[i] = kiln_tensor_retain(self->operands[i]);
    for (size_t i = 0; i < self->stacked; i++)
        KN_TRY(finish_stack(self, i, &outputs[self->carried + i]));
    return KILN_OK;
}

static kiln_status run_while(kn_interpreter *interpreter, const kn_stage *stage,
                             kn_schedule **schedule, kiln_tensor *const *inputs,
                             kiln_tensor **outputs) {
    const kn_graph *body = stage->bodies[0]->graph;
    size_t carried = (size_t)stage->node->attrs.control.carried;
    loop self = {interpreter, stage->bodies[0], carried, stage->outputs.count - carried};
    kn_table *table;
    KN_TRY(kn_table_take(interpreter, body->inputs.count + body->outputs.count, &table));
    self.operands = table->at;
    self.results = table->at + body->inputs.count;
    self.stacks = self.stacked ? kn_alloc(self.stacked, sizeof *self.stacks) : NULL;
    kiln_status status = self.stacked && !self.stacks ? KILN_ERROR_MEMORY
                                                      : run_loop(&self, schedule, inputs, outputs);
    for (size_t i = 0; self.stacks && i < self.stacked; i++)
        kn_free(self.stacks[i].bytes);
    kn_free(self.stacks);
    kn_table_return(interpreter, table);
    return status;
}

static kiln_status run_control(kn_interpreter *self, const kn_stage *stage, kn_schedule **schedule,
                               kiln_tensor *const *inputs, kiln_tensor **outputs) {
    if (stage->node->op->code == KN_OP_WHILE)
        return run_while(self, stage, schedule, inputs, outputs);
    bool holds = true;
    if (stage->node->op->code == KN_OP_IF)
        KN_TRY(read_condition(*inputs++, &holds));
    return run_body(self, stage->bodies[!holds], schedule, inputs, outputs);
}

kiln_status kn_interpret_control(kn_interpreter *interpreter, const kn_stage *stage,
                                 kiln_tensor *const *inputs, kiln_tensor **outputs) {
    kn_schedule *schedule = NULL;
    kiln_status status = run_control(interpreter, stage, &schedule, inputs, outputs);
    kn_schedule_release(schedule);
    KN_TRY_IN(status, KN_NODE_FORMAT, stage->node->name, stage->node->op->name);
    return KILN_OK;
}
