/* Nodes, constants and types as protobuf, in the encoding of MindSpore 1.7 and later. */
#include "formats/mindir/writing.h"

/* Integer tensors up to this size stay constants, so that MindSpore can infer shapes from them. */
enum { LARGEST_CONSTANT = 1024 };

bool kn_ms_check(kn_ms_emitter *self, kiln_status status) {
    if (self->status == KILN_OK)
        self->status = status;
    return self->status == KILN_OK;
}

void *kn_ms_reserve(kn_ms_emitter *self, size_t count, size_t size) {
    void *memory = self->status ? NULL : kn_arena_alloc(&self->arena, count, size);
    kn_ms_check(self, memory ? KILN_OK : KILN_ERROR_MEMORY);
    return memory;
}

static void free_message(void *message) {
    kn_pb_free(message);
}

kn_pb_writer *kn_ms_new_message(kn_ms_emitter *self) {
    kn_pb_writer *message = kn_ms_reserve(self, 1, sizeof *message);
    return message && kn_ms_check(self, kn_arena_defer(&self->arena, free_message, message))
               ? message
               : NULL;
}

static const char *checked_text(kn_ms_emitter *self, const char *text) {
    return kn_ms_check(self, text ? KILN_OK : KILN_ERROR_MEMORY) ? text : "";
}

const char *kn_ms_new_id(kn_ms_emitter *self, const char *scope, const char *hint) {
    const char *id = checked_text(self, kn_arena_printf(&self->arena, "%s:%s", scope, hint));
    while (!self->status && kn_map_get(&self->taken, id))
        id = checked_text(self,
                          kn_arena_printf(&self->arena, "%s:%s_%zu", scope, hint, ++self->counter));
    if (!self->status)
        kn_ms_check(self, kn_map_put(&self->taken, &self->arena, id, self));
    return id;
}

void kn_ms_put_type(kn_pb_writer *out, const kn_type *type) {
    for (int axis = 0; axis < type->rank; axis++)
        kn_pb_put_int(out, MINDIR_TENSOR_DIMS, KN_MAX(type->dims[axis], KN_DIM_UNKNOWN));
    kn_pb_put_int(out, MINDIR_TENSOR_DTYPE, type->dtype);
}

static void put_literal(kn_pb_writer *out, uint32_t tag, const kn_ms_literal *literal) {
    kn_pb_mark mark = kn_pb_begin(out, tag);
    kn_pb_put_text(out, MINDIR_ATTRIBUTE_NAME, literal->name);
    kn_pb_put_int(out, MINDIR_ATTRIBUTE_KIND, literal->kind);
    if (literal->kind == KILN_INT64 || literal->kind == KILN_BOOL)
        kn_pb_put_int(out, MINDIR_ATTRIBUTE_INT, literal->integer);
    else if (literal->kind == KILN_FLOAT32)
        kn_pb_put_float(out, MINDIR_ATTRIBUTE_FLOAT, literal->real);
    else if (literal->kind == MINDIR_KIND_STRING)
        kn_pb_put_text(out, MINDIR_ATTRIBUTE_STRING, literal->text);
    for (int i = 0; i < literal->count; i++) {
        kn_pb_mark item = kn_pb_begin(out, MINDIR_ATTRIBUTE_VALUES);
        kn_pb_put_int(out, MINDIR_ATTRIBUTE_INTS, literal->list[i]);
        kn_pb_put_int(out, MINDIR_ATTRIBUTE_KIND, KILN_INT64);
        kn_pb_end(out, item);
    }
    kn_pb_end(out, mark);
}

