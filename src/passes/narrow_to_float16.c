#include <float.h>
#include <math.h>

#include "base/util.h"
#include "passes/float16.h"

/* Every format has these for float16, and none of them keeps statistics. */
#define LAYERS_WITH_WEIGHTS " Conv ConvTranspose Gemm GRU LSTM MatMul RNN "
#define FOLLOWERS                                                                                  \
    " Abs Add AveragePool Clip Concat DepthToSpace Div Elu Expand Flatten Gather Gelu "            \
    "GlobalAveragePool HardSigmoid HardSwish Identity LeakyRelu Max MaxPool Min Mul Neg Pad "      \
    "PRelu Relu Reshape Resize Selu Sigmoid Slice Split Squeeze Sub Tanh Tile Transpose "          \
    "Unsqueeze Where "

#define LARGEST_HALF 65504.0f
#define SMALLEST_NORMAL_HALF 0x1p-14f
/* Other inputs will give other values than the ones that were measured. */
#define HEADROOM 2
/* Values that lie this many times their spread from zero lose three of their eleven bits. */
#define FARTHEST_OFFSET 8

enum {
    LARGE_CONSTANT = 1024, /* elements; any layer that reads as many is worth narrowing */
    TELLING_COUNT = 16,    /* fewer values say nothing about a spread */
    FIRST_BIAS = 2,
};

typedef struct narrower {
    kn_narrowing *narrowing;
    kn_conversions conversions;
    kn_map seen; /* the nodes that were counted; a body may be rewritten several times */
} narrower;

void kn_value_range_extend(kn_value_range *range, const kiln_tensor *tensor) {
    enum { LANES = 16 }; /* independent, so that the loop vectorises */
    float least[LANES], greatest[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        least[lane] = range->count ? range->least : FLT_MAX;
        greatest[lane] = range->count ? range->greatest : -FLT_MAX;
    }
    const kn_unaligned_float *data = tensor->data;
    size_t count = kn_type_count(&tensor->type);
    for (size_t first = 0; first < count; first += LANES) {
        for (size_t lane = 0, lanes = KN_MIN(count - first, LANES); lane < lanes; lane++) {
            float value = data[first + lane];
            value += value - value; /* an infinity becomes NaN, which loses each comparison */
            least[lane] = value < least[lane] ? value : least[lane];
            greatest[lane] = value > greatest[lane] ? value : greatest[lane];
        }
    }
    for (int lane = 1; lane < LANES; lane++) {
        least[0] = fminf(least[0], least[lane]);
        greatest[0] = fmaxf(greatest[0], greatest[lane]);
    }
    if (least[0] <= greatest[0])
        *range = (kn_value_range){least[0], greatest[0], range->count + count};
}

kn_value_range *kn_narrowing_ranges(kn_narrowing *narrowing, const kn_graph *graph) {
    char key[32];
    (void)snprintf(key, sizeof key, "%p", (const void *)graph);
    kn_value_range *ranges = kn_map_get(&narrowing->ranges, key);
    if (ranges)
        return ranges;
    ranges = kn_arena_alloc(narrowing->arena, graph->values.count, sizeof *ranges);
    const char *copy = kn_arena_strdup(narrowing->arena, key);
    if (!ranges || !copy ||
        kn_map_put(&narrowing->ranges, narrowing->arena, copy, ranges) != KILN_OK)
        return NULL;
    return ranges;
}

/* Resize's region and scales are always float32. */
static bool is_operand(const kn_node *node, int index) {
    const kn_value *input = node->inputs[index];
    return input && input->type.dtype == KILN_FLOAT32 &&
           (index == 0 || node->op->code != KN_OP_RESIZE);
}

static bool is_candidate(const kn_node *node, kn_value *const *inputs) {
    bool starts = kn_op_is_among(node->op, LAYERS_WITH_WEIGHTS);
    if (node->outputs[0]->type.dtype != KILN_FLOAT32 ||
        !(starts || kn_op_is_among(node->op, FOLLOWERS)))
        return false;
    int computed = 0, halves = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!inputs[i] || !is_operand(node, i))
            continue;
        const kiln_tensor *constant = inputs[i]->constant;
        starts = starts || (constant && kn_type_count(&constant->type) >= LARGE_CONSTANT);
        computed += !constant;
        halves += !constant && kn_before_cast(inputs[i], KILN_FLOAT16);
    }
    return starts || (computed && halves == computed);
}

typedef struct objection {
    char text[128]; /* empty if there is none */
} objection;

