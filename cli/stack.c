#include "stack.h"

#include <stdlib.h>
#include <string.h>

static bool agree_after_batch(const kiln_tensor *a, const kiln_tensor *b) {
    if (kiln_tensor_rank(a) != kiln_tensor_rank(b) || kiln_tensor_dtype(a) != kiln_tensor_dtype(b))
        return false;
    for (int axis = 1; axis < kiln_tensor_rank(a); axis++)
        if (kiln_tensor_dims(a)[axis] != kiln_tensor_dims(b)[axis])
            return false;
    return true;
}

exit_status stack_push(output_stack *self, const engine *source, const char *input) {
    self->outputs = kiln_model_output_count(source->model);
    for (size_t i = 0; self->runs && i < self->outputs; i++)
        if (!agree_after_batch(self->tensors[i], source->outputs[i]))
            return FAIL(EXIT_BAD_INPUT,
                        "%s: output '%s' has another shape than for the first input, so -o cannot "
                        "stack them; run the inputs one at a time",
                        input, kiln_model_output(source->model, i)->name);
    size_t used = self->runs++ * self->outputs;
    if (used + self->outputs > self->capacity) {
        self->capacity = 2 * used + self->outputs;
        self->tensors = must(reallocarray(self->tensors, self->capacity, sizeof *self->tensors));
    }
    for (size_t i = 0; i < self->outputs; i++)
        self->tensors[used + i] = kiln_tensor_retain(source->outputs[i]);
    return EXIT_DONE;
}

/* Scalars have no batch axis, so they gain one. */
static exit_status join(const output_stack *self, size_t output, kiln_tensor **joined) {
    kiln_tensor *first = self->tensors[output];
    if (self->runs == 1) {
        *joined = kiln_tensor_retain(first);
        return EXIT_DONE;
    }
    int rank = kiln_tensor_rank(first);
    int64_t *dims = must(calloc((size_t)rank + 1, sizeof *dims));
    for (int axis = 1; axis < rank; axis++)
        dims[axis] = kiln_tensor_dims(first)[axis];
    for (size_t run = 0; run < self->runs; run++)
        dims[0] += rank ? kiln_tensor_dims(self->tensors[run * self->outputs + output])[0] : 1;
    kiln_status status =
        kiln_tensor_create(kiln_tensor_dtype(first), rank ? rank : 1, dims, joined);
    free(dims);
    TRY(check(status));

    char *end = kiln_tensor_data(*joined);
    for (size_t run = 0; run < self->runs; run++) {
        const kiln_tensor *part = self->tensors[run * self->outputs + output];
        size_t size = kiln_tensor_count(part) * kiln_dtype_size(kiln_tensor_dtype(part));
        if (size)
            end = mempcpy(end, kiln_tensor_data(part), size);
    }
    return EXIT_DONE;
}

static exit_status fill(const output_stack *self, const kiln_model *model, kiln_dict *dict) {
    for (size_t i = 0; i < self->outputs; i++) {
        const char *name = kiln_model_output(model, i)->name;
        if (kiln_dict_find(dict, name)) /* ONNX lets a graph list one value twice */
            continue;
        kiln_tensor *joined;
        TRY(join(self, i, &joined));
        exit_status status = check(kiln_dict_add(dict, name, joined));
        kiln_tensor_release(joined);
        TRY(status);
    }
    return EXIT_DONE;
}

exit_status stack_save(const output_stack *self, const kiln_model *model, const char *path) {
    kiln_dict *dict;
    TRY(check(kiln_dict_create(&dict)));
    exit_status status = fill(self, model, dict);
    if (status == EXIT_DONE)
        status = check(kiln_dict_save(dict, path));
    kiln_dict_free(dict);
    return status;
}

void stack_free(output_stack *self) {
    for (size_t i = 0; i < self->runs * self->outputs; i++)
        kiln_tensor_release(self->tensors[i]);
    free(self->tensors);
}
