/* Compiling generated kernels with NVRTC, through a cache on disk. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cuda/run/gpu.h"

#define TEXT(...) #__VA_ARGS__
#define EXPANDED_TEXT(...) TEXT(__VA_ARGS__)

typedef struct job {
    const char *source;
    kn_arena arena;
    /* All that decides the result. A file in the cache holds this text with its terminator, the
     * image's checksum and the image, so neither a collision nor damage can give wrong code. */
    const char *recipe;
    char *image;
    size_t size;
    kiln_status status;
    char message[KN_MESSAGE_SIZE];
} job;

typedef struct batch {
    const kn_gpu *gpu;
    char folder[PATH_MAX]; /* empty for no cache */
    job *jobs;
} batch;

static void find_cache(char *folder) {
    const char *given = secure_getenv("KILN_CUDA_CACHE"), *base = secure_getenv("XDG_CACHE_HOME");
    const char *home = secure_getenv("HOME");
    int length = 0;
    if (given)
        length = snprintf(folder, PATH_MAX, "%s", given);
    else if (base && *base == '/')
        length = snprintf(folder, PATH_MAX, "%s/netkiln/cuda", base);
    else if (home && *home == '/')
        length = snprintf(folder, PATH_MAX, "%s/.cache/netkiln/cuda", home);
    if (length <= 0 || length >= PATH_MAX) {
        *folder = 0;
        return;
    }
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        (void)mkdir(folder, 0700);
    }
    (void)mkdir(folder, 0700);
}

static bool read_cached(job *self, const char *path) {
    kn_file *file;
    if (kn_file_map(path, &file) != KILN_OK)
        return false;
    size_t length = strlen(self->recipe) + 1, start = length + sizeof(uint64_t);
    if (file->size > start && memcmp(file->data, self->recipe, length) == 0) {
        self->size = file->size - start;
        uint64_t checksum = kn_cuda_hash(file->data + start, self->size);
        if (memcmp(file->data + length, &checksum, sizeof checksum) == 0)
            self->image = kn_arena_copy(&self->arena, file->data + start, self->size);
    }
    kn_file_release(file);
    return self->image;
}

/* A cache that cannot be written only costs time. */
static void write_cached(const job *self, const char *path) {
    kn_writer writer;
    if (kn_writer_open(&writer, path) == KILN_OK) {
        uint64_t checksum = kn_cuda_hash(self->image, self->size);
        kn_writer_write(&writer, self->recipe, strlen(self->recipe) + 1);
        kn_writer_write(&writer, &checksum, sizeof checksum);
        kn_writer_write(&writer, self->image, self->size);
        (void)kn_writer_commit(&writer);
    }
    kn_writer_close(&writer);
}

static kiln_status nvrtc_status(const kn_gpu *gpu, nvrtcResult result, const char *call) {
    KN_REQUIRE(result == NVRTC_SUCCESS, KILN_ERROR_DEVICE, "%s failed with %s", call,
               gpu->api.nvrtcGetErrorString(result));
    return KILN_OK;
}
#define NVRTC(gpu, function, ...) nvrtc_status(gpu, (gpu)->api.function(__VA_ARGS__), #function)

static kiln_status build_image(const kn_gpu *gpu, job *self, nvrtcProgram program) {
    char target[64];
    (void)snprintf(target, sizeof target, "--gpu-architecture=%s", gpu->isa);
    const char *const options[] = {target, KN_CUDA_OPTIONS};
    kiln_status status = NVRTC(gpu, nvrtcCompileProgram, program, KN_COUNT_OF(options), options);
    if (status != KILN_OK) {
        size_t size = 0;
        (void)gpu->api.nvrtcGetProgramLogSize(program, &size);
        char *log = kn_arena_alloc(&self->arena, size + 1, 1);
        if (log && gpu->api.nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS)
            kn_error_append(" for %s: %s", gpu->isa, log);
        return status;
    }
    KN_TRY(NVRTC(gpu, nvrtcGetCUBINSize, program, &self->size));
    self->image = kn_arena_alloc(&self->arena, self->size, 1);
    return self->image ? NVRTC(gpu, nvrtcGetCUBIN, program, self->image) : KILN_ERROR_MEMORY;
}

