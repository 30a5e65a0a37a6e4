#include "cpu/weights.h"

#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "ops/normalize.h"

/* `affine`, followed by what a folded node does to the channel. */
static kn_affine fold(kn_affine affine, const kn_call *call, size_t channel) {
    kn_affine next = {1, 0};
    kn_op_code code = call->op->code;
    if (code == KN_OP_BATCH_NORM) {
        next = kn_batch_norm_affine(call, channel);
    } else {
        const kn_operand *constant = &call->inputs[call->inputs[1].data != NULL];
        double value = kn_load_real(KILN_FLOAT32, constant->data,
                                    kn_type_count(&constant->type) == 1 ? 0 : channel);
        next.scale = code == KN_OP_MUL ? value : code == KN_OP_DIV ? 1 / value : 1;
        next.shift = code == KN_OP_ADD ? value : code == KN_OP_SUB ? -value : 0;
    }
    return (kn_affine){affine.scale * next.scale, affine.shift * next.scale + next.shift};
}

static kiln_status fold_factors(kn_packing *packing, kn_arena *scratch) {
    const kn_filter *filter = packing->filter;
    float *scales = kn_arena_alloc(scratch, (size_t)filter->outputs, sizeof *scales);
    float *biases = kn_arena_alloc(scratch, (size_t)filter->outputs, sizeof *biases);
    if (!scales || !biases)
        return KILN_ERROR_MEMORY;
    kn_call folds[KN_MAX_FOLDS];
    int fold_count = 0;
    for (; fold_count < KN_MAX_FOLDS && filter->folds[fold_count]; fold_count++)
        KN_TRY(kn_node_call(filter->folds[fold_count], scratch, &folds[fold_count]));
    size_t bias_count = kiln_tensor_count(filter->bias);
    for (size_t i = 0; i < (size_t)filter->outputs; i++) {
        kn_affine affine = {1, 0};
        for (int j = 0; j < fold_count; j++)
            affine = fold(affine, &folds[j], i);
        double bias =
            bias_count ? kn_load_real(filter->bias->type.dtype, filter->bias->data, i % bias_count)
                       : 0;
        scales[i] = (float)(filter->alpha * affine.scale);
        biases[i] = (float)(filter->beta * bias * affine.scale + affine.shift);
        if (scales[i] != 1)
            packing->scales = scales;
    }
    packing->biases = biases;
    return KILN_OK;
}

static kn_weight_key key_of(const kn_filter *filter, const kn_packed_form *form) {
    kn_weight_key key = {.sources = {filter->weights, filter->bias}};
    int length = snprintf(key.text, sizeof key.text,
                          "%s %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %d %a %a", form->name,
                          form->width, filter->groups, filter->taps, filter->spread,
                          filter->transposed, filter->alpha, filter->beta);
    for (int i = 0, count = 2; i < KN_MAX_FOLDS && filter->folds[i]; i++) {
        const kn_node *node = filter->folds[i];
        length += snprintf(key.text + length, sizeof key.text - (size_t)length, " %d %a",
                           (int)node->op->code,
                           node->op->code == KN_OP_BATCH_NORM ? node->attrs.epsilon : 0);
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j]->constant)
                key.sources[count++] = node->inputs[j]->constant;
    }
    return key;
}

kiln_status kn_pack_filter(kn_weight_store *store, const kn_kernels *kernels, kn_pool *pool,
                           const kn_filter *filter, const kn_packed_form *form,
                           const float **packed) {
    _Static_assert(KN_MAX_WEIGHT_SOURCES >= 2 + 4 * KN_MAX_FOLDS, "a batch norm has four");
    kn_weight_key key = key_of(filter, form);
    *packed = kn_store_find(store, &key);
    if (*packed)
        return KILN_OK;

    kn_packing packing = {filter, kernels, form->width, .context = form->context};
    kn_arena scratch = {0};
    kiln_status status = fold_factors(&packing, &scratch);
    if (status == KILN_OK)
        status = kn_store_add(store, &key, (size_t)form->floats * sizeof(float), &packing.packed);
    if (status == KILN_OK)
        kn_pool_run(pool, form->tasks, form->pack, &packing);
    kn_arena_free(&scratch);
    KN_TRY(status);
    kn_tensor_evict(filter->weights);
    *packed = packing.packed;
    return KILN_OK;
}

