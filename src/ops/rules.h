/* What the operator families share: descriptor shorthand, checks and index arithmetic. */
#ifndef KN_OPS_RULES_H
#define KN_OPS_RULES_H

#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "ops/op.h"

/* Descriptor fields: the number of inputs of an operator with one output, and attribute rows. */
#define KN_ARITY(least, most) .min_inputs = (least), .max_inputs = (most), .output_count = 1
#define KN_ATTRS(...) ((const kn_attr[]){__VA_ARGS__, {0}})

/* The type of an input, as a string for a message. */
#define KN_INPUT_TEXT(call, index) (kn_type_text(&(call)->inputs[index].type, (call)->symbols).text)

/* Every input that is present has the first one's element type. */
kiln_status kn_require_same_dtype(const kn_call *call);
/* The same, and it is a floating-point type. */
kiln_status kn_require_float(const kn_call *call);

/* The first input is not boolean. */
kiln_status kn_require_numbers(const kn_call *call);
/* This input is int32 or int64. */
kiln_status kn_require_indices(const kn_call *call, int input);
/* This input, if it is there, holds one element. */
kiln_status kn_require_one_element(const kn_call *call, int input);

/* Turns an axis in [-rank, rank) into one in [0, rank). */
kiln_status kn_resolve_axis(int64_t axis, int rank, int *resolved);

/* Reads an input that is a short int64 list. One that is left out is an empty list. Where its
 * value is not known yet, `*known` is false and only the count is set. */
kiln_status kn_read_ints(const kn_call *call, int input, kn_ints *list, bool *known);
/* The same for a list of sizes, such as a new shape, of which some elements may be known. */
kiln_status kn_read_sizes(const kn_call *call, int input, kn_sizes *sizes);
/* A list of sizes as a shape; a negative one is refused. The element type is the first input's. */
kiln_status kn_read_shape(const kn_call *call, int input, kn_type *shape);
/* The length, which must be fixed, of an input that is a list of int32 or int64. */
kiln_status kn_list_length(const kn_call *call, int input, int64_t *length);
/* Whether an element of an integer input is known. If not, `*value` is a dynamic dimension. */
bool kn_known_int(const kn_operand *operand, int64_t index, int64_t *value);
/* A list of distinct axes as a bit for each. */
kiln_status kn_axis_mask(const kn_ints *axes, int rank, unsigned *mask);

/* NumPy's broadcasting; false if the shapes do not fit. The element type is `a`'s. */
bool kn_broadcast(const kn_type *a, const kn_type *b, kn_type *result);
/* Whether `small` can be stretched to `large`. */
bool kn_broadcasts_to(const kn_type *small, const kn_type *large);
/* The element of `from` that stretches to element `index` of `to`. */
size_t kn_broadcast_index(const kn_type *from, const kn_type *to, size_t index);

/* A type rule: the output is like the first input, and all inputs share a floating-point type. */
kiln_status kn_infer_like_float_input(const kn_call *call);
/* For a type rule that waits on a value: the first input's element type, and no known size. */
kiln_status kn_infer_unknown_dims(const kn_call *call, int rank);

static inline double kn_operand_real(const kn_operand *operand, size_t index) {
    if (operand->type.dtype == KILN_FLOAT32)
        return ((const kn_unaligned_float *)operand->data)[index];
    return kn_load_real(operand->type.dtype, operand->data, index);
}

static inline void kn_operand_set(const kn_operand *operand, size_t index, double value) {
    if (operand->type.dtype == KILN_FLOAT32)
        ((kn_unaligned_float *)operand->data)[index] = (float)value;
    else
        kn_store_real(operand->type.dtype, operand->data, index, value);
}

static inline int64_t kn_operand_int(const kn_operand *operand, size_t index) {
    int64_t value;
    if (operand->type.dtype != KILN_INT64)
        return kn_load_int(operand->type.dtype, operand->data, index);
    memcpy(&value, (const char *)operand->data + index * sizeof value, sizeof value);
    return value;
}

#endif
