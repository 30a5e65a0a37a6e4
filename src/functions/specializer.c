/* The specializer's life, and the graph that it ends with. */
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
    draft->is_draft = true;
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

static kn_value *last_value(const kn_specializer *self, size_t index) {
    kn_value *assigned = kn_assigned_get(self->current, index);
    return assigned ? assigned : self->variables.items[index].start;
}

static bool is_state(const kn_specializer *self, size_t index) {
    return !self->options.folds_unassigned ||
           last_value(self, index) != self->variables.items[index].start;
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
    for (size_t i = 0; i < self->variables.count; i++)
        KN_TRY(KN_PUSH(self->arena, &part.outputs, last_value(self, i)));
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
        KN_TRY(add_output(self, graph, name, last_value(self, i)));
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
