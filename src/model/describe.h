/* The pieces that the JSON documents share; docs/json.md describes them. Each gives a new
 * reference, or NULL if memory runs out. */
#ifndef KN_MODEL_DESCRIBE_H
#define KN_MODEL_DESCRIBE_H

#include "base/json.h"
#include "base/notes.h"
#include "graph/graph.h"

/* Null for a rank below 0, which is how an unknown one reads. */
json_t *kn_describe_shape(const kn_type *type, const kn_symbols *symbols);
json_t *kn_describe_tensor(const char *name, const kn_type *type, const kn_symbols *symbols);
/* These four take NULL for an empty list. */
json_t *kn_describe_inputs(const kn_graph *graph);
json_t *kn_describe_outputs(const kn_graph *graph);
json_t *kn_describe_states(const kn_graph *graph);
json_t *kn_describe_dict(const kiln_dict *dict);
json_t *kn_describe_strings(const char *const *strings, size_t count);

#endif
