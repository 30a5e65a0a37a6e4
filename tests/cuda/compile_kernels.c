/* Usage: compile_kernels SOURCE...
 *
 * Lowers each source in each precision, and prints a line of JSON for each batch size. Then the
 * real NVRTC compiles every distinct kernel, fallbacks included, for sm_80 and sm_90, with the
 * options that the plug-in gives it. */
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

/* The second stands for all that 32-bit indices serve, since the batch size is no part of a
 * kernel's source. The third needs 64-bit ones, and is only for files, which are the operators'
 * cases. */
static const int64_t batches[] = {1, 4, 1 << 27};

static kn_arena arena;
static kn_map seen;
static KN_VECTOR(const char *) sources;
static size_t long_kernels;
static kiln_precision precision;
static atomic_int failures;

static kiln_status collect(const char *source) {
    if (!source || kn_map_get(&seen, source))
        return KILN_OK;
    char *copy = kn_arena_strdup(&arena, source);
    if (!copy)
        return KILN_ERROR_MEMORY;
    long_kernels += strstr(source, "typedef long long idx") != NULL;
    KN_TRY(kn_map_put(&seen, &arena, copy, copy));
    return KN_PUSH(&arena, &sources, copy);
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

/* A model that the host steers is lowered only as it runs, and so needs inputs with elements. */
static kiln_status lower_at(const kiln_model *model, kiln_session *session, int64_t batch,
                            kn_arena *scratch) {
    size_t count = kiln_model_input_count(model);
    kiln_tensor *shapes = kn_arena_alloc(scratch, count, sizeof *shapes);
    kiln_tensor **inputs = kn_arena_alloc(scratch, count, sizeof *inputs);
    if (!shapes || !inputs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        kn_type *type = &shapes[i].type;
        *type = model->graph->inputs.items[i]->type;
        for (int axis = 0; axis < type->rank; axis++)
            type->dims[axis] = type->dims[axis] < 0 ? batch : type->dims[axis];
        inputs[i] = &shapes[i];
    }
    memset(&counts, 0, sizeof counts);
    const kn_program *program;
    kn_executor *executor;
    KN_TRY(kn_session_prepare(session, inputs, count, &program, &executor));
    if (program || batch > batches[1])
        return KILN_OK;
    for (size_t i = 0; i < count; i++) {
        const kn_type *type = &shapes[i].type;
        KN_TRY(kiln_tensor_create(type->dtype, type->rank, type->dims, &inputs[i]));
        KN_TRY(kn_tensor_give(scratch, inputs[i]));
    }
    return kiln_session_run(session, inputs, count);
}

static kiln_status lower_model(const kiln_model *model, const char *source, kiln_precision wanted) {
    static const char *const names[] = {"fp32", "tf32", "fp16"};
    kiln_plan *plan;
    kiln_session *session;
    KN_TRY(kn_plan_create(model->graph, &backend,
                          KILN_OPTIONS(kiln_plan_options, .threads = 1, .precision = wanted),
                          &plan));
    kiln_status status = kiln_session_create(plan, &session);
    size_t count = KN_COUNT_OF(batches) - (strncmp(source, "zoo:", 4) == 0);
    for (size_t i = 0; status == KILN_OK && i < count; i++) {
        status = lower_at(model, session, batches[i], &arena);
        printf("{\"source\": \"%s\", \"precision\": \"%s\", \"batch\": %d, \"launches\": %zu, "
               "\"layers\": %zu, \"on_host\": %zu, \"arena_size\": %zu}\n",
               source, names[wanted], (int)batches[i], counts.launches, counts.layers,
               counts.on_host, counts.arena_size);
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
    const char *const options[] = {target, KN_CUDA_OPTIONS};
    if (nvrtcCompileProgram(program, KN_COUNT_OF(options), options) != NVRTC_SUCCESS ||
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
    kiln_status status = argc > 1 ? KILN_OK : kn_fail(KILN_ERROR_ARGUMENT, "there is no source");
    for (int i = 1; status == KILN_OK && i < argc; i++)
        status = lower_source(argv[i]);
    if (status == KILN_OK)
        status = compile_all();
    if (status == KILN_OK)
        printf("{\"kernels\": %zu, \"with_long_indices\": %zu}\n", sources.count, long_kernels);
    else
        (void)fprintf(stderr, "%s\n", kiln_last_error());
    kn_arena_free(&arena);
    return status != KILN_OK;
}
