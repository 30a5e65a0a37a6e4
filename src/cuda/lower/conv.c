/* Convolutions. A depthwise one is bound by memory and gets a generated kernel, which can fuse
 * anything. The others become layers. */
#include "cuda/lower/tail.h"

enum { X, W, BIAS };

/* A list as something that broadcasts along axis 1 of `rank` axes. */
static kn_view by_channel(kn_view list, int rank) {
    list.type.rank = rank - 1;
    for (int i = 1; i < list.type.rank; i++)
        list.type.dims[i] = 1;
    return list;
}

/* Declares w2, w3... as the tap, and gives that position in the weights. */
static kn_at weights_at(kn_source *source, int rank, int lane_axis) {
    for (int i = 2; i < rank; i++)
        kn_source_line(source, "const idx w%d = k%d;", i, i);
    return (kn_at){'w', rank, lane_axis};
}

static kiln_status begin_tail(kn_cuda_lowering *lowering, const kn_node *node, kn_cuda_tail *tail,
                              kn_view *bias, kiln_dtype bias_type) {
    const kn_value *given = kn_node_input(node, BIAS);
    int rank = node->inputs[X]->type.rank;
    if (given && !kn_value_known(given)) {
        KN_TRY(kn_cuda_tail_begin(lowering, node, 1, NULL, 1, tail));
        KN_TRY(kn_cuda_read_as(lowering, given, &(kn_order){0}, bias_type, bias));
    } else {
        KN_TRY(kn_cuda_tail_begin(lowering, node, 1, given, 1, tail));
        if (node->op->code == KN_OP_CONV)
            KN_TRY(kn_cuda_tail_fold(lowering, tail));
        KN_TRY(kn_cuda_tail_bias(lowering, tail, bias_type, bias));
    }
    *bias = by_channel(*bias, rank);
    return KILN_OK;
}

static kiln_status read_weights(kn_cuda_lowering *lowering, const kn_node *node,
                                const kn_cuda_tail *tail, const kn_order *order, int64_t inputs,
                                kn_view *view) {
    kiln_dtype stored = kn_cuda_layer_storage(lowering);
    if (!tail->weights)
        return kn_cuda_read_as(lowering, node->inputs[W], order, stored, view);
    kn_type type = node->inputs[W]->type;
    type.dims[1] = inputs;
    *view = kn_packed_view(&type, stored, order);
    return kn_cuda_add_constant(lowering, tail->weights, tail->scales, 0, view);
}

/* The taps outermost, then axis `next`, then the other of the first two. */
static kn_order taps_first(int rank, int next) {
    kn_order order = {0};
    for (int i = 2; i < rank; i++)
        order.axes[i - 2] = i;
    order.axes[rank - 2] = next;
    order.axes[rank - 1] = !next;
    return order;
}

static kiln_status lower_depthwise(kn_cuda_lowering *lowering, const kn_node *node,
                                   const kn_window *window) {
    int rank = node->inputs[X]->type.rank;
    kn_order order = kn_channels_last_order(rank), weight_order = taps_first(rank, 1);
    kn_cuda_tail tail;
    kn_view weights, bias;
    kn_epilogue epilogue;
    KN_TRY(kn_cuda_settle(lowering, node->inputs[X]));
    KN_TRY(begin_tail(lowering, node, &tail, &bias, KILN_FLOAT32));
    KN_TRY(read_weights(lowering, node, &tail, &weight_order, 1, &weights));
    KN_TRY(kn_cuda_take_epilogue(lowering, tail.result, &order, true, &epilogue));

    kn_source source;
    kn_source_begin(&source, lowering, &epilogue.view.type, &order,
                    kn_window_width(&epilogue.view));
    int sum = bias.slot ? kn_source_load(&source, &bias, source.own)
                        : kn_source_let(&source, KILN_FLOAT32, "0");
    kn_source_line(&source, "const idx x0 = c0, x1 = c1, w0 = c1;");
    kn_at at = kn_source_begin_taps(&source, window, rank, false);
    int x = kn_source_value(&source, node->inputs[X], at);
    int w = kn_source_load(&source, &weights, weights_at(&source, rank, at.lane_axis < 0 ? -1 : 0));
    kn_source_line(&source, "LANES ADD_PRODUCT(t%d[v], inside ? t%d[v] : 0, t%d[v]);", sum, x, w);
    kn_source_end_taps(&source, rank);
    kn_source_epilogue(&source, &epilogue, sum);
    return kn_source_launch(&source, node, node->name, "depthwise");
}

