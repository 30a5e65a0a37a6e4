/* RNN, GRU and LSTM. The results are the hidden state at every step, the last one, and an LSTM's
 * last cell state. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "ops/activation.h"
#include "ops/rules.h"
#include "ops/sums.h"

enum { X, W, R, BIAS, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES };
enum { Y, LAST_H, LAST_C };

static const char *const activation_names[] = {
    "Sigmoid",    "Tanh",        "Relu", "Affine",   "LeakyRelu", "ThresholdedRelu",
    "ScaledTanh", "HardSigmoid", "Elu",  "Softsign", "Softplus",  NULL};
enum { SIGMOID, TANH, AFFINE = 3, SCALED_TANH = 6, SOFTSIGN = 9 };

/* By the names above: the operator that computes it, if any, and how many of alpha and beta it
 * takes. */
static const struct {
    const kn_op *op;
    int parameters;
} activation_facts[] = {
    {&kn_op_sigmoid},
    {&kn_op_tanh},
    {&kn_op_relu},
    {NULL, 2},
    {&kn_op_leaky_relu, 1},
    {&kn_op_thresholded_relu, 1},
    {NULL, 2},
    {&kn_op_hard_sigmoid, 2},
    {&kn_op_elu, 1},
    {NULL},
    {&kn_op_softplus},
};

typedef struct activation {
    int64_t kind;
    double alpha, beta, clip;
} activation;

static double activate(const activation *f, double x) {
    if (f->clip > 0)
        x = kn_clamp(x, -f->clip, f->clip);
    switch (f->kind) {
    case AFFINE:
        return f->alpha * x + f->beta;
    case SCALED_TANH:
        return f->alpha * tanh(f->beta * x);
    case SOFTSIGN:
        return x / (1 + fabs(x));
    default:
        return kn_activate(activation_facts[f->kind].op->code, f->alpha, f->beta, x);
    }
}

typedef struct layer {
    const kn_call *call;
    int64_t steps, batch, features, hidden, directions, gates;
    int functions; /* for each direction */
    activation activations[6];
} layer;

static kiln_status resolve_activations(layer *self) {
    const kn_recurrent_attrs *attrs = &self->call->attrs->recurrent;
    int count = self->functions * (int)self->directions, alphas = 0, betas = 0;
    /* RNN's default lists two whatever the direction, and exporters copy it. */
    KN_REQUIRE(attrs->activations.count == 0 || attrs->activations.count == count ||
                   (count == 1 && attrs->activations.count == 2),
               KILN_ERROR_TYPE, "`activations` has %d names, and needs %d",
               attrs->activations.count, count);
    for (int i = 0; i < count; i++) {
        int64_t usual = self->functions > 1 && i % self->functions == 0 ? SIGMOID : TANH;
        int64_t kind = attrs->activations.count ? attrs->activations.at[i] : usual;
        KN_REQUIRE(kind >= 0 && kind < (int64_t)KN_COUNT_OF(activation_facts), KILN_ERROR_TYPE,
                   "activation %" PRId64 " does not exist", kind);
        const kn_op *op = activation_facts[kind].op;
        activation *f = &self->activations[i];
        *f = (activation){kind, op ? op->defaults.activation.alpha : 1,
                          op ? op->defaults.activation.beta : (float)(kind == SCALED_TANH),
                          attrs->clip};
        if (activation_facts[kind].parameters > 0 && alphas < attrs->activation_alpha.count)
            f->alpha = attrs->activation_alpha.at[alphas++];
        if (activation_facts[kind].parameters > 1 && betas < attrs->activation_beta.count)
            f->beta = attrs->activation_beta.at[betas++];
        if (i % self->functions == 2) /* the cell state is not clipped */
            f->clip = 0;
    }
    return KILN_OK;
}

