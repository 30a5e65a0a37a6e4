/* Opening the back end: choosing the kernels and sizing up the cache. */
#include "cpu/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/clock.h"
#include "base/memory.h"
#include "cpu/lowering.h"

#ifdef __x86_64__
/* Older compilers' __builtin_cpu_supports does not know it. */
static bool has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

void kn_cpu_supported_kernels(const kn_kernels *sets[KN_MAX_KERNEL_SETS + 1]) {
#if defined(__x86_64__)
    /* These also check that the operating system saves the wide registers. */
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi") && has_f16c()) {
        if (__builtin_cpu_supports("avx512f"))
            *sets++ = &kn_kernels_avx512;
        *sets++ = &kn_kernels_avx2;
    }
#elif defined(__aarch64__)
    *sets++ = &kn_kernels_neon;
#endif
    *sets++ = &kn_kernels_generic;
    *sets = NULL;
}

/* Higher is more capable; -1 for a name that is not an instruction set. */
static int isa_level(const char *name) {
    if (strcmp(name, "avx512") == 0)
        return 2;
    if (strcmp(name, "avx2") == 0 || strcmp(name, "neon") == 0)
        return 1;
    return strcmp(name, "generic") == 0 ? 0 : -1;
}

static int64_t level1_cache_size(void) {
    long size = 0;
#ifdef _SC_LEVEL1_DCACHE_SIZE
    size = sysconf(_SC_LEVEL1_DCACHE_SIZE);
#endif
    return KN_MAX(size, 32 << 10);
}

static int64_t level2_cache_size(void) {
    long size = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    size = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    /* Outside this range the figure is missing, or is that of a cache which cores share. */
    return size >= (256 << 10) && size <= (2 << 20) ? size : 512 << 10;
}

kiln_status kn_cpu_open(const kn_kernels *kernels, const kiln_plan_options *options, void **state) {
    kn_cpu *cpu = kn_alloc(1, sizeof *cpu);
    *state = cpu;
    if (!cpu)
        return KILN_ERROR_MEMORY;
    cpu->kernels = kernels;
    cpu->may_reorder = options->mode == KILN_MODE_FAST;
    cpu->expected_runs = options->expected_runs;
    cpu->weights.shares_chunks = options->mode != KILN_MODE_EAGER;
    cpu->first_cache_size = level1_cache_size();
    cpu->cache_size = level2_cache_size();
    return KILN_OK;
}

static kiln_status open_best(const kiln_plan_options *options, void **state) {
    const kn_kernels *sets[KN_MAX_KERNEL_SETS + 1], **best = sets;
    kn_cpu_supported_kernels(sets);
    const char *cap = getenv("KILN_ISA");
    if (cap && *cap) {
        KN_REQUIRE(isa_level(cap) >= 0, KILN_ERROR_ARGUMENT,
                   "KILN_ISA is '%s'; it must be generic, avx2, avx512 or neon", cap);
        while (best[1] && isa_level((*best)->isa) > isa_level(cap))
            best++;
    }
    return kn_cpu_open(*best, options, state);
}

static void close_cpu(void *state) {
    kn_cpu *cpu = state;
    kn_store_free(&cpu->weights);
    kn_free(cpu);
}

static const char *isa_of(const void *state) {
    return ((const kn_cpu *)state)->kernels->isa;
}

static double peak_flops(const void *state) {
    const kn_kernels *kernels = ((const kn_cpu *)state)->kernels;
    const int64_t rounds = 200000;
    double shortest = INFINITY;
    for (int trial = 0; trial < 30; trial++) {
        double start = kn_clock_seconds();
        (void)kernels->peak(rounds, 0.5f);
        shortest = fmin(shortest, kn_clock_seconds() - start);
    }
    return (double)rounds * kernels->peak_flops_per_round / shortest;
}

const kn_backend kn_cpu_backend = {
    .name = "cpu",
    .open = open_best,
    .close = close_cpu,
    .isa = isa_of,
    .peak_flops = peak_flops,
    .lower = kn_cpu_lower,
    .packs_float16 = true,
};
