#include "heap.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/testing.h"

/* These run before the sanitizer has started. */
#define BARE __attribute__((no_sanitize("address", "undefined")))
#define REPLACES BARE __attribute__((visibility("default")))

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
#if KN_ADDRESS_SANITIZER
#define NEXT(name) __interceptor_##name
size_t __sanitizer_get_current_allocated_bytes(void);
#else
#define NEXT(name) __libc_##name
#endif
void *NEXT(malloc)(size_t size);
void *NEXT(calloc)(size_t count, size_t size);
void *NEXT(realloc)(void *block, size_t size);
void *NEXT(memalign)(size_t alignment, size_t size);
void NEXT(free)(void *block);

static bool (*allocation_hook)(size_t size);
static atomic_size_t live_bytes;

void heap_set_hook(bool (*hook)(size_t size)) {
    allocation_hook = hook;
}

size_t heap_live_bytes(void) {
#if KN_ADDRESS_SANITIZER /* which also allocates without calling malloc, as for strdup */
    return __sanitizer_get_current_allocated_bytes();
#else
    return live_bytes;
#endif
}

BARE static bool granted(size_t size) {
    if (!allocation_hook || allocation_hook(size))
        return true;
    errno = ENOMEM;
    return false;
}

BARE static size_t size_of(void *block) {
    return KN_ADDRESS_SANITIZER ? 0 : malloc_usable_size(block);
}

BARE static void *counted(void *block) {
    live_bytes += size_of(block);
    return block;
}

REPLACES void *malloc(size_t size) {
    return granted(size) ? counted(NEXT(malloc)(size)) : NULL;
}

REPLACES void *calloc(size_t count, size_t size) {
    return granted(count * size) ? counted(NEXT(calloc)(count, size)) : NULL;
}

REPLACES void *realloc(void *block, size_t size) {
    if (!granted(size))
        return NULL;
    size_t before = size_of(block);
    void *moved = NEXT(realloc)(block, size);
    if (moved || !size)
        live_bytes -= before;
    return counted(moved);
}

REPLACES int posix_memalign(void **block, size_t alignment, size_t size) {
    *block = granted(size) ? counted(NEXT(memalign)(alignment, size)) : NULL;
    return *block ? 0 : ENOMEM;
}

REPLACES void free(void *block) {
    live_bytes -= size_of(block);
    NEXT(free)(block);
}
/* NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
