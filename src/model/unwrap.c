#include "model/unwrap.h"

#include <string.h>

#include "base/buffer.h"

/* How many groups of names a note spells out. */
#define LISTED 6

/* Keys that no module would be called, so that whatever lies beside one is not the network's.
 * "model" is not among them: a module of that name may well have a head beside it. */
static const char *const containers[] = {"state_dict",  "model_state_dict", "net_state_dict",
                                         "model_state", "model_weights",    "model_dict",
                                         NULL};

/* What DataParallel, torch.compile, Lightning, MindSpore's training cells and the like put first.
 */
static const char *const wrappers[] = {"module",  "_orig_mod", "model",    "network", "net",
                                       "_layers", "_backbone", "_network", NULL};

size_t kn_entries_common(const kn_entries *entries) {
    size_t common = entries->count ? SIZE_MAX : 0;
    for (size_t i = 0; i < entries->count; i++) {
        const char *first = entries->items[0].name, *name = entries->items[i].name;
        size_t length = 0;
        for (size_t k = 0; k < common && name[k] && name[k] == first[k]; k++)
            if (name[k] == '.')
                length = k + 1;
        common = length;
    }
    return common;
}

size_t kn_name_through(const char *name, const char *const *words) {
    for (const char *at = name, *dot; (dot = strchr(at, '.')); at = dot + 1)
        for (const char *const *word = words; *word; word++)
            if (strlen(*word) == (size_t)(dot - at) && memcmp(at, *word, (size_t)(dot - at)) == 0)
                return (size_t)(dot + 1 - name);
    return 0;
}

/* Lists the marked names by their first component behind the shared prefix. */
static void list_groups(const kn_entries *entries, kn_buffer *text) {
    size_t common = kn_entries_common(entries), count = 0, lengths[LISTED];
    const char *listed[LISTED];
    for (size_t i = 0; i < entries->count; i++) {
        const char *name = entries->items[i].name;
        bool is_new = entries->items[i].is_marked;
        for (size_t k = 0; is_new && k < count; k++)
            is_new = strncmp(listed[k], name, lengths[k] + 1) != 0;
        if (!is_new)
            continue;
        /* The shortest group that holds nothing that stays. */
        size_t length = common + strcspn(name + common, ".");
        for (size_t k = 0; k < entries->count; k++)
            while (name[length] && !entries->items[k].is_marked &&
                   strncmp(entries->items[k].name, name, length + 1) == 0)
                length += 1 + strcspn(name + length + 1, ".");
        if (count == LISTED) {
            kn_buffer_printf(text, " and more");
            return;
        }
        kn_buffer_printf(text, "%s%.*s%s", count ? ", " : "", length < 80 ? (int)length : 80, name,
                         name[length] ? ".*" : "");
        lengths[count] = length;
        listed[count++] = name;
    }
}

kiln_status kn_unwrap_sweep(kn_unwrapping *self, const char *what) {
    kn_entries *entries = &self->entries;
    kn_buffer groups = {0};
    if (what)
        list_groups(entries, &groups);
    size_t kept = 0;
    for (size_t i = 0; i < entries->count; i++)
        if (!entries->items[i].is_marked)
            entries->items[kept++] = entries->items[i];
    size_t dropped = entries->count - kept;
    entries->count = kept;
    kiln_status status = kn_buffer_status(&groups);
    if (status == KILN_OK && what && dropped)
        status = KN_NOTE(self->notes, "dropped %zu tensor%s %s: %s", dropped, kn_plural(dropped),
                         what, kn_buffer_text(&groups));
    kn_buffer_free(&groups);
    return status;
}

/* Leaves `*prefix` NULL if there is no container, or several, as for a GAN's two networks. */
static kiln_status find_container(kn_unwrapping *self, const char **prefix) {
    const char *found = NULL;
    size_t length = 0;
    *prefix = NULL;
    for (size_t i = 0; i < self->entries.count; i++) {
        const char *name = self->entries.items[i].name;
        size_t through = kn_name_through(name, containers);
        if (through && found && (through != length || memcmp(name, found, length) != 0))
            return KILN_OK;
        if (through) {
            found = name;
            length = through;
        }
    }
    if (found)
        *prefix = kn_arena_strndup(&self->arena, found, length);
    return found && !*prefix ? KILN_ERROR_MEMORY : KILN_OK;
}

static kiln_status open_container(kn_unwrapping *self, const char *prefix) {
    size_t length = strlen(prefix);
    for (size_t i = 0; i < self->entries.count; i++)
        self->entries.items[i].is_marked =
            strncmp(self->entries.items[i].name, prefix, length) != 0;
    KN_TRY(KN_NOTE(self->notes, "took the weights from '%.*s'", (int)length - 1, prefix));
    KN_TRY(kn_unwrap_sweep(self, "from outside it"));
    for (size_t i = 0; i < self->entries.count; i++)
        self->entries.items[i].name += length;
    return KILN_OK;
}

/* Averages that could not be used are tensors like any other, unless a container excludes them. */
static kiln_status put_back(kn_unwrapping *self, const kn_average *average, const char *container) {
    size_t length = container ? strlen(container) : 0;
    for (size_t i = 0; i < average->entries.count; i++) {
        kn_entry entry = average->entries.items[i];
        entry.is_marked = length && strncmp(entry.name, container, length) != 0;
        entry.name += entry.is_marked ? 0 : length;
        KN_TRY(KN_PUSH(&self->arena, &self->entries, entry));
    }
    return kn_unwrap_sweep(self, "of averages that do not match the weights by name");
}

