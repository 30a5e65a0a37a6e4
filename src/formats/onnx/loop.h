/* A counted loop over plain values, which is what Loop and both kinds of Scan come down to. */
#ifndef KN_FORMATS_ONNX_LOOP_H
#define KN_FORMATS_ONNX_LOOP_H

#include "formats/onnx/reader.h"
#include "graph/builder.h"

/* Adds the nodes of one trip. `inputs` are the trip's number, from 0, and the carried values.
 * `outputs` takes a scalar condition, or NULL to go on, then the carried and the stacked values. */
typedef kiln_status kn_onnx_trip(void *context, kn_value *const *inputs, kn_value **outputs);

typedef struct kn_onnx_loop {
    kn_onnx_reader *reader;
    const char *name;
    kn_value *limit, *go; /* scalars; either may be NULL */
    bool counts;          /* without this or a limit, a trip's number is NULL */
    bool runs_to_limit;   /* no trip gives a condition */
    size_t carried, stacked;
    kn_onnx_trip *trip;
    void *context;
} kn_onnx_loop;

/* `results` takes the last carried values, and then the stacks. */
kiln_status kn_onnx_add_loop(kn_onnx_loop *loop, kn_value *const *initial, kn_value **results);

/* A list of NULLs; itself NULL if memory runs out. */
static inline kn_value **kn_onnx_new_values(kn_onnx_reader *reader, size_t count) {
    return kn_arena_alloc(&reader->arena, count, sizeof(kn_value *));
}
kiln_status kn_onnx_pack(kn_onnx_reader *reader, kn_value *const *values, size_t count,
                         kn_term **tuple);
kiln_status kn_onnx_unpack(kn_onnx_reader *reader, const kn_term *tuple, kn_value **values);
/* A tensor of one element, as a scalar. */
kn_value *kn_onnx_scalar(kn_builder *builder, kn_value *value);
/* The graph in the attribute of that name, which must be there. */
kiln_status kn_onnx_find_body(const kn_onnx_node *node, const char *name,
                              const kn_onnx_graph **body);

kiln_status kn_onnx_add_scan(kn_onnx_scope *scope, const kn_onnx_node *node,
                             kn_value *const *inputs, kn_value **outputs);

#endif
