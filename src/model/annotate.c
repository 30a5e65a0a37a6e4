/* Giving a model the preprocessing and the class names that the user states. They become its
 * metadata, so an export carries them. */
#include "base/memory.h"
#include "model/model.h"
#include "vision/label_file.h"
#include "vision/preprocess.h"

static kiln_status set_preprocessing(kiln_model *model, const char *const *settings) {
    kn_graph *graph = model->graph;
    KN_REQUIRE(kn_graph_plain_inputs(graph) == 1, KILN_ERROR_UNSUPPORTED,
               "a picture can be only one input, and the model has %zu",
               kn_graph_plain_inputs(graph));
    kn_preprocess preprocess = {0};
    const char *carried = kn_graph_metadata(graph, KN_PREPROCESS_KEY);
    if (carried)
        KN_TRY(kn_preprocess_from_json(carried, &preprocess));
    KN_TRY(kn_preprocess_set(&preprocess, settings, &graph->inputs.items[0]->type));
    KN_TRY(KN_NOTE(
        &model->notes,
        "pictures are read as %s, resized to %dx%d (%s, %s), cropped to %dx%d and laid out as %s",
        kn_color_names[kn_preprocess_color(&preprocess)], preprocess.resize_height,
        preprocess.resize_width, kn_fit_names[preprocess.crop_mode],
        kn_interpolation_names[preprocess.interpolation], preprocess.height, preprocess.width,
        preprocess.is_channels_last ? "NHWC" : "NCHW"));
    char *text;
    KN_TRY(kn_preprocess_to_json(&preprocess, &text));
    kiln_status status = kn_graph_set_metadata(graph, KN_PREPROCESS_KEY, text);
    kn_free(text);
    return status;
}

/* An off-by-one list, as with a "background" class, would give every class its neighbour's name. */
static kiln_status set_labels(kiln_model *model, kn_arena *arena, const kn_file *file) {
    const kn_output *first = &model->graph->outputs.items[0];
    const kn_type *type = &first->value->type;
    int64_t classes = type->rank ? type->dims[type->rank > 1] : 1;
    json_t *list;
    KN_TRY(kn_label_file_read(file, classes, arena, &model->notes, &list));
    KN_REQUIRE(json_array_size(list) && (classes < 0 || (size_t)classes == json_array_size(list)),
               KILN_ERROR_FORMAT, "it has %zu name%s, and the output '%s' is %s",
               json_array_size(list), kn_plural(json_array_size(list)), first->name,
               kn_type_text(type, &model->graph->symbols).text);
    char *text;
    KN_TRY(kn_json_finish(json_incref(list), &text));
    kiln_status status = kn_graph_set_metadata(model->graph, KN_LABELS_KEY, text);
    kn_free(text);
    return status;
}

kiln_status kn_model_annotate(kiln_model *model, const kiln_open_options *options) {
    if (options->preprocessing && options->preprocessing[0])
        KN_TRY(set_preprocessing(model, options->preprocessing));
    if (!options->labels)
        return KILN_OK;
    kn_file *file;
    kn_arena arena = {0};
    KN_TRY(kn_file_map(options->labels, &file));
    kiln_status status = set_labels(model, &arena, file);
    kn_arena_free(&arena);
    kn_file_release(file);
    KN_TRY_IN(status, "%s", options->labels);
    return KILN_OK;
}
