#include "base/memory.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/budget.h"
#include "base/util.h"

#define HUGE_PAGE ((size_t)2 << 20)

static bool (*allocation_hook)(size_t size);

void kn_alloc_set_hook(bool (*hook)(size_t size)) {
    allocation_hook = hook;
}

static void *refused(size_t size) {
    kn_error_set("out of memory: cannot allocate %s", kn_size_text(size).text);
    return NULL;
}

/* Takes the part of `size` that is not `counted` already from the budget. */
static bool allowed(size_t size, size_t counted) {
    if (allocation_hook && !allocation_hook(size)) {
        (void)refused(size);
        return false;
    }
    return size <= counted || kn_budget_take(size - counted) == KILN_OK;
}

/* Replaces the `size` that was taken by the block's real size, which is all that kn_free knows. */
static void *settled(void *block, size_t size) {
    kn_budget_adjust((int64_t)malloc_usable_size(block) - (int64_t)size);
    return block ? block : refused(size);
}

void *kn_alloc(size_t count, size_t size) {
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        total = SIZE_MAX;
    return allowed(total, 0) ? settled(calloc(1, total ? total : 1), total) : NULL;
}

void *kn_alloc_aligned(size_t size) {
    if (!allowed(size, 0))
        return NULL;
    void *block;
    bool huge = size >= HUGE_PAGE;
    if (posix_memalign(&block, huge ? HUGE_PAGE : KN_ALIGNMENT, size ? size : 1) != 0)
        return settled(NULL, size);
#ifdef MADV_HUGEPAGE
    if (huge) /* only advice: the block works either way */
        (void)madvise(block, size / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return settled(block, size);
}

void *kn_realloc(void *block, size_t size) {
    size_t counted = malloc_usable_size(block);
    if (!allowed(size, counted))
        return NULL;
    void *moved = realloc(block, size ? size : 1);
    if (!moved)
        kn_budget_adjust((int64_t)counted); /* the old block stays */
    return settled(moved, KN_MAX(size, counted));
}

char *kn_strdup(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = kn_alloc(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

void kn_free(void *block) {
    if (block)
        kn_budget_adjust(-(int64_t)malloc_usable_size(block));
    free(block);
}

void kiln_string_free(char *string) {
    kn_free(string);
}
