/* The judge of ONNX's node tests. Alone, it tests its own strictness. With `--cases` it serves
 * tests/python/node_cases.py, in one process that a sanitizer can watch: each line of its input is
 * "MODEL<tab>DATA FOLDER", with "<tab>OPSET<tab>TARGET" to judge an export in the model's place,
 * and each line of its output is "pass", "refused<tab>WHY" or "wrong<tab>WHY". */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/onnx/model.h"
#include "support.h"

/* Those of ONNX's own runner. */
#define RELATIVE 1e-3
#define ABSOLUTE 1e-7

enum { MOST_PORTS = 32, PATH_SIZE = 4096 };

/* No status of the library's stands for a wrong answer, and no case may make it give this one. */
#define WRONG KILN_ERROR_ARGUMENT

static bool is_close(double actual, double expected) {
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <= ABSOLUTE + RELATIVE * fabs(expected);
}

static kiln_status compare(const kiln_tensor *actual, const kiln_tensor *expected) {
    KN_REQUIRE(kn_type_equal(&actual->type, &expected->type), WRONG, "it is %s, not %s",
               kn_type_text(&actual->type, NULL).text, kn_type_text(&expected->type, NULL).text);
    kiln_dtype dtype = actual->type.dtype;
    for (size_t i = 0, count = kn_type_count(&actual->type); i < count; i++) {
        double a = kn_load_real(dtype, actual->data, i), b = kn_load_real(dtype, expected->data, i);
        bool agrees = kn_dtype_is_float(dtype) ? is_close(a, b)
                                               : kn_load_int(dtype, actual->data, i) ==
                                                     kn_load_int(dtype, expected->data, i);
        KN_REQUIRE(agrees, WRONG, "element %zu is %.9g, not %.9g", i, a, b);
    }
    return KILN_OK;
}

/* What the type rules promised before the run. */
static kiln_status check_port(const kiln_port *port, const kn_type *type) {
    bool holds = port->dtype == type->dtype && port->rank == type->rank;
    for (int axis = 0; holds && axis < type->rank; axis++)
        holds = port->dims[axis] < 0 || port->dims[axis] == type->dims[axis];
    KN_REQUIRE(holds, WRONG, "its inferred type does not fit %s", kn_type_text(type, NULL).text);
    return KILN_OK;
}

typedef struct trial {
    kn_arena arena;
    kiln_model *model;
    size_t input_count, output_count;
    kiln_tensor *inputs[MOST_PORTS], *outputs[MOST_PORTS];
} trial;

static kiln_status load(trial *self, const char *folder, const char *kind, size_t index,
                        kiln_tensor **tensor) {
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "%s/%s_%zu.pb", folder, kind, index);
    kn_file *file;
    kn_onnx_tensor parsed;
    kiln_tensor *mapped;
    KN_TRY(kn_file_map(path, &file));
    KN_TRY(kn_arena_defer(&self->arena, kn_file_release, file));
    KN_TRY(kn_onnx_parse_tensor((kn_bytes){file->data, file->size}, &self->arena, &parsed));
    KN_TRY(kn_onnx_load_tensor(file, &parsed, &mapped));
    KN_TRY(kn_tensor_give(&self->arena, mapped));
    KN_TRY(kn_tensor_from(&mapped->type, mapped->data, tensor));
    return kn_tensor_give(&self->arena, *tensor);
}

static kiln_status check_outputs(const trial *self, const kiln_session *session) {
    for (size_t i = 0; i < self->output_count; i++) {
        KN_TRY_IN(compare(kiln_session_output(session, i), self->outputs[i]), "output %zu", i);
        KN_TRY_IN(check_port(kiln_model_output(self->model, i), &self->outputs[i]->type),
                  "output %zu", i);
    }
    return KILN_OK;
}

static kiln_status run(const trial *self, kiln_mode mode) {
    kiln_plan *plan = NULL;
    kiln_session *session = NULL;
    kiln_plan_options options = {sizeof options, .mode = mode, .threads = 1};
    kiln_status status = kiln_plan_create(self->model, &options, &plan);
    if (status == KILN_OK)
        status = kiln_session_create(plan, &session);
    if (status == KILN_OK)
        status = kiln_session_run(session, self->inputs, self->input_count);
    if (status == KILN_OK)
        status = check_outputs(self, session);
    kiln_session_free(session);
    kiln_plan_release(plan);
    return status;
}

