/* NVRTC, modules and launches. A kernel is compiled as C for the host, under another version of its
 * header, and its threads run in turn: as coroutines if it has barriers. */
#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include "fake.h"

#define MOST_THREADS 256
#define STACK_SIZE 65536

typedef struct machine {
    struct {
        unsigned x;
    } thread, block;
    void (*barrier)(void);
    float (*widen)(uint16_t bits);
    uint16_t (*narrow)(float value);
} machine;

static const char header[] =
    "struct { struct { unsigned x; } thread, block; void (*barrier)(void);\n"
    "  float (*widen)(unsigned short); unsigned short (*narrow)(float); } machine;\n"
    "#define threadIdx machine.thread\n#define blockIdx machine.block\n"
    "#define __syncthreads machine.barrier\n#define __shared__ static\n"
    "#define widen machine.widen\n#define narrow machine.narrow\n"
    "#define KERNEL(threads) const unsigned bound = threads; static void\n"
    "#define UNROLL\n#define ALIGNED(bytes) __attribute__((aligned(bytes)))\n"
    "static float __uint_as_float(unsigned bits) {\n"
    "  return (union { unsigned bits; float value; }){bits}.value; }\n"
    "float acosf(float), acoshf(float), asinf(float), asinhf(float), atanf(float), atanhf(float),\n"
    "  ceilf(float), cosf(float), coshf(float), erfcf(float), erff(float), expf(float),\n"
    "  expm1f(float), fabsf(float), floorf(float), fminf(float, float), log1pf(float), "
    "logf(float),\n"
    "  powf(float, float), rintf(float), sinf(float), sinhf(float), sqrtf(float), tanf(float),\n"
    "  tanhf(float), fmaf(float, float, float);\n";

/* Misaligned vectors and overflowing indices trap. */
static const char command[] =
    "cc -w -pipe -shared -fPIC -nostdlib -fno-strict-aliasing -fsanitize-undefined-trap-on-error "
    "-fsanitize=alignment,signed-integer-overflow,bounds -x c - -o ";

struct _nvrtcProgram { /* NOLINT(bugprone-reserved-identifier): NVRTC's name */
    char *source;
    size_t size;
    char *image; /* its size, then a shared library */
};

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = *minor = 0;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    (void)result;
    return "NVRTC_ERROR_COMPILATION";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
    EXPECT(name && numHeaders == 1 && headers[0] && strstr(src, includeNames[0]));
    *prog = fake_new(sizeof **prog);
    (*prog)->source = strdup(strchr(src, '\n')); /* all but the #include */
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    free((*prog)->source);
    free((*prog)->image);
    fake_delete(*prog);
    return NVRTC_SUCCESS;
}

static void compile(const char *source, const char *path) {
    char line[sizeof command + 64];
    (void)snprintf(line, sizeof line, "%s%s", command, path);
    FILE *compiler = popen(line, "we");
    EXPECT(compiler);
    (void)fprintf(compiler, "%s%s\nconst int has_barriers = %d;\n", header, source,
                  strstr(source, "__syncthreads") != NULL);
    (void)fputs("void entry(long long count, void **p, long long *n) { netkiln(count", compiler);
    int pointers = 0, sizes = 0;
    for (const char *next = source; (next = strstr(next + 1, "__restrict__"));)
        (void)fprintf(compiler, ", p[%d]", pointers++);
    for (const char *next = source; (next = strstr(next + 1, ", long long n"));)
        (void)fprintf(compiler, ", n[%d]", sizes++);
    (void)fprintf(compiler, "); }\nconst int pointers = %d, sizes = %d;\n", pointers, sizes);
    EXPECT(pclose(compiler) == 0);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    EXPECT(numOptions > 0 && strstr(options[0], "--gpu-architecture=sm_"));
    if (fake_refuses("compile"))
        return NVRTC_ERROR_COMPILATION;
    fake_counts.compiled++;
    char path[] = P_tmpdir "/netkiln-kernel-XXXXXX";
    EXPECT(close(mkstemp(path)) == 0);
    if (!fake_is_dry())
        compile(prog->source, path);
    FILE *file = fopen(path, "rbe");
    EXPECT(file && fseek(file, 0, SEEK_END) == 0);
    size_t size = (size_t)ftell(file);
    rewind(file);
    prog->size = sizeof size + size;
    prog->image = malloc(prog->size);
    EXPECT(prog->image && fread(prog->image + sizeof size, 1, size, file) == size);
    memcpy(prog->image, &size, sizeof size);
    EXPECT(fclose(file) == 0 && unlink(path) == 0);
    return NVRTC_SUCCESS;
}

