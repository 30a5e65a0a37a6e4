/* Where values lie, and conversion between layouts. */
#include "cpu/lowering.h"

#define ALL_AXES (~0u)

/* The axis that is innermost in an image. */
static unsigned channel_axes(const kn_type *type) {
    return type->rank >= 2 ? 1u << 1 : ALL_AXES;
}

int64_t kn_line_length(const kn_type *type, unsigned axes) {
    int64_t length = 1;
    for (int axis = 0; axis < type->rank; axis++)
        length *= axes >> axis & 1 ? type->dims[axis] : 1;
    return length;
}

static kn_view view_of_lines(const kn_type *type, unsigned axes, kn_place place) {
    kn_view view = {place.slot, place.offset, .type = *type};
    int64_t next[2] = {place.stride, 1}; /* between lines, and within one */
    for (int axis = type->rank; axis-- > 0;) {
        view.strides[axis] = next[axes >> axis & 1];
        next[axes >> axis & 1] *= type->dims[axis];
    }
    return view;
}

kn_view kn_plain_view(const kn_type *type, kn_slot *slot) {
    return view_of_lines(type, ALL_AXES, (kn_place){slot});
}

/* Whether the view is evenly spaced lines along `axes`. */
static bool lines_of_view(const kn_type *type, unsigned axes, const kn_view *view,
                          kn_place *place) {
    int64_t length = kn_line_length(type, axes);
    kn_place lines = {view->slot, view->offset, length};
    for (int axis = 0; axis < type->rank; axis++)
        if (!(axes >> axis & 1) && type->dims[axis] > 1)
            lines.stride = view->strides[axis];
    if (lines.stride < length)
        return false;
    kn_view wanted = view_of_lines(type, axes, lines);
    for (int axis = 0; axis < type->rank; axis++)
        if (type->dims[axis] > 1 && view->strides[axis] != wanted.strides[axis])
            return false;
    *place = lines;
    return true;
}

static bool is_plain(const kn_type *type, const kn_view *view) {
    return view->offset == 0 && lines_of_view(type, ALL_AXES, view, &(kn_place){0});
}

void kn_set_view(kn_lowering *lowering, const kn_value *value, const kn_view *view) {
    kn_home *home = kn_home_of(lowering, value);
    const kn_type *type = &value->type;
    home->view = *view;
    if (is_plain(type, view))
        home->plain = view->slot;
    else if (kn_plane_of(type) > 1 && kn_channels_of(type) > 1)
        (void)lines_of_view(type, channel_axes(type), view, &home->image);
}

kiln_status kn_new_slot(kn_lowering *lowering, const kn_type *type, kn_slot **slot) {
    return kn_program_add_slot(lowering->program, (kn_slot){KN_SLOT_ARENA, kn_type_bytes(type)},
                               slot);
}

kiln_status kn_new_view_like(kn_lowering *lowering, const kn_type *type, const kn_view *model,
                             kn_view *view) {
    kn_order order = kn_order_of(model);
    *view = kn_packed_view(type, type->dtype, &order);
    return kn_new_slot(lowering, type, &view->slot);
}

kiln_status kn_write_plain(kn_lowering *lowering, const kn_value *value, kn_slot **slot) {
    KN_TRY(kn_new_slot(lowering, &value->type, slot));
    kn_home_of(lowering, value)->plain = *slot;
    return KILN_OK;
}

kiln_status kn_write_image(kn_lowering *lowering, const kn_value *value, kn_place *place) {
    kn_home *home = kn_home_of(lowering, value);
    home->image = home->reserved;
    if (!home->image.slot) {
        home->image.stride = kn_channels_of(&value->type);
        home->owns_image = true;
        KN_TRY(kn_new_slot(lowering, &value->type, &home->image.slot));
    }
    *place = home->image;
    return KILN_OK;
}

kiln_status kn_write_lines(kn_lowering *lowering, const kn_value *value, unsigned axes,
                           kn_place *place) {
    if (axes == channel_axes(&value->type))
        return kn_write_image(lowering, value, place);
    *place = (kn_place){.stride = kn_line_length(&value->type, axes)};
    KN_TRY(kn_new_slot(lowering, &value->type, &place->slot));
    kn_view view = view_of_lines(&value->type, axes, *place);
    kn_set_view(lowering, value, &view);
    return KILN_OK;
}

static kiln_status place_constant(kn_lowering *lowering, const kn_value *value, kn_slot **slot) {
    kiln_tensor *aligned;
    KN_TRY(kn_tensor_aligned(value->constant, &aligned));
    KN_TRY(kn_tensor_give(&lowering->program->arena, aligned));
    kn_slot constant = {KN_SLOT_CONSTANT, kn_type_bytes(&value->type), .constant = aligned->data};
    return kn_program_add_slot(lowering->program, constant, slot);
}

kiln_status kn_read_view(kn_lowering *lowering, const kn_value *value, kn_view *view) {
    kn_home *home = kn_home_of(lowering, value);
    if (value->constant && !home->plain)
        KN_TRY(place_constant(lowering, value, &home->plain));
    if (home->image.slot)
        *view = view_of_lines(&value->type, channel_axes(&value->type), home->image);
    else
        *view = home->plain ? kn_plain_view(&value->type, home->plain) : home->view;
    return KILN_OK;
}

kiln_status kn_read_plain(kn_lowering *lowering, const kn_value *value, kn_slot **slot) {
    kn_home *home = kn_home_of(lowering, value);
    kn_view from;
    KN_TRY(kn_read_view(lowering, value, &from));
    if (!home->plain && is_plain(&value->type, &from))
        home->plain = from.slot;
    if (!home->plain) {
        KN_TRY(kn_write_plain(lowering, value, slot));
        kn_view to = kn_plain_view(&value->type, *slot);
        KN_TRY(kn_add_copy(lowering, value->name, home->image.slot ? "to channels-first" : "copy",
                           &value->type, &from, &to));
    }
    *slot = home->plain;
    return KILN_OK;
}

kiln_status kn_read_image(kn_lowering *lowering, const kn_value *value, kn_place *place) {
    kn_home *home = kn_home_of(lowering, value);
    const kn_type *type = &value->type;
    kn_view from;
    KN_TRY(kn_read_view(lowering, value, &from));
    if (!home->image.slot && !lines_of_view(type, channel_axes(type), &from, &home->image)) {
        KN_TRY(kn_write_image(lowering, value, place));
        kn_view to = view_of_lines(type, channel_axes(type), *place);
        KN_TRY(kn_add_copy(lowering, value->name, "to channels-last", type, &from, &to));
    }
    *place = home->image;
    return KILN_OK;
}

kiln_status kn_read_lines(kn_lowering *lowering, const kn_value *value, unsigned axes,
                          kn_place *place) {
    const kn_type *type = &value->type;
    if (axes == channel_axes(type))
        return kn_read_image(lowering, value, place);
    kn_view from;
    KN_TRY(kn_read_view(lowering, value, &from));
    if (lines_of_view(type, axes, &from, place))
        return KILN_OK;
    *place = (kn_place){.stride = kn_line_length(type, axes)};
    kn_view to = view_of_lines(type, axes, *place);
    if (is_plain(type, &to))
        return kn_read_plain(lowering, value, &place->slot);
    KN_TRY(kn_new_slot(lowering, type, &place->slot));
    to.slot = place->slot;
    return kn_add_copy(lowering, value->name, "copy", type, &from, &to);
}
