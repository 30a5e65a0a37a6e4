#include "hub/settings.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/util.h"

enum { DEFAULT_TIMEOUT = 10, MAX_TIMEOUT = 600, MAX_TOKEN = 8192 };

/* An empty variable counts as unset. */
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *either(const char *first, const char *second) {
    return first ? first : second;
}

static bool is_true(const char *value) {
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

static double timeout_from(const char *name) {
    long seconds = strtol(either(variable(name), ""), NULL, 10);
    return seconds > 0 ? (double)KN_MIN(seconds, MAX_TIMEOUT) : DEFAULT_TIMEOUT;
}

/* `base` followed by `rest`, where a leading "~" is the home folder. `*path` is NULL if the user
 * has none. */
static kiln_status expand(kn_arena *arena, const char *base, const char *rest, const char **path) {
    const char *home = "";
    struct passwd entry, *user = NULL;
    char strings[4096];
    *path = NULL;
    if (base[0] == '~' && (base[1] == '/' || base[1] == '\0')) {
        base++;
        home = variable("HOME");
        if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &user) == 0 && user)
            home = user->pw_dir;
        if (!home)
            return KILN_OK;
    }
    *path = kn_arena_printf(arena, "%s%s%s", home, base, rest);
    return *path ? KILN_OK : KILN_ERROR_MEMORY;
}

/* The path `chosen`, or without one, `name` inside HF_HOME. */
static kiln_status locate(kn_arena *arena, const char *chosen, const char *name,
                          const char **path) {
    if (chosen)
        return expand(arena, chosen, "", path);
    const char *home = variable("HF_HOME");
    const char *rest = kn_arena_printf(arena, "%s/%s", home ? "" : "/huggingface", name);
    if (!rest)
        return KILN_ERROR_MEMORY;
    return expand(arena, either(home, either(variable("XDG_CACHE_HOME"), "~/.cache")), rest, path);
}

static bool is_space(char character) {
    return character == ' ' || (character >= '\t' && character <= '\r');
}

/* The token goes into a header, where a line break would start another one. */
static kiln_status take_token(kn_arena *arena, const char *text, size_t size, const char *origin,
                              const char **token) {
    while (size && is_space(text[0]))
        text++, size--;
    while (size && is_space(text[size - 1]))
        size--;
    if (size == 0)
        return KILN_OK;
    bool valid = size <= MAX_TOKEN;
    for (size_t i = 0; valid && i < size; i++)
        valid = text[i] > ' ' && text[i] <= '~';
    KN_REQUIRE(valid, KILN_ERROR_DOWNLOAD,
               "%s does not hold an access token, which is one word of ASCII; correct or remove it",
               origin);
    *token = kn_arena_strndup(arena, text, size);
    return *token ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status read_token(kn_arena *arena, const char **token) {
    const char *name = variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *value = either(variable(name), "");
    KN_TRY(take_token(arena, value, strlen(value), name, token));
    if (*token)
        return KILN_OK;

    const char *path;
    KN_TRY(locate(arena, variable("HF_TOKEN_PATH"), "token", &path));
    if (!path || access(path, R_OK) != 0) /* a shared HF_HOME may hold someone else's */
        return KILN_OK;
    kn_file *file;
    KN_TRY(kn_file_map(path, &file));
    kiln_status status = take_token(arena, (const char *)file->data, file->size, path, token);
    kn_file_release(file);
    return status;
}

static kiln_status copy(kn_arena *arena, const char *value, const char **result) {
    *result = value ? kn_arena_strdup(arena, value) : NULL;
    return value && !*result ? KILN_ERROR_MEMORY : KILN_OK;
}

kiln_status kn_hub_settings_read(kn_arena *arena, kn_hub_settings *settings) {
    *settings = (kn_hub_settings){
        .answer_timeout = timeout_from("HF_HUB_ETAG_TIMEOUT"),
        .stall_timeout = timeout_from("HF_HUB_DOWNLOAD_TIMEOUT"),
        .offline = is_true(either(variable("HF_HUB_OFFLINE"), variable("TRANSFORMERS_OFFLINE"))),
        .no_symlinks = is_true(variable("HF_HUB_DISABLE_SYMLINKS")),
    };
    KN_TRY(locate(arena, either(variable("HF_HUB_CACHE"), variable("HUGGINGFACE_HUB_CACHE")), "hub",
                  &settings->cache));
    KN_REQUIRE(settings->cache, KILN_ERROR_IO,
               "there is no home folder to keep downloads in; set HF_HOME");

    const char *endpoint = either(variable("HF_ENDPOINT"), "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    settings->endpoint = kn_arena_strndup(arena, endpoint, length);
    if (!settings->endpoint)
        return KILN_ERROR_MEMORY;

    const char *bundle = either(variable("REQUESTS_CA_BUNDLE"), variable("CURL_CA_BUNDLE"));
    KN_TRY(copy(arena, either(variable("SSL_CERT_FILE"), bundle), &settings->ca_file));
    KN_TRY(copy(arena, variable("SSL_CERT_DIR"), &settings->ca_folder));
    if (settings->offline || is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
        return KILN_OK;
    return read_token(arena, &settings->token);
}
