/* What the operators that move elements become. */
#include "formats/mindir/writing.h"

/* A shape with one dynamic dimension needs no arithmetic. */
static const char *reshape(kn_ms_emitter *self, const kn_node *node, const char *name) {
    kn_type type = node->outputs[0]->type;
    if (!kn_ms_is_literal_shape(&type))
        return kn_ms_emit_with(self, node, name, kn_ms_list_id(self, node->inputs[1]), NULL);
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = KN_MAX(type.dims[axis], -1);
    return kn_ms_emit_with(self, node, name,
                           kn_ms_emit_literal(self, KN_MS_INTS("", type.dims, type.rank)), NULL);
}

static const char *unsqueeze(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *output = &node->outputs[0]->type;
    unsigned axes = 0;
    for (int64_t i = 0, axis; kn_spell_knows(node->inputs[1], i, &axis); i++)
        axes |= 1u << kn_ms_from_front(axis, node->outputs[0]);
    const char *x = kn_ms_id(self, node->inputs[0]);
    for (int axis = 0; axis < output->rank; axis++) {
        if (!(axes >> axis & 1))
            continue;
        kn_type type = {output->dtype};
        for (int i = 0; i < output->rank; i++)
            if (i <= axis || !(axes >> i & 1))
                type.dims[type.rank++] = output->dims[i];
        const char *at = kn_ms_emit_literal(self, KN_MS_INT("", axis));
        x = kn_ms_emit(self, name, KN_MS_IDS(x, at), NULL, kn_ms_typed(&type));
    }
    return x;
}

static const char *squeeze(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_value *x = node->inputs[0];
    kn_ints axes = {0};
    for (int64_t axis; node->input_count > 1 && kn_spell_knows(node->inputs[1], axes.count, &axis);)
        axes.at[axes.count++] = kn_ms_from_front(axis, x);
    if (x->type.rank == node->outputs[0]->type.rank)
        return kn_ms_id(self, x);
    return kn_ms_emit_on(self, node, name, 1,
                         KN_MS_ATTRIBUTES(KN_MS_INTS("axis", axes.at, axes.count)));
}

static const char *transpose(kn_ms_emitter *self, const kn_node *node, const char *name) {
    kn_ints perm = node->attrs.perm;
    for (int rank = node->inputs[0]->type.rank; perm.count < rank; perm.count++)
        perm.at[perm.count] = rank - 1 - perm.count;
    if (perm.count < 2)
        return kn_ms_id(self, node->inputs[0]);
    return kn_ms_emit_with(self, node, name,
                           kn_ms_emit_literal(self, KN_MS_INTS("", perm.at, perm.count)), NULL);
}

static const char *concat(kn_ms_emitter *self, const kn_node *node, const char *name) {
    size_t count = 0;
    const char **parts = kn_ms_reserve(self, (size_t)node->input_count, sizeof *parts);
    kn_type *types = kn_ms_reserve(self, (size_t)node->input_count, sizeof *types);
    if (!parts || !types)
        return "";
    for (; count < (size_t)node->input_count; count++) {
        parts[count] = kn_ms_id(self, node->inputs[count]);
        types[count] = node->inputs[count]->type;
    }
    const char *tuple = kn_ms_emit(self, "MakeTuple", parts, count, NULL,
                                   (kn_ms_result){MINDIR_KIND_TUPLE, types, count});
    return kn_ms_emit_to(
        self, node, name, KN_MS_IDS(tuple),
        KN_MS_ATTRIBUTES(KN_MS_INT("axis", kn_ms_from_front(node->attrs.axis, node->inputs[0])),
                         KN_MS_INT("N", node->input_count),
                         KN_MS_INT("inputNums", node->input_count)));
}

static const char *gather(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const char *x = kn_ms_id(self, node->inputs[0]), *at = kn_ms_id(self, node->inputs[1]);
    const char *axis = kn_ms_emit_literal(
        self, KN_MS_INT("", kn_ms_from_front(node->attrs.axis, node->inputs[0])));
    if (node->op == &kn_op_gather_elements)
        return kn_ms_emit_to(self, node, name, KN_MS_IDS(x, axis, at), NULL);
    return kn_ms_emit_to(self, node, name, KN_MS_IDS(x, at, axis),
                         KN_MS_ATTRIBUTES(KN_MS_INT("batch_dims", 0)));
}

/* The reduction's attribute changed both its name and its type. */
static const char *scatter_elements(kn_ms_emitter *self, const kn_node *node, const char *name) {
    int64_t reduction = node->attrs.scatter.reduction;
    return kn_ms_emit_on(
        self, node, name, 3,
        KN_MS_ATTRIBUTES(
            KN_MS_INT("axis", kn_ms_from_front(node->attrs.scatter.axis, node->inputs[0])),
            KN_MS_TEXT("reduction", reduction ? "add" : "none"), KN_MS_INT("reduce", reduction)));
}

