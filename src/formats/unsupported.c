#include "formats/unsupported.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/util.h"

enum { NODES_SHOWN = 3, LONGEST_NAME = 512 };

kiln_status kn_unsupported_add(kn_unsupported *list, kn_arena *arena, const char *node,
                               const char *format, ...) {
    char op[LONGEST_NAME];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(op, sizeof op, format, arguments);
    va_end(arguments);

    kn_operator_uses *uses = kn_map_get(&list->by_name, op);
    if (!uses) {
        uses = kn_arena_alloc(arena, 1, sizeof *uses);
        const char *name = kn_arena_strdup(arena, op);
        if (!uses || !name)
            return KILN_ERROR_MEMORY;
        uses->op = name;
        KN_TRY(kn_map_put(&list->by_name, arena, name, uses));
        KN_TRY(KN_PUSH(arena, list, uses));
    }
    node = kn_arena_strdup(arena, node);
    return node ? KN_PUSH(arena, &uses->nodes, node) : KILN_ERROR_MEMORY;
}

/* The operators come first, so that all of them are named even if the message is cut. */
kiln_status kn_unsupported_check(const kn_unsupported *list) {
    if (list->count == 0)
        return KILN_OK;
    kn_error_set("unsupported operator%s", list->count > 1 ? "s" : "");
    for (size_t i = 0; list->count > 1 && i < list->count; i++)
        kn_error_append("%s %s", i ? "," : "", list->items[i]->op);
    for (size_t i = 0; i < list->count; i++) {
        const kn_operator_uses *uses = list->items[i];
        kn_error_append("%s %s in", i ? ";" : ":", uses->op);
        for (size_t j = 0; j < KN_MIN(uses->nodes.count, NODES_SHOWN); j++)
            kn_error_append("%s '%s'", j ? "," : "", uses->nodes.items[j]);
        if (uses->nodes.count > NODES_SHOWN)
            kn_error_append(" and %zu more", uses->nodes.count - NODES_SHOWN);
    }
    return KILN_ERROR_UNSUPPORTED;
}
