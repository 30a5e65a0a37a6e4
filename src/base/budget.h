/* The count of the bytes that the library holds, over all threads. It refuses a request that would
 * pass KILN_MAX_MEMORY, or that the machine or the cgroup has no room for. memory.h counts its own
 * blocks; call this for memory that another library is about to take. Mapped files are not counted,
 * since the kernel can drop their pages. */
#ifndef KN_BASE_BUDGET_H
#define KN_BASE_BUDGET_H

#include <stdint.h>

#include "base/status.h"

/* Fails with KILN_ERROR_MEMORY and a message that names the size and the limit. */
kiln_status kn_budget_take(size_t size);
/* Adds to the count without asking, or with a negative `change` gives bytes back. */
void kn_budget_adjust(int64_t change);
int64_t kn_budget_held(void);

/* For tests: replaces the value of KILN_MAX_MEMORY, such as "512M"; NULL is no cap. Call it only
 * while no other thread is in the library. */
void kn_budget_set_cap(const char *text);

/* A size as "512 bytes" or "1.5 GiB", returned by value to be an argument of kn_fail. */
typedef struct kn_size_string {
    char text[24];
} kn_size_string;
kn_size_string kn_size_text(uint64_t bytes);

#endif
