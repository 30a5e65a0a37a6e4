/* Tiny models that between them reach most of the runtime. Each has one float32 input. */
#ifndef TESTS_FAULTS_SUBJECTS_H
#define TESTS_FAULTS_SUBJECTS_H

#include "programs.h"

/* Dense, pointwise and depthwise convolutions, a residual, pooling and a head, over [N,8,H,W]. */
extern const program convolutions;
/* The layers that every format can hold, over [N,2,6,6]. */
extern const program classifier;
/* One transformer block, over [N,T,8]. */
extern const program attention;
/* A loop around a branch and a function with a weight, over [N,16]. */
extern const program looping;
/* The same, and it assigns a parameter. */
extern const program stateful;

/* For `convolutions`, `attention`, `looping` or `stateful`. Each `variant` has another shape. */
kiln_tensor *input_for(const program *subject, int variant);

/* The first output, from a plan and one thread of its own. */
kiln_tensor *expected_output(const kiln_model *model, kiln_mode mode, kiln_tensor *input);

#endif
