/* Writing the nodes of one graph, body or function, and naming their values. */
#include <inttypes.h>

#include "formats/onnx/opsets.h"
#include "formats/onnx/writer.h"
#include "graph/control.h"

kiln_status kn_onnx_claim(kn_arena *arena, kn_map *taken, const char *wanted, const char **name) {
    if (!wanted)
        return KILN_ERROR_MEMORY;
    size_t *suffix = kn_map_get(taken, wanted);
    for (*name = wanted; suffix && kn_map_get(taken, *name);) {
        *name = kn_arena_printf(arena, "%s_%zu", wanted, ++*suffix);
        if (!*name)
            return KILN_ERROR_MEMORY;
    }
    suffix = kn_arena_copy(arena, &(size_t){1}, sizeof *suffix);
    return suffix ? kn_map_put(taken, arena, *name, suffix) : KILN_ERROR_MEMORY;
}

kiln_status kn_onnx_new_name(kn_onnx_unit *unit, const char *wanted, const char **name) {
    return kn_onnx_claim(&unit->writer->arena, &unit->value_names,
                         wanted && !*wanted ? "value" : wanted, name);
}

/* Tensors that begin and end alike are likely the same, and are then compared in full. */
static const char *weight_key(kn_onnx_writer *writer, const kiln_tensor *tensor) {
    kn_type_string type = kn_type_text(&tensor->type, NULL);
    size_t size = kn_type_bytes(&tensor->type);
    uint64_t ends[2];
    if (!writer->merges_copies || size < KN_ONNX_LARGE_TENSOR)
        return kn_arena_printf(&writer->arena, "%s %p", type.text, tensor->data);
    memcpy(&ends[0], tensor->data, sizeof *ends);
    memcpy(&ends[1], (const char *)tensor->data + size - sizeof *ends, sizeof *ends);
    return kn_arena_printf(&writer->arena, "%s %" PRIx64 " %" PRIx64, type.text, ends[0], ends[1]);
}

kiln_status kn_onnx_name_weight(kn_onnx_unit *unit, const char *wanted, const kiln_tensor *tensor,
                                const char **name) {
    kn_arena *arena = &unit->writer->arena;
    const char *key = weight_key(unit->writer, tensor);
    kn_onnx_weight *weight = kn_arena_alloc(arena, 1, sizeof *weight);
    if (!key || !weight)
        return KILN_ERROR_MEMORY;
    const kn_onnx_weight *alike = kn_map_get(&unit->weights_by_key, key);
    for (const kn_onnx_weight *old = alike; old; old = old->alike) {
        *name = old->name;
        if (old->tensor->data == tensor->data ||
            memcmp(old->tensor->data, tensor->data, kn_type_bytes(&tensor->type)) == 0)
            return KILN_OK;
    }
    KN_TRY(kn_onnx_new_name(unit, wanted, name));
    *weight = (kn_onnx_weight){*name, wanted, tensor, alike};
    KN_TRY(kn_map_put(&unit->weights_by_key, arena, key, weight));
    return KN_PUSH(arena, &unit->weights, *weight);
}

kn_pb_mark kn_onnx_begin_attribute(kn_pb_writer *out, const char *name, kn_onnx_kind kind) {
    kn_pb_mark mark = kn_pb_begin(out, ONNX_NODE_ATTRIBUTE);
    kn_pb_put_text(out, ONNX_ATTRIBUTE_NAME, name);
    kn_pb_put_int(out, ONNX_ATTRIBUTE_KIND, kind);
    return mark;
}

void kn_onnx_put_tensor_header(kn_pb_writer *out, const char *name, const kn_type *type) {
    for (int i = 0; i < type->rank; i++)
        kn_pb_put_int(out, ONNX_TENSOR_DIMS, type->dims[i]);
    kn_pb_put_int(out, ONNX_TENSOR_DTYPE, type->dtype);
    kn_pb_put_text(out, ONNX_TENSOR_NAME, name);
}

