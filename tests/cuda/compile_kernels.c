/* Usage: compile_kernels lower|kinds|all SOURCE...
 *
 * Lowers each source at batch 1 and 4 in each precision, and prints a line of JSON for each. Then
 * the real NVRTC compiles, for sm_80 and sm_90, all the kernels that a GPU might be given, or
 * enough of them to have every kind of line at every width. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include <nvrtc.h>

#include "base/buffer.h"
#include "base/cpus.h"
#include "base/util.h"
#include "cuda/launch.h"
#include "model/model.h"
#include "runtime/session.h"

/* Starting the compiler costs as much as a small kernel, so each start takes several. */
#define KERNELS_AT_ONCE 24

static kn_arena arena;
static kn_map seen;
static KN_VECTOR(const char *) sources;
static bool ignores_numbers;
static kiln_precision precision;
static atomic_int failures;

/* A line without its numbers and the terms of its offsets, after the width of the lanes. */
static void sketch_line(const char *line, char width, char *sketch) {
    *sketch++ = width;
    for (int term; *line && *line != '\n'; line += term ? term : 1) {
        term = 0;
        (void)sscanf(line, " + %*[cxw]%*[0-9] * %*[-0-9]%n", &term);
        if (strncmp(line, "0x", 2) == 0)
            term = 2 + (int)strspn(line + 2, "0123456789abcdef");
        if (!term && !isdigit((unsigned char)*line))
            *sketch++ = *line;
    }
    *sketch = 0;
}

static kiln_status see(const char *key, bool *is_new) {
    if (kn_map_get(&seen, key))
        return KILN_OK;
    *is_new = true;
    char *copy = kn_arena_strdup(&arena, key);
    return copy ? kn_map_put(&seen, &arena, copy, copy) : KILN_ERROR_MEMORY;
}

static kiln_status collect(const char *source) {
    bool is_new = false;
    if (source)
        KN_TRY(see(source, &is_new));
    if (is_new && ignores_numbers) {
        is_new = false;
        char width = strstr(source, "#define WIDTH ")[strlen("#define WIDTH ")], sketch[2048];
        const char *line = strchr(strstr(source, "KERNEL("), '\n');
        for (; line; line = strchr(line + 1, '\n')) {
            sketch_line(line + 1, width, sketch);
            KN_TRY(see(sketch, &is_new));
        }
    }
    if (!is_new)
        return KILN_OK;
    source = kn_arena_strdup(&arena, source);
    return source ? KN_PUSH(&arena, &sources, source) : KILN_ERROR_MEMORY;
}

static struct { size_t launches, layers, on_host, arena_size; } counts;

/* A back end that lowers, takes note, and computes nothing. */

static kiln_status open_backend(const kiln_plan_options *options, void **state) {
    precision = options->precision;
    *state = NULL;
    return KILN_OK;
}

static kiln_status lower(void *state, kn_pool *pool, kn_program *program) {
    (void)state, (void)pool;
    return kn_cuda_lower(precision, program);
}

static kiln_status take_note(void *state, kn_pool *pool, kn_program *program) {
    (void)state, (void)pool;
    counts.launches += program->steps.count;
    counts.arena_size += program->arena_size;
    for (size_t i = 0; i < program->steps.count; i++) {
        const kn_cuda_launch *launch = kn_cuda_launch_of(program, i);
        counts.layers += launch->kind == KN_CUDA_LAYER;
        counts.on_host += launch->kind == KN_CUDA_HOST;
        KN_TRY(collect(launch->kernel.source));
        KN_TRY(collect(launch->finish.source));
    }
    return KILN_OK;
}

static kiln_status run(void *state, void **session, const kn_program *program,
                       const kn_run *given) {
    (void)state, (void)session;
    for (size_t i = 0; i < program->graph->outputs.count; i++)
        memset(given->outputs[i]->data, 0, kn_type_bytes(&given->outputs[i]->type));
    return KILN_OK;
}

static const kn_backend backend = {"cuda", open_backend, .lower = lower, take_note, run};

static kiln_status run_at(const kiln_model *model, kiln_session *session, int64_t batch) {
    kn_arena scratch = {0};
    size_t count = kiln_model_input_count(model);
    kiln_tensor **inputs = kn_arena_alloc(&scratch, count, sizeof *inputs);
    kiln_status status = inputs ? KILN_OK : KILN_ERROR_MEMORY;
    for (size_t i = 0; inputs && status == KILN_OK && i < count; i++) {
        kn_type type = model->graph->inputs.items[i]->type;
        for (int axis = 0; axis < type.rank; axis++)
            type.dims[axis] = type.dims[axis] < 0 ? batch : type.dims[axis];
        status = kiln_tensor_create(type.dtype, type.rank, type.dims, &inputs[i]);
        if (status == KILN_OK)
            status = kn_tensor_give(&scratch, inputs[i]);
    }
    memset(&counts, 0, sizeof counts);
    if (status == KILN_OK)
        status = kiln_session_run(session, inputs, count);
    kn_arena_free(&scratch);
    return status;
}

