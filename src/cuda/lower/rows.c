/* Operators that work along rows: reductions, softmax and normalisations. A row is all the elements
 * that differ only on the chosen axes. Several threads of a block share one, and join their results
 * in a fixed order, so a run always gives the same bits. */
#include "cuda/lower/source.h"
#include "ops/reduce.h"

#define THREADS 256

typedef struct rows {
    kn_source source;
    const kn_value *input;
    kn_order order;
    unsigned mask;
    int64_t length;
    int sharers, apart; /* the threads of a row, and how far from each other they are */
} rows;

static int power_of_two_up_to(int64_t value, int most) {
    int power = 1;
    while (power < most && power * (int64_t)2 <= value)
        power *= 2;
    return power;
}

/* Neighbouring threads read neighbouring memory, whether that is along a row or across rows. */
static void begin(rows *self, kn_cuda_lowering *lowering, const kn_value *input, unsigned mask) {
    const kn_type *type = &input->type;
    *self = (rows){.input = input, kn_cuda_order(lowering, input), mask, 1};
    for (int i = 0; i < type->rank; i++)
        self->length *= mask >> i & 1 ? type->dims[i] : 1;
    int innermost = kn_innermost_axis(type, &self->order);
    bool across = innermost >= 0 && !(mask >> innermost & 1);
    int width = across ? kn_source_width(type->dims[innermost], KILN_FLOAT32) : 1;
    self->sharers = power_of_two_up_to(self->length / 3, across ? 32 : THREADS);
    int per_block = THREADS / self->sharers;
    self->apart = across ? per_block : 1;

    int64_t count = (int64_t)kn_type_count(type) / self->length / width;
    kn_source *source = &self->source;
    *source = (kn_source){
        .lowering = lowering,
        .kernel = {.count = count,
                   .blocks = (unsigned)kn_ceil_div(count, per_block),
                   .threads = THREADS},
        .width = width,
        .own = {'c', type->rank, width > 1 ? innermost : -1},
    };
    if (self->sharers > 1)
        kn_source_line(source, "__shared__ float partial[WIDTH][%d];", THREADS);
    kn_source_line(source, "const uidx sharer = threadIdx.x / %d %% %d;", self->apart,
                   self->sharers);
    kn_source_line(source, "const uidx wanted = (uidx)blockIdx.x * %d + threadIdx.x %c %d;",
                   per_block, across ? '%' : '/', across ? per_block : self->sharers);
    /* A spare thread repeats the last row, because every thread must reach each barrier. */
    kn_source_line(source, "const uidx row = wanted < (uidx)count ? wanted : (uidx)count - 1;");
    kn_source_locate(source, "row", type, &self->order, ~mask);
}

/* Opens a loop over the thread's share of its row, and gives the element. */
static int begin_pass(rows *self) {
    kn_source_line(&self->source, "for (uidx r = sharer; r < %" PRId64 "u; r += %d) {",
                   self->length, self->sharers);
    kn_source_locate(&self->source, "r", &self->input->type, &self->order, self->mask);
    return kn_source_value(&self->source, self->input, self->source.own);
}

typedef struct fold {
    const char *start, *join; /* the second is of `a` and `b` */
} fold;

static const fold sum = {"0", "a + b"}, product = {"1", "a * b"};
static const fold largest = {"-INFINITE", "LARGER(a, b)"}, smallest = {"INFINITE", "SMALLER(a, b)"};

/* Folds `term` over the row, and gives every thread the result. In `term`, `x` is the element and
 * `y` is the temporary `other`. */
static int fold_row(rows *self, fold how, const char *term, int other) {
    kn_source *source = &self->source;
    int total = kn_source_let(source, KILN_FLOAT32, "%s", how.start);
    int x = begin_pass(self);
    kn_source_line(source,
                   "LANES { const float x = t%d[v], y = t%d[v], a = t%d[v], b = %s; (void)y; "
                   "t%d[v] = %s; } }",
                   x, other < 0 ? x : other, total, term, total, how.join);
    if (self->sharers == 1)
        return total;
    kn_source_line(source, "LANES partial[v][threadIdx.x] = t%d[v];\n__syncthreads();", total);
    kn_source_line(source, "UNROLL for (uidx half = %d; half > 0; half /= 2) {", self->sharers / 2);
    kn_source_line(source,
                   "if (sharer < half) LANES { const float a = partial[v][threadIdx.x], "
                   "b = partial[v][threadIdx.x + half * %d]; partial[v][threadIdx.x] = %s; }",
                   self->apart, how.join);
    kn_source_line(source, "__syncthreads(); }");
    kn_source_line(source, "LANES t%d[v] = partial[v][threadIdx.x - sharer * %d];", total,
                   self->apart);
    kn_source_line(source, "__syncthreads();");
    return total;
}

