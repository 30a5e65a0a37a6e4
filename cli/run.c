/* netkiln run */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "inputs.h"
#include "interrupt.h"
#include "results.h"
#include "similarity.h"
#include "stack.h"
#include "text.h"

/* What outlives the run of one input. */
typedef struct history {
    output_stack outputs;
    similarity embeddings;
} history;

/* Finds a mistyped -o before the work, which on a large folder is long. */
static exit_status check_destination(const char *path) {
    const char *dot = strrchr(path, '.');
    if (!dot || strcasecmp(dot, ".npz") != 0)
        return FAIL(EXIT_BAD_USAGE, "run saves its outputs as .npz, so it cannot write %s", path);
    char *copy = must(strdup(path));
    int error = access(dirname(copy), W_OK) == 0 ? 0 : errno;
    free(copy);
    return error ? FAIL(EXIT_BAD_INPUT, "cannot write %s: %s", path, strerror(error)) : EXIT_DONE;
}

static exit_status run_one(engine *self, const input_file *file, const options *given,
                           history *kept, json_t *document) {
    TRY(load_input(self, file));
    if (kiln_session_run(self->session, self->inputs, self->input_count) != KILN_OK)
        return FAIL(EXIT_BAD_INPUT, "%s: %s", file->path, kiln_last_error());
    if (given->output)
        TRY(stack_push(&kept->outputs, self, file->path));
    if (given->similarity)
        TRY(measure_similarity(&kept->embeddings, self, file->path, document));
    return describe_results(self, given->top, document);
}

static bool run_and_print(engine *self, const input_file *file, const options *given,
                          history *kept) {
    json_t *document = must(json_pack("{so s[] sn sn sn}", "input", text_json(file->path),
                                      "outputs", "top", "similarity", "error"));
    bool done = run_one(self, file, given, kept, document) == EXIT_DONE;
    if (!done)
        set_field(document, "error", text_json(last_error()));
    else if (given->top && json_is_null(json_object_get(document, "top")))
        note("%s: --top has no effect, since the first output does not hold class scores",
             file->path);
    if (given->json)
        print_json(json_incref(document));
    else if (done)
        print_results(document);
    if (!given->json && done && json_is_number(json_object_get(document, "similarity")))
        print_line("  cosine similarity to %s: %.4f", kept->embeddings.first_path,
                   number_field(document, "similarity"));
    json_decref(document);
    return done;
}

static exit_status run_all(engine *self, const input_list *list, const options *given,
                           history *kept) {
    if (given->similarity && list->count < 2)
        return FAIL(EXIT_BAD_USAGE, "--similarity needs two inputs or more");
    size_t failed = 0;
    for (size_t i = 0; i < list->count; i++) {
        failed += !run_and_print(self, &list->files[i], given, kept);
        if (!flush_output() || (given->similarity && !kept->embeddings.first))
            return EXIT_BAD_INPUT;
    }
    /* With rows missing, nobody could tell which row belongs to which input. */
    if (failed && list->count > 1)
        report_error("%zu of %zu inputs failed%s%s", failed, list->count,
                     given->output ? ", so nothing was written to " : "",
                     given->output ? given->output : "");
    if (failed)
        return EXIT_BAD_INPUT;
    if (!given->output)
        return EXIT_DONE;
    clean_up_on_interrupt(given->output);
    return stack_save(&kept->outputs, self->model, given->output);
}

static exit_status run(const options *given) {
    if (given->output)
        TRY(check_destination(given->output));
    engine self;
    input_list list = {0};
    history kept = {0};
    for (size_t i = 1; i < given->operands.count; i++)
        add_input(&list, given->operands.words[i]);
    exit_status status = engine_open(&self, given, list.count);
    if (status == EXIT_DONE)
        status = run_all(&self, &list, given, &kept);
    stack_free(&kept.outputs);
    kiln_tensor_release(kept.embeddings.first);
    free_inputs(&list);
    engine_close(&self);
    return status;
}

const command run_command = {
    .id = RUN,
    .name = "run",
    .synopsis = "SOURCE INPUT... [OPTIONS]",
    .summary = "run a model on images or arrays",
    .description = "Runs SOURCE on each INPUT: a JPEG or PNG image, a folder of them, a .npy\n"
                   "array, or a .npz file keyed by input name. Prints a classifier's likeliest\n"
                   "classes, and a summary of any other output. An input that fails is\n"
                   "reported, the rest still run, and the exit status is 1.",
    .examples = "netkiln run resnet18.onnx cat.jpg\n"
                "netkiln run resnet18.onnx photos/ --top 1 --json\n"
                "netkiln run face.ckpt anna1.jpg anna2.jpg --similarity\n"
                "netkiln run model.onnx inputs.npz -o outputs.npz",
    .fewest_operands = 2,
    .most_operands = SIZE_MAX,
    .run = run,
};
