/* Gemm and MatMul, as layers. Here the views of x, the weights and y all have three axes: the batch
 * of products, and a matrix. */
#include "cuda/lower/tail.h"

enum { A, B, C };

static kn_view transposed(kn_view view) {
    return kn_view_permute(&view, (int[]){0, 2, 1});
}

/* Whether cuBLASLt can take the view as it is. */
static bool describe(const kn_view *view, kn_cuda_matrix *matrix) {
    int64_t rows = view->type.dims[1], columns = view->type.dims[2];
    int64_t batch_stride = view->type.dims[0] > 1 ? view->strides[0] : 0;
    int64_t row_stride = rows > 1 ? view->strides[1] : columns;
    int64_t column_stride = columns > 1 ? view->strides[2] : rows;
    if ((columns == 1 || column_stride == 1) && row_stride >= columns)
        *matrix = (kn_cuda_matrix){0, row_stride, batch_stride};
    else if ((rows == 1 || row_stride == 1) && column_stride >= rows)
        *matrix = (kn_cuda_matrix){1, column_stride, batch_stride};
    else
        return false;
    return batch_stride >= 0 && kn_view_place(view).offset % KN_CUDA_VECTOR_BYTES == 0;
}

static bool as_stack(const kn_view *view, const kn_type *spread, const kn_type *stack,
                     kn_view *result) {
    kn_view whole = kn_view_broadcast(view, spread);
    return kn_view_reshape(&whole, stack, result) && describe(result, &(kn_cuda_matrix){0});
}

/* `value`, broadcast to `spread`, under the shape `stack`. It is copied only if it must be. */
static kiln_status read_stack(kn_cuda_lowering *lowering, const kn_value *value,
                              const kn_type *spread, const kn_type *stack, kn_view *result) {
    kiln_dtype stored = kn_cuda_layer_storage(lowering);
    kn_view view = kn_cuda_home_of(lowering, value)->view;
    if (view.slot && view.type.dtype == stored && as_stack(&view, spread, stack, result))
        return KILN_OK;
    kn_order plain = kn_plain_order(value->type.rank);
    KN_TRY(kn_cuda_read_as(lowering, value, &plain, stored, &view));
    if (as_stack(&view, spread, stack, result))
        return KILN_OK;
    plain = kn_plain_order(spread->rank);
    view = kn_packed_view(spread, stored, &plain);
    KN_TRY(kn_cuda_allocate(lowering, &view));
    (void)kn_view_reshape(&view, stack, result);
    return kn_cuda_store_value(lowering, value, &view);
}

/* Constant weights of rank 2, with the tail's scales along `axis`. */
static kiln_status read_scaled(kn_cuda_lowering *lowering, const kn_cuda_tail *tail, int axis,
                               kn_view *result) {
    const kn_type *type = &tail->weights->type;
    kn_order plain = kn_plain_order(2);
    kn_view view = kn_packed_view(type, kn_cuda_layer_storage(lowering), &plain);
    KN_TRY(kn_cuda_add_constant(lowering, tail->weights, tail->scales, axis, &view));
    (void)kn_view_reshape(&view, &(kn_type){.rank = 3, .dims = {1, type->dims[0], type->dims[1]}},
                          result);
    return KILN_OK;
}

static void write_sum(kn_source *source, const kn_cuda_layer *layer, const kn_view *views,
                      int sum) {
    kn_source_line(source, "for (idx k = 0; k < %s; k++) {",
                   kn_source_size(source, layer->product.depth).text);
    kn_source_line(source, "const idx x0 = c0, x1 = c1, x2 = k, w0 = c0, w1 = k, w2 = c2;");
    int x = kn_source_load(source, &views[KN_CUDA_X], (kn_at){'x', 3, -1});
    int w = kn_source_load(source, &views[KN_CUDA_WEIGHTS], (kn_at){'w', 3, -1});
    kn_source_line(source, "ADD_PRODUCT(t%d[0], t%d[0], t%d[0]); }", sum, x, w);
}

/* `views` has x and the weights. */
static kiln_status add_product(kn_cuda_lowering *lowering, const kn_node *node, kn_cuda_layer layer,
                               kn_cuda_tail *tail, kn_view *views) {
    const kn_type *x = &views[KN_CUDA_X].type;
    kn_type stack = {.rank = 3,
                     .dims = {x->dims[0], x->dims[1], views[KN_CUDA_WEIGHTS].type.dims[2]}};
    kiln_dtype stored = kn_cuda_layer_storage(lowering);
    kn_order plain = kn_plain_order(node->outputs[0]->type.rank);
    kn_view y;
    KN_TRY(kn_cuda_tail_bias(lowering, tail, stored, &views[KN_CUDA_BIAS]));
    KN_TRY(kn_cuda_tail_extend(lowering, tail, &plain, stored));
    kn_cuda_home_of(lowering, tail->result)->reserved.slot = NULL;
    KN_TRY(kn_cuda_write(lowering, tail->result, &plain, stored, &y));
    (void)kn_view_reshape(&y, &stack, &views[KN_CUDA_Y]);
    if (tail->residual.slot)
        (void)kn_view_reshape(&tail->residual, &stack, &views[KN_CUDA_RESIDUAL]);

    layer.y_stride = stack.dims[2];
    layer.product = (kn_cuda_product){stack.dims[0], stack.dims[1], stack.dims[2], x->dims[2]};
    (void)describe(&views[KN_CUDA_X], &layer.product.x);
    (void)describe(&views[KN_CUDA_WEIGHTS], &layer.product.weights);
    return kn_cuda_add_layer(lowering, node, layer, tail->has_relu, views, write_sum);
}

