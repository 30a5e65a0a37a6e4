/* Operators that find elements by their values. A NaN ranks above every number. */
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "ops/runs.h"

/* An integer that orders the elements of any type. */
static inline int64_t key_of(const kn_operand *x, int64_t index) {
    if (x->type.dtype != KILN_FLOAT32 && !kn_dtype_is_float(x->type.dtype))
        return kn_operand_int(x, (size_t)index) ^ kn_order_bias(x->type.dtype);
    double value = kn_operand_real(x, (size_t)index);
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? INT64_MAX : bits < 0 ? -(bits & INT64_MAX) : bits;
}

static kiln_status infer_arg(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    kn_type *y = &call->outputs[0].type;
    int axis;
    KN_TRY(kn_require_numbers(call));
    KN_TRY(kn_resolve_axis(call->attrs->arg.axis, x->rank, &axis));
    KN_REQUIRE(x->dims[axis] != 0, KILN_ERROR_TYPE, "axis %d of %s is empty", axis,
               KN_INPUT_TEXT(call, 0));
    *y = (kn_type){KILN_INT64};
    for (int i = 0; i < x->rank; i++)
        if (i != axis || call->attrs->arg.keep_dims)
            y->dims[y->rank++] = i == axis ? 1 : x->dims[i];
    return KILN_OK;
}

static kiln_status reference_arg(const kn_call *call) {
    const kn_operand *x = &call->inputs[0];
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->arg.axis, x->type.rank, &axis));
    kn_lines lines = kn_lines_along(&x->type, axis);
    int64_t flip = call->op->code == KN_OP_ARG_MIN ? -1 : 0, *y = call->outputs[0].data;
    bool last = call->attrs->arg.select_last_index;
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        int64_t start = kn_line_start(lines, line), best = INT64_MIN, place = 0;
        for (int64_t i = 0; i < lines.length; i++) {
            int64_t key = key_of(x, start + i * lines.inner) ^ flip;
            if (key > best || (last && key == best)) {
                best = key;
                place = i;
            }
        }
        y[line] = place;
    }
    return KILN_OK;
}

static const kn_attr arg_attrs[] = {
    {KN_ATTR("axis", INT, arg.axis)},
    {KN_ATTR("keepdims", INT, arg.keep_dims)},
    {KN_ATTR("select_last_index", INT, arg.select_last_index)},
    {0},
};

#define ARG(constant, onnx_name)                                                                   \
    .code = KN_OP_##constant, .name = (onnx_name), KN_ARITY(1, 1), .attrs = arg_attrs,             \
    .defaults.arg.keep_dims = 1, .infer = infer_arg, .reference = reference_arg

const kn_op kn_op_arg_max = {ARG(ARG_MAX, "ArgMax")};
const kn_op kn_op_arg_min = {ARG(ARG_MIN, "ArgMin")};

static kiln_status infer_top_k(const kn_call *call) {
    kn_type y = call->inputs[0].type, k;
    int axis;
    KN_TRY(kn_require_numbers(call));
    KN_TRY(kn_resolve_axis(call->attrs->top_k.axis, y.rank, &axis));
    KN_TRY(kn_read_shape(call, 1, &k));
    KN_REQUIRE(k.rank == 1, KILN_ERROR_TYPE, "`K` must be one number, not %s",
               KN_INPUT_TEXT(call, 1));
    KN_REQUIRE(y.dims[axis] < 0 || k.dims[0] <= y.dims[axis], KILN_ERROR_TYPE,
               "axis %d of %s does not have %" PRId64 " elements", axis, KN_INPUT_TEXT(call, 0),
               k.dims[0]);
    y.dims[axis] = k.dims[0];
    call->outputs[0].type = call->outputs[1].type = y;
    call->outputs[1].type.dtype = KILN_INT64;
    return KILN_OK;
}

/* The best places of one line so far, with the worst on top. They are kept in the result. */
typedef struct heap {
    const kn_operand *x;
    int64_t start, step, flip;
    int64_t *places; /* `step` apart */
} heap;

static int64_t rank_of(const heap *self, int64_t place) {
    return key_of(self->x, self->start + place * self->step) ^ self->flip;
}

/* Of two equal elements, the later is worse. */
static bool is_worse(const heap *self, int64_t a, int64_t b) {
    int64_t left = rank_of(self, a), right = rank_of(self, b);
    return left < right || (left == right && a > b);
}

