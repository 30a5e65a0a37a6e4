/* Turning a graph into steps for the CPU.
 *
 * A float32 value can lie in memory in several layouts. "Plain" is the graph's own, row-major. An
 * "image" is channels-last: axis 1 is innermost, and all the other axes together count pixels.
 * "Lines" are the same with any axes innermost, and a "view" has a stride for each axis. Reference
 * kernels take and make plain values, and tuned ones whichever suits them. A copy is added only
 * where a value is needed in a layout that it does not have yet. */
#ifndef KN_CPU_LOWERING_H
#define KN_CPU_LOWERING_H

#include "base/util.h"
#include "cpu/weights.h"
#include "ops/window.h"
#include "runtime/program.h"
#include "tensor/view.h"

/* The back end's state. */
typedef struct kn_cpu {
    const kn_kernels *kernels;
    bool may_reorder;      /* whether arithmetic may differ from that of one operator at a time */
    int64_t expected_runs; /* 0 for many */
    int64_t first_cache_size; /* bytes of a core's first-level cache for data */
    int64_t cache_size;       /* bytes of a core's second-level cache */
    kn_weight_store weights;
} kn_cpu;

/* Rows of floats within a slot. */
typedef struct kn_place {
    kn_slot *slot; /* NULL for none */
    int64_t offset, stride;
} kn_place;

typedef struct kn_home {
    kn_view view;
    kn_slot *plain;
    kn_place image;
    kn_place reserved; /* its part of a concatenation's image, for its producer to write into */
    bool owns_image;   /* no other value lies in the image's slot */
    size_t reads_left;
} kn_home;

typedef struct kn_lowering {
    kn_cpu *cpu;
    kn_pool *pool;
    kn_program *program;
    const kn_uses *uses;
    kn_home *homes; /* by value id */
    bool *lowered;  /* by node id; a node that is fused into an earlier one is lowered early */
    const struct kn_idiom **idioms; /* by node id; NULL for a node that is in none */
    kn_arena scratch;
} kn_lowering;

kiln_status kn_cpu_lower(void *state, kn_pool *pool, kn_program *program);

/* A family's lowering adds the node's steps and claims it, or leaves it alone, for the reference
 * kernel. It sees only nodes with a float32 result and no empty input or output. */
typedef kiln_status kn_node_lowering(kn_lowering *lowering, const kn_node *node);
kn_node_lowering kn_lower_conv, kn_lower_conv_transpose, kn_lower_dense, kn_lower_batched_product,
    kn_lower_activation, kn_lower_arithmetic, kn_lower_pool, kn_lower_mean, kn_lower_reduction,
    kn_lower_softmax, kn_lower_layer_norm, kn_lower_instance_norm, kn_lower_resize, kn_lower_concat,
    kn_lower_any_concat, kn_lower_strides, kn_lower_gather, kn_lower_depth_to_space, kn_lower_pad;
/* This one takes any node whose result has its first input's elements, in their order. */
kn_node_lowering kn_lower_view;
/* These two take a batch normalisation or a view only together with the layer that reads it. */
kn_node_lowering kn_lower_norm_and_conv, kn_lower_flatten_and_dense;
/* This one sees every Cast. */
kn_node_lowering kn_lower_cast;
/* This one takes any node. */
kn_node_lowering kn_lower_reference;

/* Marks a node as lowered, and its reads as done. */
void kn_claim(kn_lowering *lowering, const kn_node *node);
/* The node that holds the only read of `value`, unless it belongs to an idiom. */
static inline const kn_node *kn_next_node(const kn_lowering *lowering, const kn_value *value) {
    const kn_node *next = kn_sole_reader(value, lowering->uses);
    return next && !lowering->idioms[next->id] ? next : NULL;
}
/* Sets `reserved` for the inputs of concatenations. */
kiln_status kn_reserve_concatenations(kn_lowering *lowering);

/* Zeroed memory that lives as long as the program; NULL if memory runs out. */
static inline void *kn_lowering_alloc(kn_lowering *lowering, size_t count, size_t size) {
    return kn_arena_alloc(&lowering->program->arena, count, size);
}

/* Such memory with `value` for each of so many channels, and the slack that kernels need. */
float *kn_channel_array(kn_lowering *lowering, int64_t channels, float value);

/* The same with the elements of a constant, over and over, or with `value` if that is NULL. */
float *kn_repeated_array(kn_lowering *lowering, int64_t channels, const kn_value *constant,
                         float value);

/* A slot with such an array, or with zeros. */
kiln_status kn_constant_row(kn_lowering *lowering, int64_t channels, const kn_value *constant,
                            kn_slot **slot);

