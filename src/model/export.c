/* Export as a transaction: write a temporary file, read it back, check it, and only then rename. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "formats/formats.h"
#include "graph/control.h"
#include "model/describe.h"
#include "model/export_check.h"
#include "model/open.h"
#include "model/ranges.h"
#include "model/unwrap.h"
#include "model/verify.h"
#include "passes/passes.h"
#include "tensor/compare.h"

typedef struct transaction {
    kn_arena arena;
    const kiln_model *model; /* it has notes and weights but no graph if they fit no network */
    kiln_export_options options;
    const kn_format *format;
    kn_writer writer;
    kn_write_options written;
    size_t node_count, tensor_count;
    kn_verifier verifier;
    kn_narrowing narrowing;
    kn_notes notes;
} transaction;

static double tolerance(const transaction *self) {
    return self->verifier.is_half ? KN_FLOAT16_TOLERANCE : KN_FLOAT32_TOLERANCE;
}

static double expect_tolerance(const transaction *self) {
    double given = self->options.expect_tolerance;
    return given == 0 ? tolerance(self) : given > 0 ? given : 0;
}

static kiln_status map_temporary(transaction *self, kn_file **file) {
    KN_TRY(kn_writer_map(&self->writer, file));
    return kn_arena_defer(&self->arena, kn_file_release, *file);
}

static kiln_status note_narrowing(transaction *self) {
    const size_t most_shown = 10;
    size_t kept = self->narrowing.kept.count;
    for (size_t i = 0; i < KN_MIN(kept, most_shown); i++) {
        const kn_kept_layer *layer = &self->narrowing.kept.items[i];
        KN_TRY(KN_NOTE(&self->notes, KN_NODE_FORMAT " stays in float32: %s", layer->node, layer->op,
                       layer->reason));
    }
    if (kept > most_shown)
        KN_TRY(KN_NOTE(&self->notes, "and so do %zu more, which --json lists", kept - most_shown));
    if (!self->narrowing.narrowed)
        return KN_NOTE(&self->notes, "no float32 layer could become float16");
    if (self->options.sample)
        return KILN_OK;
    return KN_NOTE(&self->notes,
                   "float16's ranges were measured on seeded noise near unit size; if "
                   "real inputs are larger, give some with --sample");
}

static kiln_status narrow(transaction *self, const kn_graph *wide, kn_graph **narrowed) {
    KN_REQUIRE(self->verifier.probes.count, KILN_ERROR_UNSUPPORTED,
               "--fp16 must measure the model, whose loop does not end on seeded inputs; give it "
               "real ones with --sample");
    self->narrowing.arena = &self->arena;
    KN_TRY_IN(kn_measure_ranges(&self->verifier, wide, &self->narrowing), "measuring ranges");
    return kn_narrow_to_float16(wide, &self->narrowing, narrowed);
}

/* Only ONNX is given calls, which it writes as local functions. */
static kiln_status prepare_graph(transaction *self, kn_graph **prepared) {
    kn_graph *simplified, *folded;
    if (self->options.fp16)
        KN_TRY(kn_verifier_probe(&self->verifier));
    kn_pass *fold = self->format == &kn_onnx_format ? kn_fold_keeping_calls : kn_fold_constants;
    KN_TRY(fold(self->model->graph, &simplified));
    kiln_status status = kn_fold_batch_norm(simplified, self->options.fp16 ? &folded : prepared);
    kn_graph_release(simplified);
    if (status != KILN_OK || !self->options.fp16)
        return status;
    status = narrow(self, folded, prepared);
    kn_graph_release(folded);
    return status;
}

static void count_contents(transaction *self, const kn_graph *graph) {
    self->node_count += graph->nodes.count;
    for (size_t i = 0; i < graph->values.count; i++)
        self->tensor_count += graph->values.items[i]->constant != NULL;
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int j = 0; j < kn_node_body_count(graph->nodes.items[i]); j++)
            count_contents(self, kn_node_body(graph->nodes.items[i], j));
}

