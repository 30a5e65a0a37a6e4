/* The limit on reading a function or a body again. A call does that, and so does a loop whose types
 * have not settled, so a few that each use the next twice would otherwise never end. */
#ifndef KN_FORMATS_EXPANSION_H
#define KN_FORMATS_EXPANSION_H

#include "base/limits.h"
#include "base/status.h"

/* Adds one more reading to `*total`. Since each reading copies them, `bytes` of names, ports and
 * attributes count as further nodes. */
static inline kiln_status kn_expansion_add(size_t *total, size_t nodes, size_t bytes) {
    const size_t bytes_of_node = 512;
    *total += 1 + nodes + bytes / bytes_of_node;
    KN_REQUIRE(*total <= KN_MAX_INLINED_NODES, KILN_ERROR_UNSUPPORTED,
               "the model's functions and loops expand to more than %d nodes",
               KN_MAX_INLINED_NODES);
    return KILN_OK;
}

#endif
