/* The layers of networks, in the forms that lower_windows.c and lower_math.c leave them in. */
#include "formats/mindir/writing.h"

static kn_ms_result result_of(const kn_node *node) {
    return kn_ms_typed(&node->outputs[0]->type);
}

/* MindSpore's lists of sizes start with the batch's and the channels'. */
static kn_ints with_ones(const kn_ints *spatial) {
    kn_ints list = {spatial->count + 2, {1, 1}};
    memcpy(list.at + 2, spatial->at, (size_t)spatial->count * sizeof *list.at);
    return list;
}

/* Each axis's beginning and end together. */
static kn_ints paired(const kn_window_attrs *window) {
    int axes = window->strides.count;
    kn_ints pairs = {2 * axes};
    for (int i = 0; i < window->pads.count; i++)
        pairs.at[i % axes * 2 + i / axes] = window->pads.at[i];
    return pairs;
}

#define LIST(name, ints) KN_MS_INTS(name, (ints).at, (ints).count)

static const char *add_bias(kn_ms_emitter *self, const kn_node *node, const char *product) {
    if (node->input_count < 3)
        return product;
    const char *bias = kn_ms_id(self, node->inputs[2]);
    const char *format = node->outputs[0]->type.rank == 5 ? "NCDHW" : "NCHW";
    return kn_ms_emit(
        self, "BiasAdd", KN_MS_IDS(product, bias),
        KN_MS_ATTRIBUTES(KN_MS_TEXT("format", format), KN_MS_TEXT("data_format", format)),
        result_of(node));
}

static const char *emit_convolution(kn_ms_emitter *self, const kn_node *node, const char *name,
                                    const char *const *inputs, size_t count) {
    const kn_window_attrs *window = &node->attrs.window;
    kn_ints strides = with_ones(&window->strides), dilations = with_ones(&window->dilations);
    kn_ints pads = paired(window);
    bool is_3d = window->strides.count == 3;
    const kn_ms_literal *attributes = KN_MS_ATTRIBUTES(
        LIST("kernel_size", window->kernel_shape), LIST(is_3d ? "strides" : "stride", strides),
        LIST(is_3d ? "dilations" : "dilation", dilations), LIST("pad", pads),
        LIST("pad_list", pads), KN_MS_TEXT("pad_mode", window->auto_pad ? "same" : "pad"),
        KN_MS_INT("group", window->group), KN_MS_INT("groups", window->group),
        KN_MS_INT("out_channel", node->inputs[1]->type.dims[0]), KN_MS_INT("mode", 1),
        KN_MS_TEXT("format", is_3d ? "NCDHW" : "NCHW"));
    return add_bias(self, node, kn_ms_emit(self, name, inputs, count, attributes, result_of(node)));
}

const char *kn_ms_encode_conv(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const char *x = kn_ms_id(self, node->inputs[0]), *w = kn_ms_id(self, node->inputs[1]);
    return emit_convolution(self, node, node->inputs[0]->type.rank == 5 ? "Conv3D" : name,
                            KN_MS_IDS(x, w));
}

/* It takes its result's shape, which is a multiple of the input's and some more. */
const char *kn_ms_encode_conv_transpose(kn_ms_emitter *self, const kn_node *node,
                                        const char *name) {
    static const kn_type list = {KILN_INT64, 1, {4}};
    const kn_window_attrs *window = &node->attrs.window;
    const kn_type *output = &node->outputs[0]->type;
    const char *x = kn_ms_id(self, node->inputs[0]), *w = kn_ms_id(self, node->inputs[1]), *shape;
    if (kn_type_is_static(output)) {
        shape = kn_ms_emit_literal(self, KN_MS_INTS("", output->dims, 4));
    } else {
        int64_t times[4] = {1, 0}, plus[4] = {0, output->dims[1]};
        for (int i = 0; i < 2; i++) {
            times[2 + i] = window->strides.at[i];
            plus[2 + i] = (window->kernel_shape.at[i] - 1) * window->dilations.at[i] + 1 -
                          window->strides.at[i] + window->output_padding.at[i] -
                          window->pads.at[i] - window->pads.at[2 + i];
        }
        shape = kn_ms_emit(self, "TensorShape", KN_MS_IDS(x), NULL, kn_ms_typed(&list));
        const char *factors = kn_ms_emit_data(self, &list, times);
        shape = kn_ms_emit(self, "Mul", KN_MS_IDS(shape, factors), NULL, kn_ms_typed(&list));
        const char *addends = kn_ms_emit_data(self, &list, plus);
        shape = kn_ms_emit(self, "Add", KN_MS_IDS(shape, addends), NULL, kn_ms_typed(&list));
    }
    return emit_convolution(self, node, name, KN_MS_IDS(x, w, shape));
}

