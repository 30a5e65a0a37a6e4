/* Arithmetic and activations that no layer before them could absorb. Those on images are here, and
 * can take a residual and write into a concatenation; broadcast.c has the rest. */
#include "cpu/tail.h"
#include "ops/normalize.h"

typedef struct operand {
    kn_place place;
    const float *constants; /* in place of `place`: one row, for every pixel */
    int64_t batch_stride;
} operand;

typedef struct map_step {
    const kn_kernels *kernels;
    kn_map_kind kind;
    operand operands[3];
    kn_outlet outlet;
    int64_t channels, plane, pixels, tasks;
} map_step;

static void run_map(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_job *job = context;
    const map_step *self = job->state;
    kn_sink sink = kn_outlet_sink(&self->outlet, job->frame);
    int64_t end = kn_part_start(self->pixels, self->tasks, task + 1);
    for (int64_t pixel = kn_part_start(self->pixels, self->tasks, task); pixel < end;) {
        int64_t batch = pixel / self->plane, within = pixel % self->plane;
        kn_element_map map = {
            .kind = self->kind,
            .pixels = KN_MIN(end - pixel, self->plane - within),
            .channels = self->channels,
            .sink = kn_sink_at(&sink, pixel, 0),
        };
        for (int i = 0; i < 3; i++) {
            const operand *source = &self->operands[i];
            const float *start = source->place.slot ? kn_place_address(job->frame, source->place)
                                                    : source->constants;
            map.strides[i] = source->place.stride;
            map.operands[i] = start ? start + batch * source->batch_stride + within * map.strides[i]
                                    : map.operands[0];
        }
        self->kernels->map(&map);
        pixel += map.pixels;
    }
}

static map_step *new_step(kn_lowering *lowering, const kn_type *type) {
    map_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return NULL;
    self->kernels = lowering->cpu->kernels;
    self->channels = kn_channels_of(type);
    self->pixels = (int64_t)kn_type_count(type) / self->channels;
    self->plane = kn_plane_of(type);
    self->tasks = kn_task_count(lowering, self->pixels, (double)self->channels / 2);
    return self;
}

static kiln_status add_step(kn_lowering *lowering, const char *name, const map_step *self) {
    kn_place places[] = {self->operands[0].place, self->operands[1].place, self->outlet.output,
                         self->outlet.residual};
    return kn_add_parallel_step(lowering, (kn_step){name, "elementwise", .state = self}, run_map,
                                self->tasks, places, KN_COUNT_OF(places));
}

typedef enum spread { UNSUITED, WHOLE, SCALAR, ONE_ROW, ROW_PER_BATCH } spread;

/* How an input covers the result's rows. */
static spread spread_of(const kn_value *input, const kn_type *result) {
    const kn_type *type = &input->type;
    if (kn_type_equal(type, result))
        return WHOLE;
    if (kn_type_count(type) == 1 && input->constant)
        return SCALAR;
    if (kn_spans_only_axis(type, result, 1))
        return ONE_ROW;
    bool per_batch = type->rank == result->rank && type->rank > 2 &&
                     type->dims[0] == result->dims[0] && type->dims[1] == result->dims[1] &&
                     kn_plane_of(type) == 1;
    return per_batch ? ROW_PER_BATCH : UNSUITED;
}

static kiln_status read_operand(kn_lowering *lowering, const map_step *self, const kn_value *input,
                                const kn_type *result, operand *read) {
    spread kind = spread_of(input, result);
    if (kind == SCALAR) {
        float value = kn_float_at(input, 0);
        read->constants = kn_channel_array(lowering, self->channels, value);
        return read->constants ? KILN_OK : KILN_ERROR_MEMORY;
    }
    if (kind == WHOLE) {
        KN_TRY(kn_read_image(lowering, input, &read->place));
        read->batch_stride = self->plane * read->place.stride;
        return KILN_OK;
    }
    read->batch_stride = kind == ROW_PER_BATCH ? self->channels : 0;
    return kn_read_plain(lowering, input, &read->place.slot);
}

static kn_map_kind kind_of(const kn_node *node) {
    switch (node->op->code) {
    case KN_OP_ADD:
        return KN_MAP_ADD;
    case KN_OP_SUB:
        return KN_MAP_SUBTRACT;
    case KN_OP_MUL:
        return KN_MAP_MULTIPLY;
    case KN_OP_DIV:
        return KN_MAP_DIVIDE;
    case KN_OP_MAX:
        return KN_MAP_MAX;
    case KN_OP_MIN:
        return KN_MAP_MIN;
    case KN_OP_BATCH_NORM:
        return KN_MAP_AFFINE;
    default:
        return KN_MAP_COPY;
    }
}

