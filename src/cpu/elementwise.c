/* Arithmetic and activations that no layer before them could absorb. They work in whichever layout
 * their input already has, where broadcasting allows. */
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

/* As an image, a row is a pixel's channels; as a plain value, it is the last axis. */
static map_step *new_step(kn_lowering *lowering, const kn_type *type, bool as_image) {
    map_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return NULL;
    self->kernels = lowering->cpu->kernels;
    self->channels = as_image || type->rank < 2 ? kn_channels_of(type) : type->dims[type->rank - 1];
    self->pixels = (int64_t)kn_type_count(type) / self->channels;
    self->plane = as_image ? kn_plane_of(type) : self->pixels;
    self->tasks = kn_task_count(lowering, self->pixels, (double)self->channels / 2);
    return self;
}

static kiln_status add_step(kn_lowering *lowering, const char *name, const char *kernel,
                            const map_step *self) {
    kn_place places[] = {self->operands[0].place, self->operands[1].place, self->outlet.output,
                         self->outlet.residual};
    return kn_add_parallel_step(lowering, (kn_step){name, kernel, .state = self}, run_map,
                                self->tasks, places, KN_COUNT_OF(places));
}

kiln_status kn_copy_image(kn_lowering *lowering, const kn_value *value, kn_place from,
                          kn_place to) {
    map_step *self = new_step(lowering, &value->type, true);
    if (!self)
        return KILN_ERROR_MEMORY;
    self->operands[0] = (operand){from, .batch_stride = self->plane * from.stride};
    self->outlet.output = to;
    return add_step(lowering, value->name, "copy", self);
}

kiln_status kn_add_rounding(kn_lowering *lowering, const kn_node *narrow, const kn_node *widen) {
    const kn_value *input = narrow->inputs[0];
    bool as_image = kn_home_of(lowering, input)->image.slot;
    map_step *self = new_step(lowering, &input->type, as_image);
    if (!self)
        return KILN_ERROR_MEMORY;
    self->kind = KN_MAP_ROUND_TO_HALF;
    kn_place *from = &self->operands[0].place, *to = &self->outlet.output;
    if (as_image) {
        KN_TRY(kn_read_image(lowering, input, from));
        KN_TRY(kn_write_image(lowering, widen->outputs[0], to));
    } else {
        from->stride = to->stride = self->channels;
        KN_TRY(kn_read_plain(lowering, input, &from->slot));
        KN_TRY(kn_write_plain(lowering, widen->outputs[0], &to->slot));
    }
    self->operands[0].batch_stride = self->plane * from->stride;
    kn_claim(lowering, narrow);
    kn_claim(lowering, widen);
    return add_step(lowering, narrow->name, "round to float16", self);
}

typedef enum spread { UNSUITED, WHOLE, SCALAR, ONE_ROW, ROW_PER_BATCH } spread;

/* How an input covers the result's rows. */
static spread spread_of(const kn_value *input, const kn_type *result, bool as_image) {
    const kn_type *type = &input->type;
    if (kn_type_equal(type, result))
        return WHOLE;
    if (kn_type_count(type) == 1 && input->constant)
        return SCALAR;
    if (kn_spans_only_axis(type, result, as_image ? 1 : result->rank - 1))
        return ONE_ROW;
    bool per_batch = as_image && type->rank == result->rank && type->rank > 2 &&
                     type->dims[0] == result->dims[0] && type->dims[1] == result->dims[1] &&
                     kn_plane_of(type) == 1;
    return per_batch ? ROW_PER_BATCH : UNSUITED;
}

