/* One repository's part of the cache, laid out as huggingface_hub does it:
 *
 *     models--OWNER--NAME/blobs/ETAG               a file's contents
 *                         blobs/ETAG.incomplete    a download under way, or one to resume
 *                         snapshots/COMMIT/FILE    a relative link to the blob
 *                         refs/REVISION            the commit that a branch or tag last named
 *                         .no_exist/COMMIT/FILE    the commit has no such file
 *     .locks/models--OWNER--NAME/ETAG.lock         held with flock while the blob is written
 *
 * Everything appears in one step, so readers take no lock. Names must have passed names.h. */
#ifndef KN_HUB_CACHE_H
#define KN_HUB_CACHE_H

#include "hub/names.h"
#include "hub/settings.h"

typedef struct kn_hub_cache {
    kn_arena *arena; /* owns every path that is returned */
    const char *folder, *locks;
    bool no_symlinks;
} kn_hub_cache;

/* Creates nothing on disk. */
kiln_status kn_hub_cache_init(kn_arena *arena, const kn_hub_settings *settings,
                              const kn_hub_source *source, kn_hub_cache *cache);

/* The commit that the cache holds files of for this revision; NULL if there is none. */
kiln_status kn_hub_cache_resolve(const kn_hub_cache *cache, const char *revision,
                                 const char **commit);
/* `*path` is NULL unless the file is cached; `*known` is set if it is cached or known to be
 * missing. */
kiln_status kn_hub_cache_find(const kn_hub_cache *cache, const char *commit, const char *name,
                              const char **path, bool *known);
/* The name in the repository of a path that came from kn_hub_cache_find or a slot. */
const char *kn_hub_cache_name(const kn_hub_cache *cache, const char *commit, const char *path);

/* These two only save later requests, so a cache that cannot be written is not a failure. */
kiln_status kn_hub_cache_set_ref(const kn_hub_cache *cache, const char *revision,
                                 const char *commit);
kiln_status kn_hub_cache_set_missing(const kn_hub_cache *cache, const char *commit,
                                     const char *name);

/* The paths that adding one file involves. */
typedef struct kn_hub_slot {
    const char *blob, *partial, *lock;
    const char *snapshot, *link_target;
} kn_hub_slot;

/* Also creates their folders. */
kiln_status kn_hub_cache_prepare(const kn_hub_cache *cache, const char *commit, const char *name,
                                 const char *etag, kn_hub_slot *slot);
/* Does not wait: `*lock` is -1 while someone else holds it. */
kiln_status kn_hub_cache_try_lock(const kn_hub_slot *slot, int *lock);
void kn_hub_cache_unlock(int lock);
/* Makes the blob appear in the snapshot. `fresh` says that no other snapshot uses it. */
kiln_status kn_hub_cache_publish(const kn_hub_cache *cache, const kn_hub_slot *slot, bool fresh);

/* The size of the regular file at `path`, through links; -1 if there is none. */
int64_t kn_hub_file_size(const char *path);
/* The failure for `errno` after a write to `path`. */
kiln_status kn_hub_write_failure(const char *path);

#endif
