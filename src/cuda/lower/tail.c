#include "cuda/lower/tail.h"

#include <math.h>

#include "ops/normalize.h"

static kiln_status make_list(kn_cuda_lowering *lowering, int64_t count, float value, float **list) {
    if (*list)
        return KILN_OK;
    *list = kn_arena_alloc(&lowering->program->arena, (size_t)count, sizeof **list);
    for (int64_t i = 0; *list && i < count; i++)
        (*list)[i] = value;
    return *list ? KILN_OK : KILN_ERROR_MEMORY;
}

static double element_of(const kn_value *constant, int64_t feature) {
    const kiln_tensor *tensor = kn_value_known(constant);
    return kn_load_real(tensor->type.dtype, tensor->data,
                        (size_t)feature % kn_type_count(&tensor->type));
}

kiln_status kn_cuda_tail_begin(kn_cuda_lowering *lowering, const kn_node *node, int axis,
                               const kn_value *bias, float factor, kn_cuda_tail *tail) {
    const kn_value *result = node->outputs[0];
    *tail = (kn_cuda_tail){result, axis, result->type.dims[axis], kn_value_known(node->inputs[1])};
    kn_cuda_claim(lowering, node);
    if (bias)
        KN_TRY(make_list(lowering, tail->features, 0, &tail->biases));
    for (int64_t i = 0; bias && i < tail->features; i++)
        tail->biases[i] = (float)(factor * element_of(bias, i));
    return KILN_OK;
}

static const kn_value *other_input(const kn_node *node, const kn_value *own) {
    return node->inputs[node->inputs[0] == own];
}

static bool varies_only_by_feature(const kn_cuda_tail *tail, const kn_value *value) {
    const kn_type *type = &value->type;
    int axis = tail->axis - (tail->result->type.rank - type->rank);
    int64_t count = (int64_t)kn_type_count(type);
    return kn_value_known(value) &&
           (count == 1 || (axis >= 0 && count == tail->features && type->dims[axis] == count));
}

static bool is_affine(const kn_cuda_tail *tail, const kn_node *node) {
    if (!node || node->output_count != 1 ||
        !kn_type_equal(&node->outputs[0]->type, &tail->result->type))
        return false;
    switch (node->op->code) {
    case KN_OP_BATCH_NORM:
        return tail->weights && tail->axis == 1 && kn_node_has_constant_parameters(node);
    case KN_OP_MUL:
        return tail->weights && varies_only_by_feature(tail, other_input(node, tail->result));
    case KN_OP_ADD:
        return varies_only_by_feature(tail, other_input(node, tail->result));
    default:
        return false;
    }
}

static kn_affine affine_of(const kn_cuda_tail *tail, const kn_node *node, const kn_call *call,
                           int64_t feature) {
    if (node->op->code == KN_OP_BATCH_NORM)
        return kn_batch_norm_affine(call, (size_t)feature);
    double value = element_of(other_input(node, tail->result), feature);
    return node->op->code == KN_OP_MUL ? (kn_affine){value, 0} : (kn_affine){1, value};
}

kiln_status kn_cuda_tail_fold(kn_cuda_lowering *lowering, kn_cuda_tail *tail) {
    for (const kn_node *node; is_affine(tail, node = kn_sole_reader(tail->result, lowering->uses));
         tail->result = node->outputs[0]) {
        kn_call call;
        KN_TRY(kn_node_call(node, &lowering->scratch, &call));
        /* An infinite scale would turn the zeros among the weights and inputs into NaN. */
        for (int64_t i = 0; i < tail->features; i++)
            if (!isfinite((float)affine_of(tail, node, &call, i).scale))
                return KILN_OK;
        if (node->op->code != KN_OP_ADD)
            KN_TRY(make_list(lowering, tail->features, 1, &tail->scales));
        KN_TRY(make_list(lowering, tail->features, 0, &tail->biases));
        for (int64_t i = 0; i < tail->features; i++) {
            kn_affine affine = affine_of(tail, node, &call, i);
            if (tail->scales)
                tail->scales[i] = (float)(tail->scales[i] * affine.scale);
            tail->biases[i] = (float)(tail->biases[i] * affine.scale + affine.shift);
        }
        kn_cuda_claim(lowering, node);
    }
    return KILN_OK;
}

