#include "model/verify.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "nn/device.h"
#include "tensor/compare.h"
#include "vision/preprocess.h"

/* The second batch size. */
#define ROWS 3

#define FIXED_BATCH_ADVICE                                                                         \
    "the model does not work for every batch size; give it one with --batch, such as --batch 1"

/* The same seeded inputs as one batch and row by row. Without a dynamic batch only the first row is
 * used, and it holds the whole inputs. */
typedef struct trial {
    kn_verifier *verifier;
    bool has_batch, has_others;
    int64_t sizes[2]; /* of other dynamic dimensions: on axis 2, and on any other */
    kiln_tensor **whole, **rows[ROWS];
} trial;

static kiln_tensor **new_list(kn_arena *arena, size_t count) {
    return kn_arena_alloc(arena, count, sizeof(kiln_tensor *));
}

static bool is_batched(const kn_type *type) {
    return type->rank > 0 && type->dims[0] < 0;
}

static kiln_status seed_input(trial *self, size_t index) {
    kn_arena *arena = self->verifier->arena;
    const kn_type *declared = &self->verifier->source->inputs.items[index]->type;
    bool splits = self->has_batch && is_batched(declared);
    kn_type type = *declared;
    for (int axis = 0; axis < type.rank; axis++)
        if (type.dims[axis] < 0)
            type.dims[axis] = splits && axis == 0 ? ROWS : self->sizes[axis != 2];
    kiln_tensor **whole = &self->whole[index];
    KN_TRY(kiln_tensor_random(type.dtype, type.rank, type.dims, index + 1, whole));
    KN_TRY(kn_tensor_give(arena, *whole));
    if (splits)
        type.dims[0] = 1;
    for (size_t row = 0; row < ROWS; row++) {
        kiln_tensor **part = &self->rows[row][index];
        *part = *whole;
        if (splits) {
            KN_TRY(
                kn_tensor_from(&type, (char *)(*whole)->data + row * kn_type_bytes(&type), part));
            KN_TRY(kn_tensor_give(arena, *part));
        }
    }
    return KILN_OK;
}

static kiln_status seed_inputs(trial *self) {
    size_t count = self->verifier->source->inputs.count;
    self->whole = new_list(self->verifier->arena, count);
    if (!self->whole)
        return KILN_ERROR_MEMORY;
    for (size_t row = 0; row < ROWS; row++) {
        self->rows[row] = new_list(self->verifier->arena, count);
        if (!self->rows[row])
            return KILN_ERROR_MEMORY;
    }
    for (size_t i = 0; i < count; i++)
        KN_TRY(seed_input(self, i));
    return KILN_OK;
}

/* Dynamic first dimensions are the batch, unless one's name also stands on another axis. */
static kiln_status find_batch(trial *self) {
    const kn_graph *graph = self->verifier->source;
    bool *leads = kn_arena_alloc(self->verifier->arena, graph->symbols.names.count, sizeof *leads);
    if (!leads)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kn_type *type = &graph->inputs.items[i]->type;
        self->has_batch = self->has_batch || is_batched(type);
        if (is_batched(type) && type->dims[0] != KN_DIM_UNKNOWN)
            leads[kn_symbol_index(type->dims[0])] = true;
    }
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kn_type *type = &graph->inputs.items[i]->type;
        for (int axis = 1; axis < type->rank; axis++) {
            self->has_others = self->has_others || type->dims[axis] < 0;
            if (type->dims[axis] < KN_DIM_UNKNOWN && leads[kn_symbol_index(type->dims[axis])])
                self->has_batch = false;
        }
    }
    return KILN_OK;
}

static kiln_status open_session(const kn_graph *graph, int threads, kiln_session **session) {
    kiln_plan_options options;
    const kn_backend *backend;
    KN_TRY(kn_device_select(
        KILN_OPTIONS(kiln_plan_options, .mode = KILN_MODE_EXACT, .threads = threads), &options,
        &backend));
    kiln_plan *plan;
    KN_TRY(kn_plan_create(graph, backend, &options, &plan));
    kiln_status status = kiln_session_create(plan, session);
    kiln_plan_release(plan);
    return status;
}

static kiln_status run(const kn_verifier *verifier, kiln_session *session,
                       kiln_tensor *const *inputs, kiln_tensor ***outputs) {
    const kn_graph *graph = verifier->source;
    *outputs = new_list(verifier->arena, graph->outputs.count);
    if (!*outputs)
        return KILN_ERROR_MEMORY;
    KN_TRY(kiln_session_run(session, inputs, graph->inputs.count));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        (*outputs)[i] = kiln_tensor_retain(kiln_session_output(session, i));
        KN_TRY(kn_tensor_give(verifier->arena, (*outputs)[i]));
    }
    return KILN_OK;
}

