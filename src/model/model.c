#include "model/model.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "graph/control.h"
#include "nn/device.h"
#include "nn/net.h"
#include "vision/preprocess.h"

void kn_dict_cleanup(void *dict) {
    kiln_dict_free(dict);
}

kiln_status kn_model_create(kiln_model **model) {
    *model = kn_alloc(1, sizeof **model);
    return *model ? KILN_OK : KILN_ERROR_MEMORY;
}

void kiln_model_free(kiln_model *model) {
    if (!model)
        return;
    kn_graph_release(model->graph);
    kiln_dict_free(model->weights);
    kn_arena_free(&model->notes.arena);
    kn_arena_free(&model->arena);
    kn_free(model);
}

kiln_status kn_model_adopt(kiln_model *model, kiln_net *net) {
    KN_TRY(kn_net_finish(net, &model->notes, &model->graph, &model->weights));
    if (net->binder.is_seeded && kiln_dict_count(model->weights))
        return kn_graph_set_metadata(model->graph, KN_SEEDED_KEY, "true");
    return KILN_OK;
}

kiln_status kiln_net_finish(kiln_net *net, kiln_model **model) {
    KN_REQUIRE_ARGUMENT(model);
    *model = NULL;
    KN_REQUIRE_ARGUMENT(net);
    KN_TRY(kn_model_create(model));
    kiln_status status = kn_model_adopt(*model, net);
    if (status == KILN_OK)
        status = kn_model_seal(*model);
    if (status != KILN_OK) {
        kiln_model_free(*model);
        *model = NULL;
    }
    return status;
}

static kiln_status make_port(kiln_model *model, const char *name, const kn_type *type,
                             kiln_port *port) {
    int64_t *dims = kn_arena_alloc(&model->arena, (size_t)type->rank, sizeof *dims);
    const char **names = kn_arena_alloc(&model->arena, (size_t)type->rank, sizeof *names);
    if (!dims || !names)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < type->rank; i++) {
        dims[i] = type->dims[i] < 0 ? -1 : type->dims[i];
        names[i] = kn_symbols_name(&model->graph->symbols, type->dims[i]);
    }
    *port = (kiln_port){name, type->dtype, type->rank, dims, names};
    return KILN_OK;
}

/* Labels only decorate the answer, so a model whose labels are damaged still runs. */
static kiln_status read_labels(kiln_model *model, const char *text) {
    json_t *list = NULL;
    kiln_status status = kn_json_parse(&model->arena, text, strlen(text), &list);
    if (status == KILN_ERROR_MEMORY)
        return status;
    bool is_sound = status == KILN_OK && json_is_array(list);
    for (size_t i = 0; is_sound && i < json_array_size(list); i++) {
        const char *label = json_string_value(json_array_get(list, i));
        is_sound = label != NULL;
        KN_TRY(KN_PUSH(&model->arena, &model->labels, label));
    }
    if (is_sound)
        return KILN_OK;
    model->labels.count = 0;
    return KN_NOTE(&model->notes, "ignored the metadata %s, which is not a JSON array of strings",
                   KN_LABELS_KEY);
}

kiln_status kn_model_seal(kiln_model *model) {
    const kn_graph *graph = model->graph;
    model->inputs = kn_arena_alloc(&model->arena, graph->inputs.count, sizeof *model->inputs);
    model->outputs = kn_arena_alloc(&model->arena, graph->outputs.count, sizeof *model->outputs);
    if (!model->inputs || !model->outputs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kn_value *input = graph->inputs.items[i];
        KN_TRY(make_port(model, input->name, &input->type, &model->inputs[i]));
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const kn_output *output = &graph->outputs.items[i];
        KN_TRY(make_port(model, output->name, &output->value->type, &model->outputs[i]));
    }
    if (kn_model_is_seeded(model))
        KN_TRY(KN_NOTE(&model->notes,
                       "the weights are seeded noise, not trained: the outputs mean nothing"));
    const char *labels = kn_graph_metadata(graph, KN_LABELS_KEY);
    return labels ? read_labels(model, labels) : KILN_OK;
}

bool kn_model_is_seeded(const kiln_model *model) {
    const char *mark = kn_graph_metadata(model->graph, KN_SEEDED_KEY);
    return mark && strcmp(mark, "true") == 0;
}

typedef struct collection {
    kn_arena *arena;
    kiln_dict *constants;
} collection;

