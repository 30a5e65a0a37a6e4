/* Reading Scan, as a loop that gathers one slice of each sequence on each trip. At opset 8 every
 * value also has a batch axis in front, and a second loop runs over that. */
#include <inttypes.h>

#include "formats/onnx/loop.h"

enum { FIRST_SCAN = 8, SCAN_WITHOUT_BATCH = 9 };

typedef struct scan {
    kn_onnx_scope *scope;
    const kn_onnx_node *node;
    const kn_onnx_graph *body;
    size_t states, sequences, stacks;
    int64_t *input_axes, *input_reversed, *output_axes, *output_reversed;
    kn_value *const *batches; /* opset 8: the states and sequences */
    kn_value *lengths;        /* opset 8; may be NULL */
} scan;

/* One pass over sequences that have no batch axis. */
typedef struct pass {
    const scan *scan;
    kn_value *const *sequences;
    kn_onnx_loop loop;
} pass;

static kn_builder builder_for(const scan *self) {
    return (kn_builder){self->scope->reader->graph, self->node->name};
}

static kn_value *gather(kn_builder *b, kn_value *x, int64_t axis, kn_value *index) {
    return KN_BUILD(b, &kn_op_gather, &(kn_attrs){.axis = axis}, x, index);
}

static kn_value *size_of(kn_builder *b, kn_value *x, int64_t axis) {
    return gather(b, KN_BUILD(b, &kn_op_shape, NULL, x), 0,
                  kn_build_scalar(b, KILN_INT64, (double)axis));
}

static kiln_status resolve_axis(const scan *self, const kn_value *value, int64_t *axis) {
    int rank = value->type.rank;
    KN_REQUIRE(*axis >= -rank && *axis < rank, KILN_ERROR_TYPE,
               KN_NODE_FORMAT ": %s has no axis %" PRId64, self->node->name, self->node->op,
               kn_type_text(&value->type, NULL).text, *axis);
    *axis += *axis < 0 ? rank : 0;
    return KILN_OK;
}

static kiln_status add_step(void *context, kn_value *const *inputs, kn_value **outputs) {
    const pass *self = context;
    const scan *whole = self->scan;
    kn_builder b = builder_for(whole);
    kn_value **operands = kn_onnx_new_values(self->loop.reader, whole->body->inputs.count);
    if (!operands)
        return KILN_ERROR_MEMORY;
    memcpy(operands, inputs + 1, whole->states * sizeof *operands);
    for (size_t i = 0; i < whole->sequences; i++) {
        kn_value *index = inputs[0];
        if (whole->input_reversed[i]) {
            kn_value *left = KN_BUILD(&b, &kn_op_sub, NULL, self->loop.limit, index);
            index = KN_BUILD(&b, &kn_op_sub, NULL, left, kn_build_scalar(&b, KILN_INT64, 1));
        }
        operands[whole->states + i] = gather(&b, self->sequences[i], whole->input_axes[i], index);
    }
    KN_TRY(b.status);
    return kn_onnx_add_body(whole->scope, whole->body, operands, outputs + 1);
}

/* `length` may be NULL, for the whole of the sequences. */
static kiln_status add_pass(const scan *self, kn_value *const *inputs, kn_value *length,
                            kn_value **results) {
    kn_onnx_reader *reader = self->scope->reader;
    kn_value *const *sequences = inputs + self->states;
    int64_t common = KN_DIM_UNKNOWN;
    for (size_t i = 0; i < self->sequences; i++) {
        KN_TRY(resolve_axis(self, sequences[i], &self->input_axes[i]));
        KN_REQUIRE(kn_dim_merge(common, sequences[i]->type.dims[self->input_axes[i]], &common),
                   KILN_ERROR_TYPE, KN_NODE_FORMAT ": its sequences differ in length",
                   self->node->name, self->node->op);
    }
    kn_builder b = builder_for(self);
    length = length ? length : size_of(&b, sequences[0], self->input_axes[0]);
    KN_TRY(b.status);
    pass *one = kn_arena_copy(&reader->arena, &(pass){self, sequences}, sizeof *one);
    if (!one)
        return KILN_ERROR_MEMORY;
    one->loop = (kn_onnx_loop){
        reader,       self->node->name, length, .runs_to_limit = true, .carried = self->states,
        self->stacks, add_step,         one};
    return kn_onnx_add_loop(&one->loop, inputs, results);
}

static kiln_status arrange_stack(const scan *self, size_t index, kn_value **stack) {
    kn_builder b = builder_for(self);
    int64_t axis = self->output_axes[index];
    KN_TRY(resolve_axis(self, *stack, &axis));
    if (self->output_reversed[index]) {
        kn_value *minus_one = KN_BUILD_INTS(&b, -1);
        *stack = KN_BUILD(&b, &kn_op_slice, NULL, *stack, minus_one, KN_BUILD_INTS(&b, INT64_MIN),
                          KN_BUILD_INTS(&b, 0), minus_one);
    }
    kn_attrs attrs = {.perm = {(*stack)->type.rank}};
    for (int i = 0; i < attrs.perm.count; i++)
        attrs.perm.at[i] = i == axis ? 0 : i + (i < axis);
    if (axis != 0)
        *stack = KN_BUILD(&b, &kn_op_transpose, &attrs, *stack);
    return b.status;
}

/* Zeros follow a stack that is shorter than the sequences. */
static kn_value *pad_stack(kn_builder *b, kn_value *stack, kn_value *missing) {
    const int64_t zeros[KN_MAX_RANK] = {0};
    int rank = stack->type.rank;
    kn_value *after = KN_BUILD(b, &kn_op_reshape, NULL, missing, KN_BUILD_INTS(b, 1));
    kn_value *pads =
        KN_BUILD(b, &kn_op_concat, &(kn_attrs){.axis = 0}, kn_build_ints(b, zeros, rank), after,
                 kn_build_ints(b, zeros, KN_MAX(rank - 1, 0)));
    return KN_BUILD(b, &kn_op_pad, NULL, stack, pads);
}

