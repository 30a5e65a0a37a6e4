/* Giving a model the preprocessing and the class names that the user states. They become its
 * metadata, so an export carries them. */
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "model/model.h"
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

static bool is_blank(char c) {
    return c == ' ' || c == '\t' || c == '\r';
}

/* A name on each line. Blank lines, and blanks around a name, do not count. */
static kiln_status read_lines(const char *text, const char *end, json_t *list) {
    for (size_t line = 1; text < end; line++) {
        const char *stop = memchr(text, '\n', (size_t)(end - text)), *next = stop ? stop + 1 : end;
        for (stop = stop ? stop : end; stop > text && is_blank(stop[-1]);)
            stop--;
        while (text < stop && is_blank(*text))
            text++;
        size_t length = (size_t)(stop - text);
        KN_REQUIRE(!length || (!memchr(text, 0, length) &&
                               json_array_append_new(list, json_stringn(text, length)) == 0),
                   KILN_ERROR_FORMAT, "line %zu is not UTF-8 text; save the file as UTF-8", line);
        text = next;
    }
    return KILN_OK;
}

static void release_json(void *json) {
    json_decref(json);
}

static kiln_status read_labels(kn_arena *arena, const kn_file *file, json_t **list) {
    const char *text = (const char *)file->data, *end = text + file->size;
    KN_REQUIRE(file->size, KILN_ERROR_FORMAT, "it is empty");
    if (file->size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0)
        text += 3;
    if (kn_path_has_extension(file->path, ".json")) {
        KN_TRY(kn_json_parse(arena, text, (size_t)(end - text), list));
        bool is_sound = json_is_array(*list);
        for (size_t i = 0; i < json_array_size(*list); i++)
            is_sound = is_sound && json_is_string(json_array_get(*list, i));
        KN_REQUIRE(is_sound, KILN_ERROR_FORMAT, "it must be a JSON array of strings");
        return KILN_OK;
    }
    *list = json_array();
    KN_REQUIRE(*list, KILN_ERROR_MEMORY, "out of memory");
    KN_TRY(kn_arena_defer(arena, release_json, *list));
    return read_lines(text, end, *list);
}

/* An off-by-one list, as with a "background" class, would give every class its neighbour's name. */
static kiln_status set_labels(kiln_model *model, kn_arena *arena, const kn_file *file) {
    json_t *list;
    KN_TRY(read_labels(arena, file, &list));
    const kn_output *first = &model->graph->outputs.items[0];
    const kn_type *type = &first->value->type;
    int64_t classes = type->rank ? type->dims[type->rank > 1] : 1;
    KN_REQUIRE(json_array_size(list) && (classes < 0 || (size_t)classes == json_array_size(list)),
               KILN_ERROR_FORMAT, "it has %zu names, and the output '%s' is %s",
               json_array_size(list), first->name, kn_type_text(type, &model->graph->symbols).text);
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
