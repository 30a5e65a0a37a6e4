#include "trace.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "destination.h"
#include "escape.h"
#include "interrupt.h"
#include "text.h"

enum { TEMPORARY_NAMES = 100 };

exit_status check_trace_path(const char *path) {
    /* This also saves a model whose name was taken for the option's value. */
    if (!has_extension(path, ".json"))
        return FAIL(EXIT_BAD_USAGE, "--trace takes a name that ends in .json, not '%s'", path);
    return check_destination(path);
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

/* Returns errno, or 0. An export clears away the temporary files that nobody has locked. */
static int write_as(const char *temporary, const char *path, const char *line) {
    FILE *file = fopen(temporary, "wx");
    if (!file)
        return errno;
    (void)flock(fileno(file), LOCK_EX);
    errno = 0;
    bool written = fprintf(file, "%s\n", line) > 0 && fflush(file) == 0 &&
                   fsync(fileno(file)) == 0 && rename(temporary, path) == 0;
    int error = written ? 0 : errno ? errno : EIO;
    if (error)
        unlink(temporary);
    fclose(file);
    return error;
}

exit_status write_trace(const char *path, const char *source, const json_t *profile) {
    json_t *document = trace_document(source, profile);
    char *line = for_json(document);
    json_decref(document);
    const char *slash = strrchr(path, '/');
    int folder_length = slash ? (int)(slash - path) + 1 : 0, error = EEXIST;
    clean_up_on_interrupt(path); /* it looks for names like these */
    for (int serial = 0; error == EEXIST && serial < TEMPORARY_NAMES; serial++) {
        char *name =
            formatted("%.*s.netkiln-%d-%d.tmp", folder_length, path, (int)getpid(), serial);
        error = write_as(name, path, line);
        free(name);
    }
    free(line);
    return error ? FAIL(EXIT_BAD_INPUT, "cannot write %s: %s", path, strerror(error)) : EXIT_DONE;
}
