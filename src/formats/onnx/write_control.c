/* Writing If, While as Loop, and Call as a local function. The graph's bodies are closed, and
 * ONNX's read the names around them, so an operand's name simply stands for the body's input. */
#include <ctype.h>
#include <inttypes.h>

#include "formats/onnx/writer.h"
#include "graph/control.h"

static const char *name_of(const kn_onnx_block *block, const kn_node *node, int input) {
    return block->names[node->inputs[input]->id];
}

/* ONNX wants each result of a body to come from a node of its own in that body. */
static kiln_status name_result(kn_onnx_block *block, size_t index, const char **name) {
    const kn_graph *body = block->graph;
    const kn_value *value = body->outputs.items[index].value;
    const char *source;
    KN_TRY(kn_onnx_name_value(block, value, &source));
    bool is_own = value->producer;
    for (size_t i = 0; is_own && i < index; i++)
        is_own = body->outputs.items[i].value != value;
    *name = source;
    if (is_own)
        return KILN_OK;
    KN_TRY(kn_onnx_new_name(block->unit, source, name));
    return kn_onnx_put_unary(block, "Identity", source, *name);
}

/* A Loop's conditions are scalars. */
static kiln_status squeeze(kn_onnx_block *block, const kn_value *condition, const char **name) {
    const char *source = *name;
    if (condition->type.rank == 0)
        return KILN_OK;
    KN_TRY(kn_onnx_new_name(block->unit, source, name));
    return kn_onnx_put_unary(block, "Squeeze", source, *name);
}

static kiln_status put_loop_inputs(kn_onnx_block *block, int carried) {
    const char *name;
    KN_TRY(kn_onnx_new_name(block->unit, "trip", &name));
    kn_onnx_put_port(block, ONNX_GRAPH_INPUT, name, &(kn_type){KILN_INT64});
    KN_TRY(kn_onnx_new_name(block->unit, "condition", &name));
    kn_onnx_put_port(block, ONNX_GRAPH_INPUT, name, &(kn_type){KILN_BOOL});
    for (int i = 0; i < carried; i++) {
        const kn_value *input = block->graph->inputs.items[i];
        KN_TRY(kn_onnx_name_value(block, input, &name));
        kn_onnx_put_port(block, ONNX_GRAPH_INPUT, name, &input->type);
    }
    return KILN_OK;
}

static kiln_status put_body(kn_onnx_block *outer, const kn_node *node, int index,
                            const char *attribute_name) {
    const kn_graph *body = kn_node_body(node, index);
    kn_pb_writer *out = &outer->unit->out;
    bool is_loop = node->op->code == KN_OP_WHILE;
    int carried = is_loop ? node->attrs.control.carried : 0;
    kn_onnx_block block;
    KN_TRY(kn_onnx_open_block(outer->unit, body, ONNX_GRAPH_NODE, &block));
    for (int i = carried; i < (int)body->inputs.count; i++)
        block.names[body->inputs.items[i]->id] = name_of(outer, node, 1 + i);

    kn_pb_mark attribute = kn_onnx_begin_attribute(out, attribute_name, ONNX_KIND_GRAPH);
    kn_pb_mark graph = kn_pb_begin(out, ONNX_ATTRIBUTE_GRAPH);
    kn_pb_put_text(out, ONNX_GRAPH_NAME, attribute_name);
    if (is_loop)
        KN_TRY(put_loop_inputs(&block, carried));
    KN_TRY(kn_onnx_put_nodes(&block));
    for (size_t i = 0; i < body->outputs.count; i++) {
        const kn_value *value = body->outputs.items[i].value;
        bool is_condition = is_loop && i == 0;
        const char *name;
        KN_TRY(name_result(&block, i, &name));
        if (is_condition)
            KN_TRY(squeeze(&block, value, &name));
        kn_onnx_put_port(&block, ONNX_GRAPH_OUTPUT, name,
                         is_condition ? &(kn_type){KILN_BOOL} : &value->type);
    }
    kn_pb_end(out, graph);
    kn_pb_end(out, attribute);
    return KILN_OK;
}

static kiln_status put_if(kn_onnx_block *block, const kn_node *node) {
    kn_pb_writer *out = &block->unit->out;
    kn_pb_mark mark = kn_pb_begin(out, block->node_tag);
    kn_pb_put_text(out, ONNX_NODE_INPUT, name_of(block, node, 0));
    KN_TRY(kn_onnx_put_results(block, node, "If"));
    KN_TRY(put_body(block, node, 0, "then_branch"));
    KN_TRY(put_body(block, node, 1, "else_branch"));
    kn_pb_end(out, mark);
    return KILN_OK;
}

static kiln_status put_loop(kn_onnx_block *block, const kn_node *node) {
    kn_pb_writer *out = &block->unit->out;
    const char *go = name_of(block, node, 0);
    KN_TRY(squeeze(block, node->inputs[0], &go));
    kn_pb_mark mark = kn_pb_begin(out, block->node_tag);
    kn_pb_put_text(out, ONNX_NODE_INPUT, ""); /* no limit on the trips */
    kn_pb_put_text(out, ONNX_NODE_INPUT, go);
    for (int i = 1; i <= node->attrs.control.carried; i++)
        kn_pb_put_text(out, ONNX_NODE_INPUT, name_of(block, node, i));
    KN_TRY(kn_onnx_put_results(block, node, "Loop"));
    KN_TRY(put_body(block, node, 0, "body"));
    kn_pb_end(out, mark);
    return KILN_OK;
}

static void free_unit(void *unit) {
    kn_pb_free(&((kn_onnx_unit *)unit)->out);
}