static void judge(objection *result, const char *what, const kn_value_range *range,
                  bool is_measured, bool may_vanish) {
    double size = fmaxf(-range->least, range->greatest);
    double spread = (double)range->greatest - range->least;
    if (size * (is_measured ? HEADROOM : 1) > LARGEST_HALF)
        (void)snprintf(result->text, sizeof result->text, "%s reaches %.3g", what, size);
    else if (size > 0 && size < SMALLEST_NORMAL_HALF && !may_vanish)
        (void)snprintf(result->text, sizeof result->text, "%s stays below %.3g", what, size);
    else if (is_measured && range->count >= TELLING_COUNT && spread > 0 &&
             size > FARTHEST_OFFSET * spread)
        (void)snprintf(result->text, sizeof result->text, "%s varies only from %.6g to %.6g", what,
                       range->least, range->greatest);
}

static objection find_objection(const kn_node *node, kn_value *const *inputs,
                                const kn_value_range *ranges) {
    objection result = {""};
    if (!ranges[node->outputs[0]->id].count)
        return (objection){"the inputs that were measured did not reach it"};
    for (int i = 0; i < node->output_count && !*result.text; i++)
        judge(&result, "its output", &ranges[node->outputs[i]->id], true, false);
    for (int i = 0; i < node->input_count && !*result.text; i++) {
        if (!inputs[i] || !is_operand(node, i))
            continue;
        const kiln_tensor *constant = inputs[i]->constant;
        kn_value_range range = constant ? (kn_value_range){0} : ranges[node->inputs[i]->id];
        if (constant)
            kn_value_range_extend(&range, constant);
        bool is_bias = i >= FIRST_BIAS && kn_op_is_among(node->op, " Conv ConvTranspose Gemm ");
        judge(&result, constant ? "a constant" : "its input", &range, !constant, is_bias);
    }
    return result;
}

static kiln_status record(narrower *self, const kn_node *node, const char *reason) {
    kn_arena *scratch = &self->conversions.arena, *arena = self->narrowing->arena;
    const char *key = kn_arena_printf(scratch, "%p", (const void *)node);
    if (!key)
        return KILN_ERROR_MEMORY;
    if (kn_map_get(&self->seen, key))
        return KILN_OK;
    KN_TRY(kn_map_put(&self->seen, scratch, key, self));
    if (!*reason) {
        self->narrowing->narrowed++;
        return KILN_OK;
    }
    kn_kept_layer layer = {kn_arena_strdup(arena, node->name), node->op->name,
                           kn_arena_strdup(arena, reason)};
    return layer.node && layer.reason ? KN_PUSH(arena, &self->narrowing->kept, layer)
                                      : KILN_ERROR_MEMORY;
}

static kiln_status narrow_rule(kn_rewriter *rewriter, const kn_node *node) {
    narrower *self = rewriter->context;
    kn_value **inputs;
    KN_TRY(kn_rewrite_inputs(rewriter, node, &inputs));
    if (node->op->reads_types_only && inputs[0] && kn_before_cast(inputs[0], KILN_FLOAT16)) {
        inputs[0] = kn_before_cast(inputs[0], KILN_FLOAT16);
        return kn_rewrite_retyped(rewriter, node, inputs);
    }
    if (!is_candidate(node, inputs))
        return kn_rewrite_keep(rewriter, node);
    const kn_value_range *ranges = kn_narrowing_ranges(self->narrowing, rewriter->source);
    if (!ranges)
        return KILN_ERROR_MEMORY;
    objection reason = find_objection(node, inputs, ranges);
    KN_TRY(record(self, node, reason.text));
    if (*reason.text)
        return kn_rewrite_keep(rewriter, node);

    for (int i = 0; i < node->input_count; i++) {
        if (!inputs[i] || !is_operand(node, i))
            continue;
        kn_value *half = kn_before_cast(inputs[i], KILN_FLOAT16);
        if (!half)
            KN_TRY(kn_convert_value(rewriter, &self->conversions, inputs[i], KILN_FLOAT16, &half));
        inputs[i] = half;
    }
    return kn_rewrite_retyped(rewriter, node, inputs);
}

kiln_status kn_narrow_to_float16(const kn_graph *source, kn_narrowing *narrowing,
                                 kn_graph **target) {
    narrower self = {narrowing};
    kiln_status status = kn_rewrite_and_sweep(source, narrow_rule, &self, target);
    kn_arena_free(&self.conversions.arena);
    return status;
}
