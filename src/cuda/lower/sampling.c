/* Operators whose every result is read from positions of the input that a rule or a table gives. */
#include "cuda/lower/source.h"
#include "ops/resize.h"
#include "ops/slice.h"
#include "ops/strides.h"

typedef struct sampler {
    kn_source source;
    kn_view input;
    kn_epilogue epilogue;
} sampler;

/* The lanes are used only if they lie along an axis that is not among `changed`. */
static kiln_status begin(sampler *self, kn_cuda_lowering *lowering, const kn_node *node,
                         unsigned changed) {
    const kn_value *output = node->outputs[0];
    KN_TRY(kn_cuda_read(lowering, node->inputs[0], &self->input));
    kn_order order = node->op->code == KN_OP_GATHER ? kn_plain_order(output->type.rank)
                                                    : kn_order_of(&self->input);
    kn_cuda_claim(lowering, node);
    KN_TRY(kn_cuda_take_epilogue(lowering, output, &order, self->input.type.dtype == KILN_FLOAT16,
                                 &self->epilogue));
    const kn_type *type = &self->epilogue.view.type;
    int axis = kn_innermost_axis(type, &order);
    kn_source_begin(&self->source, lowering, type, &order, axis >= 0 && changed >> axis & 1);
    return KILN_OK;
}

/* The input at x0, x1 and so on. */
static int load(sampler *self) {
    kn_at at = self->source.own;
    at.letter = 'x';
    return kn_source_load(&self->source, &self->input, at);
}

static kiln_status end(sampler *self, const kn_node *node, int result, const char *kernel) {
    kn_source_epilogue(&self->source, &self->epilogue, result);
    return kn_source_launch(&self->source, node, node->name, kernel);
}

static unsigned changed_axes(const kn_node *node) {
    unsigned changed = 0;
    for (int i = 0; i < node->inputs[0]->type.rank; i++)
        changed |= (unsigned)(node->inputs[0]->type.dims[i] != node->outputs[0]->type.dims[i]) << i;
    return changed;
}

kiln_status kn_cuda_lower_tile(kn_cuda_lowering *lowering, const kn_node *node) {
    sampler self;
    unsigned changed = changed_axes(node);
    KN_TRY(begin(&self, lowering, node, changed));
    for (int i = 0; i < self.input.type.rank; i++)
        kn_source_line(&self.source,
                       changed >> i & 1 ? "const idx x%d = c%d %% %" PRId64 ";"
                                        : "const idx x%d = c%d;",
                       i, i, self.input.type.dims[i]);
    return end(&self, node, load(&self), "tile");
}

/* Cropping comes first, so the margins repeat only the `kept` elements. */
static void write_padded_axis(kn_source *source, int64_t mode, int i, int64_t before,
                              int64_t kept) {
    kn_source_line(source, "idx x%d = c%d - %" PRId64 ";", i, i, KN_MAX(before, 0));
    if (mode == KN_PAD_MODE_CONSTANT)
        kn_source_line(source, "inside &= x%d >= 0 && x%d < %" PRId64 ";", i, i, kept);
    if (mode == KN_PAD_MODE_CONSTANT || mode == KN_PAD_MODE_EDGE || kept == 1) {
        kn_source_line(source, "x%d = CLAMP(x%d, 0, %" PRId64 ");", i, i, kept - 1);
    } else {
        int64_t period = mode == KN_PAD_MODE_WRAP ? kept : 2 * (kept - 1);
        kn_source_line(source, "x%d = (x%d %% %" PRId64 " + %" PRId64 ") %% %" PRId64 ";", i, i,
                       period, period, period);
        kn_source_line(source, "if (x%d >= %" PRId64 ") x%d = %" PRId64 " - x%d;", i, kept, i,
                       period, i);
    }
    kn_source_line(source, "x%d += %" PRId64 ";", i, KN_MAX(-before, 0));
}

kiln_status kn_cuda_lower_pad(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_type *type = &node->inputs[0]->type;
    const kn_value *filler = kn_node_input(node, 2);
    kn_call call;
    kn_padding padding;
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(kn_padding_resolve(&call, &padding));
    int64_t kept[KN_MAX_RANK] = {0};
    unsigned changed = 0;
    for (int i = 0; i < type->rank; i++) {
        kept[i] = type->dims[i] + KN_MIN(padding.before[i], 0) + KN_MIN(padding.after[i], 0);
        changed |= (unsigned)(padding.before[i] || padding.after[i]) << i;
        if (kept[i] <= 0 || padding.unknown)
            return KILN_OK;
    }
    sampler self;
    kn_source *source = &self.source;
    KN_TRY(begin(&self, lowering, node, changed));
    kn_source_line(source, "int inside = 1;");
    for (int i = 0; i < type->rank; i++) {
        if (changed >> i & 1)
            write_padded_axis(source, node->attrs.mode, i, padding.before[i], kept[i]);
        else
            kn_source_line(source, "const idx x%d = c%d;", i, i);
    }
    int result = load(&self);
    int outside = filler ? kn_source_value(source, filler, source->own)
                         : kn_source_let(source, type->dtype, "0");
    kn_source_line(source, "if (!inside) LANES t%d[v] = t%d[v];", result, outside);
    return end(&self, node, result, "pad");
}

/* Opens a loop over the taps of axis `i`, in which w0, w1... is the product of the weights so far.
 */