/* Wrappers around a part of a network. PyTorch's ImageNet example gives AlexNet and VGG the last.
 */
static kiln_status strip_inner_wrappers(kn_unwrapping *self) {
    static const char *const inner[] = {"_orig_mod", "_checkpoint_wrapped_module",
                                        "_fsdp_wrapped_module", NULL};
    static const char parallel[] = "features.module.";
    size_t common = kn_entries_common(&self->entries), changed = 0;
    const char *example = NULL;
    for (size_t i = 0; i < self->entries.count; i++) {
        const char *name = self->entries.items[i].name;
        size_t size = strlen(name), length = common;
        if (!kn_name_through(name + common, inner) &&
            strncmp(name + common, parallel, strlen(parallel)) != 0)
            continue;
        char *bare = kn_arena_strndup(&self->arena, name, size);
        if (!bare)
            return KILN_ERROR_MEMORY;
        for (size_t at = common, part; at < size; at += part) {
            part = strcspn(name + at, ".") + 1;
            char word[32] = "";
            if (part < sizeof word)
                memcpy(word, name + at, part);
            bool is_parallel = at + part - common == strlen(parallel) &&
                               strncmp(name + common, parallel, strlen(parallel)) == 0;
            if (is_parallel || kn_name_through(word, inner))
                continue;
            memcpy(bare + length, name + at, part);
            length += part;
        }
        bare[length < size ? length : size] = '\0';
        self->entries.items[i].name = bare;
        example = changed++ ? example : name;
    }
    return changed ? KN_NOTE(self->notes, "took a wrapper out of %zu name%s, such as '%.120s'",
                             changed, kn_plural(changed), example)
                   : KILN_OK;
}

static kiln_status load(kn_unwrapping *self, const kiln_dict *tensors) {
    for (size_t i = 0; i < kiln_dict_count(tensors); i++)
        KN_TRY(KN_PUSH(&self->arena, &self->entries,
                       (kn_entry){kiln_dict_name(tensors, i), kiln_dict_tensor(tensors, i)}));
    return KILN_OK;
}

static kiln_status store(const kn_unwrapping *self, size_t skipped, kiln_dict **weights) {
    KN_TRY(kiln_dict_create(weights));
    for (size_t i = 0; i < self->entries.count; i++) {
        const kn_entry *entry = &self->entries.items[i];
        KN_REQUIRE(!kiln_dict_find(*weights, entry->name + skipped), KILN_ERROR_WEIGHTS,
                   "two tensors would be named '%.200s'; leave one out with --drop-prefix",
                   entry->name + skipped);
        KN_TRY(kiln_dict_add(*weights, entry->name + skipped, entry->tensor));
    }
    return KILN_OK;
}

static kiln_status unwrap(kn_unwrapping *self, const kiln_open_options *options) {
    kn_edits edits = {0};
    KN_TRY(kn_edits_read(&self->arena, options, &edits));
    KN_TRY(kn_edits_apply(self, &edits, false));
    KN_TRY(kn_drop_training_state(self));

    kn_average average = {0};
    const char *container;
    KN_TRY(kn_average_take(self, &average));
    KN_TRY(find_container(self, &container));
    if (container)
        KN_TRY(open_container(self, container));
    KN_TRY(kn_average_choose(self, &average, options->weights));
    KN_TRY(put_back(self, &average, container));

    KN_TRY(strip_inner_wrappers(self));
    return kn_edits_apply(self, &edits, true);
}

kiln_status kn_unwrap(const kiln_dict *stored, const kiln_open_options *options, kn_notes *notes,
                      kiln_dict **weights) {
    *weights = NULL;
    kn_unwrapping self = {.notes = notes};
    kiln_status status = load(&self, stored);
    if (status == KILN_OK)
        status = unwrap(&self, options);
    if (status == KILN_OK)
        status = store(&self, 0, weights);
    kn_arena_free(&self.arena);
    if (status != KILN_OK) {
        kiln_dict_free(*weights);
        *weights = NULL;
    }
    return status;
}

static kiln_status strip_known(kn_unwrapping *self, kiln_dict **bare) {
    size_t common = kn_entries_common(&self->entries), length = 0;
    const char *name = common ? self->entries.items[0].name : "";
    while (length < common &&
           kn_name_through(name + length, wrappers) == strcspn(name + length, ".") + 1)
        length += strcspn(name + length, ".") + 1;
    if (length)
        KN_TRY(KN_NOTE(self->notes, "stripped the prefix '%.*s' from every tensor's name",
                       (int)length, name));
    if (length < common)
        KN_TRY(KN_NOTE(self->notes,
                       "kept the prefix '%.*s', which may be the network's own; --strip-prefix "
                       "removes it",
                       (int)(common - length), name + length));
    return store(self, length, bare);
}

kiln_status kn_unwrap_known_prefixes(const kiln_dict *weights, kn_notes *notes, kiln_dict **bare) {
    *bare = NULL;
    kn_unwrapping self = {.notes = notes};
    kiln_status status = load(&self, weights);
    if (status == KILN_OK)
        status = strip_known(&self, bare);
    kn_arena_free(&self.arena);
    return status;
}
