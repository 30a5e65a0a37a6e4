#include "sweep.h"

#include <errno.h>
#include <execinfo.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>
#include <zlib.h>

#include "base/testing.h"
#include "heap.h"
#include "scratch.h"

enum { MOST_ALLOCATIONS = 1 << 20, MOST_FRAMES = 96, SITE_SLOTS = 1 << 16 };
/* Only the jobs that try every network in the zoo allocate more often. */
enum { SHORT_JOB = 30000 };

/* Only the sweeping thread's allocations count. */
static _Thread_local enum { IDLE, SURVEYING, FAILING } phase;
static long allocations, surveyed, doomed;
static bool stays_scarce;
static bool is_chosen[MOST_ALLOCATIONS];
static uLong result;

static void *sites[SITE_SLOTS]; /* return addresses, as a hash set */
static size_t failure_count, problem_count;
static void *doomed_stack[MOST_FRAMES];
static int doomed_depth;

static bool add_site(void *address) {
    size_t slot = (uintptr_t)address * 2654435761u % SITE_SLOTS;
    while (sites[slot] && sites[slot] != address)
        slot = (slot + 1) % SITE_SLOTS;
    bool is_new = !sites[slot];
    sites[slot] = address;
    return is_new;
}

typedef struct frame_list {
    void **frames;
    int count;
} frame_list;

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
    frame_list *list = argument;
    void *address = (void *)_Unwind_GetIP(context);
    if (address) /* the outermost frame has none */
        list->frames[list->count++] = address;
    return list->count < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* backtrace() would load a library, and LeakSanitizer blames this program's malloc for that. */
static int read_stack(void *frames[MOST_FRAMES]) {
    frame_list list = {frames, 0};
    _Unwind_Backtrace(add_frame, &list);
    return list.count;
}

static bool has_new_site(void) {
    void *stack[MOST_FRAMES];
    bool is_new = false;
    for (int i = 0, depth = read_stack(stack); i < depth; i++)
        is_new |= add_site(stack[i]);
    return is_new;
}

static bool grants(size_t size) {
    (void)size;
    if (phase == IDLE)
        return true;
    long index = allocations++;
    if (phase == SURVEYING) {
        phase = IDLE;
        if (index < surveyed)
            is_chosen[index] = has_new_site();
        phase = SURVEYING;
        return true;
    }
    if (index == doomed) {
        phase = IDLE;
        doomed_depth = read_stack(doomed_stack);
        phase = FAILING;
    }
    return index < doomed || (index > doomed && !stays_scarce);
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

/* The C library keeps a dead thread's memory for the next, so what it allocates here varies. */
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
    if (!grants(0))
        return EAGAIN;
    __typeof__(phase) before = phase;
    phase = IDLE;
    int error = __real_pthread_create(thread, attributes, start, argument);
    phase = before;
    return error;
}
/* NOLINTEND(bugprone-reserved-identifier) */

void end_scarcity(void) {
    phase = IDLE;
}

void result_bytes(const void *data, size_t size) {
    result = size ? crc32_z(result, data, size) : result;
}

void result_text(const char *text) {
    result_bytes(text, text ? strlen(text) + 1 : 0);
}

void result_tensor(const kiln_tensor *tensor) {
    result_bytes(tensor->type.dims, (size_t)tensor->type.rank * sizeof *tensor->type.dims);
    result_bytes(tensor->data, kn_type_bytes(&tensor->type));
}

void result_dict(const kiln_dict *dict) {
    for (size_t i = 0; i < kiln_dict_count(dict); i++) {
        result_text(kiln_dict_name(dict, i));
        result_tensor(kiln_dict_tensor(dict, i));
    }
}

void take_exported(const job *self, kiln_status status) {
    contents left = contents_of("out");
    require((left.entries > 0) == (status == KILN_OK), "%s: status %d leaves %zu files", self->name,
            status, left.entries);
    result_bytes(&left.checksum, sizeof left.checksum);
    empty_folder("out");
}

static char message[KN_MESSAGE_SIZE];

static kiln_status attempt(const job *task, __typeof__(phase) how) {
    allocations = 0;
    result = 0;
    kn_error_set("no message was set");
    phase = how;
    kiln_status status = task->run(task);
    phase = IDLE;
    (void)snprintf(message, sizeof message, "%s", status == KILN_OK ? "" : kiln_last_error());
    if (task->check)
        task->check(task, status);
    return status;
}

/* A leak shows every time; what the C library caches shows once. */
static bool leaks(const job *task, size_t bytes_before) {
    for (int again = 0; again < 2 && heap_live_bytes() > bytes_before; again++) {
        bytes_before = heap_live_bytes();
        (void)attempt(task, FAILING);
    }
    return heap_live_bytes() > bytes_before;
}

static void fail_allocation(const job *task, uLong right) {
    size_t bytes = heap_live_bytes(), descriptors = open_descriptors();
    kiln_status status = attempt(task, FAILING);
    bool is_starved = status == KILN_ERROR_MEMORY;
    const char *problem = is_starved && !strstr(message, "memory")  ? "an unclear message"
                          : !is_starved && status != task->expected ? "a wrong status"
                          : !is_starved && result != right          ? "a wrong result"
                          : open_descriptors() != descriptors       ? "a descriptor left open"
                          : leaks(task, bytes)                      ? "a leak"
                                                                    : NULL;
    failure_count++;
    if (!problem)
        return;
    problem_count++;
    print_error("%s: failing allocation %ld%s gives %s (status %d: %s)\n", task->name, doomed,
                stays_scarce ? " and the rest" : "", problem, status, message);
    backtrace_symbols_fd(doomed_stack, doomed_depth, 2);
}

void sweep(job task) {
    const size_t most_reported = problem_count + 8;
    bool is_thorough = getenv("KILN_ALL_FAULTS");
    heap_set_hook(grants);
    kn_arena_set_hook(grants);
    (void)attempt(&task, IDLE); /* some things are set up on first use */
    doomed = LONG_MAX;
    kiln_status status = attempt(&task, FAILING);
    require(status == task.expected, "%s gives status %d: %s", task.name, status, message);
    uLong right = result;
    long count = allocations;
    require(count > 0 && count <= MOST_ALLOCATIONS, "%s allocates %ld times", task.name, count);
    bool is_short = count <= SHORT_JOB;
    surveyed = is_short || is_thorough ? count : SHORT_JOB / 6;
    status = attempt(&task, SURVEYING);
    require(status == task.expected && result == right, "%s does not repeat itself", task.name);
    for (doomed = 0; doomed < surveyed && problem_count < most_reported; doomed++) {
        if (!is_chosen[doomed] && !(is_thorough && is_short))
            continue;
        for (int kind = 0; kind <= is_thorough; kind++) {
            stays_scarce = kind;
            fail_allocation(&task, right);
        }
    }
}

void forget_failed_calls(void) {
    memset(sites, 0, sizeof sites);
}

bool finish_sweeps(void) {
    print_message("%zu runs with a failed allocation, and %zu faults\n", failure_count,
                  problem_count);
    return problem_count > 0;
}