static inline float kn_float_at(const kn_value *constant, size_t index) {
    return (float)kn_load_real(constant->type.dtype, constant->constant->data, index);
}

/* Such arrays with what a batch normalisation multiplies by and adds. It is in elementwise.c. */
kiln_status kn_norm_factors(kn_lowering *lowering, const kn_node *norm, const float **scales,
                            const float **shifts);

/* Claims a Cast to float16 and the one back, as one step in either layout. It is in elementwise.c.
 */
kiln_status kn_add_rounding(kn_lowering *lowering, const kn_node *narrow, const kn_node *widen);

/* How many tasks to cut `units` of work into, where one unit costs about `cycles`. */
int64_t kn_task_count(const kn_lowering *lowering, int64_t units, double cycles);

/* The start of part `index` of `total` units cut into `parts`. */
static inline int64_t kn_part_start(int64_t total, int64_t parts, int64_t index) {
    return total / parts * index + total % parts * index / parts;
}

static inline kn_range kn_part_of(int64_t total, int64_t parts, int64_t index) {
    return (kn_range){kn_part_start(total, parts, index), kn_part_start(total, parts, index + 1)};
}

/* What a task of a step is given. */
typedef struct kn_job {
    const void *state;
    const kn_frame *frame;
} kn_job;

/* `places` are all that the step reads or writes; empty ones are skipped. */
kiln_status kn_add_step(kn_lowering *lowering, kn_step step, const kn_place *places,
                        size_t place_count);
/* Adds a step that runs `tasks` tasks on the pool, each with a kn_job around `step.state`. It sets
 * `step.run`. */
kiln_status kn_add_parallel_step(kn_lowering *lowering, kn_step step, kn_task *task, int64_t tasks,
                                 const kn_place *places, size_t place_count);

/* Layouts; these are in layout.c. */

static inline kn_home *kn_home_of(const kn_lowering *lowering, const kn_value *value) {
    return &lowering->homes[value->id];
}

static inline int64_t kn_channels_of(const kn_type *type) {
    return type->rank >= 2 ? type->dims[1] : (int64_t)kn_type_count(type);
}

/* The pixels of one image of the batch. */
static inline int64_t kn_plane_of(const kn_type *type) {
    return kn_type_span(type, 2, type->rank);
}

static inline float *kn_place_address(const kn_frame *frame, kn_place place) {
    return place.slot ? (float *)kn_frame_address(frame, place.slot) + place.offset : NULL;
}

/* A value that is already computed, in the layout asked for. These may add a step. */
kiln_status kn_read_plain(kn_lowering *lowering, const kn_value *value, kn_slot **slot);
kiln_status kn_read_image(kn_lowering *lowering, const kn_value *value, kn_place *place);
/* `axes` has a bit for each axis that a line runs along. The lines go in the order of the others.
 */
kiln_status kn_read_lines(kn_lowering *lowering, const kn_value *value, unsigned axes,
                          kn_place *place);
/* This one never adds a step. */
kiln_status kn_read_view(kn_lowering *lowering, const kn_value *value, kn_view *view);
/* Room for a value that is about to be computed. */
kiln_status kn_write_plain(kn_lowering *lowering, const kn_value *value, kn_slot **slot);
kiln_status kn_write_image(kn_lowering *lowering, const kn_value *value, kn_place *place);
kiln_status kn_write_lines(kn_lowering *lowering, const kn_value *value, unsigned axes,
                           kn_place *place);
/* Says where a value lies. If another lies there too, it must not own its image. */
void kn_set_view(kn_lowering *lowering, const kn_value *value, const kn_view *view);
/* A slot in the arena that belongs to no value yet. */
kiln_status kn_new_slot(kn_lowering *lowering, const kn_type *type, kn_slot **slot);
/* The same as a dense view, with its axes in the order of `model`'s. */
kiln_status kn_new_view_like(kn_lowering *lowering, const kn_type *type, const kn_view *model,
                             kn_view *view);
kn_view kn_plain_view(const kn_type *type, kn_slot *slot);
int64_t kn_line_length(const kn_type *type, unsigned axes);

/* Adds a step that copies between views that share no element. It is in copy.c. */
kiln_status kn_add_copy(kn_lowering *lowering, const char *name, const char *kernel,
                        const kn_type *type, const kn_view *from, const kn_view *to);
/* The input's axis that becomes `axis`. It is in movement.c. */
int kn_transposed_axis(const kn_node *transpose, int axis);

#endif
