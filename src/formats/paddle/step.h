/* Turning one of Paddle's operators into nodes.
 *
 * What one encoding or version of Paddle gives as an attribute, another gives as a tensor or as a
 * list of tensors. So a converter asks for its arguments by position, and gets them in the form
 * that it needs. Failures are kept as builder.h says, and no function here gives NULL for one. */
#ifndef KN_FORMATS_PADDLE_STEP_H
#define KN_FORMATS_PADDLE_STEP_H

#include "formats/paddle/program.h"
#include "passes/composites.h"

typedef struct kn_paddle_step kn_paddle_step;

/* Gives the first result. */
typedef kn_value *kn_paddle_converter(kn_paddle_step *s);

typedef struct kn_paddle_operator {
    const char *json_types, *protobuf_types; /* separated by spaces */
    /* In the order of the JSON's operands. Each lists the .pdmodel slots, and then the attributes,
     * that may hold it: "X Shape|ShapeTensor|shape". */
    const char *arguments;
    kn_paddle_converter *convert;
    const kn_op *op;
    const char *results; /* the .pdmodel slots in the JSON's order; NULL for "Out" */
} kn_paddle_operator;

/* NULL if netkiln lacks it. */
const kn_paddle_operator *kn_paddle_find_operator(const char *type, bool is_json);

struct kn_paddle_step {
    kn_builder *b;
    kn_arena *arena;
    const kn_paddle_program *program;
    kn_map *values;      /* variable to kn_value */
    const kn_map *reads; /* variable to how often the program reads it, as a size_t */
    const kn_paddle_op *source;
    const kn_paddle_operator *row;
    kn_attrs attrs; /* starts as the defaults of the row's operator */
};

/* Fails the step unless the condition holds, and gives whether the step is well. */
#define KN_PADDLE_CHECK(s, condition, ...)                                                         \
    ((s)->b->status == KILN_OK &&                                                                  \
     ((condition) || (kn_error_set(__VA_ARGS__), kn_paddle_refuse(s), false)))
void kn_paddle_refuse(kn_paddle_step *s);
/* What a converter returns after a failure. */
static inline kn_value *kn_paddle_failed(kn_paddle_step *s) {
    return kn_build_scalar(s->b, KILN_FLOAT32, 0);
}

/* Arguments. */

typedef struct kn_paddle_list {
    kn_value **items;
    int count;
} kn_paddle_list;

kn_paddle_list kn_paddle_tensors(kn_paddle_step *s, int index);
kn_value *kn_paddle_tensor(kn_paddle_step *s, int index);
/* NULL if it is left out. */
kn_value *kn_paddle_optional(kn_paddle_step *s, int index);
/* An int64 list, which is empty if the argument is left out. */
kn_value *kn_paddle_sizes(kn_paddle_step *s, int index);
/* The same where it must be constant, and the only element of that. */
kn_ints kn_paddle_fixed(kn_paddle_step *s, int index);
int64_t kn_paddle_fixed_one(kn_paddle_step *s, int index, int64_t fallback);
kn_value *kn_paddle_scalar(kn_paddle_step *s, int index, kiln_dtype dtype, double fallback);
/* Whether nothing else reads the argument. */
bool kn_paddle_is_sole_reader(kn_paddle_step *s, int index);

/* Attributes; `names` is as for kn_paddle_find_attr. */

int64_t kn_paddle_int(const kn_paddle_step *s, const char *names, int64_t fallback);
float kn_paddle_float(const kn_paddle_step *s, const char *names, float fallback);
kn_ints kn_paddle_ints(kn_paddle_step *s, const char *names);
bool kn_paddle_says(const kn_paddle_step *s, const char *names, const char *text);
kiln_dtype kn_paddle_dtype(kn_paddle_step *s, const char *names, kiln_dtype fallback);

/* A constant of a static type from the first numbers of an attribute, which may be NULL. */
kn_value *kn_paddle_numbers(kn_paddle_step *s, const kn_paddle_attr *attr, const kn_type *type);

/* Results. */

int kn_paddle_result_count(const kn_paddle_step *s, int slot);
/* Does nothing if the operator has no such result. */
void kn_paddle_set_result(kn_paddle_step *s, int slot, int index, kn_value *value);

/* Helpers. */

/* In [0, rank), or 0 after a failure. */
int kn_paddle_axis(kn_paddle_step *s, int64_t axis, int rank);
/* As kn_build_dims, but never a constant: the sizes that a program declares are often mere settings
 * of its export, and --shape may replace them. */
static inline kn_value *kn_paddle_dims(kn_builder *b, kn_value *x, int first, int end) {
    return KN_BUILD(b, &kn_op_shape, &((kn_attrs){.shape = {first, end}}), x);
}
bool kn_paddle_is_constant(const kn_value *value, double number);
/* The tensor with its channels first, if the operator's layout has them last, and back again. */
kn_value *kn_paddle_channels_first(kn_paddle_step *s, kn_value *x);
kn_value *kn_paddle_channels_back(kn_paddle_step *s, kn_value *x);
/* The constant itself under its new shape if `view` reshapes one, and otherwise `view`. */
kn_value *kn_paddle_settled(kn_paddle_step *s, kn_value *view);

/* The converters, by file. */
// clang-format off
kn_paddle_converter /* arithmetic.c */
    kn_paddle_plain, kn_paddle_binary, kn_paddle_add, kn_paddle_add_n, kn_paddle_not_equal,
    kn_paddle_floor_divide, kn_paddle_remainder, kn_paddle_scale, kn_paddle_clip, kn_paddle_cast,
    kn_paddle_power, kn_paddle_square, kn_paddle_rsqrt, kn_paddle_log1p, kn_paddle_round,
    kn_paddle_matmul, kn_paddle_flat_matmul, kn_paddle_reduce, kn_paddle_norm,
    kn_paddle_arg_extreme, kn_paddle_top_k, kn_paddle_cumsum;
kn_paddle_converter /* layers.c */
    kn_paddle_activation, kn_paddle_relu6, kn_paddle_hard_swish, kn_paddle_swish, kn_paddle_mish,
    kn_paddle_gelu, kn_paddle_softplus, kn_paddle_softsign, kn_paddle_log_sigmoid,
    kn_paddle_tanh_shrink, kn_paddle_prelu, kn_paddle_softmax, kn_paddle_dropout,
    kn_paddle_batch_norm, kn_paddle_layer_norm, kn_paddle_group_norm, kn_paddle_instance_norm,
    kn_paddle_embedding;
kn_paddle_converter /* windows.c */
    kn_paddle_conv, kn_paddle_conv_transpose, kn_paddle_pool, kn_paddle_interpolate;
kn_paddle_converter /* recurrent.c */
    kn_paddle_rnn;
kn_paddle_converter /* shapes.c */
    kn_paddle_same, kn_paddle_full, kn_paddle_full_like, kn_paddle_full_for_batch,
    kn_paddle_values, kn_paddle_range, kn_paddle_shape, kn_paddle_reshape, kn_paddle_flatten,
    kn_paddle_squeeze, kn_paddle_unsqueeze, kn_paddle_transpose, kn_paddle_concat,
    kn_paddle_stack, kn_paddle_split, kn_paddle_unstack, kn_paddle_slice, kn_paddle_flip,
    kn_paddle_gather, kn_paddle_tile, kn_paddle_expand, kn_paddle_expand_as, kn_paddle_pad,
    kn_paddle_pad3d, kn_paddle_pixel_shuffle, kn_paddle_channel_shuffle;
// clang-format on

#endif