static kiln_status resolve(const kn_call *call, layer *self) {
    const kn_recurrent_attrs *attrs = &call->attrs->recurrent;
    const kn_type *x = &call->inputs[X].type, *r = &call->inputs[R].type;
    KN_REQUIRE(kn_dtype_is_float(x->dtype) && x->rank == 3 && r->rank == 3, KILN_ERROR_TYPE,
               "the input %s and the weights %s must be floating-point, with three dimensions",
               KN_INPUT_TEXT(call, X), KN_INPUT_TEXT(call, R));
    kn_op_code code = call->op->code;
    *self = (layer){
        .call = call,
        .steps = x->dims[attrs->layout != 0],
        .batch = x->dims[attrs->layout == 0],
        .features = x->dims[2],
        .hidden = attrs->hidden_size ? attrs->hidden_size : r->dims[2],
        .directions = attrs->direction == KN_BIDIRECTIONAL ? 2 : 1,
        .gates = code == KN_OP_LSTM  ? 4
                 : code == KN_OP_GRU ? 3
                                     : 1,
        .functions = code == KN_OP_LSTM  ? 3
                     : code == KN_OP_GRU ? 2
                                         : 1,
    };
    KN_REQUIRE(self->hidden > 0 && self->hidden <= KN_MAX_ELEMENTS, KILN_ERROR_TYPE,
               "`hidden_size` must be fixed and positive");
    return resolve_activations(self);
}

static kiln_status infer_recurrent(const kn_call *call) {
    layer self;
    KN_TRY(resolve(call, &self));
    kiln_dtype dtype = call->inputs[X].type.dtype;
    int64_t directions = self.directions, hidden = self.hidden, rows = self.gates * hidden;
    kn_type state = {dtype, 3, {directions, self.batch, hidden}};
    kn_type y = {dtype, 4, {self.steps, directions, self.batch, hidden}};
    if (call->attrs->recurrent.layout) {
        state = (kn_type){dtype, 3, {self.batch, directions, hidden}};
        y = (kn_type){dtype, 4, {self.batch, self.steps, directions, hidden}};
    }
    KN_TRY(kn_require_type(call, W, "W", (kn_type){dtype, 3, {directions, rows, self.features}}));
    KN_TRY(kn_require_type(call, R, "R", (kn_type){dtype, 3, {directions, rows, hidden}}));
    KN_TRY(kn_require_type(call, BIAS, "B", (kn_type){dtype, 2, {directions, 2 * rows}}));
    KN_TRY(kn_require_type(call, LENGTHS, "sequence_lens", (kn_type){KILN_INT32, 1, {self.batch}}));
    KN_TRY(kn_require_type(call, INITIAL_H, "initial_h", state));
    KN_TRY(kn_require_type(call, INITIAL_C, "initial_c", state));
    KN_TRY(kn_require_type(call, PEEPHOLES, "P", (kn_type){dtype, 2, {directions, 3 * hidden}}));
    for (int i = 0; i < call->op->output_count; i++)
        call->outputs[i].type = i == Y ? y : state;
    return KILN_OK;
}

/* One sequence in one direction. The arrays hold `hidden` values, or that many for each gate. */
typedef struct pass {
    const layer *layer;
    int64_t direction;
    const activation *f;
    double *h, *c, *reset_h, *from_input, *from_state;
    kn_operand narrowed; /* a state in the layer's element type, for kn_add_products */
} pass;

/* The bias plus the product with `vector`, for `count` gates from `gate` on. */
static void project(const pass *self, int weights, kn_matrix vector, int64_t gate, int64_t count,
                    double *sums) {
    const kn_call *call = self->layer->call;
    int64_t hidden = self->layer->hidden, rows = self->layer->gates * hidden;
    int64_t depth = call->inputs[weights].type.dims[2], first = gate * hidden;
    sums += first;
    if (kn_call_has(call, BIAS))
        kn_load_reals(&call->inputs[BIAS], (2 * self->direction + (weights == R)) * rows + first,
                      count * hidden, sums);
    else
        memset(sums, 0, (size_t)(count * hidden) * sizeof *sums);
    kn_matrix matrix = {&call->inputs[weights], (self->direction * rows + first) * depth, 1, depth};
    kn_add_products(sums, vector, matrix, depth, count * hidden);
}