kiln_status kn_verifier_run(const kn_verifier *verifier, kiln_tensor *const *inputs,
                            kiln_tensor ***outputs) {
    kiln_session *session;
    KN_TRY(open_session(verifier->source, verifier->threads, &session));
    kiln_status status = run(verifier, session, inputs, outputs);
    kiln_session_free(session);
    return status;
}

static kiln_status require_finite(const kn_graph *graph, kiln_tensor *const *outputs) {
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const kiln_tensor *output = outputs[i];
        for (size_t k = 0, count = kn_type_count(&output->type); k < count; k++)
            KN_REQUIRE(isfinite(kn_load_real(output->type.dtype, output->data, k)),
                       KILN_ERROR_WEIGHTS,
                       "output '%s' holds NaN or infinity, so nothing can be checked; the weights "
                       "may be damaged (--no-verify writes the file all the same)",
                       graph->outputs.items[i].name);
    }
    return KILN_OK;
}

/* Tries sizes for the dynamic dimensions until the source accepts one, and runs the first row. */
static kiln_status run_first_row(trial *self, kiln_session *session, kiln_tensor ***outputs) {
    static const int64_t usual[] = KN_USUAL_SIZES;
    KN_TRY(find_batch(self));
    const char *text = kn_graph_metadata(self->verifier->source, KN_PREPROCESS_KEY);
    kn_preprocess pictures;
    kiln_status status = text ? kn_preprocess_from_json(text, &pictures) : KILN_ERROR_FORMAT;
    if (status == KILN_ERROR_MEMORY)
        return status;
    for (int i = status == KILN_OK ? -1 : 0; i < (int)KN_COUNT_OF(usual); i++) {
        self->sizes[0] = i < 0 ? pictures.height : usual[i];
        self->sizes[1] = i < 0 ? pictures.width : usual[i];
        KN_TRY(seed_inputs(self));
        status = run(self->verifier, session, self->rows[0], outputs);
        if (status != KILN_ERROR_TYPE || !self->has_others)
            break;
    }
    if (status == KILN_ERROR_TYPE && (self->has_others || self->has_batch))
        kn_error_append("; give the dynamic dimensions their sizes with --shape");
    KN_TRY(status);
    const kn_graph *graph = self->verifier->source;
    for (size_t i = 0; self->has_others && i < graph->inputs.count; i++)
        KN_TRY(KN_NOTE(self->verifier->notes, "input '%s' was checked as %s",
                       graph->inputs.items[i]->name,
                       kn_type_text(&self->rows[0][i]->type, NULL).text));
    return require_finite(graph, *outputs);
}

static kiln_status run_source(trial *self, kiln_session *session, kiln_tensor ***first,
                              kiln_tensor ***whole) {
    KN_TRY_IN(run_first_row(self, session, first), "running the source");
    if (!self->has_batch)
        return KILN_OK;
    kiln_status status = run(self->verifier, session, self->whole, whole);
    if (status == KILN_ERROR_TYPE)
        kn_error_append("; " FIXED_BATCH_ADVICE);
    KN_TRY_IN(status, "running the source at batch %d", ROWS);
    KN_TRY_IN(require_finite(self->verifier->source, *whole), "running the source");
    return KILN_OK;
}

/* `other` completes "differs from". */
static kiln_status judge(kn_verifier *verifier, kn_check check, const char *other,
                         const kiln_tensor *actual, const kiln_tensor *expected) {
    KN_REQUIRE(kn_type_equal(&actual->type, &expected->type), KILN_ERROR_MISMATCH,
               "output '%s' is %s, and differs from %s, which is %s", check.output,
               kn_type_text(&actual->type, NULL).text, other,
               kn_type_text(&expected->type, NULL).text);
    check.error = kn_tensor_error(actual, expected);
    double limit =
        strcmp(check.against, "expect") == 0 ? verifier->expect_tolerance : KN_FLOAT32_TOLERANCE;
    KN_REQUIRE(check.error <= limit, KILN_ERROR_MISMATCH,
               "output '%s' differs from %s: the error is %.3g, and the limit %g", check.output,
               other, check.error, limit);
    return KN_PUSH(verifier->arena, &verifier->checks, check);
}

static kiln_status compare(kn_verifier *verifier, const char *against, int64_t batch,
                           const char *other, kiln_tensor *const *actual,
                           kiln_tensor *const *expected) {
    for (size_t i = 0; i < verifier->source->outputs.count; i++) {
        kn_check check = {against, verifier->source->outputs.items[i].name, batch};
        KN_TRY(judge(verifier, check, other, actual[i], expected[i]));
    }
    return KILN_OK;
}

/* The axis of an output that grew with the batch, or -1. Past the first it must have grown from 1:
 * [1,K] that becomes [1,3K] is a reshape with the batch baked in. */
