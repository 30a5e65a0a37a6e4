/* Everything that the command prints goes through here. Names, labels and paths come from files,
 * so each function applies the escapes of escape.h. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>

#include "netkiln/netkiln.h"

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef enum exit_status {
    EXIT_DONE = 0,
    EXIT_BAD_INPUT = 1,
    EXIT_BAD_USAGE = 2,
    EXIT_MISMATCH = 3,
} exit_status;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        exit_status tried = (call);                                                                \
        if (tried != EXIT_DONE)                                                                    \
            return tried;                                                                          \
    } while (0)

/* Returns `allocation`, or ends the process with a message if it is NULL. */
void *must(void *allocation) __attribute__((returns_nonnull));
/* Both results are the caller's to free. */
char *formatted(const char *format, ...) PRINTF_LIKE(1);
char *format_list(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));

/* One line on standard output. */
void print_line(const char *format, ...) PRINTF_LIKE(1);
/* One record of CSV, whose text has been through for_csv. */
void print_record(const char *format, ...) PRINTF_LIKE(1);
void print_blank_line(void);
/* A message of several lines, each indented. */
void print_indented(const char *text);
/* One document on one line. It takes the reference, and NULL counts as a failed allocation. */
void print_json(json_t *document);
/* Flushes standard output; false once any write to it has failed. */
bool flush_output(void);
/* The status to exit with, after reporting a failed write. */
exit_status finish_output(exit_status status);

/* Messages on standard error. */
void note(const char *format, ...) PRINTF_LIKE(1);
/* A note for each string of a JSON array, from index `first` on. */
void note_each(const json_t *notes, size_t first);
void report_error(const char *format, ...) PRINTF_LIKE(1);
#define FAIL(status, ...) (report_error(__VA_ARGS__), (status))
/* The message of the latest error. */
const char *last_error(void);

/* Reports a library call's failure, and gives the exit status that stands for it. */
static inline exit_status check(kiln_status status) {
    if (status == KILN_OK)
        return EXIT_DONE;
    report_error("%s", kiln_last_error());
    return status == KILN_ERROR_ARGUMENT   ? EXIT_BAD_USAGE
           : status == KILN_ERROR_MISMATCH ? EXIT_MISMATCH
                                           : EXIT_BAD_INPUT;
}

/* Draws a download's progress where standard error is a terminal. Any other output erases it. */
kiln_progress_fn draw_progress;
/* The same for the inputs of `run`. */
void draw_count(size_t done, size_t total, double elapsed_ms);

#endif
