/* Where values lie, and conversion between the plain and the channels-last layout. */
#include "cpu/lowering.h"

typedef struct conversion {
    const kn_kernels *kernels;
    kn_place plain, image;
    bool to_image;
    int64_t channels, plane, pixels, tasks;
} conversion;

static void convert(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_job *job = context;
    const conversion *self = job->state;
    float *plain = kn_place_address(job->frame, self->plain);
    float *image = kn_place_address(job->frame, self->image);
    int64_t end = kn_part_start(self->pixels, self->tasks, task + 1);
    for (int64_t pixel = kn_part_start(self->pixels, self->tasks, task); pixel < end;) {
        enum { RUN = 512 }; /* pixels at a time, so that both sides stay in cache */
        int64_t within = pixel % self->plane;
        int64_t count = KN_MIN(KN_MIN(end - pixel, self->plane - within), RUN);
        float *planes = plain + (pixel - within) * self->channels + within;
        float *pixels = image + pixel * self->image.stride;
        if (self->to_image)
            self->kernels->transpose(planes, self->plane, pixels, self->image.stride,
                                     self->channels, count);
        else
            self->kernels->transpose(pixels, self->image.stride, planes, self->plane, count,
                                     self->channels);
        pixel += count;
    }
}

static kiln_status add_conversion(kn_lowering *lowering, const kn_value *value, bool to_image) {
    const kn_home *home = kn_home_of(lowering, value);
    conversion *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    *self = (conversion){lowering->cpu->kernels,
                         {home->plain},
                         home->image,
                         to_image,
                         kn_channels_of(&value->type),
                         kn_plane_of(&value->type)};
    self->pixels = (int64_t)kn_type_count(&value->type) / self->channels;
    self->tasks = kn_task_count(lowering, self->pixels, (double)self->channels);
    kn_step step = {value->name, to_image ? "to channels-last" : "to channels-first",
                    .state = self};
    return kn_add_parallel_step(lowering, step, convert, self->tasks,
                                (kn_place[]){self->plain, self->image}, 2);
}

static bool layouts_coincide(const kn_type *type) {
    return kn_plane_of(type) == 1 || kn_channels_of(type) == 1;
}

kiln_status kn_new_slot(kn_lowering *lowering, const kn_type *type, kn_slot **slot) {
    return kn_program_add_slot(lowering->program, (kn_slot){KN_SLOT_ARENA, kn_type_bytes(type)},
                               slot);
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

static kiln_status place_constant(kn_lowering *lowering, const kn_value *value, kn_slot **slot) {
    kiln_tensor *aligned;
    KN_TRY(kn_tensor_aligned(value->constant, &aligned));
    KN_TRY(kn_tensor_give(&lowering->program->arena, aligned));
    kn_slot constant = {KN_SLOT_CONSTANT, kn_type_bytes(&value->type), .constant = aligned->data};
    return kn_program_add_slot(lowering->program, constant, slot);
}

kiln_status kn_read_plain(kn_lowering *lowering, const kn_value *value, kn_slot **slot) {
    kn_home *home = kn_home_of(lowering, value);
    if (home->plain) {
        *slot = home->plain;
    } else if (value->constant) {
        KN_TRY(place_constant(lowering, value, slot));
    } else if (layouts_coincide(&value->type) &&
               home->image.stride == kn_channels_of(&value->type)) {
        *slot = home->image.slot;
    } else {
        KN_TRY(kn_write_plain(lowering, value, slot));
        KN_TRY(add_conversion(lowering, value, false));
    }
    home->plain = *slot;
    return KILN_OK;
}

kiln_status kn_read_image(kn_lowering *lowering, const kn_value *value, kn_place *place) {
    kn_home *home = kn_home_of(lowering, value);
    if (!home->image.slot) {
        kn_slot *plain;
        KN_TRY(kn_read_plain(lowering, value, &plain));
        if (layouts_coincide(&value->type)) {
            home->image = (kn_place){plain, 0, kn_channels_of(&value->type)};
        } else {
            KN_TRY(kn_write_image(lowering, value, place));
            KN_TRY(add_conversion(lowering, value, true));
        }
    }
    *place = home->image;
    return KILN_OK;
}
