/* How much more memory the process can fill before the kernel kills something. Linux grants nearly
 * any request and finds out later, so malloc's answer says nothing about it. */
#ifndef KN_BASE_HEADROOM_H
#define KN_BASE_HEADROOM_H

#include <stdbool.h>
#include <stdint.h>

typedef struct kn_headroom {
    int64_t free;   /* bytes, counting cached files, which the kernel can drop */
    int64_t limit;  /* of the machine or of the cgroup, whichever has less free */
    bool is_cgroup; /* says which */
} kn_headroom;

/* `held` bytes have been allocated. Those not yet written are unknown to the kernel, and are taken
 * off what is free. `proc` is a folder like /proc, and `mount` one like /sys/fs/cgroup. */
kn_headroom kn_headroom_measure(const char *proc, const char *mount, int64_t held);

#endif
