/* What the user should be told about a success: what was stripped, ignored or assumed. */
#ifndef KN_BASE_NOTES_H
#define KN_BASE_NOTES_H

#include "base/arena.h"

/* All zeros is an empty list. */
typedef struct kn_notes {
    kn_arena arena;
    KN_VECTOR(const char *) lines;
} kn_notes;

/* A note is worded as an error message is. */
#define KN_NOTE(notes, ...) kn_notes_add(notes, kn_arena_printf(&(notes)->arena, __VA_ARGS__))

static inline kiln_status kn_notes_add(kn_notes *notes, const char *line) {
    return line ? KN_PUSH(&notes->arena, &notes->lines, line) : KILN_ERROR_MEMORY;
}

static inline const char *kn_plural(size_t count) {
    return count == 1 ? "" : "s";
}

#endif
