/* What each elementwise operator computes, as C. */
#ifndef KN_CUDA_LOWER_FORMULAS_H
#define KN_CUDA_LOWER_FORMULAS_H

#include "cuda/lower/source.h"

/* Whether kn_source_formula can write the node. */
bool kn_has_formula(const kn_node *node);
/* Whether its result may well overflow float16 although its inputs do not. */
bool kn_formula_grows(const kn_node *node);
/* `inputs` has a temporary for each input, or -1 for one that is left out. Gives the result's. */
int kn_source_formula(kn_source *source, const kn_node *node, const int *inputs);
/* A temporary with a constant's only element. */
int kn_source_literal(kn_source *source, const kiln_tensor *tensor);

#define KN_MOST_FORMULA_INPUTS 16

#endif
