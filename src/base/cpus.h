/* How many CPUs the process may keep busy. */
#ifndef KN_BASE_CPUS_H
#define KN_BASE_CPUS_H

/* The smaller of the affinity mask's size and the cgroup quota; at least 1. */
int kn_usable_cpus(void);

/* The tightest CPU quota, in whole CPUs and at least 1, over a process's cgroups and their
 * ancestors; INT_MAX if there is none. `membership` is a file like /proc/self/cgroup, and `mount` a
 * folder like /sys/fs/cgroup. */
int kn_cgroup_cpu_limit(const char *membership, const char *mount);

#endif
