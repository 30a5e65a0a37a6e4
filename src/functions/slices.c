/* Finding the part of the draft that some values need, and copying it. */
#include <stdlib.h>

#include "functions/specializer.h"

typedef struct walk {
    kn_specializer *self;
    kn_values *gathered;
    kn_value *const *next;
} walk;

kiln_status kn_append_values(kn_arena *arena, kn_values *list, const kn_values *more) {
    for (size_t i = 0; i < more->count; i++)
        KN_TRY(KN_PUSH(arena, list, more->items[i]));
    return KILN_OK;
}

static kiln_status gather_leaf(kn_term_mapper *mapper, kn_term **term) {
    walk *state = mapper->context;
    if ((*term)->kind != KN_TERM_TENSOR)
        return KILN_OK;
    return KN_PUSH(mapper->arena, state->gathered, (*term)->recorded);
}

static kiln_status replace_leaf(kn_term_mapper *mapper, kn_term **term) {
    walk *state = mapper->context;
    const kn_term *old = *term;
    if (old->kind != KN_TERM_TENSOR)
        return KILN_OK;
    kn_value *value = *state->next++;
    return value == old->recorded ? KILN_OK : kn_term_tensor(mapper->arena, value, term);
}

kiln_status kn_gather_tensors(kn_specializer *self, kn_term *term, bool enters_functions,
                              kn_values *values) {
    kn_term_mapper mapper = {self->arena, gather_leaf, &(walk){self, values}, enters_functions};
    return kn_term_map(&mapper, term, &term);
}

kiln_status kn_replace_tensors(kn_specializer *self, kn_term *term, bool enters_functions,
                               kn_value *const **next, kn_term **replaced) {
    walk state = {self, .next = *next};
    kn_term_mapper mapper = {self->arena, replace_leaf, &state, enters_functions};
    KN_TRY(kn_term_map(&mapper, term, replaced));
    *next = state.next;
    return KILN_OK;
}

kiln_status kn_gather_arguments(kn_specializer *self, const kn_term *call, kn_values *values) {
    for (size_t i = call->captured; i < call->count; i++)
        KN_TRY(kn_gather_tensors(self, call->items[i], false, values));
    return KILN_OK;
}

kiln_status kn_replace_arguments(kn_specializer *self, const kn_term *call, kn_value *const *values,
                                 kn_term **replaced) {
    KN_TRY(kn_term_partial(self->arena, call, NULL, 0, replaced));
    kn_term **items = (kn_term **)(*replaced)->items;
    for (size_t i = call->captured; i < call->count; i++)
        KN_TRY(kn_replace_tensors(self, items[i], false, &values, &items[i]));
    return KILN_OK;
}

/* Makes `map` cover the draft. */
static kiln_status grow_map(kn_specializer *self) {
    if (self->map && self->map_size >= self->draft->values.count)
        return KILN_OK;
    self->map_size = 2 * self->draft->values.count;
    self->map = kn_arena_alloc(self->arena, self->map_size, sizeof *self->map);
    return self->map ? KILN_OK : KILN_ERROR_MEMORY;
}

kiln_status kn_substitute(kn_specializer *self, const kn_values *values, const kn_values *from,
                          kn_value *const *to, kn_values *substituted) {
    KN_TRY(grow_map(self));
    for (size_t i = 0; i < from->count; i++)
        self->map[from->items[i]->id] = to[i];
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < values->count; i++) {
        kn_value *mapped = self->map[values->items[i]->id];
        status = KN_PUSH(self->arena, substituted, mapped ? mapped : values->items[i]);
    }
    for (size_t i = 0; i < from->count; i++)
        self->map[from->items[i]->id] = NULL;
    return status;
}

/* `map` marks what has been seen. */
static kiln_status need(kn_specializer *self, size_t mark, kn_part *part, kn_value *value) {
    if (!value || self->map[value->id] || value->constant)
        return KILN_OK;
    const kn_node *producer = value->producer;
    if (!producer || value->id < mark) {
        KN_TRY(KN_PUSH(self->arena, &part->inputs, value));
        self->map[value->id] = value;
        return KILN_OK;
    }
    KN_TRY(KN_PUSH(self->arena, &part->nodes, producer));
    for (int i = 0; i < producer->output_count; i++)
        self->map[producer->outputs[i]->id] = producer->outputs[i];
    return KILN_OK;
}

