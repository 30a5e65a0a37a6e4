#include "ops/rules.h"

kiln_status kn_require_same_dtype(const kn_call *call) {
    for (int i = 1; i < call->input_count; i++)
        KN_REQUIRE(!kn_call_has(call, i) ||
                       call->inputs[i].type.dtype == call->inputs[0].type.dtype,
                   KILN_ERROR_TYPE, "the inputs %s and %s differ in element type",
                   KN_INPUT_TEXT(call, 0), KN_INPUT_TEXT(call, i));
    return KILN_OK;
}

kiln_status kn_require_float(const kn_call *call) {
    KN_REQUIRE(kn_dtype_is_float(call->inputs[0].type.dtype), KILN_ERROR_UNSUPPORTED,
               "only floating-point inputs are supported, not %s", KN_INPUT_TEXT(call, 0));
    return kn_require_same_dtype(call);
}

kiln_status kn_require_numbers(const kn_call *call) {
    KN_REQUIRE(call->inputs[0].type.dtype != KILN_BOOL, KILN_ERROR_TYPE,
               "arithmetic needs numbers, not %s", KN_INPUT_TEXT(call, 0));
    return KILN_OK;
}

kiln_status kn_require_indices(const kn_call *call, int input) {
    kiln_dtype dtype = call->inputs[input].type.dtype;
    KN_REQUIRE(dtype == KILN_INT32 || dtype == KILN_INT64, KILN_ERROR_TYPE,
               "the indices must be int32 or int64, not %s", KN_INPUT_TEXT(call, input));
    return KILN_OK;
}

kiln_status kn_require_one_element(const kn_call *call, int input) {
    if (!kn_call_has(call, input))
        return KILN_OK;
    const kn_type *type = &call->inputs[input].type;
    int64_t count = kn_type_span(type, 0, type->rank);
    KN_REQUIRE(count == 1 || count < 0, KILN_ERROR_TYPE, "input %d must be one number, not %s",
               input, KN_INPUT_TEXT(call, input));
    return KILN_OK;
}

kiln_status kn_resolve_axis(int64_t axis, int rank, int *resolved) {
    KN_REQUIRE(axis >= -rank && axis < rank, KILN_ERROR_TYPE,
               "axis %" PRId64 " is out of range for %d dimensions", axis, rank);
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return KILN_OK;
}

kiln_status kn_read_ints(const kn_call *call, int input, kn_ints *list, bool *known) {
    *list = (kn_ints){0};
    *known = true;
    if (!kn_call_has(call, input))
        return KILN_OK;
    const kn_operand *operand = &call->inputs[input];
    KN_REQUIRE(operand->type.dtype == KILN_INT64 && operand->type.rank <= 1, KILN_ERROR_TYPE,
               "input %d must be a list of int64, not %s", input, KN_INPUT_TEXT(call, input));
    int64_t count = kn_type_span(&operand->type, 0, operand->type.rank);
    KN_REQUIRE(count >= 0 && count <= KN_MAX_RANK, KILN_ERROR_UNSUPPORTED,
               "input %d is %s, but its length must be fixed and at most %d", input,
               KN_INPUT_TEXT(call, input), KN_MAX_RANK);
    list->count = (int)count;
    *known = operand->data || count == 0;
    if (operand->data)
        kn_convert(KILN_INT64, operand->data, KILN_INT64, list->at, (size_t)count);
    return KILN_OK;
}

kiln_status kn_read_sizes(const kn_call *call, int input, kn_sizes *sizes) {
    kn_ints list;
    bool known;
    KN_TRY(kn_read_ints(call, input, &list, &known));
    *sizes = (kn_sizes){list.count, known ? 0 : (1u << list.count) - 1};
    for (int i = 0; i < list.count; i++)
        sizes->at[i] = known ? list.at[i] : KN_DIM_UNKNOWN;
    if (!known && call->inputs[input].sizes)
        *sizes = *call->inputs[input].sizes;
    return KILN_OK;
}