kiln_status kn_cuda_tail_extend(kn_cuda_lowering *lowering, kn_cuda_tail *tail,
                                const kn_order *order, kiln_dtype stored) {
    const kn_node *node = kn_sole_reader(tail->result, lowering->uses);
    if (node && node->op->code == KN_OP_ADD && !tail->residual.slot) {
        const kn_value *other = other_input(node, tail->result);
        if (!kn_type_equal(&other->type, &tail->result->type) ||
            !kn_cuda_is_held_as(lowering, other, order, stored))
            return KILN_OK;
        KN_TRY(kn_cuda_read_as(lowering, other, order, stored, &tail->residual));
        kn_cuda_claim(lowering, node);
        tail->result = node->outputs[0];
        node = kn_sole_reader(tail->result, lowering->uses);
    }
    if (node && node->op->code == KN_OP_RELU) {
        kn_cuda_claim(lowering, node);
        tail->result = node->outputs[0];
        tail->has_relu = true;
    }
    return KILN_OK;
}

kiln_status kn_cuda_tail_bias(kn_cuda_lowering *lowering, const kn_cuda_tail *tail,
                              kiln_dtype stored, kn_view *view) {
    *view = (kn_view){0};
    return tail->biases ? kn_cuda_add_list(lowering, tail->weights, KILN_FLOAT32, tail->biases,
                                           tail->features, stored, view)
                        : KILN_OK;
}

static void write_finish(kn_source *source, const kn_cuda_layer *layer, const kn_view *views, int y,
                         int sum) {
    if (layer->has_residual)
        kn_source_line(source, "LANES t%d[v] += %s * t%d[v];", sum,
                       kn_source_float(layer->beta).text,
                       kn_source_load(source, &views[KN_CUDA_RESIDUAL], source->own));
    if (layer->has_bias)
        kn_source_line(source, "LANES t%d[v] += t%d[v];", sum,
                       kn_source_load(source, &views[KN_CUDA_BIAS], source->own));
    if (layer->has_relu)
        sum = kn_source_let(source, KILN_FLOAT32, "t%d[v] < 0 ? 0 : t%d[v]", sum, sum);
    kn_source_store(source, y, &views[KN_CUDA_Y], source->own, sum);
}

/* It sees y as rows of features, so that a thread finds its place with one division. */
static kiln_status make_finish(kn_cuda_lowering *lowering, const kn_cuda_layer *layer,
                               const kn_view *views, kn_cuda_kernel *kernel) {
    const kn_type *type = &views[KN_CUDA_Y].type;
    int64_t features = layer->conv.axes ? layer->conv.outputs : layer->product.columns;
    kn_type shape = {type->dtype, 2, {(int64_t)kn_type_count(type) / features, features}};
    kn_view rows[KN_CUDA_OPERANDS];
    for (int i = 0; i < KN_CUDA_OPERANDS; i++)
        rows[i] = (kn_view){
            views[i].slot, views[i].offset, {i == KN_CUDA_BIAS ? 0 : layer->y_stride, 1}, shape};
    kn_order order = kn_plain_order(2);
    kn_source source;
    kn_source_begin_general(&source, lowering, &shape, &order, 0);
    int y = kn_source_pointer(&source, &rows[KN_CUDA_Y], true);
    write_finish(&source, layer, rows, y,
                 kn_source_reload(&source, y, &rows[KN_CUDA_Y], source.own));
    return kn_source_end(&source, kernel);
}

kiln_status kn_cuda_add_layer(kn_cuda_lowering *lowering, const kn_node *node, kn_cuda_layer layer,
                              bool has_relu, const kn_view *views, kn_cuda_sum_writer *write_sum) {
    const kn_view *y = &views[KN_CUDA_Y];
    layer.is_half = y->type.dtype == KILN_FLOAT16;
    layer.has_bias = views[KN_CUDA_BIAS].slot != NULL;
    layer.has_residual = views[KN_CUDA_RESIDUAL].slot != NULL;
    layer.has_relu = has_relu;
    kn_cuda_launch launch = {KN_CUDA_LAYER, node, .layer = layer};
    for (int i = 0; i < KN_CUDA_OPERANDS; i++)
        launch.operands[i] = kn_view_place(&views[i]);

    kn_order order = kn_order_of(y);
    kn_source source;
    kn_source_begin_general(&source, lowering, &y->type, &order, 1);
    int sum = kn_source_let(&source, KILN_FLOAT32, "0");
    write_sum(&source, &layer, views, sum);
    kn_source_line(&source, "t%d[0] *= %s;", sum, kn_source_float(layer.alpha).text);
    write_finish(&source, &layer, views, kn_source_pointer(&source, y, true), sum);
    KN_TRY(kn_source_end(&source, &launch.kernel));

    if (layer.has_bias || layer.has_residual || layer.has_relu)
        KN_TRY(make_finish(lowering, &layer, views, &launch.finish));
    return kn_cuda_add_launch(lowering, node->name, node->op->name, &launch);
}
