/* Bringing each node into the form of one of GraphEngine's operators. A node that cannot take such
 * a form stays as it is, for draft.c to refuse. */
#include "formats/air/lower.h"

#include "formats/air/operators.h"
#include "graph/rewrite.h"
#include "passes/decompose.h"
#include "passes/passes.h"

typedef kn_air_site site;
typedef kn_value *lowering(site *s);

static kn_value *with_axis(site *s, const kn_op *op, kn_value *x, int64_t axis) {
    return KN_BUILD(s->b, op, NULL, x, KN_BUILD_INTS(s->b, axis));
}

static kn_value *sizes_at(site *s, kn_value *x, const kn_ints *axes) {
    kn_ints fixed = {axes->count};
    bool is_fixed = true;
    for (int i = 0; i < axes->count; i++) {
        fixed.at[i] = x->type.dims[axes->at[i]];
        is_fixed = is_fixed && fixed.at[i] >= 0;
    }
    if (is_fixed)
        return kn_build_ints(s->b, fixed.at, fixed.count);
    return KN_APPLY(s->b, gather, KN_APPLY(s->b, shape, x),
                    kn_build_ints(s->b, axes->at, axes->count));
}

static kn_ints counting(int64_t first, int64_t count) {
    kn_ints ints = {0};
    for (; ints.count < count; ints.count++)
        ints.at[ints.count] = first + ints.count;
    return ints;
}

static kn_value *lower_global_pool(site *s) {
    kn_ints axes = counting(2, s->in[0]->type.rank - 2);
    return KN_APPLY(s->b, reduce_mean, s->in[0], kn_build_ints(s->b, axes.at, axes.count));
}

static kn_value *scaled(site *s, kn_value *x, float factor) {
    return factor == 1 ? x : KN_APPLY(s->b, mul, x, kn_build_scalar(s->b, x->type.dtype, factor));
}

static kn_value *lower_gemm(site *s) {
    kn_gemm_attrs given = s->attrs.gemm;
    kn_value *bias = s->node->input_count > 2 ? scaled(s, s->in[2], given.beta) : NULL;
    int64_t columns = s->node->outputs[0]->type.dims[1];
    bool takes_bias =
        bias && given.alpha == 1 && bias->type.rank == 1 && bias->type.dims[0] == columns;
    s->attrs.gemm.alpha = s->attrs.gemm.beta = 1;
    kn_value *y =
        KN_BUILD(s->b, &kn_op_gemm, &s->attrs, s->in[0], s->in[1], takes_bias ? bias : NULL);
    y = scaled(s, y, given.alpha);
    return bias && !takes_bias ? KN_APPLY(s->b, add, y, bias) : y;
}

/* Two matrices, or two stacks of one rank. */
static kn_value *lower_matmul(site *s) {
    bool is_row = s->in[0]->type.rank == 1, is_column = s->in[1]->type.rank == 1;
    if (is_column)
        s->in[1] = with_axis(s, &kn_op_unsqueeze, s->in[1], 1);
    int rank = KN_MAX(s->in[0]->type.rank, s->in[1]->type.rank);
    for (int i = 0; i < 2; i++) {
        kn_ints axes = counting(0, rank - s->in[i]->type.rank);
        if (axes.count)
            s->in[i] =
                KN_APPLY(s->b, unsqueeze, s->in[i], kn_build_ints(s->b, axes.at, axes.count));
    }
    kn_value *y = KN_BUILD(s->b, rank == 2 ? &kn_op_gemm : &kn_op_matmul, NULL, s->in[0], s->in[1]);
    y = is_row ? with_axis(s, &kn_op_squeeze, y, -2) : y;
    return is_column ? with_axis(s, &kn_op_squeeze, y, -1) : y;
}

static kn_value *lower_recurrent(site *s) {
    s->attrs.recurrent.hidden_size = s->in[2]->type.dims[2];
    return NULL;
}

