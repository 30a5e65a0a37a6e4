/* Running several pictures at once, and handing each its own rows of the outputs. */
#ifndef CLI_BATCH_H
#define CLI_BATCH_H

#include "source.h"

/* How many of `count` pictures to run at once. It is 1 unless the model's types show that each
 * output has a row for each picture. */
size_t choose_batch(const engine *self, size_t count);

typedef struct batch {
    size_t size;
    kiln_tensor **pictures; /* `size` of them; NULL leaves a row unused */
    enum { UNTRIED, ROWS_APART, ROWS_MIX } verdict;
    kiln_tensor **outputs; /* all NULL unless the run went well */
} batch;

void batch_open(batch *self, const engine *runner, size_t size);
/* The first batch is tried out, and a model whose rows affect each other is not run in batches. Nor
 * is a failure reported: each picture then runs alone, and fails under its own name. */
void batch_run(batch *self, engine *runner);
/* Makes a row of the latest run the engine's outputs. */
exit_status batch_select(const batch *self, size_t row, engine *runner);
/* Releases the pictures and the outputs. */
void batch_clear(batch *self, const engine *runner);
void batch_close(batch *self, const engine *runner);

#endif