static void write_sum(kn_source *source, const kn_cuda_layer *layer, const kn_view *views,
                      int sum) {
    const kn_cuda_conv *conv = &layer->conv;
    int rank = views[KN_CUDA_X].type.rank;
    const kn_code depth = kn_source_size(source, conv->inputs / conv->groups);
    const kn_code outputs = kn_source_size(source, conv->outputs / conv->groups);
    kn_source_line(source, "const idx first = c1 / %s * %s;", outputs.text, depth.text);
    kn_at at = kn_source_begin_taps(source, &conv->window, rank, false);
    kn_source_line(source, "if (inside) for (idx w1 = 0; w1 < %s; w1++) {", depth.text);
    kn_source_line(source, "const idx x0 = c0, x1 = first + w1, w0 = c1;");
    int x = kn_source_load(source, &views[KN_CUDA_X], at);
    int w = kn_source_load(source, &views[KN_CUDA_WEIGHTS], weights_at(source, rank, -1));
    kn_source_line(source, "ADD_PRODUCT(t%d[0], t%d[0], t%d[0]); }", sum, x, w);
    kn_source_end_taps(source, rank);
}

/* Tensor cores take channels in whole vectors, and cuDNN would otherwise pad a picture's three in
 * a launch of its own. Here it is part of the change of layout. */
static int64_t padded_channels(const kn_cuda_lowering *lowering, const kn_node *node) {
    int64_t channels = node->inputs[X]->type.dims[1];
    if (lowering->precision == KILN_PRECISION_FP32 || node->attrs.window.group != 1 ||
        !kn_value_known(node->inputs[W]))
        return channels;
    return kn_round_up(channels,
                       channels > 4 && lowering->precision == KILN_PRECISION_FP16 ? 8 : 4);
}

static kiln_status read_padded(kn_cuda_lowering *lowering, const kn_value *value, int64_t channels,
                               kn_view *view) {
    kn_type type = value->type;
    kn_order order = kn_channels_last_order(type.rank);
    kiln_dtype stored = kn_cuda_layer_storage(lowering);
    if (channels == type.dims[1])
        return kn_cuda_read_as(lowering, value, &order, stored, view);
    type.dims[1] = channels;
    *view = kn_packed_view(&type, stored, &order);
    KN_TRY(kn_cuda_allocate(lowering, view));

    kn_source source;
    kn_source_begin(&source, lowering, &view->type, &order, 4);
    int result = kn_source_let(&source, KILN_FLOAT32, "0");
    kn_source_line(&source, "UNROLL for (int lane = 0; lane < WIDTH; lane++)");
    kn_source_line(&source, "if (c1 + lane < %" PRId64 ") {", value->type.dims[1]);
    for (int i = 0; i < type.rank; i++)
        kn_source_line(&source, "const idx x%d = c%d%s;", i, i, i == 1 ? " + lane" : "");
    int x = kn_source_value(&source, value, (kn_at){'x', type.rank, -1});
    kn_source_line(&source, "t%d[lane] = t%d[0]; }", result, x);
    kn_source_store(&source, kn_source_pointer(&source, view, true), view, source.own, result);
    return kn_source_launch(&source, NULL, value->name, "pad channels");
}

static bool is_pointwise(const kn_cuda_conv *conv) {
    for (int i = 0; i < KN_WINDOW_AXES; i++) {
        const kn_window_axis *axis = &conv->window.axes[i];
        if (axis->kernel != 1 || axis->stride != 1 || axis->pad_begin || axis->pad_end)
            return false;
    }
    return conv->groups == 1;
}

/* cuDNN's precompiled engines fuse nothing unless there is a bias. */
static kiln_status add_zero_bias(kn_cuda_lowering *lowering, kn_cuda_tail *tail, kn_view *bias) {
    tail->biases = kn_arena_alloc(&lowering->program->arena, (size_t)tail->features, sizeof(float));
    if (!tail->biases)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_cuda_tail_bias(lowering, tail, kn_cuda_layer_storage(lowering), bias));
    *bias = by_channel(*bias, tail->result->type.rank);
    return KILN_OK;
}

