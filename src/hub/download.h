/* Bringing one file into the cache: lock, resume, retry, verify, publish. */
#ifndef KN_HUB_DOWNLOAD_H
#define KN_HUB_DOWNLOAD_H

#include "hub/cache.h"
#include "hub/http.h"
#include "netkiln/model.h"

/* A file as the hub describes it. */
typedef struct kn_hub_file {
    const char *name, *commit;
    const char *url; /* the hub's, at that commit: a redirect's target may expire between retries */
    char etag[KN_HUB_ETAG_SIZE];
    int64_t size; /* -1 if unknown */
} kn_hub_file;

/* Whether the ETag is a checksum, as the hub's are and a mirror's may not be. */
bool kn_hub_has_checksum(const kn_hub_file *file);

kiln_status kn_hub_download(kn_http *http, const kn_hub_cache *cache, const kn_hub_file *file,
                            kiln_progress_fn *progress, void *progress_context, const char **path);

#endif
