/* A pool of threads for one caller at a time. Workers start on first need, are never pinned, spin
 * briefly between jobs and then sleep. A forked child gets new workers when it needs them. */
#ifndef KN_BASE_POOL_H
#define KN_BASE_POOL_H

#include "base/limits.h"
#include "base/status.h"

typedef struct kn_pool kn_pool;

/* `thread` is below the pool's size, and no two tasks that run at once have the same one. */
typedef void kn_task(const void *context, int64_t index, int thread);

/* `threads` counts the caller. */
kiln_status kn_pool_create(int threads, kn_pool **pool);
void kn_pool_free(kn_pool *pool);
int kn_pool_threads(const kn_pool *pool);

/* Runs tasks 0 to count - 1, with subnormals flushed, and waits for them. Each thread starts on its
 * own contiguous share, so jobs that split their data alike keep it in one core's cache, and then
 * helps with the others' shares. If no worker can be started, the caller does it all. */
void kn_pool_run(kn_pool *pool, int64_t count, kn_task *task, const void *context);

#endif
