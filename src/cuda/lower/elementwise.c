/* Pending values: leaving a node for later, and writing it into whichever kernel needs it. */
#include "cuda/lower/formulas.h"
#include "ops/normalize.h"

/* Of one expression, in nodes and loads. It bounds the work that several readers repeat. */
#define MOST_COST 40
#define MOST_EPILOGUE_NODES 12

static bool is_literal(const kn_value *value) {
    return kn_value_known(value) && kn_type_count(&value->type) == 1 &&
           kn_source_number_type(value->type.dtype);
}

static int write_value(kn_source *source, const kn_value *value, kn_at at);

/* A position for what has one element for each channel of `node`'s result. */
static kn_at channel_of(const kn_node *node, kn_at at) {
    at.rank -= node->outputs[0]->type.rank - 2;
    return at;
}

static int write_constant_norm(kn_source *source, const kn_node *node, kn_at at) {
    kn_cuda_lowering *lowering = source->lowering;
    int64_t channels = node->outputs[0]->type.dims[1];
    float *factors = kn_arena_alloc(&lowering->program->arena, (size_t)channels, 2 * sizeof(float));
    kn_call call;
    kn_source_keep(source,
                   factors ? kn_node_call(node, &lowering->scratch, &call) : KILN_ERROR_MEMORY);
    if (!factors || source->status != KILN_OK)
        return 0;
    for (int64_t i = 0; i < channels; i++) {
        kn_affine affine = kn_batch_norm_affine(&call, (size_t)i);
        factors[i] = (float)affine.scale;
        factors[channels + i] = (float)affine.shift;
    }
    int loaded[2];
    for (int i = 0; i < 2; i++) {
        kn_view view;
        kn_source_keep(source,
                       kn_cuda_add_list(lowering, node->inputs[1]->constant, KILN_FLOAT32,
                                        factors + i * channels, channels, KILN_FLOAT32, &view));
        loaded[i] = kn_source_load(source, &view, channel_of(node, at));
    }
    int x = write_value(source, node->inputs[0], at);
    return kn_source_let(source, KILN_FLOAT32, "fmaf(t%d[v], t%d[v], t%d[v])", x, loaded[0],
                         loaded[1]);
}

static int write_node(kn_source *source, const kn_node *node, kn_at at) {
    bool is_norm = node->op->code == KN_OP_BATCH_NORM;
    if (is_norm && kn_node_has_constant_parameters(node) &&
        node->outputs[0]->type.dtype == KILN_FLOAT32)
        return write_constant_norm(source, node, at);
    int inputs[KN_MOST_FORMULA_INPUTS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            inputs[i] = -1;
        else if (is_norm && i > 0) /* at another position, so it cannot be shared */
            inputs[i] = kn_source_value(source, node->inputs[i], channel_of(node, at));
        else
            inputs[i] = write_value(source, node->inputs[i], at);
    }
    return kn_source_formula(source, node, inputs);
}

static void remember(kn_source *source, const kn_value *value, int temporary) {
    kn_source_keep(source, KN_PUSH(&source->lowering->scratch, &source->written,
                                   (kn_written){value, temporary}));
}

static int write_value(kn_source *source, const kn_value *value, kn_at at) {
    for (size_t i = source->first_written; i < source->written.count; i++)
        if (source->written.items[i].value == value)
            return source->written.items[i].temporary;
    int temporary;
    if (is_literal(value)) {
        temporary = kn_source_literal(source, kn_value_known(value));
    } else if (kn_cuda_is_pending(source->lowering, value)) {
        temporary = write_node(source, value->producer, at);
    } else {
        kn_view view;
        kn_source_keep(source, kn_cuda_read(source->lowering, value, &view));
        temporary = kn_source_load(source, &view, at);
    }
    remember(source, value, temporary);
    return temporary;
}

int kn_source_value(kn_source *source, const kn_value *value, kn_at at) {
    size_t outer = source->first_written;
    source->first_written = source->written.count;
    int temporary = write_value(source, value, at);
    source->written.count = source->first_written;
    source->first_written = outer;
    return temporary;
}

kiln_status kn_cuda_store_value(kn_cuda_lowering *lowering, const kn_value *value,
                                const kn_view *view) {
    if (kn_type_count(&view->type) == 0)
        return KILN_OK;
    bool is_pending = kn_cuda_is_pending(lowering, value);
    kn_order order = kn_order_of(view);
    kn_source source;
    kn_source_begin(&source, lowering, &view->type, &order, 0);
    int result = kn_source_value(&source, value, source.own);
    kn_source_store(&source, kn_source_pointer(&source, view, true), view, source.own, result);
    return kn_source_launch(&source, is_pending ? value->producer : NULL, value->name,
                            is_pending ? "elementwise" : "copy");
}

kiln_status kn_cuda_settle(kn_cuda_lowering *lowering, const kn_value *value) {
    if (!kn_cuda_is_pending(lowering, value))
        return KILN_OK;
    /* Above all ReLU6, which cuDNN's fast engines cannot apply to their results. */
    kn_op_code code = value->producer->op->code;
    if ((code == KN_OP_CLIP || code == KN_OP_RELU) && kn_cuda_home_of(lowering, value)->cost == 2)
        return KILN_OK;
    kn_view view;
    return kn_cuda_read(lowering, value, &view);
}

