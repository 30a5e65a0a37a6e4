/* Giving a model's inputs the shapes that the user asked for. */
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "formats/formats.h"
#include "graph/extract.h"
#include "model/model.h"
#include "passes/passes.h"
#include "vision/preprocess.h"

#define REFUSAL "the model does not accept the shape that was asked for"

typedef struct request {
    kn_arena arena;
    const kn_declared *inputs; /* as the model has them */
    size_t count;
    kn_symbols symbols; /* the model's, in the same places, then the user's */
    kn_type *types;
    bool *is_given;
} request;

static kiln_status find_input(const request *self, const char *shape, const char *equals,
                              size_t *index) {
    size_t length = equals ? (size_t)(equals - shape) : 0;
    for (*index = 0; *index < self->count; ++*index) {
        const char *name = self->inputs[*index].name;
        if (equals ? strlen(name) == length && memcmp(name, shape, length) == 0 : self->count == 1)
            return KILN_OK;
    }
    if (equals)
        kn_error_set("the model has no input '%.*s'", (int)length, shape);
    else
        kn_error_set("shape '%s' must name its input, as in NAME=%s", shape, shape);
    for (size_t i = 0; i < self->count; i++)
        kn_error_append("%s%s", i ? ", " : "; the inputs are ", self->inputs[i].name);
    return KILN_ERROR_TYPE;
}

static kiln_status apply_shape(request *self, const char *shape) {
    const char *equals = strrchr(shape, '=');
    size_t index;
    KN_TRY(find_input(self, shape, equals, &index));
    const kn_declared *input = &self->inputs[index];
    KN_REQUIRE(!self->is_given[index], KILN_ERROR_ARGUMENT, "input '%s' is given two shapes",
               input->name);
    self->is_given[index] = true;
    kn_type *type = &self->types[index];
    KN_TRY(kn_shape_parse(equals ? equals + 1 : shape, &self->symbols, &self->arena, type));
    KN_REQUIRE(type->rank == input->type.rank, KILN_ERROR_TYPE,
               "shape '%s' has %d dimension%s, and input '%s' is %s", shape, type->rank,
               kn_plural((size_t)type->rank), input->name,
               kn_type_text(&input->type, &self->symbols).text);
    for (int i = 0; i < type->rank; i++)
        KN_REQUIRE(type->dims[i] != 0, KILN_ERROR_TYPE, "shape '%s' has a dimension of 0", shape);
    return KILN_OK;
}

static kiln_status apply_batch(request *self, int64_t batch) {
    for (size_t i = 0; i < self->count; i++) {
        kn_type *type = &self->types[i];
        if (type->rank == 0)
            continue;
        KN_REQUIRE(!self->is_given[i] || type->dims[0] < 0 || type->dims[0] == batch,
                   KILN_ERROR_ARGUMENT,
                   "the batch is %" PRId64 ", and the shape of '%s' says %" PRId64, batch,
                   self->inputs[i].name, type->dims[0]);
        type->dims[0] = batch;
        KN_TRY(kn_type_check_size(type));
    }
    return KILN_OK;
}

/* A symbol is one size wherever it appears, so what replaced it in one input replaces it in those
 * that were given no shape. */
static kiln_status spread_symbols(request *self) {
    int64_t *replacements =
        kn_arena_alloc(&self->arena, self->symbols.names.count, sizeof *replacements);
    if (!replacements)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < self->count; i++)
        for (int axis = 0; axis < self->types[i].rank; axis++) {
            int64_t old = self->inputs[i].type.dims[axis];
            if (old < KN_DIM_UNKNOWN && self->types[i].dims[axis] != old)
                replacements[kn_symbol_index(old)] = self->types[i].dims[axis];
        }
    for (size_t i = 0; i < self->count; i++)
        for (int axis = 0; !self->is_given[i] && axis < self->types[i].rank; axis++) {
            int64_t *dim = &self->types[i].dims[axis];
            if (*dim < KN_DIM_UNKNOWN && replacements[kn_symbol_index(*dim)])
                *dim = replacements[kn_symbol_index(*dim)];
        }
    return KILN_OK;
}

static kiln_status choose_types(request *self, const kn_symbols *symbols,
                                const kiln_open_options *options) {
    self->types = kn_arena_alloc(&self->arena, self->count, sizeof *self->types);
    self->is_given = kn_arena_alloc(&self->arena, self->count, sizeof *self->is_given);
    if (!self->types || !self->is_given)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < symbols->names.count; i++) {
        int64_t dim;
        KN_TRY(kn_symbols_intern(&self->symbols, &self->arena, symbols->names.items[i], &dim));
    }
    for (size_t i = 0; i < self->count; i++)
        self->types[i] = self->inputs[i].type;
    for (const char *const *shape = options->shapes; shape && *shape; shape++)
        KN_TRY(apply_shape(self, *shape));
    if (options->batch)
        KN_TRY(apply_batch(self, options->batch));
    return spread_symbols(self);
}

