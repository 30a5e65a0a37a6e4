/* The names that end up in URLs and in paths of the cache. Whether one comes from the user, the
 * server or the cache itself, it passes one of these checks first. */
#ifndef KN_HUB_NAMES_H
#define KN_HUB_NAMES_H

#include "base/arena.h"

typedef struct kn_hub_source {
    const char *owner, *name;
    const char *revision; /* "main" if none was given */
} kn_hub_source;

/* Reads "hf:OWNER/NAME[@REVISION]". */
kiln_status kn_hub_source_parse(kn_arena *arena, const char *text, kn_hub_source *source);

/* Whether `text` is exactly `digits` lower-case hexadecimal digits. */
bool kn_hub_is_hex(const char *text, size_t digits);
bool kn_hub_is_commit(const char *text);
/* A relative path that stays inside its folder: a file's name, or a revision. */
bool kn_hub_is_relative_path(const char *text);

/* The name of a blob from an ETag header, without `W/` and quotes. False if what is left cannot
 * serve as a file's name. */
enum { KN_HUB_ETAG_SIZE = 129 };
bool kn_hub_etag_parse(const char *header, char etag[KN_HUB_ETAG_SIZE]);

/* Percent-encodes all but unreserved characters and those in `keep`. NULL if out of memory. */
char *kn_hub_url_encode(kn_arena *arena, const char *text, const char *keep);

#endif
