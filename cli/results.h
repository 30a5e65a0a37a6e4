/* What `run` says about one input's outputs. */
#ifndef CLI_RESULTS_H
#define CLI_RESULTS_H

#include "source.h"

/* C for an output of shape [C], [N, C] or [N, C, 1, ...] that could hold class scores; else 0. */
size_t class_count(const kiln_tensor *output);
/* Whether the model has just that many class names. One more or fewer may shift them all. */
bool labels_fit(const kiln_model *model, size_t classes);

/* Describes the engine's latest run, as the `outputs` and `top` fields of docs/cli.md. `top` is 0
 * unless the user gave --top, which also declares the model a classifier. */
exit_status describe_results(const engine *self, int top, json_t *document);
void print_results(const json_t *document);

#endif
