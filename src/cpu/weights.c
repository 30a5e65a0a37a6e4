#include "cpu/weights.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "ops/normalize.h"

#define LARGEST_SHARED_CHUNK ((size_t)32 << 20)

enum { SOURCE_COUNT = 6 }; /* weights, bias, and a normalisation's four */

static float *allocate(kn_weight_store *store, size_t size) {
    size = (size_t)kn_round_up((int64_t)size, KN_ALIGNMENT);
    if (size > store->free_size) {
        /* Chunks grow with the model, so that a small one stays small. */
        size_t chunk_size = KN_MAX(size, KN_MIN(4 * store->total_size, LARGEST_SHARED_CHUNK));
        char *chunk = kn_alloc_aligned(chunk_size);
        if (!chunk || kn_arena_defer(&store->arena, kn_free, chunk) != KILN_OK)
            return NULL;
        store->free = chunk;
        store->free_size = chunk_size;
    }
    store->free += size;
    store->free_size -= size;
    store->total_size += size;
    return (float *)(void *)(store->free - size);
}

static kiln_status fold_factors(kn_packing *packing, kn_arena *scratch) {
    const kn_filter *filter = packing->filter;
    float *scales = kn_arena_alloc(scratch, (size_t)filter->outputs, sizeof *scales);
    float *biases = kn_arena_alloc(scratch, (size_t)filter->outputs, sizeof *biases);
    if (!scales || !biases)
        return KILN_ERROR_MEMORY;
    kn_call norm;
    if (filter->norm)
        KN_TRY(kn_node_call(filter->norm, scratch, &norm));
    size_t bias_count = kiln_tensor_count(filter->bias);
    for (size_t i = 0; i < (size_t)filter->outputs; i++) {
        kn_affine affine = filter->norm ? kn_batch_norm_affine(&norm, i) : (kn_affine){1, 0};
        double bias =
            bias_count ? kn_load_real(filter->bias->type.dtype, filter->bias->data, i % bias_count)
                       : 0;
        scales[i] = (float)(filter->alpha * affine.scale);
        biases[i] = (float)(filter->beta * bias * affine.scale + affine.shift);
    }
    packing->scales = filter->norm || filter->alpha != 1 ? scales : NULL;
    packing->biases = biases;
    return KILN_OK;
}

/* The key holds the sources' addresses, so the store keeps the sources alive: an address that was
 * freed could come back as another tensor. */
static kiln_status remember(kn_weight_store *store, const char *key, kiln_tensor *const *sources,
                            float *packed) {
    for (int i = 0; i < SOURCE_COUNT; i++)
        KN_TRY(kn_tensor_give(&store->arena, kiln_tensor_retain(sources[i])));
    key = kn_arena_strdup(&store->arena, key);
    return key ? kn_map_put(&store->blocks, &store->arena, key, packed) : KILN_ERROR_MEMORY;
}

kiln_status kn_pack_filter(kn_weight_store *store, const kn_kernels *kernels, kn_pool *pool,
                           const kn_filter *filter, const kn_packed_form *form,
                           const float **packed) {
    kiln_tensor *sources[SOURCE_COUNT] = {filter->weights, filter->bias};
    for (int i = 1; filter->norm && i < filter->norm->input_count; i++)
        sources[1 + i] = filter->norm->inputs[i]->constant;
    char key[384];
    (void)snprintf(key, sizeof key,
                   "%s %" PRId64 " %" PRId64 " %" PRId64 " %d %a %a %a %p %p %p %p %p %p",
                   form->name, form->width, filter->groups, filter->taps, filter->transposed,
                   filter->alpha, filter->beta, filter->norm ? filter->norm->attrs.epsilon : 0,
                   (void *)sources[0], (void *)sources[1], (void *)sources[2], (void *)sources[3],
                   (void *)sources[4], (void *)sources[5]);
    *packed = kn_map_get(&store->blocks, key);
    if (*packed)
        return KILN_OK;

    kn_packing packing = {filter, kernels, form->width, .context = form->context};
    packing.packed = allocate(store, (size_t)form->floats * sizeof(float));
    if (!packing.packed)
        return KILN_ERROR_MEMORY;
    kn_arena scratch = {0};
    kiln_status status = fold_factors(&packing, &scratch);
    if (status == KILN_OK)
        kn_pool_run(pool, form->tasks, form->pack, &packing);
    kn_arena_free(&scratch);
    KN_TRY(status);
    kn_tensor_evict(filter->weights);
    *packed = packing.packed;
    return remember(store, key, sources, packing.packed);
}

void kn_read_slice(const kn_packing *packing, kn_range outputs, kn_range places, float *slice) {
    const kn_filter *filter = packing->filter;
    const kn_kernels *kernels = packing->kernels;
    const bool is_half = filter->weights->type.dtype == KILN_FLOAT16;
    const int64_t size = is_half ? sizeof(kn_half) : sizeof(float), width = packing->width;
    const int64_t count = outputs.end - outputs.begin, length = places.end - places.begin;
    const int64_t depth = filter->inputs * filter->taps;
    const char *source = filter->weights->data;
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

static void pack_any_panel(const kn_packing *packing, int64_t index, bool as_half) {
    const kn_filter *filter = packing->filter;
    int64_t width = packing->width, depth = filter->inputs * filter->taps;
    int64_t group_size = filter->outputs / filter->groups, panels = kn_ceil_div(group_size, width);
    int64_t first = index / panels * group_size + index % panels * width;
    int64_t count = KN_MIN(width, group_size - index % panels * width);
    kn_range outputs = {first, first + count};

    float *panel =
        packing->packed + index * (as_half ? kn_half_panel_floats : kn_panel_floats)(depth, width);
    float *body = panel + width;
    memset(panel, 0, (size_t)width * sizeof(float));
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

static void pack_panel(const void *context, int64_t index, int thread) {
    (void)thread;
    pack_any_panel(context, index, false);
}

static void pack_half_panel(const void *context, int64_t index, int thread) {
    (void)thread;
    pack_any_panel(context, index, true);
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
