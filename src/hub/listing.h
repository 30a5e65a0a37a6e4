/* The names of a repository's files, from the hub or from the cache. */
#ifndef KN_HUB_LISTING_H
#define KN_HUB_LISTING_H

#include "hub/http.h"
#include "hub/hub.h"

/* `url` is that of the hub's description of a revision. A server that gives none, as mirrors may
 * not, lists nothing. */
kiln_status kn_hub_list_remote(kn_arena *arena, kn_http *http, const char *url,
                               kn_hub_names *names);
/* The files at the top of a snapshot's folder, which need not exist. */
kiln_status kn_hub_list_cached(kn_arena *arena, const char *folder, kn_hub_names *names);

#endif