/* The fields of an attribute. */
static void put_result(kn_pb_writer *out, kn_ms_result result) {
    static const kn_type integer = {KILN_INT64};
    kn_pb_put_int(out, MINDIR_ATTRIBUTE_KIND, result.kind);
    if (result.kind == MINDIR_KIND_TENSORS || result.kind == MINDIR_KIND_SCALAR) {
        kn_type number = {result.types->dtype, 1, {0}};
        kn_pb_mark mark = kn_pb_begin(out, MINDIR_ATTRIBUTE_TENSORS);
        kn_ms_put_type(out, result.kind == MINDIR_KIND_SCALAR ? &number : result.types);
        kn_pb_end(out, mark);
        return;
    }
    if (result.kind == MINDIR_KIND_FUNCTION)
        kn_pb_put_text(out, MINDIR_ATTRIBUTE_STRING, result.graphs[0]);
    for (size_t i = 0; i < result.count; i++) {
        kn_ms_result item = {MINDIR_KIND_SCALAR, &integer};
        if (result.kind == MINDIR_KIND_ANY_FUNCTION)
            item = (kn_ms_result){MINDIR_KIND_FUNCTION, .graphs = {result.graphs[i]}};
        else if (result.types)
            item = kn_ms_typed(&result.types[i]);
        kn_pb_mark mark = kn_pb_begin(out, MINDIR_ATTRIBUTE_VALUES);
        put_result(out, item);
        kn_pb_end(out, mark);
    }
}

/* Opens a node, unless it gives NULL. */
static kn_pb_writer *begin_node(kn_ms_emitter *self, const char *hint, const char **id,
                                kn_pb_mark *mark) {
    *id = self->status ? "" : kn_ms_new_id(self, self->scope->name, hint);
    if (self->status)
        return NULL;
    kn_pb_writer *out = self->scope->out;
    *mark = kn_pb_begin(out, MINDIR_GRAPH_NODE);
    kn_pb_put_text(out, MINDIR_NODE_OUTPUT, *id);
    kn_pb_put_text(out, MINDIR_NODE_NAME, *id);
    return out;
}

const char *kn_ms_emit_literal(kn_ms_emitter *self, kn_ms_literal literal) {
    const char *id;
    kn_pb_mark node;
    kn_pb_writer *out = begin_node(self, "value", &id, &node);
    if (out) {
        literal.name = "value";
        kn_pb_put_text(out, MINDIR_NODE_OP, "Constant");
        put_literal(out, MINDIR_NODE_ATTRIBUTE, &literal);
        kn_pb_end(out, node);
    }
    return id;
}

const char *kn_ms_emit_data(kn_ms_emitter *self, const kn_type *type, const void *data) {
    const char *id;
    kn_pb_mark node;
    kn_pb_writer *out = begin_node(self, "value", &id, &node);
    if (!out)
        return id;
    kn_pb_put_text(out, MINDIR_NODE_OP, "Constant");
    kn_pb_mark attribute = kn_pb_begin(out, MINDIR_NODE_ATTRIBUTE);
    kn_pb_put_text(out, MINDIR_ATTRIBUTE_NAME, "value");
    kn_pb_put_int(out, MINDIR_ATTRIBUTE_KIND, MINDIR_KIND_TENSORS);
    kn_pb_mark tensor = kn_pb_begin(out, MINDIR_ATTRIBUTE_TENSORS);
    kn_ms_put_type(out, type);
    kn_pb_put_bytes(out, MINDIR_TENSOR_RAW_DATA, data, kn_type_bytes(type));
    kn_pb_end(out, tensor);
    kn_pb_end(out, attribute);
    kn_pb_end(out, node);
    return id;
}

/* `target` is a primitive, a graph or a value that is a function. */
static const char *emit_node(kn_ms_emitter *self, const char *hint, const char *target,
                             const char *const *inputs, size_t count, kn_ms_result result) {
    const char *layer = self->node ? self->node->name : "", *id;
    const char *op =
        checked_text(self, kn_arena_printf(&self->arena, MINDIR_REFERENCE "%s", target));
    const char *scope =
        checked_text(self, kn_arena_printf(&self->arena, MINDIR_ROOT_SCOPE "%s%s%s-op%zu", layer,
                                           *layer ? "/" : "", hint, ++self->counter));
    kn_pb_mark node;
    kn_pb_writer *out = begin_node(self, hint, &id, &node);
    if (!out)
        return id;
    for (size_t i = 0; i < count; i++)
        kn_pb_put_text(out, MINDIR_NODE_INPUT, inputs[i]);
    kn_pb_put_text(out, MINDIR_NODE_OP, op);
    kn_pb_put_text(out, MINDIR_NODE_SCOPE, scope);
    kn_pb_mark attribute = kn_pb_begin(out, MINDIR_NODE_ATTRIBUTE);
    kn_pb_put_text(out, MINDIR_ATTRIBUTE_NAME, "shape");
    put_result(out, result);
    kn_pb_end(out, attribute);
    kn_pb_end(out, node);
    return id;
}

