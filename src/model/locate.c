/* From a source to the file that holds the model: the file itself, one in a folder, or one in a
 * repository of the hub. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/any_case.h"
#include "formats/shards.h"
#include "hub/hub.h"
#include "hub/names.h"
#include "model/open.h"
#include "model/side_files.h"

#define CONFIG_NAME "config.json"

#define INDEX_EXTENSION ".index.json"
#define PADDLE_WEIGHTS ".pdiparams"

/* In order of preference. */
static const char *const usual_names[] = {"model.safetensors",
                                          "model.onnx",
                                          "onnx/model.onnx",
                                          "model.safetensors" INDEX_EXTENSION,
                                          "pytorch_model.bin",
                                          "pytorch_model.bin" INDEX_EXTENSION,
                                          NULL};
static const char *const graph_names[] = {"model.onnx", "onnx/model.onnx", NULL};

/* Of the graph beside a Paddle model's weights, in order of preference. */
static const char *const paddle_graphs[] = {".json", ".pdmodel", NULL};

typedef KN_VECTOR(const char *) candidates;

/* What trainers save beside the weights, in the same formats. */
static bool is_training_file(const char *path) {
    static const char *const names[] = {
        "optimizer.pt", "optimizer.bin", "scheduler.pt",      "scheduler.bin",
        "scaler.pt",    "rng_state.pth", "training_args.bin", NULL};
    for (const char *const *name = names; *name; name++)
        if (strcasecmp(kn_path_name(path), *name) == 0)
            return true;
    return kn_path_has_extension(path, ".pdopt") || kn_path_has_extension(path, ".pdstates") ||
           kn_path_has_extension(path, PADDLE_WEIGHTS ".info");
}

/* `path` ends in an extension. */
static size_t stem_length(const char *path) {
    return (size_t)(strrchr(path, '.') - path);
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* An index stands for the shards beside it. `*only` is NULL if there are no candidates. */
static kiln_status choose_only(const kn_opening *opening, candidates *found, const char *advice,
                               const char **only) {
    size_t indexes = 0;
    for (size_t i = 0; i < found->count; i++)
        if (kn_path_has_extension(found->items[i], INDEX_EXTENSION))
            found->items[indexes++] = found->items[i];
    found->count = indexes ? indexes : found->count;
    *only = found->count == 1 ? found->items[0] : NULL;
    if (found->count <= 1)
        return KILN_OK;
    qsort(found->items, found->count, sizeof(char *), compare_paths);
    kn_error_set("%s holds several models or checkpoints; %s:", opening->source, advice);
    for (size_t i = 0; i < found->count; i++)
        kn_error_append("%s %s", i ? "," : "", found->items[i]);
    return KILN_ERROR_FORMAT;
}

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
    for (const char *const *name = graph_names; *name && !opening->path; name++) {
        kiln_status status = kn_hub_fetch(repo, *name, &opening->path);
        if (status != KILN_OK)
            return kn_fail(status, "%s\nlooking for an ONNX file instead: %s", refusal,
                           kiln_last_error());
    }
    KN_REQUIRE(opening->path || opening->wants_tensors, KILN_ERROR_UNSUPPORTED, "%s", refusal);
    return KILN_OK;
}

/* A single array is an input. */
static bool is_checkpoint(const kn_format *format) {
    return format->read_weights && strcmp(format->name, "npy") != 0;
}

/* Content cannot be asked before a download, so here the extension tells. */
static bool is_named_as_model(const char *name) {
    const kn_format *format = kn_format_named(name);
    return !strchr(name, '/') && !is_training_file(name) &&
           (is_checkpoint(format) || format == &kn_onnx_format ||
            kn_path_has_extension(name, PADDLE_WEIGHTS));
}

/* Without one, the weights are left to be refused. */
static kiln_status fetch_paddle_graph(kn_opening *opening, kn_hub_repo *repo, const char *weights) {
    const char *graph = NULL;
    for (const char *const *extension = paddle_graphs; *extension && !graph; extension++) {
        const char *name = kn_arena_printf(&opening->arena, "%.*s%s", (int)stem_length(weights),
                                           weights, *extension);
        KN_TRY(name ? kn_hub_fetch(repo, name, &graph) : KILN_ERROR_MEMORY);
    }
    opening->path = graph ? graph : opening->path;
    return KILN_OK;
}