static kn_value *lower_clip(site *s) {
    kn_value *x = s->in[0];
    if (s->node->input_count == 1)
        return x;
    if (s->node->input_count == 2)
        return KN_APPLY(s->b, max, x, s->in[1]);
    return s->in[1] ? NULL : KN_APPLY(s->b, min, x, s->in[2]);
}

static kn_value *lower_chain(site *s) {
    kn_value *y = s->in[0];
    for (int i = 1; i < s->node->input_count; i++)
        y = KN_BUILD(s->b, s->node->op, NULL, y, s->in[i]);
    return y;
}

static kn_value *lower_xor(site *s) {
    return KN_APPLY(s->b, not, KN_APPLY(s->b, equal, s->in[0], s->in[1]));
}

/* Both operands need one element type, and an integer base cannot take a fraction. */
static kn_value *lower_pow(site *s) {
    kiln_dtype base = s->in[0]->type.dtype;
    bool is_mixed = !kn_dtype_is_float(base) && kn_dtype_is_float(s->in[1]->type.dtype);
    for (int i = 0; i < 2; i++)
        s->in[i] = kn_build_cast(s->b, s->in[i], is_mixed ? KILN_FLOAT64 : base);
    return kn_build_cast(s->b, kn_air_rebuild(s), base);
}

static kn_value *reduced(site *s, const kn_op *op, kn_value *x, bool keeps) {
    kn_attrs attrs = s->attrs;
    attrs.reduce.keep_dims = keeps;
    return KN_BUILD(s->b, op, &attrs, x, s->node->input_count > 1 ? s->in[1] : NULL);
}

static kn_value *lower_norm(site *s) {
    kn_value *x = kn_build_widened(s->b, s->in[0]);
    kn_value *sum =
        reduced(s, &kn_op_reduce_sum, KN_APPLY(s->b, mul, x, x), s->attrs.reduce.keep_dims);
    return kn_build_cast(s->b, KN_APPLY(s->b, sqrt, sum), s->in[0]->type.dtype);
}

/* Less the largest term, so that nothing overflows. An infinite one would give NaN. */
static kn_value *lower_log_sum_exp(site *s) {
    kn_builder *b = s->b;
    bool keeps = s->attrs.reduce.keep_dims;
    kn_value *x = s->in[0], *top = reduced(s, &kn_op_reduce_max, x, true);
    top = KN_APPLY(b, where, KN_APPLY(b, is_inf, top), kn_build_scalar(b, x->type.dtype, 0), top);
    kn_value *sum =
        reduced(s, &kn_op_reduce_sum, KN_APPLY(b, exp, KN_APPLY(b, sub, x, top)), keeps);
    return KN_APPLY(b, add, KN_APPLY(b, log, sum), reduced(s, &kn_op_reduce_max, top, keeps));
}

static kn_value *lower_arg_extreme(site *s) {
    if (!s->attrs.arg.keep_dims)
        return NULL;
    s->attrs.arg.keep_dims = 0;
    return with_axis(s, &kn_op_unsqueeze, kn_air_rebuild(s), s->attrs.arg.axis);
}

static kn_value *lower_shape(site *s) {
    int rank = s->in[0]->type.rank;
    int64_t start = s->attrs.shape.start, count = s->node->outputs[0]->type.dims[0];
    kn_ints axes = counting(start < 0 ? KN_MAX(start + rank, 0) : KN_MIN(start, rank), count);
    return count == rank ? KN_APPLY(s->b, shape, s->in[0]) : sizes_at(s, s->in[0], &axes);
}

static bool holds_below(const kn_value *list, int64_t least) {
    const kiln_tensor *known = kn_value_known(list);
    for (size_t i = 0; known && i < kn_type_count(&known->type); i++)
        if (kn_load_int(known->type.dtype, known->data, i) < least)
            return true;
    return !known;
}

