/* The side files that a model was read from. An export chooses its side files' names itself, and
 * they may be those that the source uses: net.mindir and net_graph.mindir both keep their weights
 * in net_variables/. Replacing them is right only if the source's main file is replaced too. */
#ifndef KN_MODEL_SOURCES_H
#define KN_MODEL_SOURCES_H

#include "base/file.h"
#include "base/map.h"

/* Paths are absolute. A symbolic link is listed under its own path and under its target's. All
 * zeros is a model without side files. */
typedef struct kn_sources {
    const char *main_path, *main_target;
    kn_map sides;
} kn_sources;

kiln_status kn_sources_record(kn_sources *sources, kn_arena *arena, const char *main_path,
                              const kn_notes *side_paths);
/* Fails if committing `writer` would leave the source with another model's weights. */
kiln_status kn_sources_protect(const kn_sources *sources, kn_arena *arena, const kn_writer *writer);

#endif