static kiln_status read_matrix(kn_cuda_lowering *lowering, const kn_value *value, kn_view *view) {
    kn_type stack = {.rank = 3, .dims = {1, value->type.dims[0], value->type.dims[1]}};
    return read_stack(lowering, value, &value->type, &stack, view);
}

kiln_status kn_cuda_lower_gemm(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_gemm_attrs *attrs = &node->attrs.gemm;
    const kn_type *y = &node->outputs[0]->type;
    if (y->dtype != KILN_FLOAT32)
        return KILN_OK;
    const kn_value *c = kn_node_input(node, C);
    bool is_bias = !c || (kn_value_known(c) && (c->type.rank < 2 || c->type.dims[0] == 1));
    kn_cuda_layer layer = {.alpha = attrs->alpha, .beta = is_bias ? 1 : attrs->beta};
    kn_view views[KN_CUDA_OPERANDS] = {0};
    kn_cuda_tail tail;
    KN_TRY(kn_cuda_tail_begin(lowering, node, 1, is_bias ? c : NULL, attrs->beta, &tail));
    if (is_bias) {
        KN_TRY(kn_cuda_tail_fold(lowering, &tail));
    } else {
        kn_order plain = kn_plain_order(2);
        tail.residual = kn_packed_view(y, kn_cuda_layer_storage(lowering), &plain);
        KN_TRY(kn_cuda_allocate(lowering, &tail.residual));
        KN_TRY(kn_cuda_store_value(lowering, c, &tail.residual));
    }
    KN_TRY(read_matrix(lowering, node->inputs[A], &views[KN_CUDA_X]));
    KN_TRY(tail.weights ? read_scaled(lowering, &tail, !attrs->trans_b, &views[KN_CUDA_WEIGHTS])
                        : read_matrix(lowering, node->inputs[B], &views[KN_CUDA_WEIGHTS]));
    if (attrs->trans_a)
        views[KN_CUDA_X] = transposed(views[KN_CUDA_X]);
    if (attrs->trans_b)
        views[KN_CUDA_WEIGHTS] = transposed(views[KN_CUDA_WEIGHTS]);
    return add_product(lowering, node, layer, &tail, views);
}

/* An operand's shape with the result's batch dimensions in place of its own. */
static kn_type spread_over(const kn_type *operand, const kn_type *y, int batch_rank) {
    kn_type spread = *y;
    int own = KN_MIN(operand->rank, 2);
    spread.rank = batch_rank + own;
    for (int i = 0; i < own; i++)
        spread.dims[batch_rank + i] = operand->dims[operand->rank - own + i];
    return spread;
}

kiln_status kn_cuda_lower_matmul(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_type *a = &node->inputs[A]->type, *b = &node->inputs[B]->type;
    const kn_type *y = &node->outputs[0]->type;
    if (y->dtype != KILN_FLOAT32)
        return KILN_OK;
    int batch_rank = y->rank - (a->rank > 1) - (b->rank > 1);
    int64_t batch = kn_type_span(y, 0, batch_rank), depth = a->dims[a->rank - 1];
    int64_t rows = a->rank > 1 ? a->dims[a->rank - 2] : 1;
    int64_t columns = b->rank > 1 ? b->dims[b->rank - 1] : 1;
    kn_type left = spread_over(a, y, batch_rank), right = spread_over(b, y, batch_rank);
    if (b->rank <= 2) { /* one tall product is faster than many that share their weights */
        rows *= batch;
        batch = 1;
        right = *b;
    }
    kn_view views[KN_CUDA_OPERANDS] = {0};
    kn_cuda_tail tail = {node->outputs[0]};
    kn_cuda_claim(lowering, node);
    if (b->rank == 2) {
        KN_TRY(kn_cuda_tail_begin(lowering, node, y->rank - 1, NULL, 1, &tail));
        KN_TRY(kn_cuda_tail_fold(lowering, &tail));
    }
    KN_TRY(read_stack(lowering, node->inputs[A], &left,
                      &(kn_type){.rank = 3, .dims = {batch, rows, depth}}, &views[KN_CUDA_X]));
    KN_TRY(tail.weights ? read_scaled(lowering, &tail, 1, &views[KN_CUDA_WEIGHTS])
                        : read_stack(lowering, node->inputs[B], &right,
                                     &(kn_type){.rank = 3, .dims = {batch, depth, columns}},
                                     &views[KN_CUDA_WEIGHTS]));
    return add_product(lowering, node, (kn_cuda_layer){.alpha = 1, .beta = 1}, &tail, views);
}
