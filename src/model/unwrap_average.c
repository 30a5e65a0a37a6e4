/* Choosing between the plain weights and their exponential moving average (EMA). A layer may be
 * called "ema" too, so tensors count as an average only if each has a twin among the weights. */
#include <string.h>

#include "model/unwrap.h"

/* How many prefixes are tried for the twins, which keeps the search linear. */
#define MOST_ATTEMPTS 64

static const char *const containers[] = {"state_dict_ema",
                                         "model_ema",
                                         "ema_state_dict",
                                         "ema_model",
                                         "ema",
                                         "params_ema",
                                         "model_ema_state_dict",
                                         "ema_model_state_dict",
                                         NULL};

kiln_status kn_average_take(kn_unwrapping *self, kn_average *average) {
    kn_entries *entries = &self->entries;
    const char *first = "";
    size_t count = entries->count;
    for (size_t i = 0; i < count; i++) {
        size_t through = kn_name_through(entries->items[i].name, containers);
        if (through && (!average->prefix_length || through < average->prefix_length)) {
            first = entries->items[i].name;
            average->prefix_length = through;
        }
    }
    for (size_t i = 0; average->prefix_length && i < count; i++) {
        kn_entry *entry = &entries->items[i];
        if (strncmp(entry->name, first, average->prefix_length) != 0)
            continue;
        KN_TRY(KN_PUSH(&self->arena, &average->entries, *entry));
        entry->is_marked = true;
    }
    return kn_unwrap_sweep(self, NULL);
}

/* Each side has wrappers of its own, as in "model.fc.bias" and "model_ema.module.fc.bias". */
typedef struct pairing {
    kn_unwrapping *owner;
    const kn_entries *averages;
    kn_map by_name;
    kn_entry **twins; /* by average */
    int attempts;
} pairing;

static bool is_alike(const kiln_tensor *a, const kiln_tensor *b) {
    kn_type type = a->type;
    type.dtype = b->type.dtype; /* an average is often kept in another precision */
    return kn_type_equal(&type, &b->type);
}

static kiln_status try_prefix(pairing *self, size_t skipped, const char *prefix, size_t length,
                              bool *is_paired) {
    self->attempts++;
    for (size_t i = 0; i < self->averages->count; i++) {
        const kn_entry *average = &self->averages->items[i];
        const char *name = kn_arena_printf(&self->owner->arena, "%.*s%s", (int)length, prefix,
                                           average->name + skipped);
        if (!name)
            return KILN_ERROR_MEMORY;
        self->twins[i] = kn_map_get(&self->by_name, name);
        if (!self->twins[i] || !is_alike(self->twins[i]->tensor, average->tensor))
            return KILN_OK;
    }
    *is_paired = true;
    return KILN_OK;
}

static kiln_status try_skipping(pairing *self, size_t skipped, bool *is_paired) {
    const kn_entries *plain = &self->owner->entries;
    const kn_entry *probe = &self->averages->items[0];
    size_t tail = strlen(probe->name + skipped);
    for (size_t i = 0; i < plain->count && !*is_paired && self->attempts < MOST_ATTEMPTS; i++) {
        const char *name = plain->items[i].name;
        size_t length = strlen(name);
        if (length >= tail && strcmp(name + length - tail, probe->name + skipped) == 0 &&
            (length == tail || name[length - tail - 1] == '.') &&
            is_alike(plain->items[i].tensor, probe->tensor))
            KN_TRY(try_prefix(self, skipped, name, length - tail, is_paired));
    }
    return KILN_OK;
}

static kiln_status pair(pairing *self, size_t prefix_length, bool *is_paired) {
    kn_entries *plain = &self->owner->entries;
    /* An average may leave out batch norm's statistics, but not most of the network. */
    if (self->averages->count * 4 < plain->count)
        return KILN_OK;
    self->twins = kn_arena_alloc(&self->owner->arena, self->averages->count, sizeof *self->twins);
    if (!self->twins)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < plain->count; i++)
        KN_TRY(kn_map_put(&self->by_name, &self->owner->arena, plain->items[i].name,
                          &plain->items[i]));
    size_t common = kn_entries_common(self->averages);
    for (size_t skipped = prefix_length; skipped <= common && !*is_paired; skipped++)
        if (self->averages->items[0].name[skipped - 1] == '.')
            KN_TRY(try_skipping(self, skipped, is_paired));
    return KILN_OK;
}

static kiln_status take_alone(kn_unwrapping *self, kn_average *average, kiln_weights choice) {
    KN_REQUIRE(choice != KILN_WEIGHTS_PLAIN, KILN_ERROR_WEIGHTS,
               "plain weights were asked for, and the file holds only EMA ones");
    KN_TRY(KN_NOTE(self->notes, "took the EMA weights from '%.*s'; the file holds no others",
                   (int)average->prefix_length - 1, average->entries.items[0].name));
    self->entries = average->entries;
    for (size_t i = 0; i < self->entries.count; i++)
        self->entries.items[i].name += average->prefix_length;
    average->entries = (kn_entries){0};
    return KILN_OK;
}

kiln_status kn_average_choose(kn_unwrapping *self, kn_average *average, kiln_weights choice) {
    size_t count = average->entries.count;
    if (count && !self->entries.count)
        return take_alone(self, average, choice);
    pairing pairs = {self, &average->entries};
    bool is_paired = false;
    if (count)
        KN_TRY(pair(&pairs, average->prefix_length, &is_paired));
    KN_REQUIRE(is_paired || choice != KILN_WEIGHTS_EMA, KILN_ERROR_WEIGHTS,
               "EMA weights were asked for, and the file holds none%s",
               count ? " that match the weights by name and shape" : "");
    if (!is_paired)
        return KILN_OK;

    int length = (int)average->prefix_length - 1;
    const char *container = average->entries.items[0].name;
    average->entries.count = 0;
    if (choice == KILN_WEIGHTS_PLAIN)
        return KN_NOTE(self->notes, "used the plain weights, and dropped the EMA ones in '%.*s'",
                       length, container);
    for (size_t i = 0; i < count; i++)
        pairs.twins[i]->tensor = average->entries.items[i].tensor;
    return KN_NOTE(self->notes, "used the EMA weights in '%.*s' for %zu of %zu tensors%s", length,
                   container, count, self->entries.count,
                   choice == KILN_WEIGHTS_EMA ? "" : "; --weights plain takes the plain ones");
}
