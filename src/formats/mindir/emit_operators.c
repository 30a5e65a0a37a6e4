/* The table of what each operator becomes, and the simpler encoders. */
#include "formats/mindir/writing.h"

static const char *emit_to(kn_ms_emitter *self, const kn_node *node, const char *name,
                           const char *const *inputs, size_t count,
                           const kn_ms_literal *attributes) {
    return kn_ms_emit(self, name, inputs, count, attributes, kn_ms_typed(&node->outputs[0]->type));
}

/* On the node's first `count` inputs. */
static const char *emit_on(kn_ms_emitter *self, const kn_node *node, const char *name, int count,
                           const kn_ms_literal *attributes) {
    const char *inputs[3];
    for (int i = 0; i < count; i++)
        inputs[i] = kn_ms_id(self, node->inputs[i]);
    return emit_to(self, node, name, inputs, (size_t)count, attributes);
}

/* On the node's first input and a setting. */
static const char *emit_with(kn_ms_emitter *self, const kn_node *node, const char *name,
                             const char *setting, const kn_ms_literal *attributes) {
    const char *x = kn_ms_id(self, node->inputs[0]);
    return emit_to(self, node, name, KN_MS_IDS(x, setting), attributes);
}

static const char *plain(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return emit_on(self, node, name, node->input_count, NULL);
}

static const char *unary(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return emit_on(self, node, name, 1, NULL);
}

static const char *divide(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return plain(self, node, kn_dtype_is_float(node->inputs[0]->type.dtype) ? name : "TruncateDiv");
}

static const char *modulo(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return plain(self, node, node->attrs.fmod ? name : "FloorMod");
}

static const char *elu(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return emit_on(self, node, name, 1, KN_MS_ATTRIBUTES(KN_MS_REAL("alpha", 1)));
}

static const char *prelu(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *given = &node->inputs[1]->type;
    kn_type list = {given->dtype, 1, {kn_type_span(given, 0, given->rank)}};
    const char *slopes = kn_ms_id(self, node->inputs[1]);
    if (given->rank != 1) {
        const char *shape = kn_ms_emit_literal(self, KN_MS_INTS("", list.dims, 1));
        slopes = kn_ms_emit(self, "Reshape", KN_MS_IDS(slopes, shape), NULL, kn_ms_typed(&list));
    }
    return emit_with(self, node, name, slopes, NULL);
}

static int64_t from_front(int64_t axis, const kn_value *x) {
    return axis < 0 ? axis + x->type.rank : axis;
}

static const char *softmax(kn_ms_emitter *self, const kn_node *node, const char *name) {
    int64_t axis = from_front(node->attrs.axis, node->inputs[0]);
    return emit_on(self, node, name, 1,
                   KN_MS_ATTRIBUTES(node->op == &kn_op_softmax ? KN_MS_INTS("axis", &axis, 1)
                                                               : KN_MS_INT("axis", axis)));
}

/* The type is a TypeId: releases from 2.3 on take nothing else, and earlier ones do not look. */
static const char *emit_cast(kn_ms_emitter *self, const char *x, const kn_type *type) {
    const char *id = kn_ms_emit_literal(self, KN_MS_INT("", kn_mindir_type_id(type->dtype)));
    return kn_ms_emit(self, "Cast", KN_MS_IDS(x, id), NULL, kn_ms_typed(type));
}

static const char *cast(kn_ms_emitter *self, const kn_node *node, const char *name) {
    (void)name;
    return emit_cast(self, kn_ms_id(self, node->inputs[0]), &node->outputs[0]->type);
}

static const char *reduce(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return emit_with(self, node, name, kn_ms_list_id(self, node->inputs[1]),
                     KN_MS_ATTRIBUTES(KN_MS_BOOL("keep_dims", node->attrs.reduce.keep_dims)));
}

