#include "graph/builder.h"

static const kn_value nothing = {.name = ""};

static kn_value *unless_failed(const kn_builder *builder, kn_value *value) {
    return builder->status == KILN_OK ? value : (kn_value *)&nothing;
}

kn_value *kn_build(kn_builder *builder, const kn_op *op, const kn_attrs *attrs,
                   kn_value *const *inputs, int count) {
    const kn_node *node = NULL;
    if (builder->status == KILN_OK)
        builder->status =
            kn_graph_append(builder->graph, builder->name, op, attrs, inputs, count, &node);
    return unless_failed(builder, node ? node->outputs[0] : NULL);
}

kn_value *kn_build_result(const kn_builder *builder, kn_value *first, int index) {
    return unless_failed(builder, first->producer ? first->producer->outputs[index] : NULL);
}

kn_value *kn_build_cast(kn_builder *builder, kn_value *x, kiln_dtype dtype) {
    return x->type.dtype == dtype ? x : KN_BUILD(builder, &kn_op_cast, &(kn_attrs){.to = dtype}, x);
}

kn_value *kn_build_data(kn_builder *builder, const kn_type *type, const void *data) {
    kn_value *value = NULL;
    if (builder->status == KILN_OK)
        builder->status = kn_graph_add_data(builder->graph, builder->name, type, data, &value);
    return unless_failed(builder, value);
}

kn_value *kn_build_scalar(kn_builder *builder, kiln_dtype dtype, double value) {
    uint64_t element = 0;
    if (builder->status == KILN_OK)
        kn_store_real(dtype, &element, 0, value);
    return kn_build_data(builder, &(kn_type){dtype}, &element);
}

kn_value *kn_build_ints(kn_builder *builder, const int64_t *values, int count) {
    return kn_build_data(builder, &(kn_type){KILN_INT64, 1, {count}}, values);
}