const char *kn_ms_encode_pool(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_window_attrs *window = &node->attrs.window;
    kn_ints kernel = with_ones(&window->kernel_shape), strides = with_ones(&window->strides);
    kn_ints pads = paired(window);
    bool is_3d = kernel.count == 5, averages = node->op == &kn_op_average_pool;
    kn_ms_literal attributes[10] = {LIST("kernel_size", kernel), LIST("strides", strides),
                                    KN_MS_TEXT("format", is_3d ? "NCDHW" : "NCHW"),
                                    KN_MS_TEXT("pad_mode", window->auto_pad ? "SAME"
                                                           : averages       ? "PAD"
                                                                            : "VALID")};
    if (is_3d) {
        attributes[4] = LIST("pad_list", pads);
        attributes[5] = averages ? KN_MS_BOOL("ceil_mode", false) : KN_MS_INT("ceil_mode", 0);
    }
    if (averages) {
        attributes[6] = LIST("pad", pads);
        attributes[7] = KN_MS_BOOL("count_include_pad", window->count_include_pad);
        attributes[8] = KN_MS_INT("divisor_override", 0);
    }
    const char *x = kn_ms_id(self, node->inputs[0]);
    return kn_ms_emit(self, is_3d && !averages ? "MaxPool3D" : name, KN_MS_IDS(x), attributes,
                      result_of(node));
}

const char *kn_ms_encode_resize(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_resize_attrs *resize = &node->attrs.resize;
    const char *x = kn_ms_id(self, node->inputs[0]),
               *size = node->inputs[3]->constant ? kn_ms_id(self, node->inputs[3])
                                                 : kn_ms_list_id(self, node->inputs[3]);
    return kn_ms_emit(
        self, resize->mode == KN_RESIZE_NEAREST ? "ResizeNearestNeighborV2" : name,
        KN_MS_IDS(x, size),
        KN_MS_ATTRIBUTES(
            KN_MS_BOOL("align_corners", resize->coordinates == KN_RESIZE_ALIGN_CORNERS),
            KN_MS_BOOL("half_pixel_centers", resize->coordinates == KN_RESIZE_HALF_PIXEL),
            KN_MS_TEXT("format", "NCHW")),
        result_of(node));
}

const char *kn_ms_encode_grid_sample(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_grid_sample_attrs *sample = &node->attrs.grid_sample;
    const char *x = kn_ms_id(self, node->inputs[0]), *grid = kn_ms_id(self, node->inputs[1]);
    return kn_ms_emit(self, name, KN_MS_IDS(x, grid),
                      KN_MS_ATTRIBUTES(KN_MS_INT("interpolation_mode", 0),
                                       KN_MS_INT("padding_mode", sample->padding_mode),
                                       KN_MS_BOOL("align_corners", sample->align_corners)),
                      result_of(node));
}

/* Gemm, and MatMul between tensors of one rank and one batch. */
const char *kn_ms_encode_gemm(kn_ms_emitter *self, const kn_node *node, const char *name) {
    kn_gemm_attrs gemm = node->op == &kn_op_gemm ? node->attrs.gemm : (kn_gemm_attrs){0};
    const char *x = kn_ms_id(self, node->inputs[0]), *y = kn_ms_id(self, node->inputs[1]);
    const kn_ms_literal *attributes = KN_MS_ATTRIBUTES(
        KN_MS_BOOL("transpose_a", gemm.trans_a), KN_MS_BOOL("transpose_b", gemm.trans_b),
        KN_MS_BOOL("transpose_x1", gemm.trans_a), KN_MS_BOOL("transpose_x2", gemm.trans_b));
    return add_bias(self, node,
                    kn_ms_emit(self, node->outputs[0]->type.rank > 2 ? "BatchMatMul" : name,
                               KN_MS_IDS(x, y), attributes, result_of(node)));
}

/* The first of `count` results, the others of which only training needs. */
static const char *emit_first(kn_ms_emitter *self, const kn_node *node, const char *name,
                              const kn_ms_literal *attributes, const kn_type *other, size_t count) {
    const char *inputs[5];
    kn_type types[5] = {node->outputs[0]->type, *other, *other, *other, *other};
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = kn_ms_id(self, node->inputs[i]);
    const char *all = kn_ms_emit(self, name, inputs, (size_t)node->input_count, attributes,
                                 (kn_ms_result){MINDIR_KIND_TUPLE, types, count});
    return kn_ms_emit_item(self, all, 0, types);
}

const char *kn_ms_encode_batch_norm(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return emit_first(self, node, name,
                      KN_MS_ATTRIBUTES(KN_MS_BOOL("is_training", false),
                                       KN_MS_REAL("epsilon", node->attrs.epsilon),
                                       KN_MS_REAL("momentum", 0.1f), KN_MS_TEXT("format", "NCHW")),
                      &node->inputs[1]->type, 5);
}

