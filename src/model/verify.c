#include "model/verify.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "tensor/compare.h"

/* Over the finite elements, of tensors of one type. Two of all zeros are alike. */
static double cosine(const kiln_tensor *a, const kiln_tensor *b) {
    double ab = 0, aa = 0, bb = 0;
    for (size_t i = 0, count = kn_type_count(&a->type); i < count; i++) {
        double x = kn_load_real(a->type.dtype, a->data, i);
        double y = kn_load_real(b->type.dtype, b->data, i);
        if (isfinite(x) && isfinite(y)) {
            ab += x * y;
            aa += x * x;
            bb += y * y;
        }
    }
    return aa > 0 && bb > 0 ? fmin(ab / (sqrt(aa) * sqrt(bb)), 1) : aa == bb;
}

/* `other` completes "differs from". */
static kiln_status judge(kn_verifier *verifier, kn_check check, const char *other,
                         const kiln_tensor *actual, const kiln_tensor *expected) {
    const char *kind = strcmp(check.against, "state") == 0 ? "parameter" : "output";
    bool is_expected = strcmp(check.against, "expect") == 0;
    KN_REQUIRE(kn_type_equal(&actual->type, &expected->type), KILN_ERROR_MISMATCH,
               "%s '%s' is %s, and differs from %s, which is %s", kind, check.output,
               kn_type_text(&actual->type, NULL).text, other,
               kn_type_text(&expected->type, NULL).text);
    check.error = kn_tensor_error(actual, expected);
    double limit = verifier->is_half ? KN_FLOAT16_TOLERANCE : KN_FLOAT32_TOLERANCE;
    limit = is_expected ? verifier->expect_tolerance : limit;
    KN_REQUIRE(check.error <= limit, KILN_ERROR_MISMATCH,
               "%s '%s' differs from %s: the error is %.3g, and the limit %g", kind, check.output,
               other, check.error, limit);
    if (verifier->is_half && kn_dtype_is_float(actual->type.dtype)) {
        check.cosine = cosine(actual, expected);
        KN_REQUIRE(check.cosine >= KN_FLOAT16_COSINE || limit > KN_FLOAT16_TOLERANCE,
                   KILN_ERROR_MISMATCH,
                   "%s '%s' differs from %s: the cosine is %.5f, and must be at least %g", kind,
                   check.output, other, check.cosine, KN_FLOAT16_COSINE);
    }
    return KN_PUSH(verifier->arena, &verifier->checks, check);
}

static kiln_status compare(kn_verifier *verifier, const char *against, const char *other,
                           const kn_sample *actual, const kn_sample *expected) {
    for (size_t i = 0; i < kn_graph_plain_outputs(verifier->source); i++) {
        kn_check check = {against, verifier->source->outputs.items[i].name, expected->batch};
        KN_TRY(judge(verifier, check, other, actual->outputs[i], expected->outputs[i]));
    }
    for (size_t i = 0; i < kiln_dict_count(expected->states); i++) {
        kn_check check = {"state", kiln_dict_name(expected->states, i), expected->batch};
        /* A format may not tell a parameter that is never assigned from a constant. */
        const kiln_tensor *found = kiln_dict_find(actual->states, check.output);
        KN_TRY(judge(verifier, check, other, found ? found : verifier->source->states.items[i],
                     kiln_dict_tensor(expected->states, i)));
    }
    return KILN_OK;
}

/* The axis of an output that grew with the batch, or -1. Past the first it must have grown from 1:
 * [1,K] that becomes [1,3K] is a reshape with the batch baked in. */
static int batch_axis(const kn_type *row, const kn_type *whole) {
    for (int axis = 0; axis < row->rank; axis++) {
        kn_type joined = *row;
        joined.dims[axis] *= KN_ROWS;
        if (kn_type_equal(&joined, whole) && (axis == 0 || row->dims[axis] == 1))
            return axis;
    }
    return -1;
}

static kiln_status compare_rows(kn_verifier *verifier, size_t output, kiln_tensor *const *rows,
                                const kiln_tensor *whole) {
    static const char other[] = "the same rows run one at a time";
    kn_check check = {"rows", verifier->source->outputs.items[output].name, KN_ROWS};
    int axis = batch_axis(&rows[0]->type, &whole->type);
    if (axis < 0) { /* then it must not depend on the rows at all */
        const kiln_tensor *farthest = rows[0];
        for (size_t row = 1; row < KN_ROWS; row++)
            if (kn_tensor_error(whole, rows[row]) > kn_tensor_error(whole, farthest))
                farthest = rows[row];
        return judge(verifier, check, "the output for a single row", whole, farthest);
    }
    kiln_tensor *joined;
    KN_TRY(kn_op_evaluate(&kn_op_concat, &(kn_attrs){.axis = axis}, rows, KN_ROWS, &joined));
    KN_TRY(kn_tensor_give(verifier->arena, joined));
    return judge(verifier, check, other, whole, joined);
}