static const char *position(kn_ms_emitter *self, const kn_node *node, const char *name) {
    kn_type narrow = node->outputs[0]->type;
    narrow.dtype = KILN_INT32;
    const char *x = kn_ms_id(self, node->inputs[0]);
    const char *at =
        kn_ms_emit(self, name, KN_MS_IDS(x),
                   KN_MS_ATTRIBUTES(KN_MS_INT("axis", node->attrs.arg.axis),
                                    KN_MS_INT("output_type", kn_mindir_type_id(KILN_INT32))),
                   kn_ms_typed(&narrow));
    return emit_cast(self, at, &node->outputs[0]->type);
}

static const char *top_k(kn_ms_emitter *self, const kn_node *node, const char *name) {
    kn_type types[] = {node->outputs[0]->type, node->outputs[1]->type};
    types[1].dtype = KILN_INT32;
    int64_t count;
    const char *x = kn_ms_id(self, node->inputs[0]);
    const char *k = kn_spell_knows(node->inputs[1], 0, &count)
                        ? kn_ms_emit_literal(self, KN_MS_INT("", count))
                        : kn_ms_id(self, node->inputs[1]);
    const char *both =
        kn_ms_emit(self, name, KN_MS_IDS(x, k), KN_MS_ATTRIBUTES(KN_MS_BOOL("sorted", true)),
                   (kn_ms_result){MINDIR_KIND_TUPLE, types, 2});
    self->scope->ids[node->outputs[1]->id] =
        emit_cast(self, kn_ms_emit_item(self, both, 1, &types[1]), &node->outputs[1]->type);
    return kn_ms_emit_item(self, both, 0, &types[0]);
}

static const char *cum_sum(kn_ms_emitter *self, const kn_node *node, const char *name) {
    int64_t axis = 0;
    kn_spell_knows(node->inputs[1], 0, &axis);
    return emit_with(self, node, name,
                     kn_ms_emit_literal(self, KN_MS_INT("", from_front(axis, node->inputs[0]))),
                     KN_MS_ATTRIBUTES(KN_MS_BOOL("exclusive", node->attrs.cumulative.exclusive),
                                      KN_MS_BOOL("reverse", node->attrs.cumulative.reverse)));
}

/* A shape with one dynamic dimension needs no arithmetic. */
static const char *reshape(kn_ms_emitter *self, const kn_node *node, const char *name) {
    kn_type type = node->outputs[0]->type;
    if (!kn_ms_is_literal_shape(&type))
        return emit_with(self, node, name, kn_ms_list_id(self, node->inputs[1]), NULL);
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = KN_MAX(type.dims[axis], -1);
    return emit_with(self, node, name,
                     kn_ms_emit_literal(self, KN_MS_INTS("", type.dims, type.rank)), NULL);
}

static const char *unsqueeze(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *output = &node->outputs[0]->type;
    unsigned axes = 0;
    for (int64_t i = 0, axis; kn_spell_knows(node->inputs[1], i, &axis); i++)
        axes |= 1u << from_front(axis, node->outputs[0]);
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
        axes.at[axes.count++] = from_front(axis, x);
    if (x->type.rank == node->outputs[0]->type.rank)
        return kn_ms_id(self, x);
    return emit_on(self, node, name, 1, KN_MS_ATTRIBUTES(KN_MS_INTS("axis", axes.at, axes.count)));
}

