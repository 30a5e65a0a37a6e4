#include "base/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/util.h"

/* A fraction of a CPU rounds down: a thread that is throttled stalls all the others. */
static void apply_quota(const char *folder, bool unified, void *context) {
    int *limit = context;
    char text[64], *rest;
    kn_kernel_file_read(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", text, sizeof text);
    long long quota = strtoll(text, &rest, 10); /* 0 for "max" */
    if (quota <= 0)
        return;
    if (!unified)
        kn_kernel_file_read(folder, "cpu.cfs_period_us", text, sizeof text);
    long long period = strtoll(unified ? rest : text, NULL, 10);
    if (period > 0 && quota / period < *limit)
        *limit = (int)KN_MAX(quota / period, 1);
}

int kn_cgroup_cpu_limit(const char *membership, const char *mount) {
    int limit = INT_MAX;
    kn_cgroup_walk(membership, mount, "cpu", apply_quota, &limit);
    return limit;
}

int kn_usable_cpus(void) {
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    int limit = kn_cgroup_cpu_limit(KN_CGROUP_MEMBERSHIP, KN_CGROUP_MOUNT);
    return count < 1 ? 1 : (int)KN_MIN(count, limit);
}
