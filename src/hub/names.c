#include "hub/names.h"

#include <stdio.h>
#include <string.h>

#include "hub/digest.h"
#include "hub/hub.h"

#define PREFIX "hf:"
#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum { MAX_REPO_PART = 96, MAX_PATH_PART = 255, MAX_PATH = 1024 };

bool kn_hub_is_source(const char *source) {
    return strncmp(source, PREFIX, strlen(PREFIX)) == 0;
}

/* The hub's own rule. "--" is reserved because it joins the two parts in the cache. */
static bool is_repo_part(const char *text) {
    size_t length = strlen(text);
    return length >= 1 && length <= MAX_REPO_PART && strspn(text, WORD "-.") == length &&
           strchr(WORD, text[0]) && strchr(WORD, text[length - 1]) && !strstr(text, "--") &&
           !strstr(text, "..");
}

/* Ends `text` at the first `separator` and returns what followed; NULL if there is none. */
static char *split(char *text, char separator) {
    char *rest = strchr(text, separator);
    if (rest)
        *rest++ = '\0';
    return rest;
}

kiln_status kn_hub_source_parse(kn_arena *arena, const char *text, kn_hub_source *source) {
    KN_REQUIRE(kn_hub_is_source(text), KILN_ERROR_ARGUMENT, "a hub source starts with " PREFIX);
    char *owner = kn_arena_strdup(arena, text + strlen(PREFIX));
    if (!owner)
        return KILN_ERROR_MEMORY;
    const char *revision = split(owner, '@');
    const char *name = split(owner, '/');
    KN_REQUIRE(name && *name && *owner && !strchr(name, '/'), KILN_ERROR_ARGUMENT,
               "expected hf:OWNER/NAME or hf:OWNER/NAME@REVISION, such as "
               "hf:timm/resnet18.a1_in1k");
    KN_REQUIRE(is_repo_part(owner) && is_repo_part(name), KILN_ERROR_ARGUMENT,
               "a repository's owner and name are each up to %d letters, digits and '_', with "
               "single '-' or '.' between them",
               MAX_REPO_PART);
    KN_REQUIRE(!revision || kn_hub_is_relative_path(revision), KILN_ERROR_ARGUMENT,
               "the revision after '@' must be a branch, a tag or a commit hash");
    *source = (kn_hub_source){owner, name, revision ? revision : "main"};
    return KILN_OK;
}

bool kn_hub_is_hex(const char *text, size_t digits) {
    return strspn(text, "0123456789abcdef") == digits && text[digits] == '\0';
}

bool kn_hub_is_commit(const char *text) {
    return kn_hub_is_hex(text, KN_SHA1_DIGITS);
}

bool kn_hub_is_relative_path(const char *text) {
    if (strlen(text) > MAX_PATH)
        return false;
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        if (*byte < ' ' || *byte == 0x7F || *byte == '\\')
            return false;
    for (;;) {
        size_t length = strcspn(text, "/");
        if (length > MAX_PATH_PART || strspn(text, ".") == length) /* empty, "." or ".." */
            return false;
        if (text[length] == '\0')
            return true;
        text += length + 1;
    }
}

bool kn_hub_etag_parse(const char *header, char etag[KN_HUB_ETAG_SIZE]) {
    if (strncmp(header, "W/", 2) == 0)
        header += 2;
    const char *quote = *header == '"' ? "\"" : "";
    header += strlen(quote);
    /* Without dots, it can be neither ".." nor another blob's ".incomplete" file. */
    size_t length = strspn(header, WORD "-+=");
    if (length == 0 || length >= KN_HUB_ETAG_SIZE || strcmp(header + length, quote) != 0)
        return false;
    memcpy(etag, header, length);
    etag[length] = '\0';
    return true;
}

char *kn_hub_url_encode(kn_arena *arena, const char *text, const char *keep) {
    char *encoded = kn_arena_alloc(arena, strlen(text) + 1, 3);
    if (!encoded)
        return NULL;
    for (char *end = encoded; *text; text++) {
        if (strchr(WORD "-.~", *text) || strchr(keep, *text))
            *end++ = *text;
        else
            end += snprintf(end, sizeof "%00", "%%%02X", (unsigned char)*text);
    }
    return encoded;
}
