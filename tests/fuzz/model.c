/* Everything that a user does with a model file, with the work bounded. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>
#include <zlib.h>

#include "base/util.h"
#include "graph/control.h"
#include "harness.h"
#include "model/model.h"
#include "netkiln/netkiln.h"

#define MIB ((size_t)1 << 20)
/* Reading or inspecting a small file is cheap, whatever it declares. Running it is only rationed.
 */
#define MEMORY_TO_READ (256 * MIB)
#define MOST_ELEMENTS 20000
#define MOST_FLOPS 2e6
#define MOST_INPUTS 64
#define LOOP_MICROSECONDS 4000

static void ration_memory(void) {
    fuzz_ration_memory(MIB / 2, 16 * MIB);
}

static bool is_small(const kn_graph *graph, double *flops) {
    for (size_t i = 0; i < graph->values.count; i++) {
        const kn_type *type = &graph->values.items[i]->type;
        double count = 1;
        for (int axis = 0; axis < type->rank; axis++)
            count *= (double)(type->dims[axis] < 0 ? 2 : type->dims[axis]);
        if (count > MOST_ELEMENTS)
            return false;
    }
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        *flops += kn_node_flops(node);
        for (int j = 0; j < kn_node_body_count(node); j++)
            if (!is_small(kn_node_body(node, j), flops))
                return false;
    }
    return *flops <= MOST_FLOPS;
}

/* A model's loop may rightly never end, so a timer cancels the run, as a user's Ctrl-C would. */

static kiln_session *_Atomic running;

static void cancel(int number) {
    (void)number;
    kiln_session_cancel(running); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe */
}

static kiln_status run_briefly(kiln_session *session, kiln_tensor *const *inputs, size_t count) {
    struct timeval period = {.tv_usec = LOOP_MICROSECONDS};
    running = session;
    (void)sigaction(SIGPROF, &(struct sigaction){.sa_handler = cancel, .sa_flags = SA_RESTART},
                    NULL);
    (void)setitimer(ITIMER_PROF, &(struct itimerval){period, period}, NULL);
    kiln_status status = kiln_session_run(session, inputs, count);
    (void)setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    running = NULL;
    return status;
}

static volatile uLong checksum;

static void check_output(const kiln_port *port, const kiln_tensor *output, kiln_mode mode) {
    const kn_type *type = &output->type;
    bool fits = type->dtype == port->dtype && type->rank == port->rank;
    for (int axis = 0; fits && axis < type->rank; axis++)
        fits = port->dims[axis] < 0 || port->dims[axis] == type->dims[axis];
    if (!fits)
        fuzz_fail("an output is not of its declared type: '%s' is %s in mode %d", port->name,
                  kn_type_text(type, NULL).text, (int)mode);
    checksum = crc32_z(0, output->data, kn_type_bytes(type));
}

static void run(const kiln_model *model, kiln_mode mode, kiln_tensor *const *inputs) {
    kiln_plan *plan;
    kiln_session *session = NULL;
    ration_memory();
    if (!kiln_plan_create(model, KILN_OPTIONS(kiln_plan_options, .mode = mode, .threads = 1),
                          &plan) &&
        !kiln_session_create(plan, &session) &&
        !run_briefly(session, inputs, kiln_model_input_count(model)))
        for (size_t i = 0; i < kiln_model_output_count(model); i++)
            check_output(kiln_model_output(model, i), kiln_session_output(session, i), mode);
    kiln_session_free(session);
    kiln_plan_release(plan);
}

static kiln_status make_input(const kiln_port *port, int64_t dynamic, kiln_tensor **input) {
    int64_t dims[KN_MAX_RANK];
    for (int axis = 0; axis < port->rank; axis++)
        dims[axis] = port->dims[axis] < 0 ? dynamic : port->dims[axis];
    return kiln_tensor_random(port->dtype, port->rank, dims, 1 + strlen(port->name), input);
}

