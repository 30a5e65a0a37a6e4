#include "model/open.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "model/unwrap.h"

#define ZOO_PREFIX "zoo:"

static bool has_any(const char *const *list) {
    return list && list[0];
}

static kiln_status refuse_edits(const kn_opening *opening) {
    const kiln_open_options *options = &opening->options;
    KN_REQUIRE(!options->weights && !has_any(options->drop_prefixes) &&
                   !has_any(options->strip_prefixes) && !has_any(options->renames),
               KILN_ERROR_ARGUMENT,
               "%s is not a checkpoint, so --weights, --drop-prefix, --strip-prefix and --rename "
               "do not apply",
               opening->source);
    return KILN_OK;
}

static kiln_status check_options(const kiln_open_options *options) {
    KN_REQUIRE(options->batch >= 0, KILN_ERROR_ARGUMENT,
               "the batch must be 1 or more, not %" PRId64, options->batch);
    KN_REQUIRE((unsigned)options->weights <= KILN_WEIGHTS_PLAIN, KILN_ERROR_ARGUMENT,
               "`weights` is %d, which is no kiln_weights", (int)options->weights);
    kn_design design;
    if (options->arch && kn_design_find(options->arch, &design) != KILN_OK)
        return kn_fail(KILN_ERROR_ARGUMENT, "--arch: %s", kiln_last_error());
    return KILN_OK;
}

/* An export moves the old main file away before it touches a side file. So if the main file is
 * still the one from before it was mapped, the side files were its own. */
static bool is_unchanged(const char *path, const struct stat *before) {
    struct stat now;
    return !before->st_ino || (stat(path, &now) == 0 && now.st_ino == before->st_ino &&
                               now.st_mtim.tv_nsec == before->st_mtim.tv_nsec);
}

static kiln_status open_model_file(kn_opening *opening, const struct stat *before) {
    const kiln_open_options *options = &opening->options;
    KN_REQUIRE(!options->arch && !has_any(options->settings), KILN_ERROR_ARGUMENT,
               "%s is %s, which holds its own graph; --arch and --set are for checkpoints",
               opening->path, opening->format->description);
    KN_TRY(refuse_edits(opening));
    kiln_model *model = opening->model;
    kn_file *file = opening->file;
    kn_notes sides = {0};
    file->sides = &sides;
    kiln_status status = kn_model_read(model, file, options);
    file->sides = NULL;
    if (sides.lines.count && !is_unchanged(file->path, before))
        status = kn_fail(KILN_ERROR_IO, "%s was replaced while it was being read; try again",
                         file->path);
    if (status == KILN_OK)
        status = kn_sources_record(&model->sources, &model->arena, file->path, &sides);
    kn_arena_free(&sides.arena);
    KN_TRY(status);
    for (size_t i = 0; i < file->notes.lines.count; i++)
        KN_TRY(KN_NOTE(&model->notes, "%s", file->notes.lines.items[i]));
    return KILN_OK;
}

static kiln_status open_file(kn_opening *opening) {
    KN_TRY(kn_locate(opening));
    struct stat before = {0};
    (void)stat(opening->path, &before);
    KN_TRY(kn_file_map(opening->path, &opening->file));
    opening->format = kn_format_of(opening->file);
    if (opening->format->read_graph)
        return open_model_file(opening, &before);
    if (!opening->format->read_weights)
        return kn_format_refuse(opening->file, "a model or a checkpoint");
    KN_TRY(kn_read_weights(opening->file, &opening->stored));
    KN_TRY_IN(
        kn_unwrap(opening->stored, &opening->options, &opening->model->notes, &opening->weights),
        "%s", opening->path);
    return kn_open_checkpoint(opening);
}

kiln_status kn_open(kn_opening *opening, const char *source, const kiln_open_options *options) {
    opening->source = source;
    KN_TRY(kn_options_read(&opening->options, sizeof opening->options, options));
    KN_TRY(check_options(&opening->options));
    KN_TRY(kn_model_create(&opening->model));
    if (strncmp(source, ZOO_PREFIX, strlen(ZOO_PREFIX)) == 0) {
        KN_TRY(refuse_edits(opening));
        KN_TRY(kn_open_seeded(opening, source + strlen(ZOO_PREFIX)));
    } else {
        KN_TRY(open_file(opening));
    }
    if (opening->match.design.family)
        KN_TRY_IN(kn_model_reshape(opening->model, &opening->options), "%s", source);
    KN_TRY(kn_model_annotate(opening->model, &opening->options));
    return kn_model_seal(opening->model);
}

void kn_opening_close(kn_opening *opening) {
    kiln_model_free(opening->model);
    kiln_net_free(opening->match.sketch);
    kiln_dict_free(opening->weights);
    kiln_dict_free(opening->stored);
    kn_file_release(opening->file);
    kn_arena_free(&opening->arena);
}

kiln_status kiln_model_open(const char *source, const kiln_open_options *options,
                            kiln_model **model) {
    KN_REQUIRE_ARGUMENT(model);
    *model = NULL;
    KN_REQUIRE_ARGUMENT(source);
    kn_opening opening = {0};
    kiln_status status = kn_open(&opening, source, options);
    if (status == KILN_OK) {
        *model = opening.model;
        opening.model = NULL;
    }
    kn_opening_close(&opening);
    return status;
}