static int cost_of(const kn_cuda_lowering *lowering, const kn_node *node) {
    int cost = 1;
    for (int i = 0; i < node->input_count; i++) {
        const kn_value *input = node->inputs[i];
        if (input && kn_cuda_is_pending(lowering, input))
            cost += kn_cuda_home_of(lowering, input)->cost;
        else if (input && !is_literal(input))
            cost++;
    }
    return cost;
}

static bool has_same_shape(const kn_type *a, const kn_type *b) {
    kn_type retyped = *a;
    retyped.dtype = b->dtype;
    return kn_type_equal(&retyped, b);
}

static void leave_pending(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_value *result = node->outputs[0];
    kn_cuda_home *home = kn_cuda_home_of(lowering, result);
    int narrow = 0, wide = kn_formula_grows(node);
    home->order = kn_plain_order(result->type.rank);
    for (int i = node->input_count; i-- > 0;) {
        const kn_value *input = node->inputs[i];
        if (!input || kn_value_known(input))
            continue;
        if (has_same_shape(&input->type, &result->type) && !lowering->uses[result->id].is_output)
            home->order = kn_cuda_order(lowering, input);
        if (kn_dtype_is_float(input->type.dtype))
            ++*(kn_cuda_is_narrow(lowering, input) ? &narrow : &wide);
    }
    home->is_narrow = narrow && !wide;
    home->cost = cost_of(lowering, node);
    kn_cuda_claim(lowering, node);
}

kiln_status kn_cuda_lower_elementwise(kn_cuda_lowering *lowering, const kn_node *node) {
    if (!kn_has_formula(node))
        return KILN_OK;
    size_t count = kn_type_count(&node->outputs[0]->type);
    bool is_costly = cost_of(lowering, node) > MOST_COST;
    for (int i = 0; i < node->input_count; i++) {
        const kn_value *input = node->inputs[i];
        kn_view view;
        if (input && kn_cuda_is_pending(lowering, input) &&
            (is_costly || kn_type_count(&input->type) < count))
            KN_TRY(kn_cuda_read(lowering, input, &view));
    }
    leave_pending(lowering, node);
    return KILN_OK;
}

typedef struct region {
    const kn_value *values[MOST_EPILOGUE_NODES + 1];
    size_t count;
} region;

static bool holds(const region *self, const kn_value *value) {
    for (size_t i = 0; i < self->count; i++)
        if (self->values[i] == value)
            return true;
    return false;
}

/* The longest run of readers after which no value but the last is read again. */
static region find_region(const kn_cuda_lowering *lowering, const kn_value *first) {
    const kn_graph *graph = lowering->program->graph;
    region self = {{first}, 1};
    size_t closed = 1, open_reads = lowering->uses[first->id].count;
    size_t end = KN_MIN(graph->nodes.count, first->producer->id + 64);
    for (size_t id = first->producer->id + 1; id < end && self.count <= MOST_EPILOGUE_NODES; id++) {
        const kn_node *node = graph->nodes.items[id];
        size_t reads = 0;
        bool is_ready = true;
        for (int i = 0; i < node->input_count; i++) {
            if (holds(&self, node->inputs[i]))
                reads++;
            else if (node->inputs[i])
                is_ready = is_ready && kn_cuda_is_available(lowering, node->inputs[i]);
        }
        if (!reads || !kn_node_is_live(node, lowering->uses))
            continue;
        const kn_value *result = node->outputs[0];
        bool is_parameter =
            node->op->code == KN_OP_BATCH_NORM && (reads > 1 || !holds(&self, node->inputs[0]));
        if (!is_ready || is_parameter || !kn_has_formula(node) ||
            !has_same_shape(&result->type, &first->type))
            break;
        self.values[self.count++] = result;
        open_reads -= reads;
        if (open_reads == 0)
            closed = self.count;
        open_reads += lowering->uses[result->id].count;
    }
    self.count = closed;
    return self;
}

kiln_status kn_cuda_take_epilogue(kn_cuda_lowering *lowering, const kn_value *value,
                                  const kn_order *order, bool is_narrow, kn_epilogue *epilogue) {
    region self = find_region(lowering, value);
    kn_cuda_home_of(lowering, value)->is_narrow = is_narrow;
    for (size_t i = 1; i < self.count; i++) {
        const kn_node *node = self.values[i]->producer;
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j] && !holds(&self, node->inputs[j]))
                KN_TRY(kn_cuda_settle(lowering, node->inputs[j]));
        leave_pending(lowering, node);
    }
    const kn_value *last = self.values[self.count - 1];
    *epilogue = (kn_epilogue){value, last};
    kiln_dtype stored = kn_cuda_storage(lowering, last, kn_cuda_home_of(lowering, last)->is_narrow);
    return kn_cuda_write(lowering, last, order, stored, &epilogue->view);
}

void kn_source_epilogue(kn_source *source, const kn_epilogue *epilogue, int temporary) {
    remember(source, epilogue->first, temporary);
    if (epilogue->last != epilogue->first)
        temporary = write_node(source, epilogue->last->producer, source->own);
    int pointer = kn_source_pointer(source, &epilogue->view, true);
    kn_source_store(source, pointer, &epilogue->view, source->own, temporary);
}
