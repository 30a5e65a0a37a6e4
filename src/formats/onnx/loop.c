#include "formats/onnx/loop.h"

kiln_status kn_onnx_pack(kn_onnx_reader *reader, kn_value *const *values, size_t count,
                         kn_term **tuple) {
    kn_term **items = kn_arena_alloc(&reader->arena, count, sizeof *items);
    if (!items)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        KN_TRY(kn_term_tensor(&reader->arena, values[i], &items[i]));
    return kn_term_tuple(&reader->arena, items, count, tuple);
}

kiln_status kn_onnx_unpack(kn_onnx_reader *reader, const kn_term *tuple, kn_value **values) {
    for (size_t i = 0; i < tuple->count; i++)
        KN_TRY(kn_specializer_read(reader->specializer, tuple->items[i], &values[i]));
    return KILN_OK;
}

kn_value *kn_onnx_scalar(kn_builder *builder, kn_value *value) {
    if (!value || value->type.rank == 0)
        return value;
    return KN_BUILD(builder, &kn_op_reshape, NULL, value,
                    kn_build_ints(builder, (int64_t[]){0}, 0));
}

kiln_status kn_onnx_find_body(const kn_onnx_node *node, const char *name,
                              const kn_onnx_graph **body) {
    const kn_onnx_attribute *attribute = kn_onnx_attribute_named(&node->attributes, name);
    KN_REQUIRE(attribute && attribute->graph, KILN_ERROR_FORMAT,
               KN_NODE_FORMAT ": attribute `%s` must be a graph", node->name, node->op, name);
    *body = attribute->graph;
    return KILN_OK;
}

/* Whether the trip of this number runs. */
static kn_value *may_go(kn_builder *b, const kn_onnx_loop *loop, kn_value *number, kn_value *go) {
    if (!loop->limit)
        return go ? go : kn_build_scalar(b, KILN_BOOL, 1);
    kn_value *within = KN_BUILD(b, &kn_op_less, NULL, number, loop->limit);
    return go ? KN_BUILD(b, &kn_op_and, NULL, within, go) : within;
}

/* The counter, where there is one, is carried in front of the others. */
static kiln_status add_trip(kn_specializer *specializer, void *context, kn_term *const *arguments,
                            size_t count, kn_term **result) {
    (void)specializer;
    (void)count;
    const kn_onnx_loop *loop = context;
    kn_onnx_reader *reader = loop->reader;
    kn_value **inputs = kn_onnx_new_values(reader, 1 + loop->carried);
    kn_value **outputs = kn_onnx_new_values(reader, 1 + loop->carried + loop->stacked);
    if (!inputs || !outputs)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_onnx_unpack(reader, arguments[0], inputs + !loop->counts));
    KN_TRY(loop->trip(loop->context, inputs, outputs));

    kn_builder b = {reader->graph, loop->name};
    kn_value *go = outputs[0];
    if (loop->counts)
        outputs[0] = KN_BUILD(&b, &kn_op_add, NULL, inputs[0], kn_build_scalar(&b, KILN_INT64, 1));
    go = may_go(&b, loop, outputs[0], go);
    KN_TRY(b.status);
    kn_term *parts[3];
    KN_TRY(kn_term_tensor(&reader->arena, go, &parts[0]));
    KN_TRY(kn_onnx_pack(reader, outputs + !loop->counts, loop->counts + loop->carried, &parts[1]));
    KN_TRY(kn_onnx_pack(reader, outputs + 1 + loop->carried, loop->stacked, &parts[2]));
    return kn_term_tuple(&reader->arena, parts, 3, result);
}

/* A While does not know how tall its stacks are, so a Reshape says it where the file does. */
static kn_value *with_height(kn_builder *b, const kn_onnx_loop *loop, kn_value *stack) {
    const kiln_tensor *limit = loop->limit ? kn_value_known(loop->limit) : NULL;
    if (!loop->runs_to_limit || !limit || kn_load_int(KILN_INT64, limit->data, 0) <= 0)
        return stack;
    const int64_t copied[KN_MAX_RANK] = {0};
    kn_value *shape = KN_BUILD(b, &kn_op_concat, &(kn_attrs){.axis = 0},
                               KN_BUILD(b, &kn_op_reshape, NULL, loop->limit, KN_BUILD_INTS(b, 1)),
                               kn_build_ints(b, copied, stack->type.rank - 1));
    return KN_BUILD(b, &kn_op_reshape, NULL, stack, shape);
}

kiln_status kn_onnx_add_loop(kn_onnx_loop *loop, kn_value *const *initial, kn_value **results) {
    kn_onnx_reader *reader = loop->reader;
    kn_builder b = {reader->graph, loop->name};
    kn_value **values = kn_onnx_new_values(reader, 1 + loop->carried);
    if (!values)
        return KILN_ERROR_MEMORY;
    loop->counts = loop->counts || loop->limit;
    values[0] = kn_build_scalar(&b, KILN_INT64, 0);
    memcpy(values + 1, initial, loop->carried * sizeof *values);
    kn_value *go = may_go(&b, loop, values[0], loop->go);
    KN_TRY(b.status);

    kn_term *body, *carried, *result;
    KN_TRY(kn_term_function(&reader->arena, loop->name, add_trip, loop, NULL, 0, &body));
    KN_TRY(kn_onnx_pack(reader, values + !loop->counts, loop->counts + loop->carried, &carried));
    KN_TRY(kn_specialize_loop(reader->specializer, loop->name, go, body, carried, &result));
    KN_TRY(kn_onnx_unpack(reader, result->items[0], values + !loop->counts));
    memcpy(results, values + 1, loop->carried * sizeof *values);
    kn_value **stacks = results + loop->carried;
    KN_TRY(kn_onnx_unpack(reader, result->items[1], stacks));
    for (size_t i = 0; i < loop->stacked; i++)
        stacks[i] = with_height(&b, loop, stacks[i]);
    return b.status;
}
