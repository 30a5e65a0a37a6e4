/* Usage: check_gpu PRECISION MODE SOURCE...
 *
 * Runs each source on the GPU beside the CPU, and prints a line of JSON for each. A file is held to
 * the reference kernels, and "zoo:NAME" or "zoo:NAME@N,3,H,W" to the CPU's fast mode. MODE is
 * "fast", "tuned", "eager" or "profile", which waits for each step and so names one that faults. It
 * stops after an error of the device, which may have spoilt the context. */
#include <math.h>
#include <string.h>

#include <jansson.h>

#include "base/util.h"
#include "caller.h"
#include "tensor/compare.h"

#define MOST_PORTS 128

/* Each has other inputs. A fresh shape must not disturb an earlier one's graph, or its memory. */
static const struct trial {
    const char *name;
    int64_t batch;
    bool on_device;
} trials[] = {
    {"first run", 2},
    {"capture", 2},
    {"replay", 2},
    {"batch of 1", 1},
    {"device memory", 2, true},
    {"larger batch", 3},
    {"replay after growth", 2},
};

typedef struct check {
    kiln_plan_options options;
    bool profiles;
    CUstream stream;
    /* The source at hand. */
    kn_arena arena;
    kiln_model *model;
    kiln_plan *plans[2];
    kiln_session *gpu, *cpu;
    double worst;
} check;

static kiln_status open_source(check *self, const char *source) {
    bool is_zoo = strncmp(source, "zoo:", 4) == 0;
    const char *shape = is_zoo ? strchr(source, '@') : NULL;
    const char *name = shape ? kn_arena_strndup(&self->arena, source, shape - source) : source;
    const char *shapes[] = {shape ? shape + 1 : NULL, NULL};
    KN_TRY(kiln_model_open(name, KILN_OPTIONS(kiln_open_options, .shapes = shapes), &self->model));
    KN_REQUIRE(kiln_model_input_count(self->model) <= MOST_PORTS &&
                   kiln_model_output_count(self->model) <= MOST_PORTS,
               KILN_ERROR_UNSUPPORTED, "it has too many inputs or outputs for this check");
    KN_TRY(kiln_plan_create(self->model, &self->options, &self->plans[0]));
    KN_TRY(kiln_plan_create(self->model,
                            KILN_OPTIONS(kiln_plan_options, .expected_runs = 1, .threads = 4,
                                         .mode = is_zoo ? KILN_MODE_FAST : KILN_MODE_REFERENCE),
                            &self->plans[1]));
    KN_TRY(kiln_session_create(self->plans[0], &self->gpu));
    return kiln_session_create(self->plans[1], &self->cpu);
}

static kiln_status make_inputs(check *self, size_t trial, kiln_tensor **inputs) {
    for (size_t i = 0; i < kiln_model_input_count(self->model); i++) {
        const kiln_port *port = kiln_model_input(self->model, i);
        int64_t dims[KN_MAX_RANK] = {0};
        for (int axis = 0; axis < port->rank; axis++)
            dims[axis] = port->dims[axis] < 0 ? trials[trial].batch : port->dims[axis];
        KN_TRY(kiln_tensor_random(port->dtype, port->rank, dims, 1 + trial * 100 + i, &inputs[i]));
        KN_TRY(kn_tensor_give(&self->arena, inputs[i]));
    }
    return KILN_OK;
}

static kiln_status run_on_device(check *self, kiln_tensor *const *inputs, kiln_tensor **outputs) {
    size_t ins = kiln_model_input_count(self->model), outs = kiln_model_output_count(self->model);
    kiln_device_array arrays[2 * MOST_PORTS];
    for (size_t i = 0; i < ins; i++)
        arrays[i] = send_tensor(inputs[i], self->stream);
    for (size_t i = 0; i < outs; i++)
        arrays[ins + i] = new_array(kn_type_bytes(&kiln_session_output(self->cpu, i)->type));
    kiln_status status =
        kiln_session_enqueue(self->gpu, arrays, ins, arrays + ins, outs, self->stream);
    for (size_t i = 0; status == KILN_OK && i < outs; i++) {
        outputs[i] = receive_tensor(&arrays[ins + i], self->stream);
        status = kn_tensor_give(&self->arena, outputs[i]);
    }
    for (size_t i = 0; i < ins + outs; i++)
        free_array(&arrays[i]);
    return status;
}

