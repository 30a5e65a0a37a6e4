/* netkiln run */
#include "batch.h"
#include "csv.h"
#include "destination.h"
#include "interrupt.h"
#include "prefetch.h"
#include "results.h"
#include "similarity.h"
#include "stack.h"
#include "text.h"

/* What outlives the run of one input. */
typedef struct history {
    output_stack outputs;
    similarity embeddings;
    batch together;
    size_t failed;
    bool told_of_top, told_of_labels;
} history;

/* `row` is the input's place in the batch. */
static exit_status compute(engine *self, const input_file *file, const batch *together,
                           size_t row) {
    if (together->pictures[row] && together->outputs[0])
        return batch_select(together, row, self);
    if (together->pictures[row]) {
        engine_clear_inputs(self);
        self->inputs[0] = kiln_tensor_retain(together->pictures[row]);
    } else {
        TRY(load_input(self, file));
    }
    if (engine_run(self) != KILN_OK)
        return FAIL(EXIT_BAD_INPUT, "%s: %s", file->path, kiln_last_error());
    return EXIT_DONE;
}

/* Where the class count is dynamic, or the names came with the model, nothing has compared them. */
static exit_status check_labels(const engine *self, const options *given, const char *path,
                                bool *told) {
    size_t classes = self->output_count ? class_count(self->outputs[0]) : 0, names = 0;
    if (!classes || !kiln_model_label(self->model, 0) || labels_fit(self->model, classes))
        return EXIT_DONE;
    while (kiln_model_label(self->model, names))
        names++;
    if (given->labels)
        return FAIL(EXIT_BAD_INPUT, "%s: %s has %zu name%s, and the output has %zu classes", path,
                    given->labels, names, plural(names), classes);
    if (!*told)
        note("%s: ignored the model's %zu label%s, since the output has %zu classes", path, names,
             plural(names), classes);
    *told = true;
    return EXIT_DONE;
}

static exit_status run_one(engine *self, const input_file *file, size_t row, const options *given,
                           history *kept, json_t *document) {
    TRY(compute(self, file, &kept->together, row));
    if (given->output)
        TRY(stack_push(&kept->outputs, self, file->path));
    if (given->similarity)
        TRY(measure_similarity(&kept->embeddings, self, file->path, document));
    TRY(check_labels(self, given, file->path, &kept->told_of_labels));
    TRY(describe_results(self, given->top, document));
    if (given->top && json_is_null(json_object_get(document, "top")) && !kept->told_of_top) {
        note("%s: --top has no effect, since the first output does not hold class scores",
             file->path);
        kept->told_of_top = true;
    }
    return EXIT_DONE;
}

static bool run_and_print(engine *self, const input_file *file, size_t row, const options *given,
                          history *kept) {
    json_t *document = must(json_pack("{so s[] sn sn sn}", "input", text_json(file->path),
                                      "outputs", "top", "similarity", "error"));
    bool done = run_one(self, file, row, given, kept, document) == EXIT_DONE;
    if (!done)
        set_field(document, "error", text_json(last_error()));
    if (given->json)
        print_json(json_incref(document));
    else if (given->csv)
        done = print_csv(self, document) == EXIT_DONE && done;
    else if (done)
        print_results(document);
    if (!given->json && done && json_is_number(json_object_get(document, "similarity")))
        print_line("  cosine similarity to %s: %.4f", kept->embeddings.first_path,
                   number_field(document, "similarity"));
    json_decref(document);
    return done;
}

static exit_status run_batches(engine *self, const input_list *list, prefetcher *decoded,
                               const options *given, history *kept) {
    batch *together = &kept->together;
    double start_ms = now_ms();
    for (size_t i = 0; i < list->count; i++) {
        size_t row = i % together->size;
        if (row == 0) {
            batch_clear(together, self);
            for (size_t next = 0; next < together->size && i + next < list->count; next++)
                together->pictures[next] = prefetch_take(decoded);
            batch_run(together, self);
        }
        kept->failed += !run_and_print(self, &list->files[i], row, given, kept);
        if (!flush_output() || (given->similarity && !kept->embeddings.first))
            return EXIT_BAD_INPUT;
        draw_count(i + 1, list->count, now_ms() - start_ms);
    }
    return EXIT_DONE;
}

static exit_status run_all(engine *self, const input_list *list, const options *given,
                           history *kept) {
    if (given->similarity && list->count < 2)
        return FAIL(EXIT_BAD_USAGE, "--similarity needs two inputs or more");
    if (given->csv)
        print_csv_header();
    size_t size = choose_batch(self, list->count);
    int threads = list->count > 1 ? kiln_plan_threads(self->plan) : 0;
    batch_open(&kept->together, self, size);
    prefetcher *decoded = prefetch_start(self->model, list, threads, size + 2 * (size_t)threads);
    exit_status status = run_batches(self, list, decoded, given, kept);
    prefetch_stop(decoded);
    batch_close(&kept->together, self);
    TRY(status);
    json_t *plan;
    TRY(engine_describe(self, &plan));
    json_decref(plan);
    size_t failed = kept->failed;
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
    if (given->csv && (given->json || given->similarity))
        return FAIL(EXIT_BAD_USAGE, "--csv does not go with %s",
                    given->json ? "--json" : "--similarity");
    if (given->output && !has_extension(given->output, ".npz"))
        return FAIL(EXIT_BAD_USAGE, "run saves its outputs as .npz, so it cannot write %s",
                    given->output);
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
                "netkiln run other.onnx photos/ --mean 0.5 --std 0.5 --labels names.txt --csv\n"
                "netkiln run face.ckpt anna1.jpg anna2.jpg --similarity\n"
                "netkiln run model.onnx inputs.npz -o outputs.npz",
    .fewest_operands = 2,
    .most_operands = SIZE_MAX,
    .run = run,
};