/* Bodies that share a weight each hold it, under the same name. */
static kiln_status add_constants(collection *self, const kn_graph *graph) {
    for (size_t i = 0; i < graph->values.count; i++) {
        const kn_value *value = graph->values.items[i];
        if (!value->constant || kiln_dict_find(self->constants, value->name) == value->constant)
            continue;
        const char *name = value->name;
        while (name && (!*name || kiln_dict_find(self->constants, name)))
            name = kn_arena_printf(self->arena, "%s_%zu", name, value->id);
        KN_TRY(name ? kiln_dict_add(self->constants, name, value->constant) : KILN_ERROR_MEMORY);
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int j = 0; j < kn_node_body_count(graph->nodes.items[i]); j++)
            KN_TRY(add_constants(self, kn_node_body(graph->nodes.items[i], j)));
    return KILN_OK;
}

kiln_status kn_model_weights(const kiln_model *model, kn_arena *arena, const kiln_dict **weights) {
    *weights = model->weights;
    if (*weights)
        return KILN_OK;
    kiln_dict *constants;
    KN_TRY(kiln_dict_create(&constants));
    KN_TRY(kn_arena_defer(arena, kn_dict_cleanup, constants));
    for (size_t i = 0; i < model->graph->states.count; i++)
        KN_TRY(kiln_dict_add(
            constants, model->graph->inputs.items[kn_graph_plain_inputs(model->graph) + i]->name,
            model->graph->states.items[i]));
    KN_TRY(add_constants(&(collection){arena, constants}, model->graph));
    *weights = constants;
    return KILN_OK;
}

size_t kiln_model_input_count(const kiln_model *model) {
    return model ? kn_graph_plain_inputs(model->graph) : 0;
}

size_t kiln_model_output_count(const kiln_model *model) {
    return model ? kn_graph_plain_outputs(model->graph) : 0;
}

const kiln_port *kiln_model_input(const kiln_model *model, size_t index) {
    return index < kiln_model_input_count(model) ? &model->inputs[index] : NULL;
}

const kiln_port *kiln_model_output(const kiln_model *model, size_t index) {
    return index < kiln_model_output_count(model) ? &model->outputs[index] : NULL;
}

const char *kiln_model_label(const kiln_model *model, size_t index) {
    return model && index < model->labels.count ? model->labels.items[index] : NULL;
}

const char *kiln_model_note(const kiln_model *model, size_t index) {
    return model && index < model->notes.lines.count ? model->notes.lines.items[index] : NULL;
}

kiln_status kiln_model_read_image(const kiln_model *model, const char *path, kiln_tensor **tensor) {
    KN_REQUIRE_ARGUMENT(tensor);
    *tensor = NULL;
    KN_REQUIRE_ARGUMENT(model);
    KN_REQUIRE_ARGUMENT(path);
    const char *text = kn_graph_metadata(model->graph, KN_PREPROCESS_KEY);
    KN_REQUIRE(text, KILN_ERROR_UNSUPPORTED,
               "%s: the model carries no preprocessing, so netkiln cannot tell how a picture "
               "becomes its input; say how with --mean, --std and --size, and any --resize and "
               "--interpolation, or give the tensor as a .npy file; a preprocessor_config.json "
               "lists these settings, but netkiln does not read it",
               path);
    KN_REQUIRE(kiln_model_input_count(model) == 1, KILN_ERROR_UNSUPPORTED,
               "%s: a picture can be only one input, and the model has %zu", path,
               kiln_model_input_count(model));
    kn_preprocess preprocess;
    KN_TRY(kn_preprocess_from_json(text, &preprocess));
    kiln_tensor *picture;
    KN_TRY(kn_preprocess_file(&preprocess, path, &picture));
    kiln_dtype wanted = model->inputs[0].dtype;
    float *elements = picture->data;
    for (size_t i = 0; wanted == KILN_UINT8 && i < kn_type_count(&picture->type); i++)
        elements[i] = roundf(elements[i]);
    bool is_taken = kn_dtype_is_float(wanted) || wanted == KILN_UINT8;
    kiln_status status = kiln_tensor_cast(picture, is_taken ? wanted : KILN_FLOAT32, tensor);
    kiln_tensor_release(picture);
    return status;
}

kiln_status kiln_plan_create(const kiln_model *model, const kiln_plan_options *options,
                             kiln_plan **plan) {
    KN_REQUIRE_ARGUMENT(plan);
    *plan = NULL;
    KN_REQUIRE_ARGUMENT(model);
    kiln_plan_options read;
    const kn_backend *backend;
    KN_TRY(kn_device_select(options, &read, &backend));
    return kn_plan_create(model->graph, backend, &read, plan);
}
