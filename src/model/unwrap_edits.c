/* The user's own changes to a checkpoint's names. */
#include <string.h>

#include "model/unwrap.h"

static kiln_status add(kn_arena *arena, kn_edits *edits, kn_edit edit) {
    KN_REQUIRE(*edit.from || (edit.to && *edit.to), KILN_ERROR_ARGUMENT, "%s needs a prefix",
               edit.flag);
    return KN_PUSH(arena, edits, edit);
}

kiln_status kn_edits_read(kn_arena *arena, const kiln_open_options *options, kn_edits *edits) {
    for (const char *const *text = options->drop_prefixes; text && *text; text++)
        KN_TRY(add(arena, edits, (kn_edit){"--drop-prefix", *text}));
    for (const char *const *text = options->strip_prefixes; text && *text; text++)
        KN_TRY(add(arena, edits, (kn_edit){"--strip-prefix", *text, ""}));
    for (const char *const *text = options->renames; text && *text; text++) {
        const char *equals = strchr(*text, '=');
        KN_REQUIRE(equals, KILN_ERROR_ARGUMENT, "--rename '%s' is not of the form OLD=NEW", *text);
        const char *from = kn_arena_strndup(arena, *text, (size_t)(equals - *text));
        KN_TRY(from ? add(arena, edits, (kn_edit){"--rename", from, equals + 1})
                    : KILN_ERROR_MEMORY);
    }
    return KILN_OK;
}

static bool ends_open(const char *prefix) {
    return !*prefix || strchr("._/:", prefix[strlen(prefix) - 1]);
}

/* What follows the prefix, or NULL. A prefix is whole components, so that "layer1" leaves
 * "layer10" alone, unless it ends in a separator of its own, as "teacher_" does. */
static const char *behind(const char *name, const char *prefix) {
    size_t length = strlen(prefix);
    if (strncmp(name, prefix, length) != 0)
        return NULL;
    if (ends_open(prefix) || !name[length])
        return name + length;
    return name[length] == '.' ? name + length + 1 : NULL;
}

static kiln_status apply_at(kn_unwrapping *self, kn_edit *edit, size_t offset) {
    size_t count = 0;
    for (size_t i = 0; i < self->entries.count; i++) {
        kn_entry *entry = &self->entries.items[i];
        const char *rest = behind(entry->name + offset, edit->from);
        if (!rest)
            continue;
        count++;
        entry->is_marked = !edit->to;
        if (edit->to)
            entry->name = kn_arena_printf(&self->arena, "%.*s%s%s%s", (int)offset, entry->name,
                                          edit->to, *rest && !ends_open(edit->to) ? "." : "", rest);
        if (!entry->name)
            return KILN_ERROR_MEMORY;
    }
    edit->is_done = count > 0;
    if (!count)
        return KILN_OK;
    if (!edit->to) {
        KN_TRY(kn_unwrap_sweep(self, NULL));
        return KN_NOTE(self->notes, "dropped %zu tensor%s under '%s', as asked", count,
                       kn_plural(count), edit->from);
    }
    if (!*edit->to)
        return KN_NOTE(self->notes, "stripped '%s' from %zu name%s, as asked", edit->from, count,
                       kn_plural(count));
    return KN_NOTE(self->notes, "renamed '%s' to '%s' in %zu name%s, as asked", edit->from,
                   edit->to, count, kn_plural(count));
}

kiln_status kn_edits_apply(kn_unwrapping *self, kn_edits *edits, bool is_last_round) {
    for (size_t i = 0; i < edits->count; i++) {
        kn_edit *edit = &edits->items[i];
        size_t common = is_last_round && !edit->is_done ? kn_entries_common(&self->entries) : 0;
        for (size_t offset = 0; offset <= common && !edit->is_done; offset++)
            if (offset == 0 || self->entries.items[0].name[offset - 1] == '.')
                KN_TRY(apply_at(self, edit, offset));
        KN_REQUIRE(edit->is_done || !is_last_round, KILN_ERROR_ARGUMENT,
                   "%s '%s' matches no weight; `netkiln inspect --tensors` lists their names",
                   edit->flag, edit->from);
    }
    return KILN_OK;
}
