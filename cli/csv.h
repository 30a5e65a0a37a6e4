/* The results of `run` as CSV, with the columns of docs/cli.md. */
#ifndef CLI_CSV_H
#define CLI_CSV_H

#include "source.h"

void print_csv_header(void);
/* One input's records, from its document and, unless that has an error, the engine's outputs. */
exit_status print_csv(const engine *source, const json_t *document);

#endif
