#include "ops/strides.h"

#include "ops/rules.h"
#include "ops/slice.h"

static int from_front(int64_t index, int rank) {
    return (int)(index < 0 ? index + rank : index);
}

int kn_permuted_axis(const kn_ints *perm, int rank, int axis) {
    return perm->count ? from_front(perm->at[axis], rank) : rank - 1 - axis;
}

static kn_view transposed(const kn_call *call, const kn_view *input) {
    int axes[KN_MAX_RANK] = {0};
    for (int i = 0; i < input->type.rank; i++)
        axes[i] = kn_permuted_axis(&call->attrs->perm, input->type.rank, i);
    return kn_view_permute(input, axes);
}

static kiln_status slice(const kn_call *call, kn_view view, kn_view *result) {
    kn_slice taken;
    KN_TRY(kn_slice_resolve(call, &taken));
    for (int i = 0; i < view.type.rank; i++) {
        view = kn_view_part(&view, i, taken.starts[i], taken.type.dims[i]);
        /* A step that is never taken may be large enough to overflow. */
        view.strides[i] *= taken.type.dims[i] > 1 ? taken.steps[i] : 1;
    }
    *result = view;
    return KILN_OK;
}

static void split(const kn_call *call, const kn_view *input, kn_view *results) {
    int axis = from_front(call->attrs->split.axis, input->type.rank);
    int64_t first = 0;
    for (int i = 0; i < kn_call_output_count(call); i++) {
        results[i] = kn_view_part(input, axis, first, call->outputs[i].type.dims[axis]);
        first += results[i].type.dims[axis];
    }
}

kiln_status kn_restride(const kn_call *call, const kn_view *input, kn_view *results) {
    switch (call->op->code) {
    case KN_OP_SLICE:
        return slice(call, *input, results);
    case KN_OP_SPLIT:
        split(call, input, results);
        return KILN_OK;
    case KN_OP_TRANSPOSE:
        *results = transposed(call, input);
        return KILN_OK;
    default:
        *results = kn_view_broadcast(input, &call->outputs[0].type);
        return KILN_OK;
    }
}

bool kn_restride_gather(const kn_call *call, const kn_view *input, kn_view *result) {
    int axis = from_front(call->attrs->axis, input->type.rank);
    int64_t index = kn_operand_int(&call->inputs[1], 0), length = input->type.dims[axis];
    if (index < -length || index >= length)
        return false;
    kn_view part = kn_view_part(input, axis, index < 0 ? index + length : index, 1);
    return kn_view_reshape(&part, &call->outputs[0].type, result);
}

/* The shape is batch, channel, row, row in a block, column, column in a block. Axes can always be
 * split, so neither reshaping fails. */
void kn_align_blocks(const kn_attrs *attrs, kn_view *input, kn_view *output) {
    const int64_t *x = input->type.dims, size = attrs->blocks.size, channels = output->type.dims[1];
    bool depth_first = attrs->blocks.mode == KN_BLOCKS_DCR;
    kn_type blocks = {.rank = 6,
                      .dims = {x[0], depth_first ? size : channels, size,
                               depth_first ? channels : size, x[2], x[3]}};
    (void)kn_view_reshape(input, &blocks, input);
    *input =
        kn_view_permute(input, depth_first ? (int[]){0, 3, 4, 1, 5, 2} : (int[]){0, 1, 4, 2, 5, 3});
    (void)kn_view_reshape(output, &input->type, output);
}