/* GraphEngine's definition gives a zero no meaning, so only an empty result's shape keeps one. */
static kn_value *lower_reshape(site *s) {
    const kn_type *y = &s->node->outputs[0]->type;
    int64_t dims[KN_MAX_RANK];
    int dynamic = 0;
    for (int i = 0; i < y->rank; i++) {
        dims[i] = KN_MAX(y->dims[i], -1);
        dynamic += dims[i] < 0;
    }
    if (dynamic <= 1) {
        s->in[1] = kn_build_ints(s->b, dims, y->rank);
    } else if (!s->attrs.allow_zero && s->in[0]->type.rank) {
        kn_ints axes = counting(0, y->rank);
        for (int i = 0; i < axes.count; i++)
            axes.at[i] = KN_MIN(i, s->in[0]->type.rank - 1);
        kn_value *copies = KN_APPLY(s->b, equal, s->in[1], kn_build_scalar(s->b, KILN_INT64, 0));
        s->in[1] = KN_APPLY(s->b, where, copies, sizes_at(s, s->in[0], &axes), s->in[1]);
    }
    return NULL;
}

/* GraphEngine's indices do not count from the end. */
static kn_value *lower_indices(site *s) {
    kn_value *x = s->in[0], *indices = s->in[1];
    const kn_type *type = &indices->type;
    if (!holds_below(indices, 0))
        return NULL;
    kn_value *sizes;
    if (s->node->op == &kn_op_gather_nd) {
        kn_ints axes = counting(0, type->dims[type->rank - 1]);
        sizes = sizes_at(s, x, &axes);
    } else {
        int64_t axis = *kn_air_axis(s->node->op, &s->attrs);
        sizes = sizes_at(s, x, &(kn_ints){1, {axis < 0 ? axis + x->type.rank : axis}});
        sizes = with_axis(s, &kn_op_squeeze, sizes, 0);
    }
    kn_value *wraps = KN_APPLY(s->b, less, indices, kn_build_scalar(s->b, type->dtype, 0));
    kn_value *wrapped = KN_APPLY(s->b, add, indices, kn_build_cast(s->b, sizes, type->dtype));
    s->in[1] = KN_APPLY(s->b, where, wraps, wrapped, indices);
    return NULL;
}

/* Equal parts, of which the last may be smaller. */
static kn_value *lower_split(site *s) {
    if (s->node->input_count > 1)
        return NULL;
    kn_builder *b = s->b;
    int64_t axis = s->attrs.split.axis, parts = s->node->output_count;
    axis += axis < 0 ? s->in[0]->type.rank : 0;
    kn_value *size = sizes_at(s, s->in[0], &(kn_ints){1, {axis}});
    kn_value *others = KN_BUILD_INTS(b, parts - 1);
    kn_value *part = KN_APPLY(b, div, KN_APPLY(b, add, size, others), KN_BUILD_INTS(b, parts));
    kn_value *last = KN_APPLY(b, sub, size, KN_APPLY(b, mul, part, others));
    kn_value *sizes =
        KN_BUILD(b, &kn_op_concat, &(kn_attrs){.axis = 0}, KN_APPLY(b, expand, part, others), last);
    s->attrs.split.num_outputs = 0;
    return KN_BUILD(b, &kn_op_split, &s->attrs, s->in[0], sizes);
}

/* Padding for every axis. */
static kn_value *lower_pad(site *s) {
    const kiln_tensor *axes = s->node->input_count > 3 ? kn_value_known(s->in[3]) : NULL;
    if (!axes)
        return NULL;
    int64_t rank = s->in[0]->type.rank, count = (int64_t)kn_type_count(&axes->type);
    int64_t places[2 * KN_MAX_RANK];
    for (int i = 0; i < 2 * rank; i++)
        places[i] = 2 * count;
    for (int64_t i = 0; i < count; i++) {
        int64_t axis = (kn_load_int(axes->type.dtype, axes->data, (size_t)i) + rank) % rank;
        places[axis] = i;
        places[rank + axis] = count + i;
    }
    kn_value *pads =
        KN_BUILD(s->b, &kn_op_concat, &(kn_attrs){.axis = 0}, s->in[1], KN_BUILD_INTS(s->b, 0));
    pads = KN_APPLY(s->b, gather, pads, kn_build_ints(s->b, places, 2 * (int)rank));
    return KN_BUILD(s->b, &kn_op_pad, &s->attrs, s->in[0], pads, s->in[2]);
}

