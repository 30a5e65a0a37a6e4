/* Paddle's `rnn`: a stack of LSTM, GRU or plain layers in one operator, with time first. */
#include <string.h>

#include "formats/paddle/step.h"

typedef struct cell {
    const char *mode;
    const kn_op *op;
    int gates, states;
    int64_t order[4]; /* for each of ONNX's gates, its place among Paddle's */
    bool is_relu;
} cell;

static const cell cells[] = {
    {"LSTM", &kn_op_lstm, 4, 2, {0, 3, 1, 2}},
    {"GRU", &kn_op_gru, 3, 1, {1, 0, 2}},
    {"RNN_TANH", &kn_op_rnn, 1, 1},
    {"RNN_RELU", &kn_op_rnn, 1, 1, .is_relu = true},
};

typedef struct stack {
    kn_builder *b;
    const cell *cell;
    kn_paddle_list weights;
    int directions;
} stack;

/* Every other tensor from `first` on, one for each direction, in ONNX's order of gates. */
static kn_value *stacked(const stack *self, int first) {
    kn_builder *b = self->b;
    kn_value *parts[2];
    for (int i = 0; i < self->directions; i++) {
        kn_value *given = self->weights.items[first + 2 * i];
        kn_value *gates = KN_APPLY(b, reshape, given, KN_BUILD_INTS(b, self->cell->gates, -1));
        gates = KN_APPLY(b, gather, gates, kn_build_ints(b, self->cell->order, self->cell->gates));
        parts[i] = KN_BUILD_RESHAPED(b, gates, KN_BUILD_INTS(b, 1),
                                     kn_build_dims(b, given, 0, given->type.rank));
    }
    return kn_build_joined(b, 0, parts, self->directions);
}

static kn_attrs attrs_of(const stack *self, int64_t hidden_size) {
    kn_attrs attrs = self->cell->op->defaults;
    attrs.recurrent.direction = self->directions == 2 ? KN_BIDIRECTIONAL : KN_FORWARD;
    attrs.recurrent.hidden_size = hidden_size;
    attrs.recurrent.linear_before_reset = self->cell->op == &kn_op_gru;
    if (self->cell->is_relu) {
        const char *const *names = kn_op_find_attr(&kn_op_rnn, "activations")->choices;
        int64_t relu = 0;
        while (strcmp(names[relu], "Relu") != 0)
            relu++;
        attrs.recurrent.activations = (kn_ints){self->directions, {relu, relu}};
    }
    return attrs;
}

/* The list of weights has two matrices for each layer and direction, and then as many biases. */
kn_value *kn_paddle_rnn(kn_paddle_step *s) {
    kn_builder *b = s->b;
    stack self = {b, NULL, kn_paddle_tensors(s, 2), kn_paddle_int(s, "is_bidirec", 0) ? 2 : 1};
    for (size_t i = 0; i < KN_COUNT_OF(cells); i++)
        if (kn_paddle_says(s, "mode", cells[i].mode))
            self.cell = &cells[i];
    kn_value *x = kn_paddle_tensor(s, 0), *lengths = kn_paddle_optional(s, 3);
    kn_paddle_list initial = kn_paddle_tensors(s, 1);
    int layers = self.weights.count / 4 / self.directions;
    if (!KN_PADDLE_CHECK(s, self.cell, "its mode is not supported") ||
        !KN_PADDLE_CHECK(s,
                         layers > 0 && layers == kn_paddle_int(s, "num_layers", 1) &&
                             initial.count == self.cell->states,
                         "its weights or states do not fit its layers"))
        return x;
    kn_attrs attrs = attrs_of(&self, kn_paddle_int(s, "hidden_size", 0));
    lengths = lengths ? kn_build_cast(b, lengths, KILN_INT32) : NULL;

    kn_value *last[2] = {0};
    for (int layer = 0; layer < layers; layer++) {
        int row = layer * self.directions, first = 2 * row, biases = self.weights.count / 2 + first;
        kn_value *inputs[7] = {x};
        inputs[1] = stacked(&self, first);
        inputs[2] = stacked(&self, first + 1);
        kn_value *input_bias = stacked(&self, biases);
        inputs[3] = KN_BUILD_JOINED(b, 1, input_bias, stacked(&self, biases + 1));
        inputs[4] = lengths;
        for (int i = 0; i < initial.count; i++)
            inputs[5 + i] = kn_build_sliced(b, initial.items[i], 0, row, row + self.directions, 1);
        kn_value *y = kn_build(b, self.cell->op, &attrs, inputs, 5 + initial.count);
        for (int i = 0; i < initial.count; i++) {
            kn_value *state = kn_build_result(b, y, 1 + i);
            last[i] = layer ? KN_BUILD_JOINED(b, 0, last[i], state) : state;
        }
        y = kn_build_swapped(b, y, 1, 2); /* to time, batch, direction, feature */
        x = KN_APPLY(b, reshape, y, KN_BUILD_INTS(b, 0, 0, -1));
    }
    for (int i = 0; i < initial.count; i++)
        kn_paddle_set_result(s, 2, i, last[i]);
    return x;
}