static void project_state(const pass *self, const double *state, int64_t gate, int64_t count) {
    kn_store_reals(&self->narrowed, 0, self->layer->hidden, state);
    project(self, R, (kn_matrix){&self->narrowed, 0, 1}, gate, count, self->from_state);
}

static double gate_sum(const pass *self, int64_t gate, int64_t j) {
    int64_t at = gate * self->layer->hidden + j;
    return self->from_input[at] + self->from_state[at];
}

static void step_rnn(const pass *self) {
    project_state(self, self->h, 0, 1);
    for (int64_t j = 0; j < self->layer->hidden; j++)
        self->h[j] = activate(self->f, gate_sum(self, 0, j));
}

static void step_gru(const pass *self) {
    enum { UPDATE, RESET, CANDIDATE };
    int64_t hidden = self->layer->hidden;
    bool linear_first = self->layer->call->attrs->recurrent.linear_before_reset;
    project_state(self, self->h, 0, linear_first ? 3 : 2);
    for (int64_t j = 0; j < hidden; j++) {
        double reset = activate(self->f, gate_sum(self, RESET, j));
        if (linear_first)
            self->from_state[CANDIDATE * hidden + j] *= reset;
        self->reset_h[j] = reset * self->h[j];
    }
    if (!linear_first)
        project_state(self, self->reset_h, CANDIDATE, 1);
    for (int64_t j = 0; j < hidden; j++) {
        double update = activate(self->f, gate_sum(self, UPDATE, j));
        double candidate = activate(self->f + 1, gate_sum(self, CANDIDATE, j));
        self->h[j] = (1 - update) * candidate + update * self->h[j];
    }
}

static double lstm_gate(const pass *self, int64_t gate, int64_t j) {
    const kn_call *call = self->layer->call;
    double sum = gate_sum(self, gate, j);
    if (kn_call_has(call, PEEPHOLES))
        sum += self->c[j] * kn_operand_real(&call->inputs[PEEPHOLES],
                                            (3 * self->direction + gate) * self->layer->hidden + j);
    return activate(self->f, sum);
}

static void step_lstm(const pass *self) {
    enum { INPUT, OUTPUT, FORGET, CELL };
    bool coupled = self->layer->call->attrs->recurrent.input_forget;
    project_state(self, self->h, 0, 4);
    for (int64_t j = 0; j < self->layer->hidden; j++) {
        double input = lstm_gate(self, INPUT, j);
        double forget = coupled ? 1 - input : lstm_gate(self, FORGET, j);
        self->c[j] = forget * self->c[j] + input * activate(self->f + 1, gate_sum(self, CELL, j));
        self->h[j] = lstm_gate(self, OUTPUT, j) * activate(self->f + 2, self->c[j]);
    }
}

static kiln_status run_sequence(const pass *self, int64_t item) {
    const layer *l = self->layer;
    const kn_call *call = l->call;
    const kn_recurrent_attrs *attrs = &call->attrs->recurrent;
    int64_t length = kn_call_has(call, LENGTHS)
                         ? (int64_t)kn_operand_real(&call->inputs[LENGTHS], item)
                         : l->steps;
    KN_REQUIRE(length >= 0 && length <= l->steps, KILN_ERROR_ARGUMENT,
               "a sequence length of %" PRId64 " is outside 0 to %" PRId64, length, l->steps);
    int64_t state = l->hidden * (attrs->layout ? item * l->directions + self->direction
                                               : self->direction * l->batch + item);
    double *states[] = {self->h, self->c};
    for (int i = 0; i < 2; i++) {
        memset(states[i], 0, (size_t)l->hidden * sizeof *states[i]);
        if (kn_call_has(call, INITIAL_H + i) && length > 0)
            kn_load_reals(&call->inputs[INITIAL_H + i], state, l->hidden, states[i]);
    }
    bool backward = attrs->direction == KN_REVERSE || self->direction == 1;
    for (int64_t i = 0; i < length; i++) {
        int64_t t = backward ? length - 1 - i : i;
        int64_t x = attrs->layout ? item * l->steps + t : t * l->batch + item;
        int64_t y = attrs->layout ? x * l->directions + self->direction
                                  : (t * l->directions + self->direction) * l->batch + item;
        project(self, W, (kn_matrix){&call->inputs[X], x * l->features, 1}, 0, l->gates,
                self->from_input);
        (l->gates == 4 ? step_lstm : l->gates == 3 ? step_gru : step_rnn)(self);
        kn_store_reals(&call->outputs[Y], y * l->hidden, l->hidden, self->h);
    }
    kn_store_reals(&call->outputs[LAST_H], state, l->hidden, self->h);
    if (call->op->output_count > LAST_C)
        kn_store_reals(&call->outputs[LAST_C], state, l->hidden, self->c);
    return KILN_OK;
}

