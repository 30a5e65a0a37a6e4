/* A function cannot stack values as a While does. So for each such value the loop carries two more:
 * the elements so far as one list, and the shape that they will have in the end. */
#include "formats/mindir/writing.h"
#include "graph/extract.h"
#include "graph/rewrite.h"

static const kn_value *stacked(const kn_node *loop, int index) {
    return loop->attrs.control.bodies[0]
        ->outputs.items[1 + loop->attrs.control.carried + index]
        .value;
}

static int stacked_count(const kn_node *loop) {
    return loop->output_count - loop->attrs.control.carried;
}

static kiln_status add_stack_inputs(const kn_node *loop, kn_graph *body) {
    for (int i = 0; i < stacked_count(loop); i++) {
        const kn_type *type = &stacked(loop, i)->type;
        kn_value elements = {.name = "elements", .type = {type->dtype, 1, {KN_DIM_UNKNOWN}}};
        kn_value shape = {.name = "shape", .type = {KILN_INT64, 1, {type->rank + 1}}}, *input;
        KN_TRY(kn_graph_add_stand_in(body, &elements, &input));
        KN_TRY(kn_graph_add_stand_in(body, &shape, &input));
    }
    return KILN_OK;
}

static kiln_status add_output(kn_builder *b, kn_value *value) {
    KN_TRY(b->status);
    const char *name = kn_arena_printf(&b->graph->arena, "%zu", b->graph->outputs.count);
    return name ? kn_graph_add_output(b->graph, name, value) : KILN_ERROR_MEMORY;
}

static kiln_status fill_body(const kn_node *loop, kn_value **map, kn_graph *body) {
    const kn_graph *old = loop->attrs.control.bodies[0];
    size_t carried = (size_t)loop->attrs.control.carried;
    for (size_t i = 0; i <= old->inputs.count; i++) {
        if (i == carried)
            KN_TRY(add_stack_inputs(loop, body));
        if (i < old->inputs.count)
            KN_TRY(
                kn_graph_add_stand_in(body, old->inputs.items[i], &map[old->inputs.items[i]->id]));
    }
    kn_part whole = {.nodes = {(const kn_node **)old->nodes.items, old->nodes.count}};
    KN_TRY(kn_copy_part(body, &whole, map));
    kn_builder b = {body, loop->name};
    for (size_t i = 0; i < old->outputs.count; i++) {
        kn_value *value;
        KN_TRY(kn_map_value(body, map, old->outputs.items[i].value, &value));
        if (i <= carried) {
            KN_TRY(add_output(&b, value));
            continue;
        }
        kn_value *const *stack = body->inputs.items + carried + 2 * (i - carried - 1);
        KN_TRY(add_output(&b, KN_BUILD_JOINED(&b, 0, stack[0], kn_spell_flat(&b, value))));
        kn_value *count = kn_build_with(&b, &kn_op_add, kn_spell_item(&b, stack[1], 0), 1);
        KN_TRY(add_output(
            &b, KN_BUILD_JOINED(&b, 0, count, kn_build_dims(&b, value, 0, value->type.rank))));
    }
    return KILN_OK;
}

/* The list starts with one element that is cut off in the end, because MindSpore cannot pass an
 * empty constant to a function. */
static void start_stack(kn_builder *b, const kn_type *item, kn_value **stack) {
    int64_t shape[KN_MAX_RANK + 1] = {0};
    for (int axis = 0; axis < item->rank; axis++)
        shape[1 + axis] = KN_MAX(item->dims[axis], 0);
    stack[0] = kn_build_data(b, &(kn_type){item->dtype, 1, {1}}, &(uint64_t){0});
    stack[1] = kn_build_ints(b, shape, item->rank + 1);
}

static kn_value *end_stack(kn_builder *b, const kn_type *item, kn_value *const *stack) {
    kn_value *sizes[KN_MAX_RANK + 1] = {kn_spell_item(b, stack[1], 0)};
    for (int axis = 0; axis < item->rank; axis++)
        sizes[1 + axis] = item->dims[axis] >= 0 ? KN_BUILD_INTS(b, item->dims[axis])
                                                : kn_spell_item(b, stack[1], 1 + axis);
    return kn_spell_reshape(b, kn_build_sliced(b, stack[0], 0, 1, INT64_MAX, 1),
                            kn_build_joined(b, 0, sizes, item->rank + 1));
}

/* Adds a loop that does what `loop` does, and puts its results in `results`. */
static kiln_status add_loop(kn_rewriter *rewriter, const kn_node *loop, kn_value **results) {
    const kn_graph *old = loop->attrs.control.bodies[0];
    int carried = loop->attrs.control.carried, extra = 2 * stacked_count(loop);
    kn_value **map = kn_arena_alloc(&rewriter->scratch, old->values.count, sizeof *map);
    kn_value **inputs = kn_arena_alloc(&rewriter->scratch,
                                       (size_t)loop->input_count + (size_t)extra, sizeof *inputs);
    if (!map || !inputs)
        return KILN_ERROR_MEMORY;
    kn_graph *body;
    KN_TRY(kn_graph_create_with(old->name, &rewriter->target->symbols, &body));
    KN_TRY(kn_arena_defer(&rewriter->scratch, kn_graph_release, body));
    KN_TRY(fill_body(loop, map, body));
    kn_builder b = {rewriter->target, loop->name};
    for (int i = 0; i < loop->input_count; i++)
        inputs[i <= carried ? i : i + extra] = loop->inputs[i];
    for (int i = 0; i < extra; i += 2)
        start_stack(&b, &stacked(loop, i / 2)->type, &inputs[1 + carried + i]);
    kn_attrs attrs = {.control = {{body}, carried + extra}};
    kn_value *first = kn_build(&b, &kn_op_while, &attrs, inputs, loop->input_count + extra);
    KN_TRY(b.status);
    kn_value **all = first->producer->outputs;
    for (int i = 0; i < loop->output_count; i++)
        results[i] = i < carried
                         ? all[i]
                         : end_stack(&b, &stacked(loop, i - carried)->type, &all[2 * i - carried]);
    return b.status;
}

static kiln_status unstack_rule(kn_rewriter *rewriter, const kn_node *node) {
    KN_TRY(kn_rewrite_control(rewriter, node));
    const kn_node *loop = rewriter->target->nodes.items[rewriter->target->nodes.count - 1];
    if (loop->op != &kn_op_while || !stacked_count(loop))
        return KILN_OK;
    kn_value **results =
        kn_arena_alloc(&rewriter->scratch, (size_t)loop->output_count, sizeof *results);
    if (!results)
        return KILN_ERROR_MEMORY;
    KN_TRY(add_loop(rewriter, loop, results));
    for (int i = 0, next = 0; i < node->output_count; i++)
        if (rewriter->mapped[node->outputs[i]->id])
            kn_rewrite_map(rewriter, node->outputs[i], results[next++]);
    return KILN_OK;
}

kiln_status kn_ms_unstack(const kn_graph *source, kn_graph **target) {
    return kn_rewrite(source, &(kn_rewrite_options){.control_rule = unstack_rule}, target);
}