/* This thread's message says which names were looked for in vain. */
static kiln_status fetch_only_model(kn_opening *opening, kn_hub_repo *repo) {
    const char *absence = kn_arena_strdup(&opening->arena, kiln_last_error()), *only;
    if (!absence)
        return KILN_ERROR_MEMORY;
    kn_hub_names names;
    KN_TRY(kn_hub_list(repo, &names));
    candidates found = {0};
    for (size_t i = 0; i < names.count; i++)
        if (is_named_as_model(names.items[i]))
            KN_TRY(KN_PUSH(&opening->arena, &found, names.items[i]));
    KN_TRY(choose_only(opening, &found, "download one of them and name the file", &only));
    if (only)
        KN_TRY(kn_hub_fetch(repo, only, &opening->path));
    if (only && opening->path && kn_path_has_extension(only, PADDLE_WEIGHTS))
        KN_TRY(fetch_paddle_graph(opening, repo, only));
    KN_REQUIRE(opening->path, KILN_ERROR_DOWNLOAD, "%s", absence);
    return KILN_OK;
}

static kiln_status fetch_shards(kn_opening *opening, kn_hub_repo *repo) {
    kn_file *index;
    kn_shard_names names;
    KN_TRY(kn_file_map(opening->path, &index));
    KN_TRY(kn_arena_defer(&opening->arena, kn_file_release, index));
    KN_TRY(kn_list_shards(index, &opening->arena, &names));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = NULL;
        if (kn_hub_is_relative_path(names.items[i]))
            KN_TRY(kn_hub_fetch(repo, names.items[i], &path));
        KN_REQUIRE(path, KILN_ERROR_DOWNLOAD, "%s: the shard %s, which the index names, is missing",
                   opening->source, names.items[i]);
    }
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
    if (!opening->path)
        KN_TRY(kn_hub_fetch_first(repo, usual_names, &opening->path));
    if (!opening->path)
        KN_TRY(fetch_only_model(opening, repo));
    if (kn_path_has_extension(opening->path, INDEX_EXTENSION))
        KN_TRY(fetch_shards(opening, repo));
    KN_TRY(kn_fetch_side_files(&opening->arena, repo, opening->path));
    KN_TRY(kn_hub_finish(repo));
    const char *note = kn_hub_note(repo);
    return note ? KN_NOTE(&opening->model->notes, "%s", note) : KILN_OK;
}

