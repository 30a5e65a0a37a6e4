#include "graph/foresee.h"

#include "ops/rules.h"

/* In elements: room for shapes, pads and scales, and too little for the work to be noticed. */
enum { SMALL = 64 };

static bool is_small(const kn_type *type, size_t limit) {
    return kn_type_is_static(type) && kn_type_count(type) <= limit;
}

static kiln_status set_known(kn_graph *graph, kn_value *value, const void *data) {
    kiln_tensor *tensor;
    KN_TRY(kn_tensor_from(&value->type, data, &tensor));
    KN_TRY(kn_tensor_give(&graph->arena, tensor));
    value->known = tensor;
    return KILN_OK;
}

/* Bad values are reported when the node runs, if it ever does. */
static kiln_status compute(kn_graph *graph, const kn_node *node, kn_call *call, kn_arena *scratch) {
    for (int i = 0; i < node->output_count; i++) {
        call->outputs[i].data = kn_arena_alloc(scratch, 1, kn_type_bytes(&call->outputs[i].type));
        if (!call->outputs[i].data)
            return KILN_ERROR_MEMORY;
    }
    kiln_status status = kn_call_reference(call);
    for (int i = 0; status == KILN_OK && i < node->output_count; i++)
        KN_TRY(set_known(graph, node->outputs[i], call->outputs[i].data));
    return status == KILN_ERROR_MEMORY ? status : KILN_OK;
}

static bool holds_sizes(const kn_type *type) {
    return is_small(type, KN_MAX_RANK) &&
           (type->dtype == KILN_INT64 || type->dtype == KILN_INT32 || type->dtype == KILN_BOOL);
}

static void set_element(kn_sizes *sizes, int index, int64_t value, bool is_dynamic) {
    sizes->at[index] = value;
    sizes->dynamic = (sizes->dynamic & ~(1u << index)) | (is_dynamic ? 1u << index : 0);
}

static kn_sizes sizes_of(const kn_value *value) {
    if (value->sizes)
        return *value->sizes;
    const kiln_tensor *known = kn_value_known(value);
    kn_sizes sizes = {(int)kn_type_count(&value->type)};
    for (int i = 0; i < sizes.count; i++)
        set_element(&sizes, i,
                    known ? kn_load_int(known->type.dtype, known->data, i) : KN_DIM_UNKNOWN,
                    !known);
    return sizes;
}

static kiln_status set_sizes(kn_graph *graph, kn_value *value, const kn_sizes *sizes) {
    if (!sizes->dynamic) {
        int64_t data[KN_MAX_RANK];
        kn_convert(KILN_INT64, sizes->at, value->type.dtype, data, (size_t)sizes->count);
        return set_known(graph, value, data);
    }
    value->sizes = kn_arena_copy(&graph->arena, sizes, sizeof *sizes);
    return value->sizes ? KILN_OK : KILN_ERROR_MEMORY;
}

/* An operator that only moves elements is run on their places in `pool`. */
static kiln_status move(kn_graph *graph, const kn_node *node, kn_call *call, kn_arena *scratch) {
    int moved = node->op->code == KN_OP_CONCAT ? node->input_count : 1;
    kn_sizes *pool = kn_arena_alloc(scratch, (size_t)moved, sizeof *pool);
    int64_t(*places)[KN_MAX_RANK] =
        kn_arena_alloc(scratch, (size_t)moved + (size_t)node->output_count, sizeof *places);
    if (!pool || !places)
        return KILN_ERROR_MEMORY;
    kn_operand *inputs = (kn_operand *)call->inputs;
    for (int i = 0; i < node->input_count; i++) {
        if (i >= moved && node->inputs[i] && !inputs[i].data)
            return KILN_OK;
        if (i >= moved)
            continue;
        if (!node->inputs[i] || !holds_sizes(&inputs[i].type))
            return KILN_OK;
        pool[i] = sizes_of(node->inputs[i]);
        for (int j = 0; j < KN_MAX_RANK; j++)
            places[i][j] = (int64_t)i * KN_MAX_RANK + j;
        inputs[i].type.dtype = KILN_INT64;
        inputs[i].data = places[i];
    }
    for (int i = 0; i < node->output_count; i++) {
        call->outputs[i].type.dtype = KILN_INT64;
        call->outputs[i].data = places[moved + i];
    }
    if (kn_call_reference(call) != KILN_OK)
        return KILN_OK;
    for (int i = 0; i < node->output_count; i++) {
        kn_sizes result = {(int)kn_type_count(&call->outputs[i].type)};
        for (int j = 0; j < result.count; j++) {
            const kn_sizes *from = &pool[places[moved + i][j] / KN_MAX_RANK];
            int64_t index = places[moved + i][j] % KN_MAX_RANK;
            set_element(&result, j, from->at[index], from->dynamic >> index & 1);
        }
        KN_TRY(set_sizes(graph, node->outputs[i], &result));
    }
    return KILN_OK;
}

typedef struct element {
    int64_t value;
    bool is_dynamic;
} element;

static const element unknown = {KN_DIM_UNKNOWN, true};

