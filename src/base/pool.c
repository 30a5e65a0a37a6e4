#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/subnormals.h"

/* Long enough to bridge the gap between two layers or two back-to-back runs. */
#define SPIN_SECONDS 300e-6
#define SPINS_PER_YIELD 256

typedef struct member {
    alignas(KN_ALIGNMENT) _Atomic int64_t next; /* the first unclaimed task of this one's share */
    int64_t end;
    kn_pool *pool;
    pthread_t thread;
} member;

/* `gate` holds the job's serial number, whether the job is open, and how many workers are inside.
 * A worker may enter only an open job, and the caller leaves only a closed and empty one. So the
 * job's fields are stable for whoever is inside, and nobody waits for a worker that is slow to
 * wake. */
#define INSIDE_MASK 0xFFFFu
#define OPEN 0x10000u
#define SERIAL_SHIFT 17

struct kn_pool {
    alignas(KN_ALIGNMENT) _Atomic uint64_t gate;
    kn_task *task;
    const void *context;
    atomic_bool stopping;

    alignas(KN_ALIGNMENT) atomic_int sleepers;
    int threads;
    int workers; /* members 1 to `workers` have a thread */
    bool started;
    unsigned forks_at_start;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    member members[];
};

/* How many forks lie between the first process and this one. */
static atomic_uint forks;

static void count_fork(void) {
    atomic_fetch_add(&forks, 1);
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

static bool has_workers(const kn_pool *pool) {
    return pool->started && pool->forks_at_start == atomic_load(&forks);
}

/* Yields now and then, in case the thread that is awaited shares this CPU. */
static void spin(unsigned count) {
    if (count % SPINS_PER_YIELD == 0)
        sched_yield();
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void work(kn_pool *pool, int thread) {
    for (int i = 0; i < pool->threads; i++) {
        member *share = &pool->members[(thread + i) % pool->threads];
        while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
            int64_t index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
            if (index < share->end)
                pool->task(pool->context, index, thread);
        }
    }
}

static uint64_t serial_of(kn_pool *pool) {
    return atomic_load(&pool->gate) >> SERIAL_SHIFT;
}

static void await_job_after(kn_pool *pool, uint64_t serial) {
    double deadline = kn_clock_seconds() + SPIN_SECONDS;
    for (unsigned count = 1; count % SPINS_PER_YIELD || kn_clock_seconds() < deadline; count++) {
        if (serial_of(pool) != serial)
            return;
        spin(count);
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (serial_of(pool) == serial)
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void *worker_main(void *argument) {
    member *self = argument;
    kn_pool *pool = self->pool;
    kn_flush_subnormals();
    for (uint64_t serial = 0;;) {
        await_job_after(pool, serial);
        uint64_t gate = atomic_load(&pool->gate);
        while (gate & OPEN && !atomic_compare_exchange_weak(&pool->gate, &gate, gate + 1))
            continue;
        if (atomic_load(&pool->stopping))
            return NULL;
        serial = gate >> SERIAL_SHIFT;
        if (gate & OPEN) {
            work(pool, (int)(self - pool->members));
            atomic_fetch_sub(&pool->gate, 1);
        }
    }
}

/* In a forked child the lock and the count of sleepers describe threads that do not exist, so
 * everything starts afresh. */
static void start_workers(kn_pool *pool) {
    pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    atomic_store(&pool->gate, 0);
    atomic_store(&pool->sleepers, 0);
    pool->started = true;
    pool->forks_at_start = atomic_load(&forks);

    sigset_t all, previous; /* the application's signals belong to its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pool->workers = 0; pool->workers + 1 < pool->threads; pool->workers++) {
        member *worker = &pool->members[pool->workers + 1];
        worker->pool = pool;
        if (pthread_create(&worker->thread, NULL, worker_main, worker) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void announce(kn_pool *pool, uint64_t open) {
    atomic_store(&pool->gate, (serial_of(pool) + 1) << SERIAL_SHIFT | open);
    if (atomic_load(&pool->sleepers) > 0) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

static void run_shared(kn_pool *pool, int64_t count, kn_task *task, const void *context) {
    if (!has_workers(pool))
        start_workers(pool);
    pool->task = task;
    pool->context = context;
    for (int i = 0; i < pool->threads; i++) {
        atomic_store_explicit(&pool->members[i].next, count * i / pool->threads,
                              memory_order_relaxed);
        pool->members[i].end = count * (i + 1) / pool->threads;
    }
    announce(pool, OPEN);
    work(pool, 0);
    atomic_fetch_and(&pool->gate, ~(uint64_t)OPEN);
    for (unsigned spins = 1; atomic_load(&pool->gate) & INSIDE_MASK; spins++)
        spin(spins);
}

void kn_pool_run(kn_pool *pool, int64_t count, kn_task *task, const void *context) {
    uint64_t mode = kn_flush_subnormals();
    if (pool->threads > 1 && count > 1)
        run_shared(pool, count, task, context);
    else
        for (int64_t index = 0; index < count; index++)
            task(context, index, 0);
    kn_float_mode_set(mode);
}

kiln_status kn_pool_create(int threads, kn_pool **pool) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    size_t size = sizeof **pool + (size_t)threads * sizeof(member);
    *pool = kn_alloc_aligned(size);
    if (!*pool)
        return KILN_ERROR_MEMORY;
    memset(*pool, 0, size);
    (*pool)->threads = threads;
    return KILN_OK;
}

void kn_pool_free(kn_pool *pool) {
    if (pool && has_workers(pool)) {
        atomic_store(&pool->stopping, true);
        announce(pool, 0);
        for (int i = 1; i <= pool->workers; i++)
            pthread_join(pool->members[i].thread, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->lock);
    }
    kn_free(pool);
}

int kn_pool_threads(const kn_pool *pool) {
    return pool->threads;
}