static const char *in_folder(kn_opening *opening, const char *name) {
    const char *folder = opening->source;
    return kn_arena_printf(&opening->arena, "%s%s%s", folder,
                           folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

/* For a name that netkiln looks for, which may be there in another letter case. */
static const char *find_in_folder(kn_opening *opening, const char *name) {
    const char *folder = in_folder(opening, "");
    return folder ? kn_path_in_any_case(&opening->arena, folder, strlen(folder), name) : NULL;
}

/* The Paddle graph that is named as `path` is but for the extension, or NULL. */
static kiln_status find_paddle_graph(kn_opening *opening, const char *path, const char **graph) {
    *graph = NULL;
    for (const char *const *extension = paddle_graphs; *extension && !*graph; extension++) {
        const char *other =
            kn_path_in_any_case(&opening->arena, path, stem_length(path), *extension);
        kn_file *file;
        kiln_status status = other ? kn_file_map(other, &file) : KILN_ERROR_MEMORY;
        if (status == KILN_ERROR_MEMORY)
            return status;
        if (status != KILN_OK)
            continue;
        *graph = kn_format_of(file) == &kn_paddle_format ? other : NULL;
        kn_file_release(file);
    }
    return KILN_OK;
}

typedef struct survey {
    candidates readable;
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
    const char *twin = NULL; /* One model may be there in both of Paddle's encodings. */
    if (kn_path_has_extension(path, ".pdmodel"))
        KN_TRY(find_paddle_graph(opening, path, &twin));
    if (twin && strcmp(twin, path) != 0)
        return KILN_OK;
    if (format->read_graph || is_checkpoint(format))
        return KN_PUSH(&opening->arena, &found->readable, path);
    bool is_clue = format->advice && !format->is_image && strcasecmp(name, CONFIG_NAME) != 0;
    if (is_clue && (!found->unreadable || strcmp(path, found->unreadable) < 0))
        found->unreadable = path;
    return KILN_OK;
}

static kiln_status choose_by_content(kn_opening *opening) {
    DIR *folder = opendir(opening->source);
    KN_REQUIRE(folder || errno != ENOMEM, KILN_ERROR_MEMORY, "out of memory");
    KN_REQUIRE(folder, KILN_ERROR_IO, "cannot read %s: %s", opening->source, strerror(errno));
    survey found = {0};
    kiln_status status = KILN_OK;
    for (const struct dirent *entry; status == KILN_OK && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && !is_training_file(entry->d_name))
            status = survey_file(opening, entry->d_name, &found);
    closedir(folder);
    KN_TRY(status);

    KN_TRY(choose_only(opening, &found.readable, "name one of them", &opening->path));
    opening->path = opening->path ? opening->path : found.unreadable;
    KN_REQUIRE(opening->path, KILN_ERROR_FORMAT,
               "%s is a folder with no model file or checkpoint in it", opening->source);
    return KILN_OK;
}

static kiln_status choose_by_name(kn_opening *opening, const char *const *names) {
    for (; *names && !opening->path; names++) {
        const char *path = find_in_folder(opening, *names);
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
        KN_TRY(choose_by_name(opening, graph_names));
    KN_TRY(choose_by_name(opening, usual_names));
    return opening->path ? KILN_OK : choose_by_content(opening);
}

/* `source` does not exist. Its prefix may have been forgotten, or an address given instead. */
static kiln_status refuse_missing(kn_opening *opening) {
    const char *source = opening->source, *slash = strchr(source, '/');
    const char *owner =
        kn_arena_strndup(&opening->arena, source, slash ? (size_t)(slash - source) : 0);
    if (!owner)
        return KILN_ERROR_MEMORY;
    kn_design design;
    bool is_network = kn_design_find(source, &design) == KILN_OK;
    kn_error_set("cannot open %s: %s", source, strerror(ENOENT));
    if (is_network)
        kn_error_append("; for that network with seeded weights, write zoo:%s", source);
    else if (strstr(source, "://"))
        kn_error_append(
            "; download the file first, or name a repository on Hugging Face as hf:OWNER/NAME");
    else if (slash && *owner && !exists(owner) && slash[1] && !strchr(slash + 1, '/') &&
             !strchr(owner, ':') && !is_named_as_model(slash + 1))
        kn_error_append("; for a repository on Hugging Face, write hf:%s", source);
    return KILN_ERROR_IO;
}

kiln_status kn_locate(kn_opening *opening) {
    const char *source = opening->source;
    if (kn_hub_is_source(source))
        return locate_on_hub(opening);
    struct stat info;
    if (lstat(source, &info) != 0 && errno == ENOENT)
        return refuse_missing(opening);
    bool is_folder = stat(source, &info) == 0 && S_ISDIR(info.st_mode);
    /* Links are not followed: in the hub's cache, the config lies beside the link. */
    const char *config =
        is_folder ? find_in_folder(opening, CONFIG_NAME)
                  : kn_path_in_any_case(&opening->arena, source,
                                        (size_t)(kn_path_name(source) - source), CONFIG_NAME);
    if (!config)
        return KILN_ERROR_MEMORY;
    opening->config_path = exists(config) ? config : NULL;
    if (is_folder)
        return locate_in_folder(opening);
    if (kn_path_has_extension(source, PADDLE_WEIGHTS))
        KN_TRY(find_paddle_graph(opening, source, &opening->path));
    opening->path = opening->path ? opening->path : source;
    return KILN_OK;
}
