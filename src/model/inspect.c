/* Describing a source as the JSON document of docs/json.md. */
#include <string.h>

#include "model/describe.h"
#include "model/open.h"
#include "passes/passes.h"
#include "vision/preprocess.h"

typedef struct findings {
    kn_opening *opening;
    const char *problem; /* NULL if the source can run, and then there is a graph */
    const kn_graph *graph;
    const kn_graph *sized;    /* the same at a batch of one, if that makes it static */
    const kiln_dict *tensors; /* NULL where the outline has them */
    kn_outline outline;       /* of a model file that cannot run */
    json_t *preprocessing;    /* the arena's */
} findings;

/* Counts stay doubles until here, because a file may declare more than an integer holds. */
static json_t *count_json(double count) {
    return count < 0x1p62 ? json_integer((json_int_t)count) : json_real(count);
}

static double parameters_of(const kn_type *type) {
    if (type->rank < 0 || !kn_dtype_is_float(type->dtype) || !kn_type_is_static(type))
        return 0;
    double count = 1;
    for (int i = 0; i < type->rank; i++)
        count *= (double)type->dims[i];
    return count;
}

static json_t *parameters_json(const findings *self) {
    double count = 0;
    for (size_t i = 0; i < kiln_dict_count(self->tensors); i++)
        count += parameters_of(&kiln_dict_tensor(self->tensors, i)->type);
    for (size_t i = 0; i < self->outline.tensors.count; i++)
        count += parameters_of(&self->outline.tensors.items[i].type);
    return count_json(count);
}

static json_t *flops_json(const kn_graph *sized) {
    double total = 0;
    for (size_t i = 0; sized && i < sized->nodes.count; i++)
        total += kn_node_flops(sized->nodes.items[i]);
    return sized ? count_json(total) : json_null();
}

/* The sized graph has the same nodes in the same order, less those that were folded away. */
static json_t *layer_flops(const kn_graph *sized, const kn_node *node, size_t *next) {
    if (!sized)
        return json_null();
    const kn_node *twin = *next < sized->nodes.count ? sized->nodes.items[*next] : NULL;
    if (!twin || twin->op != node->op || strcmp(twin->name, node->name) != 0)
        return json_integer(0);
    ++*next;
    return count_json(kn_node_flops(twin));
}

static json_t *layers_json(const findings *self) {
    json_t *layers = json_array();
    for (size_t i = 0, next = 0; self->graph && i < self->graph->nodes.count; i++) {
        const kn_node *node = self->graph->nodes.items[i];
        double parameters = 0;
        for (int k = 0; k < node->input_count; k++) {
            const kn_value *input = node->inputs[k];
            if (input && input->constant && input->type.rank > 0) /* not Clip's bounds */
                parameters += parameters_of(&input->type);
        }
        const kn_type *type = &node->outputs[0]->type;
        kn_json_append(&layers,
                       json_pack("{s:o, s:s, s:s, s:o, s:o, s:o}", "name", kn_json_text(node->name),
                                 "op", node->op->name, "dtype", kiln_dtype_name(type->dtype),
                                 "shape", kn_describe_shape(type, &self->graph->symbols),
                                 "parameters", count_json(parameters), "flops",
                                 layer_flops(self->sized, node, &next)));
    }
    return layers;
}

static json_t *declared_json(const kn_outline *outline, const kn_declared *items, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        kn_json_append(&list, kn_describe_tensor(items[i].name, &items[i].type, &outline->symbols));
    return list;
}

static json_t *unsupported_json(const kn_outline *outline) {
    json_t *list = json_array();
    for (size_t i = 0; i < outline->unsupported.count; i++) {
        const kn_operator_uses *uses = outline->unsupported.items[i];
        kn_json_append(&list, json_pack("{s:o, s:o, s:s}", "op", kn_json_text(uses->op), "nodes",
                                        kn_describe_strings(uses->nodes.items, uses->nodes.count),
                                        "reason", "netkiln lacks this operator"));
    }
    return list;
}

static json_t *nearest_json(const kn_match *match) {
    if (!match->sketch || !kn_binder_faults(&match->sketch->binder, false))
        return json_null();
    const kn_binder *binder = &match->sketch->binder;
    json_t *extra = json_array(), *misshapen = json_array();
    for (size_t i = 0; i < binder->checkpoint.count; i++)
        if (!binder->checkpoint.entries[i].is_claimed)
            kn_json_append(&extra, kn_json_text(binder->checkpoint.entries[i].name));
    for (size_t i = 0; i < binder->misshapen.count; i++) {
        const kn_misshapen *fault = &binder->misshapen.items[i];
        json_t *entry = kn_describe_tensor(fault->stored->name, &fault->stored->tensor->type, NULL);
        kn_json_set(&entry, "expected", kn_describe_shape(&fault->expected, NULL));
        kn_json_append(&misshapen, entry);
    }
    return json_pack("{s:s, s:s, s:I, s:o, s:o, s:o}", "arch", match->design.network->name,
                     "origin", match->design.origin->name, "matched", (json_int_t)binder->matched,
                     "missing", kn_describe_strings(binder->missing.items, binder->missing.count),
                     "extra", extra, "misshapen", misshapen);
}

