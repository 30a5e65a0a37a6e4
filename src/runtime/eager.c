/* An eager call is a graph of one node, lowered and run at once. So eager and compiled execution
 * share every kernel, and a back end implements only one of them. */
#include "runtime/eager.h"

#include <string.h>

#include "base/memory.h"
#include "runtime/interpreter.h"

struct kn_eager {
    kn_device device;
    kn_interpreter interpreter;
};

kiln_status kn_eager_create(const kn_backend *backend, const kiln_plan_options *options,
                            kn_eager **eager) {
    *eager = kn_alloc(1, sizeof **eager);
    if (!*eager)
        return KILN_ERROR_MEMORY;
    kiln_plan_options own = *options;
    if (own.mode == KILN_MODE_FAST)
        own.mode = KILN_MODE_EAGER;
    kiln_status status = kn_device_open(&(*eager)->device, backend, &own);
    if (status == KILN_OK)
        status = kn_interpreter_open(&(*eager)->interpreter, &(*eager)->device);
    if (status != KILN_OK) {
        kn_eager_free(*eager);
        *eager = NULL;
    }
    return status;
}

void kn_eager_free(kn_eager *eager) {
    if (!eager)
        return;
    kn_interpreter_close(&eager->interpreter);
    kn_device_close(&eager->device);
    kn_free(eager);
}

typedef struct eager_call {
    const char *name;
    const kn_op *op;
    const kn_attrs *attrs;
    const kn_eager_input *inputs;
    int input_count;
    kiln_tensor **outputs;
    kn_arena scratch;
} eager_call;

static kiln_status apply_reference(eager_call *call) {
    kiln_tensor **tensors =
        kn_arena_alloc(&call->scratch, (size_t)call->input_count, sizeof *tensors);
    if (!tensors)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < call->input_count; i++)
        tensors[i] = call->inputs[i].tensor;
    KN_TRY_IN(kn_op_evaluate(call->op, call->attrs, tensors, call->input_count, call->outputs),
              KN_NODE_FORMAT, call->name, call->op->name);
    return KILN_OK;
}

/* `fed` receives the tensors that are not constant, which are the graph's inputs. */
static kiln_status build_graph(eager_call *call, kn_graph *graph, kiln_tensor **fed) {
    kn_value **values = kn_arena_alloc(&call->scratch, (size_t)call->input_count, sizeof *values);
    if (!values)
        return KILN_ERROR_MEMORY;
    char name[16];
    for (int i = 0; i < call->input_count; i++) {
        kiln_tensor *tensor = call->inputs[i].tensor;
        (void)snprintf(name, sizeof name, "%d", i);
        if (tensor && call->inputs[i].is_constant) {
            KN_TRY(kn_graph_add_constant(graph, name, tensor, &values[i]));
        } else if (tensor) {
            *fed++ = tensor;
            KN_TRY(kn_graph_add_input(graph, name, &tensor->type, &values[i]));
        }
    }
    const kn_node *node;
    KN_TRY(kn_graph_append(graph, call->name, call->op, call->attrs, values, call->input_count,
                           &node));
    for (int i = 0; i < node->output_count; i++) {
        (void)snprintf(name, sizeof name, "%d", i);
        KN_TRY(kn_graph_add_output(graph, name, node->outputs[i]));
    }
    return KILN_OK;
}

static kiln_status make_graph(eager_call *call, kn_graph **graph, kiln_tensor ***fed) {
    *fed = kn_arena_alloc(&call->scratch, (size_t)call->input_count, sizeof **fed);
    if (!*fed)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_graph_create(call->name, graph));
    KN_TRY(kn_arena_defer(&call->scratch, kn_graph_release, *graph));
    return build_graph(call, *graph, *fed);
}

static kiln_status apply_tuned(kn_executor *executor, eager_call *call) {
    kn_graph *graph;
    kn_program *program;
    kiln_tensor **fed;
    KN_TRY(make_graph(call, &graph, &fed));
    if (call->op->flops) { /* the rest are not worth two conversions */
        KN_TRY(kn_device_widen(executor->device, graph, &graph));
        KN_TRY(kn_arena_defer(&call->scratch, kn_graph_release, graph));
    }
    KN_TRY(kn_program_create(graph, &program));
    KN_TRY(kn_arena_defer(&call->scratch, kn_program_free, program));
    KN_TRY(kn_device_lower(executor->device, executor->pool, program));
    if (!program->is_lowered)
        return apply_reference(call);
    for (size_t i = 0; i < graph->outputs.count; i++)
        KN_TRY(kn_tensor_new(&graph->outputs.items[i].value->type, &call->outputs[i]));
    return kn_executor_run(executor, program, fed, call->outputs, NULL);
}

static kiln_status apply_control(kn_interpreter *interpreter, eager_call *call) {
    kn_graph *graph;
    kn_schedule *schedule;
    kiln_tensor **fed;
    KN_TRY(make_graph(call, &graph, &fed));
    KN_TRY(kn_schedule_create(interpreter->executor.device, interpreter->executor.pool, graph,
                              &schedule));
    kiln_status status = kn_interpret(interpreter, schedule, fed, call->outputs);
    kn_schedule_release(schedule);
    return status;
}

kiln_status kn_executor_apply(kn_executor *executor, const char *name, const kn_op *op,
                              const kn_attrs *attrs, const kn_eager_input *inputs, int input_count,
                              kiln_tensor **outputs) {
    int output_count = kn_op_output_count(op, attrs);
    memset(outputs, 0, (size_t)output_count * sizeof *outputs);
    bool all_constant = true;
    for (int i = 0; i < input_count; i++)
        all_constant = all_constant && (!inputs[i].tensor || inputs[i].is_constant);
    bool plain = all_constant || op->is_view || executor->device->mode == KILN_MODE_REFERENCE;

    eager_call call = {name, op, attrs, inputs, input_count, outputs};
    kiln_status status = plain ? apply_reference(&call) : apply_tuned(executor, &call);
    kn_arena_free(&call.scratch);
    for (int i = 0; status != KILN_OK && i < output_count; i++) {
        kiln_tensor_release(outputs[i]);
        outputs[i] = NULL;
    }
    return status;
}

kiln_status kn_eager_apply(kn_eager *eager, const char *name, const kn_op *op,
                           const kn_attrs *attrs, const kn_eager_input *inputs, int input_count,
                           kiln_tensor **outputs) {
    if (op->reference)
        return kn_executor_apply(&eager->interpreter.executor, name, op, attrs, inputs, input_count,
                                 outputs);
    memset(outputs, 0, (size_t)kn_op_output_count(op, attrs) * sizeof *outputs);
    eager_call call = {name, op, attrs, inputs, input_count, outputs};
    kiln_status status = apply_control(&eager->interpreter, &call);
    kn_arena_free(&call.scratch);
    return status;
}