kiln_status kn_read_shape(const kn_call *call, int input, kn_type *shape) {
    kn_sizes sizes;
    KN_TRY(kn_read_sizes(call, input, &sizes));
    *shape = (kn_type){call->inputs[0].type.dtype, sizes.count};
    for (int i = 0; i < sizes.count; i++) {
        KN_REQUIRE(sizes.at[i] >= 0 || sizes.dynamic >> i & 1, KILN_ERROR_TYPE,
                   "input %d cannot hold the size %" PRId64 " at position %d", input, sizes.at[i],
                   i);
        shape->dims[i] = sizes.at[i];
    }
    return kn_type_check_size(shape);
}

kiln_status kn_list_length(const kn_call *call, int input, int64_t *length) {
    const kn_type *type = &call->inputs[input].type;
    KN_REQUIRE((type->dtype == KILN_INT64 || type->dtype == KILN_INT32) && type->rank <= 1,
               KILN_ERROR_TYPE, "input %d must be a list of integers, not %s", input,
               KN_INPUT_TEXT(call, input));
    *length = type->rank ? type->dims[0] : 1;
    KN_REQUIRE(*length >= 0, KILN_ERROR_UNSUPPORTED, "input %d is %s, but its length must be fixed",
               input, KN_INPUT_TEXT(call, input));
    return KILN_OK;
}

bool kn_known_int(const kn_operand *operand, int64_t index, int64_t *value) {
    const kn_sizes *sizes = operand->sizes;
    if (operand->data) {
        *value = kn_operand_int(operand, (size_t)index);
        return true;
    }
    bool listed = sizes && index < sizes->count;
    *value = listed ? sizes->at[index] : KN_DIM_UNKNOWN;
    return listed && !(sizes->dynamic >> index & 1);
}

kiln_status kn_axis_mask(const kn_ints *axes, int rank, unsigned *mask) {
    *mask = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis;
        KN_TRY(kn_resolve_axis(axes->at[i], rank, &axis));
        KN_REQUIRE(!(*mask >> axis & 1), KILN_ERROR_TYPE, "axis %d is listed twice", axis);
        *mask |= 1u << axis;
    }
    return KILN_OK;
}

static int64_t dim_from_end(const kn_type *type, int distance) {
    return distance <= type->rank ? type->dims[type->rank - distance] : 1;
}

bool kn_broadcast(const kn_type *a, const kn_type *b, kn_type *result) {
    *result = (kn_type){.dtype = a->dtype, .rank = KN_MAX(a->rank, b->rank)};
    for (int distance = 1; distance <= result->rank; distance++) {
        int64_t x = dim_from_end(a, distance), y = dim_from_end(b, distance);
        int64_t *dim = &result->dims[result->rank - distance];
        if (x == 1 || y == 1)
            *dim = x == 1 ? y : x;
        else if (x < 0 && y < 0) /* either may turn out to be 1 */
            *dim = x == y ? x : KN_DIM_UNKNOWN;
        else if (!kn_dim_merge(x, y, dim))
            return false;
    }
    return true;
}

bool kn_broadcasts_to(const kn_type *small, const kn_type *large) {
    for (int distance = 1; distance <= small->rank; distance++) {
        int64_t dim = dim_from_end(small, distance), merged;
        if (dim != 1 && !kn_dim_merge(dim, dim_from_end(large, distance), &merged))
            return false;
    }
    return small->rank <= large->rank;
}

size_t kn_broadcast_index(const kn_type *from, const kn_type *to, size_t index) {
    size_t result = 0, stride = 1;
    for (int distance = 1; distance <= from->rank; distance++) {
        size_t size = (size_t)dim_from_end(to, distance);
        if (dim_from_end(from, distance) != 1) {
            result += index % size * stride;
            stride *= size;
        }
        index /= size;
    }
    return result;
}

kiln_status kn_infer_like_float_input(const kn_call *call) {
    call->outputs[0].type = call->inputs[0].type;
    return kn_require_float(call);
}

kiln_status kn_infer_unknown_dims(const kn_call *call, int rank) {
    KN_REQUIRE(rank >= 0 && rank <= KN_MAX_RANK, KILN_ERROR_TYPE,
               "the result of %s would have %d dimensions", KN_INPUT_TEXT(call, 0), rank);
    kn_type *output = &call->outputs[0].type;
    *output = (kn_type){.dtype = call->inputs[0].type.dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        output->dims[axis] = KN_DIM_UNKNOWN;
    return KILN_OK;
}
