/* "hf:" sources: files of a Hugging Face repository, fetched into the cache that huggingface_hub
 * also uses. docs/hub.md describes the environment variables and the cache. */
#ifndef KN_HUB_HUB_H
#define KN_HUB_HUB_H

#include "base/arena.h"
#include "netkiln/model.h"

/* One repository at one commit, for one thread at a time. The first fetch settles the commit, and
 * every later file comes from it, even if the branch moves meanwhile. */
typedef struct kn_hub_repo kn_hub_repo;

/* Whether `source` starts with "hf:". */
bool kn_hub_is_source(const char *source);

/* Checks "hf:OWNER/NAME[@REVISION]" and reads the environment; it touches neither the cache nor
 * the network. `progress` may be NULL. The repo, its connection and every string that it returns
 * belong to the arena. */
kiln_status kn_hub_open(kn_arena *arena, const char *source, kiln_progress_fn *progress,
                        void *progress_context, kn_hub_repo **repo);

/* Gives the local path of a file such as "onnx/model.onnx", downloading it if need be. The path
 * ends in `name`, and the commit's other fetched files lie beside it as in the repository.
 *
 * A file that the repository lacks is not a failure: the status is KILN_OK and `*path` is NULL.
 * Messages name the source. */
kiln_status kn_hub_fetch(kn_hub_repo *repo, const char *name, const char **path);

/* Fetches a file that the fetched one at `path` names, relative to its own folder. Here a missing
 * file is a failure. */
kiln_status kn_hub_fetch_beside(kn_hub_repo *repo, const char *path, const char *name);

/* Gives the first of `names` that the repository has; the list ends with NULL. Without the hub, a
 * cached name wins over an earlier one of which the cache knows nothing. Having none is not a
 * failure: `*path` is NULL, and this thread's message says so and lists them. */
kiln_status kn_hub_fetch_first(kn_hub_repo *repo, const char *const *names, const char **path);

typedef KN_VECTOR(const char *) kn_hub_names;

/* The commit's files, in no order; without the hub, the cached ones outside subfolders. Call it
 * after a fetch. */
kiln_status kn_hub_list(kn_hub_repo *repo, kn_hub_names *names);

/* Call this once the whole model is here. Only it moves the cache's record of a branch to a new
 * commit, so that a failed update leaves the old model usable offline. */
kiln_status kn_hub_finish(kn_hub_repo *repo);

/* After the last fetch: what the user should be told, such as that the hub could not be reached
 * and the cached copy was used. NULL if there is nothing to tell. */
const char *kn_hub_note(const kn_hub_repo *repo);

#endif
