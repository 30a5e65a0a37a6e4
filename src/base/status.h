/* Raising errors and passing them outward. */
#ifndef KN_BASE_STATUS_H
#define KN_BASE_STATUS_H

#include "netkiln/status.h"

#define KN_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Room for a message; a longer one is cut. */
#define KN_MESSAGE_SIZE 4096

void kn_error_set(const char *format, ...) KN_PRINTF(1);
void kn_error_prepend(const char *format, ...) KN_PRINTF(1);
void kn_error_append(const char *format, ...) KN_PRINTF(1);

/* Sets this thread's message and evaluates to `status`. A message starts in lower case, has no
 * final stop, and names the cause and, where there is one, the way out. Its arguments may include
 * kiln_last_error(). A macro, so that the static analyser sees which status comes back. */
#define kn_fail(status, ...) (kn_error_set(__VA_ARGS__), (kiln_status)(status))

/* Returns from the enclosing function if `call` fails. */
#define KN_TRY(call)                                                                               \
    do {                                                                                           \
        kiln_status kn_tried = (call);                                                             \
        if (kn_tried != KILN_OK)                                                                   \
            return kn_tried;                                                                       \
    } while (0)

/* As KN_TRY, and the message gains a formatted prefix such as the file's or the node's name. */
#define KN_TRY_IN(call, ...)                                                                       \
    do {                                                                                           \
        kiln_status kn_tried = (call);                                                             \
        if (kn_tried != KILN_OK) {                                                                 \
            kn_error_prepend(__VA_ARGS__);                                                         \
            return kn_tried;                                                                       \
        }                                                                                          \
    } while (0)

/* Returns a failure from the enclosing function unless `condition` holds. */
#define KN_REQUIRE(condition, status, ...)                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return kn_fail(status, __VA_ARGS__);                                                   \
    } while (0)

/* For public functions: refuses a NULL argument by name. */
#define KN_REQUIRE_ARGUMENT(pointer)                                                               \
    KN_REQUIRE(pointer, KILN_ERROR_ARGUMENT, "%s: `%s` is NULL", __func__, #pointer)

/* Copies a caller's options struct, which may be NULL or of another release's size, into `ours`.
 * A field that is appended to such a struct must start at or past the struct's previous size,
 * because the padding in an older caller's struct is not zero. */
kiln_status kn_options_read(void *ours, size_t our_size, const void *theirs);

#endif
