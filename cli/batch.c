#include "batch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A few pictures share each pass over the weights; more would only push each other out of the
 * cache. A GPU needs many to be busy. */
enum { CPU_BATCH = 4, GPU_BATCH = 32, FEWEST_BATCHES = 4, MOST_DIMS = 16 };

static bool has_row_for_each(const kiln_port *output, const kiln_port *input) {
    if (output->rank < 1 || output->dims[0] != input->dims[0])
        return false;
    return input->dims[0] > 0 || (input->dim_names[0] && output->dim_names[0] &&
                                  strcmp(input->dim_names[0], output->dim_names[0]) == 0);
}

static bool has_state(const engine *self) {
    kiln_dict *state;
    bool has = kiln_session_state(self->session, &state) != KILN_OK || kiln_dict_count(state);
    kiln_dict_free(state);
    return has;
}

size_t choose_batch(const engine *self, size_t count) {
    const kiln_port *input = kiln_model_input(self->model, 0);
    bool can = self->input_count == 1 && input->rank == 4 && !has_state(self);
    for (size_t i = 0; can && i < self->output_count; i++)
        can = has_row_for_each(kiln_model_output(self->model, i), input);
    if (!can || input->dims[0] == 0)
        return 1;
    if (input->dims[0] > 0)
        return (size_t)input->dims[0];
    size_t size = strcmp(kiln_plan_device(self->plan), "cpu") == 0 ? CPU_BATCH : GPU_BATCH;
    return count >= FEWEST_BATCHES * size ? size : 1;
}

void batch_open(batch *self, const engine *runner, size_t size) {
    *self = (batch){size, must(calloc(size, sizeof(kiln_tensor *))), UNTRIED,
                    must(calloc(runner->output_count + 1, sizeof(kiln_tensor *)))};
}

static size_t byte_count(const kiln_tensor *tensor) {
    return kiln_tensor_count(tensor) * kiln_dtype_size(kiln_tensor_dtype(tensor));
}

static kiln_status create_with_rows(const kiln_tensor *like, size_t rows, kiln_tensor **tensor) {
    int64_t dims[MOST_DIMS] = {(int64_t)rows};
    for (int axis = 1; axis < kiln_tensor_rank(like) && axis < MOST_DIMS; axis++)
        dims[axis] = kiln_tensor_dims(like)[axis];
    return kiln_tensor_create(kiln_tensor_dtype(like), kiln_tensor_rank(like), dims, tensor);
}

static void put_row(kiln_tensor *joined, size_t row, const kiln_tensor *picture) {
    memcpy((char *)kiln_tensor_data(joined) + row * byte_count(picture), kiln_tensor_data(picture),
           byte_count(picture));
}

static bool run_rows(engine *runner, kiln_tensor *joined, kiln_tensor **outputs) {
    bool has_run = kiln_session_run(runner->session, &joined, 1) == KILN_OK;
    for (size_t i = 0; has_run && i < runner->output_count; i++)
        has_run = kiln_tensor_dims(kiln_session_output(runner->session, i))[0] ==
                  kiln_tensor_dims(joined)[0];
    for (size_t i = 0; has_run && i < runner->output_count; i++)
        outputs[i] = kiln_tensor_retain(kiln_session_output(runner->session, i));
    return has_run;
}

static bool first_rows_agree(kiln_tensor *a, kiln_tensor *b) {
    kiln_tensor *x = NULL, *y = NULL;
    size_t count = kiln_tensor_count(a) / (size_t)kiln_tensor_dims(a)[0];
    bool agree = count == kiln_tensor_count(b) / (size_t)kiln_tensor_dims(b)[0] &&
                 kiln_tensor_cast(a, KILN_FLOAT64, &x) == KILN_OK &&
                 kiln_tensor_cast(b, KILN_FLOAT64, &y) == KILN_OK;
    const double *left = kiln_tensor_data(x), *right = kiln_tensor_data(y);
    double largest = 0;
    for (size_t i = 0; agree && i < count; i++)
        largest = isfinite(left[i]) ? fmax(largest, fabs(left[i])) : largest;
    for (size_t i = 0; agree && i < count; i++)
        agree = left[i] == right[i] || fabs(left[i] - right[i]) <= 1e-4 * largest;
    kiln_tensor_release(x);
    kiln_tensor_release(y);
    return agree;
}

/* Whether a picture gives the same results among noise as it does alone, or among zeros where the
 * batch is fixed. Dynamic quantisation and statistics over the batch fail this. */
static bool keeps_rows_apart(const batch *self, engine *runner, const kiln_tensor *picture) {
    size_t count = runner->output_count;
    bool is_fixed = kiln_model_input(runner->model, 0)->dims[0] > 0;
    kiln_tensor **held = must(calloc(3 + 2 * count, sizeof(kiln_tensor *)));
    kiln_tensor **quiet = &held[0], **zeros = &held[1], **noisy = &held[2], **outputs = held + 3;
    bool keeps = create_with_rows(picture, is_fixed ? self->size : 1, quiet) == KILN_OK &&
                 create_with_rows(picture, self->size, zeros) == KILN_OK &&
                 kiln_tensor_random(kiln_tensor_dtype(picture), kiln_tensor_rank(picture),
                                    kiln_tensor_dims(*zeros), 1, noisy) == KILN_OK;
    if (keeps) {
        put_row(*quiet, 0, picture);
        put_row(*noisy, 0, picture);
        keeps = run_rows(runner, *quiet, outputs) && run_rows(runner, *noisy, outputs + count);
    }
    for (size_t i = 0; keeps && i < count; i++)
        keeps = first_rows_agree(outputs[i], outputs[count + i]);
    release_tensors(held, 3 + 2 * count);
    free(held);
    return keeps;
}

/* Unused rows are zeros, so that every batch has one shape and needs one program. */
void batch_run(batch *self, engine *runner) {
    kiln_tensor *joined = NULL;
    for (size_t row = 0; self->size > 1 && row < self->size; row++) {
        const kiln_tensor *picture = self->pictures[row];
        if (!picture)
            continue;
        if (self->verdict == UNTRIED)
            self->verdict = keeps_rows_apart(self, runner, picture) ? ROWS_APART : ROWS_MIX;
        if (self->verdict == ROWS_MIX ||
            (!joined && create_with_rows(picture, self->size, &joined) != KILN_OK))
            return;
        put_row(joined, row, picture);
    }
    if (joined)
        run_rows(runner, joined, self->outputs);
    kiln_tensor_release(joined);
}

exit_status batch_select(const batch *self, size_t row, engine *runner) {
    engine_clear_outputs(runner);
    for (size_t i = 0; i < runner->output_count; i++) {
        TRY(check(create_with_rows(self->outputs[i], 1, &runner->outputs[i])));
        size_t size = byte_count(runner->outputs[i]);
        memcpy(kiln_tensor_data(runner->outputs[i]),
               (char *)kiln_tensor_data(self->outputs[i]) + row * size, size);
    }
    return EXIT_DONE;
}

void batch_clear(batch *self, const engine *runner) {
    release_tensors(self->pictures, self->size);
    release_tensors(self->outputs, runner->output_count);
}

void batch_close(batch *self, const engine *runner) {
    batch_clear(self, runner);
    free(self->pictures);
    free(self->outputs);
}
