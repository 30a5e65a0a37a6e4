/* Running a model's graphs through the specializer, which leaves plain operators, If and While. */
#include "formats/expansion.h"
#include "formats/mindir/mindir.h"
#include "formats/mindir/reading.h"

/* The context of a graph's code. */
typedef struct routine {
    kn_ms_reader *reader;
    const kn_mindir_graph *graph;
    struct routine *all; /* by item index */
    bool has_run;
} routine;

/* One run of a graph. */
typedef struct frame {
    const routine *routine;
    kn_term *const *captured;
    kn_term **slots;
} frame;

const kn_ms_operator *kn_ms_find_operator(const char *name) {
    static const kn_ms_operator *const tables[] = {kn_ms_program_operators, kn_ms_window_operators,
                                                   kn_ms_layer_operators, kn_ms_math_operators,
                                                   kn_ms_shape_operators};
    for (size_t i = 0; i < KN_COUNT_OF(tables); i++)
        for (const kn_ms_operator *row = tables[i]; row->name; row++)
            if (strcmp(row->name, name) == 0)
                return row;
    return NULL;
}

static kiln_status make_constant(kn_ms_reader *self, const char *name,
                                 const kn_mindir_value *source, kn_value **value) {
    if (source->kind == KN_MINDIR_TENSOR) {
        kiln_tensor *tensor;
        KN_TRY_IN(kn_mindir_load_tensor(&self->model, source->tensor, &self->arena, &tensor),
                  "tensor '%s'", name);
        return kn_graph_add_constant(self->draft, name, tensor, value);
    }
    uint64_t bits;
    if (source->dtype == KILN_FLOAT32 || source->dtype == KILN_FLOAT64)
        kn_store_real(source->dtype, &bits, 0, source->real);
    else
        kn_store_int(source->dtype, &bits, 0, source->integer);
    return kn_graph_add_data(self->draft, name, &(kn_type){source->dtype}, &bits, value);
}

kiln_status kn_ms_term_of(kn_ms_reader *reader, const char *name, const kn_mindir_value *value,
                          kn_term **term) {
    if (value->kind == KN_MINDIR_NONE || value->kind == KN_MINDIR_MONAD) {
        *term = value->kind == KN_MINDIR_NONE ? reader->none : reader->monad;
        return KILN_OK;
    }
    if (value->kind == KN_MINDIR_NUMBER || kn_mindir_has_elements(value)) {
        kn_value *constant;
        KN_TRY(make_constant(reader, name, value, &constant));
        return kn_term_tensor(&reader->arena, constant, term);
    }
    if (value->kind != KN_MINDIR_TUPLE)
        return kn_term_opaque(&reader->arena, (void *)value, term);
    kn_term **items = kn_arena_alloc(&reader->arena, value->items.count, sizeof *items);
    if (!items)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < value->items.count; i++)
        KN_TRY(kn_ms_term_of(reader, name, value->items.items[i], &items[i]));
    return kn_term_tuple(&reader->arena, items, value->items.count, term);
}

static kn_code run_graph;
static kiln_status look_up_all(const frame *run, const kn_mindir_items *items, kn_term ***terms);

static kiln_status make_closure(const frame *run, const kn_mindir_item *item, kn_term **term) {
    kn_ms_reader *reader = run->routine->reader;
    routine *code = &run->routine->all[item->index];
    *code = (routine){reader, item->graph, run->routine->all, code->has_run};
    kn_term **captured;
    KN_TRY(look_up_all(run, &item->graph->free, &captured));
    return kn_term_function(&reader->arena, item->label, run_graph, code, captured,
                            item->graph->free.count, term);
}