/* Puts `place` into `slot`, and lets it sink among the first `count`. */
static void sink(const heap *self, int64_t slot, int64_t place, int64_t count) {
    int64_t *places = self->places, step = self->step;
    for (int64_t child = 2 * slot + 1; child < count; slot = child, child = 2 * slot + 1) {
        child +=
            child + 1 < count && is_worse(self, places[(child + 1) * step], places[child * step]);
        if (!is_worse(self, places[child * step], place))
            break;
        places[slot * step] = places[child * step];
    }
    places[slot * step] = place;
}

static void select_best(const heap *self, int64_t length, int64_t k) {
    int64_t *places = self->places;
    for (int64_t i = k - 1; i >= 0; i--)
        sink(self, i, i, k);
    int64_t worst = rank_of(self, places[0]);
    for (int64_t i = k; i < length; i++) {
        if (rank_of(self, i) > worst) {
            sink(self, 0, i, k);
            worst = rank_of(self, places[0]);
        }
    }
    for (int64_t count = k - 1; count > 0; count--) {
        int64_t displaced = places[count * self->step];
        places[count * self->step] = places[0];
        sink(self, 0, displaced, count);
    }
}

/* The results are sorted even where they need not be. */
static kiln_status reference_top_k(const kn_call *call) {
    const kn_operand *x = &call->inputs[0], *y = &call->outputs[0];
    int axis;
    KN_TRY(kn_resolve_axis(call->attrs->top_k.axis, x->type.rank, &axis));
    kn_lines from = kn_lines_along(&x->type, axis), to = kn_lines_along(&y->type, axis);
    int64_t size = (int64_t)kiln_dtype_size(x->type.dtype), step = from.inner;
    for (int64_t line = 0; line < from.outer * step; line++) {
        int64_t first = kn_line_start(to, line);
        heap best = {x, kn_line_start(from, line), step, call->attrs->top_k.largest ? 0 : -1,
                     (int64_t *)call->outputs[1].data + first};
        select_best(&best, from.length, to.length);
        for (int64_t i = 0; i < to.length; i++)
            kn_copy_bytes((char *)y->data + (first + i * step) * size,
                          (const char *)x->data +
                              (best.start + best.places[i * step] * step) * size,
                          (size_t)size);
    }
    return KILN_OK;
}

const kn_op kn_op_top_k = {
    .code = KN_OP_TOP_K,
    .name = "TopK",
    .min_inputs = 2,
    .max_inputs = 2,
    .output_count = 2,
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, top_k.axis)}, {KN_ATTR("largest", INT, top_k.largest)},
                      {KN_ATTR("sorted", INT, top_k.sorted)}),
    .defaults.top_k = {-1, 1, 1},
    .infer = infer_top_k,
    .reference = reference_top_k,
};

/* Counts the elements that are not zero. If `y` is not NULL, it receives their coordinates. */
static int64_t find_non_zero(const kn_operand *x, const kn_operand *y) {
    double run[KN_RUN];
    int64_t found = 0, total = (int64_t)kn_type_count(&x->type);
    for (int64_t start = 0; start < total; start += KN_RUN) {
        int64_t length = KN_MIN(total - start, KN_RUN);
        kn_load_real_run(x, start, 1, length, run);
        for (int64_t i = 0; i < length; i++) {
            if (run[i] == 0)
                continue;
            int64_t rest = start + i;
            for (int axis = x->type.rank - 1; y && axis >= 0; rest /= x->type.dims[axis--])
                ((int64_t *)y->data)[axis * y->type.dims[1] + found] = rest % x->type.dims[axis];
            found++;
        }
    }
    return found;
}

static bool is_known(const kn_operand *x) {
    return x->data || (kn_type_is_static(&x->type) && kn_type_count(&x->type) == 0);
}

static kiln_status infer_non_zero(const kn_call *call) {
    const kn_operand *x = &call->inputs[0];
    call->outputs[0].type = (kn_type){
        KILN_INT64, 2, {x->type.rank, is_known(x) ? find_non_zero(x, NULL) : KN_DIM_UNKNOWN}};
    return KILN_OK;
}

static kiln_status reference_non_zero(const kn_call *call) {
    find_non_zero(&call->inputs[0], &call->outputs[0]);
    return KILN_OK;
}

const kn_op kn_op_non_zero = {
    .code = KN_OP_NON_ZERO,
    .name = "NonZero",
    KN_ARITY(1, 1),
    .infer = infer_non_zero,
    .reference = reference_non_zero,
};