static json_t *document(const findings *self) {
    const kn_opening *opening = self->opening;
    const kiln_model *model = opening->model;
    const kn_graph *graph = self->graph;
    const kn_outline *outline = &self->outline;
    const kn_design *design = graph && opening->match.design.family ? &opening->match.design : NULL;

    json_t *root = json_object();
    kn_json_set(&root, "source", kn_json_text(opening->source));
    kn_json_set(&root, "path", kn_json_text(opening->path));
    kn_json_set(&root, "format", json_string(opening->format ? opening->format->name : "zoo"));
    kn_json_set(&root, "runnable", json_boolean(graph));
    kn_json_set(&root, "problem", kn_json_text(self->problem));
    kn_json_set(&root, "arch", kn_json_text(design ? design->network->name : NULL));
    kn_json_set(&root, "origin", kn_json_text(design ? design->origin->name : NULL));
    kn_json_set(&root, "settings", design ? kn_design_json(design, false) : json_null());
    kn_json_set(&root, "seeded", json_boolean(graph && kn_model_is_seeded(model)));
    kn_json_set(&root, "inputs",
                graph ? kn_describe_inputs(graph)
                      : declared_json(outline, outline->inputs.items, outline->inputs.count));
    kn_json_set(&root, "outputs",
                graph ? kn_describe_outputs(graph)
                      : declared_json(outline, outline->outputs.items, outline->outputs.count));
    kn_json_set(&root, "states", kn_describe_states(graph));
    kn_json_set(&root, "layers", layers_json(self));
    kn_json_set(&root, "tensors",
                self->tensors
                    ? kn_describe_dict(self->tensors)
                    : declared_json(outline, outline->tensors.items, outline->tensors.count));
    kn_json_set(&root, "parameters", parameters_json(self));
    kn_json_set(&root, "flops", flops_json(self->sized));
    kn_json_set(&root, "unsupported", unsupported_json(outline));
    kn_json_set(&root, "preprocessing",
                self->preprocessing ? json_incref(self->preprocessing) : json_null());
    kn_json_set(&root, "label_count", json_integer((json_int_t)model->labels.count));
    kn_json_set(&root, "notes",
                kn_describe_strings(model->notes.lines.items, model->notes.lines.count));
    kn_json_set(&root, "nearest", nearest_json(&opening->match));
    return root;
}

static kiln_status size_graph(findings *self) {
    const kn_graph *graph = self->graph;
    kn_arena *arena = &self->opening->arena;
    kn_type *types = kn_arena_alloc(arena, graph->inputs.count, sizeof *types);
    if (!types)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < kn_graph_plain_inputs(graph); i++) {
        types[i] = graph->inputs.items[i]->type;
        if (types[i].rank > 0 && types[i].dims[0] < 0)
            types[i].dims[0] = 1;
        if (!kn_type_is_static(&types[i]))
            return KILN_OK;
    }
    kn_graph *sized;
    kiln_status status = kn_retype(graph, types, NULL, &sized);
    if (status != KILN_OK) /* a model need not accept a batch of one */
        return status == KILN_ERROR_MEMORY ? status : KILN_OK;
    self->sized = sized;
    return kn_arena_defer(arena, kn_graph_release, sized);
}

static kiln_status read_preprocessing(findings *self) {
    const char *text = kn_graph_metadata(self->graph, KN_PREPROCESS_KEY);
    if (!text)
        return KILN_OK;
    kn_preprocess preprocess;
    kiln_status status = kn_preprocess_from_json(text, &preprocess);
    if (status == KILN_OK)
        return kn_json_parse(&self->opening->arena, text, strlen(text), &self->preprocessing);
    if (status == KILN_ERROR_MEMORY)
        return status;
    return KN_NOTE(&self->opening->model->notes, "the model takes tensors but not pictures: %s",
                   kiln_last_error());
}

static kiln_status examine_model(findings *self) {
    kn_opening *opening = self->opening;
    self->graph = opening->model->graph;
    if (!self->tensors)
        KN_TRY(kn_model_weights(opening->model, &opening->arena, &self->tensors));
    KN_TRY(read_preprocessing(self));
    return size_graph(self);
}

/* A sound file that netkiln cannot run is described. Any other failure is passed on. */
static kiln_status examine_refusal(findings *self, kiln_status status) {
    kn_opening *opening = self->opening;
    bool has_graph = opening->format && opening->format->read_outline;
    if ((status != KILN_ERROR_WEIGHTS && status != KILN_ERROR_UNSUPPORTED) ||
        !(opening->stored || has_graph))
        return status;
    self->problem = kn_arena_strdup(&opening->arena, kiln_last_error());
    if (!self->problem)
        return KILN_ERROR_MEMORY;
    return has_graph ? kn_read_outline(opening->file, &opening->arena, &self->outline) : KILN_OK;
}

kiln_status kiln_inspect(const char *source, const kiln_open_options *options, char **json) {
    KN_REQUIRE_ARGUMENT(json);
    *json = NULL;
    KN_REQUIRE_ARGUMENT(source);
    kn_opening opening = {.wants_tensors = true};
    kiln_status status = kn_open(&opening, source, options);
    findings self = {.opening = &opening, .tensors = opening.stored};
    status = status == KILN_OK ? examine_model(&self) : examine_refusal(&self, status);
    if (status == KILN_OK)
        status = kn_json_finish(document(&self), json);
    kn_opening_close(&opening);
    return status;
}
