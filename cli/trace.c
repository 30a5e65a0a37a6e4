#include "trace.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "interrupt.h"
#include "text.h"

enum { TEMPORARY_NAMES = 100 };

static exit_status cannot_write(const char *path, int error) {
    return FAIL(EXIT_BAD_INPUT, "cannot write %s: %s", path, strerror(error));
}

exit_status check_trace_path(const char *path) {
    /* This also saves a model whose name was taken for the option's value. */
    const char *extension = strrchr(path, '.');
    if (!extension || strcasecmp(extension, ".json") != 0)
        return FAIL(EXIT_BAD_USAGE, "--trace takes a name that ends in .json, not '%s'", path);
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL(EXIT_BAD_INPUT, "cannot write %s: it is not a regular file", path);
    char *copy = formatted("%s", path);
    int error = access(dirname(copy), W_OK | X_OK) == 0 ? 0 : errno;
    free(copy);
    return error ? cannot_write(path, error) : EXIT_DONE;
}

static json_t *step_event(const json_t *step, double start_ms, double peak_gflops) {
    double ms = number_field(step, "ms"), flops = number_field(step, "flops");
    json_t *details =
        must(json_pack("{ss sf sb}", "kernel", string_field(step, "kernel"), "flops", flops,
                       "reference", json_is_true(json_object_get(step, "reference"))));
    if (flops > 0 && ms > 0) {
        set_field(details, "gflops", number_json(flops / ms / 1e6));
        set_field(details, "share_of_peak", number_json(flops / ms / 1e6 / peak_gflops));
    }
    return must(json_pack("{ss ss ss sf sf si si so}", "name", string_field(step, "name"), "cat",
                          string_field(step, "kernel"), "ph", "X", "ts", 1e3 * start_ms, "dur",
                          1e3 * ms, "pid", 1, "tid", 1, "args", details));
}

/* The steps lie end to end, each for its median time: a typical run, not any single one. */
static json_t *trace_document(const char *source, const json_t *profile) {
    json_t *events = must(json_pack("[{ss ss si s{so}}]", "name", "process_name", "ph", "M", "pid",
                                    1, "args", "name", text_json(source)));
    const json_t *steps = json_object_get(profile, "steps");
    double start_ms = 0;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        append_item(events, step_event(step, start_ms, number_field(profile, "peak_gflops")));
        start_ms += number_field(step, "ms");
    }
    return must(json_pack("{so ss}", "traceEvents", events, "displayTimeUnit", "ms"));
}

/* Returns errno, or 0. */
static int write_and_close(FILE *file, const json_t *document) {
    errno = 0;
    bool written = json_dumpf(document, file, JSON_COMPACT | JSON_ENSURE_ASCII) == 0 &&
                   fputc('\n', file) != EOF && fflush(file) == 0 && fsync(fileno(file)) == 0;
    int error = written ? 0 : errno ? errno : EIO;
    return fclose(file) != 0 && !error ? errno : error;
}

exit_status write_trace(const char *path, const char *source, const json_t *profile) {
    json_t *document = trace_document(source, profile);
    const char *slash = strrchr(path, '/');
    int folder_length = slash ? (int)(slash - path) + 1 : 0, error = EEXIST;
    clean_up_on_interrupt(path); /* it looks for names like these */
    for (int serial = 0; error == EEXIST && serial < TEMPORARY_NAMES; serial++) {
        char *name =
            formatted("%.*s.netkiln-%d-%d.tmp", folder_length, path, (int)getpid(), serial);
        FILE *file = fopen(name, "wx");
        error = file ? write_and_close(file, document) : errno;
        if (file && !error && rename(name, path) != 0)
            error = errno;
        if (file && error)
            unlink(name);
        free(name);
    }
    json_decref(document);
    return error ? cannot_write(path, error) : EXIT_DONE;
}