static void read_spread_slice(const kn_packing *packing, kn_range outputs, kn_range places,
                              float *slice) {
    const kn_filter *filter = packing->filter;
    const int64_t channels = filter->outputs / filter->spread;
    for (int64_t i = outputs.begin; i < outputs.end; i++, slice++) {
        int64_t column = i % channels * filter->spread + i / channels;
        for (int64_t k = places.begin; k < places.end; k++)
            slice[(k - places.begin) * packing->width] =
                (float)kn_load_real(filter->weights->type.dtype, filter->weights->data,
                                    (size_t)(k * filter->outputs + column));
    }
}

void kn_read_slice(const kn_packing *packing, kn_range outputs, kn_range places, float *slice) {
    const kn_filter *filter = packing->filter;
    const kn_kernels *kernels = packing->kernels;
    const bool is_half = filter->weights->type.dtype == KILN_FLOAT16;
    const int64_t size = is_half ? sizeof(kn_half) : sizeof(float), width = packing->width;
    const int64_t count = outputs.end - outputs.begin, length = places.end - places.begin;
    const int64_t depth = filter->inputs * filter->taps;
    const char *source = filter->weights->data;
    if (filter->spread) {
        read_spread_slice(packing, outputs, places, slice);
        return;
    }
    if (filter->transposed) {
        for (int64_t k = places.begin; k < places.end; k++, slice += width) {
            const char *row = source + (k * filter->outputs + outputs.begin) * size;
            if (is_half)
                kernels->widen(row, slice, count);
            else
                memcpy(slice, row, (size_t)count * sizeof(float));
        }
        return;
    }
    source += (outputs.begin * depth + places.begin) * size;
    if (!is_half) {
        kernels->transpose(source, depth, slice, width, count, length);
        return;
    }
    float widened[KN_CHANNEL_SLACK * KN_SLICE_DEPTH];
    for (int64_t i = 0; i < count; i++)
        kernels->widen(source + i * depth * size, widened + i * length, length);
    kernels->transpose(widened, length, slice, width, count, length);
}

static void apply_scales(const kn_packing *packing, kn_range outputs, float *rows, int64_t count) {
    if (packing->scales)
        packing->kernels->map(&(kn_element_map){
            .kind = KN_MAP_MULTIPLY,
            .operands = {rows, packing->scales + outputs.begin, rows},
            .strides = {packing->width},
            .pixels = count,
            .channels = outputs.end - outputs.begin,
            .sink = {rows, packing->width},
        });
}

void kn_pack_rows(const kn_packing *packing, kn_range outputs, kn_range places, bool as_half,
                  void *rows, int64_t row_bytes) {
    const int64_t width = packing->width, taps = packing->filter->taps;
    float slice[KN_SLICE_DEPTH * KN_CHANNEL_SLACK];
    if (outputs.end - outputs.begin < width)
        memset(slice, 0, (size_t)(KN_SLICE_DEPTH * width) * sizeof(float));
    for (int64_t first = places.begin; first < places.end; first += KN_SLICE_DEPTH) {
        int64_t end = KN_MIN(first + KN_SLICE_DEPTH, places.end);
        kn_read_slice(packing, outputs, (kn_range){first, end}, slice);
        apply_scales(packing, outputs, slice, end - first);
        for (int64_t k = first; k < end; k++) {
            char *row = (char *)rows + (k % taps * packing->filter->inputs + k / taps) * row_bytes;
            if (as_half)
                packing->kernels->narrow(slice + (k - first) * width, row, width);
            else
                memcpy(row, slice + (k - first) * width, (size_t)width * sizeof(float));
        }
    }
}

