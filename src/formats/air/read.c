/* Building the graph of a parsed file, or only its outline. */
#include "formats/air/operators.h"
#include "formats/wire/words.h"

/* An operator of the file, on its way into the graph. */
typedef struct visit {
    const kn_air_op *op;
    enum { WAITING, STARTED, ADDED } state;
    size_t next_input;       /* the first whose producer may not be in the graph yet */
    struct visit *wanted_by; /* while STARTED */
    kn_value **results;
    size_t result_count;
} visit;

typedef struct reader {
    kn_file *file;
    kn_arena arena;
    kn_air_model model;
    kn_graph *graph;
    kn_map visits; /* by name */
} reader;

static bool is_constant(const kn_air_op *op) {
    return strcmp(op->type, "Const") == 0 || strcmp(op->type, "Constant") == 0;
}

static bool has_fixed_value(const kn_air_op *op, const kn_air_link *link) {
    const kn_air_attr *attr = kn_air_find_attr(&op->attrs, link->name);
    if (!attr)
        return !link->is_required;
    if (link->kind == AIR_ATTR_TEXT)
        return strcmp(attr->text, link->text) == 0;
    return link->kind == AIR_ATTR_FLOAT ? attr->real == (float)link->number
                                        : attr->whole == (int64_t)link->number;
}

static kiln_status list_unsupported(const kn_air_model *model, kn_arena *arena,
                                    kn_unsupported *list) {
    for (size_t i = 0; i < model->ops.count; i++) {
        const kn_air_op *op = model->ops.items[i];
        const kn_air_operator *row = kn_air_operator_named(op->type);
        if (!row && !is_constant(op) && strcmp(op->type, "Data") != 0)
            KN_TRY(kn_unsupported_add(list, arena, op->name, "%s", op->type));
        for (int k = 0; row && k < KN_AIR_LINKS && row->links[k].name; k++)
            if (!row->links[k].onnx && !has_fixed_value(op, &row->links[k]))
                KN_TRY(kn_unsupported_add(list, arena, op->name, "%s with this `%s`", op->type,
                                          row->links[k].name));
    }
    return KILN_OK;
}

/* NULL past the end of the list, or if another tool wrote the file. */
static const char *listed_name(const kn_air_model *model, const char *key, size_t index) {
    const kn_air_attr *attr = kn_air_find_attr(&model->attrs, key);
    return attr && index < attr->texts.count ? attr->texts.items[index] : NULL;
}

static const char *output_name(const kn_air_model *model, size_t index, kn_arena *arena) {
    const char *name = listed_name(model, AIR_OUTPUT_NAMES, index);
    return name ? name : kn_arena_printf(arena, "output_%zu", index);
}

static kn_type result_type(const kn_air_op *op, size_t index) {
    return op && index < op->output_descriptors.count ? op->output_descriptors.items[index].type
                                                      : (kn_type){.rank = KN_RANK_UNKNOWN};
}

/* `*named` counts the dynamic dimensions of the inputs so far. */
static kiln_status input_type(const kn_air_model *model, const kn_air_op *input, size_t *named,
                              kn_symbols *symbols, kn_arena *arena, kn_type *type) {
    *type = result_type(input, 0);
    for (int axis = 0; axis < type->rank; axis++) {
        const char *name =
            type->dims[axis] < 0 ? listed_name(model, AIR_DIMENSION_NAMES, (*named)++) : NULL;
        if (name && *name)
            KN_TRY(kn_symbols_intern(symbols, arena, name, &type->dims[axis]));
    }
    return KILN_OK;
}