/* The folded weights are freed again before the check needs memory of its own. */
static kiln_status write_graph(transaction *self) {
    kn_graph *graph;
    KN_TRY(prepare_graph(self, &graph));
    count_contents(self, graph);
    const char *split_above = getenv("KILN_SPLIT_BYTES");
    self->written.opset = self->options.opset;
    self->written.split_above = split_above ? strtoull(split_above, NULL, 10) : 0;
    kiln_status status = kn_write_graph(graph, &self->written, &self->writer);
    kn_graph_release(graph);
    return status == KILN_OK && self->options.fp16 ? note_narrowing(self) : status;
}

static kiln_status check_graph(transaction *self) {
    kn_file *file;
    kn_graph *written;
    KN_TRY(map_temporary(self, &file));
    KN_TRY(kn_read_graph(file, &written));
    KN_TRY(kn_arena_defer(&self->arena, kn_graph_release, written));
    kiln_status status = kn_verify(&self->verifier, written);
    if (status == KILN_ERROR_MISMATCH && self->options.fp16 && !self->options.sample)
        kn_error_append("; seeded noise can be harder on float16 than the real inputs of --sample");
    return status;
}

static kiln_status check_weights(transaction *self, const kiln_dict *weights) {
    kn_file *file;
    kiln_dict *written;
    KN_TRY(map_temporary(self, &file));
    KN_TRY(kn_read_weights(file, &written));
    KN_TRY(kn_arena_defer(&self->arena, kn_dict_cleanup, written));
    KN_REQUIRE(kiln_dict_count(written) == self->tensor_count, KILN_ERROR_MISMATCH,
               "%zu tensors read back, of %zu", kiln_dict_count(written), self->tensor_count);
    for (size_t i = 0; i < self->tensor_count; i++) {
        const char *name = kiln_dict_name(weights, i);
        const kiln_tensor *ours = kiln_dict_tensor(weights, i),
                          *read = kiln_dict_find(written, name);
        KN_REQUIRE(read && kn_type_equal(&read->type, &ours->type) &&
                       memcmp(read->data, ours->data, kn_type_bytes(&ours->type)) == 0,
                   KILN_ERROR_MISMATCH, "tensor '%s' does not read back as it was written", name);
        kn_tensor_evict(read);
        kn_tensor_evict(ours);
    }
    return KN_PUSH(&self->arena, &self->verifier.checks, (kn_check){"weights"});
}

static kiln_status write_and_check(transaction *self) {
    const kiln_dict *weights = NULL;
    if (self->format->write_graph) {
        KN_TRY(write_graph(self));
    } else {
        KN_TRY(kn_model_weights(self->model, &self->arena, &weights));
        self->tensor_count = kiln_dict_count(weights);
        KN_TRY(kn_write_weights(weights, &self->writer));
        KN_TRY(KN_NOTE(&self->notes, "the file holds %s alone: no graph, preprocessing or labels",
                       self->model->weights ? "the weights" : "the model's constants"));
    }
    KN_TRY(kn_sources_protect(&self->model->sources, &self->arena, &self->writer));
    if (!self->options.skip_verify)
        KN_TRY_IN(weights ? check_weights(self, weights) : check_graph(self),
                  "%s was not written, because its check failed", self->writer.path);
    return KILN_OK;
}

static const char *proof(const transaction *self) {
    if (self->options.skip_verify)
        return "Nothing: the file was not read back or run.";
    if (!self->format->write_graph)
        return "The file reads back as the model's weights, bit for bit.";
    if (!self->verifier.probes.count)
        return self->options.expect
                   ? "The file, read back and run by netkiln, reproduces the outputs that were "
                     "saved from the original framework."
                   : "Only that the file reads back, with the source's inputs and outputs: no run "
                     "of the source ended, so no values were compared.";
    if (self->options.expect)
        return "The file, read back and run by netkiln, agrees with netkiln's reading of the "
               "source, and reproduces the outputs that were saved from the original framework.";
    return "The file, read back and run by netkiln, agrees with netkiln's reading of the source. "
           "It was not compared with the original framework; --expect does that.";
}

