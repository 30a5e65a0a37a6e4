/* If, While and Call, as MindSpore's compiler spells them: a Switch between two functions whose
 * arguments Partial has bound, and for a loop a function that calls itself. */
#include "formats/mindir/writing.h"
#include "graph/control.h"

/* What a node hands to its bodies: its operands, and then the weights that they read, since
 * MindSpore runs only functions without free variables. */
typedef struct arguments {
    kn_ms_emitter *emitter;
    KN_VECTOR(const kn_value *) values;
    size_t operand_count;
    kn_map seen;
} arguments;

static kiln_status gather_weights(arguments *list, const kn_node *node) {
    kn_ms_emitter *self = list->emitter;
    for (int body = 0; body < kn_node_body_count(node); body++) {
        const kn_graph *graph = kn_node_body(node, body);
        for (size_t i = 0; i < graph->values.count; i++) {
            const kn_value *value = graph->values.items[i];
            if (!value->constant || !kn_ms_is_weight(value->constant))
                continue;
            const char *key = kn_ms_tensor_key(self, value->constant);
            if (kn_map_get(&list->seen, key))
                continue;
            KN_TRY(kn_map_put(&list->seen, &self->arena, key, list));
            KN_TRY(KN_PUSH(&self->arena, &list->values, value));
        }
        for (size_t i = 0; i < graph->nodes.count; i++)
            KN_TRY(gather_weights(list, graph->nodes.items[i]));
    }
    return KILN_OK;
}

/* Also gives their ids in the present scope, with room for one more in front; NULL on failure. */
static const char **gather_arguments(kn_ms_emitter *self, const kn_node *node, arguments *list) {
    *list = (arguments){self};
    for (int i = kn_node_first_operand(node); i < node->input_count; i++)
        kn_ms_check(self, KN_PUSH(&self->arena, &list->values, node->inputs[i]));
    list->operand_count = list->values.count;
    kn_ms_check(self, gather_weights(list, node));
    const char **ids = kn_ms_reserve(self, list->values.count + 1, sizeof *ids);
    for (size_t i = 0; ids && i < list->values.count; i++)
        ids[1 + i] = kn_ms_id(self, list->values.items[i]);
    return self->status ? NULL : ids;
}

/* MindSpore infers shapes afresh, and of two that meet in a branch or a loop it keeps the first. So
 * a value that stands for others of another size is given a shape that it cannot infer. */
static const char *hide_sizes(kn_ms_emitter *self, const char *id, const kn_type *type) {
    bool may_vary = false;
    for (int axis = 0; axis < type->rank; axis++)
        may_vary = may_vary || type->dims[axis] == KN_DIM_UNKNOWN;
    if (!may_vary)
        return id;
    kn_type list = {KILN_INT64, 1, {type->rank}};
    const char *shape = kn_ms_emit(self, "TensorShape", KN_MS_IDS(id), NULL, kn_ms_typed(&list));
    shape = kn_ms_emit(self, "TensorMove", KN_MS_IDS(shape), NULL, kn_ms_typed(&list));
    shape = kn_ms_emit(self, "TensorToTuple", KN_MS_IDS(shape), NULL,
                       (kn_ms_result){MINDIR_KIND_TUPLE, .count = (size_t)type->rank});
    return kn_ms_emit(self, "Reshape", KN_MS_IDS(id, shape), NULL, kn_ms_typed(type));
}

/* Several results are a tuple. */
static kn_ms_result results_of(kn_ms_emitter *self, const kn_node *node) {
    kn_type *types = kn_ms_reserve(self, (size_t)node->output_count, sizeof *types);
    for (int i = 0; types && i < node->output_count; i++)
        types[i] = node->outputs[i]->type;
    return (kn_ms_result){node->output_count == 1 ? MINDIR_KIND_TENSORS : MINDIR_KIND_TUPLE, types,
                          (size_t)node->output_count};
}

static const char *pack(kn_ms_emitter *self, const char *const *ids, kn_ms_result type) {
    return type.count == 1 ? ids[0] : kn_ms_emit(self, "MakeTuple", ids, type.count, NULL, type);
}

static const char *unpack(kn_ms_emitter *self, const kn_node *node, const char *results) {
    if (node->output_count == 1 || self->status)
        return results;
    for (int i = 0; i < node->output_count; i++)
        self->scope->ids[node->outputs[i]->id] =
            kn_ms_emit_item(self, results, (size_t)i, &node->outputs[i]->type);
    return self->scope->ids[node->outputs[0]->id];
}

typedef struct function {
    kn_ms_scope scope, *outer;
    const char **inputs; /* their ids, with room for one more in front */
} function;

/* Makes a new function the present scope. It takes `condition`, unless that is NULL, and the first
 * `count` of the arguments, whose types are those of the body's inputs. */
static bool begin(kn_ms_emitter *self, function *made, const char *name, const kn_type *condition,
                  const kn_graph *body, const arguments *list, size_t count) {
    *made = (function){{name, kn_ms_new_message(self),
                        kn_ms_reserve(self, body->values.count, sizeof *made->scope.ids)},
                       self->scope,
                       kn_ms_reserve(self, count + 1, sizeof *made->inputs)};
    if (self->status)
        return false;
    self->scope = &made->scope;
    kn_pb_put_text(made->scope.out, MINDIR_GRAPH_NAME, name);
    if (condition) {
        made->inputs[0] = kn_ms_new_id(self, name, "go");
        kn_ms_emit_port(self, MINDIR_GRAPH_INPUT, made->inputs[0], kn_ms_typed(condition));
    }
    for (size_t i = 0; i < count; i++) {
        bool is_operand = i < list->operand_count;
        const kn_value *value = is_operand ? body->inputs.items[i] : list->values.items[i];
        const char *id = made->inputs[1 + i] = kn_ms_new_id(self, name, value->name);
        kn_ms_emit_port(self, MINDIR_GRAPH_INPUT, id, kn_ms_typed(&value->type));
        if (is_operand)
            made->scope.ids[value->id] = id;
        else
            kn_ms_check(self, kn_map_put(&made->scope.weights, &self->arena,
                                         kn_ms_tensor_key(self, value->constant), (void *)id));
    }
    return true;
}

