/* Two files of one network rarely have the same layers: batch norms are folded, activations are
 * spelt out, branches change places. So a value counts as shared if the other graph computes the
 * same numbers anywhere, and as astray only if a differing output can be reached from it without
 * passing a shared one. Names, order and shapes then pair the first that is astray on each side. */
#include "model/divergence.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "nn/device.h"
#include "passes/passes.h"
#include "runtime/eager.h"
#include "tensor/compare.h"

typedef struct traced {
    kiln_tensor *tensor; /* the arena's; NULL for a value that was not computed */
    size_t count;
    bool is_shared, is_astray;
} traced;

typedef struct trace {
    kn_graph *graph; /* at the inputs' sizes, so that no layer is left that only computes a shape */
    const kn_uses *uses;
    traced *values; /* by id */
} trace;

kiln_status kn_error_across_types(kiln_tensor *actual, kiln_tensor *expected, double *error) {
    kiln_dtype ours = actual->type.dtype, theirs = expected->type.dtype;
    if (ours == theirs || !kn_dtype_is_float(ours) || !kn_dtype_is_float(theirs)) {
        *error = kn_tensor_error(actual, expected);
        return KILN_OK;
    }
    kiln_tensor *wide[2] = {NULL, NULL};
    kiln_status status = kiln_tensor_cast(actual, KILN_FLOAT64, &wide[0]);
    if (status == KILN_OK)
        status = kiln_tensor_cast(expected, KILN_FLOAT64, &wide[1]);
    if (status == KILN_OK)
        *error = kn_tensor_error(wide[0], wide[1]);
    kiln_tensor_release(wide[0]);
    kiln_tensor_release(wide[1]);
    return status;
}

static void keep(trace *self, const kn_value *value, kiln_tensor *tensor) {
    self->values[value->id] = (traced){tensor, kn_type_count(&tensor->type)};
}

static kiln_status run_node(kn_arena *arena, kn_eager *eager, trace *self, const kn_node *node) {
    kn_eager_input *inputs = kn_arena_alloc(arena, (size_t)node->input_count, sizeof *inputs);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++) {
        const kn_value *input = node->inputs[i];
        if (input && input->constant)
            inputs[i] = (kn_eager_input){input->constant, true};
        else if (input)
            inputs[i].tensor = self->values[input->id].tensor;
    }
    kiln_tensor **outputs = kn_arena_alloc(arena, (size_t)node->output_count, sizeof *outputs);
    if (!outputs)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_eager_apply(eager, node->name, node->op, &node->attrs, inputs, node->input_count,
                          outputs));
    kiln_status status = KILN_OK;
    for (int i = 0; i < node->output_count; i++) {
        keep(self, node->outputs[i], outputs[i]);
        if (kn_tensor_give(arena, outputs[i]) != KILN_OK)
            status = KILN_ERROR_MEMORY;
    }
    return status;
}

static kiln_status record(kn_arena *arena, const kn_side *side, int threads, trace *self) {
    size_t input_count = kn_graph_plain_inputs(side->graph);
    kn_type *types = kn_arena_alloc(arena, input_count, sizeof *types);
    if (!types)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < input_count; i++)
        types[i] = side->inputs[i]->type;
    KN_TRY(kn_retype(side->graph, types, NULL, &self->graph));
    KN_TRY(kn_arena_defer(arena, kn_graph_release, self->graph));
    const kn_graph *graph = self->graph;
    self->uses = kn_graph_uses(graph, arena);
    self->values = kn_arena_alloc(arena, graph->values.count, sizeof *self->values);
    if (!self->uses || !self->values)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < input_count; i++)
        keep(self, graph->inputs.items[i], side->inputs[i]);
    for (size_t i = 0; i < graph->states.count; i++) {
        kiln_tensor *initial;
        KN_TRY(kn_tensor_aligned(graph->states.items[i], &initial));
        KN_TRY(kn_tensor_give(arena, initial));
        keep(self, graph->inputs.items[input_count + i], initial);
    }

    kiln_plan_options options;
    const kn_backend *backend;
    KN_TRY(kn_device_select(
        KILN_OPTIONS(kiln_plan_options, .mode = KILN_MODE_EAGER, .threads = threads), &options,
        &backend));
    kn_eager *eager;
    KN_TRY(kn_eager_create(backend, &options, &eager));
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < graph->nodes.count; i++)
        if (kn_node_is_live(graph->nodes.items[i], self->uses))
            status = run_node(arena, eager, self, graph->nodes.items[i]);
    kn_eager_free(eager);
    return status;
}

static double element(const traced *value, size_t index) {
    return kn_load_real(value->tensor->type.dtype, value->tensor->data, index);
}

static double allowance(const traced *value, double tolerance) {
    double magnitude = 0;
    for (size_t i = 0; kn_dtype_is_float(value->tensor->type.dtype) && i < value->count; i++) {
        double size = fabs(element(value, i));
        magnitude = isfinite(size) && size > magnitude ? size : magnitude;
    }
    return magnitude * tolerance;
}

static bool is_within(const traced *ours, const traced *theirs, double limit) {
    for (size_t i = 0; i < ours->count; i++) {
        double a = element(ours, i), b = element(theirs, i);
        if (!(fabs(a - b) <= limit) && a != b && !(isnan(a) && isnan(b)))
            return false;
    }
    return true;
}

/* The second graph's values, sorted so that those within a limit of any value lie together. */
typedef struct candidate {
    size_t count;
    double key;
    traced *value;
    size_t skip; /* if shared: a later place, with only shared ones before it */
} candidate;