/* All of a FunctionProto but its name and domain. */
static kiln_status put_function(kn_onnx_unit *unit, const kn_graph *body) {
    kn_onnx_block block;
    const char *name;
    KN_TRY(kn_onnx_open_block(unit, body, ONNX_FUNCTION_NODE, &block));
    for (size_t i = 0; i < body->inputs.count; i++) {
        KN_TRY(kn_onnx_name_value(&block, body->inputs.items[i], &name));
        kn_pb_put_text(&unit->out, ONNX_FUNCTION_INPUT, name);
    }
    KN_TRY(kn_onnx_put_nodes(&block));
    for (size_t i = 0; i < unit->weights.count; i++)
        kn_pb_put_text(&unit->out, ONNX_FUNCTION_INPUT, unit->weights.items[i].name);
    for (size_t i = 0; i < body->outputs.count; i++) {
        size_t weights = unit->weights.count;
        KN_TRY(name_result(&block, i, &name));
        if (unit->weights.count > weights) /* the result is a weight that no node reads */
            kn_pb_put_text(&unit->out, ONNX_FUNCTION_INPUT, unit->weights.items[weights].name);
        kn_pb_put_text(&unit->out, ONNX_FUNCTION_OUTPUT, name);
    }
    kn_onnx_put_opset(&unit->out, ONNX_FUNCTION_OPSET, "", unit->writer->opset);
    kn_onnx_put_opset(&unit->out, ONNX_FUNCTION_OPSET, KN_ONNX_FUNCTION_DOMAIN, 1);
    return kn_buffer_status(&unit->out.copied);
}

/* Passes copy bodies, so those that were once the same are known by what they write. */
static kiln_status name_function(kn_onnx_unit *unit, const char *wanted) {
    kn_onnx_writer *writer = unit->writer;
    const kn_buffer *bytes = &unit->out.copied;
    uint64_t hash = 0;
    for (size_t i = 0; i < bytes->size; i++)
        hash = hash * 131 + (uint8_t)bytes->data[i];
    const char *key = kn_arena_printf(&writer->arena, "%" PRIx64, hash);
    char *name = kn_arena_strdup(&writer->arena, *wanted ? wanted : "function");
    if (!key || !name)
        return KILN_ERROR_MEMORY;
    const kn_onnx_unit *twin = kn_map_get(&writer->functions_by_hash, key);
    if (twin && twin->out.copied.size == bytes->size &&
        memcmp(twin->out.copied.data, bytes->data, bytes->size) == 0) {
        unit->name = twin->name;
        return KILN_OK;
    }
    for (char *letter = name; *letter; letter++) /* an operator's name is an identifier */
        if ((uint8_t)*letter > 127 || !isalnum((uint8_t)*letter))
            *letter = '_';
    KN_TRY(kn_onnx_claim(&writer->arena, &writer->function_names, name, &unit->name));
    KN_TRY(kn_map_put(&writer->functions_by_hash, &writer->arena, key, unit));
    return KN_PUSH(&writer->arena, &writer->functions, unit);
}

static kiln_status find_function(kn_onnx_writer *writer, const kn_graph *body,
                                 kn_onnx_unit **unit) {
    kn_arena *arena = &writer->arena;
    const char *key = kn_arena_printf(arena, "%p", (const void *)body);
    if (!key)
        return KILN_ERROR_MEMORY;
    *unit = kn_map_get(&writer->functions_by_body, key);
    if (*unit)
        return KILN_OK;
    *unit = kn_arena_copy(arena, &(kn_onnx_unit){writer}, sizeof **unit);
    if (!*unit)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_arena_defer(arena, free_unit, *unit));
    KN_TRY(put_function(*unit, body));
    KN_TRY(name_function(*unit, body->name));
    return kn_map_put(&writer->functions_by_body, arena, key, *unit);
}

kiln_status kn_onnx_define_functions(kn_onnx_writer *writer, const kn_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        kn_onnx_unit *function;
        for (int j = 0; j < kn_node_body_count(node); j++)
            KN_TRY(node->op->code == KN_OP_CALL
                       ? find_function(writer, kn_node_body(node, j), &function)
                       : kn_onnx_define_functions(writer, kn_node_body(node, j)));
    }
    return KILN_OK;
}

static kiln_status put_call(kn_onnx_block *block, const kn_node *node) {
    kn_pb_writer *out = &block->unit->out;
    kn_onnx_unit *function;
    KN_TRY(find_function(block->unit->writer, kn_node_body(node, 0), &function));
    kn_pb_mark mark = kn_pb_begin(out, block->node_tag);
    for (int i = 0; i < node->input_count; i++)
        kn_pb_put_text(out, ONNX_NODE_INPUT, name_of(block, node, i));
    for (size_t i = 0; i < function->weights.count; i++) {
        const kn_onnx_weight *weight = &function->weights.items[i];
        const char *name;
        KN_TRY(kn_onnx_name_weight(block->unit, weight->wanted, weight->tensor, &name));
        kn_pb_put_text(out, ONNX_NODE_INPUT, name);
    }
    KN_TRY(kn_onnx_put_results(block, node, function->name));
    kn_pb_put_text(out, ONNX_NODE_DOMAIN, KN_ONNX_FUNCTION_DOMAIN);
    kn_pb_end(out, mark);
    return KILN_OK;
}

kiln_status kn_onnx_put_control(kn_onnx_block *block, const kn_node *node) {
    const char *name;
    for (int i = 0; i < node->input_count; i++)
        KN_TRY(kn_onnx_name_value(block, node->inputs[i], &name));
    if (node->op->code == KN_OP_CALL)
        return put_call(block, node);
    return node->op->code == KN_OP_IF ? put_if(block, node) : put_loop(block, node);
}
