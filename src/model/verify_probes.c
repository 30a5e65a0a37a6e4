/* Choosing the inputs of the check, and running the source on them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "graph/control.h"
#include "model/verify.h"
#include "vision/preprocess.h"

/* How long a loop may run on seeded inputs, which may well be ones on which it never ends. */
#define USUAL_PATIENCE 5.0

enum { VARIANTS = 2 };

/* The same inputs as one batch and row by row. Without a dynamic batch only the first row is used,
 * and it holds the whole inputs. */
typedef struct trial {
    kn_verifier *verifier;
    kn_runner runner;
    size_t count; /* of inputs */
    bool has_batch, has_others;
    int64_t sizes[KN_MAX_RANK]; /* of other dynamic dimensions, by axis */
    kiln_tensor **whole, **rows[KN_ROWS];
    double patience, slowest;
    size_t abandoned;
} trial;

static kiln_tensor **new_list(const trial *self) {
    return kn_arena_alloc(self->verifier->arena, self->count, sizeof(kiln_tensor *));
}

static bool is_batched(const kn_type *type) {
    return type->rank > 0 && type->dims[0] < 0;
}

static kiln_status seed_input(const trial *self, size_t index, bool splits, kiln_tensor **whole) {
    kn_type type = self->verifier->source->inputs.items[index]->type;
    for (int axis = 0; axis < type.rank; axis++)
        if (type.dims[axis] < 0)
            type.dims[axis] = splits && axis == 0 ? KN_ROWS : self->sizes[axis];
    return kiln_tensor_random(type.dtype, type.rank, type.dims, index + 1, whole);
}

/* The sample's first rows, repeated if it has too few. */
static kiln_status borrow_input(kiln_tensor *sample, bool splits, kiln_tensor **whole) {
    if (!splits) {
        *whole = kiln_tensor_retain(sample);
        return KILN_OK;
    }
    kn_type type = sample->type;
    KN_REQUIRE(type.dims[0] > 0, KILN_ERROR_ARGUMENT, "the sample has no rows");
    size_t rows = (size_t)type.dims[0], size = kn_type_bytes(&type) / rows;
    type.dims[0] = KN_ROWS;
    KN_TRY(kn_tensor_new(&type, whole));
    for (size_t row = 0; row < KN_ROWS; row++)
        memcpy((char *)(*whole)->data + row * size, (char *)sample->data + row % rows * size, size);
    return KILN_OK;
}

static kiln_status make_input(trial *self, size_t index) {
    const kn_verifier *verifier = self->verifier;
    bool splits = self->has_batch && is_batched(&verifier->source->inputs.items[index]->type);
    kiln_tensor **whole = &self->whole[index];
    KN_TRY(verifier->samples.count ? borrow_input(verifier->samples.items[0][index], splits, whole)
                                   : seed_input(self, index, splits, whole));
    KN_TRY(kn_tensor_give(verifier->arena, *whole));
    kn_type type = (*whole)->type;
    if (splits)
        type.dims[0] = 1;
    for (size_t row = 0; row < KN_ROWS; row++) {
        kiln_tensor **part = &self->rows[row][index];
        *part = *whole;
        if (splits) {
            KN_TRY(
                kn_tensor_from(&type, (char *)(*whole)->data + row * kn_type_bytes(&type), part));
            KN_TRY(kn_tensor_give(verifier->arena, *part));
        }
    }
    return KILN_OK;
}

static kiln_status make_inputs(trial *self) {
    self->whole = new_list(self);
    if (!self->whole)
        return KILN_ERROR_MEMORY;
    for (size_t row = 0; row < KN_ROWS; row++) {
        self->rows[row] = new_list(self);
        if (!self->rows[row])
            return KILN_ERROR_MEMORY;
    }
    for (size_t i = 0; i < self->count; i++)
        KN_TRY(make_input(self, i));
    return KILN_OK;
}

