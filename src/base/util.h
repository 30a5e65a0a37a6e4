/* Small arithmetic that every folder needs. */
#ifndef KN_BASE_UTIL_H
#define KN_BASE_UTIL_H

#include <stdint.h>

#define KN_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KN_MIN(a, b) ((a) < (b) ? (a) : (b))
#define KN_MAX(a, b) ((a) > (b) ? (a) : (b))

/* For `value` >= 0 and `step` > 0. */
static inline int64_t kn_ceil_div(int64_t value, int64_t step) {
    return value / step + (value % step != 0);
}

static inline int64_t kn_round_up(int64_t value, int64_t step) {
    return kn_ceil_div(value, step) * step;
}

#endif
