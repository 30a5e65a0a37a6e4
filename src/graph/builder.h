/* Spelling one operator as several, without a check after each:
 *
 *     kn_builder b = {graph, node->name};
 *     kn_value *gate = KN_BUILD(&b, &kn_op_sigmoid, NULL, x);
 *     *result = KN_BUILD(&b, &kn_op_mul, NULL, x, gate);
 *     return b.status;
 *
 * After a failure every call does nothing, and gives a scalar of no element type, so that code
 * which looks at a result's type needs no check either. */
#ifndef KN_GRAPH_BUILDER_H
#define KN_GRAPH_BUILDER_H

#include "base/util.h"
#include "graph/graph.h"

typedef struct kn_builder {
    kn_graph *graph;
    const char *name;   /* of every node and constant that it adds */
    kiln_status status; /* the first failure; this thread's message is still that one's */
} kn_builder;

/* Adds a node, as kn_graph_append does, and gives its first result. */
kn_value *kn_build(kn_builder *builder, const kn_op *op, const kn_attrs *attrs,
                   kn_value *const *inputs, int count);
#define KN_BUILD(builder, op, attrs, ...)                                                          \
    kn_build(builder, op, attrs, (kn_value *[]){__VA_ARGS__},                                      \
             (int)KN_COUNT_OF(((kn_value *[]){__VA_ARGS__})))
/* Another result of the node that gave `first`. */
kn_value *kn_build_result(const kn_builder *builder, kn_value *first, int index);
/* `x` itself if it has that element type. */
kn_value *kn_build_cast(kn_builder *builder, kn_value *x, kiln_dtype dtype);

/* Constants. */
kn_value *kn_build_data(kn_builder *builder, const kn_type *type, const void *data);
kn_value *kn_build_scalar(kn_builder *builder, kiln_dtype dtype, double value);
/* An int64 list. */
kn_value *kn_build_ints(kn_builder *builder, const int64_t *values, int count);
#define KN_BUILD_INTS(builder, ...)                                                                \
    kn_build_ints(builder, (int64_t[]){__VA_ARGS__}, (int)KN_COUNT_OF(((int64_t[]){__VA_ARGS__})))

#endif
