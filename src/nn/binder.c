#include "nn/binder.h"

#include <string.h>

#include "base/random.h"
#include "base/util.h"

/* How many names of one kind a message spells out. */
#define LISTED 12

kiln_status kn_binder_init(kn_binder *binder, kn_arena *arena, const kiln_dict *tensors,
                           const kn_checkpoint *index, uint64_t seed, bool is_sketch) {
    *binder = (kn_binder){
        .arena = arena, .has_checkpoint = tensors != NULL, .seed = seed, .is_seeded = seed != 0};
    KN_TRY(index ? kn_checkpoint_copy(arena, index, &binder->checkpoint)
                 : kn_checkpoint_index(arena, tensors, &binder->checkpoint));
    return is_sketch ? KILN_OK : kiln_dict_create(&binder->bound);
}

static void fill_seeded(uint64_t seed, const kn_weight *weight, float *data, size_t count) {
    kn_random random = {seed ^ kn_hash_string(weight->name)};
    for (size_t i = 0; i < count; i++)
        data[i] = weight->center + weight->spread * kn_random_signed(&random);
}

static bool starts_as_seeded(uint64_t seed, const kn_weight *weight, const kiln_tensor *tensor) {
    float start[8];
    size_t count = KN_MIN(kn_type_count(&weight->type), KN_COUNT_OF(start));
    fill_seeded(seed, weight, start, count);
    for (size_t i = 0; i < count; i++)
        if (kn_load_real(KILN_FLOAT32, tensor->data, i) != start[i])
            return false;
    return true;
}

/* `*fitting` stays NULL for a weight that is listed as a fault. */
static kiln_status claim(kn_binder *binder, const kn_weight *weight, kiln_tensor **fitting) {
    kn_stored *stored = kn_checkpoint_find(&binder->checkpoint, weight->name);
    if (!stored)
        return KN_PUSH(binder->arena, &binder->missing, weight->name);
    stored->is_claimed = true;
    kn_type type = stored->tensor->type;
    if (kn_dtype_is_float(type.dtype) && kn_dtype_is_float(weight->type.dtype))
        type.dtype = weight->type.dtype;
    if (!kn_type_equal(&type, &weight->type))
        return KN_PUSH(binder->arena, &binder->misshapen, (kn_misshapen){stored, weight->type});
    binder->matched++;
    *fitting = stored->tensor;
    return KILN_OK;
}

static kiln_status adopt(kn_binder *binder, const kn_weight *weight, kiln_tensor *stored,
                         kiln_tensor **tensor) {
    KN_TRY(kiln_tensor_cast(stored, weight->type.dtype, tensor));
    if (*tensor != stored) {
        bool is_alike = binder->converted++ == 0 || binder->converted_from == stored->type.dtype;
        binder->converted_from = is_alike ? stored->type.dtype : KILN_DTYPE_NONE;
        kn_tensor_evict(stored);
    }
    binder->is_seeded = binder->is_seeded && weight->type.dtype == KILN_FLOAT32 &&
                        starts_as_seeded(binder->seed, weight, *tensor);
    return KILN_OK;
}

kiln_status kn_binder_take(kn_binder *binder, const kn_weight *weight, kiln_tensor **tensor) {
    /* It is there already if an eager net ran out of memory just after taking it. */
    *tensor = kiln_dict_find(binder->bound, weight->name);
    if (*tensor)
        return KILN_OK;
    binder->parameters += kn_type_count(&weight->type);
    bool generates = binder->seed && !binder->has_checkpoint;
    kiln_tensor *stored = NULL, *made;
    if (!generates)
        KN_TRY(claim(binder, weight, &stored));
    if (!binder->bound || !(generates || stored))
        return KILN_OK;

    if (generates) {
        KN_TRY(kn_tensor_new(&weight->type, &made));
        fill_seeded(binder->seed, weight, made->data, kn_type_count(&weight->type));
    } else {
        KN_TRY(adopt(binder, weight, stored, &made));
    }
    kiln_status status = kiln_dict_add(binder->bound, weight->name, made);
    kiln_tensor_release(made);
    *tensor = kiln_dict_find(binder->bound, weight->name);
    return status;
}

void kn_binder_ignore(kn_binder *binder, const char *name, const char *leaf) {
    kn_stored *stored = kn_checkpoint_find(&binder->checkpoint, name);
    if (!stored || stored->is_claimed)
        return;
    stored->is_claimed = true;
    binder->ignored++;
    binder->ignored_leaf = leaf;
}