static void write_resized_axis(sampler *self, int i, const kn_resize_taps *taps) {
    kn_source *source = &self->source;
    int64_t count = self->epilogue.view.type.dims[i] * taps->count;
    float *weights =
        kn_arena_alloc(&source->lowering->program->arena, (size_t)count, sizeof(float));
    kn_view lists[2] = {0};
    kn_source_keep(source, weights ? KILN_OK : KILN_ERROR_MEMORY);
    if (!weights)
        return;
    for (int64_t j = 0; j < count; j++)
        weights[j] = (float)taps->weight[j];
    kn_source_keep(source, kn_cuda_add_list(source->lowering, NULL, KILN_INT64, taps->index, count,
                                            KILN_INT64, &lists[0]));
    kn_source_keep(source, kn_cuda_add_list(source->lowering, NULL, KILN_FLOAT32, weights, count,
                                            KILN_FLOAT32, &lists[1]));
    kn_source_line(source, "%sfor (idx k%d = 0; k%d < %" PRId64 "; k%d++) {",
                   taps->count <= 4 ? "UNROLL " : "", i, i, taps->count, i);
    for (int j = 0; j < 2; j++)
        kn_source_line(source, "const %s%d = p%d[c%d * %" PRId64 " + k%d];",
                       j ? "float w" : "idx x", i, kn_source_pointer(source, &lists[j], false), i,
                       taps->count, i);
}

kiln_status kn_cuda_lower_resize(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_type *type = &node->inputs[0]->type;
    if (type->dtype != KILN_FLOAT32 || node->attrs.resize.coordinates == KN_RESIZE_CROP ||
        !kn_cuda_has_known_parameters(node))
        return KILN_OK;
    kn_call call;
    kn_resize_taps taps[KN_MAX_RANK];
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(kn_resize_tables(&call, &lowering->program->arena, taps));
    unsigned changed = 0;
    for (int i = 0; i < type->rank; i++)
        changed |= (unsigned)!taps[i].identity << i;
    sampler self;
    kn_source *source = &self.source;
    KN_TRY(begin(&self, lowering, node, changed));
    int sum = kn_source_let(source, KILN_FLOAT32, "0");
    for (int i = 0; i < type->rank; i++) {
        if (taps[i].identity)
            kn_source_line(source, "{ const idx x%d = c%d; const float w%d = 1;", i, i, i);
        else
            write_resized_axis(&self, i, &taps[i]);
    }
    kn_source_line(source, "float weight = 1;");
    for (int i = 0; i < type->rank; i++)
        kn_source_line(source, "weight *= w%d;", i);
    kn_source_line(source, "if (weight != 0) LANES ADD_PRODUCT(t%d[v], weight, t%d[v]);", sum,
                   load(&self));
    kn_source_line(source, "%.*s", type->rank, "}}}}}}}}");
    return end(&self, node, sum, "resize");
}

static bool are_in_range(const kiln_tensor *indices, int64_t length) {
    for (size_t i = 0; i < kn_type_count(&indices->type); i++) {
        int64_t index = kn_load_int(indices->type.dtype, indices->data, i);
        if (index < -length || index >= length)
            return false;
    }
    return true;
}

static void write_fault(kn_source *source, int64_t length) {
    kn_cuda_lowering *lowering = source->lowering;
    kn_view fault = {lowering->result->fault, .type = {KILN_INT32}};
    if (!fault.slot)
        kn_source_keep(source, kn_cuda_allocate(lowering, &fault));
    lowering->result->fault = fault.slot;
    kn_source_line(source, "if (place < 0 || place >= %" PRId64 ") { *p%d = %zu; place = 0; }",
                   length, kn_source_pointer(source, &fault, true),
                   lowering->program->steps.count + 1);
}

static kiln_status gather_one(kn_cuda_lowering *lowering, const kn_node *node) {
    kn_call call;
    kn_view input;
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(kn_cuda_read(lowering, node->inputs[0], &input));
    if (kn_restride_gather(&call, &input, &kn_cuda_home_of(lowering, node->outputs[0])->view))
        kn_cuda_claim(lowering, node);
    return KILN_OK;
}

kiln_status kn_cuda_lower_gather(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_value *indices = node->inputs[1];
    const kn_type *type = &node->inputs[0]->type;
    int axis = kn_cuda_axis(node, node->attrs.axis), after = axis + indices->type.rank;
    int64_t length = type->dims[axis];
    const kiln_tensor *known = kn_value_known(indices);
    if (known && !are_in_range(known, length))
        return KILN_OK; /* the CPU says which */
    if (known && kn_type_count(&known->type) == 1)
        return gather_one(lowering, node);

    sampler self;
    kn_source *source = &self.source;
    KN_TRY(kn_cuda_settle(lowering, indices));
    KN_TRY(begin(&self, lowering, node, (1u << after) - 1));
    int index = kn_source_value(source, indices, (kn_at){'c', after, -1});
    kn_source_line(source, "long long place = t%d[0]; if (place < 0) place += %" PRId64 ";", index,
                   length);
    if (!known)
        write_fault(source, length);
    for (int i = 0; i < type->rank; i++)
        kn_source_line(source, i == axis ? "const idx x%d = (idx)place;" : "const idx x%d = c%d;",
                       i, i < axis ? i : i + indices->type.rank - 1);
    int lane_axis = source->own.lane_axis;
    kn_at at = {'x', type->rank, lane_axis < 0 ? -1 : lane_axis - indices->type.rank + 1};
    return end(&self, node, kn_source_load(source, &self.input, at), "gather");
}
