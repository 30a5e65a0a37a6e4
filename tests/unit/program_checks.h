/* Holding a program to values worked out by hand, in every way of running. */
#ifndef TESTS_PROGRAM_CHECKS_H
#define TESTS_PROGRAM_CHECKS_H

#include "programs.h"
#include "tensor/compare.h"

/* Lists of tensors that end with NULL. check_runs releases them. */
typedef struct run {
    kiln_tensor *inputs[MOST_INPUTS + 1], *outputs[7];
} run;

#define INT(number) tensor_of(KILN_INT32, "", number)
#define REAL(number) tensor_of(KILN_FLOAT32, "", number)
#define SCALAR(dtype)                                                                              \
    { dtype, "" }
#define Y tensor_of(KILN_INT32, "2", 1, 2)
#define MATRIX tensor_of(KILN_INT32, "2,2", 2, 2, 3, 3)

void release_all(kiln_tensor *const *list);
/* `seen`, which may be NULL, is as for note_run. */
void check_way(const program *source, way how, const run *runs, size_t count, kiln_dict *seen);
/* The runs follow each other in one session. It also calls export_for_others. */
void check_runs(const program *source, const run *runs, size_t count);
/* In the ways from `first` on, the program fails with `text`. */
void check_refused(const program *source, way first, const run *given, kiln_status expected,
                   const char *text);
/* How often `text` appears in the printed graph. */
size_t count_in_graph(const program *source, const char *text);

/* Gives its first argument. */
kiln_code identity;

#endif