/* Preprocessing that cannot be read is left for kiln_model_read_image to refuse. */
static kiln_status adapt_preprocessing(kiln_model *model) {
    kn_graph *graph = model->graph;
    const char *text = kn_graph_metadata(graph, KN_PREPROCESS_KEY);
    if (!text || kn_graph_plain_inputs(graph) != 1 || graph->inputs.items[0]->type.rank != 4)
        return KILN_OK;
    kn_preprocess old;
    kiln_status status = kn_preprocess_from_json(text, &old);
    if (status != KILN_OK)
        return status == KILN_ERROR_MEMORY ? status : KILN_OK;
    kn_preprocess adapted = old;
    const int64_t *dims = graph->inputs.items[0]->type.dims;
    int height_axis = old.is_channels_last ? 1 : 2;
    KN_TRY(kn_preprocess_adapt(&adapted, dims[height_axis], dims[height_axis + 1]));
    if (adapted.height == old.height && adapted.width == old.width)
        return KILN_OK;
    KN_TRY(KN_NOTE(&model->notes, "pictures are prepared at %dx%d in place of %dx%d",
                   adapted.height, adapted.width, old.height, old.width));
    char *changed;
    KN_TRY(kn_preprocess_to_json(&adapted, &changed));
    status = kn_graph_set_metadata(graph, KN_PREPROCESS_KEY, changed);
    kn_free(changed);
    return status;
}

static bool asks_for_shapes(const kiln_open_options *options) {
    return options->batch || (options->shapes && options->shapes[0]);
}

static kiln_status retype(request *self, const kn_graph *graph, const kiln_open_options *options,
                          kn_graph **target) {
    self->count = kn_graph_plain_inputs(graph);
    kn_declared *inputs = kn_arena_alloc(&self->arena, self->count, sizeof *inputs);
    if (!inputs)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < self->count; i++)
        inputs[i] = (kn_declared){graph->inputs.items[i]->name, graph->inputs.items[i]->type};
    self->inputs = inputs;
    KN_TRY(choose_types(self, &graph->symbols, options));
    KN_TRY_IN(kn_retype(graph, self->types, &self->symbols, target), REFUSAL);
    return KILN_OK;
}

kiln_status kn_model_reshape(kiln_model *model, const kiln_open_options *options) {
    if (!asks_for_shapes(options))
        return KILN_OK;
    request self = {0};
    kn_graph *reshaped = NULL;
    kiln_status status = retype(&self, model->graph, options, &reshaped);
    kn_arena_free(&self.arena);
    KN_TRY(status);
    kn_graph_release(model->graph);
    model->graph = reshaped;
    return adapt_preprocessing(model);
}

static kiln_status read_at_types(request *self, kn_file *file, kn_graph **target) {
    kn_graph *asked, *graph = NULL;
    KN_TRY(kn_graph_create_with("", &self->symbols, &asked));
    KN_TRY(kn_arena_defer(&self->arena, kn_graph_release, asked));
    for (size_t i = 0; i < self->count; i++) {
        kn_value *input;
        KN_TRY(kn_graph_add_input(asked, self->inputs[i].name, &self->types[i], &input));
    }
    file->asked = asked;
    kiln_status status = kn_format_of(file)->read_graph(file, &graph);
    file->asked = NULL;
    KN_TRY(status);
    KN_TRY(kn_arena_defer(&self->arena, kn_graph_release, graph));
    return kn_fold_keeping_calls(graph, target);
}

static kiln_status read_as_asked(request *self, kn_file *file, const kiln_open_options *options,
                                 kn_graph **target) {
    kn_outline outline;
    KN_TRY(kn_read_outline(file, &self->arena, &outline));
    self->inputs = outline.inputs.items;
    self->count = outline.inputs.count;
    for (size_t i = 0; i < self->count; i++)
        KN_REQUIRE(self->inputs[i].type.rank != KN_RANK_UNKNOWN &&
                       kiln_dtype_size(self->inputs[i].type.dtype),
                   KILN_ERROR_UNSUPPORTED, "%s: input '%s' has no type that netkiln can hold",
                   file->path, self->inputs[i].name);
    KN_TRY_IN(choose_types(self, &outline.symbols, options), "%s", file->path);
    KN_TRY_IN(read_at_types(self, file, target), "%s: " REFUSAL, file->path);
    return KILN_OK;
}

/* The shape is to blame for a failure only if the file can be read without it. */
static kiln_status find_cause(request *self, kn_file *file, kiln_status status) {
    const char *message = kn_arena_strdup(&self->arena, kiln_last_error());
    if (!message)
        return KILN_ERROR_MEMORY;
    kn_graph *graph;
    KN_TRY(kn_read_graph(file, &graph));
    kn_graph_release(graph);
    return kn_fail(status, "%s", message);
}

kiln_status kn_model_read(kiln_model *model, kn_file *file, const kiln_open_options *options) {
    if (!asks_for_shapes(options))
        return kn_read_graph(file, &model->graph);
    request self = {0};
    kiln_status status = read_as_asked(&self, file, options, &model->graph);
    if (status != KILN_OK && status != KILN_ERROR_MEMORY)
        status = find_cause(&self, file, status);
    kn_arena_free(&self.arena);
    KN_TRY(status);
    KN_TRY_IN(adapt_preprocessing(model), "%s", file->path);
    return KILN_OK;
}