static kiln_status read_operand(kn_lowering *lowering, const map_step *self, const kn_value *input,
                                const kn_type *result, bool as_image, operand *read) {
    spread kind = spread_of(input, result, as_image);
    if (kind == SCALAR) {
        float value = (float)kn_load_real(KILN_FLOAT32, input->constant->data, 0);
        read->constants = kn_channel_array(lowering, self->channels, value);
        return read->constants ? KILN_OK : KILN_ERROR_MEMORY;
    }
    if (kind == WHOLE && as_image) {
        KN_TRY(kn_read_image(lowering, input, &read->place));
        read->batch_stride = self->plane * read->place.stride;
        return KILN_OK;
    }
    read->place.stride = kind == WHOLE ? self->channels : 0;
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
    case KN_OP_SIGMOID:
        return KN_MAP_SIGMOID;
    case KN_OP_BATCH_NORM:
        return KN_MAP_AFFINE;
    case KN_OP_HARD_SIGMOID:
        return KN_MAP_HARD_SIGMOID;
    case KN_OP_HARD_SWISH:
        return KN_MAP_HARD_SWISH;
    default:
        return KN_MAP_COPY;
    }
}

/* How many of the node's inputs the kernel reads as operands; the rest are parameters. */
static int operand_count(kn_map_kind kind) {
    return kind >= KN_MAP_ADD && kind <= KN_MAP_DIVIDE ? 2 : 1;
}

static bool suits_layout(const kn_node *node, bool as_image) {
    kn_map_kind kind = kind_of(node);
    if (operand_count(kind) == 2)
        return spread_of(node->inputs[0], &node->outputs[0]->type, as_image) != UNSUITED &&
               spread_of(node->inputs[1], &node->outputs[0]->type, as_image) != UNSUITED;
    if (kind == KN_MAP_AFFINE)
        return as_image && kn_node_has_constant_parameters(node);
    return kind != KN_MAP_COPY ||
           (kn_is_activation(node) && (as_image || node->op->code != KN_OP_PRELU));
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

static kiln_status make_factors(kn_lowering *lowering, const kn_node *node, map_step *self) {
    const float **scales = &self->operands[1].constants, **shifts = &self->operands[2].constants;
    if (self->kind == KN_MAP_AFFINE)
        return kn_norm_factors(lowering, node, scales, shifts);
    bool is_swish = self->kind == KN_MAP_HARD_SWISH;
    *scales = kn_channel_array(lowering, self->channels,
                               is_swish ? 1.0f / 6 : node->attrs.activation.alpha);
    *shifts =
        kn_channel_array(lowering, self->channels, is_swish ? 0.5f : node->attrs.activation.beta);
    return *scales && *shifts ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status open_outlet(kn_lowering *lowering, const kn_node *node, bool as_image,
                               map_step *self) {
    bool is_activation = self->kind == KN_MAP_COPY;
    if (as_image) {
        kn_tail tail = is_activation ? (kn_tail){.result = node->outputs[0]}
                                     : kn_find_tail(lowering, node, false);
        /* Each element is read before it is written, so the result may replace any input. */
        KN_TRY(kn_open_outlet(lowering, node, &tail, (kn_place){0}, &self->outlet));
    } else {
        kn_claim(lowering, node);
        self->outlet.output.stride = self->channels;
        KN_TRY(kn_write_plain(lowering, node->outputs[0], &self->outlet.output.slot));
    }
    return is_activation
               ? kn_make_activation(lowering, node, self->channels, &self->outlet.activation)
               : KILN_OK;
}

kiln_status kn_lower_elementwise(kn_lowering *lowering, const kn_node *node) {
    const kn_type *result = &node->outputs[0]->type;
    int operands = operand_count(kind_of(node));
    bool as_image = false;
    for (int i = 0; i < operands; i++)
        as_image = as_image || kn_home_of(lowering, node->inputs[i])->image.slot;
    if (!suits_layout(node, as_image))
        as_image = !as_image;
    if (!suits_layout(node, as_image))
        return KILN_OK;

    map_step *self = new_step(lowering, result, as_image);
    if (!self)
        return KILN_ERROR_MEMORY;
    self->kind = kind_of(node);
    for (int i = 0; i < operands; i++)
        KN_TRY(read_operand(lowering, self, node->inputs[i], result, as_image, &self->operands[i]));
    if (self->kind >= KN_MAP_AFFINE)
        KN_TRY(make_factors(lowering, node, self));
    KN_TRY(open_outlet(lowering, node, as_image, self));
    return add_step(lowering, node->name, "elementwise", self);
}