static const char *non_zero(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *output = &node->outputs[0]->type;
    kn_type rows = {KILN_INT64, 2, {output->dims[1], output->dims[0]}};
    const char *x = kn_ms_id(self, node->inputs[0]);
    x = kn_ms_emit(self, name, KN_MS_IDS(x), NULL, kn_ms_typed(&rows));
    const char *perm = kn_ms_emit_literal(self, KN_MS_INTS("", ((int64_t[]){1, 0}), 2));
    return kn_ms_emit_to(self, node, "Transpose", KN_MS_IDS(x, perm), NULL);
}

typedef struct slicing {
    int count;
    int64_t begin[KN_MAX_RANK], end[KN_MAX_RANK], strides[KN_MAX_RANK];
    int64_t from_edge, to_edge; /* a bit for each axis */
} slicing;

/* Lists that are computed come as `begin` and `end`. */
static const char *emit_slice(kn_ms_emitter *self, const char *x, const slicing *cut,
                              const char *begin, const char *end, const kn_type *type) {
    begin = begin ? begin : kn_ms_emit_literal(self, KN_MS_INTS("", cut->begin, cut->count));
    end = end ? end : kn_ms_emit_literal(self, KN_MS_INTS("", cut->end, cut->count));
    const char *strides = kn_ms_emit_literal(self, KN_MS_INTS("", cut->strides, cut->count));
    return kn_ms_emit(self, "StridedSlice", KN_MS_IDS(x, begin, end, strides),
                      KN_MS_ATTRIBUTES(KN_MS_INT("begin_mask", cut->from_edge),
                                       KN_MS_INT("end_mask", cut->to_edge),
                                       KN_MS_INT("ellipsis_mask", 0), KN_MS_INT("new_axis_mask", 0),
                                       KN_MS_INT("shrink_axis_mask", 0)),
                      kn_ms_typed(type));
}

/* Where the starts or the ends are computed, lowering has left one for each of the first axes. */
static const char *slice(kn_ms_emitter *self, const kn_node *node, const char *name) {
    (void)name;
    const kn_value *x = node->inputs[0], *starts = node->inputs[1], *ends = node->inputs[2];
    const kn_value *axes = kn_node_input(node, 3), *steps = kn_node_input(node, 4);
    slicing cut = {1, .strides = {1, 1, 1, 1, 1, 1, 1, 1}, 0xFF, 0xFF};
    for (int64_t i = 0; i < starts->type.dims[0]; i++) {
        int64_t axis = i, step = 1, start = 1, end = 0;
        if (axes && kn_spell_knows(axes, i, &axis))
            axis = kn_ms_from_front(axis, x);
        if (steps)
            kn_spell_knows(steps, i, &step);
        kn_spell_knows(starts, i, &start);
        kn_spell_knows(ends, i, &end);
        int64_t most = x->type.dims[axis] < 0 ? INT32_MAX : x->type.dims[axis];
        cut.count = KN_MAX(cut.count, (int)axis + 1);
        cut.strides[axis] = KN_MAX(KN_MIN(step, INT32_MAX), -INT32_MAX);
        if (step < 0 ? start != -1 && start < most : start != 0) {
            cut.from_edge &= ~(1 << axis);
            cut.begin[axis] = KN_MAX(KN_MIN(start, most), -most);
        }
        if (step < 0 ? end >= -most : end < most || !most) {
            cut.to_edge &= ~(1 << axis);
            cut.end[axis] = KN_MAX(KN_MIN(end, most), -most);
        }
    }
    const char *id = kn_ms_id(self, x);
    const char *begin = kn_value_known(starts) ? NULL : kn_ms_list_id(self, starts);
    return emit_slice(self, id, &cut, begin,
                      kn_value_known(ends) ? NULL : kn_ms_list_id(self, ends),
                      &node->outputs[0]->type);
}

static const char *shape(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *part = &node->outputs[0]->type;
    kn_type whole = {KILN_INT64, 1, {node->inputs[0]->type.rank}};
    const char *x = kn_ms_id(self, node->inputs[0]);
    const char *all = kn_ms_emit(self, name, KN_MS_IDS(x), NULL, kn_ms_typed(&whole));
    int64_t first = KN_MAX(kn_ms_from_front(node->attrs.shape.start, node->inputs[0]), 0);
    slicing cut = {1, {first}, {first + part->dims[0]}, {1}};
    return kn_type_equal(part, &whole) ? all : emit_slice(self, all, &cut, NULL, NULL, part);
}

static const char *tile(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return kn_ms_emit_with(self, node, name, kn_ms_list_id(self, node->inputs[1]), NULL);
}

/* Of a scalar, or to a static shape. */
static const char *expand(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *output = &node->outputs[0]->type;
    if (kn_type_is_static(output))
        return kn_ms_emit_on(self, node, name, 1,
                             KN_MS_ATTRIBUTES(KN_MS_INTS("shape", output->dims, output->rank)));
    const char *value = kn_ms_id(self, node->inputs[0]), *shape = kn_ms_id(self, node->inputs[1]);
    return kn_ms_emit_to(self, node, "FillV2", KN_MS_IDS(shape, value), NULL);
}