static kiln_status reference_recurrent(const kn_call *call) {
    layer self;
    KN_TRY(resolve(call, &self));
    int64_t hidden = self.hidden;
    double *memory = kn_alloc((size_t)((4 + 2 * self.gates) * hidden), sizeof *memory);
    if (!memory)
        return KILN_ERROR_MEMORY;
    pass work = {
        .layer = &self,
        .h = memory,
        .c = memory + hidden,
        .reset_h = memory + 2 * hidden,
        .narrowed = {{call->inputs[X].type.dtype}, memory + 3 * hidden},
        .from_input = memory + 4 * hidden,
        .from_state = memory + (4 + self.gates) * hidden,
    };
    if (self.steps > 0) /* the steps past a sequence's end stay zero */
        memset(call->outputs[Y].data, 0, kn_type_bytes(&call->outputs[Y].type));
    kiln_status status = KILN_OK;
    for (int64_t i = 0; status == KILN_OK && i < self.directions * self.batch; i++) {
        work.direction = i / self.batch;
        work.f = self.activations + work.direction * self.functions;
        status = run_sequence(&work, i % self.batch);
    }
    kn_free(memory);
    return status;
}

static double recurrent_flops(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type;
    size_t weights = kn_type_count(&call->inputs[W].type) + kn_type_count(&call->inputs[R].type);
    return 2 * (double)kn_type_span(x, 0, 2) * (double)weights;
}

// clang-format off
#define RECURRENT_ATTRS                                                                            \
    {KN_ATTR("activation_alpha", FLOATS, recurrent.activation_alpha)},                             \
    {KN_ATTR("activation_beta", FLOATS, recurrent.activation_beta)},                               \
    {KN_ATTR("activations", CHOICES, recurrent.activations), .choices = activation_names},         \
    {KN_ATTR("clip", FLOAT, recurrent.clip)},                                                      \
    {KN_ATTR("direction", CHOICE, recurrent.direction),                                            \
     KN_NAMES("forward", "reverse", "bidirectional")},                                             \
    {KN_ATTR("hidden_size", INT, recurrent.hidden_size)},                                          \
    {KN_ATTR("layout", INT, recurrent.layout)}
// clang-format on

#define RECURRENT(onnx_name, inputs, outputs)                                                      \
    .code = KN_OP_##onnx_name, .name = #onnx_name, .min_inputs = 3, .max_inputs = (inputs),        \
    .output_count = (outputs), .infer = infer_recurrent, .reference = reference_recurrent,         \
    .flops = recurrent_flops

const kn_op kn_op_rnn = {RECURRENT(RNN, 6, 2), .attrs = KN_ATTRS(RECURRENT_ATTRS)};

const kn_op kn_op_gru = {
    RECURRENT(GRU, 6, 2),
    .attrs = KN_ATTRS(RECURRENT_ATTRS,
                      {KN_ATTR("linear_before_reset", INT, recurrent.linear_before_reset)}),
};

const kn_op kn_op_lstm = {
    RECURRENT(LSTM, 8, 3),
    .attrs = KN_ATTRS(RECURRENT_ATTRS, {KN_ATTR("input_forget", INT, recurrent.input_forget)}),
};
