/* Turning names into pointers, and graphs into closed functions whose nodes are in running order.
 */
#include "formats/mindir/model.h"

typedef struct linker {
    kn_mindir_model *model;
    kn_arena *arena;
    kn_mindir_items *users; /* by a graph's item index: the graphs that name it */
    size_t *marks;          /* by item index */
    size_t captures;
} linker;

static kiln_status resolve(const linker *self, const char *id, kn_mindir_items *list) {
    kn_mindir_item *item = kn_map_get(&self->model->ids, id);
    if (item)
        return KN_PUSH(self->arena, list, item);
    if (self->model->parameters.count)
        return KN_MINDIR_DAMAGED("'%s' is used and never defined", id);
    return kn_fail(
        KILN_ERROR_FORMAT,
        "'%s' is used and never defined: the file is damaged, or is the NAME_graph.mindir "
        "of a split export without its NAME_variables folder",
        id);
}

/* A reference to nothing in the file is to Python code, and stays as an operator's name. */
static kiln_status resolve_node(const linker *self, kn_mindir_item *node) {
    if (strncmp(node->op, MINDIR_REFERENCE, strlen(MINDIR_REFERENCE)) == 0) {
        node->op += strlen(MINDIR_REFERENCE);
        kn_mindir_item *target = kn_map_get(&self->model->ids, node->op);
        if (target && target->role == KN_MINDIR_PRIMITIVE) {
            node->op = target->op;
            node->attributes = target->attributes;
        } else if (target) {
            node->op = NULL;
            KN_TRY(KN_PUSH(self->arena, &node->inputs, target));
        }
    }
    for (size_t i = 0; i < node->input_ids.count; i++)
        KN_TRY(resolve(self, node->input_ids.items[i], &node->inputs));
    return KILN_OK;
}

