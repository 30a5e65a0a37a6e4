/* The plug-in's entry, and the back end's functions, each of which borrows the calling thread's
 * CUDA context and gives it back. */
#include "runtime/plugin.h"

#include <stdarg.h>
#include <string.h>

#include "base/memory.h"
#include "cuda/run/gpu.h"

/* The code that is linked from the library calls these in place of base/'s own, so that there is
 * one error message, one allocator and one kind of pool. */

static const kn_plugin_host *host;

#define FORWARD_MESSAGE(function)                                                                  \
    void kn_##function(const char *format, ...) {                                                  \
        char text[KN_MESSAGE_SIZE];                                                                \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        (void)vsnprintf(text, sizeof text, format, arguments);                                     \
        va_end(arguments);                                                                         \
        host->function("%s", text);                                                                \
    }
FORWARD_MESSAGE(error_set)
FORWARD_MESSAGE(error_prepend)
FORWARD_MESSAGE(error_append)

const char *kiln_last_error(void) {
    return host->last_error();
}

void *kn_alloc(size_t count, size_t size) {
    return host->alloc(count, size);
}

void *kn_alloc_aligned(size_t size) {
    return host->alloc_aligned(size);
}

void *kn_realloc(void *block, size_t size) {
    return host->realloc(block, size);
}

void kn_free(void *block) {
    host->free(block);
}

char *kn_strdup(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = kn_alloc(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

void kn_pool_run(kn_pool *pool, int64_t count, kn_task *task, const void *context) {
    host->pool_run(pool, count, task, context);
}

static kiln_status enter(kn_gpu *gpu) {
    return KN_DRIVER(gpu, cuCtxPushCurrent, gpu->context);
}

static kiln_status leave(kn_gpu *gpu, kiln_status status) {
    (void)gpu->api.cuCtxPopCurrent(&(CUcontext){0});
    return status;
}

static kiln_status open_gpu(const kiln_plan_options *options, void **state) {
    *state = kn_alloc(1, sizeof(kn_gpu));
    if (!*state)
        return KILN_ERROR_MEMORY;
    KN_TRY_IN(kn_gpu_open(*state, options), "device '%s' is not available", options->device);
    return KILN_OK;
}

static void close_gpu(void *state) {
    kn_gpu_close(state);
    kn_free(state);
}

static const char *isa_of(const void *state) {
    return ((const kn_gpu *)state)->isa;
}

static const char *description_of(const void *state) {
    return ((const kn_gpu *)state)->description;
}

/* It depends on the precision and the engine, so a profile gives no share of it. */
static double no_peak(const void *state) {
    (void)state;
    return 0;
}

static const kn_remark *remark_of(const void *state, size_t index) {
    kn_gpu *gpu = (kn_gpu *)state;
    pthread_mutex_lock(&gpu->remarking);
    const kn_remark *remark = index < gpu->remarks.count ? gpu->remarks.items[index] : NULL;
    pthread_mutex_unlock(&gpu->remarking);
    return remark;
}

static kiln_status lower(void *state, kn_pool *pool, kn_program *program) {
    (void)pool;
    return kn_cuda_lower(((kn_gpu *)state)->precision, program);
}

static kiln_status prepare_program(kn_gpu *gpu, kn_pool *pool, kn_program *program) {
    kn_cuda_program *own = program->backend_data;
    own->serial = ++gpu->serials;
    for (size_t i = 0; i < program->steps.count; i++) {
        const kn_cuda_launch *launch = kn_cuda_launch_of(program, i);
        if (launch->kind == KN_CUDA_HOST)
            KN_TRY(kn_gpu_remark(gpu, launch->node->name, launch->node->op->name, NULL));
    }
    KN_TRY(kn_gpu_upload_constants(gpu, pool, own));
    return kn_gpu_choose(gpu, pool, program);
}

static kiln_status prepare(void *state, kn_pool *pool, kn_program *program) {
    KN_TRY(enter(state));
    return leave(state, prepare_program(state, pool, program));
}

static kiln_status run_program(void *state, void **session, const kn_program *program,
                               const kn_run *run) {
    KN_TRY(enter(state));
    return leave(state, kn_gpu_run(state, session, program, run));
}

static void close_session(void *state, void *session) {
    kn_gpu *gpu = state;
    bool has_entered = gpu->api.cuCtxPushCurrent(gpu->context) == CUDA_SUCCESS;
    kn_gpu_close_session(gpu, session);
    if (has_entered)
        (void)leave(gpu, KILN_OK);
}

static kiln_status copy(void *state, void *target, const void *source, size_t size, bool to_device,
                        void *stream) {
    KN_TRY(enter(state));
    return leave(state, kn_gpu_copy(state, target, source, size, to_device, stream));
}

static const kn_backend *connect_to(const kn_plugin_host *given) {
    static const kn_backend backend = {
        .name = "cuda",
        .open = open_gpu,
        .close = close_gpu,
        .isa = isa_of,
        .peak_flops = no_peak,
        .lower = lower,
        .prepare = prepare,
        .run = run_program,
        .close_session = close_session,
        .copy = copy,
        .describe = description_of,
        .remark = remark_of,
    };
    host = given;
    return &backend;
}

KILN_API const kn_plugin netkiln_plugin = {KN_PLUGIN_STAMP, connect_to};
