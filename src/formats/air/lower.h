/* What the lowerings share. Each gives a node's first result, or NULL to keep the node with the
 * site's inputs and attributes, which it may have changed. */
#ifndef KN_FORMATS_AIR_LOWER_H
#define KN_FORMATS_AIR_LOWER_H

#include "passes/composites.h"

/* A node of the source, and its inputs in the target. */
typedef struct kn_air_site {
    kn_builder *b;
    const kn_node *node;
    kn_value **in;
    kn_attrs attrs;
} kn_air_site;

static inline kn_value *kn_air_rebuild(kn_air_site *s) {
    return kn_build(s->b, s->node->op, &s->attrs, s->in, s->node->input_count);
}

kn_value *kn_air_lower_window(kn_air_site *s);

#endif