const char *kn_ms_encode_layer_norm(kn_ms_emitter *self, const kn_node *node, const char *name) {
    int64_t axis = node->attrs.layer_norm.axis;
    kn_type statistic = node->outputs[0]->type;
    statistic.dtype = KILN_FLOAT32;
    for (int64_t i = axis; i < statistic.rank; i++)
        statistic.dims[i] = 1;
    return emit_first(self, node, name,
                      KN_MS_ATTRIBUTES(KN_MS_INT("begin_norm_axis", axis),
                                       KN_MS_INT("begin_params_axis", axis),
                                       KN_MS_REAL("epsilon", node->attrs.layer_norm.epsilon)),
                      &statistic, 3);
}

/* Gates `order` of a weight [1, 4 * hidden, columns] or of half a bias, as a column [n, 1, 1]. */
static const char *emit_gates(kn_ms_emitter *self, const kn_value *weight, const int64_t order[4],
                              kn_type *type) {
    static const kn_type four = {KILN_INT64, 1, {4}};
    int64_t size = weight->type.dims[1] * (weight->type.rank == 3 ? weight->type.dims[2] : 1);
    int64_t rows = weight->type.rank == 3 ? 4 : 8;
    kn_type gates = {weight->type.dtype, 2, {rows, size / rows}};
    const char *id = kn_ms_id(self, weight);
    const char *shape = kn_ms_emit_literal(self, KN_MS_INTS("", gates.dims, 2));
    id = kn_ms_emit(self, "Reshape", KN_MS_IDS(id, shape), NULL, kn_ms_typed(&gates));
    gates.dims[0] = 4;
    const char *indices = kn_ms_emit_data(self, &four, order);
    const char *axis = kn_ms_emit_literal(self, KN_MS_INT("", 0));
    id = kn_ms_emit(self, "Gather", KN_MS_IDS(id, indices, axis),
                    KN_MS_ATTRIBUTES(KN_MS_INT("batch_dims", 0)), kn_ms_typed(&gates));
    *type = (kn_type){gates.dtype, 3, {4 * gates.dims[1], 1, 1}};
    shape = kn_ms_emit_literal(self, KN_MS_INTS("", type->dims, 3));
    return kn_ms_emit(self, "Reshape", KN_MS_IDS(id, shape), NULL, kn_ms_typed(type));
}

/* W, R and the first half of B, which lowering has added the second to, in one column. */
static const char *emit_lstm_weights(kn_ms_emitter *self, const kn_node *node) {
    static const int64_t own_order[] = {0, 2, 3, 1};
    const char *parts[3];
    kn_type types[3], whole = {node->inputs[1]->type.dtype, 3, {0, 1, 1}};
    for (int i = 0; i < 3; i++) {
        parts[i] = emit_gates(self, node->inputs[1 + i], own_order, &types[i]);
        whole.dims[0] += types[i].dims[0];
    }
    const char *tuple =
        kn_ms_emit(self, "MakeTuple", parts, 3, NULL, (kn_ms_result){MINDIR_KIND_TUPLE, types, 3});
    return kn_ms_emit(self, "Concat", KN_MS_IDS(tuple), KN_MS_ATTRIBUTES(KN_MS_INT("axis", 0)),
                      kn_ms_typed(&whole));
}

const char *kn_ms_encode_lstm(kn_ms_emitter *self, const kn_node *node, const char *name) {
    static const kn_type unused = {KILN_FLOAT32, 2, {1, 1}};
    const kn_type *all = &node->outputs[0]->type, *last = &node->outputs[1]->type;
    kn_type types[] = {
        {all->dtype, 3, {all->dims[0], all->dims[2], all->dims[3]}}, *last, *last, unused, unused};
    const char *inputs[4];
    static const int order[] = {0, 5, 6};
    for (size_t i = 0; i < KN_COUNT_OF(order); i++)
        inputs[i] = kn_ms_id(self, node->inputs[order[i]]);
    inputs[3] = emit_lstm_weights(self, node);
    const kn_ms_literal *attributes =
        KN_MS_ATTRIBUTES(KN_MS_INT("input_size", node->inputs[1]->type.dims[2]),
                         KN_MS_INT("hidden_size", all->dims[3]), KN_MS_INT("num_layers", 1),
                         KN_MS_BOOL("has_bias", true), KN_MS_BOOL("bidirectional", false),
                         KN_MS_REAL("dropout", 0), KN_MS_INT("proj_size", 0));
    const char *results = kn_ms_emit(self, name, inputs, KN_COUNT_OF(inputs), attributes,
                                     (kn_ms_result){MINDIR_KIND_TUPLE, types, KN_COUNT_OF(types)});
    for (size_t i = 1; i < 3; i++)
        self->scope->ids[node->outputs[i]->id] = kn_ms_emit_item(self, results, i, last);
    const char *y = kn_ms_emit_item(self, results, 0, types);
    const char *axis = kn_ms_emit_literal(self, KN_MS_INT("", 1));
    return kn_ms_emit(self, "ExpandDims", KN_MS_IDS(y, axis), NULL, result_of(node));
}