/* Each dynamic dimension gets the size `dynamic`. */
static void run_modes(const kiln_model *model, int64_t dynamic, bool in_all) {
    kiln_tensor *inputs[MOST_INPUTS] = {0};
    size_t count = kiln_model_input_count(model);
    bool is_fed = count <= MOST_INPUTS;
    ration_memory();
    for (size_t i = 0; is_fed && i < count; i++)
        is_fed = !make_input(kiln_model_input(model, i), dynamic, &inputs[i]);
    for (kiln_mode mode = KILN_MODE_FAST; is_fed && mode <= KILN_MODE_REFERENCE; mode++)
        if (in_all || mode == KILN_MODE_FAST || mode == KILN_MODE_REFERENCE)
            run(model, mode, inputs);
    for (size_t i = 0; i < MOST_INPUTS; i++)
        kiln_tensor_release(inputs[i]);
}

static const struct destination {
    const char *name;
    int opset;
} destinations[] = {
    {"written.onnx", 0},  {"written.onnx", 9},   {"written.onnx", 11},  {"written.onnx", 13},
    {"written.onnx", 24}, {"written.mindir", 0}, {"written.mindir", 0}, {"written.air", 0},
};

/* Without the export's own check, which waits seconds for a loop to end. */
static void write_out(const kiln_model *model, const struct destination *to) {
    fuzz_path path = fuzz_path_of(to->name);
    ration_memory();
    if (kiln_model_export(
            model, path.text,
            KILN_OPTIONS(kiln_export_options, .opset = to->opset, .skip_verify = true), NULL))
        return;
    kiln_model *written;
    ration_memory();
    (void)kiln_model_open(path.text, NULL, &written);
    kiln_model_free(written);
    (void)unlink(path.text);
}

static void print(const kiln_model *model, bool as_dot) {
    char *text;
    ration_memory();
    (void)kiln_model_graph(model, KILN_OPTIONS(kiln_graph_options, .dot = as_dot), &text);
    kiln_string_free(text);
}

static void inspect(const char *path) {
    char *json;
    (void)kiln_inspect(path, NULL, &json);
    kiln_string_free(json);
}

/* Takes one of `count` choices out of `*dice`, unless every one is to be tried. */
static void choose(uLong *dice, size_t count, size_t *first, size_t *end) {
    *first = fuzz_is_thorough() ? 0 : *dice % count;
    *end = fuzz_is_thorough() ? count : *first + 1;
    *dice /= count;
}

static void use(const kiln_model *model, const char *path, uLong dice) {
    static const int64_t dynamic_sizes[] = {0, 1, 2, 3};
    size_t i, end;
    for (choose(&dice, 16, &i, &end); i < KN_MIN(end, 2); i++)
        print(model, i);
    for (choose(&dice, 8, &i, &end); i < KN_MIN(end, 1); i++) {
        fuzz_expect_memory_below(MEMORY_TO_READ);
        inspect(path);
    }
    if (!is_small(model->graph, &(double){0}))
        return;
    for (choose(&dice, KN_COUNT_OF(dynamic_sizes), &i, &end); i < end; i++)
        run_modes(model, dynamic_sizes[i], fuzz_is_thorough() || dice % 8 == 0);
    dice /= 8;
    for (choose(&dice, KN_COUNT_OF(destinations), &i, &end); i < end; i++)
        write_out(model, &destinations[i]);
}

void fuzz_model(const char *name, const char *side_name, const uint8_t *data, size_t size) {
    size_t main_size = fuzz_main_size(data, size), side = main_size + strlen(FUZZ_SIDE_MARK);
    fuzz_path path = fuzz_write(name, data, main_size);
    if (main_size < size)
        (void)fuzz_write(side_name, data + side, size - side);
    kiln_model *model;
    fuzz_expect_memory_below(MEMORY_TO_READ);
    kiln_status status = kiln_model_open(path.text, NULL, &model);
    if (status == KILN_OK)
        use(model, path.text, crc32_z(0, data, size));
    else if (!*kiln_last_error())
        fuzz_fail("status %d came without a message", (int)status);
    else if (status == KILN_ERROR_UNSUPPORTED || status == KILN_ERROR_WEIGHTS)
        inspect(path.text);
    kiln_model_free(model);
    if (main_size < size)
        (void)unlink(fuzz_path_of(side_name).text);
}
