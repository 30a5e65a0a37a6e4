#include <stdlib.h>

#include "functions/specializer.h"

/* A tree whose root is place 0. The odd places are under the first side and the even ones under the
 * second, and so on down, so its depth is the logarithm of the last place. */
struct kn_assigned {
    kn_value *value;
    const kn_assigned *sides[2];
};

static const kn_assigned nothing;

kn_value *kn_assigned_get(const kn_assigned *assigned, size_t variable) {
    for (; assigned && variable; variable = (variable - 1) / 2)
        assigned = assigned->sides[(variable - 1) % 2];
    return assigned ? assigned->value : NULL;
}

kiln_status kn_assigned_set(kn_arena *arena, const kn_assigned **assigned, size_t variable,
                            kn_value *value) {
    for (;; variable = (variable - 1) / 2) {
        kn_assigned *copy = kn_arena_copy(arena, *assigned ? *assigned : &nothing, sizeof *copy);
        if (!copy)
            return KILN_ERROR_MEMORY;
        *assigned = copy;
        if (!variable) {
            copy->value = value;
            return KILN_OK;
        }
        assigned = &copy->sides[(variable - 1) % 2];
    }
}

/* The two subtrees hold the places from `first` on, `step` apart. */
static kiln_status compare(kn_arena *arena, const kn_assigned *a, const kn_assigned *b,
                           size_t first, size_t step, kn_places *differing) {
    if (a == b)
        return KILN_OK;
    a = a ? a : &nothing;
    b = b ? b : &nothing;
    if (a->value != b->value)
        KN_TRY(KN_PUSH(arena, differing, first));
    KN_TRY(compare(arena, a->sides[0], b->sides[0], first + step, 2 * step, differing));
    return compare(arena, a->sides[1], b->sides[1], first + 2 * step, 2 * step, differing);
}

static int ascending(const void *left, const void *right) {
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    return (a > b) - (a < b);
}

kiln_status kn_assigned_compare(kn_arena *arena, const kn_assigned *a, const kn_assigned *b,
                                kn_places *differing) {
    *differing = (kn_places){0};
    KN_TRY(compare(arena, a, b, 0, 1, differing));
    if (differing->count)
        qsort(differing->items, differing->count, sizeof *differing->items, ascending);
    return KILN_OK;
}

void kn_enclosure_open(kn_specializer *self, kn_enclosure *enclosure) {
    *enclosure = (kn_enclosure){self->enclosure, self->current};
    self->enclosure = enclosure;
    self->current = NULL;
}

void kn_enclosure_close(kn_specializer *self, const kn_enclosure *enclosure) {
    self->enclosure = enclosure->outer;
    self->current = enclosure->outside;
}

static kiln_status look_up(kn_specializer *self, kn_enclosure *enclosure,
                           const kn_assigned *assigned, size_t variable, kn_value **value) {
    *value = kn_assigned_get(assigned, variable);
    if (!*value)
        *value = enclosure ? kn_assigned_get(enclosure->by_variable, variable)
                           : self->variables.items[variable].start;
    if (*value || !enclosure)
        return KILN_OK;
    kn_value *original;
    KN_TRY(look_up(self, enclosure->outer, enclosure->outside, variable, &original));
    KN_TRY(kn_graph_add_placeholder(self->draft, original->name, &original->type, value));
    KN_TRY(KN_PUSH(self->arena, &enclosure->read, variable));
    KN_TRY(KN_PUSH(self->arena, &enclosure->placeholders, *value));
    KN_TRY(KN_PUSH(self->arena, &enclosure->originals, original));
    return kn_assigned_set(self->arena, &enclosure->by_variable, variable, *value);
}

kiln_status kn_read_variable(kn_specializer *self, const kn_assigned *assigned, size_t variable,
                             kn_value **value) {
    return look_up(self, self->enclosure, assigned, variable, value);
}

kiln_status kn_read_outside(kn_specializer *self, size_t variable, kn_value **value) {
    return look_up(self, self->enclosure->outer, self->enclosure->outside, variable, value);
}

kiln_status kn_read_variables(kn_specializer *self, const kn_assigned *assigned,
                              const kn_places *variables, kn_values *values) {
    for (size_t i = 0; i < variables->count; i++) {
        kn_value *value;
        KN_TRY(kn_read_variable(self, assigned, variables->items[i], &value));
        KN_TRY(KN_PUSH(self->arena, values, value));
    }
    return KILN_OK;
}

kiln_status kn_write_variables(kn_specializer *self, const kn_assigned **assigned,
                               const kn_places *variables, kn_value *const **next) {
    for (size_t i = 0; i < variables->count; i++)
        KN_TRY(kn_assigned_set(self->arena, assigned, variables->items[i], *(*next)++));
    return KILN_OK;
}

kiln_status kn_specializer_read(kn_specializer *specializer, const kn_term *term,
                                kn_value **value) {
    const kn_symbols *symbols = &specializer->draft->symbols;
    if (term->kind == KN_TERM_PENDING)
        return kn_fail_not_tail_call(term->items[0], symbols);
    if (term->kind == KN_TERM_VARIABLE)
        return kn_read_variable(specializer, specializer->current, term->variable, value);
    KN_REQUIRE(term->kind == KN_TERM_TENSOR, KILN_ERROR_TYPE, "%s is used where a tensor is needed",
               kn_term_text(term, symbols).text);
    *value = term->recorded;
    return KILN_OK;
}

kiln_status kn_specializer_variable(kn_specializer *specializer, const char *name,
                                    kiln_tensor *initial, kn_term **variable) {
    kn_arena *arena = specializer->arena;
    kn_variable added = {initial};
    KN_TRY(kn_tensor_give(arena, kiln_tensor_retain(initial)));
    KN_TRY(kn_graph_add_placeholder(specializer->draft, name, &initial->type, &added.start));
    kn_term term = {KN_TERM_VARIABLE, .name = added.start->name, .type = initial->type,
                    .variable = specializer->variables.count};
    *variable = kn_arena_copy(arena, &term, sizeof term);
    if (!*variable)
        return KILN_ERROR_MEMORY;
    return KN_PUSH(arena, &specializer->variables, added);
}

kiln_status kn_specializer_assign(kn_specializer *specializer, const kn_term *variable,
                                  kn_value *value) {
    const kn_symbols *symbols = &specializer->draft->symbols;
    KN_TRY(kn_require_no_pending(specializer));
    KN_REQUIRE(variable->kind == KN_TERM_VARIABLE, KILN_ERROR_TYPE,
               "only a parameter can be assigned, and not %s",
               kn_term_text(variable, symbols).text);
    KN_REQUIRE(kn_types_may_be_equal(&variable->type, &value->type), KILN_ERROR_TYPE,
               "parameter '%s' is %s, and is assigned %s", variable->name,
               kn_type_text(&variable->type, symbols).text,
               kn_type_text(&value->type, symbols).text);
    return kn_assigned_set(specializer->arena, &specializer->current, variable->variable, value);
}