/* Dynamic first dimensions are the batch, unless one's name also stands on another axis. */
static kiln_status find_batch(trial *self) {
    const kn_graph *graph = self->verifier->source;
    bool *leads = kn_arena_alloc(self->verifier->arena, graph->symbols.names.count, sizeof *leads);
    if (!leads)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < self->count; i++) {
        const kn_type *type = &graph->inputs.items[i]->type;
        self->has_batch = self->has_batch || is_batched(type);
        if (is_batched(type) && type->dims[0] != KN_DIM_UNKNOWN)
            leads[kn_symbol_index(type->dims[0])] = true;
    }
    for (size_t i = 0; i < self->count; i++) {
        const kn_type *type = &graph->inputs.items[i]->type;
        for (int axis = 1; axis < type->rank; axis++) {
            self->has_others = self->has_others || type->dims[axis] < 0;
            if (type->dims[axis] < KN_DIM_UNKNOWN && leads[kn_symbol_index(type->dims[axis])])
                self->has_batch = false;
        }
    }
    return KILN_OK;
}

/* A run that is abandoned leaves the states alone, and is no failure. */
static kiln_status add_probe(trial *self, kiln_tensor **inputs, int64_t batch,
                             bool must_be_finite) {
    kn_verifier *verifier = self->verifier;
    kn_sample probe = {inputs, .batch = batch};
    double start = kn_clock_seconds();
    kiln_status status = kn_runner_run(&self->runner, self->patience, &probe);
    if (status == KILN_ERROR_CANCELLED) {
        self->abandoned++;
        return KILN_OK;
    }
    KN_TRY(status);
    self->slowest = fmax(self->slowest, kn_clock_seconds() - start);
    if (must_be_finite)
        KN_TRY(kn_require_finite(verifier->source, probe.outputs));
    return KN_PUSH(verifier->arena, &verifier->probes, probe);
}

static void use_size(trial *self, int64_t size) {
    for (int axis = 0; axis < KN_MAX_RANK; axis++)
        self->sizes[axis] = size;
}

static void use_picture_sizes(trial *self, const kn_preprocess *pictures) {
    use_size(self, pictures->width);
    self->sizes[pictures->is_channels_last ? 3 : 1] = pictures->channels;
    self->sizes[pictures->is_channels_last ? 1 : 2] = pictures->height;
}

/* Tries sizes for the dynamic dimensions until the source accepts one. */
static kiln_status probe_first_row(trial *self) {
    static const int64_t usual[] = KN_USUAL_SIZES;
    const kn_graph *graph = self->verifier->source;
    bool is_seeded = !self->verifier->samples.count, guesses = is_seeded && self->has_others;
    const char *text = kn_graph_metadata(graph, KN_PREPROCESS_KEY);
    kn_preprocess pictures;
    kiln_status status = text ? kn_preprocess_from_json(text, &pictures) : KILN_ERROR_FORMAT;
    if (status == KILN_ERROR_MEMORY)
        return status;
    for (int i = status == KILN_OK ? -1 : 0; i < (int)KN_COUNT_OF(usual); i++) {
        if (i < 0)
            use_picture_sizes(self, &pictures);
        else
            use_size(self, usual[i]);
        KN_TRY(make_inputs(self));
        status = add_probe(self, self->rows[0], self->has_batch, true);
        if (status != KILN_ERROR_TYPE || !guesses)
            break;
    }
    if (status == KILN_ERROR_TYPE && (self->has_others || self->has_batch))
        kn_error_append("; give the dynamic dimensions their sizes with --shape");
    else if (status != KILN_OK && status != KILN_ERROR_MEMORY && is_seeded)
        kn_error_append("; if seeded noise does not suit the model, give it inputs with --sample");
    KN_TRY(status);
    for (size_t i = 0; guesses && i < self->count; i++)
        KN_TRY(KN_NOTE(self->verifier->notes, "input '%s' was checked as %s",
                       graph->inputs.items[i]->name,
                       kn_type_text(&self->rows[0][i]->type, NULL).text));
    return KILN_OK;
}

/* A branch, a loop or a computed scale may look at the whole batch, and a recurrent layer's first
 * axis is time. */
static bool may_mix_rows(const kn_node *node) {
    switch (node->op->code) {
    case KN_OP_IF:
    case KN_OP_WHILE:
        return true;
    case KN_OP_QUANTIZE_LINEAR:
        return !kn_value_known(node->inputs[1]);
    case KN_OP_GRU:
    case KN_OP_LSTM:
    case KN_OP_RNN:
        return is_batched(&node->inputs[0]->type) && node->inputs[0]->type.dims[1] >= 0;
    default:
        return false;
    }
}

static kiln_status find_row_mixing(void *mixes, const kn_node *node) {
    *(bool *)mixes |= may_mix_rows(node);
    return KILN_OK;
}

