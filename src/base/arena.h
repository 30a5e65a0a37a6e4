/* Memory that is freed all at once, and arrays that grow inside it. A function that needs several
 * temporaries takes them from one arena and so has a single thing to clean up. Failures return
 * NULL with the message set, as in memory.h. */
#ifndef KN_BASE_ARENA_H
#define KN_BASE_ARENA_H

#include "base/status.h"

/* All zeros is an empty arena. */
typedef struct kn_arena {
    struct kn_arena_block *blocks;
    struct kn_arena_cleanup *cleanups;
} kn_arena;

/* Runs the cleanups, latest first, frees the memory and leaves the arena empty. */
void kn_arena_free(kn_arena *arena);

/* Zeroed, and aligned for any scalar type. */
void *kn_arena_alloc(kn_arena *arena, size_t count, size_t size);
void *kn_arena_copy(kn_arena *arena, const void *data, size_t size);
char *kn_arena_strdup(kn_arena *arena, const char *text);
/* Exactly `length` bytes and a terminator. */
char *kn_arena_strndup(kn_arena *arena, const char *text, size_t length);
char *kn_arena_printf(kn_arena *arena, const char *format, ...) KN_PRINTF(2);

/* Calls `cleanup(object)` when the arena is freed, or at once if this call fails. */
kiln_status kn_arena_defer(kn_arena *arena, void (*cleanup)(void *object), void *object);

/* A growing array; all zeros is an empty one. Growth moves the items. */
#define KN_VECTOR(type)                                                                            \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses): a type */                              \
        size_t count, capacity;                                                                    \
    }

/* Appends an item and evaluates to a status. `vector` is evaluated more than once. */
#define KN_PUSH(arena, vector, ...)                                                                \
    (kn_arena_reserve(arena, &(vector)->items, (vector)->count, &(vector)->capacity,               \
                      sizeof *(vector)->items)                                                     \
         ? ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count++, KILN_OK)          \
         : KILN_ERROR_MEMORY)

/* KN_PUSH's helper: makes room for one more item. `items` is the address of the array pointer. */
bool kn_arena_reserve(kn_arena *arena, void *items, size_t count, size_t *capacity, size_t size);

#endif
