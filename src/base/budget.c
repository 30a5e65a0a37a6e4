#include "base/budget.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/cgroup.h"
#include "base/headroom.h"
#include "base/util.h"

#define MIB ((int64_t)1 << 20)
/* Beyond any machine, and small enough for every thread to add it to the count at once. */
#define ABSURD ((int64_t)1 << 48)
/* Left for stacks, other libraries, and the pages of code and mapped files that are in use. */
#define MARGIN (16 * MIB)
/* Asking the kernel takes a dozen system calls, so it is done only when the count has risen by a
 * stride: a quarter of the room that was left the last time, within these bounds. */
#define SHORTEST_STRIDE MIB
#define FIRST_STRIDE (8 * MIB)
#define LONGEST_STRIDE (256 * MIB)

enum { BAD_CAP = -1 };

static _Atomic int64_t held, stride = FIRST_STRIDE, measure_at = FIRST_STRIDE;
static int64_t cap;
static pthread_once_t cap_read = PTHREAD_ONCE_INIT;

kn_size_string kn_size_text(uint64_t bytes) {
    kn_size_string result;
    int power = bytes ? (63 - __builtin_clzll(bytes)) / 10 : 0;
    if (power == 0) {
        (void)snprintf(result.text, sizeof result.text, "%d bytes", (int)bytes);
        return result;
    }
    /* In whole numbers, because %f follows the locale. */
    int tenths = (int)(((bytes >> (10 * power - 10)) * 10 + 512) >> 10);
    char unit = "KMGTPE"[power - 1];
    if (tenths % 10)
        (void)snprintf(result.text, sizeof result.text, "%d.%d %ciB", tenths / 10, tenths % 10,
                       unit);
    else
        (void)snprintf(result.text, sizeof result.text, "%d %ciB", tenths / 10, unit);
    return result;
}

/* A whole number, then perhaps K, M, G or T for a power of 1024, also spelt like GB, Gi or GiB. */
static int64_t parse_cap(const char *text) {
    if (!text || !*text)
        return INT64_MAX;
    int64_t size = 0;
    for (; *text >= '0' && *text <= '9'; text++)
        size = KN_MIN(size * 10 + (*text - '0'), ABSURD);
    const char *units = "KkMmGgTt", *unit = *text ? strchr(units, *text) : NULL;
    if (unit) {
        for (ptrdiff_t power = (unit - units) / 2; power >= 0; power--)
            size = KN_MIN(size * 1024, ABSURD);
        text += text[1] == 'i' ? 2 : 1;
    }
    return size > 0 && (!*text || strcasecmp(text, "B") == 0) ? size : BAD_CAP;
}

static void read_cap(void) {
    cap = parse_cap(getenv("KILN_MAX_MEMORY"));
}

void kn_budget_set_cap(const char *text) {
    (void)pthread_once(&cap_read, read_cap);
    cap = parse_cap(text);
}

static kiln_status check_headroom(size_t size, int64_t before) {
    int saved_errno = errno; /* a caller may allocate between a failure and its report */
    kn_headroom room = kn_headroom_measure("/proc", KN_CGROUP_MOUNT, before);
    errno = saved_errno;
    /* Page tables take a 512th of what they map. */
    int64_t usable = KN_MAX(room.free - room.free / 256 - MARGIN, 0);
    KN_REQUIRE(size <= (uint64_t)KN_MIN(usable, ABSURD), KILN_ERROR_MEMORY,
               "out of memory, with %s free of %s %s: cannot allocate %s",
               kn_size_text((uint64_t)usable).text,
               room.is_cgroup ? "the cgroup's limit of" : "the machine's",
               kn_size_text((uint64_t)room.limit).text, kn_size_text(size).text);
    int64_t next = KN_MIN(KN_MAX((usable - (int64_t)size) / 4, SHORTEST_STRIDE), LONGEST_STRIDE);
    atomic_store_explicit(&stride, next, memory_order_relaxed);
    atomic_store_explicit(&measure_at, before + (int64_t)size + next, memory_order_relaxed);
    return KILN_OK;
}

static kiln_status check(size_t size, int64_t before, int64_t after) {
    KN_REQUIRE(cap != BAD_CAP, KILN_ERROR_MEMORY,
               "KILN_MAX_MEMORY is not a size; write a whole number and a unit, like 512M or 4G");
    KN_REQUIRE(after <= cap, KILN_ERROR_MEMORY,
               "out of memory, with %s in use of the %s that KILN_MAX_MEMORY allows: cannot "
               "allocate %s",
               kn_size_text((uint64_t)KN_MAX(before, 0)).text, kn_size_text((uint64_t)cap).text,
               kn_size_text(size).text);
    bool is_due = after > atomic_load_explicit(&measure_at, memory_order_relaxed);
    return is_due ? check_headroom(size, before) : KILN_OK;
}

kiln_status kn_budget_take(size_t size) {
    (void)pthread_once(&cap_read, read_cap);
    int64_t wanted = (int64_t)KN_MIN(size, (uint64_t)ABSURD), seen = kn_budget_held();
    /* Checked before it is counted, so that a hopeless request cannot starve another thread. */
    KN_TRY(check(size, seen, seen + wanted));
    int64_t before = atomic_fetch_add_explicit(&held, wanted, memory_order_relaxed);
    kiln_status status = before > seen ? check(size, before, before + wanted) : KILN_OK;
    if (status != KILN_OK)
        kn_budget_adjust(-wanted);
    return status;
}

void kn_budget_adjust(int64_t change) {
    int64_t now = atomic_fetch_add_explicit(&held, change, memory_order_relaxed) + change;
    /* What is given back may go to another process, so taking it again needs a new measurement. */
    int64_t next = now + atomic_load_explicit(&stride, memory_order_relaxed);
    if (next < atomic_load_explicit(&measure_at, memory_order_relaxed))
        atomic_store_explicit(&measure_at, next, memory_order_relaxed);
}

int64_t kn_budget_held(void) {
    return atomic_load_explicit(&held, memory_order_relaxed);
}
