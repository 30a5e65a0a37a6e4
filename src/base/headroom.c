#include "base/headroom.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/util.h"

/* The number after `key`, which starts a line of `text`; 0 if there is none. */
static int64_t field(const char *text, const char *key) {
    for (const char *at = text; (at = strstr(at, key)); at++)
        if (at == text || at[-1] == '\n')
            return strtoll(at + strlen(key), NULL, 10);
    return 0;
}

static kn_headroom of_machine(const char *proc) {
    char text[4096];
    kn_kernel_file_read(proc, "meminfo", text, sizeof text);
    if (!strstr(text, "MemAvailable:")) { /* a chroot without /proc */
        int64_t total = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
        total = total > 0 ? total : INT64_MAX;
        return (kn_headroom){.free = total, .limit = total};
    }
    return (kn_headroom){.free = (field(text, "MemAvailable:") + field(text, "SwapFree:")) * 1024,
                         .limit = (field(text, "MemTotal:") + field(text, "SwapTotal:")) * 1024};
}

static void apply_cgroup(const char *folder, bool unified, void *context) {
    const int64_t unlimited = INT64_MAX / 2; /* version 1 writes a number near 2^63 */
    kn_headroom *room = context;
    char text[4096];
    kn_kernel_file_read(folder, unified ? "memory.max" : "memory.limit_in_bytes", text, 32);
    int64_t limit = strtoll(text, NULL, 10); /* 0 for "max" */
    if (limit <= 0 || limit > unlimited)
        return;
    kn_kernel_file_read(folder, unified ? "memory.current" : "memory.usage_in_bytes", text, 32);
    int64_t used = strtoll(text, NULL, 10);
    if (limit - used >= room->free)
        return;
    kn_kernel_file_read(folder, "memory.stat", text, sizeof text);
    used -= unified ? field(text, "active_file ") + field(text, "inactive_file ") +
                          field(text, "slab_reclaimable ")
                    : field(text, "total_active_file ") + field(text, "total_inactive_file ");
    int64_t left = limit - KN_MAX(used, 0);
    if (left < room->free)
        *room = (kn_headroom){.free = left, .limit = limit, .is_cgroup = true};
}

kn_headroom kn_headroom_measure(const char *proc, const char *mount, int64_t held) {
    kn_headroom room = of_machine(proc);
    char text[PATH_MAX];
    (void)snprintf(text, sizeof text, "%s/self/cgroup", proc);
    kn_cgroup_walk(text, mount, "memory", apply_cgroup, &room);

    kn_kernel_file_read(proc, "self/status", text, sizeof text);
    int64_t written = (field(text, "RssAnon:") + field(text, "VmSwap:")) * 1024;
    room.free = KN_MAX(room.free - KN_MAX(held - written, 0), 0);
    return room;
}
