#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE ((size_t)2 << 20)
/* No machine has this much, and sanitizers abort rather than fail above it. */
#define LARGEST_BLOCK ((size_t)1 << 39)

static bool (*allocation_hook)(size_t size);

void kn_alloc_set_hook(bool (*hook)(size_t size)) {
    allocation_hook = hook;
}

static bool allowed(size_t size) {
    return size <= LARGEST_BLOCK && (!allocation_hook || allocation_hook(size));
}

static void *reported(void *block, size_t size) {
    if (!block)
        kn_error_set("out of memory: cannot allocate %zu bytes", size);
    return block;
}

void *kn_alloc(size_t count, size_t size) {
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        total = SIZE_MAX;
    return reported(allowed(total) ? calloc(1, total ? total : 1) : NULL, total);
}

void *kn_alloc_aligned(size_t size) {
    void *block = NULL;
    bool huge = size >= HUGE_PAGE;
    if (!allowed(size) || posix_memalign(&block, huge ? HUGE_PAGE : KN_ALIGNMENT, size ? size : 1))
        return reported(NULL, size);
#ifdef MADV_HUGEPAGE
    if (huge) /* only advice: the block works either way */
        (void)madvise(block, size / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return block;
}

void *kn_realloc(void *block, size_t size) {
    return reported(allowed(size) ? realloc(block, size ? size : 1) : NULL, size);
}

char *kn_strdup(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = kn_alloc(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

void kn_free(void *block) {
    free(block);
}

void kiln_string_free(char *string) {
    kn_free(string);
}
