/* From one of GraphEngine's operators to nodes of the graph. */
#include "formats/air/operators.h"

/* Records the first failure. */
#define FAIL(step, code, ...)                                                                      \
    do {                                                                                           \
        if ((step)->builder.status == KILN_OK) {                                                   \
            (step)->builder.status = kn_fail(code, __VA_ARGS__);                                   \
            kn_error_prepend(KN_NODE_FORMAT, (step)->source->name, (step)->source->type);          \
        }                                                                                          \
    } while (0)

static const kn_air_attr *find(kn_air_step *step, const char *name, uint32_t kind) {
    const kn_air_attr *attr = kn_air_find_attr(&step->source->attrs, name);
    if (!attr || (attr->kind == kind && !attr->is_too_long))
        return attr;
    FAIL(step, KILN_ERROR_FORMAT, "`%s` has the wrong type or length", name);
    return NULL;
}

static const char *text_of(kn_air_step *step, const char *name, const char *fallback) {
    const kn_air_attr *attr = find(step, name, AIR_ATTR_TEXT);
    return attr ? attr->text : fallback;
}

static int64_t whole_of(kn_air_step *step, const char *name, uint32_t kind, int64_t fallback) {
    const kn_air_attr *attr = find(step, name, kind);
    return attr ? attr->whole : fallback;
}

static void set_input(kn_air_step *step, int index, kn_value *value) {
    step->inputs[index] = value;
    step->input_count = index + 1;
}

/* The last `count` values of a list, which may also have two for the batch and the channels. */
static kn_ints spatial(kn_air_step *step, const char *name, int count) {
    const kn_air_attr *attr = find(step, name, AIR_ATTR_LIST);
    kn_ints ints = {0};
    if (!attr)
        return ints;
    int leading = attr->ints.count - count;
    if (count > 0 &&
        (leading == 0 || (leading == 2 && attr->ints.at[0] == 1 && attr->ints.at[1] == 1)))
        for (; ints.count < count; ints.count++)
            ints.at[ints.count] = attr->ints.at[leading + ints.count];
    else
        FAIL(step, KILN_ERROR_UNSUPPORTED, "`%s` does not fit an input with channels first", name);
    return ints;
}

void kn_air_read_window(kn_air_step *step) {
    kn_window_attrs *window = &step->attrs.window;
    int axes = step->inputs[0]->type.rank - 2;
    const char *mode = text_of(step, "padding_mode", text_of(step, "padding", "CALCULATED"));
    window->kernel_shape = spatial(step, "ksize", axes);
    window->strides = spatial(step, "strides", axes);
    window->dilations = spatial(step, "dilations", axes);
    window->count_include_pad = !whole_of(step, "exclusive", AIR_ATTR_BOOL, 1);
    if (strcmp(mode, "SAME") == 0 || strcmp(mode, "VALID") == 0) {
        window->auto_pad = *mode == 'S' ? KN_PAD_SAME_UPPER : KN_PAD_VALID;
    } else {
        kn_ints pads = spatial(step, "pads", 2 * axes);
        for (; window->pads.count < pads.count; window->pads.count++)
            window->pads.at[window->pads.count] =
                pads.at[window->pads.count % axes * 2 + window->pads.count / axes];
    }
    const kn_air_op *source = step->source;
    if (source->input_descriptors.count > 1 &&
        strncmp(source->input_descriptors.items[1].layout, "NC", 2) != 0)
        FAIL(step, KILN_ERROR_UNSUPPORTED, "its filter has the layout '%s', and netkiln reads NCHW",
             source->input_descriptors.items[1].layout);
    if (whole_of(step, "divisor_override", AIR_ATTR_INT, 0))
        FAIL(step, KILN_ERROR_UNSUPPORTED, "`divisor_override` is not supported");
}

/* Lines the second input up with the channels of the first. */
void kn_air_read_prelu(kn_air_step *step) {
    kn_value **list = &step->inputs[1];
    int64_t shape[KN_MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1};
    int rank = step->inputs[0]->type.rank - 1;
    if (rank > 1)
        *list = KN_BUILD(&step->builder, &kn_op_reshape, NULL, *list,
                         kn_build_ints(&step->builder, shape, rank));
}

void kn_air_read_bias_add(kn_air_step *step) {
    if (strcmp(text_of(step, "data_format", "NHWC"), "NHWC") != 0)
        kn_air_read_prelu(step);
}

void kn_air_read_relu6(kn_air_step *step) {
    set_input(step, 1, kn_build_scalar(&step->builder, step->inputs[0]->type.dtype, 0));
    set_input(step, 2, kn_build_scalar(&step->builder, step->inputs[0]->type.dtype, 6));
}