kiln_status kn_norm_factors(kn_lowering *lowering, const kn_node *norm, const float **scales,
                            const float **shifts) {
    int64_t channels = kn_channels_of(&norm->outputs[0]->type);
    float *scale = kn_channel_array(lowering, channels, 0);
    float *shift = kn_channel_array(lowering, channels, 0);
    if (!scale || !shift)
        return KILN_ERROR_MEMORY;
    kn_call call;
    KN_TRY(kn_node_call(norm, &lowering->scratch, &call));
    for (int64_t i = 0; i < channels; i++) {
        kn_affine affine = kn_batch_norm_affine(&call, (size_t)i);
        scale[i] = (float)affine.scale;
        shift[i] = (float)affine.shift;
    }
    *scales = scale;
    *shifts = shift;
    return KILN_OK;
}

/* Pixels of fewer channels than a vector are better run together. */
static bool suits_images(const kn_lowering *lowering, const kn_value *const operands[2],
                         const kn_type *result) {
    bool has_image = false;
    for (int i = 0; i < 2 && operands[i]; i++) {
        spread kind = spread_of(operands[i], result);
        if (kind == UNSUITED)
            return false;
        has_image = has_image || (kind == WHOLE && kn_home_of(lowering, operands[i])->image.slot);
    }
    return has_image && result->rank >= 2 && result->dims[1] >= lowering->cpu->kernels->lanes;
}

static kiln_status add_on_images(kn_lowering *lowering, const char *name, kn_map_kind kind,
                                 const kn_value *const operands[2], const kn_tail *tail) {
    const kn_type *result = &tail->result->type;
    map_step *self = new_step(lowering, result);
    if (!self)
        return KILN_ERROR_MEMORY;
    self->kind = kind;
    for (int i = 0; i < 2 && operands[i]; i++)
        KN_TRY(read_operand(lowering, self, operands[i], result, &self->operands[i]));
    if (kind == KN_MAP_AFFINE)
        KN_TRY(kn_norm_factors(lowering, tail->head, &self->operands[1].constants,
                               &self->operands[2].constants));
    /* Each element is read before it is written, so the result may replace any input. */
    KN_TRY(kn_open_outlet(lowering, tail, (kn_place){0}, &self->outlet));
    return add_step(lowering, name, self);
}

/* One operand, in whichever layout it has. */
static kiln_status add_unary(kn_lowering *lowering, const char *name, kn_map_kind kind,
                             const kn_value *input, const kn_tail *tail) {
    const kn_value *operands[2] = {input};
    return (suits_images(lowering, operands, &input->type) ? add_on_images : kn_add_broadcast)(
        lowering, name, kind, operands, tail);
}

kiln_status kn_add_rounding(kn_lowering *lowering, const kn_node *narrow, const kn_node *widen) {
    kn_claim(lowering, widen);
    KN_TRY(add_unary(lowering, narrow->name, KN_MAP_ROUND_TO_HALF, narrow->inputs[0],
                     &(kn_tail){narrow, .result = widen->outputs[0], .axis = 1}));
    lowering->program->steps.items[lowering->program->steps.count - 1].kernel = "round to float16";
    return KILN_OK;
}

kiln_status kn_lower_curve(kn_lowering *lowering, const kn_idiom *idiom) {
    kn_tail tail = {
        .activation = idiom->last, .spelling = idiom, .result = idiom->last->outputs[0], .axis = 1};
    return add_unary(lowering, idiom->last->name, KN_MAP_COPY, idiom->input, &tail);
}

kiln_status kn_lower_activation(kn_lowering *lowering, const kn_node *node) {
    kn_tail tail = {.activation = node, .result = node->outputs[0], .axis = 1};
    if (kn_is_activation(node, false))
        return add_unary(lowering, node->name, KN_MAP_COPY, node->inputs[0], &tail);
    if (!kn_is_activation(node, true))
        return KILN_OK;
    return add_on_images(lowering, node->name, KN_MAP_COPY, (const kn_value *[2]){node->inputs[0]},
                         &tail);
}

kiln_status kn_lower_arithmetic(kn_lowering *lowering, const kn_node *node) {
    bool is_norm = node->op->code == KN_OP_BATCH_NORM;
    if (is_norm && !kn_node_has_constant_parameters(node))
        return KILN_OK;
    const kn_value *operands[2] = {node->inputs[0], is_norm ? NULL : node->inputs[1]};
    bool on_images = is_norm || suits_images(lowering, operands, &node->outputs[0]->type);
    kn_tail tail = kn_find_tail(lowering, node, 1, on_images ? KN_TAKES_CHANNELS : 0);
    return (on_images ? add_on_images : kn_add_broadcast)(lowering, node->name, kind_of(node),
                                                          operands, &tail);
}
