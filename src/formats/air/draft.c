/* From the nodes of a lowered graph to GraphEngine's operators. */
#include "formats/air/operators.h"
#include "formats/wire/words.h"
#include "graph/control.h"

static void add_attr(kn_air_draft *draft, kn_air_attr attr) {
    if (draft->builder.status == KILN_OK)
        draft->builder.status = KN_PUSH(draft->arena, &draft->attrs, attr);
}

static void add_ints(kn_air_draft *draft, const char *name, kn_ints ints) {
    add_attr(draft, (kn_air_attr){name, AIR_ATTR_LIST, .ints = ints});
}

static void set_input(kn_air_draft *draft, int index, kn_value *value) {
    draft->inputs[index] = value;
    draft->input_count = index + 1;
}

/* A setting for each spatial axis, after `leading` ones for the batch and the channels. */
static kn_ints per_axis(const kn_ints *given, int axes, int leading) {
    kn_ints all = {leading + axes};
    for (int i = 0; i < all.count; i++)
        all.at[i] = i >= leading && given->count ? given->at[i - leading] : 1;
    return all;
}

void kn_air_write_window(kn_air_draft *draft) {
    const kn_op *op = draft->node->op;
    const kn_window_attrs *window = &draft->node->attrs.window;
    int axes = draft->inputs[0]->type.rank - 2, leading = op == &kn_op_conv_transpose ? 0 : 2;
    kn_ints pads = {2 * axes}, dilations = per_axis(&window->dilations, axes, leading);
    for (int i = 0; axes > 0 && i < window->pads.count; i++) /* top, bottom, left, right */
        pads.at[i % axes * 2 + i / axes] = window->pads.at[i];
    add_ints(draft, "strides", per_axis(&window->strides, axes, leading));
    add_ints(draft, "pads", pads);
    if (op == &kn_op_conv || op == &kn_op_conv_transpose) {
        add_ints(draft, "dilations", dilations);
        return;
    }
    if (dilations.at[2] != 1 || dilations.at[3] != 1)
        draft->lack = "with `dilations`";
    if (window->ceil_mode)
        draft->lack = "with this `ceil_mode` on a dynamic size";
    add_ints(draft, "ksize", per_axis(&window->kernel_shape, axes, leading));
    add_attr(draft, (kn_air_attr){"padding_mode", AIR_ATTR_TEXT, .text = "CALCULATED"});
    if (op == &kn_op_average_pool)
        add_attr(draft, (kn_air_attr){"exclusive", AIR_ATTR_BOOL, !window->count_include_pad});
}

void kn_air_write_prelu(kn_air_draft *draft) {
    const kn_value *slope = draft->inputs[1];
    kn_type flat = {slope->type.dtype, 1, {(int64_t)kn_type_count(&slope->type)}};
    draft->builder.name = slope->name;
    draft->inputs[1] = kn_build_data(&draft->builder, &flat, slope->constant->data);
}

void kn_air_write_first_input(kn_air_draft *draft) {
    draft->input_count = 1;
}

static int64_t from_the_front(int64_t axis, int rank) {
    return axis < 0 ? axis + rank : axis;
}

static kn_value *axis_constant(kn_air_draft *draft) {
    int64_t axis = *kn_air_axis(draft->node->op, &draft->node->attrs);
    return kn_build_scalar(&draft->builder, KILN_INT32,
                           (double)from_the_front(axis, draft->inputs[0]->type.rank));
}

void kn_air_write_axis_input(kn_air_draft *draft) {
    set_input(draft, draft->input_count, axis_constant(draft));
}

/* Empty if the node has no second input. */
static kn_ints constant_axes(kn_air_draft *draft, int rank) {
    const kn_value *value = kn_node_input(draft->node, 1);
    kn_ints axes = {0};
    if (value && !value->constant)
        draft->lack = "with axes that are computed";
    else if (value)
        axes.count = (int)kn_type_count(&value->type);
    for (int i = 0; i < axes.count; i++)
        axes.at[i] = from_the_front(kn_load_int(value->type.dtype, value->constant->data, i), rank);
    return axes;
}

void kn_air_write_axes_attr(kn_air_draft *draft) {
    bool drops = draft->node->op == &kn_op_squeeze;
    int rank = (drops ? draft->inputs[0] : draft->node->outputs[0])->type.rank;
    add_ints(draft, drops ? "axis" : "axes", constant_axes(draft, rank));
    draft->input_count = 1;
}

/* No axes mean all of them here, and none to GraphEngine. */
void kn_air_write_reduce(kn_air_draft *draft) {
    const kn_value *given = kn_node_input(draft->node, 1);
    if (given && !given->constant)
        return;
    int rank = draft->inputs[0]->type.rank;
    kn_ints axes = constant_axes(draft, rank);
    if (axes.count == 0 && !draft->node->attrs.reduce.noop_with_empty_axes)
        for (; axes.count < rank; axes.count++)
            axes.at[axes.count] = axes.count;
    set_input(draft, 1, kn_build_ints(&draft->builder, axes.at, axes.count));
}

void kn_air_write_transpose(kn_air_draft *draft) {
    const kn_ints *given = &draft->node->attrs.perm;
    kn_ints perm = {draft->inputs[0]->type.rank};
    for (int i = 0; i < perm.count; i++)
        perm.at[i] = given->count ? from_the_front(given->at[i], perm.count) : perm.count - 1 - i;
    set_input(draft, 1, kn_build_ints(&draft->builder, perm.at, perm.count));
}