static kiln_status lower_layer(kn_cuda_lowering *lowering, const kn_node *node,
                               const kn_window *window) {
    const kn_type *y = &node->outputs[0]->type;
    kiln_dtype stored = kn_cuda_layer_storage(lowering);
    kn_order order = kn_channels_last_order(y->rank);
    kn_cuda_layer layer = {
        .alpha = 1,
        .beta = 1,
        .conv = {KN_MAX(y->rank - 2, 2), y->dims[0], padded_channels(lowering, node), y->dims[1],
                 node->attrs.window.group, *window},
    };
    kn_view views[KN_CUDA_OPERANDS];
    kn_cuda_tail tail;
    KN_TRY(read_padded(lowering, node->inputs[X], layer.conv.inputs, &views[KN_CUDA_X]));
    KN_TRY(begin_tail(lowering, node, &tail, &views[KN_CUDA_BIAS], stored));
    KN_TRY(read_weights(lowering, node, &tail, &order, layer.conv.inputs / layer.conv.groups,
                        &views[KN_CUDA_WEIGHTS]));
    KN_TRY(kn_cuda_tail_extend(lowering, &tail, &order, stored));
    views[KN_CUDA_RESIDUAL] = tail.residual;
    if ((tail.residual.slot || tail.has_relu) && !views[KN_CUDA_BIAS].slot)
        KN_TRY(add_zero_bias(lowering, &tail, &views[KN_CUDA_BIAS]));
    kn_cuda_home *home = kn_cuda_home_of(lowering, tail.result);
    if (tail.residual.slot) /* the libraries want it to lie as y does */
        home->reserved.slot = NULL;
    KN_TRY(kn_cuda_write(lowering, tail.result, &order, stored, &views[KN_CUDA_Y]));
    layer.y_stride = views[KN_CUDA_Y].strides[y->rank - 1];
    if (is_pointwise(&layer.conv)) {
        int64_t depth = layer.conv.inputs;
        layer.product = (kn_cuda_product){
            1, (int64_t)kn_type_count(y) / y->dims[1], y->dims[1], depth, {0, depth}, {1, depth},
        };
    }
    return kn_cuda_add_layer(lowering, node, layer, tail.has_relu, views, write_sum);
}

kiln_status kn_cuda_lower_conv(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_type *x = &node->inputs[X]->type, *w = &node->inputs[W]->type;
    kn_window window;
    KN_TRY(kn_window_resolve(&node->attrs.window, x, w->dims + 2, &window));
    if (x->dtype != KILN_FLOAT32 || !kn_window_fits_kernels(&window))
        return KILN_OK;
    bool is_depthwise = w->dims[1] == 1 && w->dims[0] == x->dims[1];
    return (is_depthwise ? lower_depthwise : lower_layer)(lowering, node, &window);
}

/* Each result gathers from the taps that reach it, without tensor cores. */
kiln_status kn_cuda_lower_conv_transpose(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_type *type = &node->inputs[W]->type;
    int rank = type->rank;
    kn_window window;
    KN_TRY(kn_window_resolve_transposed(&node->attrs.window, &node->inputs[X]->type, type->dims + 2,
                                        &window));
    if (node->inputs[X]->type.dtype != KILN_FLOAT32 || !kn_window_fits_kernels(&window))
        return KILN_OK;
    kn_order order = kn_channels_last_order(rank), weight_order = taps_first(rank, 0);
    kn_cuda_tail tail;
    kn_view input, weights, bias;
    kn_epilogue epilogue;
    KN_TRY(kn_cuda_read(lowering, node->inputs[X], &input));
    KN_TRY(begin_tail(lowering, node, &tail, &bias, KILN_FLOAT32));
    KN_TRY(read_weights(lowering, node, &tail, &weight_order, type->dims[1], &weights));
    KN_TRY(kn_cuda_take_epilogue(lowering, tail.result, &order, true, &epilogue));

    int64_t outputs = type->dims[1], depth = type->dims[0] / node->attrs.window.group;
    kn_source source;
    kn_source_begin(&source, lowering, &epilogue.view.type, &order,
                    kn_source_width(outputs, epilogue.view.type.dtype));
    int sum = bias.slot ? kn_source_load(&source, &bias, source.own)
                        : kn_source_let(&source, KILN_FLOAT32, "0");
    kn_at at = kn_source_begin_taps(&source, &window, rank, true);
    kn_source_line(&source, "if (inside) for (idx i = 0; i < %" PRId64 "; i++) {", depth);
    kn_source_line(&source,
                   "const idx x0 = c0, x1 = c1 / %" PRId64 " * %" PRId64 " + i, w0 = x1, "
                   "w1 = c1 %% %" PRId64 ";",
                   outputs, depth, outputs);
    int x = kn_source_load(&source, &input, (kn_at){'x', rank, -1});
    int w = kn_source_load(&source, &weights, weights_at(&source, rank, at.lane_axis));
    kn_source_line(&source, "LANES ADD_PRODUCT(t%d[v], t%d[v], t%d[v]); }", sum, x, w);
    kn_source_end_taps(&source, rank);
    kn_source_epilogue(&source, &epilogue, sum);
    return kn_source_launch(&source, node, node->name, "transposed conv");
}
