/* A back end in a library of its own. It links its own copy of the graph's code, so it must come
 * from the same build; all that has state, it borrows from the library that loads it. */
#ifndef KN_RUNTIME_PLUGIN_H
#define KN_RUNTIME_PLUGIN_H

#include "runtime/backend.h"

typedef struct kn_plugin_host {
    const char *(*last_error)(void);
    void (*error_set)(const char *format, ...) KN_PRINTF(1);
    void (*error_prepend)(const char *format, ...) KN_PRINTF(1);
    void (*error_append)(const char *format, ...) KN_PRINTF(1);
    void *(*alloc)(size_t count, size_t size);
    void *(*alloc_aligned)(size_t size);
    void *(*realloc)(void *block, size_t size);
    void (*free)(void *block);
    void (*pool_run)(kn_pool *pool, int64_t count, kn_task *task, const void *context);
} kn_plugin_host;

/* What the two sides must agree on. This struct itself must never change. */
typedef struct kn_plugin_stamp {
    char version[32];
    size_t sizes[8];
} kn_plugin_stamp;

#define KN_PLUGIN_STAMP                                                                            \
    {                                                                                              \
        KN_VERSION, {                                                                              \
            KN_OP_COUNT, sizeof(kn_op), sizeof(kn_node), sizeof(kn_graph), sizeof(kn_program),     \
                sizeof(kn_backend), sizeof(kn_plugin_host), sizeof(kiln_plan_options)              \
        }                                                                                          \
    }

/* A plug-in exports one of these, as KN_PLUGIN_SYMBOL. */
typedef struct kn_plugin {
    kn_plugin_stamp stamp;
    const kn_backend *(*connect)(const kn_plugin_host *host);
} kn_plugin;

#define KN_PLUGIN_SYMBOL "netkiln_plugin"

#endif
