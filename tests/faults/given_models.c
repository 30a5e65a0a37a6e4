#include "given_models.h"

#include <limits.h>
#include <string.h>

#include "scratch.h"
#include "sweep.h"

enum { MOST_INPUTS = 32 };

static kiln_status seed_input(const kiln_port *port, uint64_t seed, kiln_tensor **input) {
    int64_t dims[KN_MAX_RANK];
    for (int axis = 0; axis < port->rank; axis++)
        dims[axis] = port->dims[axis] < 0 ? 2 : port->dims[axis];
    return kiln_tensor_random(port->dtype, port->rank, dims, seed, input);
}

static kiln_status run(const kiln_model *model, kiln_mode mode) {
    kiln_session *session;
    kiln_status status = open_lone_session(model, mode, &session);
    kiln_tensor *inputs[MOST_INPUTS] = {0};
    size_t count = KN_MIN(kiln_model_input_count(model), MOST_INPUTS);
    for (size_t i = 0; status == KILN_OK && i < count; i++)
        status = seed_input(kiln_model_input(model, i), i + 1, &inputs[i]);
    if (status == KILN_OK)
        status = kiln_session_run(session, inputs, count);
    for (size_t i = 0; status == KILN_OK && i < kiln_model_output_count(model); i++)
        result_tensor(kiln_session_output(session, i));
    for (size_t i = 0; i < count; i++)
        kiln_tensor_release(inputs[i]);
    kiln_session_free(session);
    return status;
}

typedef struct use {
    kiln_mode mode;
    const char *export_path; /* NULL to run it */
} use;

static kiln_status open_and_use(const job *self) {
    const use *how = self->context;
    kiln_model *model;
    KN_TRY(kiln_model_open(self->name, NULL, &model));
    const kiln_export_options *options = KILN_OPTIONS(kiln_export_options, .skip_verify = true);
    kiln_status status = how->export_path
                             ? kiln_model_export(model, how->export_path, options, NULL)
                             : run(model, how->mode);
    kiln_model_free(model);
    return status;
}

/* A refusal is a result too: seeded inputs do not suit every model, nor every operator a format. */
void given_models_are_run_and_exported(void **state) {
    (void)state;
    static const use uses[] = {{KILN_MODE_FAST},
                               {KILN_MODE_REFERENCE},
                               {.export_path = "out/a.onnx"},
                               {.export_path = "out/a.mindir"},
                               {.export_path = "out/a.air"}};
    size_t successes = 0;
    for (char path[PATH_MAX]; fgets(path, sizeof path, stdin);) {
        path[strcspn(path, "\n")] = '\0';
        for (size_t i = 0; i < KN_COUNT_OF(uses); i++) {
            job task = {path, open_and_use, uses[i].export_path ? take_exported : NULL, &uses[i]};
            empty_folder("out");
            task.expected = open_and_use(&task);
            successes += task.expected == KILN_OK;
            sweep(task);
        }
    }
    assert_true(successes > 0);
}
