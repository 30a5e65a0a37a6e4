/* Making a model from a zoo network and its weights, with the preprocessing and labels that a
 * config gives or that must be assumed. */
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "model/open.h"
#include "vision/label_file.h"
#include "vision/labels.h"
#include "vision/preprocess.h"

static kiln_status set_text(kn_graph *graph, const char *key, char *text) {
    kiln_status status = kn_graph_set_metadata(graph, key, text);
    kn_free(text);
    return status;
}

static kiln_status usual_preprocessing(kn_opening *opening, kn_preprocess *preprocess) {
    kn_picture picture = kn_design_picture(&opening->match.design);
    const char *text = picture.preprocessing;
    json_t *usual;
    KN_TRY(kn_json_parse(&opening->arena, text, strlen(text), &usual));
    KN_TRY(kn_preprocess_from_timm(usual, preprocess));
    return kn_preprocess_adapt(preprocess, picture.size, picture.size);
}

/* Always sets the size. `channels` is 0 where the config asks for what netkiln cannot do, which
 * leaves a model that still runs on tensors. */
static kiln_status choose_preprocessing(kn_opening *opening, kn_preprocess *preprocess) {
    const kn_config *config = &opening->config;
    KN_TRY(usual_preprocessing(opening, preprocess));
    if (!kn_config_has_preprocessing(config))
        return KILN_OK;
    int height = preprocess->height, width = preprocess->width;
    kiln_status status = kn_preprocess_from_timm(config->pretrained, preprocess);
    if (status == KILN_OK && !json_is_array(json_object_get(config->pretrained, "input_size")))
        status = kn_preprocess_adapt(preprocess, height, width);
    if (status != KILN_ERROR_UNSUPPORTED) {
        KN_TRY_IN(status, "%s", config->path);
        return KILN_OK;
    }
    KN_TRY(KN_NOTE(&opening->model->notes, "the model takes tensors but not pictures: %s: %s",
                   config->path, kiln_last_error()));
    preprocess->channels = 0;
    const json_t *size = json_object_get(config->pretrained, "input_size");
    json_int_t rows = json_integer_value(json_array_get(size, 1));
    json_int_t columns = json_integer_value(json_array_get(size, 2));
    bool is_sound = rows > 0 && columns > 0 && rows <= INT32_MAX && columns <= INT32_MAX;
    preprocess->height = is_sound ? (int)rows : height;
    preprocess->width = is_sound ? (int)columns : width;
    return KILN_OK;
}

static kiln_status note_usual_preprocessing(kn_notes *notes, const char *origin,
                                            const kn_preprocess *usual) {
    char crop[48] = "", statistics[128] = "ImageNet's mean and deviation";
    if (usual->crop_mode == KN_CROP_CENTER || usual->resize_height != usual->height)
        (void)snprintf(crop, sizeof crop, " centre crop of %d,", usual->height);
    const double *mean = usual->mean, *std = usual->std;
    if (usual->channels == 1 || (mean[0] == mean[1] && std[0] == std[1]))
        (void)snprintf(statistics, sizeof statistics, "mean %g and deviation %g", mean[0], std[0]);
    else if (mean[0] != kn_preprocess_torchvision().mean[0])
        (void)snprintf(statistics, sizeof statistics,
                       "mean (%g, %g, %g) and deviation (%g, %g, %g)", mean[0], mean[1], mean[2],
                       std[0], std[1], std[2]);
    return KN_NOTE(notes,
                   "no config.json gives the preprocessing, so %s's usual one is assumed: %s "
                   "resize to %d,%s %s",
                   origin, usual->interpolation == KN_BICUBIC ? "bicubic" : "bilinear",
                   usual->resize_height, crop, statistics);
}

static kiln_status attach_preprocessing(kn_opening *opening, const kn_preprocess *preprocess) {
    kiln_model *model = opening->model;
    const kn_design *design = &opening->match.design;
    int channels = (int)design->values[KN_OPTION_IN_CHANNELS];
    if (!preprocess->channels || !kn_design_ends(design, 1, 1).takes_pictures)
        return KILN_OK;
    if (preprocess->channels != channels)
        return KN_NOTE(&model->notes,
                       "the model takes tensors but not pictures: no config.json says how to "
                       "prepare %d channel%s",
                       channels, kn_plural((size_t)channels));
    if (!kn_config_has_preprocessing(&opening->config) && !kn_model_is_seeded(model))
        KN_TRY(note_usual_preprocessing(&model->notes, design->origin->name, preprocess));
    char *text;
    KN_TRY(kn_preprocess_to_json(preprocess, &text));
    return set_text(model->graph, KN_PREPROCESS_KEY, text);
}

static bool names_every_class(const json_t *labels, size_t classes) {
    bool is_whole = json_array_size(labels) + json_object_size(labels) == classes;
    for (size_t i = 0; is_whole && i < classes; i++)
        is_whole = kn_label_at(labels, i) != NULL;
    return is_whole;
}

static kiln_status attach_labels(kn_opening *opening) {
    kiln_model *model = opening->model;
    size_t classes = (size_t)opening->match.design.values[KN_OPTION_CLASSES];
    const json_t *labels = kn_config_labels(&opening->config);
    if (classes == 0 || (!labels && (classes != KN_IMAGENET_CLASSES || kn_model_is_seeded(model))))
        return KILN_OK;
    if (labels && !names_every_class(labels, classes))
        return KN_NOTE(&model->notes,
                       "ignored the labels in %s, which are not one name for each of %zu classes",
                       opening->config.path, classes);
    if (!labels)
        KN_TRY(KN_NOTE(&model->notes, "the checkpoint names no classes; it has 1000, so they are "
                                      "assumed to be ImageNet's"));
    json_t *list = json_array();
    for (size_t i = 0; i < classes; i++)
        kn_json_append(&list, json_string(labels ? kn_label_at(labels, i) : kn_imagenet_labels[i]));
    char *text;
    KN_TRY(kn_json_finish(list, &text));
    return set_text(model->graph, KN_LABELS_KEY, text);
}