/* The weights sum to less than 1, so two keys differ by less than the elements do. */
static candidate candidate_of(traced *value) {
    double key = 0;
    for (size_t i = 0; i < value->count && i < 8; i++)
        key += isfinite(element(value, i)) ? element(value, i) / (double)(8 + i) : 0;
    return (candidate){value->count, key, value};
}

static int by_key(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->count != b->count)
        return a->count < b->count ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

static size_t first_from(const candidate *sorted, size_t count, const candidate *least) {
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (by_key(&sorted[middle], least) < 0)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static size_t next_unshared(candidate *sorted, size_t count, size_t start) {
    size_t end = start;
    while (end < count && sorted[end].skip)
        end = sorted[end].skip;
    while (start < end) {
        size_t next = sorted[start].skip;
        sorted[start].skip = end;
        start = next;
    }
    return end;
}

static void share(traced *ours, candidate *sorted, size_t count, double limit) {
    candidate least = candidate_of(ours), greatest = least;
    least.key -= limit;
    greatest.key += limit;
    for (size_t at = first_from(sorted, count, &least);
         at < count && by_key(&sorted[at], &greatest) <= 0;
         at = ours->is_shared ? next_unshared(sorted, count, at + 1) : at + 1) {
        if (!is_within(ours, sorted[at].value, limit))
            continue;
        ours->is_shared = sorted[at].value->is_shared = true;
        sorted[at].skip = sorted[at].skip ? sorted[at].skip : at + 1;
    }
}

static kiln_status mark_shared(kn_arena *arena, trace *first, trace *second, double tolerance) {
    candidate *sorted = kn_arena_alloc(arena, second->graph->values.count, sizeof *sorted);
    if (!sorted)
        return KILN_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < second->graph->values.count; i++)
        if (second->values[i].tensor)
            sorted[count++] = candidate_of(&second->values[i]);
    qsort(sorted, count, sizeof *sorted, by_key);
    for (size_t i = 0; i < first->graph->values.count; i++)
        if (first->values[i].tensor)
            share(&first->values[i], sorted, count, allowance(&first->values[i], tolerance));
    return KILN_OK;
}

static void suspect(trace *self, const kn_value *value) {
    if (value && value->producer && !self->values[value->id].is_shared)
        self->values[value->id].is_astray = true;
}

static void mark_astray(trace *self, const bool *differs) {
    const kn_graph *graph = self->graph;
    for (size_t i = 0; i < kn_graph_plain_outputs(graph); i++)
        if (differs[i])
            suspect(self, graph->outputs.items[i].value);
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const kn_node *node = graph->nodes.items[i];
        bool is_astray = false;
        for (int k = 0; k < node->output_count; k++)
            is_astray = is_astray || self->values[node->outputs[k]->id].is_astray;
        for (int k = 0; is_astray && k < node->input_count; k++)
            suspect(self, node->inputs[k]);
    }
}

/* The result of the batch norm that could be folded into the value's layer, or NULL. */
static const kn_value *normalised(const trace *self, const kn_value *value) {
    const kn_node *reader = kn_sole_reader(value, self->uses);
    int code = value->producer->op->code;
    bool folds = (code == KN_OP_CONV || code == KN_OP_GEMM) && reader &&
                 reader->op->code == KN_OP_BATCH_NORM;
    return folds ? reader->outputs[0] : NULL;
}

typedef struct wish {
    const char *name;    /* NULL for any */
    const kn_type *type; /* likewise, and only the shape counts */
    bool is_normalised;  /* passes over what a batch norm is still to change */
} wish;

static const kn_value *first_astray(const trace *self, wish wanted) {
    for (size_t i = 0; i < self->graph->values.count; i++) {
        const kn_value *value = self->graph->values.items[i];
        if (!self->values[i].is_astray)
            continue;
        kn_type type = self->values[i].tensor->type;
        type.dtype = wanted.type ? wanted.type->dtype : type.dtype;
        if ((!wanted.name || strcmp(wanted.name, value->name) == 0) &&
            (!wanted.type || kn_type_equal(wanted.type, &type)) &&
            !(wanted.is_normalised && normalised(self, value)))
            return value;
    }
    return NULL;
}

static kiln_status pair(const trace *first, const trace *second, kn_divergence *result) {
    const kn_value *ours = first_astray(first, (wish){0});
    const kn_value *theirs = first_astray(second, (wish){0});
    *result = (kn_divergence){{ours, theirs}, NULL, INFINITY};
    if (!ours || !theirs)
        return KILN_OK;
    /* Where only one side has folded, the value before the batch norm exists on one side only. */
    if (normalised(first, ours) && !normalised(second, theirs))
        ours = normalised(first, ours);
    bool is_normalised = !normalised(first, ours);
    kiln_tensor *tensor = first->values[ours->id].tensor;
    const kn_value *found = first_astray(second, (wish){ours->name, NULL, is_normalised});
    const char *matched_by = found ? "name" : "order";
    if (!found)
        found = first_astray(second, (wish){NULL, &tensor->type, is_normalised});
    if (!found)
        found = first_astray(second, (wish){NULL, NULL, is_normalised});
    *result = (kn_divergence){{ours, found ? found : theirs}, matched_by};
    return kn_error_across_types(second->values[result->values[1]->id].tensor, tensor,
                                 &result->error);
}

kiln_status kn_find_divergence(kn_arena *arena, const kn_side sides[2], double tolerance,
                               int threads, kn_divergence *divergence) {
    trace traces[2] = {{0}};
    for (int i = 0; i < 2; i++)
        KN_TRY(record(arena, &sides[i], threads, &traces[i]));
    KN_TRY(mark_shared(arena, &traces[0], &traces[1], tolerance));
    for (int i = 0; i < 2; i++)
        mark_astray(&traces[i], sides[i].differs);
    return pair(&traces[0], &traces[1], divergence);
}