static bool is(element x, int64_t number) {
    return !x.is_dynamic && x.value == number;
}

/* Small enough that no sum or product of two overflows an int32. */
static bool is_modest(element x) {
    return !x.is_dynamic && x.value > -(1 << 15) && x.value < 1 << 15;
}

/* A symbol is a size, so it is never negative. Any other dynamic element may be anything. */
static element compare(element a, element b) {
    bool a_is_size = a.is_dynamic && a.value != KN_DIM_UNKNOWN;
    if (a.is_dynamic == b.is_dynamic && (!a.is_dynamic || (a_is_size && a.value == b.value)))
        return (element){a.value == b.value};
    return a_is_size && !b.is_dynamic && b.value < 0 ? (element){0} : unknown;
}

static element combine(kn_op_code code, const element *x) {
    bool are_numbers = is_modest(x[0]) && is_modest(x[1]);
    switch (code) {
    case KN_OP_ADD:
        return is(x[0], 0)   ? x[1]
               : is(x[1], 0) ? x[0]
               : are_numbers ? (element){x[0].value + x[1].value}
                             : unknown;
    case KN_OP_SUB:
        return is(x[1], 0) ? x[0] : are_numbers ? (element){x[0].value - x[1].value} : unknown;
    case KN_OP_MUL:
        return is(x[0], 1)   ? x[1]
               : is(x[1], 1) ? x[0]
               : are_numbers ? (element){x[0].value * x[1].value}
                             : unknown;
    case KN_OP_DIV:
        return is(x[1], 1)                 ? x[0]
               : are_numbers && x[1].value ? (element){x[0].value / x[1].value}
                                           : unknown;
    case KN_OP_EQUAL:
        return x[0].is_dynamic ? compare(x[0], x[1]) : compare(x[1], x[0]);
    case KN_OP_WHERE:
        return x[0].is_dynamic ? unknown : x[0].value ? x[1] : x[2];
    default: /* a Cast between integers */
        return x[0].is_dynamic || (x[0].value >= INT32_MIN && x[0].value <= INT32_MAX) ? x[0]
                                                                                       : unknown;
    }
}

static kiln_status combine_all(kn_graph *graph, const kn_node *node) {
    kn_value *output = node->outputs[0];
    kn_sizes inputs[3], result = {(int)kn_type_count(&output->type)};
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i] || !holds_sizes(&node->inputs[i]->type))
            return KILN_OK;
        inputs[i] = sizes_of(node->inputs[i]);
    }
    for (int j = 0; j < result.count; j++) {
        element operands[3] = {0};
        for (int i = 0; i < node->input_count; i++) {
            size_t index = kn_broadcast_index(&node->inputs[i]->type, &output->type, (size_t)j);
            operands[i] = (element){inputs[i].at[index], inputs[i].dynamic >> index & 1};
        }
        element combined = combine(node->op->code, operands);
        set_element(&result, j, combined.value, combined.is_dynamic);
    }
    return set_sizes(graph, output, &result);
}

static kiln_status take_shape(kn_graph *graph, const kn_node *node, kn_call *call) {
    kn_sizes sizes = {(int)kn_type_count(&call->outputs[0].type)};
    call->outputs[0].data = sizes.at;
    KN_TRY(kn_call_reference(call));
    for (int i = 0; i < sizes.count; i++)
        set_element(&sizes, i, sizes.at[i], sizes.at[i] < 0);
    return set_sizes(graph, node->outputs[0], &sizes);
}

kiln_status kn_foresee(kn_graph *graph, const kn_node *node, kn_call *call, kn_arena *scratch) {
    bool is_computable = node->op->reference, gives_sizes = true;
    for (int i = 0; i < node->output_count; i++) {
        is_computable = is_computable && is_small(&call->outputs[i].type, SMALL);
        gives_sizes = gives_sizes && holds_sizes(&call->outputs[i].type);
    }
    for (int i = 0; i < node->input_count; i++)
        is_computable =
            is_computable &&
            (!node->inputs[i] || (call->inputs[i].data && is_small(&call->inputs[i].type, SMALL)));
    if (is_computable)
        return compute(graph, node, call, scratch);
    if (!gives_sizes)
        return KILN_OK;
    switch (node->op->code) {
    case KN_OP_SHAPE:
        return take_shape(graph, node, call);
    case KN_OP_CONCAT:
    case KN_OP_EXPAND:
    case KN_OP_GATHER:
    case KN_OP_SLICE:
    case KN_OP_SPLIT:
    case KN_OP_TRANSPOSE:
        return move(graph, node, call, scratch);
    case KN_OP_CAST:
        return call->attrs->to == KILN_BOOL ? KILN_OK : combine_all(graph, node);
    case KN_OP_ADD:
    case KN_OP_DIV:
    case KN_OP_EQUAL:
    case KN_OP_MUL:
    case KN_OP_SUB:
    case KN_OP_WHERE:
        return combine_all(graph, node);
    default:
        return node->op->is_view ? move(graph, node, call, scratch) : KILN_OK;
    }
}
