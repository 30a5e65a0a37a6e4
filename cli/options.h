/* The command line: the commands, their options and their help. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "output.h"

/* Ends with NULL, as the library's lists do. The strings belong to argv. */
typedef struct word_list {
    const char **words;
    size_t count;
} word_list;

/* Zero stands for an option that was not given. */
typedef struct options {
    word_list operands, settings, shapes, drop_prefixes, strip_prefixes, renames;
    word_list preprocessing; /* each KEY=VALUE; these strings are the list's own */
    const char *output, *arch, *expect, *device, *input, *tolerance, *trace, *sample, *labels;
    int batch, opset, threads, top, runs;
    int mode;      /* a kiln_mode */
    int weights;   /* a kiln_weights */
    int precision; /* a kiln_precision */
    bool no_verify, fp16, profile, one_shot, similarity, csv, json, help;
    bool layers, tensors, graph, dot, passes;
} options;

/* Each option lists the commands that take it. */
typedef enum command_id {
    EXPORT = 1 << 0,
    RUN = 1 << 1,
    INSPECT = 1 << 2,
    BENCH = 1 << 3,
    ZOO = 1 << 4,
    COMPARE = 1 << 5,
} command_id;

typedef struct command {
    command_id id;
    const char *name;
    const char *synopsis; /* what follows the name */
    const char *summary;
    const char *description, *examples;
    size_t fewest_operands, most_operands;
    exit_status (*run)(const options *given);
} command;

extern const command export_command, run_command, compare_command, inspect_command, bench_command,
    zoo_command;

/* Indexed by kiln_mode. */
extern const char *const mode_names[];

/* `words` follow the command's name and end with NULL. Free `given` after a failure too. */
exit_status parse_options(const command *self, char *const *words, options *given);
void free_options(options *given);
/* Reads --tolerance as the library takes it. */
exit_status parse_tolerance(const char *text, double *tolerance);
void print_command_help(const command *self);

/* Finds the candidate that a mistyped word most likely meant. */
typedef struct guess {
    const char *typed;
    const char *best; /* NULL while none is near */
    size_t distance;
} guess;
void consider(guess *self, const char *candidate);

#endif