static json_t *checks_json(const kn_verifier *verifier) {
    json_t *list = json_array();
    for (size_t i = 0; i < verifier->checks.count; i++) {
        const kn_check *check = &verifier->checks.items[i];
        json_t *item = json_pack("{s:s, s:o, s:o, s:f}", "against", check->against, "batch",
                                 check->batch ? json_integer(check->batch) : json_null(), "output",
                                 kn_json_text(check->output), "error", check->error);
        if (check->cosine != 0)
            kn_json_set(&item, "cosine", json_real(check->cosine));
        kn_json_append(&list, item);
    }
    return list;
}

static json_t *fp16_json(const transaction *self) {
    if (!self->options.fp16)
        return json_null();
    json_t *kept = json_array();
    for (size_t i = 0; i < self->narrowing.kept.count; i++) {
        const kn_kept_layer *layer = &self->narrowing.kept.items[i];
        kn_json_append(&kept, json_pack("{s:o, s:s, s:s}", "node", kn_json_text(layer->node), "op",
                                        layer->op, "reason", layer->reason));
    }
    return json_pack("{s:I, s:o}", "layers", (json_int_t)self->narrowing.narrowed, "kept_float32",
                     kept);
}

static void append_notes(json_t **list, const kn_notes *notes) {
    for (size_t i = 0; i < notes->lines.count; i++)
        kn_json_append(list, kn_json_text(notes->lines.items[i]));
}

static json_t *report_json(const transaction *self) {
    const kn_graph *graph = self->format->write_graph ? self->model->graph : NULL;
    bool verified =
        !self->options.skip_verify && (self->verifier.probes.count || self->verifier.checks.count);
    const kn_notes *opening = &self->model->notes;
    json_t *notes = kn_describe_strings(opening->lines.items, opening->lines.count);
    append_notes(&notes, &self->writer.notes);
    append_notes(&notes, &self->notes);
    uint64_t bytes = self->writer.size;
    json_t *side_files = json_array();
    for (const kn_writer *side = self->writer.next; side; side = side->next) {
        kn_json_append(&side_files, kn_json_text(side->path));
        bytes += side->size;
    }

    json_t *root = json_object();
    kn_json_set(&root, "path", kn_json_text(self->writer.path));
    kn_json_set(&root, "format", json_string(self->format->name));
    kn_json_set(&root, "bytes", json_integer((json_int_t)bytes));
    kn_json_set(&root, "side_files", side_files);
    kn_json_set(&root, "opset",
                self->written.opset ? json_integer(self->written.opset) : json_null());
    kn_json_set(&root, "inputs", kn_describe_inputs(graph));
    kn_json_set(&root, "outputs", kn_describe_outputs(graph));
    kn_json_set(&root, "states", kn_describe_states(graph));
    kn_json_set(&root, "fp16", fp16_json(self));
    kn_json_set(&root, "node_count", json_integer((json_int_t)self->node_count));
    kn_json_set(&root, "tensor_count", json_integer((json_int_t)self->tensor_count));
    kn_json_set(&root, "seeded",
                json_boolean(self->model->graph && kn_model_is_seeded(self->model)));
    kn_json_set(&root, "verified", json_boolean(verified));
    kn_json_set(&root, "tolerance",
                verified ? json_real(graph ? tolerance(self) : 0) : json_null());
    kn_json_set(&root, "expect_tolerance",
                self->options.expect ? json_real(expect_tolerance(self)) : json_null());
    kn_json_set(&root, "checks", checks_json(&self->verifier));
    kn_json_set(&root, "proves", json_string(proof(self)));
    kn_json_set(&root, "notes", notes);
    return root;
}