static void end(kn_ms_emitter *self, const function *made, const char *result, kn_ms_result type) {
    kn_ms_emit_port(self, MINDIR_GRAPH_OUTPUT, result, type);
    const kn_buffer *fields = &made->scope.out->copied;
    if (kn_ms_check(self, kn_buffer_status(fields)))
        kn_pb_put_bytes(self->model, MINDIR_MODEL_FUNCTION, fields->data, fields->size);
    self->scope = made->outer;
}

/* The name of a function that is the body and no more. */
static const char *emit_body(kn_ms_emitter *self, const char *hint, const kn_graph *body,
                             const arguments *list, kn_ms_result type) {
    const char *name = kn_ms_new_id(self, self->main->name, hint);
    const char **results = kn_ms_reserve(self, type.count, sizeof *results);
    function made;
    if (!begin(self, &made, name, NULL, body, list, list->values.count))
        return name;
    kn_ms_emit_nodes(self, body);
    for (size_t i = 0; i < type.count; i++)
        results[i] = hide_sizes(self, kn_ms_id(self, body->outputs.items[i].value), &type.types[i]);
    end(self, &made, pack(self, results, type), type);
    return name;
}

/* Calls one of two functions, each on the first `counts` of ids[1], ids[2]... It uses ids[0]. */
static const char *emit_switch(kn_ms_emitter *self, const char *condition,
                               const char *const names[2], const char **ids, const size_t counts[2],
                               kn_ms_result type) {
    const char *bound[2];
    for (int i = 0; i < 2; i++) {
        bound[i] = ids[0] = names[i];
        if (counts[i])
            bound[i] = kn_ms_emit(self, "Partial", ids, counts[i] + 1, NULL,
                                  (kn_ms_result){MINDIR_KIND_FUNCTION, .graphs = {names[i]}});
    }
    kn_ms_result either = {MINDIR_KIND_ANY_FUNCTION, .count = 2, .graphs = {names[0], names[1]}};
    const char *chosen =
        kn_ms_emit(self, "Switch", KN_MS_IDS(condition, bound[0], bound[1]), NULL, either);
    return kn_ms_emit_call(self, chosen, NULL, 0, type);
}

const char *kn_ms_encode_call(kn_ms_emitter *self, const kn_node *node, const char *name) {
    arguments list;
    kn_ms_result type = results_of(self, node);
    const char **ids = gather_arguments(self, node, &list);
    if (!ids)
        return "";
    const char *callee = emit_body(self, name, kn_node_body(node, 0), &list, type);
    return unpack(self, node, kn_ms_emit_call(self, callee, ids + 1, list.values.count, type));
}

const char *kn_ms_encode_if(kn_ms_emitter *self, const kn_node *node, const char *name) {
    (void)name;
    arguments list;
    kn_ms_result type = results_of(self, node);
    const char **ids = gather_arguments(self, node, &list), *branches[2];
    if (!ids)
        return "";
    for (int i = 0; i < 2; i++)
        branches[i] = emit_body(self, i ? "else" : "then", kn_node_body(node, i), &list, type);
    size_t counts[] = {list.values.count, list.values.count};
    return unpack(self, node,
                  emit_switch(self, kn_ms_id(self, node->inputs[0]), branches, ids, counts, type));
}

/*   test(go, all...) = Switch(go, Partial(trip, all...), Partial(done, carried...))()
 *   trip(all...)     = test(the body's results..., the rest of all...)
 *   done(carried...) = carried... */
const char *kn_ms_encode_while(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_graph *body = kn_node_body(node, 0);
    arguments list;
    kn_ms_result type = results_of(self, node);
    const char **ids = gather_arguments(self, node, &list);
    const char *test = kn_ms_new_id(self, self->main->name, name), *sides[2];
    sides[0] = kn_ms_new_id(self, self->main->name, "trip");
    sides[1] = kn_ms_new_id(self, self->main->name, "done");
    size_t counts[] = {list.values.count, type.count};
    function made;
    if (!ids || !begin(self, &made, test, &node->inputs[0]->type, body, &list, counts[0]))
        return "";
    end(self, &made, emit_switch(self, made.inputs[0], sides, made.inputs, counts, type), type);
    if (!begin(self, &made, sides[0], NULL, body, &list, counts[0]))
        return "";
    kn_ms_emit_nodes(self, body);
    for (size_t i = 0; i <= type.count; i++)
        made.inputs[i] = kn_ms_id(self, body->outputs.items[i].value);
    end(self, &made, kn_ms_emit_call(self, test, made.inputs, counts[0] + 1, type), type);
    if (!begin(self, &made, sides[1], NULL, body, &list, counts[1]))
        return "";
    end(self, &made, pack(self, made.inputs + 1, type), type);
    ids[0] = kn_ms_id(self, node->inputs[0]);
    for (size_t i = 0; i < type.count; i++)
        ids[1 + i] = hide_sizes(self, ids[1 + i], &body->inputs.items[i]->type);
    return unpack(self, node, kn_ms_emit_call(self, test, ids, counts[0] + 1, type));
}
