/* The CPU back end. */
#ifndef KN_CPU_CPU_H
#define KN_CPU_CPU_H

#include "runtime/plan.h"

extern const kn_backend kn_cpu_backend;

struct kn_kernels;

/* The kernels that this processor can run, best first; the list ends with NULL. */
#define KN_MAX_KERNEL_SETS 3
void kn_cpu_supported_kernels(const struct kn_kernels *sets[KN_MAX_KERNEL_SETS + 1]);
/* The back end's `open`, with the kernels given instead of chosen. */
kiln_status kn_cpu_open(const struct kn_kernels *kernels, const kiln_plan_options *options,
                        void **state);

#endif