/* Nodes share no primitive, because MindSpore writes into them what it infers. */
const char *kn_ms_emit(kn_ms_emitter *self, const char *op, const char *const *inputs, size_t count,
                       const kn_ms_literal *attributes, kn_ms_result result) {
    const char *primitive = kn_ms_new_id(self, op, "primitive");
    if (self->status)
        return "";
    kn_pb_mark mark = kn_pb_begin(self->model, MINDIR_MODEL_PRIMITIVE);
    kn_pb_put_text(self->model, MINDIR_PRIMITIVE_NAME, primitive);
    kn_pb_put_text(self->model, MINDIR_PRIMITIVE_OP, op);
    for (; attributes && attributes->name; attributes++)
        put_literal(self->model, MINDIR_PRIMITIVE_ATTRIBUTE, attributes);
    kn_pb_end(self->model, mark);
    return emit_node(self, op, primitive, inputs, count, result);
}

const char *kn_ms_emit_call(kn_ms_emitter *self, const char *function, const char *const *inputs,
                            size_t count, kn_ms_result result) {
    return emit_node(self, "call", function, inputs, count, result);
}

const char *kn_ms_emit_item(kn_ms_emitter *self, const char *tuple, size_t index,
                            const kn_type *type) {
    const char *at = kn_ms_emit_literal(self, KN_MS_INT("", (int64_t)index));
    return kn_ms_emit(self, "TupleGetItem", KN_MS_IDS(tuple, at), NULL, kn_ms_typed(type));
}

void kn_ms_emit_port(kn_ms_emitter *self, uint32_t tag, const char *id, kn_ms_result type) {
    if (self->status)
        return;
    kn_pb_writer *out = self->scope->out;
    bool is_tensor = type.kind == MINDIR_KIND_TENSORS;
    kn_pb_mark port = kn_pb_begin(out, tag);
    kn_pb_put_text(out, MINDIR_PORT_NAME, id);
    kn_pb_mark mark = kn_pb_begin(out, is_tensor ? MINDIR_PORT_TENSOR : MINDIR_PORT_TYPE);
    if (is_tensor)
        kn_ms_put_type(out, type.types);
    else
        put_result(out, type);
    kn_pb_end(out, mark);
    kn_pb_end(out, port);
}

bool kn_ms_is_weight(const kiln_tensor *tensor) {
    return (kn_dtype_is_float(tensor->type.dtype) && kn_type_count(&tensor->type) > 1) ||
           kn_type_bytes(&tensor->type) > LARGEST_CONSTANT;
}

const char *kn_ms_tensor_key(kn_ms_emitter *self, const kiln_tensor *tensor) {
    return checked_text(self, kn_arena_printf(&self->arena, "%p", (const void *)tensor));
}

const char *kn_ms_add_parameter(kn_ms_emitter *self, const char *id, const kiln_tensor *tensor) {
    if (!self->monad)
        self->monad = kn_ms_emit_literal(self, (kn_ms_literal){"", MINDIR_KIND_MEMORY_MONAD});
    const char *loaded =
        kn_ms_emit(self, "Load", KN_MS_IDS(id, self->monad), NULL, kn_ms_typed(&tensor->type));
    if (self->status)
        return loaded;
    kn_ms_weight weight = {id, id + strlen(self->main->name) + 1, tensor};
    kn_ms_check(self, KN_PUSH(&self->arena, &self->parameters, weight));
    kn_ms_check(self, KN_PUSH(&self->arena, &self->loads, loaded));
    kn_ms_check(self, KN_PUSH(&self->arena, &self->load_types, tensor->type));
    return loaded;
}