static const char *transpose(kn_ms_emitter *self, const kn_node *node, const char *name) {
    kn_ints perm = node->attrs.perm;
    for (int rank = node->inputs[0]->type.rank; perm.count < rank; perm.count++)
        perm.at[perm.count] = rank - 1 - perm.count;
    if (perm.count < 2)
        return kn_ms_id(self, node->inputs[0]);
    return emit_with(self, node, name,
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
    return emit_to(
        self, node, name, KN_MS_IDS(tuple),
        KN_MS_ATTRIBUTES(KN_MS_INT("axis", from_front(node->attrs.axis, node->inputs[0])),
                         KN_MS_INT("N", node->input_count),
                         KN_MS_INT("inputNums", node->input_count)));
}

static const char *gather(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const char *x = kn_ms_id(self, node->inputs[0]), *at = kn_ms_id(self, node->inputs[1]);
    const char *axis =
        kn_ms_emit_literal(self, KN_MS_INT("", from_front(node->attrs.axis, node->inputs[0])));
    if (node->op == &kn_op_gather_elements)
        return emit_to(self, node, name, KN_MS_IDS(x, axis, at), NULL);
    return emit_to(self, node, name, KN_MS_IDS(x, at, axis),
                   KN_MS_ATTRIBUTES(KN_MS_INT("batch_dims", 0)));
}

/* The reduction's attribute changed both its name and its type. */
static const char *scatter_elements(kn_ms_emitter *self, const kn_node *node, const char *name) {
    int64_t reduction = node->attrs.scatter.reduction;
    return emit_on(
        self, node, name, 3,
        KN_MS_ATTRIBUTES(KN_MS_INT("axis", from_front(node->attrs.scatter.axis, node->inputs[0])),
                         KN_MS_TEXT("reduction", reduction ? "add" : "none"),
                         KN_MS_INT("reduce", reduction)));
}

static const char *non_zero(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *output = &node->outputs[0]->type;
    kn_type rows = {KILN_INT64, 2, {output->dims[1], output->dims[0]}};
    const char *x = kn_ms_id(self, node->inputs[0]);
    x = kn_ms_emit(self, name, KN_MS_IDS(x), NULL, kn_ms_typed(&rows));
    const char *perm = kn_ms_emit_literal(self, KN_MS_INTS("", ((int64_t[]){1, 0}), 2));
    return emit_to(self, node, "Transpose", KN_MS_IDS(x, perm), NULL);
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
            axis = from_front(axis, x);
        if (steps)
            kn_spell_knows(steps, i, &step);
        kn_spell_knows(starts, i, &start);
        kn_spell_knows(ends, i, &end);
        int64_t most = x->type.dims[axis] < 0 ? INT32_MAX : x->type.dims[axis];
        cut.count = KN_MAX(cut.count, (int)axis + 1);
        cut.strides[axis] = KN_MAX(KN_MIN(step, INT32_MAX), -INT32_MAX);
        if (start != (step < 0 ? -1 : 0)) {
            cut.from_edge &= ~(1 << axis);
            cut.begin[axis] = KN_MAX(KN_MIN(start, most), -most);
        }
        if (step < 0 ? end >= -most : end < most || !most) {
            cut.to_edge &= ~(1 << axis);
            cut.end[axis] = KN_MAX(KN_MIN(end, most), -most);
        }
    }
    const char *id = kn_ms_id(self, x);
    const char *begin = kn_value_known(starts) ? NULL : kn_ms_id(self, starts);
    return emit_slice(self, id, &cut, begin, kn_value_known(ends) ? NULL : kn_ms_id(self, ends),
                      &node->outputs[0]->type);
}

static const char *shape(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *part = &node->outputs[0]->type;
    kn_type whole = {KILN_INT64, 1, {node->inputs[0]->type.rank}};
    const char *x = kn_ms_id(self, node->inputs[0]);
    const char *all = kn_ms_emit(self, name, KN_MS_IDS(x), NULL, kn_ms_typed(&whole));
    int64_t first = KN_MAX(from_front(node->attrs.shape.start, node->inputs[0]), 0);
    slicing cut = {1, {first}, {first + part->dims[0]}, {1}};
    return kn_type_equal(part, &whole) ? all : emit_slice(self, all, &cut, NULL, NULL, part);
}

/* It takes its multiples only as a tuple. */
static const char *tile(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const char *multiples = kn_ms_list_id(self, node->inputs[1]);
    if (!kn_value_known(node->inputs[1]))
        multiples = kn_ms_emit(
            self, "TensorToTuple", KN_MS_IDS(multiples), NULL,
            (kn_ms_result){MINDIR_KIND_SCALAR, .count = (size_t)node->inputs[0]->type.rank});
    return emit_with(self, node, name, multiples, NULL);
}

/* Of a scalar, or to a static shape. */
static const char *expand(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *output = &node->outputs[0]->type;
    if (kn_type_is_static(output))
        return emit_on(self, node, name, 1,
                       KN_MS_ATTRIBUTES(KN_MS_INTS("shape", output->dims, output->rank)));
    const char *value = kn_ms_id(self, node->inputs[0]), *shape = kn_ms_id(self, node->inputs[1]);
    return emit_to(self, node, "FillV2", KN_MS_IDS(shape, value), NULL);
}