static kiln_status add_batch_row(void *context, kn_value *const *inputs, kn_value **outputs) {
    const scan *self = context;
    size_t count = self->states + self->sequences;
    kn_builder b = builder_for(self);
    kn_value **rows = kn_onnx_new_values(self->scope->reader, count), **results = outputs + 1;
    if (!rows)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        rows[i] = gather(&b, self->batches[i], 0, inputs[0]);
    kn_value *length = self->lengths ? gather(&b, self->lengths, 0, inputs[0]) : NULL;
    KN_TRY(b.status);
    KN_TRY(add_pass(self, rows, length, results));
    for (size_t i = self->states; length && i < self->states + self->stacks; i++)
        results[i] =
            pad_stack(&b, results[i],
                      KN_BUILD(&b, &kn_op_sub, NULL, size_of(&b, rows[self->states], 0), length));
    return b.status;
}

static kiln_status add_batches(scan *self, kn_value **results) {
    kn_onnx_reader *reader = self->scope->reader;
    kn_builder b = builder_for(self);
    KN_TRY(resolve_axis(self, self->batches[0], &(int64_t){0}));
    kn_onnx_loop rows = {reader,
                         self->node->name,
                         size_of(&b, self->batches[0], 0),
                         .runs_to_limit = true,
                         .stacked = self->states + self->stacks,
                         add_batch_row,
                         self};
    KN_TRY(b.status);
    kn_onnx_loop *loop = kn_arena_copy(&reader->arena, &rows, sizeof rows);
    return loop ? kn_onnx_add_loop(loop, self->batches, results) : KILN_ERROR_MEMORY;
}

/* All zeros if the attribute is absent. */
static kiln_status read_list(const scan *self, const char *name, size_t count, int64_t **list) {
    const kn_onnx_attribute *attribute = kn_onnx_attribute_named(&self->node->attributes, name);
    size_t found = count;
    *list = kn_arena_alloc(&self->scope->reader->arena, count, sizeof **list);
    if (!*list)
        return KILN_ERROR_MEMORY;
    if (attribute)
        KN_TRY(kn_pb_read_ints(attribute->message, ONNX_ATTRIBUTE_INTS, *list, count, &found));
    KN_REQUIRE(found == count, KILN_ERROR_FORMAT, "attribute `%s` must have %zu values", name,
               count);
    return KILN_OK;
}

static kiln_status read_layout(scan *self, kn_value *const *inputs, bool has_batch) {
    const kn_onnx_node *node = self->node;
    KN_REQUIRE(self->scope->opset >= FIRST_SCAN, KILN_ERROR_FORMAT,
               "the operator needs opset %d, and the file has opset %d", FIRST_SCAN,
               self->scope->opset);
    const kn_onnx_attribute *scanned =
        kn_onnx_attribute_named(&node->attributes, "num_scan_inputs");
    size_t count = KN_MAX(node->inputs.count, (size_t)has_batch) - has_batch;
    KN_REQUIRE(scanned && scanned->integer >= 1 && (uint64_t)scanned->integer <= count,
               KILN_ERROR_FORMAT, "attribute `num_scan_inputs` must be from 1 to %zu", count);
    for (size_t i = has_batch; i < node->inputs.count; i++)
        KN_REQUIRE(inputs[i], KILN_ERROR_FORMAT, "input %zu is missing", i);
    self->sequences = (size_t)scanned->integer;
    self->states = count - self->sequences;
    size_t least = KN_MAX(self->states, node->outputs.count);
    KN_REQUIRE(self->body->inputs.count == count && self->body->outputs.count >= least,
               KILN_ERROR_FORMAT, "its body must take %zu values and give %zu", count, least);
    KN_REQUIRE(!has_batch || !inputs[0] ||
                   (inputs[0]->type.dtype == KILN_INT64 && inputs[0]->type.rank == 1),
               KILN_ERROR_TYPE, "`sequence_lens` must be a list of int64");
    self->stacks = self->body->outputs.count - self->states;
    KN_TRY(read_list(self, "scan_input_axes", self->sequences, &self->input_axes));
    KN_TRY(read_list(self, has_batch ? "directions" : "scan_input_directions", self->sequences,
                     &self->input_reversed));
    KN_TRY(read_list(self, "scan_output_axes", self->stacks, &self->output_axes));
    return read_list(self, "scan_output_directions", self->stacks, &self->output_reversed);
}

kiln_status kn_onnx_add_scan(kn_onnx_scope *scope, const kn_onnx_node *node,
                             kn_value *const *inputs, kn_value **outputs) {
    bool has_batch = scope->opset < SCAN_WITHOUT_BATCH;
    scan *self = kn_arena_copy(&scope->reader->arena, &(scan){scope, node}, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_onnx_find_body(node, "body", &self->body));
    KN_TRY_IN(read_layout(self, inputs, has_batch), KN_NODE_FORMAT, node->name, node->op);
    kn_value **results = kn_onnx_new_values(scope->reader, self->body->outputs.count);
    if (!results)
        return KILN_ERROR_MEMORY;
    if (has_batch) {
        self->lengths = inputs[0];
        self->batches = inputs + 1;
        KN_TRY(add_batches(self, results));
    } else {
        KN_TRY(add_pass(self, inputs, NULL, results));
        for (size_t i = 0; i < self->stacks; i++)
            KN_TRY(arrange_stack(self, i, &results[self->states + i]));
    }
    memcpy(outputs, results, node->outputs.count * sizeof *outputs);
    return KILN_OK;
}
