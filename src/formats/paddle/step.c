#include "formats/paddle/step.h"

#include <inttypes.h>

#include "formats/wire/words.h"

void kn_paddle_refuse(kn_paddle_step *s) {
    kn_error_prepend(KN_NODE_FORMAT, s->source->name, s->source->type);
    s->b->status = KILN_ERROR_UNSUPPORTED;
}

/* NULL if it is absent or empty. */
static const kn_paddle_names *find_slot(const kn_paddle_step *s, const kn_paddle_slots *slots,
                                        const char *row, int index) {
    if (s->program->is_json)
        return (size_t)index < slots->count && slots->items[index].variables.count
                   ? &slots->items[index].variables
                   : NULL;
    const char *names = (const char *)kn_word_at(row, (size_t)index).data;
    for (kn_bytes name; kn_next_word(&names, '|', &name);)
        for (size_t i = 0; i < slots->count; i++)
            if (kn_bytes_equal(name, slots->items[i].name))
                return &slots->items[i].variables;
    return NULL;
}

static const kn_paddle_attr *argument_attr(const kn_paddle_step *s, int index) {
    return kn_paddle_find_attr(s->source,
                               (const char *)kn_word_at(s->row->arguments, (size_t)index).data);
}

static const kn_paddle_names *argument_names(const kn_paddle_step *s, int index) {
    const kn_paddle_names *names = find_slot(s, &s->source->operands, s->row->arguments, index);
    const kn_paddle_attr *attr = names ? NULL : argument_attr(s, index);
    return attr && attr->variables.count ? &attr->variables : names;
}

kn_paddle_list kn_paddle_tensors(kn_paddle_step *s, int index) {
    const kn_paddle_names *names = argument_names(s, index);
    if (!names || !KN_PADDLE_CHECK(s, names->count <= KN_MAX_OUTPUTS,
                                   "a list has more than %d tensors", KN_MAX_OUTPUTS))
        return (kn_paddle_list){0};
    kn_value **items = kn_arena_alloc(s->arena, names->count, sizeof *items);
    if (!items) {
        s->b->status = KILN_ERROR_MEMORY;
        return (kn_paddle_list){0};
    }
    for (size_t i = 0; i < names->count; i++) {
        items[i] = kn_map_get(s->values, names->items[i]);
        if (!KN_PADDLE_CHECK(s, items[i],
                             "it reads '%s', which nothing defines or only training computes",
                             names->items[i]))
            return (kn_paddle_list){0};
    }
    return (kn_paddle_list){items, (int)names->count};
}

kn_value *kn_paddle_optional(kn_paddle_step *s, int index) {
    kn_paddle_list list = kn_paddle_tensors(s, index);
    return list.count ? list.items[0] : NULL;
}

kn_value *kn_paddle_tensor(kn_paddle_step *s, int index) {
    kn_value *value = kn_paddle_optional(s, index);
    kn_bytes name = kn_word_at(s->row->arguments, (size_t)index);
    return KN_PADDLE_CHECK(s, value, "its operand %.*s is missing", (int)name.size,
                           (const char *)name.data)
               ? value
               : kn_paddle_failed(s);
}

static kn_ints ints_of(kn_paddle_step *s, const kn_paddle_attr *attr) {
    kn_ints ints = {0};
    if (attr && KN_PADDLE_CHECK(s, attr->numbers.count <= KN_MAX_RANK,
                                "`%s` has more than %d values", attr->name, KN_MAX_RANK))
        for (; ints.count < (int)attr->numbers.count; ints.count++)
            ints.at[ints.count] = attr->numbers.items[ints.count].whole;
    return ints;
}

/* False if some part is computed, or if there are too many. */
static bool join_known(kn_paddle_list parts, kn_ints *ints) {
    for (int i = 0; i < parts.count; i++) {
        const kiln_tensor *part = kn_value_known(parts.items[i]);
        if (!part || kn_type_count(&part->type) > (size_t)(KN_MAX_RANK - ints->count))
            return false;
        for (size_t k = 0; k < kn_type_count(&part->type); k++)
            ints->at[ints->count++] = kn_load_int(part->type.dtype, part->data, k);
    }
    return true;
}

