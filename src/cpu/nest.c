#include "cpu/nest.h"

static bool continues(const kn_loop *inner, const kn_loop *outer) {
    for (int i = 0; i < KN_NEST_VIEWS; i++)
        if (outer->strides[i] != inner->strides[i] * inner->count)
            return false;
    return true;
}

kn_nest kn_nest_over(const kn_type *type, const kn_view *const views[KN_NEST_VIEWS]) {
    kn_nest nest = {0};
    const kn_order order = kn_order_of(views[0]);
    int depth = 0;
    for (int place = type->rank; place-- > 0;) {
        kn_loop loop = {type->dims[order.axes[place]]};
        for (int i = 0; i < KN_NEST_VIEWS; i++)
            loop.strides[i] = views[i] ? views[i]->strides[order.axes[place]] : 0;
        if (depth > 0 && continues(&nest.loops[depth - 1], &loop))
            nest.loops[depth - 1].count *= loop.count;
        else if (loop.count > 1)
            nest.loops[depth++] = loop;
    }
    for (; depth < KN_MAX_RANK; depth++)
        nest.loops[depth].count = 1;
    for (int i = 0; i < KN_NEST_VIEWS; i++)
        if (views[i])
            nest.starts[i] = (kn_place){views[i]->slot, views[i]->offset};
    return nest;
}

void kn_cut_nest(const kn_lowering *lowering, kn_nest *nest, int64_t widest,
                 double cycles_per_element) {
    const int64_t elements = 8192, line = 16;
    int64_t columns = KN_MIN(nest->loops[KN_COLUMNS].count, widest);
    int64_t rows = kn_ceil_div(elements, columns);
    nest->block[KN_COLUMNS] = columns;
    nest->block[KN_ROWS] =
        KN_MIN(rows < line ? rows : kn_round_up(rows, line), nest->loops[KN_ROWS].count);
    nest->blocks = 1;
    for (int i = 0; i < KN_MAX_RANK; i++)
        nest->blocks *= kn_ceil_div(nest->loops[i].count, i <= KN_ROWS ? nest->block[i] : 1);
    nest->tasks = kn_task_count(lowering, nest->blocks,
                                (double)(columns * nest->block[KN_ROWS]) * cycles_per_element);
}

kn_block kn_nest_block(const kn_nest *nest, const kn_frame *frame, int64_t index) {
    int64_t first[KN_MAX_RANK] = {0};
    for (int i = 0; index > 0; i++) {
        int64_t size = i <= KN_ROWS ? nest->block[i] : 1;
        int64_t parts = kn_ceil_div(nest->loops[i].count, size);
        first[i] = index % parts * size;
        index /= parts;
    }
    kn_block block = {
        .columns = KN_MIN(nest->block[KN_COLUMNS], nest->loops[KN_COLUMNS].count - first[0]),
        .rows = KN_MIN(nest->block[KN_ROWS], nest->loops[KN_ROWS].count - first[1]),
    };
    for (int view = 0; view < KN_NEST_VIEWS; view++) {
        kn_place place = nest->starts[view];
        for (int i = 0; i < KN_MAX_RANK; i++)
            place.offset += first[i] * nest->loops[i].strides[view];
        block.at[view] = kn_place_address(frame, place);
    }
    return block;
}
