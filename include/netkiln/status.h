/* Errors, and the few definitions that every other header needs. */
#ifndef NETKILN_STATUS_H
#define NETKILN_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define KILN_API extern "C" __attribute__((visibility("default")))
#else
#define KILN_API __attribute__((visibility("default")))
#endif

/* A pointer to an options struct: KILN_OPTIONS(kiln_plan_options, .threads = 2). In C++ the fields
 * come in the struct's order, and it lasts only to the end of the statement. */
#ifdef __cplusplus
#define KILN_OPTIONS(type, ...)                                                                    \
    (&static_cast<const type &>(type{.struct_size = sizeof(type), __VA_ARGS__}))
#else
#define KILN_OPTIONS(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})
#endif

/* Later releases may add codes: treat any that you do not know as a failure. */
typedef enum kiln_status {
    KILN_OK = 0,
    KILN_ERROR_ARGUMENT = 1,    /* the call itself is wrong: a NULL handle, a malformed option */
    KILN_ERROR_IO = 2,          /* a file cannot be opened, read or written */
    KILN_ERROR_FORMAT = 3,      /* a file is damaged, or is not what it should be */
    KILN_ERROR_UNSUPPORTED = 4, /* valid input that netkiln cannot handle */
    KILN_ERROR_TYPE = 5,        /* element types or shapes do not fit */
    KILN_ERROR_WEIGHTS = 6,     /* a weight is missing, misshapen, ambiguous or left over */
    KILN_ERROR_DOWNLOAD = 7,    /* the model hub cannot be reached, or refuses */
    KILN_ERROR_MEMORY = 8,
    KILN_ERROR_MISMATCH = 9, /* outputs that should agree differ */
    KILN_ERROR_CANCELLED = 10,
    KILN_ERROR_DEVICE = 11, /* a GPU, its driver or one of its libraries is missing or fails */
} kiln_status;

/* The message of this thread's latest failure. It lasts until the thread's next call. */
KILN_API const char *kiln_last_error(void);

/* "MAJOR.MINOR.PATCH", in a string that lasts for good. */
KILN_API const char *kiln_version(void);

/* Frees a string that the library returned through a `char **`. */
KILN_API void kiln_string_free(char *string);

#endif
