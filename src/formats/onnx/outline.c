/* What a file says of itself, without building its graph. */
#include "formats/onnx/external.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/opsets.h"
#include "formats/onnx/states.h"

typedef struct survey {
    const kn_onnx_model *model;
    kn_arena *arena;
    kn_unsupported *list;
    kn_map called;
    KN_VECTOR(const kn_onnx_graph *) functions; /* in order of first call */
} survey;

bool kn_onnx_is_control(const char *op) {
    return strcmp(op, "If") == 0 || strcmp(op, "Loop") == 0 || strcmp(op, "Scan") == 0;
}

static kiln_status survey_graph(survey *self, const kn_onnx_graph *graph, const char *prefix);

static kiln_status survey_bodies(survey *self, const kn_onnx_attributes *attributes,
                                 const char *prefix) {
    for (size_t i = 0; i < attributes->count; i++)
        if (attributes->items[i].graph)
            KN_TRY(survey_graph(self, attributes->items[i].graph, prefix));
    return KILN_OK;
}

static kiln_status survey_graph(survey *self, const kn_onnx_graph *graph, const char *prefix) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_onnx_node *node = graph->nodes.items[i];
        kn_onnx_graph *function = kn_map_get(&self->model->functions, node->signature);
        if (function && !kn_map_get(&self->called, node->signature)) {
            KN_TRY(kn_map_put(&self->called, self->arena, node->signature, function));
            KN_TRY(KN_PUSH(self->arena, &self->functions, function));
        } else if (!function && !kn_onnx_is_control(node->op) && !kn_onnx_is_supported(node->op)) {
            const char *name = kn_arena_printf(self->arena, "%s%s", prefix, node->name);
            if (!name)
                return KILN_ERROR_MEMORY;
            KN_TRY(kn_unsupported_add(self->list, self->arena, name, "%s", node->signature));
        }
        KN_TRY(survey_bodies(self, &node->attributes, prefix));
    }
    return KILN_OK;
}

kiln_status kn_onnx_list_unsupported(const kn_onnx_model *model, kn_arena *arena,
                                     kn_unsupported *list) {
    survey self = {model, arena, list};
    KN_TRY(survey_graph(&self, model->graph, ""));
    for (size_t i = 0; i < self.functions.count; i++) {
        const kn_onnx_graph *function = self.functions.items[i];
        const char *prefix = kn_arena_printf(arena, "%s/", function->name);
        if (!prefix)
            return KILN_ERROR_MEMORY;
        KN_TRY(survey_graph(&self, function, prefix));
        KN_TRY(survey_bodies(&self, &function->defaults, prefix));
    }
    return KILN_OK;
}

typedef kiln_status tensor_visitor(void *context, kn_arena *arena, const char *name,
                                   const kn_onnx_tensor *tensor);

/* Some exporters write every weight as a Constant node. */
static kiln_status visit_tensors(const kn_onnx_graph *graph, kn_arena *arena, tensor_visitor *visit,
                                 void *context) {
    for (size_t i = 0; i < graph->initializers.count; i++)
        KN_TRY(visit(context, arena, graph->initializers.items[i]->name,
                     graph->initializers.items[i]));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_onnx_node *node = graph->nodes.items[i];
        if (strcmp(node->op, "Constant") != 0 || node->outputs.count != 1 ||
            (node->attributes.count && node->attributes.items[0].reference))
            continue;
        kn_onnx_tensor tensor;
        kiln_status status = kn_onnx_parse_constant(node, arena, &tensor);
        if (status == KILN_ERROR_UNSUPPORTED)
            continue;
        KN_TRY_IN(status, KN_NODE_FORMAT, node->name, node->op);
        KN_TRY(visit(context, arena, node->outputs.items[0], &tensor));
    }
    return KILN_OK;
}

static kiln_status declare_tensor(void *context, kn_arena *arena, const char *name,
                                  const kn_onnx_tensor *tensor) {
    kn_outline *outline = context;
    kn_declared declared = {name, {kn_onnx_dtype(tensor->dtype), KN_RANK_UNKNOWN}};
    kn_type shape;
    if (kn_type_make(KILN_UINT8, (int64_t)tensor->rank, tensor->dims, &shape) == KILN_OK) {
        shape.dtype = declared.type.dtype;
        declared.type = shape;
    }
    return KN_PUSH(arena, &outline->tensors, declared);
}

kiln_status kn_onnx_outline(kn_file *file, kn_arena *arena, kn_outline *outline) {
    kn_onnx_model model;
    kn_onnx_states states;
    KN_TRY(kn_onnx_parse(file, arena, &model));
    KN_TRY(kn_onnx_find_states(&model, arena, &states));
    const kn_onnx_graph *graph = model.graph;
    outline->symbols = model.symbols;
    outline->node_count = graph->nodes.count;
    outline->opset = model.opset;
    outline->producer = model.producer;
    for (size_t i = 0; i < graph->inputs.count; i++)
        KN_TRY(KN_PUSH(arena, &outline->inputs, graph->inputs.items[i]));
    for (size_t i = 0; i < graph->outputs.count - states.count; i++)
        KN_TRY(KN_PUSH(arena, &outline->outputs, graph->outputs.items[i]));
    for (size_t i = 0; i < model.graphs.count; i++)
        KN_TRY(visit_tensors(model.graphs.items[i], arena, declare_tensor, outline));
    return kn_onnx_list_unsupported(&model, arena, &outline->unsupported);
}

typedef struct side_list {
    kn_side_names *names;
    kn_map seen;
} side_list;

static kiln_status list_side_file(void *context, kn_arena *arena, const char *name,
                                  const kn_onnx_tensor *tensor) {
    side_list *list = context;
    kn_onnx_location location;
    if (!tensor->external)
        return KILN_OK;
    KN_TRY_IN(kn_onnx_parse_location(tensor, arena, &location), "tensor '%s'", name);
    if (kn_map_get(&list->seen, location.file))
        return KILN_OK;
    KN_TRY(kn_map_put(&list->seen, arena, location.file, list));
    return KN_PUSH(arena, list->names, location.file);
}

kiln_status kn_onnx_list_side_files(const kn_file *file, kn_arena *arena, kn_side_names *names) {
    kn_onnx_model model;
    side_list list = {names};
    *names = (kn_side_names){0};
    KN_TRY(kn_onnx_parse(file, arena, &model));
    for (size_t i = 0; i < model.graphs.count; i++)
        KN_TRY(visit_tensors(model.graphs.items[i], arena, list_side_file, &list));
    return KILN_OK;
}