static const char *fill(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_scalar *scalar = &node->attrs.value;
    const char *shape = kn_ms_id(self, node->inputs[0]);
    const char *value =
        kn_ms_emit_data(self, &(kn_type){node->outputs[0]->type.dtype}, &scalar->bits);
    return kn_ms_emit_to(self, node, name, KN_MS_IDS(shape, value), NULL);
}

static const char *range(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const char *bounds[3];
    for (int i = 0; i < 3; i++) {
        const kn_value *bound = node->inputs[i];
        bounds[i] = kn_ms_id(self, bound);
        bounds[i] = kn_ms_emit(self, "TensorToScalar", KN_MS_IDS(bounds[i]), NULL,
                               (kn_ms_result){MINDIR_KIND_SCALAR, &bound->type, 1});
    }
    return kn_ms_emit_to(self, node, name, bounds, 3,
                         KN_MS_ATTRIBUTES(KN_MS_INT("maxlen", 1000000)));
}

/* It takes a pair for each axis from the last back, and those that are left out are zeros. */
static const char *pad(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_value *pads = node->inputs[1];
    int rank = node->inputs[0]->type.rank;
    int64_t list[2 * KN_MAX_RANK];
    kn_type type = {KILN_INT64, 1, {2}};
    for (int i = 0; i < 2 * rank; i++) {
        list[i] = i % 2 * rank + rank - 1 - i / 2;
        if (!kn_value_known(pads) || (kn_spell_knows(pads, list[i], &list[i]) && list[i]))
            type.dims[0] = i / 2 * 2 + 2;
    }
    const char *x = kn_ms_id(self, node->inputs[0]), *pairs = kn_ms_emit_data(self, &type, list);
    if (!kn_value_known(pads)) {
        const char *all = kn_ms_id(self, pads), *axis = kn_ms_emit_literal(self, KN_MS_INT("", 0));
        pairs = kn_ms_emit(self, "Gather", KN_MS_IDS(all, pairs, axis),
                           KN_MS_ATTRIBUTES(KN_MS_INT("batch_dims", 0)), kn_ms_typed(&type));
    }
    const char *value = kn_ms_id(self, node->inputs[2]);
    return kn_ms_emit_to(
        self, node, name, KN_MS_IDS(x, pairs, value),
        KN_MS_ATTRIBUTES(KN_MS_TEXT("mode", "constant"), KN_MS_BOOL("paddings_contiguous", true)));
}

static bool keeps_rows(const kn_node *node) {
    return node->attrs.axis == 1 && node->inputs[0]->type.rank > 1;
}

const kn_ms_row kn_ms_shape_rows[KN_OP_COUNT] = {
    [KN_OP_SHAPE] = {"TensorShape", shape},
    [KN_OP_RESHAPE] = {"Reshape", reshape},
    [KN_OP_FLATTEN] = {"Flatten", kn_ms_encode_plain, .keeps = keeps_rows},
    [KN_OP_UNSQUEEZE] = {"ExpandDims", unsqueeze, kn_ms_lower_axes},
    [KN_OP_SQUEEZE] = {"Squeeze", squeeze, kn_ms_lower_axes},
    [KN_OP_TRANSPOSE] = {"Transpose", transpose},
    [KN_OP_CONCAT] = {"Concat", concat},
    [KN_OP_SLICE] = {"StridedSlice", slice, kn_ms_lower_slice},
    [KN_OP_SPLIT] = {.lower = kn_ms_lower_split},
    [KN_OP_TILE] = {"Tile", tile},
    [KN_OP_EXPAND] = {"BroadcastTo", expand, kn_ms_lower_expand},
    [KN_OP_CONSTANT_OF_SHAPE] = {"FillV2", fill},
    [KN_OP_RANGE] = {"Range", range, kn_ms_lower_range},
    [KN_OP_PAD] = {"PadV3", pad, kn_ms_lower_pad},
    [KN_OP_GATHER] = {"Gather", gather},
    [KN_OP_GATHER_ELEMENTS] = {"GatherD", gather, kn_ms_lower_elements},
    [KN_OP_SCATTER_ELEMENTS] = {"TensorScatterElements", scatter_elements, kn_ms_lower_elements},
    [KN_OP_GATHER_ND] = {"GatherNd", kn_ms_encode_plain, kn_ms_lower_coordinates},
    [KN_OP_SCATTER_ND] = {"TensorScatterUpdate", kn_ms_encode_plain, kn_ms_lower_coordinates},
    [KN_OP_NON_ZERO] = {"NonZero", non_zero},
    [KN_OP_TRILU] = {.lower = kn_ms_lower_trilu},
    [KN_OP_DEPTH_TO_SPACE] = {.lower = kn_ms_lower_depth_to_space},
};