static kiln_status lower_model(const kiln_model *model, const char *source, kiln_precision wanted) {
    static const char *const names[] = {"fp32", "tf32", "fp16"};
    kiln_plan *plan;
    kiln_session *session;
    KN_TRY(kn_plan_create(model->graph, &backend,
                          KILN_OPTIONS(kiln_plan_options, .threads = 1, .precision = wanted),
                          &plan));
    kiln_status status = kiln_session_create(plan, &session);
    for (int batch = 1; status == KILN_OK && batch <= 4; batch += 3) {
        status = run_at(model, session, batch);
        printf("{\"source\": \"%s\", \"precision\": \"%s\", \"batch\": %d, \"launches\": %zu, "
               "\"layers\": %zu, \"on_host\": %zu, \"arena_size\": %zu}\n",
               source, names[wanted], batch, counts.launches, counts.layers, counts.on_host,
               counts.arena_size);
    }
    kiln_session_free(session);
    kiln_plan_release(plan);
    return status;
}

static kiln_status lower_source(const char *source) {
    kiln_model *model;
    KN_TRY(kiln_model_open(source, NULL, &model));
    kiln_status status = KILN_OK;
    for (int i = KILN_PRECISION_FP32; status == KILN_OK && i <= KILN_PRECISION_FP16; i++)
        status = lower_model(model, source, (kiln_precision)i);
    kiln_model_free(model);
    return status;
}

static void compile(const void *context, int64_t index, int thread) {
    (void)context, (void)thread;
    const char *target = index % 2 ? "--gpu-architecture=sm_90" : "--gpu-architecture=sm_80";
    size_t first = (size_t)index / 2 * KERNELS_AT_ONCE;
    kn_buffer text = {0};
    kn_buffer_printf(&text, "%s", kn_cuda_header);
    for (size_t i = first; i < KN_MIN(first + KERNELS_AT_ONCE, sources.count); i++)
        kn_buffer_printf(&text,
                         "#define " KN_CUDA_KERNEL_NAME " kernel%zu\nnamespace space%zu {%s}\n"
                         "#undef " KN_CUDA_KERNEL_NAME "\n#undef WIDTH\n",
                         i, i, strchr(sources.items[i], '\n'));
    nvrtcProgram program;
    size_t size = 0;
    if (nvrtcCreateProgram(&program, kn_buffer_text(&text), "kernels.cu", 0, NULL, NULL) !=
        NVRTC_SUCCESS)
        abort();
    if (nvrtcCompileProgram(program, 2, (const char *[]){target, "--disable-warnings"}) !=
            NVRTC_SUCCESS ||
        nvrtcGetCUBINSize(program, &size) != NVRTC_SUCCESS || size == 0) {
        (void)nvrtcGetProgramLogSize(program, &size);
        char *log = calloc(size + 1, 1);
        if (log && nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS)
            (void)fprintf(stderr, "%s\n%s\n", target, log);
        free(log);
        failures++;
    }
    (void)nvrtcDestroyProgram(&program);
    kn_buffer_free(&text);
}

static kiln_status compile_all(void) {
    kn_pool *pool;
    KN_TRY(kn_pool_create(kn_usable_cpus(), &pool));
    kn_pool_run(pool, 2 * kn_ceil_div((int64_t)sources.count, KERNELS_AT_ONCE), compile, NULL);
    kn_pool_free(pool);
    KN_REQUIRE(!failures, KILN_ERROR_DEVICE, "some kernels did not compile");
    return KILN_OK;
}

int main(int argc, char **argv) {
    kiln_status status = argc > 2 ? KILN_OK : kn_fail(KILN_ERROR_ARGUMENT, "there is no source");
    ignores_numbers = argc > 2 && strcmp(argv[1], "all") != 0;
    for (int i = 2; status == KILN_OK && i < argc; i++)
        status = lower_source(argv[i]);
    if (status == KILN_OK && strcmp(argv[1], "lower") != 0)
        status = compile_all();
    if (status == KILN_OK)
        printf("{\"kernels\": %zu}\n", sources.count);
    else
        (void)fprintf(stderr, "%s\n", kiln_last_error());
    kn_arena_free(&arena);
    return status != KILN_OK;
}