static kiln_status put_node_name(kn_onnx_unit *unit, const char *wanted, const char *op) {
    const char *name;
    KN_TRY(kn_onnx_claim(&unit->writer->arena, &unit->node_names, *wanted ? wanted : op, &name));
    kn_pb_put_text(&unit->out, ONNX_NODE_NAME, name);
    kn_pb_put_text(&unit->out, ONNX_NODE_OP, op);
    return KILN_OK;
}

static kiln_status put_constant(kn_onnx_block *block, const char *name, const kiln_tensor *tensor) {
    kn_pb_writer *out = &block->unit->out;
    kn_pb_mark node = kn_pb_begin(out, block->node_tag);
    kn_pb_put_text(out, ONNX_NODE_OUTPUT, name);
    KN_TRY(put_node_name(block->unit, "", "Constant"));
    kn_pb_mark attribute = kn_onnx_begin_attribute(out, "value", ONNX_KIND_TENSOR);
    kn_pb_mark value = kn_pb_begin(out, ONNX_ATTRIBUTE_TENSOR);
    kn_onnx_put_tensor_header(out, name, &tensor->type);
    kn_pb_put_bytes(out, ONNX_TENSOR_RAW_DATA, tensor->data, kn_type_bytes(&tensor->type));
    kn_pb_end(out, value);
    kn_pb_end(out, attribute);
    kn_pb_end(out, node);
    return KILN_OK;
}

/* A body holds its small constants itself, because shape inference reads axes and shapes from
 * there and not from the graph around it. */
kiln_status kn_onnx_name_value(kn_onnx_block *block, const kn_value *value, const char **name) {
    const char **own = &block->names[value->id];
    const char *fallback = value->producer ? value->producer->op->name : "constant";
    const char *wanted = *value->name ? value->name : fallback;
    if (!*own && value->constant &&
        (block->is_main || kn_type_bytes(&value->type) >= KN_ONNX_LARGE_TENSOR)) {
        KN_TRY(kn_onnx_name_weight(block->unit, wanted, value->constant, own));
    } else if (!*own) {
        KN_TRY(kn_onnx_new_name(block->unit, wanted, own));
        if (value->constant)
            KN_TRY(put_constant(block, *own, value->constant));
    }
    *name = *own;
    return KILN_OK;
}

kiln_status kn_onnx_put_results(kn_onnx_block *block, const kn_node *node, const char *op) {
    for (int i = 0; i < node->output_count; i++) {
        const char *name;
        KN_TRY(kn_onnx_name_value(block, node->outputs[i], &name));
        kn_pb_put_text(&block->unit->out, ONNX_NODE_OUTPUT, name);
    }
    return put_node_name(block->unit, node->name, op);
}

kiln_status kn_onnx_put_unary(kn_onnx_block *block, const char *op, const char *input,
                              const char *output) {
    kn_pb_writer *out = &block->unit->out;
    kn_pb_mark mark = kn_pb_begin(out, block->node_tag);
    kn_pb_put_text(out, ONNX_NODE_INPUT, input);
    kn_pb_put_text(out, ONNX_NODE_OUTPUT, output);
    KN_TRY(put_node_name(block->unit, output, op));
    kn_pb_end(out, mark);
    return KILN_OK;
}

/* In the opsets that are written, only lists of integers have yet to become inputs. */
static kiln_status put_moved_input(kn_pb_writer *out, const kn_onnx_moved *move, int opset,
                                   const kn_value *input) {
    const kiln_tensor *list = kn_value_known(input);
    KN_REQUIRE(list, KILN_ERROR_UNSUPPORTED,
               "opset %d cannot express `%s` that are computed; ask for opset %d or later", opset,
               move->name, move->opset);
    kn_pb_mark mark = kn_onnx_begin_attribute(out, move->name, ONNX_KIND_INTS);
    for (size_t i = 0; i < kn_type_count(&list->type); i++)
        kn_pb_put_int(out, ONNX_ATTRIBUTE_INTS, kn_load_int(list->type.dtype, list->data, i));
    kn_pb_end(out, mark);
    return KILN_OK;
}

