/* The specializer's life, and its variables. */
#include "functions/specializer.h"

#include <stdio.h>

static bool same_rank(const kn_type *a, const kn_type *b) {
    return a->dtype == b->dtype && a->rank == b->rank;
}

kiln_status kn_specializer_create(kn_arena *arena, kn_graph *draft,
                                  const kn_specializer_options *options,
                                  kn_specializer **specializer) {
    kn_specializer self = {arena, draft, *options,
                           options->sizes_may_vary ? same_rank : kn_types_may_be_equal,
                           .scope = ""};
    *specializer = kn_arena_copy(arena, &self, sizeof self);
    return *specializer ? KILN_OK : KILN_ERROR_MEMORY;
}

void kn_specializer_set_scope(kn_specializer *specializer, const char *scope) {
    specializer->scope = scope;
}

kiln_status kn_memory_of(kn_specializer *self, const kn_term *function, kn_memory **memory) {
    char key[48];
    (void)snprintf(key, sizeof key, "%zx %p", (size_t)function->code, function->context);
    *memory = kn_map_get(&self->memories, key);
    if (*memory)
        return KILN_OK;
    const char *kept = kn_arena_strdup(self->arena, key);
    *memory = kn_arena_alloc(self->arena, 1, sizeof **memory);
    return kept && *memory ? kn_map_put(&self->memories, self->arena, kept, *memory)
                           : KILN_ERROR_MEMORY;
}

kiln_status kn_require_no_pending(const kn_specializer *self) {
    return self->pending ? kn_fail_not_tail_call(self->pending->items[0], &self->draft->symbols)
                         : KILN_OK;
}

kiln_status kn_specializer_read(kn_specializer *specializer, const kn_term *term,
                                kn_value **value) {
    const kn_symbols *symbols = &specializer->draft->symbols;
    if (term->kind == KN_TERM_PENDING)
        return kn_fail_not_tail_call(term->items[0], symbols);
    KN_REQUIRE(term->kind == KN_TERM_TENSOR || term->kind == KN_TERM_VARIABLE, KILN_ERROR_TYPE,
               "%s is used where a tensor is needed", kn_term_text(term, symbols).text);
    *value =
        term->kind == KN_TERM_TENSOR ? term->recorded : specializer->current.items[term->variable];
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
    KN_TRY(KN_PUSH(arena, &specializer->variables, added));
    return KN_PUSH(arena, &specializer->current, added.start);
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
    specializer->current.items[variable->variable] = value;
    return KILN_OK;
}

kiln_status kn_save_variables(kn_specializer *self, kn_values *saved) {
    *saved = (kn_values){0};
    for (size_t i = 0; i < self->current.count; i++)
        KN_TRY(KN_PUSH(self->arena, saved, self->current.items[i]));
    return KILN_OK;
}

kn_value *kn_saved_variable(const kn_specializer *self, const kn_values *saved, size_t index) {
    return index < saved->count ? saved->items[index] : self->variables.items[index].start;
}

void kn_restore_variables(kn_specializer *self, const kn_values *saved) {
    for (size_t i = 0; i < self->current.count; i++)
        self->current.items[i] = kn_saved_variable(self, saved, i);
}

static bool is_state(const kn_specializer *self, size_t index) {
    return !self->options.folds_unassigned ||
           self->current.items[index] != self->variables.items[index].start;
}

static kiln_status add_inputs(kn_specializer *self, kn_graph *graph) {
    const kn_graph *draft = self->draft;
    for (size_t i = 0; i < draft->metadata.count; i++)
        KN_TRY(kn_graph_set_metadata(graph, draft->metadata.items[i].key,
                                     draft->metadata.items[i].value));
    size_t plain = kn_graph_plain_inputs(draft);
    for (size_t i = 0; i < draft->inputs.count; i++) {
        const kn_value *input = draft->inputs.items[i];
        kn_value **mapped = &self->map[input->id];
        KN_TRY(i < plain ? kn_graph_add_input(graph, input->name, &input->type, mapped)
                         : kn_graph_add_state(graph, input->name, draft->states.items[i - plain],
                                              mapped));
    }
    for (size_t i = 0; i < self->variables.count; i++) {
        const kn_variable *variable = &self->variables.items[i];
        KN_TRY((is_state(self, i) ? kn_graph_add_state : kn_graph_add_constant)(
            graph, variable->start->name, variable->initial, &self->map[variable->start->id]));
    }
    return KILN_OK;
}

static kiln_status add_output(kn_specializer *self, kn_graph *graph, const char *name,
                              const kn_value *value) {
    kn_value *mapped;
    KN_TRY(kn_map_value(graph, self->map, value, &mapped));
    return name ? kn_graph_add_output(graph, name, mapped) : KILN_ERROR_MEMORY;
}

static kiln_status fill(kn_specializer *self, kn_graph *graph) {
    const kn_graph *draft = self->draft;
    kn_part part = {0};
    KN_TRY(kn_save_variables(self, &part.outputs));
    for (size_t i = 0; i < draft->outputs.count; i++)
        KN_TRY(KN_PUSH(self->arena, &part.outputs, draft->outputs.items[i].value));
    KN_TRY(kn_slice(self, 0, &part));
    KN_TRY(add_inputs(self, graph));
    KN_TRY(kn_copy_part(graph, &part, self->map));
    for (size_t i = 0; i < draft->outputs.count; i++)
        KN_TRY(
            add_output(self, graph, draft->outputs.items[i].name, draft->outputs.items[i].value));
    for (size_t i = 0; i < self->variables.count; i++) {
        if (!is_state(self, i))
            continue;
        const char *name =
            kn_arena_printf(self->arena, "%s.next", self->variables.items[i].start->name);
        KN_TRY(add_output(self, graph, name, self->current.items[i]));
    }
    return KILN_OK;
}

kiln_status kn_specializer_finish(kn_specializer *specializer, kn_graph **graph) {
    KN_TRY(kn_graph_create_with(specializer->draft->name, &specializer->draft->symbols, graph));
    kiln_status status = fill(specializer, *graph);
    specializer->map_size = 0;
    if (status != KILN_OK) {
        kn_graph_release(*graph);
        *graph = NULL;
    }
    return status;
}