static kiln_status make_results(reader *self, visit *current, size_t count) {
    current->results = kn_arena_alloc(&self->arena, count, sizeof *current->results);
    current->result_count = count;
    return current->results ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status add_header(reader *self) {
    const kn_air_model *model = &self->model;
    kn_graph *graph = self->graph;
    for (size_t i = 0; listed_name(model, AIR_METADATA, i + 1); i += 2)
        KN_TRY(kn_graph_set_metadata(graph, listed_name(model, AIR_METADATA, i),
                                     listed_name(model, AIR_METADATA, i + 1)));
    for (size_t i = 0, named = 0; i < model->inputs.count; i++) {
        const kn_air_op *op = model->inputs.items[i];
        visit *input = kn_map_get(&self->visits, op->name);
        kn_type type;
        KN_TRY(input_type(model, op, &named, &graph->symbols, &graph->arena, &type));
        KN_REQUIRE(type.rank != KN_RANK_UNKNOWN, KILN_ERROR_UNSUPPORTED,
                   "input '%s' needs a shape of at most %d dimensions", op->name, KN_MAX_RANK);
        KN_TRY(make_results(self, input, 1));
        KN_TRY(kn_read_input(self->file, graph, op->name, &type, input->results));
        input->state = ADDED;
    }
    return KILN_OK;
}

/* Without the suffix that MindSpore and netkiln give the operator. */
static const char *weight_name(const kn_air_op *op, kn_arena *arena) {
    static const char suffix[] = "_const";
    kn_bytes name = {(const uint8_t *)op->name, strlen(op->name)};
    return kn_arena_strndup(arena, op->name,
                            name.size - (kn_bytes_end_with(name, suffix) ? strlen(suffix) : 0));
}

static kiln_status add_constant(reader *self, visit *current) {
    kn_type stored, type;
    kn_bytes data;
    KN_REQUIRE(!kn_air_find_attr(&current->op->attrs, "location"), KILN_ERROR_UNSUPPORTED,
               "its value is in another file, which netkiln does not read for AIR");
    KN_TRY(kn_air_parse_constant(current->op, &self->arena, &stored, &data));
    KN_TRY(kn_type_make(stored.dtype, stored.rank, stored.dims, &type));
    KN_REQUIRE(data.size == kn_type_bytes(&type), KILN_ERROR_FORMAT, "%s cannot take %zu bytes",
               kn_type_text(&type, NULL).text, data.size);
    const char *name = weight_name(current->op, &self->arena);
    kiln_tensor *tensor;
    KN_TRY(name ? kn_tensor_map(&type, self->file, data.data, &tensor) : KILN_ERROR_MEMORY);
    KN_TRY(kn_tensor_give(&self->arena, tensor));
    KN_TRY(make_results(self, current, 1));
    return kn_graph_add_constant(self->graph, name, tensor, current->results);
}

static kiln_status look_up(const reader *self, const kn_air_edge *edge, kn_value **value) {
    const visit *producer = kn_map_get(&self->visits, edge->producer);
    KN_REQUIRE(producer, KILN_ERROR_FORMAT, "nothing defines '%s'", edge->producer);
    KN_REQUIRE(edge->index < producer->result_count, KILN_ERROR_UNSUPPORTED,
               "netkiln does not compute result %zu of " KN_NODE_FORMAT, edge->index,
               edge->producer, producer->op->type);
    *value = producer->results[edge->index];
    return KILN_OK;
}

static kiln_status gather_inputs(reader *self, const kn_air_operator *row, kn_air_step *step) {
    const kn_air_op *op = step->source;
    step->inputs =
        kn_arena_alloc(&self->arena, op->inputs.count + KN_AIR_PORTS, sizeof(kn_value *));
    if (!step->inputs)
        return KILN_ERROR_MEMORY;
    bool repeats = strchr(row->inputs, '*');
    for (size_t i = 0; i < op->inputs.count || kn_word_at(row->inputs, i).size; i++) {
        kn_bytes port = kn_word_at(row->inputs, repeats ? 0 : i);
        bool is_there = i < op->inputs.count && op->inputs.items[i].producer;
        KN_REQUIRE(is_there ? port.size : !port.size || kn_bytes_end_with(port, "?"),
                   KILN_ERROR_FORMAT, "its inputs should be: %s", row->inputs);
        if (!is_there)
            continue;
        KN_TRY(look_up(self, &op->inputs.items[i], &step->inputs[i]));
        step->input_count = (int)i + 1;
    }
    return KILN_OK;
}

static kiln_status add_op(reader *self, visit *current) {
    const kn_air_op *op = current->op;
    if (is_constant(op)) {
        KN_TRY_IN(add_constant(self, current), KN_NODE_FORMAT, op->name, op->type);
        return KILN_OK;
    }
    const kn_air_operator *row = kn_air_operator_named(op->type);
    kn_air_step step = {{self->graph, op->name}, op, row->op, row->op->defaults};
    KN_TRY_IN(gather_inputs(self, row, &step), KN_NODE_FORMAT, op->name, op->type);
    KN_TRY(kn_air_apply(&step, row));
    const kn_node *node = step.result->producer;
    KN_TRY(make_results(self, current, (size_t)node->output_count));
    memcpy(current->results, node->outputs, current->result_count * sizeof *current->results);
    if (row->has_int32_indices)
        current->results[1] = kn_build_cast(&step.builder, current->results[1], KILN_INT32);
    return step.builder.status;
}

/* Operators may come in any order. This search keeps its stack in the visits. */
static kiln_status add_after_producers(reader *self, visit *current) {
    while (current) {
        const kn_air_op *op = current->op;
        current->state = STARTED;
        if (current->next_input == op->inputs.count) {
            KN_TRY(add_op(self, current));
            current->state = ADDED;
            current = current->wanted_by;
            continue;
        }
        const char *name = op->inputs.items[current->next_input++].producer;
        visit *producer = name ? kn_map_get(&self->visits, name) : NULL;
        if (!producer || producer->state == ADDED)
            continue;
        KN_REQUIRE(producer->state == WAITING, KILN_ERROR_FORMAT,
                   KN_NODE_FORMAT " depends on its own result", op->name, op->type);
        producer->wanted_by = current;
        current = producer;
    }
    return KILN_OK;
}

static kiln_status add_outputs(reader *self) {
    KN_REQUIRE(self->model.outputs.count, KILN_ERROR_FORMAT, "the model has no outputs");
    for (size_t i = 0; i < self->model.outputs.count; i++) {
        const char *name = output_name(&self->model, i, &self->arena);
        kn_value *value;
        if (!name)
            return KILN_ERROR_MEMORY;
        KN_TRY_IN(look_up(self, &self->model.outputs.items[i], &value), "output '%s'", name);
        KN_TRY(kn_graph_add_output(self->graph, name, value));
    }
    return KILN_OK;
}

static kiln_status build(reader *self) {
    kn_unsupported unsupported = {0};
    KN_TRY(kn_air_parse(self->file, &self->arena, &self->model));
    KN_TRY(list_unsupported(&self->model, &self->arena, &unsupported));
    KN_TRY(kn_unsupported_check(&unsupported));
    size_t count = self->model.ops.count;
    visit *visits = kn_arena_alloc(&self->arena, count, sizeof *visits);
    if (!visits)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        visits[i].op = self->model.ops.items[i];
        KN_REQUIRE(!kn_map_get(&self->visits, visits[i].op->name), KILN_ERROR_FORMAT,
                   "two operators are named '%s'", visits[i].op->name);
        KN_TRY(kn_map_put(&self->visits, &self->arena, visits[i].op->name, &visits[i]));
    }
    KN_TRY(kn_graph_create(self->model.name, &self->graph));
    KN_TRY(add_header(self));
    for (size_t i = 0; i < count; i++)
        if (visits[i].state == WAITING)
            KN_TRY(add_after_producers(self, &visits[i]));
    return add_outputs(self);
}