static int batch_axis(const kn_type *row, const kn_type *whole) {
    for (int axis = 0; axis < row->rank; axis++) {
        kn_type joined = *row;
        joined.dims[axis] *= ROWS;
        if (kn_type_equal(&joined, whole) && (axis == 0 || row->dims[axis] == 1))
            return axis;
    }
    return -1;
}

static kiln_status compare_rows(kn_verifier *verifier, size_t output, kiln_tensor *const *rows,
                                const kiln_tensor *whole) {
    static const char other[] = "the same rows run one at a time";
    kn_check check = {"rows", verifier->source->outputs.items[output].name, ROWS};
    int axis = batch_axis(&rows[0]->type, &whole->type);
    if (axis < 0) { /* then it must not depend on the rows at all */
        const kiln_tensor *farthest = rows[0];
        for (size_t row = 1; row < ROWS; row++)
            if (kn_tensor_error(whole, rows[row]) > kn_tensor_error(whole, farthest))
                farthest = rows[row];
        return judge(verifier, check, "the output for a single row", whole, farthest);
    }
    kiln_tensor *joined;
    KN_TRY(kn_op_evaluate(&kn_op_concat, &(kn_attrs){.axis = axis}, rows, ROWS, &joined));
    KN_TRY(kn_tensor_give(verifier->arena, joined));
    return judge(verifier, check, other, whole, joined);
}

static kiln_status check_batch(trial *self, kiln_session *session, kiln_tensor **first,
                               kiln_tensor *const *source_whole) {
    kn_verifier *verifier = self->verifier;
    kiln_tensor **outputs[ROWS] = {first}, **whole;
    for (size_t row = 1; row < ROWS; row++)
        KN_TRY(run(verifier, session, self->rows[row], &outputs[row]));
    KN_TRY(run(verifier, session, self->whole, &whole));
    KN_TRY(compare(verifier, "source", ROWS, "the source's", whole, source_whole));
    for (size_t i = 0; i < verifier->source->outputs.count; i++) {
        kiln_tensor *rows[ROWS];
        for (size_t row = 0; row < ROWS; row++)
            rows[row] = outputs[row][i];
        kiln_status status = compare_rows(verifier, i, rows, whole[i]);
        if (status == KILN_ERROR_MISMATCH)
            kn_error_append("; " FIXED_BATCH_ADVICE);
        KN_TRY_IN(status, "at batch %d", ROWS);
    }
    return KILN_OK;
}

static kiln_status run_written(trial *self, kiln_session *session, kiln_tensor *const *source_first,
                               kiln_tensor *const *source_whole) {
    kn_verifier *verifier = self->verifier;
    kiln_tensor **outputs;
    KN_TRY(run(verifier, session, self->rows[0], &outputs));
    KN_TRY(compare(verifier, "source", self->has_batch, "the source's", outputs, source_first));
    if (self->has_batch)
        KN_TRY(check_batch(self, session, outputs, source_whole));
    if (!verifier->expected.inputs)
        return KILN_OK;
    KN_TRY(run(verifier, session, verifier->expected.inputs, &outputs));
    KN_TRY_IN(require_finite(verifier->source, outputs), "on the expected inputs");
    return compare(verifier, "expect", 0, "the expected one", outputs, verifier->expected.outputs);
}

static bool is_same_input(const kn_value *a, const kn_value *b) {
    bool is_same = strcmp(a->name, b->name) == 0 && a->type.rank == b->type.rank;
    for (int axis = 0; is_same && axis < a->type.rank; axis++)
        is_same = KN_MAX(a->type.dims[axis], -1) == KN_MAX(b->type.dims[axis], -1);
    return is_same;
}

static kiln_status compare_ports(const kn_graph *source, const kn_graph *written) {
    bool is_same = source->inputs.count == written->inputs.count &&
                   source->outputs.count == written->outputs.count;
    for (size_t i = 0; is_same && i < source->inputs.count; i++)
        is_same = is_same_input(source->inputs.items[i], written->inputs.items[i]);
    for (size_t i = 0; is_same && i < source->outputs.count; i++)
        is_same = strcmp(source->outputs.items[i].name, written->outputs.items[i].name) == 0;
    KN_REQUIRE(is_same, KILN_ERROR_MISMATCH,
               "the file's inputs or outputs differ from the source's in name or shape");
    return KILN_OK;
}

kiln_status kn_verify(kn_verifier *verifier, const kn_graph *written) {
    KN_TRY(compare_ports(verifier->source, written));
    trial self = {verifier};
    kiln_tensor **first = NULL, **whole = NULL;
    kiln_session *session;
    KN_TRY(open_session(verifier->source, verifier->threads, &session));
    kiln_status status = run_source(&self, session, &first, &whole);
    kiln_session_free(session);
    KN_TRY(status);

    KN_TRY(open_session(written, verifier->threads, &session));
    status = run_written(&self, session, first, whole);
    kiln_session_free(session);
    return status;
}