static double cosine(const kiln_tensor *a, const kiln_tensor *b) {
    double ab = 0, aa = 0, bb = 0;
    for (size_t i = 0; i < kn_type_count(&a->type); i++) {
        double x = kn_load_real(a->type.dtype, a->data, i);
        double y = kn_load_real(b->type.dtype, b->data, i);
        if (isfinite(y)) {
            ab += x * y;
            aa += x * x;
            bb += y * y;
        }
    }
    return aa > 0 && bb > 0 ? ab / sqrt(aa * bb) : 1;
}

static kiln_status compare(check *self, size_t index, const kiln_tensor *actual) {
    const kiln_tensor *expected = kiln_session_output(self->cpu, index);
    const char *name = kiln_model_output(self->model, index)->name;
    bool is_single =
        self->options.precision == KILN_PRECISION_FP32 && expected->type.dtype != KILN_FLOAT16;
    double error = kn_tensor_error(actual, expected), most = is_single ? 1e-4 : 1e-2;
    KN_REQUIRE(error <= most, KILN_ERROR_MISMATCH, "output '%s', %s, has an error of %g, above %g",
               name, kn_type_text(&actual->type, NULL).text, error, most);
    KN_REQUIRE(cosine(actual, expected) >= 0.999, KILN_ERROR_MISMATCH,
               "output '%s' has a cosine of %g", name, cosine(actual, expected));
    self->worst = fmax(self->worst, error);
    return KILN_OK;
}

static kiln_status run_trial(check *self, size_t trial) {
    size_t count = kiln_model_input_count(self->model);
    kiln_tensor *inputs[MOST_PORTS] = {0}, *outputs[MOST_PORTS] = {0};
    KN_TRY(make_inputs(self, trial, inputs));
    KN_TRY_IN(kiln_session_run(self->cpu, inputs, count), "on the CPU");
    char *profile = NULL;
    KN_TRY(trials[trial].on_device ? run_on_device(self, inputs, outputs)
           : self->profiles        ? kiln_session_profile(self->gpu, inputs, count, 1, &profile)
                                   : kiln_session_run(self->gpu, inputs, count));
    kiln_string_free(profile);
    for (size_t i = 0; i < kiln_model_output_count(self->model); i++)
        KN_TRY(compare(self, i, outputs[i] ? outputs[i] : kiln_session_output(self->gpu, i)));
    return KILN_OK;
}

static kiln_status run_source(check *self, const char *source) {
    KN_TRY(open_source(self, source));
    /* Each shape costs a network a search for engines, so it gets fewer. */
    size_t count = strncmp(source, "zoo:", 4) == 0 ? 3 : KN_COUNT_OF(trials);
    for (size_t i = 0; i < count; i++)
        KN_TRY_IN(run_trial(self, i), "%s", trials[i].name);
    return KILN_OK;
}

static kiln_status check_source(check self, const char *source) {
    kiln_status status = run_source(&self, source);
    json_t *line = json_pack("{ss sb ss? sf}", "source", source, "ok", status == KILN_OK, "message",
                             status == KILN_OK ? NULL : kiln_last_error(), "error", self.worst);
    char *plan = NULL;
    if (self.plans[0] && kiln_plan_describe(self.plans[0], &plan) == KILN_OK)
        json_object_set_new(line, "plan", json_loads(plan, 0, NULL));
    json_dumpf(line, stdout, 0);
    (void)puts("");
    (void)fflush(stdout);
    json_decref(line);
    kiln_string_free(plan);
    kiln_session_free(self.gpu);
    kiln_session_free(self.cpu);
    kiln_plan_release(self.plans[0]);
    kiln_plan_release(self.plans[1]);
    kiln_model_free(self.model);
    kn_arena_free(&self.arena);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 4) {
        (void)fputs("usage: check_gpu fp32|tf32|fp16 fast|tuned|eager|profile SOURCE...\n", stderr);
        return 2;
    }
    check self = {
        .options = {sizeof self.options, "cuda",
                    strcmp(argv[2], "eager") == 0 ? KILN_MODE_EAGER : KILN_MODE_FAST, 4,
                    strcmp(argv[2], "tuned") != 0,
                    strcmp(argv[1], "fp16") == 0   ? KILN_PRECISION_FP16
                    : strcmp(argv[1], "tf32") == 0 ? KILN_PRECISION_TF32
                                                   : KILN_PRECISION_FP32},
        .profiles = strcmp(argv[2], "profile") == 0,
        .stream = open_stream(),
    };
    int failures = 0;
    for (int i = 3; i < argc; i++) {
        kiln_status status = check_source(self, argv[i]);
        if (status == KILN_ERROR_DEVICE)
            _Exit(1);
        failures += status != KILN_OK;
    }
    close_stream(self.stream);
    return failures > 0;
}