static kn_value *lower_constant_of_shape(site *s) {
    kn_type scalar = {s->node->outputs[0]->type.dtype};
    return KN_APPLY(s->b, expand, kn_build_data(s->b, &scalar, &s->attrs.value.bits), s->in[0]);
}

static lowering *lowering_of(const kn_op *op) {
    static const struct {
        const kn_op *op;
        lowering *lower;
    } table[] = {
        {&kn_op_conv, kn_air_lower_window},
        {&kn_op_conv_transpose, kn_air_lower_window},
        {&kn_op_max_pool, kn_air_lower_window},
        {&kn_op_average_pool, kn_air_lower_window},
        {&kn_op_global_average_pool, lower_global_pool},
        {&kn_op_gemm, lower_gemm},
        {&kn_op_matmul, lower_matmul},
        {&kn_op_lstm, lower_recurrent},
        {&kn_op_gru, lower_recurrent},
        {&kn_op_clip, lower_clip},
        {&kn_op_max, lower_chain},
        {&kn_op_min, lower_chain},
        {&kn_op_xor, lower_xor},
        {&kn_op_pow, lower_pow},
        {&kn_op_reduce_l2, lower_norm},
        {&kn_op_reduce_log_sum_exp, lower_log_sum_exp},
        {&kn_op_arg_max, lower_arg_extreme},
        {&kn_op_arg_min, lower_arg_extreme},
        {&kn_op_shape, lower_shape},
        {&kn_op_reshape, lower_reshape},
        {&kn_op_gather, lower_indices},
        {&kn_op_gather_elements, lower_indices},
        {&kn_op_gather_nd, lower_indices},
        {&kn_op_scatter_elements, lower_indices},
        {&kn_op_split, lower_split},
        {&kn_op_pad, lower_pad},
        {&kn_op_constant_of_shape, lower_constant_of_shape},
    };
    for (size_t i = 0; i < KN_COUNT_OF(table); i++)
        if (table[i].op == op)
            return table[i].lower;
    return NULL;
}

static kiln_status lower_node(kn_rewriter *rewriter, const kn_node *node) {
    lowering *lower = lowering_of(node->op);
    if (!lower)
        return kn_rewrite_keep(rewriter, node);
    kn_builder builder = {rewriter->target, node->name};
    site s = {&builder, node, .attrs = node->attrs};
    KN_TRY(kn_rewrite_inputs(rewriter, node, &s.in));
    kn_value *first = lower(&s);
    first = first ? first : kn_air_rebuild(&s);
    for (int i = 0; i < node->output_count; i++)
        kn_rewrite_map(rewriter, node->outputs[i], i ? kn_build_result(&builder, first, i) : first);
    return builder.status;
}

static bool has_equivalent(const kn_node *node, void *context) {
    (void)context;
    return kn_air_operator_for(node) || lowering_of(node->op);
}

/* GraphEngine wants each output to be a result of its own. */
static kiln_status separate_outputs(kn_graph *graph) {
    bool *is_output = kn_arena_alloc(&graph->arena, graph->values.count, sizeof *is_output);
    if (!is_output)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        kn_output *output = &graph->outputs.items[i];
        kn_value *value = output->value;
        if (!value->producer || is_output[value->id])
            KN_TRY(kn_graph_add_node(graph, output->name, &kn_op_identity, NULL, &value, 1,
                                     &output->value));
        is_output[value->id] = true;
    }
    return KILN_OK;
}

kiln_status kn_air_lower(const kn_graph *source, kn_graph **target) {
    kn_graph *simple, *lowered;
    KN_TRY(kn_decompose(source, has_equivalent, NULL, &simple));
    kiln_status status = kn_rewrite(simple, &(kn_rewrite_options){lower_node}, &lowered);
    kn_graph_release(simple);
    KN_TRY(status);
    status = kn_fold_constants(lowered, target);
    kn_graph_release(lowered);
    KN_TRY(status);
    status = separate_outputs(*target);
    if (status != KILN_OK)
        kn_graph_release(*target);
    return status;
}