/* Unique compares the slices along one axis of its input, or of the flattened input. */
typedef struct slices {
    kn_operand x;
    int axis;
    kn_lines lines;
} slices;

typedef struct slice {
    const slices *of;
    int64_t place;
    int64_t first; /* the place of the first slice that equals it */
} slice;

static kiln_status slices_of(const kn_call *call, slices *all) {
    *all = (slices){call->inputs[0]};
    kn_type *type = &all->x.type;
    if (call->attrs->unique.axis == INT64_MAX)
        *type = (kn_type){type->dtype, 1, {kn_type_span(type, 0, type->rank)}};
    else
        KN_TRY(kn_resolve_axis(call->attrs->unique.axis, type->rank, &all->axis));
    all->lines = kn_lines_along(type, all->axis);
    return KILN_OK;
}

static int compare_contents(const slice *a, const slice *b) {
    kn_lines lines = a->of->lines;
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        int64_t start = kn_line_start(lines, line);
        int64_t left = key_of(&a->of->x, start + a->place * lines.inner);
        int64_t right = key_of(&a->of->x, start + b->place * lines.inner);
        if (left != right)
            return left < right ? -1 : 1;
    }
    return 0;
}

static int by_contents(const void *left, const void *right) {
    const slice *a = left, *b = right;
    int order = compare_contents(a, b);
    return order ? order : (a->place > b->place) - (a->place < b->place);
}

static int by_first_place(const void *left, const void *right) {
    const slice *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* All the slices, with equal ones together; NULL if memory runs out. */
static slice *sort_slices(const slices *all, int64_t *distinct) {
    size_t count = (size_t)all->lines.length;
    slice *order = kn_alloc(count + 1, sizeof *order);
    if (!order)
        return NULL;
    for (size_t i = 0; i < count; i++)
        order[i] = (slice){all, (int64_t)i};
    qsort(order, count, sizeof *order, by_contents);
    *distinct = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_new = i == 0 || compare_contents(&order[i - 1], &order[i]) != 0;
        order[i].first = is_new ? order[i].place : order[i - 1].first;
        *distinct += is_new;
    }
    return order;
}

static kiln_status infer_unique(const kn_call *call) {
    slices all;
    int64_t distinct = KN_DIM_UNKNOWN;
    KN_TRY(slices_of(call, &all));
    if (is_known(&all.x)) {
        slice *order = sort_slices(&all, &distinct);
        if (!order)
            return KILN_ERROR_MEMORY;
        kn_free(order);
    }
    call->outputs[0].type = all.x.type;
    call->outputs[0].type.dims[all.axis] = distinct;
    for (int i = 1; i < 4; i++)
        call->outputs[i].type = (kn_type){KILN_INT64, 1, {i == 2 ? all.lines.length : distinct}};
    return KILN_OK;
}

/* It allocates, which does no harm: no program can be planned around the size of its results. */
static kiln_status reference_unique(const kn_call *call) {
    slices all;
    int64_t distinct;
    KN_TRY(slices_of(call, &all));
    kn_lines lines = all.lines;
    slice *order = sort_slices(&all, &distinct);
    if (!order)
        return KILN_ERROR_MEMORY;
    if (!call->attrs->unique.sorted)
        qsort(order, (size_t)lines.length, sizeof *order, by_first_place);
    int64_t *firsts = call->outputs[1].data, *inverse = call->outputs[2].data,
            *counts = call->outputs[3].data;
    int64_t size = lines.inner * (int64_t)kiln_dtype_size(all.x.type.dtype);
    for (int64_t i = 0, kind = -1; i < lines.length; i++) {
        if (i == 0 || order[i].first != order[i - 1].first) {
            firsts[++kind] = order[i].first;
            counts[kind] = 0;
            for (int64_t row = 0; size && row < lines.outer; row++)
                memcpy((char *)call->outputs[0].data + (row * distinct + kind) * size,
                       (const char *)all.x.data + (row * lines.length + order[i].first) * size,
                       (size_t)size);
        }
        inverse[order[i].place] = kind;
        counts[kind]++;
    }
    kn_free(order);
    return KILN_OK;
}

const kn_op kn_op_unique = {
    .code = KN_OP_UNIQUE,
    .name = "Unique",
    .min_inputs = 1,
    .max_inputs = 1,
    .output_count = 4,
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, unique.axis)}, {KN_ATTR("sorted", INT, unique.sorted)}),
    .defaults.unique = {INT64_MAX, 1},
    .infer = infer_unique,
    .reference = reference_unique,
};