void kn_air_write_cast(kn_air_draft *draft) {
    const kn_air_dtype *to = kn_air_dtype_of(draft->node->outputs[0]->type.dtype);
    add_attr(draft, (kn_air_attr){"dst_type", AIR_ATTR_INT, to->in_attribute});
}

void kn_air_write_concat(kn_air_draft *draft) {
    add_attr(draft, (kn_air_attr){"N", AIR_ATTR_INT, draft->input_count});
}

void kn_air_write_split(kn_air_draft *draft) {
    set_input(draft, 2, axis_constant(draft));
    add_attr(draft, (kn_air_attr){"num_split", AIR_ATTR_INT, draft->node->output_count});
}

void kn_air_write_top_k(kn_air_draft *draft) {
    const kiln_tensor *k = draft->inputs[1]->constant;
    if (k)
        draft->inputs[1] =
            kn_build_scalar(&draft->builder, KILN_INT32, kn_load_real(k->type.dtype, k->data, 0));
    else
        draft->lack = "with a count that is computed";
}

void kn_air_write_pad(kn_air_draft *draft) {
    if (draft->node->attrs.mode == KN_PAD_MODE_WRAP)
        draft->lack = "that wraps around";
    if (draft->input_count > 3)
        draft->lack = "with axes that are computed";
}

static kn_air_attr linked(const kn_node *node, const kn_air_link *link) {
    kn_air_attr attr = {link->name, link->kind, (int64_t)link->number, (float)link->number,
                        link->text};
    if (!link->onnx)
        return attr;
    const kn_attr *source = kn_op_find_attr(node->op, link->onnx);
    const void *field = kn_attr_field(source, &node->attrs);
    if (link->kind == AIR_ATTR_FLOAT)
        attr.real = *(const float *)field;
    else
        attr.whole = *(const int64_t *)field;
    if (strcmp(link->onnx, "axis") == 0)
        attr.whole = from_the_front(attr.whole, node->inputs[0]->type.rank);
    if (link->kind == AIR_ATTR_TEXT)
        attr.text = source->choices[attr.whole];
    attr.ints = (kn_ints){1, {attr.whole}};
    return attr;
}

static bool is_carried(const kn_air_operator *row, const kn_attr *attr) {
    for (int i = 0; i < KN_AIR_LINKS; i++)
        if (row->links[i].onnx && strcmp(row->links[i].onnx, attr->name) == 0)
            return true;
    return attr->internal || kn_has_word(row->translated, (kn_bytes){(const uint8_t *)attr->name,
                                                                     strlen(attr->name)});
}

static kiln_status fill(kn_air_draft *draft, kn_unsupported *lacks) {
    const kn_node *node = draft->node;
    const kn_air_operator *row = draft->row;
    const char *name = node->op->name;
    kiln_dtype dtype = node->inputs[0]->type.dtype;
    if (row->is_narrow_float && (!kn_dtype_is_float(dtype) || dtype == KILN_FLOAT64))
        return kn_unsupported_add(lacks, draft->arena, node->name, "%s on %s", name,
                                  kiln_dtype_name(dtype));
    for (const kn_attr *attr = node->op->attrs; attr && attr->name; attr++)
        if (!is_carried(row, attr) && !kn_attr_equal(attr, &node->attrs, &node->op->defaults))
            return kn_unsupported_add(lacks, draft->arena, node->name, "%s with `%s` %s", name,
                                      attr->name, kn_attr_text(attr, &node->attrs).text);

    draft->inputs = kn_arena_alloc(draft->arena, (size_t)node->input_count + KN_AIR_PORTS,
                                   sizeof *draft->inputs);
    if (!draft->inputs)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        set_input(draft, i, node->inputs[i]);
    for (int i = 0; i < KN_AIR_LINKS && row->links[i].name; i++)
        add_attr(draft, linked(node, &row->links[i]));
    KN_TRY(draft->builder.status);
    if (row->write)
        row->write(draft);
    KN_TRY(draft->builder.status);
    return draft->lack
               ? kn_unsupported_add(lacks, draft->arena, node->name, "%s %s", name, draft->lack)
               : KILN_OK;
}

static bool is_planar_only(const kn_op *op) {
    return op == &kn_op_conv_transpose || op == &kn_op_max_pool || op == &kn_op_average_pool ||
           op == &kn_op_resize;
}

kiln_status kn_air_draft_all(kn_graph *graph, kn_arena *arena, kn_air_draft **drafts) {
    kn_unsupported lacks = {0};
    bool has_control_flow = false;
    *drafts = kn_arena_alloc(arena, graph->nodes.count, sizeof **drafts);
    if (!*drafts)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        kn_air_draft *draft = &(*drafts)[i];
        *draft = (kn_air_draft){{graph, node->name}, arena, node, kn_air_operator_for(node)};
        has_control_flow = has_control_flow || kn_node_body_count(node);
        if (draft->row)
            KN_TRY(fill(draft, &lacks));
        else
            KN_TRY(kn_unsupported_add(&lacks, arena, node->name, "%s%s", node->op->name,
                                      is_planar_only(node->op) ? " outside two dimensions" : ""));
    }
    kiln_status status = kn_unsupported_check(&lacks);
    if (status != KILN_OK)
        kn_error_append("; %sexport the model as .onnx, which Huawei's compiler also takes",
                        has_control_flow ? "netkiln writes no control flow to AIR, so " : "");
    return status;
}