static kiln_status reopen_exported(trial *self, const char *opset, const char *target) {
    kiln_export_options options = {sizeof options, .opset = (int)strtol(opset, NULL, 10),
                                   .skip_verify = true};
    KN_TRY(kiln_model_export(self->model, target, &options, NULL));
    kiln_model_free(self->model);
    self->model = NULL;
    return kiln_model_open(target, NULL, &self->model) == KILN_OK ? KILN_OK : WRONG;
}

static kiln_status judge(trial *self, char *line) {
    const char *fields[4];
    for (size_t i = 0; i < KN_COUNT_OF(fields); i++)
        fields[i] = strtok(i ? NULL : line, "\t\n");
    KN_REQUIRE(fields[1], WRONG, "the line names no data");
    KN_TRY(kiln_model_open(fields[0], NULL, &self->model));
    if (fields[3])
        KN_TRY(reopen_exported(self, fields[2], fields[3]));
    self->input_count = kiln_model_input_count(self->model);
    self->output_count = kiln_model_output_count(self->model);
    KN_REQUIRE(KN_MAX(self->input_count, self->output_count) <= MOST_PORTS, WRONG,
               "too many ports");
    for (size_t i = 0; i < self->input_count; i++)
        KN_TRY(load(self, fields[1], "input", i, &self->inputs[i]));
    for (size_t i = 0; i < self->output_count; i++)
        KN_TRY(load(self, fields[1], "output", i, &self->outputs[i]));
    KN_TRY(run(self, KILN_MODE_REFERENCE));
    /* What the reference can do, no other mode may refuse. */
    static const char *const names[] = {"fast", "exact", "eager"};
    for (kiln_mode mode = KILN_MODE_FAST; mode <= KILN_MODE_EAGER; mode++)
        KN_TRY_IN(run(self, mode) == KILN_OK ? KILN_OK : WRONG, "mode %s", names[mode]);
    return KILN_OK;
}

static int serve(void) {
    static char line[3 * PATH_SIZE];
    while (fgets(line, sizeof line, stdin)) {
        trial self = {0};
        kiln_status status = judge(&self, line);
        const char *why = kiln_last_error();
        if (status == KILN_OK)
            printf("pass\n");
        else
            printf("%s\t%.*s\n", status == WRONG ? "wrong" : "refused", (int)strcspn(why, "\n"),
                   why);
        (void)fflush(stdout);
        kiln_model_free(self.model);
        kn_arena_free(&self.arena);
    }
    return 0;
}

static bool accepts(kiln_tensor *actual, kiln_tensor *expected) {
    bool accepted = compare(actual, expected) == KILN_OK;
    kiln_tensor_release(actual);
    kiln_tensor_release(expected);
    return accepted;
}

#define PAIR(a, b) tensor_of(KILN_FLOAT32, "2", a, b)

static void the_judge_is_as_strict_as_onnxs(void **state) {
    (void)state;
    assert_true(accepts(PAIR(1000.9, NAN), PAIR(1000, NAN)));
    assert_false(accepts(PAIR(1001.1, 0), PAIR(1000, 0)));
    assert_false(accepts(PAIR(1000, 2e-7), PAIR(1000, 0)));
    assert_false(accepts(PAIR(NAN, 0), PAIR(1, 0)));
    assert_false(accepts(PAIR(1, 0), PAIR(NAN, 0)));
    assert_false(accepts(PAIR(1e38, 0), PAIR(INFINITY, 0)));
    assert_false(accepts(PAIR(1, 1), tensor_of(KILN_FLOAT32, "1,2", 1, 1)));
    assert_false(accepts(PAIR(1, 1), tensor_of(KILN_FLOAT64, "2", 1, 1)));
    assert_false(accepts(tensor_of(KILN_INT32, "", 1000001), tensor_of(KILN_INT32, "", 1000000)));
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--cases") == 0)
        return serve();
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_judge_is_as_strict_as_onnxs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
