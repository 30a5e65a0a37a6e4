/* The CPU back end. */
#ifndef KN_CPU_CPU_H
#define KN_CPU_CPU_H

#include "runtime/plan.h"

extern const kn_backend kn_cpu_backend;

#endif
