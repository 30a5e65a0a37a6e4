#include "batch.h"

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
    *self = (batch){size, must(calloc(size, sizeof(kiln_tensor *))),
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

/* Unused rows are zeros, so that every batch has one shape and needs one program. */
void batch_run(batch *self, engine *runner) {
    kiln_tensor *joined = NULL;
    for (size_t row = 0; self->size > 1 && row < self->size; row++) {
        const kiln_tensor *picture = self->pictures[row];
        if (picture && !joined && create_with_rows(picture, self->size, &joined) != KILN_OK)
            return;
        if (picture)
            memcpy((char *)kiln_tensor_data(joined) + row * byte_count(picture),
                   kiln_tensor_data(picture), byte_count(picture));
    }
    bool has_run = joined && kiln_session_run(runner->session, &joined, 1) == KILN_OK;
    for (size_t i = 0; has_run && i < runner->output_count; i++)
        has_run =
            kiln_tensor_dims(kiln_session_output(runner->session, i))[0] == (int64_t)self->size;
    for (size_t i = 0; has_run && i < runner->output_count; i++)
        self->outputs[i] = kiln_tensor_retain(kiln_session_output(runner->session, i));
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
