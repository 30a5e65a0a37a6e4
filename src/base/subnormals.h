/* Subnormal numbers slow some processors a hundredfold, so tuned kernels treat them as zero. The
 * setting belongs to the thread. */
#ifndef KN_BASE_SUBNORMALS_H
#define KN_BASE_SUBNORMALS_H

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
/* Flush to zero and read as zero, round to nearest, all exceptions masked. */
#define KN_FLOAT_MODE_FLUSH 0x9FC0u

static inline uint64_t kn_float_mode(void) {
    return _mm_getcsr();
}

static inline void kn_float_mode_set(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
/* Flush to zero, round to nearest, no traps. */
#define KN_FLOAT_MODE_FLUSH (1u << 24)

static inline uint64_t kn_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void kn_float_mode_set(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#define KN_FLOAT_MODE_FLUSH 0

static inline uint64_t kn_float_mode(void) {
    return 0;
}

static inline void kn_float_mode_set(uint64_t mode) {
    (void)mode;
}
#endif

/* Starts flushing, and returns the mode to give back to kn_float_mode_set. */
static inline uint64_t kn_flush_subnormals(void) {
    uint64_t previous = kn_float_mode();
    kn_float_mode_set(KN_FLOAT_MODE_FLUSH);
    return previous;
}

#endif