/* A body has all its weights from the start, so only the main graph can come to add one. */
static const char *weight_id(kn_ms_emitter *self, const kn_value *value) {
    const char *key = kn_ms_tensor_key(self, value->constant);
    const char *id = kn_map_get(&self->scope->weights, key);
    if (!id) {
        id = kn_ms_new_id(self, self->main->name, *value->name ? value->name : "weight");
        id = kn_ms_add_parameter(self, id, value->constant);
        kn_ms_check(self, kn_map_put(&self->scope->weights, &self->arena, key, (void *)id));
    }
    return id;
}

const char *kn_ms_id(kn_ms_emitter *self, const kn_value *value) {
    if (self->status)
        return "";
    if (!value->constant)
        return self->scope->ids[value->id];
    return kn_ms_is_weight(value->constant)
               ? weight_id(self, value)
               : kn_ms_emit_data(self, &value->type, value->constant->data);
}

const char *kn_ms_list_id(kn_ms_emitter *self, const kn_value *list) {
    int64_t items[2 * KN_MAX_RANK];
    const kiln_tensor *known = kn_value_known(list);
    if (!known || kn_type_count(&known->type) > KN_COUNT_OF(items)) {
        const char *tensor = kn_ms_id(self, list);
        kn_ms_result type = {MINDIR_KIND_TUPLE, .count = (size_t)KN_MAX(list->type.dims[0], 0)};
        return kn_ms_emit(self, "TensorToTuple", KN_MS_IDS(tensor), NULL, type);
    }
    int count = (int)kn_type_count(&known->type);
    kn_convert(known->type.dtype, known->data, KILN_INT64, items, (size_t)count);
    return kn_ms_emit_literal(self, KN_MS_INTS("", items, count));
}

/* A node that states its shape outright does not read the arithmetic that led to it. */
static int inputs_read(const kn_node *node) {
    const kn_type *type = &node->outputs[0]->type;
    bool states_shape = (node->op == &kn_op_reshape && kn_ms_is_literal_shape(type)) ||
                        (node->op == &kn_op_expand && kn_type_is_static(type));
    return states_shape ? 1 : node->input_count;
}

/* By node id; NULL after a failure. */
static bool *find_needed(kn_ms_emitter *self, const kn_graph *graph) {
    bool *needed = kn_ms_reserve(self, graph->nodes.count, sizeof *needed);
    for (size_t i = 0; needed && i < graph->outputs.count; i++)
        if (graph->outputs.items[i].value->producer)
            needed[graph->outputs.items[i].value->producer->id] = true;
    for (size_t i = graph->nodes.count; needed && i-- > 0;) {
        const kn_node *node = graph->nodes.items[i];
        for (int k = 0; needed[i] && k < inputs_read(node); k++)
            if (node->inputs[k] && node->inputs[k]->producer)
                needed[node->inputs[k]->producer->id] = true;
    }
    return needed;
}

void kn_ms_emit_nodes(kn_ms_emitter *self, const kn_graph *graph) {
    const kn_node *outer = self->node;
    const bool *needed = find_needed(self, graph);
    for (size_t i = 0; needed && i < graph->nodes.count && !self->status; i++) {
        if (!needed[i])
            continue;
        const kn_node *node = self->node = graph->nodes.items[i];
        const kn_ms_row *row = kn_ms_row_of(node->op);
        if (!row->encode) {
            self->status = kn_fail(KILN_ERROR_UNSUPPORTED, KN_NODE_FORMAT " is not supported",
                                   node->name, node->op->name);
            break;
        }
        const char *id = row->encode(self, node, row->name);
        self->scope->ids[node->outputs[0]->id] = id;
    }
    self->node = outer;
}
