/* Downloading the files that a model names, such as ONNX's external data. */
#ifndef KN_MODEL_SIDE_FILES_H
#define KN_MODEL_SIDE_FILES_H

#include "hub/hub.h"

/* `path` is a file that `repo` has fetched. What is wrong with it is left for its reader to say. */
kiln_status kn_fetch_side_files(kn_arena *arena, kn_hub_repo *repo, const char *path);

#endif
