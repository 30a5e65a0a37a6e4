/* What reading and writing MindIR add to the shorthand of composites.h, and fails as that does.
 * Axes count from 0, and lists are int64 tensors of rank 1. */
#ifndef KN_FORMATS_MINDIR_SPELL_H
#define KN_FORMATS_MINDIR_SPELL_H

#include "passes/composites.h"

/* What a builder that has failed gives. */
static inline kn_value *kn_spell_nothing(kn_builder *b) {
    return kn_build_ints(b, (int64_t[]){0}, 0);
}

/* Fails, unless the builder already has. */
#define KN_SPELL_FAIL(b, failure, ...)                                                             \
    ((b)->status = (b)->status ? (b)->status : kn_fail(failure, __VA_ARGS__), kn_spell_nothing(b))

/* A constant in place of a result that is already known. */
kn_value *kn_spell_settled(kn_builder *b, kn_value *x);
/* Whether an element of a list is known. */
bool kn_spell_knows(const kn_value *list, int64_t index, int64_t *number);
/* One element, as a list. */
kn_value *kn_spell_item(kn_builder *b, kn_value *list, int64_t index);
/* kn_build_dims, for axes that `x` may lack. */
kn_value *kn_spell_sizes(kn_builder *b, kn_value *x, int first, int end);
static inline kn_value *kn_spell_size(kn_builder *b, kn_value *x, int axis) {
    return kn_spell_sizes(b, x, axis, axis + 1);
}

/* A tensor that holds the scalar `value` everywhere. */
kn_value *kn_spell_fill(kn_builder *b, kn_value *shape, kn_value *value);

/* A zero in `shape` is a size, as it is in MindSpore. */
kn_value *kn_spell_reshape(kn_builder *b, kn_value *x, kn_value *shape);
kn_value *kn_spell_flat(kn_builder *b, kn_value *x);
kn_value *kn_spell_scalar(kn_builder *b, kn_value *x);
kn_value *kn_spell_unsqueeze(kn_builder *b, kn_value *x, int axis);
kn_value *kn_spell_squeeze(kn_builder *b, kn_value *x, int axis);
/* Axis `from` goes to `to`, and the others keep their order. */
kn_value *kn_spell_move_axis(kn_builder *b, kn_value *x, int from, int to);
static inline kn_value *kn_spell_reverse(kn_builder *b, kn_value *x, int axis) {
    return kn_build_sliced(b, x, axis, -1, INT64_MIN, -1);
}

#endif