static kiln_status prepare_verifier(transaction *self) {
    const kiln_export_options *options = &self->options;
    const kn_graph *source = self->model->graph;
    kn_verifier *verifier = &self->verifier;
    *verifier = (kn_verifier){&self->arena, source, options->threads, &self->notes};
    verifier->is_half = options->fp16 || (source && kn_graph_has_float16(source));
    verifier->expect_tolerance = expect_tolerance(self);
    if (options->expect)
        KN_TRY(kn_verifier_expect(verifier, options->expect));
    return options->sample ? kn_verifier_sample(verifier, options->sample) : KILN_OK;
}

static kiln_status transact(transaction *self, const char *path, char **report) {
    KN_TRY(kn_export_format(path, &self->options, &self->format));
    KN_TRY(prepare_verifier(self));
    KN_TRY(kn_writer_open(&self->writer, path));
    KN_TRY(write_and_check(self));
    /* The report comes first, so that nothing can fail once the file is in place. */
    if (report)
        KN_TRY(kn_json_finish(report_json(self), report));
    return kn_writer_commit(&self->writer);
}

kiln_status kiln_model_export(const kiln_model *model, const char *path,
                              const kiln_export_options *options, char **report) {
    if (report)
        *report = NULL;
    KN_REQUIRE_ARGUMENT(model);
    KN_REQUIRE_ARGUMENT(path);
    transaction self = {.model = model};
    KN_TRY(kn_options_read(&self.options, sizeof self.options, options));
    kiln_status status = transact(&self, path, report);
    kn_writer_close(&self.writer);
    kn_arena_free(&self.notes.arena);
    kn_arena_free(&self.arena);
    if (status != KILN_OK && report) {
        kiln_string_free(*report);
        *report = NULL;
    }
    return status;
}

/* A network that the user or a config asked for has to fit. */
static bool is_convertible(const kn_opening *opening, kiln_status status) {
    const kiln_open_options *options = &opening->options;
    return (status == KILN_ERROR_UNSUPPORTED ||
            (status == KILN_ERROR_WEIGHTS && !opening->config.root)) &&
           kiln_dict_count(opening->weights) && !opening->model->graph && !options->arch &&
           !(options->settings && options->settings[0]);
}

static kiln_status open_weights(kn_opening *opening, const char *source,
                                const kiln_open_options *options, const kn_format *target) {
    kiln_status status = kn_open(opening, source, options);
    if (status == KILN_OK && opening->match.design.family)
        return kn_note_reopening(opening, target);
    if (status == KILN_OK || !is_convertible(opening, status))
        return status;
    kiln_model *model = opening->model;
    if (opening->config.root)
        KN_TRY(KN_NOTE(&model->notes,
                       "keep config.json beside the new file, which alone may pass for another "
                       "network: %s",
                       kiln_last_error()));
    KN_TRY(KN_NOTE(&model->notes, "the weights fit no network in the zoo, so nothing shows that "
                                  "they are complete; their types and layout stay as stored"));
    return kn_unwrap_known_prefixes(opening->weights, &model->notes, &model->weights);
}

kiln_status kiln_export_weights(const char *source, const kiln_open_options *open_options,
                                const char *path, const kiln_export_options *options,
                                char **report) {
    if (report)
        *report = NULL;
    KN_REQUIRE_ARGUMENT(source);
    KN_REQUIRE_ARGUMENT(path);
    const kn_format *format;
    KN_TRY(kn_format_for_path(path, &format));
    KN_REQUIRE(!format->write_graph, KILN_ERROR_ARGUMENT,
               "%s would be %s, not weights alone; kiln_model_export writes those", path,
               format->description);
    kn_opening opening = {.wants_tensors = true};
    kiln_status status = open_weights(&opening, source, open_options, format);
    if (status == KILN_OK)
        status = kiln_model_export(opening.model, path, options, report);
    kn_opening_close(&opening);
    return status;
}