/* Removes the last input, which is a short list of constants, and gives it. */
static kn_ints take_constant(kn_air_step *step) {
    const kiln_tensor *tensor = kn_value_known(step->inputs[--step->input_count]);
    kn_ints ints = {0};
    if (tensor && kn_type_count(&tensor->type) <= KN_MAX_RANK)
        for (; ints.count < (int)kn_type_count(&tensor->type); ints.count++)
            ints.at[ints.count] = kn_load_int(tensor->type.dtype, tensor->data, ints.count);
    else
        FAIL(step, KILN_ERROR_UNSUPPORTED, "its last input must be a short constant");
    return ints;
}

void kn_air_read_axis_input(kn_air_step *step) {
    *kn_air_axis(step->op, &step->attrs) = take_constant(step).at[0];
}

void kn_air_read_arg_extreme(kn_air_step *step) {
    kn_air_read_axis_input(step);
    step->attrs.arg.keep_dims = 0;
}

void kn_air_read_axes_attr(kn_air_step *step) {
    const kn_air_attr *axes =
        find(step, step->op == &kn_op_squeeze ? "axis" : "axes", AIR_ATTR_LIST);
    if (axes)
        set_input(step, 1, kn_build_ints(&step->builder, axes->ints.at, axes->ints.count));
}

/* GraphEngine also takes int32, and a scalar for a list of one. */
void kn_air_read_sizes(kn_air_step *step) {
    kn_builder *b = &step->builder;
    kn_value *list = kn_build_cast(b, step->inputs[1], KILN_INT64);
    step->inputs[1] =
        list->type.rank ? list : KN_BUILD(b, &kn_op_unsqueeze, NULL, list, KN_BUILD_INTS(b, 0));
}

void kn_air_read_reduce(kn_air_step *step) {
    step->attrs.reduce.noop_with_empty_axes =
        step->inputs[1]->type.rank && step->inputs[1]->type.dims[0] == 0 &&
        whole_of(step, "noop_with_empty_axes", AIR_ATTR_BOOL, 1);
    kn_air_read_sizes(step);
}

void kn_air_read_transpose(kn_air_step *step) {
    step->attrs.perm = take_constant(step);
}

void kn_air_read_cast(kn_air_step *step) {
    const kn_air_attr *to = kn_air_find_attr(&step->source->attrs, "dst_type");
    step->attrs.to = kn_air_dtype_numbered(to ? to->whole : -1, true)->dtype;
}

void kn_air_read_split(kn_air_step *step) {
    size_t count = step->source->output_descriptors.count;
    kn_air_read_axis_input(step);
    kn_air_read_sizes(step);
    if (count == 0 || count > KN_MAX_OUTPUTS)
        FAIL(step, KILN_ERROR_FORMAT, "it has %zu results, and must have from 1 to %d", count,
             KN_MAX_OUTPUTS);
    step->attrs.split.count = (int64_t)count;
}

void kn_air_read_fmod(kn_air_step *step) {
    step->attrs.fmod = 1;
}

static int64_t choice_of(kn_air_step *step, const kn_air_link *link, const kn_attr *target) {
    const char *text = text_of(step, link->name, link->text);
    for (int64_t i = 0; target->choices[i]; i++)
        if (strcmp(target->choices[i], text) == 0)
            return i;
    FAIL(step, KILN_ERROR_UNSUPPORTED, "`%s` cannot be '%s'", link->name, text);
    return 0;
}

static void follow(kn_air_step *step, const kn_air_link *link) {
    const kn_attr *target = kn_op_find_attr(step->op, link->onnx);
    const kn_air_attr *attr = find(step, link->name, link->kind);
    void *field = kn_attr_field(target, &step->attrs);
    if (link->kind == AIR_ATTR_FLOAT)
        *(float *)field = attr ? attr->real : (float)link->number;
    else if (link->kind == AIR_ATTR_TEXT)
        *(int64_t *)field = choice_of(step, link, target);
    else if (!attr)
        *(int64_t *)field = (int64_t)link->number;
    else if (link->kind != AIR_ATTR_LIST)
        *(int64_t *)field = attr->whole;
    else if (attr->ints.count == 1)
        *(int64_t *)field = attr->ints.at[0];
    else
        FAIL(step, KILN_ERROR_UNSUPPORTED, "`%s` must hold one value", link->name);
}

kiln_status kn_air_apply(kn_air_step *step, const kn_air_operator *row) {
    for (int i = 0; i < KN_AIR_LINKS; i++)
        if (row->links[i].onnx)
            follow(step, &row->links[i]);
    if (row->read)
        row->read(step);
    step->result =
        kn_build(&step->builder, step->op, &step->attrs, step->inputs, step->input_count);
    return step->builder.status;
}