kn_value *kn_paddle_sizes(kn_paddle_step *s, int index) {
    kn_paddle_list parts = kn_paddle_tensors(s, index);
    const kn_paddle_attr *attr = argument_attr(s, index);
    if (parts.count == 0)
        return kn_paddle_numbers(
            s, attr, &(kn_type){KILN_INT64, 1, {attr ? (int64_t)attr->numbers.count : 0}});
    for (int i = 0; i < parts.count; i++) {
        kn_value *part = kn_build_cast(s->b, parts.items[i], KILN_INT64);
        parts.items[i] =
            part->type.rank == 1 ? part : KN_APPLY(s->b, reshape, part, KN_BUILD_INTS(s->b, -1));
    }
    return kn_build_joined(s->b, 0, parts.items, parts.count);
}

kn_ints kn_paddle_fixed(kn_paddle_step *s, int index) {
    kn_paddle_list parts = kn_paddle_tensors(s, index);
    kn_bytes name = kn_word_at(s->row->arguments, (size_t)index);
    kn_ints ints = {0};
    if (parts.count == 0)
        return ints_of(s, argument_attr(s, index));
    return KN_PADDLE_CHECK(s, join_known(parts, &ints),
                           "its operand %.*s must be a constant of at most %d values",
                           (int)name.size, (const char *)name.data, KN_MAX_RANK)
               ? ints
               : (kn_ints){0};
}

int64_t kn_paddle_fixed_one(kn_paddle_step *s, int index, int64_t fallback) {
    kn_ints ints = kn_paddle_fixed(s, index);
    return ints.count ? ints.at[0] : fallback;
}

kn_value *kn_paddle_numbers(kn_paddle_step *s, const kn_paddle_attr *attr, const kn_type *type) {
    size_t count = attr ? attr->numbers.count : 0;
    if (!KN_PADDLE_CHECK(s, count >= kn_type_count(type), "it has too few values"))
        return kn_paddle_failed(s);
    void *data = kn_arena_alloc(s->arena, count, kiln_dtype_size(type->dtype));
    s->b->status = data ? KILN_OK : KILN_ERROR_MEMORY;
    for (size_t i = 0; data && i < count; i++) {
        if (kn_dtype_is_float(type->dtype))
            kn_store_real(type->dtype, data, i, attr->numbers.items[i].real);
        else
            kn_store_int(type->dtype, data, i, attr->numbers.items[i].whole);
    }
    return kn_build_data(s->b, type, data);
}

kn_value *kn_paddle_scalar(kn_paddle_step *s, int index, kiln_dtype dtype, double fallback) {
    kn_value *value = kn_paddle_optional(s, index);
    const kn_paddle_attr *attr = argument_attr(s, index);
    if (!value && attr && attr->numbers.count)
        return kn_paddle_numbers(s, attr, &(kn_type){dtype});
    if (!value)
        return kn_build_scalar(s->b, dtype, fallback);
    if (value->constant && kn_type_count(&value->type) == 1) {
        uint64_t element = 0;
        if (s->b->status == KILN_OK)
            kn_convert(value->type.dtype, value->constant->data, dtype, &element, 1);
        return kn_build_data(s->b, &(kn_type){dtype}, &element);
    }
    return kn_build_squeezed(s->b, kn_build_cast(s->b, value, dtype),
                             kn_axes_between(0, value->type.rank));
}

bool kn_paddle_is_sole_reader(kn_paddle_step *s, int index) {
    const kn_paddle_names *names = argument_names(s, index);
    const size_t *reads = names ? kn_map_get(s->reads, names->items[0]) : NULL;
    return reads && *reads == 1;
}

int64_t kn_paddle_int(const kn_paddle_step *s, const char *names, int64_t fallback) {
    const kn_paddle_attr *attr = kn_paddle_find_attr(s->source, names);
    return attr && attr->numbers.count ? attr->numbers.items[0].whole : fallback;
}

float kn_paddle_float(const kn_paddle_step *s, const char *names, float fallback) {
    const kn_paddle_attr *attr = kn_paddle_find_attr(s->source, names);
    return attr && attr->numbers.count ? (float)attr->numbers.items[0].real : fallback;
}

kn_ints kn_paddle_ints(kn_paddle_step *s, const char *names) {
    return ints_of(s, kn_paddle_find_attr(s->source, names));
}

