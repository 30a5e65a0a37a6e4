/* From the command line's SOURCE to a model, and to a session that runs it. */
#ifndef CLI_SOURCE_H
#define CLI_SOURCE_H

#include "options.h"

kiln_open_options open_options(const options *given);
/* Prints the model's notes, and counts them. */
size_t note_model(const kiln_model *model);

typedef struct engine {
    kiln_model *model;
    kiln_plan *plan;
    kiln_session *session;
    /* One slot for each of the model's inputs; the engine releases what is in them. */
    kiln_tensor **inputs;
    size_t input_count;
    /* And likewise for the outputs of the input that `run` has come to. */
    kiln_tensor **outputs;
    size_t output_count;
} engine;

/* An engine that holds inputs but has no session. It takes the model, which may be NULL. */
engine engine_of(kiln_model *model);
/* Opens the first operand, for so many runs or 0 for many, and prints the model's notes. Close the
 * engine after a failure too. */
exit_status engine_open(engine *self, const options *given, size_t expected_runs);
void engine_clear_inputs(engine *self);
void engine_clear_outputs(engine *self);
/* Runs on the inputs, and keeps the outputs. */
kiln_status engine_run(engine *self);
/* The document of kiln_plan_describe, after a note for each operator that has left the GPU. */
exit_status engine_describe(const engine *self, json_t **plan);
void engine_close(engine *self);

/* Leaves NULLs. */
void release_tensors(kiln_tensor **tensors, size_t count);

#endif