static void pack_any_panel(const kn_packing *packing, int64_t index, bool as_half, float *panel,
                           float *body) {
    const kn_filter *filter = packing->filter;
    int64_t width = packing->width, depth = filter->inputs * filter->taps;
    int64_t group_size = filter->outputs / filter->groups, panels = kn_ceil_div(group_size, width);
    int64_t first = index / panels * group_size + index % panels * width;
    int64_t count = KN_MIN(width, group_size - index % panels * width);
    kn_range outputs = {first, first + count};

    memset(panel, 0, (size_t)(body - panel) * sizeof(float));
    memcpy(panel, packing->biases + first, (size_t)count * sizeof(float));
    if (filter->transposed || filter->weights->type.dtype == KILN_FLOAT16 || count < width) {
        int64_t size = as_half ? sizeof(kn_half) : sizeof(float);
        kn_pack_rows(packing, outputs, (kn_range){0, depth}, as_half, body, width * size);
        return;
    }
    /* The usual case needs no copy in between. */
    const kn_unaligned_float *source = filter->weights->data;
    if (filter->taps == 1) {
        packing->kernels->transpose(source + first * depth, depth, body, width, count, depth);
    } else {
        for (int64_t c = 0; c < filter->inputs; c++)
            packing->kernels->transpose(source + first * depth + c * filter->taps, depth,
                                        body + c * width, filter->inputs * width, count,
                                        filter->taps);
    }
    apply_scales(packing, outputs, body, depth);
}

static int64_t depth_of(const kn_packing *packing) {
    return packing->filter->inputs * packing->filter->taps;
}

static void pack_panel(const void *context, int64_t index, int thread) {
    (void)thread;
    const kn_packing *packing = context;
    float *panel = packing->packed + index * kn_panel_floats(depth_of(packing), packing->width);
    pack_any_panel(packing, index, false, panel, panel + packing->width);
}

static void pack_half_panel(const void *context, int64_t index, int thread) {
    (void)thread;
    const kn_packing *packing = context;
    float *panel =
        packing->packed + index * kn_half_panel_floats(depth_of(packing), packing->width);
    pack_any_panel(packing, index, true, panel, panel + packing->width);
}

static void pack_paired_panel(const void *context, int64_t index, int thread) {
    (void)thread;
    const kn_packing *packing = context;
    const int64_t width = packing->width, floats = kn_panel_floats(depth_of(packing) + 1, width);
    float *panel = packing->packed + index * floats, two_rows[KN_CHANNEL_SLACK];
    pack_any_panel(packing, index, false, panel, panel + 2 * width);
    for (float *pairs = panel + 2 * width; pairs < panel + floats; pairs += 2 * width) {
        memcpy(two_rows, pairs, (size_t)(2 * width) * sizeof(float));
        for (int64_t i = 0; i < 2 * width; i++)
            pairs[i] = two_rows[i % 2 * width + i / 2];
    }
}

kn_packed_form kn_paired_panel_form(const kn_filter *filter, int64_t width) {
    int64_t panels = kn_panel_form(filter, width).tasks;
    int64_t floats = panels * kn_panel_floats(filter->inputs + 1, width);
    return (kn_packed_form){"paired panels", width, floats, panels, pack_paired_panel};
}

kn_packed_form kn_half_panel_form(const kn_filter *filter, int64_t width) {
    int64_t panels = kn_panel_form(filter, width).tasks;
    int64_t floats = panels * kn_half_panel_floats(filter->inputs * filter->taps, width);
    return (kn_packed_form){"float16 panels", width, floats, panels, pack_half_panel};
}

kn_packed_form kn_panel_form(const kn_filter *filter, int64_t width) {
    int64_t panels = filter->groups * kn_ceil_div(filter->outputs / filter->groups, width);
    int64_t floats = panels * kn_panel_floats(filter->inputs * filter->taps, width);
    return (kn_packed_form){"panels", width, floats, panels, pack_panel};
}