/* The height and width that the user asks for, where they are numbers. A shape that is wrong in any
 * way is left for kn_model_reshape to refuse. */
static kiln_status follow_asked_size(kn_opening *opening, int size[2]) {
    const char *const *shapes = opening->options.shapes;
    if (!shapes || !shapes[0])
        return KILN_OK;
    const char *equals = strrchr(shapes[0], '=');
    kn_symbols symbols = {0};
    kn_type type;
    kiln_status status =
        kn_shape_parse(equals ? equals + 1 : shapes[0], &symbols, &opening->arena, &type);
    for (int i = 0; status == KILN_OK && type.rank == 4 && i < 2; i++)
        if (type.dims[2 + i] > 0 && type.dims[2 + i] <= KN_PREPROCESS_MAX_SIDE)
            size[i] = (int)type.dims[2 + i];
    return status == KILN_ERROR_MEMORY ? status : KILN_OK;
}

static kiln_status assemble(kn_opening *opening) {
    kn_preprocess preprocess;
    KN_TRY(choose_preprocessing(opening, &preprocess));
    kn_net_setup setup = {.weights = opening->weights, .seed = KN_ZOO_SEED};
    int size[2] = {preprocess.height, preprocess.width};
    if (opening->match.design.family->depends_on_size)
        KN_TRY(follow_asked_size(opening, size));
    kiln_net *net;
    KN_TRY(kn_design_build(&opening->match.design, setup, size[0], size[1], &net));
    kiln_status status = kn_model_adopt(opening->model, net);
    kiln_net_free(net);
    KN_TRY_IN(status, "%s", opening->source);
    KN_TRY(attach_preprocessing(opening, &preprocess));
    return attach_labels(opening);
}

kiln_status kn_open_seeded(kn_opening *opening, const char *name) {
    const char *arch = opening->options.arch;
    KN_REQUIRE(!arch || strcmp(arch, name) == 0, KILN_ERROR_ARGUMENT,
               "%s already names its network; --arch is for checkpoints", opening->source);
    KN_TRY(kn_design_find(name, &opening->match.design));
    KN_TRY(kn_design_set(&opening->match.design, opening->options.settings));
    return assemble(opening);
}

/* Leaves `config` empty unless it describes the network that will be built. */
static kiln_status consult_config(kn_opening *opening) {
    kn_config config;
    const char *arch = opening->options.arch;
    kiln_status status = kn_config_load(&opening->arena, opening->config_path, &config);
    if (status == KILN_ERROR_FORMAT && arch)
        return KN_NOTE(&opening->model->notes, "ignored %s", kiln_last_error());
    if (status == KILN_ERROR_FORMAT)
        kn_error_append("; correct it, or name the network with --arch");
    KN_TRY(status);
    if (!config.architecture)
        return KN_NOTE(&opening->model->notes, "ignored %s, which names no architecture",
                       config.path);
    if (arch && (config.is_foreign || strcmp(arch, config.architecture) != 0))
        return KN_NOTE(&opening->model->notes, "ignored %s, which names %s, for --arch %s",
                       config.path, config.architecture, arch);
    opening->config = config;
    return KILN_OK;
}

/* NULL for a format that every framework writes. */
static const char *const *native_origins(const kn_format *format) {
    static const struct {
        const char *format, *origins[4];
    } natives[] = {
        {"ckpt", {"mindspore"}},
        {"pdparams", {"paddle"}},
        {"pytorch", {"torchvision", "timm", "insightface"}},
    };
    for (size_t i = 0; i < KN_COUNT_OF(natives); i++)
        if (strcmp(format->name, natives[i].format) == 0)
            return natives[i].origins;
    return NULL;
}

kiln_status kn_note_reopening(kn_opening *opening, const kn_format *target) {
    const kn_design *design = &opening->match.design;
    kn_design wanted = kn_design_of(design->family, design->network);
    kn_clues clues = {&wanted, NULL, native_origins(target)};
    kn_notes unused = {0};
    kn_match match;
    memcpy(wanted.values, design->values, sizeof wanted.values);
    memcpy(wanted.is_set, design->is_set, sizeof wanted.is_set);
    kiln_status status = kn_zoo_recognise(opening->model->weights, &clues, &unused, &match);
    kiln_net_free(match.sketch);
    kn_arena_free(&unused.arena);
    if (status != KILN_OK || match.design.origin == design->origin)
        return status == KILN_ERROR_MEMORY ? status : KILN_OK;
    return KN_NOTE(&opening->model->notes,
                   "the new file would be taken for %s's; open it with --set origin=%s",
                   match.design.origin->name, design->origin->name);
}

kiln_status kn_open_checkpoint(kn_opening *opening) {
    const kiln_open_options *options = &opening->options;
    if (opening->config_path)
        KN_TRY(consult_config(opening));
    kn_design wanted = {0};
    if (opening->config.root)
        KN_TRY(kn_config_design(&opening->config, &wanted));
    else if (options->arch)
        KN_TRY(kn_design_find(options->arch, &wanted));

    kn_clues clues = {wanted.family ? &wanted : NULL, options->settings,
                      native_origins(opening->format)};
    kiln_status status =
        kn_zoo_recognise(opening->weights, &clues, &opening->model->notes, &opening->match);
    if (status == KILN_ERROR_WEIGHTS && opening->config.root)
        kn_error_append("\nthat network is the one that %s names", opening->config.path);
    KN_TRY_IN(status, "%s", opening->path);
    return assemble(opening);
}
