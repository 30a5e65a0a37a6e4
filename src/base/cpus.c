#include "base/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

/* The first two numbers of a file; 0 for each that is not there, and so for "max". */
static void read_numbers(const char *folder, const char *name, long long numbers[2]) {
    char path[PATH_MAX + 32], line[64] = "", *rest;
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        (void)fclose(file);
    }
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

/* A fraction of a CPU rounds down: a thread that is throttled stalls all the others. */
static int folder_limit(const char *folder, bool unified) {
    long long quota[2], period[2];
    read_numbers(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (!unified) {
        read_numbers(folder, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    if (quota[0] <= 0 || quota[1] <= 0 || quota[0] / quota[1] > INT_MAX)
        return INT_MAX;
    return (int)KN_MAX(quota[0] / quota[1], 1);
}

static bool lists_cpu(char *controllers) {
    char *rest;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

/* `line` reads "ID:CONTROLLERS:PATH", with no controllers for the unified hierarchy. */
static int membership_limit(char *line, const char *mount) {
    char *controllers = strchr(line, ':'), *path = controllers ? strchr(++controllers, ':') : NULL;
    if (!path)
        return INT_MAX;
    *path++ = '\0';
    path[strcspn(path, "\n")] = '\0';
    bool unified = !*controllers;
    if (!unified && !lists_cpu(controllers))
        return INT_MAX;
    int limit = INT_MAX;
    for (;;) {
        char folder[PATH_MAX];
        (void)snprintf(folder, sizeof folder, "%s%s%s", mount, unified ? "" : "/cpu", path);
        int own = folder_limit(folder, unified);
        limit = KN_MIN(limit, own);
        char *slash = strrchr(path, '/');
        if (!slash)
            return limit;
        *slash = '\0';
    }
}

int kn_cgroup_cpu_limit(const char *membership, const char *mount) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return INT_MAX;
    int limit = INT_MAX;
    char line[1024];
    while (fgets(line, sizeof line, file)) {
        int own = membership_limit(line, mount);
        limit = KN_MIN(limit, own);
    }
    (void)fclose(file);
    return limit;
}

int kn_usable_cpus(void) {
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    int limit = kn_cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup");
    return count < 1 ? 1 : (int)KN_MIN(count, limit);
}
