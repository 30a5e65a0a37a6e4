/* The thread pool, and how it is sized. */
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cpus.h"
#include "base/pool.h"
#include "support.h"

enum { MOST_TASKS = 200, MOST_THREADS = 32 };

static atomic_int runs[MOST_TASKS], busy[MOST_THREADS], clashes;

static void count_run(const void *context, int64_t index, int thread) {
    (void)context;
    clashes += busy[thread]++ != 0;
    runs[index]++;
    if (index % 16 == 0)
        sched_yield();
    busy[thread]--;
}

static void each_task_runs_once(void **state) {
    (void)state;
    for (int threads = 1; threads <= MOST_THREADS; threads *= 2) {
        kn_pool *pool;
        assert_ok(kn_pool_create(threads, &pool));
        for (int count = 0; count <= MOST_TASKS; count++) {
            if (count % 50 == 0)
                usleep(5000); /* lets the workers fall asleep */
            kn_pool_run(pool, count, count_run, NULL);
            for (int i = 0; i < MOST_TASKS; i++)
                assert_int_equal(atomic_exchange(&runs[i], 0), i < count);
        }
        kn_pool_free(pool);
    }
    assert_int_equal(clashes, 0);
}

static void affinity_limits_the_threads(void **state) {
    (void)state;
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(kn_usable_cpus(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
}

static void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    require(file, "cannot write %s", path);
    assert_true(fputs(text, file) >= 0 && fclose(file) == 0);
}

static int limit_for(const char *membership) {
    write_text("membership", membership);
    return kn_cgroup_cpu_limit("membership", ".");
}

static void the_tightest_quota_wins(void **state) {
    (void)state;
    char folder[] = "/tmp/netkiln-cgroup-XXXXXX";
    require(mkdtemp(folder) && chdir(folder) == 0, "cannot make a folder");
    const char *entries[][2] = {
        {"pod", NULL},
        {"pod/cpu.max", "350000 100000\n"},
        {"pod/app", NULL},
        {"pod/app/cpu.max", "max 100000\n"},
        {"cpu", NULL},
        {"cpu/cpu.cfs_quota_us", "50000\n"},
        {"cpu/cpu.cfs_period_us", "100000\n"},
        {"membership", ""},
    };
    for (size_t i = 0; i < KN_COUNT_OF(entries); i++) {
        if (entries[i][1])
            write_text(entries[i][0], entries[i][1]);
        else
            assert_int_equal(mkdir(entries[i][0], 0700), 0);
    }
    assert_int_equal(limit_for("0::/pod/app\n"), 3);
    assert_int_equal(limit_for("0::/\n"), INT_MAX);
    assert_int_equal(limit_for("5:cpuset:/\n"), INT_MAX);
    /* In a container the path is the host's, and the mount's root holds the quota. */
    assert_int_equal(limit_for("5:memory:/x\n4:cpu,cpuacct:/docker/abc\n"), 1);
    for (size_t i = KN_COUNT_OF(entries); i-- > 0;)
        assert_int_equal(remove(entries[i][0]), 0);
    assert_int_equal(rmdir(folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once),
        cmocka_unit_test(affinity_limits_the_threads),
        cmocka_unit_test(the_tightest_quota_wins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
