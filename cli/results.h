/* What `run` says about one input's outputs. */
#ifndef CLI_RESULTS_H
#define CLI_RESULTS_H

#include "source.h"

/* Describes the engine's latest run, as the `outputs` and `top` fields of docs/cli.md. `top` is 0
 * unless the user gave --top, which also declares the model a classifier. */
exit_status describe_results(const engine *self, int top, json_t *document);
void print_results(const json_t *document);

#endif