kiln_status kn_air_read(kn_file *file, kn_graph **graph) {
    reader self = {file};
    kiln_status status = build(&self);
    kn_arena_free(&self.arena);
    if (status != KILN_OK)
        kn_graph_release(self.graph);
    *graph = status == KILN_OK ? self.graph : NULL;
    return status;
}

static kiln_status outline_constant(const kn_air_op *op, kn_arena *arena, kn_outline *outline) {
    kn_declared tensor = {weight_name(op, arena)};
    kn_bytes data;
    KN_TRY_IN(kn_air_parse_constant(op, arena, &tensor.type, &data), KN_NODE_FORMAT, op->name,
              op->type);
    return tensor.name ? KN_PUSH(arena, &outline->tensors, tensor) : KILN_ERROR_MEMORY;
}

kiln_status kn_air_outline(kn_file *file, kn_arena *arena, kn_outline *outline) {
    kn_air_model model;
    kn_map ops = {0};
    KN_TRY(kn_air_parse(file, arena, &model));
    for (size_t i = 0; i < model.ops.count; i++) {
        kn_air_op *op = model.ops.items[i];
        KN_TRY(kn_map_put(&ops, arena, op->name, op));
        if (is_constant(op))
            KN_TRY(outline_constant(op, arena, outline));
    }
    outline->node_count = model.ops.count - model.inputs.count - outline->tensors.count;
    for (size_t i = 0, named = 0; i < model.inputs.count; i++) {
        kn_declared input = {model.inputs.items[i]->name};
        KN_TRY(input_type(&model, model.inputs.items[i], &named, &outline->symbols, arena,
                          &input.type));
        KN_TRY(KN_PUSH(arena, &outline->inputs, input));
    }
    for (size_t i = 0; i < model.outputs.count; i++) {
        const kn_air_edge *edge = &model.outputs.items[i];
        kn_declared output = {output_name(&model, i, arena),
                              result_type(kn_map_get(&ops, edge->producer), edge->index)};
        KN_TRY(output.name ? KN_PUSH(arena, &outline->outputs, output) : KILN_ERROR_MEMORY);
    }
    return list_unsupported(&model, arena, &outline->unsupported);
}