static kiln_status check_rows(kn_verifier *verifier, const kn_runner *runner,
                              const kn_sample *first, const kn_sample *whole) {
    kn_sample runs[KN_ROWS] = {*first};
    for (size_t row = 1; row < KN_ROWS; row++) {
        runs[row].inputs = verifier->rows[row];
        KN_TRY(kn_runner_run(runner, 0, &runs[row]));
    }
    for (size_t i = 0; i < kn_graph_plain_outputs(verifier->source); i++) {
        kiln_tensor *rows[KN_ROWS];
        for (size_t row = 0; row < KN_ROWS; row++)
            rows[row] = runs[row].outputs[i];
        kiln_status status = compare_rows(verifier, i, rows, whole->outputs[i]);
        if (status == KILN_ERROR_MISMATCH)
            kn_error_append("; " KN_FIXED_BATCH_ADVICE);
        KN_TRY_IN(status, "at batch %d", KN_ROWS);
    }
    return KILN_OK;
}

static kiln_status check_expected(kn_verifier *verifier, const kn_runner *runner) {
    kn_sample run = {verifier->expected.inputs};
    KN_TRY(kiln_session_set_state(runner->session, NULL));
    KN_TRY(kn_runner_run(runner, 0, &run));
    KN_TRY_IN(kn_require_finite(verifier->source, run.outputs), "on the expected inputs");
    return compare(verifier, "expect", "the expected one", &run, &verifier->expected);
}

static kiln_status run_written(kn_verifier *verifier, const kn_runner *runner) {
    kn_sample previous = {0};
    for (size_t i = 0; i < verifier->probes.count; i++) {
        const kn_sample *probe = &verifier->probes.items[i];
        kn_sample run = {probe->inputs};
        kiln_status status = kn_runner_run(runner, verifier->patience, &run);
        KN_REQUIRE(status != KILN_ERROR_CANCELLED, KILN_ERROR_MISMATCH,
                   "a loop had not ended after %.0f s, and the source's did", verifier->patience);
        KN_TRY(status);
        KN_TRY(compare(verifier, "source", "the source's", &run, probe));
        if (i == 1 && verifier->rows[0])
            KN_TRY(check_rows(verifier, runner, &previous, &run));
        previous = run;
    }
    return verifier->expected.inputs ? check_expected(verifier, runner) : KILN_OK;
}

static bool is_same_input(const kn_value *a, const kn_value *b) {
    bool is_same = strcmp(a->name, b->name) == 0 && a->type.rank == b->type.rank;
    for (int axis = 0; is_same && axis < a->type.rank; axis++)
        is_same = KN_MAX(a->type.dims[axis], -1) == KN_MAX(b->type.dims[axis], -1);
    return is_same;
}

static kiln_status compare_ports(const kn_graph *source, const kn_graph *written) {
    size_t inputs = kn_graph_plain_inputs(source), outputs = kn_graph_plain_outputs(source);
    bool is_same =
        inputs == kn_graph_plain_inputs(written) && outputs == kn_graph_plain_outputs(written);
    for (size_t i = 0; is_same && i < inputs; i++)
        is_same = is_same_input(source->inputs.items[i], written->inputs.items[i]);
    for (size_t i = 0; is_same && i < outputs; i++)
        is_same = strcmp(source->outputs.items[i].name, written->outputs.items[i].name) == 0;
    KN_REQUIRE(is_same, KILN_ERROR_MISMATCH,
               "the file's inputs or outputs differ from the source's in name or shape");
    return KILN_OK;
}

kiln_status kn_verify(kn_verifier *verifier, const kn_graph *written) {
    KN_TRY(compare_ports(verifier->source, written));
    KN_TRY(kn_verifier_probe(verifier));
    kn_runner runner;
    kiln_status status = kn_runner_open(verifier, written, &runner);
    if (status == KILN_OK)
        status = run_written(verifier, &runner);
    kiln_session_free(runner.session);
    return status;
}