bool kn_paddle_says(const kn_paddle_step *s, const char *names, const char *text) {
    const kn_paddle_attr *attr = kn_paddle_find_attr(s->source, names);
    return attr && attr->text && strcmp(attr->text, text) == 0;
}

kiln_dtype kn_paddle_dtype(kn_paddle_step *s, const char *names, kiln_dtype fallback) {
    const kn_paddle_attr *attr = kn_paddle_find_attr(s->source, names);
    int64_t number = kn_paddle_int(s, names, -1);
    bool is_named = attr && attr->text && strncmp(attr->text, "Undefined", 9) != 0;
    if (!is_named && number < 0)
        return fallback;
    kiln_dtype dtype =
        is_named ? kn_paddle_dtype_named(attr->text) : kn_paddle_dtype_numbered(number);
    return KN_PADDLE_CHECK(s, dtype, "its element type is not supported") ? dtype : fallback;
}

static const kn_paddle_names *result_names(const kn_paddle_step *s, int slot) {
    return find_slot(s, &s->source->results, s->row->results ? s->row->results : "Out", slot);
}

int kn_paddle_result_count(const kn_paddle_step *s, int slot) {
    const kn_paddle_names *names = result_names(s, slot);
    return names ? (int)KN_MIN(names->count, KN_MAX_OUTPUTS) : 0;
}

void kn_paddle_set_result(kn_paddle_step *s, int slot, int index, kn_value *value) {
    const kn_paddle_names *names = result_names(s, slot);
    if (!names || (size_t)index >= names->count)
        return;
    /* Before 2.5, Paddle had no scalars: an index or a total was a list of one. */
    const kn_type *declared = kn_map_get(&s->program->types, names->items[index]);
    if (declared && declared->rank == 1 && value->type.rank == 0)
        value = kn_paddle_settled(s, kn_build_unsqueezed(s->b, value, 1));
    if (s->b->status == KILN_OK)
        s->b->status = kn_map_put(s->values, s->arena, names->items[index], value);
}

int kn_paddle_axis(kn_paddle_step *s, int64_t axis, int rank) {
    return KN_PADDLE_CHECK(s, axis >= -rank && axis < rank, "there is no axis %" PRId64 " among %d",
                           axis, rank)
               ? (int)(axis < 0 ? axis + rank : axis)
               : 0;
}

bool kn_paddle_is_constant(const kn_value *value, double number) {
    return value->constant && value->type.rank == 0 &&
           kn_load_real(value->type.dtype, value->constant->data, 0) == number;
}

static kn_value *move_channels(kn_paddle_step *s, kn_value *x, bool to_front) {
    const kn_paddle_attr *layout = kn_paddle_find_attr(s->source, "data_format|data_layout");
    kn_ints perm = {x->type.rank};
    if (!layout || !layout->text || layout->text[0] != 'N' || layout->text[1] == 'C' ||
        perm.count < 3)
        return x;
    for (int i = 1; i < perm.count; i++)
        perm.at[i] =
            to_front ? (i == 1 ? perm.count - 1 : i - 1) : (i + 1 < perm.count ? i + 1 : 1);
    return kn_build_permuted(s->b, x, &perm);
}

kn_value *kn_paddle_channels_first(kn_paddle_step *s, kn_value *x) {
    return move_channels(s, x, true);
}

kn_value *kn_paddle_channels_back(kn_paddle_step *s, kn_value *x) {
    return move_channels(s, x, false);
}

kn_value *kn_paddle_settled(kn_paddle_step *s, kn_value *view) {
    const kn_node *node = view->producer;
    if (s->b->status != KILN_OK || !node || !node->op->is_view || !node->inputs[0]->constant ||
        !kn_type_is_static(&view->type) || !kn_node_has_constant_parameters(node))
        return view;
    kiln_tensor *tensor;
    kn_value *settled = view;
    s->b->status = kn_tensor_view(&view->type, node->inputs[0]->constant, &tensor);
    if (s->b->status != KILN_OK)
        return view;
    s->b->status = kn_graph_add_constant(s->b->graph, node->inputs[0]->name, tensor, &settled);
    kiln_tensor_release(tensor);
    return s->b->status == KILN_OK ? settled : view;
}
