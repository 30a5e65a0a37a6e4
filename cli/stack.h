/* Gathers the outputs of many runs along the batch, for `run -o`. */
#ifndef CLI_STACK_H
#define CLI_STACK_H

#include "source.h"

/* Begins as all zeros. */
typedef struct output_stack {
    /* The outputs of the first run, then those of the second, and so on. */
    kiln_tensor **tensors;
    size_t runs, outputs, capacity;
} output_stack;

/* Keeps the outputs of the engine's latest run, whose input was `input`. */
exit_status stack_push(output_stack *self, const engine *source, const char *input);
exit_status stack_save(const output_stack *self, const kiln_model *model, const char *path);
void stack_free(output_stack *self);

#endif