static const char *fill(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_scalar *scalar = &node->attrs.value;
    const char *shape = kn_ms_id(self, node->inputs[0]);
    const char *value =
        kn_ms_emit_data(self, &(kn_type){node->outputs[0]->type.dtype}, &scalar->bits);
    return emit_to(self, node, name, KN_MS_IDS(shape, value), NULL);
}

static const char *range(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return emit_on(self, node, name, 3, KN_MS_ATTRIBUTES(KN_MS_INT("maxlen", 1000000)));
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
    return emit_to(
        self, node, name, KN_MS_IDS(x, pairs, value),
        KN_MS_ATTRIBUTES(KN_MS_TEXT("mode", "constant"), KN_MS_BOOL("paddings_contiguous", true)));
}

static bool is_number(const kn_value *value, double number) {
    return value && value->constant &&
           kn_load_real(value->type.dtype, value->constant->data, 0) == number;
}

static bool is_single_or_half(const kn_node *node) {
    kiln_dtype dtype = node->inputs[0]->type.dtype;
    return dtype == KILN_FLOAT32 || dtype == KILN_FLOAT16;
}

static bool is_relu6(const kn_node *node) {
    return is_single_or_half(node) && is_number(kn_node_input(node, 1), 0) &&
           is_number(kn_node_input(node, 2), 6);
}

static bool is_usual_hard_sigmoid(const kn_node *node) {
    return node->attrs.activation.alpha == 1.0f / 6 && node->attrs.activation.beta == 0.5f;
}

static bool is_usual_elu(const kn_node *node) {
    return node->attrs.activation.alpha == 1;
}

static bool is_tanh_gelu(const kn_node *node) {
    return is_single_or_half(node) && node->attrs.approximate == KN_GELU_TANH;
}

static bool keeps_rows(const kn_node *node) {
    return node->attrs.axis == 1 && node->inputs[0]->type.rank > 1;
}

/* One slope, or one for each channel. */
static bool has_channel_slopes(const kn_node *node) {
    const kn_type *x = &node->inputs[0]->type;
    if (x->rank < 2 || !is_single_or_half(node))
        return false;
    if (node->op == &kn_op_leaky_relu)
        return true;
    const kn_type *slope = &node->inputs[1]->type;
    int64_t count = kn_type_span(slope, 0, slope->rank);
    int channels = 1 - (x->rank - slope->rank);
    return count == 1 || (count > 0 && channels >= 0 && slope->dims[channels] == count);
}

static bool normalises_images(const kn_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->type.dtype != KILN_FLOAT32)
            return false;
    return node->inputs[0]->type.rank == 4 && node->attrs.epsilon > 0 && node->attrs.epsilon <= 1;
}

/* The scale and the bias have just the shape of what is normalised. */
static bool has_whole_scale(const kn_node *node) {
    const kn_type *x = &node->inputs[0]->type;
    int axis = (int)from_front(node->attrs.layer_norm.axis, node->inputs[0]);
    kn_type whole = {KILN_FLOAT32, x->rank - axis};
    memcpy(whole.dims, x->dims + axis, (size_t)whole.rank * sizeof *x->dims);
    for (int i = 1; i < node->input_count; i++)
        if (!node->inputs[i] || !kn_type_equal(&node->inputs[i]->type, &whole))
            return false;
    return kn_type_is_static(&whole) && node->attrs.layer_norm.epsilon > 0;
}