static kiln_status look_up(const frame *run, const kn_mindir_item *item, kn_term **term) {
    kn_ms_reader *reader = run->routine->reader;
    const kn_mindir_graph *graph = run->routine->graph;
    switch (item->role) {
    case KN_MINDIR_INPUT:
    case KN_MINDIR_NODE:
        *term = item->graph == graph ? run->slots[item->slot]
                                     : run->captured[kn_mindir_find_free(graph, item)];
        return KILN_OK;
    case KN_MINDIR_GRAPH:
        return make_closure(run, item, term);
    case KN_MINDIR_PRIMITIVE:
        return kn_fail(KILN_ERROR_UNSUPPORTED, "operator %s as a value is not supported", item->op);
    default:
        if (!reader->terms[item->index])
            KN_TRY(kn_ms_term_of(reader, item->label, item->value, &reader->terms[item->index]));
        *term = reader->terms[item->index];
        return KILN_OK;
    }
}

static kiln_status look_up_all(const frame *run, const kn_mindir_items *items, kn_term ***terms) {
    *terms = kn_arena_alloc(&run->routine->reader->arena, items->count, sizeof **terms);
    if (!*terms)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < items->count; i++)
        KN_TRY(look_up(run, items->items[i], &(*terms)[i]));
    return KILN_OK;
}

static kiln_status run_node(const frame *run, const kn_mindir_item *node) {
    kn_ms_reader *reader = run->routine->reader;
    kn_term **arguments, **result = &run->slots[node->slot];
    KN_TRY(look_up_all(run, &node->inputs, &arguments));
    if (!node->op)
        return kn_specialize_call(reader->specializer, arguments[0], arguments + 1,
                                  node->inputs.count - 1, result);
    kn_ms_call call = {{reader->draft, node->label},  reader,    node,
                       kn_ms_find_operator(node->op), arguments, node->inputs.count};
    kn_value *value = call.row->translate(&call);
    *result = call.result ? call.result : kn_ms_wrap(&call, value);
    KN_TRY_IN(call.b.status, "%s '%s'", node->op, node->label);
    return KILN_OK;
}

static kiln_status count_expansion(kn_ms_reader *reader, const kn_mindir_graph *graph) {
    size_t bytes =
        sizeof(kn_term *) * (graph->slot_count + graph->free.count + graph->outputs.count);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_mindir_item *node = graph->nodes.items[i];
        bytes += strlen(node->label) + sizeof(kn_term *) * node->inputs.count;
    }
    return kn_expansion_add(&reader->expanded, graph->nodes.count, bytes);
}

/* The order of the nodes follows the monads, so effects happen as the file means them to. */
static kiln_status run_graph(kn_specializer *specializer, void *context, kn_term *const *arguments,
                             size_t count, kn_term **result) {
    (void)specializer;
    routine *code = context;
    const kn_mindir_graph *graph = code->graph;
    kn_arena *arena = &code->reader->arena;
    if (count != graph->free.count + graph->inputs.count)
        return KN_MINDIR_DAMAGED("graph '%s' takes %zu argument%s, and is given %zu",
                                 graph->item->label, graph->inputs.count,
                                 kn_plural(graph->inputs.count), count - graph->free.count);
    if (code->has_run)
        KN_TRY(count_expansion(code->reader, graph));
    code->has_run = true;
    frame run = {code, arguments, kn_arena_alloc(arena, graph->slot_count, sizeof *run.slots)};
    if (!run.slots)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->inputs.count; i++)
        run.slots[graph->inputs.items[i]->slot] = arguments[graph->free.count + i];
    for (size_t i = 0; i < graph->nodes.count; i++)
        KN_TRY(run_node(&run, graph->nodes.items[i]));
    kn_term **outputs;
    KN_TRY(look_up_all(&run, &graph->outputs, &outputs));
    *result = outputs[0];
    return graph->outputs.count == 1 ? KILN_OK
                                     : kn_term_tuple(arena, outputs, graph->outputs.count, result);
}

/* Marks the parameters that a node assigns. A target that is no parameter was passed to a function,
 * and so may be any of them. */
