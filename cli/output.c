#include "output.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "escape.h"
#include "text.h"

static bool progress_is_visible;
static int write_error;
static char *latest_error;

static void erase_progress(void) {
    if (progress_is_visible)
        fputs("\r\033[K", stderr);
    progress_is_visible = false;
}

void *must(void *allocation) {
    if (allocation)
        return allocation;
    erase_progress();
    fputs("netkiln: error: out of memory\n", stderr);
    exit(EXIT_BAD_INPUT);
}

char *format_list(const char *format, va_list arguments) {
    char *text;
    return must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *formatted(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

static void write_escaped(FILE *stream, const char *prefix, const char *text) {
    erase_progress();
    if (fprintf(stream, "%s%s\n", prefix, text) < 0 && stream == stdout && !write_error)
        write_error = errno;
}

static void write_line(FILE *stream, const char *prefix, const char *text) {
    char *safe = for_terminal(text);
    write_escaped(stream, prefix, safe);
    free(safe);
}

/* Lines after the first are indented, so that a name with a line break cannot pose as a message. */
static void write_message(FILE *stream, const char *prefix, const char *text) {
    char *copy = must(strdup(text));
    for (char *rest = copy; rest; prefix = "  ")
        write_line(stream, prefix, strsep(&rest, "\n"));
    free(copy);
}

void print_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    write_line(stdout, "", text);
    free(text);
}

void print_record(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    write_escaped(stdout, "", text);
    free(text);
}

void print_blank_line(void) {
    write_line(stdout, "", "");
}

void print_indented(const char *text) {
    write_message(stdout, "  ", text);
}

void print_json(json_t *document) {
    char *line = for_json(must(document));
    write_escaped(stdout, "", line);
    free(line);
    json_decref(document);
}

bool flush_output(void) {
    if (fflush(stdout) != 0 && !write_error)
        write_error = errno;
    return !write_error;
}

exit_status finish_output(exit_status status) {
    erase_progress();
    if (flush_output())
        return status;
    report_error("cannot write to standard output: %s", strerror(write_error));
    return status == EXIT_DONE ? EXIT_BAD_INPUT : status;
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    flush_output(); /* keeps the order where both streams go to one file */
    write_message(stderr, "netkiln: note: ", text);
    free(text);
}

void note_each(const json_t *notes, size_t first) {
    for (size_t i = first; i < json_array_size(notes); i++)
        note("%s", json_string_value(json_array_get(notes, i)));
}

void report_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    flush_output();
    write_message(stderr, "netkiln: error: ", text);
    free(latest_error);
    latest_error = text;
}

const char *last_error(void) {
    return latest_error ? latest_error : "";
}

static int terminal_width(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

static bool is_time_to_draw(uint64_t done, uint64_t total) {
    static double drawn_ms;
    const char *terminal = getenv("TERM");
    if (!isatty(STDERR_FILENO) || (terminal && strcmp(terminal, "dumb") == 0))
        return false;
    if (total && done >= total) {
        erase_progress();
        return false;
    }
    if (progress_is_visible && now_ms() - drawn_ms < 100)
        return false;
    drawn_ms = now_ms();
    return true;
}

/* Takes `words`. */
static void draw_bar(uint64_t done, uint64_t total, char *words) {
    static const char full[] = "====================";
    int width = (int)strlen(full);
    double share = total ? (double)done / (double)total : 0;
    char *line = total ? formatted("%3d%% [%-*.*s] %s", (int)(100 * share), width,
                                   (int)(width * share), full, words)
                       : formatted("%s", words);
    /* A line that wrapped could not be redrawn in place. */
    int columns = terminal_width() - 1;
    fprintf(stderr, "\r%.*s\033[K", (int)fit_columns(line, &columns), line);
    progress_is_visible = true;
    free(line);
    free(words);
}

void draw_progress(void *context, const char *file, uint64_t done, uint64_t total) {
    (void)context;
    if (!is_time_to_draw(done, total))
        return;
    char *name = for_terminal(file);
    draw_bar(done, total,
             formatted("%s%s%s  %s", bytes_text((double)done).text, total ? " of " : "",
                       total ? bytes_text((double)total).text : "", name));
    free(name);
}

void draw_count(size_t done, size_t total, double elapsed_ms) {
    if (is_time_to_draw(done, total))
        draw_bar(done, total,
                 formatted("%zu of %zu inputs, %.1f a second", done, total,
                           1e3 * (double)done / elapsed_ms));
}