static int mean_of(rows *self, const char *term, int other) {
    int total = fold_row(self, sum, term, other);
    return kn_source_let(&self->source, KILN_FLOAT32, "t%d[v] / %s", total,
                         kn_source_float((float)self->length).text);
}

/* A pending input is worked out in each pass, unless others need it too. */
static kiln_status take(kn_cuda_lowering *lowering, const kn_node *node) {
    kn_cuda_claim(lowering, node);
    const kn_value *input = node->inputs[0];
    return lowering->uses[input->id].count > 1 ? kn_cuda_settle(lowering, input) : KILN_OK;
}

/* Stores one result for each row. */
static kiln_status end_reduction(rows *self, const kn_node *node, bool is_narrow, int result) {
    kn_source *source = &self->source;
    const kn_value *output = node->outputs[0];
    kn_order plain = kn_plain_order(output->type.rank);
    kn_type kept = self->input->type;
    for (int i = 0; i < kept.rank; i++)
        kept.dims[i] = self->mask >> i & 1 ? 1 : kept.dims[i];
    kn_view view;
    kn_cuda_home_of(source->lowering, output)->reserved.slot = NULL;
    kn_source_keep(source,
                   kn_cuda_write(source->lowering, output, &plain,
                                 kn_cuda_storage(source->lowering, output, is_narrow), &view));
    (void)kn_view_reshape(&view, &kept, &view);
    kn_source_line(source, "if (wanted == row && sharer == 0)");
    kn_source_store(source, kn_source_pointer(source, &view, true), &view, source->own, result);
    return kn_source_launch(source, node, node->name, "reduce");
}

static int write_reduction(rows *self, kn_op_code code) {
    kn_source *source = &self->source;
    switch (code) {
    case KN_OP_REDUCE_SUM:
        return fold_row(self, sum, "x", -1);
    case KN_OP_REDUCE_PROD:
        return fold_row(self, product, "x", -1);
    case KN_OP_REDUCE_MAX:
        return fold_row(self, largest, "x", -1);
    case KN_OP_REDUCE_MIN:
        return fold_row(self, smallest, "x", -1);
    case KN_OP_REDUCE_L2:
        return kn_source_let(source, KILN_FLOAT32, "sqrtf(t%d[v])",
                             fold_row(self, sum, "x * x", -1));
    case KN_OP_REDUCE_LOG_SUM_EXP: {
        int top = fold_row(self, largest, "x", -1), total = fold_row(self, sum, "expf(x - y)", top);
        return kn_source_let(source, KILN_FLOAT32,
                             "t%d[v] + (fabsf(t%d[v]) < INFINITE ? logf(t%d[v]) : 0)", top, top,
                             total);
    }
    default:
        return mean_of(self, "x", -1);
    }
}

kiln_status kn_cuda_lower_reduction(kn_cuda_lowering *lowering, const kn_node *node) {
    if (node->inputs[0]->type.dtype != KILN_FLOAT32)
        return KILN_OK;
    kn_call call;
    unsigned mask;
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    if (kn_call_has(&call, 1) && !call.inputs[1].data)
        return KILN_OK;
    KN_TRY(kn_reduced_axes(&call, &mask));
    KN_TRY(take(lowering, node));
    kn_op_code code = node->op->code;
    bool grows = code == KN_OP_REDUCE_SUM || code == KN_OP_REDUCE_PROD || code == KN_OP_REDUCE_L2;
    bool is_narrow = !grows && kn_cuda_is_narrow(lowering, node->inputs[0]);
    rows self;
    begin(&self, lowering, node->inputs[0], mask);
    return end_reduction(&self, node, is_narrow, write_reduction(&self, code));
}