static void mark_assigned(const kn_mindir_model *model, bool *is_assigned, bool *may_be_any) {
    for (size_t i = 0; i < model->graphs.count; i++) {
        const kn_mindir_items *nodes = &model->graphs.items[i]->nodes;
        for (size_t k = 0; k < nodes->count; k++) {
            const kn_mindir_item *node = nodes->items[k];
            if (!node->op || !node->inputs.count || !kn_ms_find_operator(node->op)->assigns)
                continue;
            is_assigned[node->inputs.items[0]->index] = true;
            *may_be_any = *may_be_any || node->inputs.items[0]->role != KN_MINDIR_PARAMETER;
        }
    }
}

static kiln_status add_parameters(kn_ms_reader *self) {
    bool may_be_any = false;
    bool *is_assigned = kn_arena_alloc(&self->arena, self->model.items.count, sizeof *is_assigned);
    if (!is_assigned)
        return KILN_ERROR_MEMORY;
    mark_assigned(&self->model, is_assigned, &may_be_any);
    for (size_t i = 0; i < self->model.parameters.count; i++) {
        const kn_mindir_item *parameter = self->model.parameters.items[i];
        KN_REQUIRE(kn_mindir_has_elements(parameter->value), KILN_ERROR_WEIGHTS,
                   "weight '%s' has no elements; export the network with its weights loaded",
                   parameter->label);
        if (!may_be_any && !is_assigned[parameter->index])
            continue;
        kiln_tensor *tensor;
        KN_TRY_IN(
            kn_mindir_load_tensor(&self->model, parameter->value->tensor, &self->arena, &tensor),
            "tensor '%s'", parameter->label);
        KN_TRY(kn_specializer_variable(self->specializer, parameter->label, tensor,
                                       &self->terms[parameter->index]));
    }
    return KILN_OK;
}

/* Takes the next of `ports`, or as many as a tuple needs. */
static kiln_status add_input(kn_ms_reader *self, const kn_mindir_value *declared,
                             const kn_declared **ports, kn_term **term) {
    if (declared && declared->kind == KN_MINDIR_TUPLE) {
        kn_term **items = kn_arena_alloc(&self->arena, declared->items.count, sizeof *items);
        if (!items)
            return KILN_ERROR_MEMORY;
        for (size_t i = 0; i < declared->items.count; i++)
            KN_TRY(add_input(self, declared->items.items[i], ports, &items[i]));
        return kn_term_tuple(&self->arena, items, declared->items.count, term);
    }
    if (declared && (declared->kind == KN_MINDIR_NONE || declared->kind == KN_MINDIR_MONAD))
        return kn_ms_term_of(self, "", declared, term);
    const kn_declared *port = (*ports)++;
    KN_REQUIRE(declared && declared->kind == KN_MINDIR_TENSOR, KILN_ERROR_UNSUPPORTED,
               "input '%s' is not declared as a tensor or a number", port->name);
    kiln_dtype dtype;
    KN_TRY_IN(kn_mindir_dtype(declared->tensor->dtype, &dtype), "input '%s'", port->name);
    KN_REQUIRE(port->type.rank != KN_RANK_UNKNOWN, KILN_ERROR_UNSUPPORTED,
               "input '%s' has an unknown rank or too large a shape; export the network with a "
               "shape such as [None, 3, None, None]",
               port->name);
    kn_value *value;
    KN_TRY(kn_read_input(self->model.file, self->draft, port->name, &port->type, &value));
    return kn_term_tensor(&self->arena, value, term);
}

typedef struct namer {
    const kn_mindir_ports *ports;
    size_t count;
} namer;

static kiln_status add_outputs(kn_ms_reader *self, namer *names, const char *name,
                               const kn_term *term) {
    if (!name)
        return KILN_ERROR_MEMORY;
    if (term->kind == KN_TERM_TUPLE) {
        for (size_t i = 0; i < term->count; i++)
            KN_TRY(add_outputs(self, names, kn_arena_printf(&self->arena, "%s.%zu", name, i),
                               term->items[i]));
        return KILN_OK;
    }
    if (term == self->none || term == self->monad)
        return KILN_OK;
    if (names->count < names->ports->outputs.count)
        name = names->ports->outputs.items[names->count++];
    kn_value *value;
    KN_TRY_IN(kn_specializer_read(self->specializer, term, &value), "output '%s'", name);
    return kn_graph_add_output(self->draft, name, value);
}