static const char compiler_log[] = "netkiln.cu(1): the test asked for it";

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    EXPECT(prog);
    *logSizeRet = sizeof compiler_log;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    EXPECT(prog);
    memcpy(log, compiler_log, sizeof compiler_log);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    *cubinSizeRet = prog->size;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    memcpy(cubin, prog->image, prog->size);
    return NVRTC_SUCCESS;
}

struct CUmod_st {
    void *library;
    machine *machine;
    void (*entry)(long long count, void **pointers, long long *sizes);
    int pointers, sizes;
    unsigned bound;
    bool has_barriers;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    fake_expect_context();
    CUmodule self = *module = fake_new(sizeof *self);
    if (fake_is_dry())
        return CUDA_SUCCESS;
    char path[] = P_tmpdir "/netkiln-module-XXXXXX";
    size_t size;
    memcpy(&size, image, sizeof size);
    int file = mkstemp(path);
    EXPECT(write(file, (const char *)image + sizeof size, size) == (ssize_t)size && !close(file));
    self->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    EXPECT(self->library && unlink(path) == 0);
    self->machine = dlsym(self->library, "machine");
    self->entry = (void (*)(long long, void **, long long *))dlsym(self->library, "entry");
    self->pointers = *(int *)dlsym(self->library, "pointers");
    self->sizes = *(int *)dlsym(self->library, "sizes");
    self->bound = *(unsigned *)dlsym(self->library, "bound");
    self->has_barriers = *(int *)dlsym(self->library, "has_barriers");
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod) {
    EXPECT(!hmod->library || dlclose(hmod->library) == 0);
    fake_delete(hmod);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    EXPECT(strcmp(name, "netkiln") == 0);
    *hfunc = (CUfunction)hmod;
    return CUDA_SUCCESS;
}

typedef struct launch {
    CUmodule module;
    unsigned blocks, threads;
    long long count;
    void *pointers[256];
    long long sizes[256];
} launch;

/* Only one launch runs at a time. */
static launch *running;
static ucontext_t scheduler, coroutines[MOST_THREADS];
static unsigned finished;

/* Through getcontext, because AddressSanitizer prints a warning when it sees swapcontext. */
static void switch_to(ucontext_t *from, const ucontext_t *to) {
    volatile bool is_back = false;
    EXPECT(getcontext(from) == 0);
    if (!is_back) {
        is_back = true;
        (void)setcontext(to);
    }
}

static void barrier(void) {
    switch_to(&coroutines[running->module->machine->thread.x], &scheduler);
}

static void run_thread(void) {
    running->module->entry(running->count, running->pointers, running->sizes);
    finished++;
}

static void start_coroutine(unsigned thread) {
    static char stacks[MOST_THREADS][STACK_SIZE];
    EXPECT(getcontext(&coroutines[thread]) == 0);
    coroutines[thread].uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_SIZE};
    coroutines[thread].uc_link = &scheduler;
    makecontext(&coroutines[thread], run_thread, 0);
}

/* The threads' order changes at each barrier, so that a missing one shows. */
static void run_block(const launch *self) {
    for (unsigned i = 0; self->module->has_barriers && i < self->threads; i++)
        start_coroutine(i);
    finished = 0;
    for (unsigned round = self->module->machine->block.x; !finished; round++) {
        for (unsigned i = 0; i < self->threads; i++) {
            unsigned thread = self->module->machine->thread.x =
                round % 2 ? self->threads - 1 - i : i;
            if (self->module->has_barriers)
                switch_to(&scheduler, &coroutines[thread]);
            else
                run_thread();
        }
    }
    EXPECT(finished == self->threads);
}

static void run_launch(void *data) {
    running = data;
    for (unsigned block = 0; block < running->blocks; block++) {
        *running->module->machine = (machine){{0}, {block}, barrier, fake_widen, fake_narrow};
        run_block(running);
    }
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
    EXPECT(f && gridDimX > 0 && gridDimY * gridDimZ * blockDimY * blockDimZ == 1);
    EXPECT(blockDimX > 0 && blockDimX <= MOST_THREADS && !sharedMemBytes && !extra);
    launch made = {(CUmodule)f, gridDimX, blockDimX, *(long long *)kernelParams[0]};
    EXPECT(fake_is_dry() || blockDimX <= made.module->bound);
    for (int i = 0; i < made.module->pointers; i++) {
        made.pointers[i] = *(void **)kernelParams[1 + i];
        fake_expect_device(made.pointers[i], 1);
    }
    for (int i = 0; i < made.module->sizes; i++)
        made.sizes[i] = *(long long *)kernelParams[1 + made.module->pointers + i];
    fake_counts.launches++;
    fake_queue(hStream, run_launch, &made, sizeof made);
    return CUDA_SUCCESS;
}
