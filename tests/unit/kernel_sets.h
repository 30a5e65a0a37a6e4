/* Building small graphs, and checking the tuned kernels of each instruction set on them. */
#ifndef TESTS_KERNEL_SETS_H
#define TESTS_KERNEL_SETS_H

#include "base/random.h"
#include "cpu/kernels/kernels.h"
#include "graph/graph.h"
#include "netkiln/session.h"

extern const kn_kernels emulated_avx512_kernels;

#define MOST_INPUTS 6

/* A graph under construction, with a tensor for each input. */
typedef struct sketch {
    kn_graph *graph;
    kiln_tensor *inputs[MOST_INPUTS];
    kn_random random;
    uint64_t seed;
    /* If not 0, replaces the size of the cache, so that small layers are cut up as large ones are.
     */
    int64_t cache_size;
    kiln_dtype weights; /* of layers; float32 at first */
} sketch;

sketch sketch_begin(uint64_t seed);
void sketch_end(sketch *self);

/* From `low` to `high`, both included. */
int64_t pick(sketch *self, int64_t low, int64_t high);
#define PICK(self, ...)                                                                            \
    pick_from(self, (const int64_t[]){__VA_ARGS__}, KN_COUNT_OF(((const int64_t[]){__VA_ARGS__})))
int64_t pick_from(sketch *self, const int64_t *choices, size_t count);

#define FLOATS(...)                                                                                \
    ((kn_type){KILN_FLOAT32, KN_COUNT_OF(((const int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

kn_value *add_input(sketch *self, kn_type type);
/* Seeded noise times `scale`, plus `offset`. It is misaligned, as a mapped weight may be. */
kn_value *add_noise(sketch *self, kn_type type, float scale, float offset);
/* Takes over the reference. */
kn_value *add_tensor(sketch *self, kiln_tensor *tensor);
#define APPLY(self, op, attrs, ...)                                                                \
    add_node(self, &kn_op_##op, attrs, (kn_value *[]){__VA_ARGS__},                                \
             KN_COUNT_OF(((kn_value *[]){__VA_ARGS__})))
kn_value *add_node(sketch *self, const kn_op *op, const kn_attrs *attrs, kn_value *const *inputs,
                   int count);
void add_output(sketch *self, kn_value *value);

/* Weights that keep values near unit size, in sums of `depth` terms. */
kn_value *add_weights(sketch *self, kn_type type, int64_t depth);
/* Layers with seeded weights that keep values near unit size. */
kn_value *add_conv(sketch *self, kn_value *x, int64_t outputs, int64_t kernel_h, int64_t kernel_w,
                   kn_window_attrs window);
kn_value *add_batch_norm(sketch *self, kn_value *x);
kn_value *add_number(sketch *self, double value);
kn_value *add_ints(sketch *self, const int64_t *values, int count);
#define INTS(self, ...)                                                                            \
    add_ints(self, (const int64_t[]){__VA_ARGS__}, KN_COUNT_OF(((const int64_t[]){__VA_ARGS__})))
kn_value *add_reshape(sketch *self, kn_value *x, kn_type type);
kn_value *add_transpose(sketch *self, kn_value *x, kn_ints perm);
/* An input of that type whose axes lie in memory in any order. */
kn_value *add_shuffled_input(sketch *self, kn_type type);
/* GELU, SiLU or HardSwish, in one of the ways in which exporters spell them. */
#define SPELLED_CURVES 7
kn_value *add_spelled_curve(sketch *self, kn_value *x, int64_t which);
/* A layer normalisation along one axis, in primitive operators. */
kn_value *add_spelled_norm(sketch *self, kn_value *x, int axis);
/* One of the activations, or none. */
kn_value *add_any_activation(sketch *self, kn_value *x);

/* The graph's outputs, named by index. `kernels` may be NULL for the default ones. */
kiln_dict *run_sketch(const sketch *self, const kn_graph *graph, const kn_kernels *kernels,
                      kiln_mode mode, int threads);
/* Whether the latest run had a kernel whose name starts so. */
bool used_kernel(const char *name);
/* The largest error over all outputs. */
double largest_error(const kiln_dict *actual, const kiln_dict *expected);

/* The kernels to test; the list ends with NULL. */
const kn_kernels *const *sets_to_check(void);

/* For each instruction set: `fast` and `eager` agree with the reference, `exact` equals `eager` to
 * the bit, and the thread count changes no bit. If `kernel` is not NULL, the fast program must use
 * a kernel of that name; if that is one form of Winograd, the others are disabled. Ends the sketch.
 */
void check_sketch(sketch *self, const char *kernel);

#endif
