/* The public functions of netkiln/device.h. */
#include <string.h>

#include "base/json.h"
#include "netkiln/device.h"
#include "runtime/session.h"

_Static_assert(sizeof((kiln_device_array){0}.dims) == sizeof((kn_type){0}.dims),
               "an array must hold any shape");

kiln_status kiln_plan_describe(const kiln_plan *plan, char **json) {
    KN_REQUIRE_ARGUMENT(json);
    *json = NULL;
    KN_REQUIRE_ARGUMENT(plan);
    const kn_backend *backend = plan->device.backend;
    const void *state = plan->device.state;
    json_t *on_cpu = json_array(), *fallbacks = json_array();
    const kn_remark *remark;
    for (size_t i = 0; backend->remark && (remark = backend->remark(state, i)); i++) {
        json_t *entry = json_pack("{so ss}", "node", kn_json_text(remark->node), "op", remark->op);
        if (remark->reason)
            kn_json_set(&entry, "reason", kn_json_text(remark->reason));
        kn_json_append(remark->reason ? &fallbacks : &on_cpu, entry);
    }
    const char *description = backend->describe ? backend->describe(state) : backend->name;
    return kn_json_finish(json_pack("{ss ss so so so}", "device", backend->name, "isa",
                                    kiln_plan_isa(plan), "description", kn_json_text(description),
                                    "cpu_operators", on_cpu, "fallbacks", fallbacks),
                          json);
}

typedef struct request {
    kiln_session *session;
    const kn_device *device;
    const kiln_device_array *inputs;
    kiln_device_array *outputs;
    size_t input_count, output_count;
    void *stream;
    /* Tensors over the arrays, whose data the host must not touch. */
    kiln_tensor **given, **results;
    kn_arena *scratch;
} request;

/* Few enough arrays need no allocation, as a run at a known shape promises. */
enum { FEW = 16 };

static kiln_status read_input(const kiln_device_array *array, kiln_tensor *tensor) {
    KN_TRY(kn_type_make(array->dtype, array->rank, array->dims, &tensor->type));
    size_t size = kn_type_bytes(&tensor->type);
    KN_REQUIRE(!size || (array->data && array->size >= size), KILN_ERROR_ARGUMENT,
               "%s takes %zu bytes, and there are %zu", kn_type_text(&tensor->type, NULL).text,
               size, array->data ? array->size : 0);
    tensor->data = array->data;
    return KILN_OK;
}

/* The results have their types. */
static kiln_status describe_outputs(const request *self) {
    for (size_t i = 0; i < self->output_count; i++) {
        const kn_type *type = &self->results[i]->type;
        kiln_device_array *array = &self->outputs[i];
        *array = (kiln_device_array){array->data, array->size, type->dtype, type->rank};
        memcpy(array->dims, type->dims, (size_t)type->rank * sizeof *type->dims);
    }
    for (size_t i = 0; i < self->output_count; i++)
        KN_TRY_IN(read_input(&self->outputs[i], self->results[i]), "output %zu is too small", i);
    return KILN_OK;
}

static kiln_status copy(const request *self, void *target, const void *source, const kn_type *type,
                        bool to_device) {
    return self->device->backend->copy(self->device->state, target, source, kn_type_bytes(type),
                                       to_device, self->stream);
}

/* For a model whose stages the host must steer. */
static kiln_status run_through_host(const request *self) {
    for (size_t i = 0; i < self->input_count; i++) {
        kn_type type = self->given[i]->type;
        KN_TRY(kn_tensor_new(&type, &self->given[i]));
        kiln_tensor *tensor = self->given[i];
        KN_TRY(kn_tensor_give(self->scratch, tensor));
        KN_TRY_IN(copy(self, tensor->data, self->inputs[i].data, &tensor->type, false), "input %zu",
                  i);
    }
    KN_TRY(kiln_session_run(self->session, self->given, self->input_count));
    for (size_t i = 0; i < self->output_count; i++)
        self->results[i]->type = kiln_session_output(self->session, i)->type;
    KN_TRY(describe_outputs(self));
    for (size_t i = 0; i < self->output_count; i++) {
        const kiln_tensor *result = kiln_session_output(self->session, i);
        KN_TRY_IN(copy(self, self->outputs[i].data, result->data, &result->type, true),
                  "output %zu", i);
    }
    return KILN_OK;
}

static kiln_status enqueue(const request *self) {
    for (size_t i = 0; i < self->input_count; i++)
        KN_TRY_IN(read_input(&self->inputs[i], self->given[i]), "input %zu", i);
    const kn_program *program;
    kn_executor *executor;
    KN_TRY(kn_session_prepare(self->session, self->given, self->input_count, &program, &executor));
    if (!program)
        return run_through_host(self);
    for (size_t i = 0; i < self->output_count; i++)
        self->results[i]->type = program->graph->outputs.items[i].value->type;
    KN_TRY(describe_outputs(self));
    kn_run run = {self->given, self->results, .on_device = true, .stream = self->stream};
    return self->device->backend->run(self->device->state, &executor->session, program, &run);
}

kiln_status kiln_session_enqueue(kiln_session *session, const kiln_device_array *inputs,
                                 size_t input_count, kiln_device_array *outputs,
                                 size_t output_count, void *stream) {
    KN_REQUIRE_ARGUMENT(session);
    KN_REQUIRE((inputs || !input_count) && (outputs || !output_count), KILN_ERROR_ARGUMENT,
               "%s: a list of arrays is NULL", __func__);
    const kn_device *device = kn_session_device(session);
    KN_REQUIRE(device->backend->run, KILN_ERROR_UNSUPPORTED,
               "device memory needs a plan for 'cuda'; on the CPU, call kiln_session_run");
    const kn_graph *graph = kn_session_graph(session);
    size_t count = input_count + output_count;
    KN_REQUIRE(
        input_count == kn_graph_plain_inputs(graph) &&
            output_count == kn_graph_plain_outputs(graph),
        KILN_ERROR_ARGUMENT, "the model's inputs and outputs number %zu and %zu, not %zu and %zu",
        kn_graph_plain_inputs(graph), kn_graph_plain_outputs(graph), input_count, output_count);

    kn_arena scratch = {0};
    kiln_tensor few[FEW] = {0}, *few_pointers[FEW];
    kiln_tensor *tensors = count <= FEW ? few : kn_arena_alloc(&scratch, count, sizeof *tensors);
    kiln_tensor **pointers =
        count <= FEW ? few_pointers : kn_arena_alloc(&scratch, count, sizeof *pointers);
    kiln_status status = KILN_ERROR_MEMORY;
    if (tensors && pointers) {
        for (size_t i = 0; i < input_count; i++)
            pointers[i] = &tensors[i];
        for (size_t i = 0; i < output_count; i++)
            pointers[input_count + i] = &tensors[input_count + i];
        status = enqueue(&(request){session, device, inputs, outputs, input_count, output_count,
                                    stream, pointers, pointers + input_count, &scratch});
    }
    kn_arena_free(&scratch);
    return status;
}