/* The position travels as a float, which holds it exactly. NaN counts as the largest number. */
kiln_status kn_cuda_lower_arg_extreme(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_type *type = &node->inputs[0]->type;
    int axis = kn_cuda_axis(node, node->attrs.arg.axis);
    if (type->dtype != KILN_FLOAT32 || type->dims[axis] > 1 << 24)
        return KILN_OK;
    /* In memory, because both passes must see the very same bits. */
    kn_view view;
    KN_TRY(kn_cuda_read(lowering, node->inputs[0], &view));
    kn_cuda_claim(lowering, node);
    rows self;
    begin(&self, lowering, node->inputs[0], 1u << axis);
    const fold smallest_number = {"INFINITE - INFINITE", "fminf(a, b)"};
    int best =
        fold_row(&self, node->op->code == KN_OP_ARG_MAX ? largest : smallest_number, "x", -1);
    int place =
        node->attrs.arg.select_last_index
            ? fold_row(&self, largest, "x == y || (x != x && y != y) ? (float)r : 0", best)
            : fold_row(&self, smallest, "x == y || (x != x && y != y) ? (float)r : INFINITE", best);
    return end_reduction(&self, node, false,
                         kn_source_let(&self.source, KILN_INT64, "t%d[v]", place));
}

/* The last pass of an operator that gives a result for each element. */
static kiln_status end_map(rows *self, const kn_node *node, const kn_epilogue *epilogue, int result,
                           const char *kernel) {
    kn_source_line(&self->source, "if (wanted == row) {");
    kn_source_epilogue(&self->source, epilogue, result);
    kn_source_line(&self->source, "} }");
    return kn_source_launch(&self->source, node, node->name, kernel);
}

kiln_status kn_cuda_lower_softmax(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_value *input = node->inputs[0];
    if (input->type.dtype != KILN_FLOAT32)
        return KILN_OK;
    KN_TRY(take(lowering, node));
    bool is_log = node->op->code == KN_OP_LOG_SOFTMAX;
    kn_order order = kn_cuda_order(lowering, input);
    kn_epilogue epilogue;
    KN_TRY(kn_cuda_take_epilogue(lowering, node->outputs[0], &order, !is_log, &epilogue));
    rows self;
    begin(&self, lowering, input, 1u << kn_cuda_axis(node, node->attrs.axis));
    int top = fold_row(&self, largest, "x", -1), total = fold_row(&self, sum, "expf(x - y)", top);
    total =
        kn_source_let(&self.source, KILN_FLOAT32, is_log ? "logf(t%d[v])" : "1 / t%d[v]", total);
    int result =
        kn_source_let(&self.source, KILN_FLOAT32,
                      is_log ? "t%d[v] - t%d[v] - t%d[v]" : "expf(t%d[v] - t%d[v]) * t%d[v]",
                      begin_pass(&self), top, total);
    return end_map(&self, node, &epilogue, result, "softmax");
}

kiln_status kn_cuda_lower_normalization(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_value *input = node->inputs[0];
    if (input->type.dtype != KILN_FLOAT32)
        return KILN_OK;
    KN_TRY(take(lowering, node));
    bool is_layer = node->op->code == KN_OP_LAYER_NORMALIZATION;
    int first = is_layer ? kn_cuda_axis(node, node->attrs.layer_norm.axis) : 2;
    float epsilon = is_layer ? node->attrs.layer_norm.epsilon : node->attrs.epsilon;
    kn_order order = kn_cuda_order(lowering, input);
    kn_epilogue epilogue;
    KN_TRY(kn_cuda_take_epilogue(lowering, node->outputs[0], &order, true, &epilogue));

    rows self;
    kn_source *source = &self.source;
    begin(&self, lowering, input, ~0u << first);
    int mean = mean_of(&self, "x", -1), variance = mean_of(&self, "(x - y) * (x - y)", mean);
    int factor = kn_source_let(source, KILN_FLOAT32, "1 / sqrtf(t%d[v] + %s)", variance,
                               kn_source_float(epsilon).text);
    int result = kn_source_let(source, KILN_FLOAT32, "(t%d[v] - t%d[v]) * t%d[v]",
                               begin_pass(&self), mean, factor);
    kn_at at = source->own;
    at.rank = is_layer ? at.rank : 2;
    for (int i = 1; i < node->input_count; i++)
        kn_source_line(source, "LANES t%d[v] %c= t%d[v];", result, i == 1 ? '*' : '+',
                       kn_source_value(source, node->inputs[i], at));
    return end_map(&self, node, &epilogue, result, "normalize");
}
