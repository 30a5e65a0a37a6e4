#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/testing.h"
#include "base/util.h"

#if KN_ADDRESS_SANITIZER /* an exact block for each allocation, so that overruns are seen */
#define BLOCK_SIZE ((size_t)0)
#define GRAIN 1
#else
#define BLOCK_SIZE ((size_t)16 << 10)
#define GRAIN alignof(max_align_t)
#endif

#define FIRST_BLOCK_SIZE ((size_t)960)

struct kn_arena_block {
    struct kn_arena_block *next;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

struct kn_arena_cleanup {
    struct kn_arena_cleanup *next;
    void (*run)(void *object);
    void *object;
};

static bool (*request_hook)(size_t size);

void kn_arena_set_hook(bool (*hook)(size_t size)) {
    request_hook = hook;
}

bool kn_arena_grants(size_t size) {
    if (!request_hook || request_hook(size))
        return true;
    kn_error_set("out of memory");
    return false;
}

void kn_arena_free(kn_arena *arena) {
    for (struct kn_arena_cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->run(cleanup->object);
    while (arena->blocks) {
        struct kn_arena_block *next = arena->blocks->next;
        kn_free(arena->blocks);
        arena->blocks = next;
    }
    arena->cleanups = NULL;
}

void *kn_arena_alloc(kn_arena *arena, size_t count, size_t size) {
    size_t total;
    if (__builtin_mul_overflow(count, size, &total) || total > SIZE_MAX / 4)
        total = SIZE_MAX / 4; /* which kn_alloc refuses */
    total = (size_t)kn_round_up((int64_t)total, GRAIN);
    if (!kn_arena_grants(total))
        return NULL;

    struct kn_arena_block *block = arena->blocks;
    if (!block || !BLOCK_SIZE || total > block->size - block->used) {
        /* Blocks start small and double, since a model may have a few arenas for each branch. */
        size_t usual = block ? 2 * KN_MAX(block->size, FIRST_BLOCK_SIZE) : FIRST_BLOCK_SIZE;
        size_t room = KN_MAX(total, usual > BLOCK_SIZE ? BLOCK_SIZE : usual);
        block = kn_alloc(1, sizeof *block + room);
        if (!block)
            return NULL;
        block->size = room;
        /* A block that is full at once goes second, so that the first one's room is not lost. */
        struct kn_arena_block **link =
            room == total && arena->blocks ? &arena->blocks->next : &arena->blocks;
        block->next = *link;
        *link = block;
    }
    block->used += total;
    return block->bytes + block->used - total;
}

void *kn_arena_copy(kn_arena *arena, const void *data, size_t size) {
    void *copy = kn_arena_alloc(arena, size, 1);
    return copy && size ? memcpy(copy, data, size) : copy;
}

char *kn_arena_strdup(kn_arena *arena, const char *text) {
    return kn_arena_copy(arena, text, strlen(text) + 1);
}

char *kn_arena_strndup(kn_arena *arena, const char *text, size_t length) {
    char *copy = kn_arena_alloc(arena, length + 1, 1);
    return copy && length ? memcpy(copy, text, length) : copy;
}

char *kn_arena_printf(kn_arena *arena, const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, arguments);
    size_t size = length < 0 ? SIZE_MAX : (size_t)length + 1;
    char *text = kn_arena_alloc(arena, size, 1);
    if (text)
        (void)vsnprintf(text, size, format, again);
    va_end(again);
    va_end(arguments);
    return text;
}

kiln_status kn_arena_defer(kn_arena *arena, void (*cleanup)(void *object), void *object) {
    struct kn_arena_cleanup *entry = kn_arena_alloc(arena, 1, sizeof *entry);
    if (!entry) {
        cleanup(object);
        return KILN_ERROR_MEMORY;
    }
    *entry = (struct kn_arena_cleanup){arena->cleanups, cleanup, object};
    arena->cleanups = entry;
    return KILN_OK;
}

bool kn_arena_reserve(kn_arena *arena, void *items, size_t count, size_t *capacity, size_t size) {
    if (count < *capacity)
        return kn_arena_grants(size);
    size_t grown = KN_MAX(2 * count, 8);
    void *old_items, *new_items = kn_arena_alloc(arena, grown, size);
    if (!new_items)
        return false;
    memcpy(&old_items, items, sizeof old_items);
    if (count)
        memcpy(new_items, old_items, count * size);
    memcpy(items, &new_items, sizeof new_items);
    *capacity = grown;
    return true;
}