void kn_binder_leave_out(kn_binder *binder, const char *scope) {
    const kn_checkpoint *checkpoint = &binder->checkpoint;
    for (size_t i = 0; i < checkpoint->count; i++) {
        kn_stored *stored = &checkpoint->entries[i];
        if (stored->is_claimed ||
            strncmp(stored->name + checkpoint->prefix_length, scope, strlen(scope)) != 0)
            continue;
        stored->is_claimed = true;
        binder->left_out++;
    }
}

size_t kn_binder_extra(const kn_binder *binder) {
    return binder->checkpoint.count - binder->matched - binder->misshapen.count - binder->ignored -
           binder->left_out;
}

size_t kn_binder_faults(const kn_binder *binder, bool partial) {
    return binder->missing.count + binder->misshapen.count +
           (partial ? 0 : kn_binder_extra(binder));
}

/* Starts item `index` of a list of `count`, and tells whether it is to be spelled out. */
static bool start_item(kn_buffer *text, const char *kind, size_t index, size_t count) {
    if (index == 0)
        kn_buffer_printf(text, "\n  %zu %s: ", count, kind);
    else if (index < LISTED)
        kn_buffer_printf(text, ", ");
    else if (index == LISTED)
        kn_buffer_printf(text, " and %zu more", count - LISTED);
    return index < LISTED;
}

void kn_binder_describe(const kn_binder *binder, bool partial, kn_buffer *text) {
    for (size_t i = 0; i < binder->missing.count; i++)
        if (start_item(text, "missing", i, binder->missing.count))
            kn_buffer_printf(text, "%.80s", binder->missing.items[i]);
    for (size_t i = 0; i < binder->misshapen.count; i++) {
        const kn_misshapen *fault = &binder->misshapen.items[i];
        if (start_item(text, "misshapen", i, binder->misshapen.count))
            kn_buffer_printf(text, "%.80s is %s instead of %s", fault->stored->name,
                             kn_type_text(&fault->stored->tensor->type, NULL).text,
                             kn_type_text(&fault->expected, NULL).text);
    }
    size_t extra = partial ? 0 : kn_binder_extra(binder);
    for (size_t i = 0, listed = 0; listed < extra; i++) {
        const kn_stored *stored = &binder->checkpoint.entries[i];
        if (!stored->is_claimed && start_item(text, "extra", listed++, extra))
            kn_buffer_printf(text, "%.80s", *stored->name ? stored->name : "(unnamed)");
    }
}

kiln_status kn_binder_check(const kn_binder *binder, bool partial) {
    if (!kn_binder_faults(binder, partial))
        return KILN_OK;
    KN_REQUIRE(binder->has_checkpoint, KILN_ERROR_WEIGHTS,
               "the net needs weights, such as '%s': give it `weights` or a `seed`",
               binder->missing.items[0]);
    kn_buffer text = {0};
    kn_binder_describe(binder, partial, &text);
    kiln_status status = kn_buffer_status(&text);
    if (status == KILN_OK)
        status = kn_fail(KILN_ERROR_WEIGHTS, "the weights do not fit the network:%s", text.data);
    kn_buffer_free(&text);
    return status;
}

kiln_status kn_binder_notes(const kn_binder *binder, kn_notes *notes) {
    const kn_checkpoint *checkpoint = &binder->checkpoint;
    if (checkpoint->prefix_length)
        KN_TRY(KN_NOTE(notes, "stripped the prefix '%.*s' from every tensor's name",
                       (int)checkpoint->prefix_length, checkpoint->common));
    if (binder->ignored)
        KN_TRY(KN_NOTE(notes, "ignored %zu %s counter%s, which only training uses", binder->ignored,
                       binder->ignored_leaf, kn_plural(binder->ignored)));
    if (binder->left_out)
        KN_TRY(KN_NOTE(notes, "left out %zu tensor%s of the part that was not asked for",
                       binder->left_out, kn_plural(binder->left_out)));
    if (binder->converted)
        KN_TRY(KN_NOTE(notes, "converted %zu weight%s from %s to float32", binder->converted,
                       kn_plural(binder->converted),
                       binder->converted_from ? kiln_dtype_name(binder->converted_from)
                                              : "other floating-point types"));
    return KILN_OK;
}