static kiln_status probe_batch(trial *self) {
    kn_verifier *verifier = self->verifier;
    kiln_status status = add_probe(self, self->whole, KN_ROWS, true);
    if (status == KILN_ERROR_TYPE)
        kn_error_append("; " KN_FIXED_BATCH_ADVICE);
    KN_TRY_IN(status, "running the source at batch %d", KN_ROWS);
    bool mixes = verifier->source->states.count > 0;
    KN_TRY(kn_graph_visit(verifier->source, find_row_mixing, &mixes));
    if (mixes)
        return KN_NOTE(verifier->notes,
                       "control flow, recurrence, state or dynamic quantisation may mix the rows "
                       "of a batch, so they were not compared with rows run one at a time");
    memcpy(verifier->rows, self->rows, sizeof self->rows);
    return KILN_OK;
}

/* Seeded integers are 0 or 1. The variants change signs, conditions and trip counts. */
static double vary(kiln_dtype dtype, double value, int variant) {
    if (kn_dtype_is_float(dtype))
        return variant ? fabs(value) : -value;
    return variant || dtype == KILN_BOOL ? 1 - value : 2 + value;
}

/* The source may refuse a variant, whose integers can be out of range. */
static kiln_status probe_variant(trial *self, int variant) {
    kiln_tensor **inputs = new_list(self);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < self->count; i++) {
        const kiln_tensor *base = self->rows[0][i];
        kiln_dtype dtype = base->type.dtype;
        KN_TRY(kn_tensor_new(&base->type, &inputs[i]));
        KN_TRY(kn_tensor_give(self->verifier->arena, inputs[i]));
        for (size_t k = 0, count = kn_type_count(&base->type); k < count; k++)
            kn_store_real(dtype, inputs[i]->data, k,
                          vary(dtype, kn_load_real(dtype, base->data, k), variant));
    }
    kiln_status status = add_probe(self, inputs, self->has_batch, false);
    return status == KILN_ERROR_MEMORY ? status : KILN_OK;
}

static kiln_status probe_all(trial *self) {
    kn_verifier *verifier = self->verifier;
    const kn_graph *graph = verifier->source;
    KN_TRY(kn_runner_open(verifier, graph, &self->runner));
    KN_TRY(find_batch(self));
    KN_TRY_IN(probe_first_row(self), "running the source");
    if (self->has_batch && verifier->probes.count)
        KN_TRY(probe_batch(self));
    for (size_t i = !self->has_batch; i < verifier->samples.count; i++)
        KN_TRY_IN(add_probe(self, verifier->samples.items[i], 0, true), "running the sample");
    bool varies = graph->nesting && self->count && !verifier->samples.count;
    for (int variant = 0; varies && variant < VARIANTS; variant++)
        KN_TRY(probe_variant(self, variant));
    if (graph->states.count && verifier->probes.count == 1)
        KN_TRY_IN(add_probe(self, verifier->probes.items[0].inputs, self->has_batch, false),
                  "running the source a second time");
    if (self->abandoned)
        KN_TRY(KN_NOTE(verifier->notes,
                       "a loop had not ended after %g s on %zu set%s of seeded inputs, so the file "
                       "was not checked on %s; --sample gives the check real inputs",
                       self->patience, self->abandoned, kn_plural(self->abandoned),
                       self->abandoned == 1 ? "that" : "those"));
    return KILN_OK;
}

static double choose_patience(const kn_verifier *verifier) {
    const double day = 86400;
    const char *text = getenv("KILN_LOOP_SECONDS");
    double given = text ? strtod(text, NULL) : 0;
    return verifier->samples.count ? 0 : given > 0 ? fmin(given, day) : USUAL_PATIENCE;
}

kiln_status kn_verifier_probe(kn_verifier *verifier) {
    const double slack = 20; /* for a file that is slower than its source, on a busy machine */
    if (verifier->is_probed)
        return KILN_OK;
    verifier->is_probed = true;
    trial self = {verifier, .count = kn_graph_plain_inputs(verifier->source),
                  .patience = choose_patience(verifier)};
    kiln_status status = probe_all(&self);
    kiln_session_free(self.runner.session);
    verifier->patience = USUAL_PATIENCE + slack * self.slowest;
    return status;
}