static size_t lower_bound(const kn_mindir_items *sorted, const kn_mindir_item *item) {
    size_t low = 0, high = sorted->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sorted->items[middle]->index < item->index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t kn_mindir_find_free(const kn_mindir_graph *graph, const kn_mindir_item *item) {
    size_t at = lower_bound(&graph->free, item);
    return at < graph->free.count && graph->free.items[at] == item ? at : graph->free.count;
}

static bool is_local(const kn_mindir_item *item) {
    return item->role == KN_MINDIR_INPUT || item->role == KN_MINDIR_NODE;
}

/* Makes `item` free in `first`, and in each graph on the way out to the one that owns it. */
static kiln_status capture(linker *self, kn_mindir_graph *first, kn_mindir_item *item,
                           kn_mindir_items *waiting) {
    KN_TRY(KN_PUSH(self->arena, waiting, first->item));
    while (waiting->count) {
        kn_mindir_graph *graph = waiting->items[--waiting->count]->graph;
        if (graph == item->graph || kn_mindir_find_free(graph, item) < graph->free.count)
            continue;
        KN_REQUIRE(++self->captures <= KN_MAX_CAPTURES, KILN_ERROR_UNSUPPORTED,
                   "the model's closures capture more than %d values", KN_MAX_CAPTURES);
        size_t at = lower_bound(&graph->free, item);
        KN_TRY(KN_PUSH(self->arena, &graph->free, item));
        memmove(graph->free.items + at + 1, graph->free.items + at,
                (graph->free.count - 1 - at) * sizeof *graph->free.items);
        graph->free.items[at] = item;
        const kn_mindir_items *users = &self->users[graph->item->index];
        for (size_t i = 0; i < users->count; i++)
            KN_TRY(KN_PUSH(self->arena, waiting, users->items[i]));
    }
    return KILN_OK;
}

/* The inputs of the graph's node number `i`, and one past the last node its outputs. */
static const kn_mindir_items *reads_of(const kn_mindir_graph *graph, size_t i) {
    return i < graph->nodes.count ? &graph->nodes.items[i]->inputs : &graph->outputs;
}

static kiln_status resolve_graph(const linker *self, kn_mindir_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        KN_TRY(resolve_node(self, graph->nodes.items[i]));
    for (size_t i = 0; i < graph->output_ids.count; i++)
        KN_TRY(resolve(self, graph->output_ids.items[i], &graph->outputs));
    for (size_t i = 0; i <= graph->nodes.count; i++) {
        const kn_mindir_items *reads = reads_of(graph, i);
        for (size_t k = 0; k < reads->count; k++)
            if (reads->items[k]->role == KN_MINDIR_GRAPH)
                KN_TRY(KN_PUSH(self->arena, &self->users[reads->items[k]->index], graph->item));
    }
    return KILN_OK;
}

static kiln_status find_free_variables(linker *self, kn_mindir_graph *graph) {
    kn_mindir_items waiting = {0};
    for (size_t i = 0; i <= graph->nodes.count; i++) {
        const kn_mindir_items *reads = reads_of(graph, i);
        for (size_t k = 0; k < reads->count; k++)
            if (is_local(reads->items[k]))
                KN_TRY(capture(self, graph, reads->items[k], &waiting));
    }
    return KILN_OK;
}

enum { UNSEEN, OPEN, DONE, AFTER_TAIL };

/* A list being walked: a node's inputs, or what a closure captures if `node` is NULL. */
typedef struct visit {
    kn_mindir_item *node;
    const kn_mindir_items *reads;
    size_t next;
} visit;

/* Depth first from the outputs, with a stack of our own, since a chain of nodes may be long. */
static kiln_status sort_nodes(const linker *self, kn_mindir_graph *graph) {
    KN_VECTOR(visit) stack = {0};
    graph->nodes = (kn_mindir_items){0};
    KN_TRY(KN_PUSH(self->arena, &stack, (visit){NULL, &graph->outputs}));
    while (stack.count) {
        visit *top = &stack.items[stack.count - 1];
        if (top->next == top->reads->count) {
            stack.count--;
            if (top->node) {
                self->marks[top->node->index] = DONE;
                KN_TRY(KN_PUSH(self->arena, &graph->nodes, top->node));
            }
            continue;
        }
        kn_mindir_item *item = top->reads->items[top->next++];
        if (item->role == KN_MINDIR_GRAPH)
            KN_TRY(KN_PUSH(self->arena, &stack, (visit){NULL, &item->graph->free}));
        if (item->role != KN_MINDIR_NODE || item->graph != graph ||
            self->marks[item->index] == DONE)
            continue;
        if (self->marks[item->index] == OPEN)
            return KN_MINDIR_DAMAGED("node '%s' depends on itself", item->label);
        self->marks[item->index] = OPEN;
        KN_TRY(KN_PUSH(self->arena, &stack, (visit){item, &item->inputs}));
    }
    return KILN_OK;
}

static bool reads_tail(const linker *self, const kn_mindir_graph *graph,
                       const kn_mindir_items *reads) {
    for (size_t i = 0; i < reads->count; i++) {
        const kn_mindir_item *item = reads->items[i];
        if (item->role == KN_MINDIR_GRAPH
                ? reads_tail(self, graph, &item->graph->free)
                : item->graph == graph && self->marks[item->index] == AFTER_TAIL)
            return true;
    }
    return false;
}

/* A call whose result the graph returns may go round a loop, so all that need not follow it, such
 * as the effects that a Depend attaches, goes before it. */
static kiln_status delay_tail_call(const linker *self, kn_mindir_graph *graph) {
    const kn_mindir_item *tail = graph->outputs.items[0];
    while (tail->role == KN_MINDIR_NODE && tail->graph == graph && tail->op &&
           strcmp(tail->op, "Depend") == 0 && tail->inputs.count)
        tail = tail->inputs.items[0];
    if (tail->role != KN_MINDIR_NODE || tail->graph != graph || tail->op)
        return KILN_OK;
    kn_mindir_items later = {0};
    size_t kept = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        kn_mindir_item *node = graph->nodes.items[i];
        if (node == tail || reads_tail(self, graph, &node->inputs)) {
            self->marks[node->index] = AFTER_TAIL;
            KN_TRY(KN_PUSH(self->arena, &later, node));
        } else {
            graph->nodes.items[kept++] = node;
        }
    }
    for (size_t i = 0; i < later.count; i++)
        graph->nodes.items[kept + i] = later.items[i];
    return KILN_OK;
}

kiln_status kn_mindir_link(kn_mindir_model *model, kn_arena *arena) {
    linker self = {model, arena, kn_arena_alloc(arena, model->items.count, sizeof *self.users),
                   kn_arena_alloc(arena, model->items.count, sizeof *self.marks)};
    if (!self.users || !self.marks)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < model->graphs.count; i++)
        KN_TRY(resolve_graph(&self, model->graphs.items[i]));
    for (size_t i = 0; i < model->graphs.count; i++)
        KN_TRY(find_free_variables(&self, model->graphs.items[i]));
    const kn_mindir_items *unbound = &model->graphs.items[0]->free;
    if (unbound->count)
        return KN_MINDIR_DAMAGED("'%s' is used outside its graph", unbound->items[0]->id);
    for (size_t i = 0; i < model->graphs.count; i++) {
        KN_TRY(sort_nodes(&self, model->graphs.items[i]));
        KN_TRY(delay_tail_call(&self, model->graphs.items[i]));
    }
    return KILN_OK;
}
