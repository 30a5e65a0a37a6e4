/* Which commit a source means, and whether the hub or the cache answers for each file. */
#include "hub/hub.h"

#include <string.h>

#include "base/file.h"
#include "hub/download.h"
#include "hub/listing.h"

/* With a copy to fall back on, a busy hub is not worth a long wait. */
enum { ATTEMPTS_WITH_COPY = 2 };

struct kn_hub_repo {
    kn_arena *arena;
    const char *text; /* the source as it was given */
    kn_hub_source source;
    kn_hub_settings settings;
    kn_hub_cache cache;
    kiln_progress_fn *progress;
    void *progress_context;
    kn_http *http;             /* NULL until the first request */
    const char *commit;        /* NULL until it is settled */
    const char *cached_commit; /* what the revision meant last time; may be NULL */
    bool hub_answered;         /* the hub has named the commit */
    const char *cache_only;    /* why the hub is not being asked; NULL while it is */
    const char *note;
};

/* Adds a remark to the note. `remark` is NULL if making it ran out of memory. */
static kiln_status add_note(kn_hub_repo *repo, const char *remark) {
    if (remark && repo->note)
        remark = kn_arena_printf(repo->arena, "%s; %s", repo->note, remark);
    if (!remark)
        return KILN_ERROR_MEMORY;
    repo->note = remark;
    return KILN_OK;
}

static const char *file_url(const kn_hub_repo *repo, const char *name) {
    const char *revision =
        kn_hub_url_encode(repo->arena, repo->commit ? repo->commit : repo->source.revision, "");
    const char *file = kn_hub_url_encode(repo->arena, name, "/");
    if (!revision || !file)
        return NULL;
    return kn_arena_printf(repo->arena, "%s/%s/%s/resolve/%s/%s", repo->settings.endpoint,
                           repo->source.owner, repo->source.name, revision, file);
}

static bool has_code(const kn_http_reply *reply, const char *code) {
    return strcmp(reply->error_code, code) == 0;
}

/* Puts a refusal into words that say what to do. Any other failure keeps its message. */
static kiln_status explain(const kn_hub_repo *repo, const kn_http_reply *reply) {
    const char *hub = kn_http_origin(repo->http);
    const char *token = repo->settings.token
                            ? "check that your token (HF_TOKEN) is valid and has access"
                            : "set HF_TOKEN to a token that has access";
    const kn_hub_source *source = &repo->source;
    if (has_code(reply, "GatedRepo"))
        kn_error_set("the repository is gated; accept its terms at %s/%s/%s, and %s", hub,
                     source->owner, source->name, token);
    else if (has_code(reply, "RevisionNotFound"))
        kn_error_set("the repository has no revision '%s'; name a branch, a tag or a commit after "
                     "'@'",
                     repo->commit ? repo->commit : source->revision);
    else if (has_code(reply, "RepoNotFound") || reply->status == 401)
        kn_error_set("%s has no such repository, or it is private; check the name, or %s", hub,
                     token);
    else if (reply->status == 403)
        kn_error_append("; check the name, or %s", token);
    return KILN_ERROR_DOWNLOAD;
}

static kiln_status ask(kn_hub_repo *repo, const char *name, kn_http_reply *reply) {
    if (!repo->http)
        KN_TRY(kn_http_open(repo->arena, &repo->settings, &repo->http));
    const char *url = file_url(repo, name), *copy = NULL;
    if (!url)
        return KILN_ERROR_MEMORY;
    bool known = false;
    if (repo->cached_commit && !repo->hub_answered)
        KN_TRY(kn_hub_cache_find(&repo->cache, repo->cached_commit, name, &copy, &known));

    for (int failures = 1;; failures++) {
        kiln_status status = kn_http_head(repo->http, url, reply);
        if (status != KILN_ERROR_DOWNLOAD || has_code(reply, "EntryNotFound"))
            return status == KILN_ERROR_DOWNLOAD ? KILN_OK : status;
        /* Mirrors answer a bare 404, which could also mean that they lack the repository. */
        if (reply->status == 404 && !*reply->error_code && !copy)
            return KILN_OK;
        bool impatient = known && (failures >= ATTEMPTS_WITH_COPY || reply->retry_after > 1);
        if (impatient || !kn_http_back_off(reply, failures))
            return explain(repo, reply);
    }
}

