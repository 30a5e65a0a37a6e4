/* From a source to the file that holds the model: the file itself, one in a folder, or one in a
 * repository of the hub. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "hub/hub.h"
#include "model/open.h"

#define CONFIG_NAME "config.json"

/* In order of preference; all but the first hold a graph. */
static const char *const usual_names[] = {"model.safetensors", "model.onnx", "onnx/model.onnx",
                                          NULL};

/* A broken link counts, so that it is reported and not passed over. */
static bool exists(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0;
}

/* Whether the config rules the checkpoint out, with the reason as this thread's message. */
static kiln_status config_refuses(kn_opening *opening, bool *refuses) {
    *refuses = false;
    if (!opening->config_path || opening->options.arch)
        return KILN_OK;
    kn_config config;
    kn_design design;
    kiln_status status = kn_config_load(&opening->arena, opening->config_path, &config);
    if (status == KILN_OK && config.architecture)
        *refuses = kn_config_design(&config, &design) == KILN_ERROR_UNSUPPORTED;
    return status == KILN_ERROR_MEMORY ? status : KILN_OK; /* the rest is found again later */
}

/* A repository whose network the zoo lacks may hold it as ONNX too. If it does not, the refusal
 * comes before the weights are downloaded. */
static kiln_status fetch_graph_instead(kn_opening *opening, kn_hub_repo *repo) {
    const char *refusal = kn_arena_strdup(&opening->arena, kiln_last_error());
    if (!refusal)
        return KILN_ERROR_MEMORY;
    for (const char *const *name = usual_names + 1; *name && !opening->path; name++) {
        kiln_status status = kn_hub_fetch(repo, *name, &opening->path);
        if (status != KILN_OK)
            return kn_fail(status, "%s\nlooking for an ONNX file instead: %s", refusal,
                           kiln_last_error());
    }
    KN_REQUIRE(opening->path || opening->wants_tensors, KILN_ERROR_UNSUPPORTED, "%s", refusal);
    return KILN_OK;
}

static kiln_status locate_on_hub(kn_opening *opening) {
    kn_hub_repo *repo;
    KN_TRY(kn_hub_open(&opening->arena, opening->source, opening->options.progress,
                       opening->options.progress_context, &repo));
    KN_TRY(kn_hub_fetch(repo, CONFIG_NAME, &opening->config_path));
    bool refuses;
    KN_TRY(config_refuses(opening, &refuses));
    if (refuses)
        KN_TRY(fetch_graph_instead(opening, repo));
    /* Also for a graph that is already here: this is what records the commit for offline use. */
    KN_TRY(kn_hub_fetch_first(repo, usual_names + (opening->path ? 1 : 0), &opening->path));
    const char *note = kn_hub_note(repo);
    return note ? KN_NOTE(&opening->model->notes, "%s", note) : KILN_OK;
}

static const char *in_folder(kn_opening *opening, const char *name) {
    const char *folder = opening->source;
    return kn_arena_printf(&opening->arena, "%s%s%s", folder,
                           folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

typedef struct survey {
    KN_VECTOR(const char *) readable;
    const char *unreadable; /* a file that netkiln knows, and has advice on */
} survey;

static kiln_status survey_file(kn_opening *opening, const char *name, survey *found) {
    const char *path = in_folder(opening, name);
    kn_file *file;
    kiln_status status = path ? kn_file_map(path, &file) : KILN_ERROR_MEMORY;
    if (status != KILN_OK)
        return status == KILN_ERROR_MEMORY ? status : KILN_OK; /* such as a subfolder */
    const kn_format *format = kn_format_of(file);
    kn_file_release(file);
    if ((format->read_graph || format->read_weights) && strcmp(format->name, "npy") != 0)
        return KN_PUSH(&opening->arena, &found->readable, path);
    bool is_clue = format->advice && !format->is_image && strcmp(name, CONFIG_NAME) != 0;
    if (is_clue && (!found->unreadable || strcmp(path, found->unreadable) < 0))
        found->unreadable = path;
    return KILN_OK;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static kiln_status choose_by_content(kn_opening *opening) {
    DIR *folder = opendir(opening->source);
    KN_REQUIRE(folder, KILN_ERROR_IO, "cannot read %s: %s", opening->source, strerror(errno));
    survey found = {0};
    kiln_status status = KILN_OK;
    for (const struct dirent *entry; status == KILN_OK && (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            status = survey_file(opening, entry->d_name, &found);
    closedir(folder);
    KN_TRY(status);

    if (found.readable.count > 1) {
        qsort(found.readable.items, found.readable.count, sizeof(char *), compare_paths);
        kn_error_set("%s holds several models or checkpoints; name one of them:", opening->source);
        for (size_t i = 0; i < found.readable.count; i++)
            kn_error_append("%s %s", i ? "," : "", found.readable.items[i]);
        return KILN_ERROR_FORMAT;
    }
    opening->path = found.readable.count ? found.readable.items[0] : found.unreadable;
    KN_REQUIRE(opening->path, KILN_ERROR_FORMAT,
               "%s is a folder with no model file or checkpoint in it", opening->source);
    return KILN_OK;
}

static kiln_status choose_by_name(kn_opening *opening, const char *const *names) {
    for (; *names && !opening->path; names++) {
        const char *path = in_folder(opening, *names);
        if (!path)
            return KILN_ERROR_MEMORY;
        if (exists(path))
            opening->path = path;
    }
    return KILN_OK;
}

static kiln_status locate_in_folder(kn_opening *opening) {
    bool refuses;
    KN_TRY(config_refuses(opening, &refuses));
    if (refuses)
        KN_TRY(choose_by_name(opening, usual_names + 1));
    KN_TRY(choose_by_name(opening, usual_names));
    return opening->path ? KILN_OK : choose_by_content(opening);
}

kiln_status kn_locate(kn_opening *opening) {
    const char *source = opening->source;
    if (kn_hub_is_source(source))
        return locate_on_hub(opening);
    struct stat info;
    bool is_folder = stat(source, &info) == 0 && S_ISDIR(info.st_mode);
    /* Links are not followed: in the hub's cache, the config lies beside the link. */
    const char *slash = strrchr(source, '/');
    const char *config =
        is_folder ? in_folder(opening, CONFIG_NAME)
                  : kn_arena_printf(&opening->arena, "%.*s%s",
                                    slash ? (int)(slash - source) + 1 : 0, source, CONFIG_NAME);
    if (!config)
        return KILN_ERROR_MEMORY;
    opening->config_path = exists(config) ? config : NULL;
    if (is_folder)
        return locate_in_folder(opening);
    opening->path = source;
    return KILN_OK;
}
