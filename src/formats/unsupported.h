/* What a reader or a writer lacks, gathered so that one error names all of it. */
#ifndef KN_FORMATS_UNSUPPORTED_H
#define KN_FORMATS_UNSUPPORTED_H

#include "base/map.h"

/* The nodes that use one operator. */
typedef struct kn_operator_uses {
    const char *op; /* "Resize", "com.microsoft.Gelu", "Add on complex64" */
    KN_VECTOR(const char *) nodes;
} kn_operator_uses;

/* In order of first use. All zeros is an empty list. */
typedef struct kn_unsupported {
    kn_operator_uses **items;
    size_t count, capacity;
    kn_map by_name;
} kn_unsupported;

/* Records that `node` needs what the format spells: an operator's name, and after it whatever
 * narrows the lack down, as in "%s on %s" for an element type. The strings are copied. */
kiln_status kn_unsupported_add(kn_unsupported *list, kn_arena *arena, const char *node,
                               const char *format, ...) KN_PRINTF(4);

/* KILN_OK for an empty list, and otherwise KILN_ERROR_UNSUPPORTED with everything in it. */
kiln_status kn_unsupported_check(const kn_unsupported *list);

#endif
