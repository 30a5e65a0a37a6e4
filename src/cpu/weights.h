/* Packed weights: made on first need, straight from the mapped file, and kept in a store. */
#ifndef KN_CPU_WEIGHTS_H
#define KN_CPU_WEIGHTS_H

#include "base/pool.h"
#include "cpu/kernels/kernels.h"
#include "cpu/store.h"
#include "graph/graph.h"
#include "ops/window.h"

#define KN_MAX_FOLDS 4

/* The weights of a convolution or dense layer, as the graph holds them: float32 or float16. */
typedef struct kn_filter {
    kiln_tensor *weights; /* [outputs][inputs][taps], with the outputs last if `transposed` */
    int64_t outputs, taps, groups;
    int64_t inputs; /* of one group */
    bool transposed;
    kiln_tensor *bias; /* one value for each output, or one for all; may be NULL */
    float alpha, beta; /* factors of the weights and of the bias */
    /* Up to a NULL, what to fold in: batch normalisations, and arithmetic with one constant. */
    const kn_node *folds[KN_MAX_FOLDS];
    /* If not 0, the weights are a ConvTranspose's, with so many taps: [inputs][channels][taps].
     * They are `transposed`, and the outputs count the channels of one tap after another. */
    int64_t spread;
} kn_filter;

/* What a packing task works from. */
typedef struct kn_packing {
    const kn_filter *filter;
    const kn_kernels *kernels;
    int64_t width;
    const float *scales; /* for each output; NULL if all are 1 */
    const float *biases; /* for each output */
    float *packed;
    const void *context;
} kn_packing;

/* One way to arrange a filter. `name` and `width` tell it from the others. */
typedef struct kn_packed_form {
    const char *name;
    int64_t width, floats, tasks;
    kn_task *pack; /* its context is a kn_packing */
    const void *context;
} kn_packed_form;

kiln_status kn_pack_filter(kn_weight_store *store, const kn_kernels *kernels, kn_pool *pool,
                           const kn_filter *filter, const kn_packed_form *form,
                           const float **packed);

/* The form that kn_product takes: for each group, panels of `width` outputs, each with its biases
 * and then its weights by tap and input. With one input and the vector's width, and with `groups`
 * set to 1, it is also the form that kn_depthwise takes. */
kn_packed_form kn_panel_form(const kn_filter *filter, int64_t width);

/* The same with float16 weights after the biases, for a filter that has no factors to fold in. */
kn_packed_form kn_half_panel_form(const kn_filter *filter, int64_t width);

/* For an even number of inputs and one tap. The biases take up two rows, and then each column has
 * the weights of two inputs side by side. */
kn_packed_form kn_paired_panel_form(const kn_filter *filter, int64_t width);

#define KN_SLICE_DEPTH 64

/* Some outputs' weights at up to KN_SLICE_DEPTH places, which count the taps of one input after
 * another, as slice[place][packing->width]. It applies no factors, and leaves the other columns. */
void kn_read_slice(const kn_packing *packing, kn_range outputs, kn_range places, float *slice);

/* The same for any number of places, with their factors. The row of a place is `packing->width`
 * elements long, and the rows go by tap and then input. */
void kn_pack_rows(const kn_packing *packing, kn_range outputs, kn_range places, bool as_half,
                  void *rows, int64_t row_bytes);

static inline int64_t kn_half_panel_floats(int64_t depth, int64_t width) {
    return width + depth * width / 2;
}

static inline int64_t kn_panel_floats(int64_t depth, int64_t width) {
    return (1 + depth) * width;
}

#endif