static kiln_status run_main(kn_ms_reader *self) {
    const kn_mindir_graph *graph = self->model.graphs.items[0];
    kn_mindir_ports ports;
    KN_TRY(kn_mindir_find_ports(&self->model, &self->draft->symbols, &self->draft->arena, &ports));
    kn_term **inputs = kn_arena_alloc(&self->arena, graph->inputs.count, sizeof *inputs);
    routine *all = kn_arena_alloc(&self->arena, self->model.items.count, sizeof *all);
    if (!inputs || !all)
        return KILN_ERROR_MEMORY;
    const kn_declared *next = ports.inputs.items;
    for (size_t i = 0; i < graph->inputs.count; i++)
        KN_TRY(add_input(self, graph->inputs.items[i]->value, &next, &inputs[i]));
    KN_TRY(add_parameters(self));
    routine *code = &all[graph->item->index];
    *code = (routine){self, graph, all};
    kn_term *function, *result;
    KN_TRY(kn_term_function(&self->arena, graph->item->label, run_graph, code, NULL, 0, &function));
    KN_TRY(kn_specialize_call(self->specializer, function, inputs, graph->inputs.count, &result));
    return add_outputs(self, &(namer){&ports}, "output", result);
}

/* MindSpore ships the rules for its gradients as MindIR without types. */
static kiln_status require_typed(const kn_mindir_graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i]->value)
            return KILN_OK;
    KN_REQUIRE(!graph->inputs.count, KILN_ERROR_UNSUPPORTED,
               "its inputs have no types, so it is a gradient rule or other code that only "
               "MindSpore's compiler can use, and not an exported network");
    return KILN_OK;
}

static kiln_status require_supported(kn_ms_reader *self) {
    kn_unsupported unsupported = {0};
    KN_TRY(kn_mindir_list_unsupported(&self->model, &self->arena, &unsupported));
    kiln_status status = kn_unsupported_check(&unsupported);
    const char *lacking = status ? kn_arena_strdup(&self->arena, kiln_last_error()) : "";
    if (!lacking)
        return KILN_ERROR_MEMORY;
    if (require_typed(self->model.graphs.items[0]) == KILN_OK)
        return status;
    kn_error_append("%s%s", status ? "; " : "", lacking);
    return KILN_ERROR_UNSUPPORTED;
}

static kiln_status read_model(kn_ms_reader *self, kn_file *file, kn_graph **graph) {
    static const kn_mindir_value none = {KN_MINDIR_NONE}, monad = {KN_MINDIR_MONAD};
    static const kn_specializer_options options = {.sizes_may_vary = true,
                                                   .folds_unassigned = true};
    KN_TRY(kn_mindir_parse(file, &self->arena, &self->model));
    KN_TRY(require_supported(self));
    KN_TRY(kn_graph_create(self->model.graphs.items[0]->item->label, &self->draft));
    for (size_t i = 0; i < self->model.user_info.count; i++) {
        const kn_property *entry = &self->model.user_info.items[i];
        if (strcmp(entry->key, KN_MINDIR_PORTS_KEY) != 0)
            KN_TRY(kn_graph_set_metadata(self->draft, entry->key, entry->value));
    }
    self->terms = kn_arena_alloc(&self->arena, self->model.items.count, sizeof *self->terms);
    if (!self->terms)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_term_opaque(&self->arena, (void *)&none, &self->none));
    KN_TRY(kn_term_opaque(&self->arena, (void *)&monad, &self->monad));
    KN_TRY(kn_specializer_create(&self->arena, self->draft, &options, &self->specializer));
    KN_TRY(run_main(self));
    return kn_specializer_finish(self->specializer, graph);
}

kiln_status kn_mindir_read(kn_file *file, kn_graph **graph) {
    kn_ms_reader self = {0};
    kiln_status status = read_model(&self, file, graph);
    kn_arena_free(&self.arena);
    kn_graph_release(self.draft);
    return status;
}