const kn_ms_row kn_ms_rows[KN_OP_COUNT] = {
    [KN_OP_IF] = {"if", kn_ms_encode_if},
    [KN_OP_WHILE] = {"while", kn_ms_encode_while},
    [KN_OP_CALL] = {"function", kn_ms_encode_call},
    [KN_OP_IDENTITY] = {"Identity", plain},

    [KN_OP_CONV] = {"Conv2D", kn_ms_encode_conv, kn_ms_lower_conv},
    [KN_OP_CONV_TRANSPOSE] = {"Conv2DTranspose", kn_ms_encode_conv_transpose,
                              kn_ms_lower_conv_transpose},
    [KN_OP_MAX_POOL] = {"MaxPool", kn_ms_encode_pool, kn_ms_lower_max_pool},
    [KN_OP_AVERAGE_POOL] = {"AvgPool3D", kn_ms_encode_pool, kn_ms_lower_average_pool},
    [KN_OP_RESIZE] = {"ResizeBilinearV2", kn_ms_encode_resize, kn_ms_lower_resize},
    [KN_OP_GRID_SAMPLE] = {"GridSampler2D", kn_ms_encode_grid_sample, kn_ms_lower_grid_sample},
    [KN_OP_GEMM] = {"MatMul", kn_ms_encode_gemm, kn_ms_lower_gemm},
    [KN_OP_MATMUL] = {"MatMul", kn_ms_encode_gemm, kn_ms_lower_matmul},
    [KN_OP_LSTM] = {"LSTM", kn_ms_encode_lstm, kn_ms_lower_lstm},
    [KN_OP_BATCH_NORM] = {"BatchNorm", kn_ms_encode_batch_norm, .keeps = normalises_images},
    [KN_OP_LAYER_NORMALIZATION] = {"LayerNorm", kn_ms_encode_layer_norm, kn_ms_lower_layer_norm,
                                   has_whole_scale},

    [KN_OP_RELU] = {"ReLU", plain},
    [KN_OP_CLIP] = {"ReLU6", unary, .keeps = is_relu6},
    [KN_OP_PRELU] = {"PReLU", prelu, .keeps = has_channel_slopes},
    [KN_OP_LEAKY_RELU] = {.lower = kn_ms_lower_leaky_relu, .keeps = has_channel_slopes},
    [KN_OP_ELU] = {"Elu", elu, .keeps = is_usual_elu},
    [KN_OP_GELU] = {"GeLU", plain, .keeps = is_tanh_gelu},
    [KN_OP_HARD_SIGMOID] = {"HSigmoid", plain, .keeps = is_usual_hard_sigmoid},
    [KN_OP_HARD_SWISH] = {"HSwish", plain},
    [KN_OP_SIGMOID] = {"Sigmoid", plain},
    [KN_OP_TANH] = {"Tanh", plain},
    [KN_OP_SOFTMAX] = {"Softmax", softmax},
    [KN_OP_LOG_SOFTMAX] = {"LogSoftmax", softmax},

    [KN_OP_ADD] = {"Add", plain},
    [KN_OP_SUB] = {"Sub", plain},
    [KN_OP_MUL] = {"Mul", plain},
    [KN_OP_DIV] = {"RealDiv", divide},
    [KN_OP_MOD] = {"Mod", modulo},
    [KN_OP_POW] = {"Pow", plain, kn_ms_lower_pow},
    [KN_OP_MAX] = {"Maximum", plain, kn_ms_lower_variadic},
    [KN_OP_MIN] = {"Minimum", plain, kn_ms_lower_variadic},
    [KN_OP_BITWISE_AND] = {"BitwiseAnd", plain},
    [KN_OP_BITWISE_OR] = {"BitwiseOr", plain},
    [KN_OP_BITWISE_XOR] = {"BitwiseXor", plain},
    [KN_OP_EQUAL] = {"Equal", plain},
    [KN_OP_LESS] = {"Less", plain},
    [KN_OP_LESS_OR_EQUAL] = {"LessEqual", plain},
    [KN_OP_GREATER] = {"Greater", plain},
    [KN_OP_GREATER_OR_EQUAL] = {"GreaterEqual", plain},
    [KN_OP_AND] = {"LogicalAnd", plain},
    [KN_OP_OR] = {"LogicalOr", plain},
    [KN_OP_XOR] = {"NotEqual", plain},
    [KN_OP_NOT] = {"LogicalNot", plain},
    [KN_OP_WHERE] = {"Select", plain},
    [KN_OP_IS_NAN] = {"IsNan", plain},
    [KN_OP_IS_INF] = {.lower = kn_ms_lower_is_inf},
    [KN_OP_CAST] = {"Cast", cast},
    [KN_OP_ABS] = {"Abs", plain},
    [KN_OP_NEG] = {"Neg", plain},
    [KN_OP_SIGN] = {"Sign", plain},
    [KN_OP_FLOOR] = {"Floor", plain},
    [KN_OP_CEIL] = {"Ceil", plain},
    [KN_OP_ROUND] = {"Rint", plain},
    [KN_OP_RECIPROCAL] = {"Reciprocal", plain},
    [KN_OP_SQRT] = {"Sqrt", plain},
    [KN_OP_EXP] = {"Exp", plain},
    [KN_OP_LOG] = {"Log", plain},
    [KN_OP_ERF] = {"Erf", plain},
    [KN_OP_SIN] = {"Sin", plain},
    [KN_OP_COS] = {"Cos", plain},
    [KN_OP_TAN] = {"Tan", plain},
    [KN_OP_ASIN] = {"Asin", plain},
    [KN_OP_ACOS] = {"ACos", plain},
    [KN_OP_ATAN] = {"Atan", plain},
    [KN_OP_SINH] = {"Sinh", plain},
    [KN_OP_COSH] = {"Cosh", plain},
    [KN_OP_ASINH] = {"Asinh", plain},
    [KN_OP_ACOSH] = {"Acosh", plain},
    [KN_OP_ATANH] = {"Atanh", plain},

    [KN_OP_REDUCE_MEAN] = {"ReduceMean", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_SUM] = {"ReduceSum", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_PROD] = {"ReduceProd", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_MAX] = {"ReduceMax", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_MIN] = {"ReduceMin", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_L2] = {.lower = kn_ms_lower_reduce},
    [KN_OP_REDUCE_LOG_SUM_EXP] = {.lower = kn_ms_lower_reduce},
    [KN_OP_ARG_MAX] = {"Argmax", position, kn_ms_lower_arg},
    [KN_OP_ARG_MIN] = {"Argmin", position, kn_ms_lower_arg},
    [KN_OP_TOP_K] = {"TopK", top_k, kn_ms_lower_top_k},
    [KN_OP_CUM_SUM] = {"CumSum", cum_sum, kn_ms_lower_axes},

    [KN_OP_SHAPE] = {"TensorShape", shape},
    [KN_OP_RESHAPE] = {"Reshape", reshape},
    [KN_OP_FLATTEN] = {"Flatten", plain, .keeps = keeps_rows},
    [KN_OP_UNSQUEEZE] = {"ExpandDims", unsqueeze, kn_ms_lower_axes},
    [KN_OP_SQUEEZE] = {"Squeeze", squeeze, kn_ms_lower_axes},
    [KN_OP_TRANSPOSE] = {"Transpose", transpose},
    [KN_OP_CONCAT] = {"Concat", concat},
    [KN_OP_SLICE] = {"StridedSlice", slice, kn_ms_lower_slice},
    [KN_OP_SPLIT] = {.lower = kn_ms_lower_split},
    [KN_OP_TILE] = {"Tile", tile},
    [KN_OP_EXPAND] = {"BroadcastTo", expand, kn_ms_lower_expand},
    [KN_OP_CONSTANT_OF_SHAPE] = {"FillV2", fill},
    [KN_OP_RANGE] = {"Range", range},
    [KN_OP_PAD] = {"PadV3", pad, kn_ms_lower_pad},
    [KN_OP_GATHER] = {"Gather", gather},
    [KN_OP_GATHER_ELEMENTS] = {"GatherD", gather, kn_ms_lower_elements},
    [KN_OP_SCATTER_ELEMENTS] = {"TensorScatterElements", scatter_elements, kn_ms_lower_elements},
    [KN_OP_GATHER_ND] = {"GatherNd", plain, kn_ms_lower_coordinates},
    [KN_OP_SCATTER_ND] = {"TensorScatterUpdate", plain, kn_ms_lower_coordinates},
    [KN_OP_NON_ZERO] = {"NonZero", non_zero},
    [KN_OP_TRILU] = {.lower = kn_ms_lower_trilu},
    [KN_OP_DEPTH_TO_SPACE] = {.lower = kn_ms_lower_depth_to_space},
};