static kiln_status put_node(kn_onnx_block *block, const kn_node *node) {
    kn_pb_writer *out = &block->unit->out;
    int opset = block->unit->writer->opset;
    const char *name;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !kn_onnx_moved_by_input(node->op->name, i, opset))
            KN_TRY(kn_onnx_name_value(block, node->inputs[i], &name));

    kn_pb_mark mark = kn_pb_begin(out, block->node_tag);
    for (int i = 0; i < node->input_count; i++) {
        const kn_value *input = node->inputs[i];
        const kn_onnx_moved *move = kn_onnx_moved_by_input(node->op->name, i, opset);
        if (!move)
            kn_pb_put_text(out, ONNX_NODE_INPUT, input ? block->names[input->id] : "");
        else if (input)
            KN_TRY_IN(put_moved_input(out, move, opset, input), KN_NODE_FORMAT, node->name,
                      node->op->name);
    }
    KN_TRY(kn_onnx_put_results(block, node, node->op->name));
    kn_onnx_put_attributes(out, node, opset);
    kn_pb_end(out, mark);
    return KILN_OK;
}

kiln_status kn_onnx_open_block(kn_onnx_unit *unit, const kn_graph *graph, uint32_t node_tag,
                               kn_onnx_block *block) {
    *block = (kn_onnx_block){unit, graph, node_tag};
    block->names = kn_arena_alloc(&unit->writer->arena, graph->values.count, sizeof *block->names);
    return block->names ? KILN_OK : KILN_ERROR_MEMORY;
}

kiln_status kn_onnx_put_nodes(kn_onnx_block *block) {
    for (size_t i = 0; i < block->graph->nodes.count; i++) {
        const kn_node *node = block->graph->nodes.items[i];
        KN_TRY(kn_node_body_count(node) ? kn_onnx_put_control(block, node) : put_node(block, node));
    }
    return KILN_OK;
}

void kn_onnx_put_port(const kn_onnx_block *block, uint32_t tag, const char *name,
                      const kn_type *type) {
    kn_pb_writer *out = &block->unit->out;
    kn_pb_mark value = kn_pb_begin(out, tag);
    kn_pb_put_text(out, ONNX_VALUE_NAME, name);
    kn_pb_mark any_type = kn_pb_begin(out, ONNX_VALUE_TYPE);
    kn_pb_mark tensor_type = kn_pb_begin(out, ONNX_TYPE_TENSOR);
    kn_pb_put_int(out, ONNX_TENSOR_TYPE_DTYPE, type->dtype);
    kn_pb_mark shape = kn_pb_begin(out, ONNX_TENSOR_TYPE_SHAPE);
    for (int i = 0; i < type->rank; i++) {
        const char *symbol = kn_symbols_name(&block->graph->symbols, type->dims[i]);
        kn_pb_mark dim = kn_pb_begin(out, ONNX_SHAPE_DIM);
        if (type->dims[i] >= 0)
            kn_pb_put_int(out, ONNX_DIM_SIZE, type->dims[i]);
        else if (symbol)
            kn_pb_put_text(out, ONNX_DIM_NAME, symbol);
        kn_pb_end(out, dim);
    }
    kn_pb_end(out, shape);
    kn_pb_end(out, tensor_type);
    kn_pb_end(out, any_type);
    kn_pb_end(out, value);
}

void kn_onnx_put_opset(kn_pb_writer *out, uint32_t tag, const char *domain, int version) {
    kn_pb_mark mark = kn_pb_begin(out, tag);
    kn_pb_put_text(out, ONNX_OPSET_DOMAIN, domain);
    kn_pb_put_int(out, ONNX_OPSET_VERSION, version);
    kn_pb_end(out, mark);
}
