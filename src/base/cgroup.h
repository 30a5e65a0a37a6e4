/* Reading what the kernel says about a process's control groups. */
#ifndef KN_BASE_CGROUP_H
#define KN_BASE_CGROUP_H

#include <stdbool.h>
#include <stddef.h>

#define KN_CGROUP_MEMBERSHIP "/proc/self/cgroup"
#define KN_CGROUP_MOUNT "/sys/fs/cgroup"

/* `unified` tells version 2 from version 1, whose files have other names. The folder need not
 * exist: a container sees the host's path, and its own limits at the mount's root. */
typedef void kn_cgroup_visitor(const char *folder, bool unified, void *context);

/* Visits the process's groups for `controller`, such as "cpu", and their ancestors. */
void kn_cgroup_walk(const char *membership, const char *mount, const char *controller,
                    kn_cgroup_visitor *visit, void *context);

/* The start of one of the kernel's small files, terminated; empty if it cannot be read. */
void kn_kernel_file_read(const char *folder, const char *name, char *text, size_t capacity);

#endif
