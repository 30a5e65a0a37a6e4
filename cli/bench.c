/* netkiln bench */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "source.h"
#include "table.h"
#include "text.h"
#include "trace.h"

/* Without --runs, timing stops after TIMED_MS, but stays within these counts. */
enum { FEWEST_RUNS = 5, MOST_RUNS = 100000, TIMED_MS = 1000, WARM_UP_MS = 100 };

static exit_status make_input(const kiln_port *port, uint64_t seed, kiln_tensor **tensor) {
    for (int axis = 1; axis < port->rank; axis++)
        if (port->dims[axis] < 0)
            return FAIL(EXIT_BAD_USAGE,
                        "axis %d of input '%s' is dynamic: give its size with --shape %s=DIMS",
                        axis, port->name, port->name);
    int64_t *dims = must(calloc((size_t)port->rank + 1, sizeof *dims));
    for (int axis = 0; axis < port->rank; axis++)
        dims[axis] = port->dims[axis] < 0 ? 1 : port->dims[axis];
    exit_status status = check(kiln_tensor_random(port->dtype, port->rank, dims, seed, tensor));
    free(dims);
    return status;
}

static exit_status time_run(const engine *self, double *ms) {
    double start = now_ms();
    kiln_status status = kiln_session_run(self->session, self->inputs, self->input_count);
    *ms = now_ms() - start;
    return check(status);
}

static exit_status time_runs(const engine *self, int wanted, double *times, int *runs) {
    for (double start = now_ms(); now_ms() - start < WARM_UP_MS;)
        TRY(time_run(self, times));
    double start = now_ms();
    for (*runs = 0; *runs < (wanted ? wanted : MOST_RUNS); ++*runs) {
        if (!wanted && *runs >= FEWEST_RUNS && now_ms() - start >= TIMED_MS)
            break;
        TRY(time_run(self, &times[*runs]));
    }
    return EXIT_DONE;
}

static int compare_times(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static exit_status add_latency(const engine *self, int wanted, json_t *result) {
    double *times = must(calloc((size_t)(wanted ? wanted : MOST_RUNS), sizeof *times));
    int runs;
    exit_status status = time_runs(self, wanted, times, &runs);
    if (status == EXIT_DONE) {
        qsort(times, (size_t)runs, sizeof *times, compare_times);
        set_field(result, "runs", json_integer(runs));
        set_field(result, "median_ms", json_real((times[(runs - 1) / 2] + times[runs / 2]) / 2));
        set_field(result, "min_ms", json_real(times[0]));
        set_field(result, "p90_ms", json_real(times[runs - 1 - runs / 10]));
    }
    free(times);
    return status;
}

/* Not getrusage: its figure survives exec, so it would include a large parent process. */
static json_t *peak_memory(void) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        return json_null();
    static const char key[] = "VmHWM:";
    long long kibibytes = 0;
    for (char line[256]; !kibibytes && fgets(line, sizeof line, status);)
        if (strncmp(line, key, strlen(key)) == 0)
            kibibytes = strtoll(line + strlen(key), NULL, 10);
    fclose(status);
    return kibibytes ? json_integer(kibibytes * 1024) : json_null();
}

static json_t *describe_inputs(const engine *self) {
    json_t *inputs = must(json_array());
    for (size_t i = 0; i < self->input_count; i++)
        append_item(inputs, tensor_json(kiln_model_input(self->model, i)->name, self->inputs[i]));
    return inputs;
}

static exit_status measure(engine *self, const options *given, json_t *result) {
    double start = now_ms();
    TRY(engine_open(self, given, given->one_shot ? 1 : 0));
    double open_ms = now_ms() - start, first_run_ms;
    for (size_t i = 0; i < self->input_count; i++)
        TRY(make_input(kiln_model_input(self->model, i), i + 1, &self->inputs[i]));
    TRY(time_run(self, &first_run_ms));

    set_field(result, "source", text_json(given->operands.words[0]));
    set_field(result, "device", text_json(kiln_plan_device(self->plan)));
    set_field(result, "isa", text_json(kiln_plan_isa(self->plan)));
    set_field(result, "threads", json_integer(kiln_plan_threads(self->plan)));
    set_field(result, "mode", text_json(mode_names[given->mode]));
    set_field(result, "one_shot", json_boolean(given->one_shot));
    set_field(result, "inputs", describe_inputs(self));
    set_field(result, "first_result_ms", json_real(open_ms + first_run_ms));
    TRY(add_latency(self, given->runs, result));
    set_field(result, "peak_memory_bytes", peak_memory());
    json_t *plan;
    TRY(engine_describe(self, &plan));
    set_field(result, "plan", plan);

    char *profile = NULL;
    if (given->profile || given->trace)
        TRY(check(kiln_session_profile(self->session, self->inputs, self->input_count,
                                       (int)fmin(number_field(result, "runs"), 1000), &profile)));
    set_field(result, "profile", profile ? adopt_json(profile) : json_null());
    return EXIT_DONE;
}