static kiln_status settle_commit(kn_hub_repo *repo, const char *commit) {
    const char *hub = kn_http_origin(repo->http);
    KN_REQUIRE(kn_hub_is_commit(commit), KILN_ERROR_DOWNLOAD,
               "%s does not answer like a model hub (no valid X-Repo-Commit header); check "
               "HF_ENDPOINT and the proxy settings",
               hub);
    KN_REQUIRE(!repo->commit || strcmp(repo->commit, commit) == 0, KILN_ERROR_DOWNLOAD,
               "%s was asked for commit %s and answered for %s; check HF_ENDPOINT", hub,
               repo->commit, commit);
    if (!repo->commit)
        repo->commit = kn_arena_strdup(repo->arena, commit);
    repo->hub_answered = true;
    return repo->commit ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status download(kn_hub_repo *repo, const char *name, const kn_http_reply *reply,
                            const char **path) {
    kn_hub_file file = {.name = name, .commit = repo->commit, .url = file_url(repo, name)};
    if (!file.url)
        return KILN_ERROR_MEMORY;
    KN_REQUIRE(kn_hub_etag_parse(*reply->linked_etag ? reply->linked_etag : reply->etag, file.etag),
               KILN_ERROR_DOWNLOAD,
               "%s does not answer like a model hub (no valid ETag header); check HF_ENDPOINT and "
               "the proxy settings",
               kn_http_origin(repo->http));
    file.size = reply->linked_size < 0 && reply->status == 200 ? reply->length : reply->linked_size;
    if (!kn_hub_has_checksum(&file))
        KN_TRY(add_note(repo,
                        kn_arena_printf(repo->arena, "the server gave no checksum for %s", name)));
    return kn_hub_download(repo->http, &repo->cache, &file, repo->progress, repo->progress_context,
                           path);
}

static kiln_status from_hub(kn_hub_repo *repo, const char *name, kn_http_reply *reply,
                            const char **path) {
    KN_TRY(ask(repo, name, reply));
    if (reply->status >= 400) {
        /* Python clients trust a recorded miss for ever, so only the hub's own word is kept. */
        if (!has_code(reply, "EntryNotFound") || !*reply->commit)
            return KILN_OK;
        KN_TRY(settle_commit(repo, reply->commit));
        return kn_hub_cache_set_missing(&repo->cache, repo->commit, name);
    }
    KN_TRY(settle_commit(repo, reply->commit));
    bool known;
    KN_TRY(kn_hub_cache_find(&repo->cache, repo->commit, name, path, &known));
    if (!*path)
        KN_TRY_IN(download(repo, name, reply, path), "%s", name);
    return KILN_OK;
}

/* Turns to the cache for good, because of the failure whose message is current. */
static kiln_status fall_back(kn_hub_repo *repo) {
    repo->commit = repo->cached_commit;
    repo->cache_only = kn_arena_strdup(repo->arena, kiln_last_error());
    if (!repo->cache_only)
        return KILN_ERROR_MEMORY;
    return add_note(repo,
                    kn_arena_printf(repo->arena, "used the cached copy of %s (commit %.7s): %s",
                                    repo->text, repo->commit, repo->cache_only));
}

/* `*known` is false if only the cache could be asked, and it has never heard of the file. */
static kiln_status look_up(kn_hub_repo *repo, const char *name, const char **path, bool *known) {
    KN_REQUIRE(kn_hub_is_relative_path(name), KILN_ERROR_ARGUMENT,
               "'%s' is not the name of a file in a repository", name);
    *known = false;
    if (repo->commit)
        KN_TRY(kn_hub_cache_find(&repo->cache, repo->commit, name, path, known));
    if (*known || repo->cache_only)
        return KILN_OK;

    kn_http_reply reply = {0};
    kiln_status status = from_hub(repo, name, &reply, path);
    *known = true;
    if (status != KILN_ERROR_DOWNLOAD || !repo->cached_commit || repo->hub_answered ||
        has_code(&reply, "RevisionNotFound"))
        return status;
    KN_TRY(fall_back(repo));
    return kn_hub_cache_find(&repo->cache, repo->commit, name, path, known);
}

static kiln_status fetch(kn_hub_repo *repo, const char *name, const char **path) {
    bool known;
    KN_TRY(look_up(repo, name, path, &known));
    if (known || !repo->commit)
        return KILN_OK;
    return add_note(repo, kn_arena_printf(repo->arena,
                                          "went without %s, which the cache lacks and the "
                                          "repository may have",
                                          name));
}

static void describe_absence(const kn_hub_repo *repo, const char *const *names, bool all_known) {
    if (!all_known)
        kn_error_set("%s; the cache at %s has", repo->cache_only, repo->settings.cache);
    else if (repo->hub_answered || repo->cached_commit)
        kn_error_set("the repository has");
    else
        kn_error_set("check the name: there is no such repository or revision, or it has");
    for (size_t i = 0; names[i]; i++)
        kn_error_append("%s%s", i == 0 ? " no " : names[i + 1] ? ", " : " or ", names[i]);
    kn_error_prepend("%s", repo->text);
}

static kiln_status fetch_first(kn_hub_repo *repo, const char *const *names, const char **path) {
    bool all_known = true;
    for (size_t i = 0; names[i] && !*path; i++) {
        bool known;
        KN_TRY(look_up(repo, names[i], path, &known));
        all_known = all_known && known;
    }
    if (!*path)
        describe_absence(repo, names, all_known);
    return KILN_OK;
}

static kiln_status list(kn_hub_repo *repo, kn_hub_names *names) {
    if (repo->cache_only) {
        if (!repo->commit)
            return KILN_OK;
        const char *folder =
            kn_arena_printf(repo->arena, "%s/snapshots/%s", repo->cache.folder, repo->commit);
        return folder ? kn_hub_list_cached(repo->arena, folder, names) : KILN_ERROR_MEMORY;
    }
    if (!repo->http)
        KN_TRY(kn_http_open(repo->arena, &repo->settings, &repo->http));
    const char *revision =
        kn_hub_url_encode(repo->arena, repo->commit ? repo->commit : repo->source.revision, "");
    const char *url = revision ? kn_arena_printf(repo->arena, "%s/api/models/%s/%s/revision/%s",
                                                 repo->settings.endpoint, repo->source.owner,
                                                 repo->source.name, revision)
                               : NULL;
    return url ? kn_hub_list_remote(repo->arena, repo->http, url, names) : KILN_ERROR_MEMORY;
}

static kiln_status open_repo(kn_hub_repo *repo) {
    KN_TRY(kn_hub_source_parse(repo->arena, repo->text, &repo->source));
    KN_TRY(kn_hub_settings_read(repo->arena, &repo->settings));
    KN_TRY(kn_hub_cache_init(repo->arena, &repo->settings, &repo->source, &repo->cache));
    KN_TRY(kn_hub_cache_resolve(&repo->cache, repo->source.revision, &repo->cached_commit));
    if (repo->settings.offline) {
        repo->cache_only = "HF_HUB_OFFLINE forbids downloads (unset it to allow them)";
        repo->commit = repo->cached_commit;
    } else if (kn_hub_is_commit(repo->source.revision)) {
        repo->commit = repo->source.revision;
    }
    return KILN_OK;
}

kiln_status kn_hub_open(kn_arena *arena, const char *source, kiln_progress_fn *progress,
                        void *progress_context, kn_hub_repo **repo) {
    *repo = NULL;
    kn_hub_repo *self = kn_arena_alloc(arena, 1, sizeof *self);
    const char *text = kn_arena_strdup(arena, source);
    if (!self || !text)
        return KILN_ERROR_MEMORY;
    *self = (kn_hub_repo){
        .arena = arena, .text = text, .progress = progress, .progress_context = progress_context};
    KN_TRY_IN(open_repo(self), "%s", source);
    *repo = self;
    return KILN_OK;
}

kiln_status kn_hub_fetch(kn_hub_repo *repo, const char *name, const char **path) {
    *path = NULL;
    KN_TRY_IN(fetch(repo, name, path), "%s", repo->text);
    return KILN_OK;
}

kiln_status kn_hub_fetch_beside(kn_hub_repo *repo, const char *path, const char *name) {
    const char *owner = kn_hub_cache_name(&repo->cache, repo->commit, path), *found;
    name = kn_arena_printf(repo->arena, "%.*s%s", kn_path_folder_length(owner), owner, name);
    KN_TRY(name ? kn_hub_fetch(repo, name, &found) : KILN_ERROR_MEMORY);
    KN_REQUIRE(found, KILN_ERROR_DOWNLOAD, "%s: %s, which %s names, is missing%s%s", repo->text,
               name, owner, repo->cache_only ? " from the cache: " : "",
               repo->cache_only ? repo->cache_only : "");
    return KILN_OK;
}

kiln_status kn_hub_fetch_first(kn_hub_repo *repo, const char *const *names, const char **path) {
    *path = NULL;
    KN_TRY_IN(fetch_first(repo, names, path), "%s", repo->text);
    return KILN_OK;
}

kiln_status kn_hub_list(kn_hub_repo *repo, kn_hub_names *names) {
    *names = (kn_hub_names){0};
    KN_TRY_IN(list(repo, names), "%s: listing its files", repo->text);
    return KILN_OK;
}

kiln_status kn_hub_finish(kn_hub_repo *repo) {
    if (repo->hub_answered)
        KN_TRY_IN(kn_hub_cache_set_ref(&repo->cache, repo->source.revision, repo->commit), "%s",
                  repo->text);
    return KILN_OK;
}

const char *kn_hub_note(const kn_hub_repo *repo) {
    return repo->note;
}