static kiln_status obtain(const batch *all, job *self) {
    const kn_gpu *gpu = all->gpu;
    self->recipe =
        kn_arena_printf(&self->arena, "// %s, NVRTC %d, %s\n%s%s", gpu->isa, gpu->nvrtc_version,
                        EXPANDED_TEXT(KN_CUDA_OPTIONS), kn_cuda_header, self->source);
    const char *path = self->recipe ? kn_arena_printf(&self->arena, "%s/%016" PRIx64 ".kernel",
                                                      all->folder, kn_hash_string(self->recipe))
                                    : NULL;
    if (!path)
        return KILN_ERROR_MEMORY;
    if (*all->folder && read_cached(self, path))
        return KILN_OK;
    nvrtcProgram program;
    KN_TRY(NVRTC(gpu, nvrtcCreateProgram, &program, self->source, "netkiln.cu", 1,
                 (const char *const[]){kn_cuda_header},
                 (const char *const[]){KN_CUDA_HEADER_NAME}));
    kiln_status status = build_image(gpu, self, program);
    (void)gpu->api.nvrtcDestroyProgram(&program);
    if (status == KILN_OK && *all->folder)
        write_cached(self, path);
    return status;
}

static void run_job(const void *context, int64_t index, int thread) {
    (void)thread;
    const batch *all = context;
    job *self = &all->jobs[index];
    self->status = obtain(all, self);
    if (self->status != KILN_OK)
        (void)snprintf(self->message, sizeof self->message, "%s", kiln_last_error());
}

static kiln_status load(kn_gpu *gpu, const job *self) {
    KN_REQUIRE(self->status == KILN_OK, self->status, "%s", self->message);
    CUmodule module;
    CUfunction function;
    KN_TRY(KN_DRIVER(gpu, cuModuleLoadData, &module, self->image));
    if (KN_PUSH(&gpu->arena, &gpu->modules, module) != KILN_OK) {
        (void)gpu->api.cuModuleUnload(module);
        return KILN_ERROR_MEMORY;
    }
    KN_TRY(KN_DRIVER(gpu, cuModuleGetFunction, &function, module, KN_CUDA_KERNEL_NAME));
    const char *key = kn_arena_strdup(&gpu->arena, self->source);
    return key ? kn_map_put(&gpu->functions, &gpu->arena, key, function) : KILN_ERROR_MEMORY;
}

static kiln_status compile(kn_gpu *gpu, kn_pool *pool, kn_cuda_kernel *const *kernels, size_t count,
                           kn_arena *scratch) {
    KN_VECTOR(const char *) missing = {0};
    kn_map seen = {0};
    for (size_t i = 0; i < count; i++) {
        const char *source = kernels[i]->source;
        if (kn_map_get(&gpu->functions, source) || kn_map_get(&seen, source))
            continue;
        KN_TRY(kn_map_put(&seen, scratch, source, kernels[i]));
        KN_TRY(KN_PUSH(scratch, &missing, source));
    }
    if (missing.count == 0)
        return KILN_OK;
    batch all = {gpu, .jobs = kn_arena_alloc(scratch, missing.count, sizeof *all.jobs)};
    if (!all.jobs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < missing.count; i++)
        all.jobs[i].source = missing.items[i];
    find_cache(all.folder);
    kn_pool_run(pool, (int64_t)missing.count, run_job, &all);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < missing.count; i++) {
        if (status == KILN_OK)
            status = load(gpu, &all.jobs[i]);
        kn_arena_free(&all.jobs[i].arena);
    }
    return status;
}

kiln_status kn_gpu_compile(kn_gpu *gpu, kn_pool *pool, kn_cuda_kernel *const *kernels,
                           size_t count) {
    kn_arena scratch = {0};
    kiln_status status = compile(gpu, pool, kernels, count, &scratch);
    kn_arena_free(&scratch);
    for (size_t i = 0; status == KILN_OK && i < count; i++)
        kernels[i]->function = kn_map_get(&gpu->functions, kernels[i]->source);
    return status;
}