static void add_step(table *rows, const char *name, const char *kernel, double ms, double flops,
                     const json_t *profile) {
    double total_ms = number_field(profile, "total_ms");
    double peak = number_field(profile, "peak_gflops");
    double gflops = ms > 0 ? flops / ms / 1e6 : 0;
    table_cell(rows, "%s", name);
    table_cell(rows, "%s", kernel);
    table_cell(rows, "%.3f", ms);
    table_cell(rows, "%.1f%%", total_ms > 0 ? 100 * ms / total_ms : 0);
    if (gflops > 0)
        table_cell(rows, "%.1f", gflops);
    else
        table_cell(rows, "-");
    if (gflops > 0 && peak > 0)
        table_cell(rows, "%.0f%%", 100 * gflops / peak);
    else
        table_cell(rows, "-");
}

static void print_profile(const json_t *profile) {
    const json_t *steps = json_object_get(profile, "steps");
    double total_ms = number_field(profile, "total_ms"), total_flops = 0;
    size_t untuned = 0;
    table rows = {.alignment = "llrrrrl"};
    TABLE_ROW(&rows, "layer", "kernel", "ms", "share", "GFLOP/s", "of peak", "");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        bool reference = json_is_true(json_object_get(step, "reference"));
        add_step(&rows, string_field(step, "name"), string_field(step, "kernel"),
                 number_field(step, "ms"), number_field(step, "flops"), profile);
        table_cell(&rows, "%s", reference ? "*" : "");
        total_flops += number_field(step, "flops");
        untuned += reference;
    }
    add_step(&rows, "total", "", total_ms, total_flops, profile);
    table_cell(&rows, "%s", "");
    print_blank_line();
    table_print(&rows);
    if (number_field(profile, "peak_gflops") > 0)
        print_line("The measured peak is %.1f GFLOP/s. Winograd saves multiplications, so it can "
                   "exceed that.",
                   number_field(profile, "peak_gflops"));
    if (untuned)
        print_line("* %zu layer%s ran on a plain reference kernel.", untuned, plural(untuned));
}

static void print_result(const json_t *result) {
    size_t threads = (size_t)number_field(result, "threads");
    size_t runs = (size_t)number_field(result, "runs");
    print_line("%s", string_field(result, "source"));
    table rows = {.alignment = "ll", .indent = 2};
    table_cell(&rows, "device");
    table_cell(&rows, "%s, %s, %zu thread%s, %s mode%s", string_field(result, "device"),
               string_field(result, "isa"), threads, plural(threads), string_field(result, "mode"),
               json_is_true(json_object_get(result, "one_shot")) ? ", one-shot plan" : "");
    table_ports(&rows, result);
    table_cell(&rows, "median");
    table_cell(&rows, "%.3f ms (min %.3f, p90 %.3f, %zu run%s)", number_field(result, "median_ms"),
               number_field(result, "min_ms"), number_field(result, "p90_ms"), runs, plural(runs));
    table_cell(&rows, "first result");
    table_cell(&rows, "%.1f ms", number_field(result, "first_result_ms"));
    if (number_field(result, "peak_memory_bytes") > 0)
        TABLE_ROW(&rows, "peak memory", bytes_text(number_field(result, "peak_memory_bytes")).text);
    table_print(&rows);
    if (json_is_object(json_object_get(result, "profile")))
        print_profile(json_object_get(result, "profile"));
}

static exit_status bench(const options *given) {
    bool compiled = given->mode == KILN_MODE_FAST || given->mode == KILN_MODE_EXACT;
    if ((given->profile || given->trace) && !compiled)
        return FAIL(EXIT_BAD_USAGE, "%s needs a compiled mode: fast or exact",
                    given->trace ? "--trace" : "--profile");
    if (given->trace)
        TRY(check_trace_path(given->trace));
    engine self;
    json_t *result = must(json_object());
    exit_status status = measure(&self, given, result);
    if (status == EXIT_DONE && given->trace)
        status =
            write_trace(given->trace, given->operands.words[0], json_object_get(result, "profile"));
    if (status == EXIT_DONE && given->json)
        print_json(json_incref(result));
    else if (status == EXIT_DONE)
        print_result(result);
    json_decref(result);
    engine_close(&self);
    return status;
}

const command bench_command = {
    .id = BENCH,
    .name = "bench",
    .synopsis = "SOURCE [OPTIONS]",
    .summary = "measure latency, time to first result and memory",
    .description = "Times SOURCE on seeded inputs. A dynamic batch is taken as 1; any other\n"
                   "dynamic dimension needs --shape. KILN_ISA=generic|avx2|avx512|neon in\n"
                   "the environment caps the instruction set.",
    .examples = "netkiln bench resnet18.onnx --threads 1\n"
                "netkiln bench zoo:mobilenet_v2 --batch 8 --profile",
    .fewest_operands = 1,
    .most_operands = 1,
    .run = bench,
};