static kiln_status search(kn_specializer *self, size_t mark, kn_part *part) {
    for (size_t i = 0; i < part->inputs.count; i++)
        self->map[part->inputs.items[i]->id] = part->inputs.items[i];
    for (size_t i = 0; i < part->outputs.count; i++)
        KN_TRY(need(self, mark, part, part->outputs.items[i]));
    for (size_t i = 0; i < part->nodes.count; i++)
        for (int j = 0; j < part->nodes.items[i]->input_count; j++)
            KN_TRY(need(self, mark, part, part->nodes.items[i]->inputs[j]));
    return KILN_OK;
}

static int by_id(const void *left, const void *right) {
    const kn_node *const *a = left, *const *b = right;
    return ((*a)->id > (*b)->id) - ((*a)->id < (*b)->id);
}

kiln_status kn_slice(kn_specializer *self, size_t mark, kn_part *part) {
    KN_TRY(grow_map(self));
    kiln_status status = search(self, mark, part);
    kn_unmap_part(part, self->map);
    if (part->nodes.count)
        qsort(part->nodes.items, part->nodes.count, sizeof *part->nodes.items, by_id);
    return status;
}

kiln_status kn_slice_body(kn_specializer *self, const char *name, const kn_part *part,
                          const kn_graph **body) {
    kn_graph *graph;
    KN_TRY(grow_map(self));
    const kn_graph *model = self->last_body;
    if (!model || model->symbols.names.count != self->draft->symbols.names.count)
        model = self->draft;
    KN_TRY(kn_graph_extract(model, name, part, self->map, &graph));
    KN_TRY(kn_arena_defer(self->arena, kn_graph_release, graph));
    self->last_body = *body = graph;
    return KILN_OK;
}

static size_t moved_mark(const kn_specializer *self, const kn_part *part, size_t mark) {
    size_t low = 0, high = part->nodes.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (part->nodes.items[middle]->outputs[0]->id < mark)
            low = middle + 1;
        else
            high = middle;
    }
    return low < part->nodes.count ? self->map[part->nodes.items[low]->outputs[0]->id]->id
                                   : self->draft->values.count;
}

static kiln_status copy_again(kn_specializer *self, const kn_part *part, kn_values *values,
                              const kn_marks *marks) {
    /* The copies stay in the draft, so they can read its constants as they are. */
    for (size_t i = 0; i < part->nodes.count; i++) {
        const kn_node *node = part->nodes.items[i];
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j] && node->inputs[j]->constant)
                self->map[node->inputs[j]->id] = node->inputs[j];
    }
    KN_TRY(kn_copy_part(self->draft, part, self->map));
    for (size_t i = 0; i < values->count; i++)
        if (self->map[values->items[i]->id])
            values->items[i] = self->map[values->items[i]->id];
    for (size_t i = 0; marks && i < marks->count; i++)
        *marks->items[i] = moved_mark(self, part, *marks->items[i]);
    return KILN_OK;
}

kiln_status kn_recompute(kn_specializer *self, size_t mark, const kn_values *from,
                         kn_value *const *to, kn_values *values, const kn_marks *marks) {
    kn_part part = {0};
    for (size_t i = 0; i < from->count; i++)
        KN_TRY(KN_PUSH(self->arena, &part.inputs, from->items[i]));
    for (size_t i = 0; i < values->count; i++)
        KN_TRY(KN_PUSH(self->arena, &part.outputs, values->items[i]));
    KN_TRY(kn_slice(self, mark, &part));
    for (size_t i = 0; i < part.inputs.count; i++)
        self->map[part.inputs.items[i]->id] = i < from->count ? to[i] : part.inputs.items[i];
    kiln_status status = copy_again(self, &part, values, marks);
    kn_unmap_part(&part, self->map);
    return status;
}
