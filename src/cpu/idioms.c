/* Each matcher walks back from a node, and collects the nodes that it passes. */
#include "cpu/idioms.h"

#include <math.h>

#include "ops/reduce.h"

typedef struct match {
    kn_lowering *lowering;
    kn_idiom idiom;
} match;

static size_t reads_of(const match *self, const kn_value *value) {
    return self->lowering->uses[value->id].count;
}

static bool add_node(match *self, const kn_node *node) {
    if (self->idiom.count == KN_MAX_IDIOM_NODES || self->lowering->idioms[node->id])
        return false;
    self->idiom.nodes[self->idiom.count++] = node;
    return true;
}

/* Collects the producer of `value`, if it is such an operator and the value has so many reads. */
static const kn_node *take_shared(match *self, const kn_value *value, kn_op_code code,
                                  size_t reads) {
    const kn_node *node = value->producer;
    bool fits = node && node->op->code == code &&
                (node == self->idiom.last || reads_of(self, value) == reads);
    return fits && add_node(self, node) ? node : NULL;
}

static const kn_node *take(match *self, const kn_value *value, kn_op_code code) {
    return take_shared(self, value, code, 1);
}

static bool is_scalar(const kn_value *value) {
    return value->constant && kn_type_count(&value->type) == 1;
}

/* Exporters round constants such as the root of 2 in different ways. */
static bool is_near(double actual, double wanted) {
    return fabs(actual - wanted) <= 1e-6 * fabs(wanted);
}

static bool is_number(const kn_value *value, double wanted) {
    return value && is_scalar(value) && is_near(kn_float_at(value, 0), wanted);
}

/* If `value` is another plus a scalar, collects the sum and gives the other. */
static const kn_value *take_offset(match *self, const kn_value *value, float *offset) {
    const kn_node *sum = take(self, value, KN_OP_ADD);
    for (int side = 0; sum && side < 2; side++) {
        if (is_scalar(sum->inputs[side])) {
            *offset = kn_float_at(sum->inputs[side], 0);
            return sum->inputs[!side];
        }
    }
    return NULL;
}

/* A constant times some values, however the multiplications are nested. */
typedef struct product {
    double coefficient;
    const kn_value *factors[4];
    int count;
} product;

/* NOLINTNEXTLINE(misc-no-recursion): each level collects a node, and there is room for few */
static void add_factors(match *self, const kn_value *value, product *terms) {
    const kn_node *node = value->producer;
    const kn_value *second = node ? kn_node_input(node, 1) : NULL;
    int copies = is_number(second, 2) ? 2 : is_number(second, 3) ? 3 : 1;
    if (is_scalar(value)) {
        terms->coefficient *= kn_float_at(value, 0);
    } else if (second && take(self, value, KN_OP_MUL)) {
        add_factors(self, node->inputs[0], terms);
        add_factors(self, second, terms);
    } else if (second && is_scalar(second) && take(self, value, KN_OP_DIV)) {
        terms->coefficient /= kn_float_at(second, 0);
        add_factors(self, node->inputs[0], terms);
    } else {
        bool is_power = second && copies > 1 && kn_float_at(second, 0) == (float)copies &&
                        take(self, value, KN_OP_POW);
        for (int i = 0; i < (is_power ? copies : 1); i++, terms->count++)
            if (terms->count < (int)KN_COUNT_OF(terms->factors))
                terms->factors[terms->count] = is_power ? node->inputs[0] : value;
    }
}

static product take_product(match *self, const kn_value *value) {
    product terms = {1};
    add_factors(self, value, &terms);
    return terms;
}

/* Whether `value` is `coefficient` times the idiom's input to that power. */
static bool take_monomial(match *self, const kn_value *value, double coefficient, int power) {
    product terms = take_product(self, value);
    bool fits = terms.count == power && is_near(terms.coefficient, coefficient);
    for (int i = 0; fits && i < power; i++)
        fits = terms.factors[i] == self->idiom.input;
    return fits;
}

/* sqrt(2 / pi) * (x + 0.044715 * x^3) */
static bool take_gelu_cubic(match *self, const kn_value *value) {
    product terms = take_product(self, value);
    if (terms.count != 1 || !is_near(terms.coefficient, 0.7978845608))
        return false;
    const kn_node *sum = take(self, terms.factors[0], KN_OP_ADD);
    int side = sum && sum->inputs[1] == self->idiom.input;
    return sum && sum->inputs[side] == self->idiom.input &&
           take_monomial(self, sum->inputs[!side], 0.044715, 3);
}

/* The curve that `coefficient * input * gate` is, if any. */
static kn_activation_kind take_gate(match *self, const kn_value *gate, double coefficient) {
    const kn_value *x = self->idiom.input, *inner;
    const kn_node *node;
    float offset = 0;
    bool is_bare = self->idiom.count == 1 && coefficient == 1;
    if (is_bare && (node = take(self, gate, KN_OP_SIGMOID)))
        return node->inputs[0] == x ? KN_ACTIVATION_SILU : KN_ACTIVATION_NONE;
    if (!self->lowering->cpu->may_reorder)
        return KN_ACTIVATION_NONE;
    if (is_bare && (node = take(self, gate, KN_OP_HARD_SIGMOID))) {
        bool fits = node->inputs[0] == x && is_near(node->attrs.activation.alpha, 1.0 / 6) &&
                    node->attrs.activation.beta == 0.5f;
        return fits ? KN_ACTIVATION_HARD_SWISH : KN_ACTIVATION_NONE;
    }
    if ((node = take(self, gate, KN_OP_CLIP))) {
        bool fits = is_near(coefficient, 1.0 / 6) && is_number(kn_node_input(node, 1), 0) &&
                    is_number(kn_node_input(node, 2), 6) &&
                    take_offset(self, node->inputs[0], &offset) == x && offset == 3;
        return fits ? KN_ACTIVATION_HARD_SWISH : KN_ACTIVATION_NONE;
    }
    if (coefficient != 0.5 || !(inner = take_offset(self, gate, &offset)) || offset != 1)
        return KN_ACTIVATION_NONE;
    if ((node = take(self, inner, KN_OP_ERF)))
        return take_monomial(self, node->inputs[0], 0.7071067812, 1) ? KN_ACTIVATION_GELU
                                                                     : KN_ACTIVATION_NONE;
    node = take(self, inner, KN_OP_TANH);
    return node && take_gelu_cubic(self, node->inputs[0]) ? KN_ACTIVATION_GELU_TANH
                                                          : KN_ACTIVATION_NONE;
}

static bool match_curve(match *self) {
    const kn_value *result = self->idiom.last->outputs[0];
    product terms = take_product(self, result);
    const int count = self->idiom.count;
    for (int side = 0; terms.count == 2 && side < 2; side++) {
        self->idiom.count = count;
        self->idiom.input = terms.factors[side];
        self->idiom.curve = take_gate(self, terms.factors[!side], terms.coefficient);
        if (self->idiom.curve != KN_ACTIVATION_NONE)
            return kn_type_equal(&self->idiom.input->type, &result->type);
    }
    return false;
}

bool kn_fits_lines(const kn_value *parameter, const kn_type *type, unsigned axes) {
    const kn_type *own = &parameter->type;
    if (!parameter->constant || own->rank > type->rank)
        return false;
    for (int axis = 0; kn_type_count(own) != 1 && axis < type->rank; axis++) {
        int own_axis = axis - (type->rank - own->rank);
        if ((own_axis < 0 ? 1 : own->dims[own_axis]) != (axes >> axis & 1 ? type->dims[axis] : 1))
            return false;
    }
    return true;
}

/* Collects a mean that keeps its axes, and gives what it is the mean of. */
static const kn_value *take_mean(match *self, const kn_value *value, unsigned *axes) {
    const kn_node *mean = take(self, value, KN_OP_REDUCE_MEAN);
    if (!mean || !mean->attrs.reduce.keep_dims || !kn_node_has_constant_parameters(mean))
        return NULL;
    kn_operand operands[2] = {{mean->inputs[0]->type}};
    if (mean->input_count > 1)
        operands[1] = (kn_operand){mean->inputs[1]->type, mean->inputs[1]->constant->data};
    kn_call call = {mean->op, &mean->attrs, operands, .input_count = mean->input_count};
    return kn_reduced_axes(&call, axes) == KILN_OK ? mean->inputs[0] : NULL;
}

/* Goes forward over a multiplication or addition by a constant, and gives that. */
static const kn_value *take_parameter(match *self, kn_op_code code) {
    const kn_value *own = self->idiom.last->outputs[0];
    const kn_node *next = kn_sole_reader(own, self->lowering->uses);
    if (!next || next->op->code != code)
        return NULL;
    const kn_value *other = next->inputs[next->inputs[0] == own];
    if (!kn_fits_lines(other, &own->type, self->idiom.norm.axes) || !add_node(self, next))
        return NULL;
    self->idiom.last = next;
    return other;
}

/* d / sqrt(mean(d * d) + epsilon), where d is x - mean(x). */
static bool match_layer_norm(match *self) {
    const kn_node *ratio = take(self, self->idiom.last->outputs[0], KN_OP_DIV);
    const kn_node *root = ratio ? take(self, ratio->inputs[1], KN_OP_SQRT) : NULL;
    kn_layer_norm *norm = &self->idiom.norm;
    const kn_value *variance = root ? take_offset(self, root->inputs[0], &norm->epsilon) : NULL;
    const kn_value *squares = variance ? take_mean(self, variance, &norm->axes) : NULL;
    if (!squares || !squares->producer)
        return false;
    const kn_value *distance = self->idiom.input = ratio->inputs[0];
    const int before = self->idiom.count;
    if (!take_monomial(self, squares, 1, 2) || self->idiom.count != before + 1)
        return false;
    size_t reads = squares->producer->op->code == KN_OP_MUL ? 3 : 2;
    const kn_node *difference = take_shared(self, distance, KN_OP_SUB, reads);
    unsigned axes = 0;
    if (!difference || take_mean(self, difference->inputs[1], &axes) != difference->inputs[0] ||
        axes != norm->axes || !kn_type_equal(&distance->type, &ratio->outputs[0]->type) ||
        !kn_type_equal(&distance->type, &squares->type))
        return false;
    self->idiom.kind = KN_IDIOM_LAYER_NORM;
    self->idiom.input = difference->inputs[0];
    norm->scale = take_parameter(self, KN_OP_MUL);
    norm->shift = take_parameter(self, KN_OP_ADD);
    return true;
}

/* Whether two shapes differ only in how they count the same matrices. */
static bool same_matrices(const kn_type *a, const kn_type *b) {
    return a->rank >= 2 && b->rank >= 2 && a->dtype == b->dtype &&
           a->dims[a->rank - 1] == b->dims[b->rank - 1] &&
           a->dims[a->rank - 2] == b->dims[b->rank - 2] && kn_type_count(a) == kn_type_count(b);
}

static const kn_value *skip_views(match *self, const kn_value *value) {
    for (const kn_node *node; (node = value->producer); value = node->inputs[0])
        if (!(node->op->is_view || node->op->code == KN_OP_CAST) ||
            !same_matrices(&node->inputs[0]->type, &value->type) ||
            !take(self, value, node->op->code))
            break;
    return value;
}

static const kn_value *skip_scaling(match *self, const kn_value *value) {
    for (const kn_node *node; (node = value->producer);) {
        bool divides = node->op->code == KN_OP_DIV;
        if (!divides && node->op->code != KN_OP_MUL)
            break;
        int side = divides || is_scalar(node->inputs[1]);
        if (!is_scalar(node->inputs[side]) ||
            !kn_type_equal(&node->inputs[!side]->type, &value->type))
            break;
        float number = kn_float_at(node->inputs[side], 0), *scale = &self->idiom.attention.scale;
        float scaled = divides ? *scale / number : *scale * number;
        if (!isnormal(scaled) || !take(self, value, node->op->code))
            break;
        *scale = scaled;
        value = node->inputs[!side];
    }
    return value;
}

static bool multiplies_matrices(const kn_node *node) {
    return node && node->inputs[0]->type.rank >= 2 && node->inputs[1]->type.rank >= 2 &&
           !node->inputs[1]->constant && kn_type_count(&node->inputs[0]->type) > 0 &&
           node->inputs[1]->type.dtype == KILN_FLOAT32;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each mask */
static bool take_scores(match *self, const kn_value *value) {
    kn_attention *attention = &self->idiom.attention;
    value = skip_views(self, value);
    const kn_node *sum =
        attention->mask_count < KN_SOFTMAX_MASKS ? take(self, value, KN_OP_ADD) : NULL;
    for (int side = 0; sum && side < 2; side++) {
        const kn_type *mask = &sum->inputs[!side]->type, *type = &value->type;
        if (!kn_type_equal(&sum->inputs[side]->type, type) || mask->rank == 0 ||
            mask->dims[mask->rank - 1] != type->dims[type->rank - 1])
            continue;
        const kn_idiom before = self->idiom;
        attention->masks[attention->mask_count] = sum->inputs[!side];
        attention->masked[attention->mask_count++] = type;
        if (take_scores(self, sum->inputs[side]))
            return true;
        self->idiom = before;
    }
    if (sum)
        return false;
    attention->scores = take(self, skip_views(self, skip_scaling(self, value)), KN_OP_MATMUL);
    if (!multiplies_matrices(attention->scores))
        return false;
    attention->queries = skip_scaling(self, attention->scores->inputs[0]);
    attention->keys = skip_scaling(self, attention->scores->inputs[1]);
    return true;
}

static bool match_attention(match *self) {
    const kn_value *result = self->idiom.last->outputs[0];
    const kn_node *last = take(self, result, KN_OP_MATMUL);
    if (!multiplies_matrices(last))
        return false;
    const kn_value *weights = last->inputs[0];
    if (kn_type_span(&weights->type, 0, weights->type.rank - 1) !=
        kn_type_span(&result->type, 0, result->type.rank - 1))
        return false;
    self->idiom.kind = KN_IDIOM_ATTENTION;
    self->idiom.attention = (kn_attention){.values = last->inputs[1], .scale = 1};
    weights = skip_views(self, weights);
    /* PyTorch's guard for rows that are wholly masked. */
    const kn_node *guard = take(self, weights, KN_OP_WHERE);
    if (guard) {
        const kn_node *test = take(self, guard->inputs[0], KN_OP_IS_NAN);
        if (!test || test->inputs[0] != guard->inputs[2] || !is_number(guard->inputs[1], 0) ||
            !kn_type_equal(&guard->inputs[2]->type, &weights->type))
            return false;
        self->idiom.attention.clears_nans = true;
        weights = guard->inputs[2];
    }
    const kn_node *softmax = take_shared(self, weights, KN_OP_SOFTMAX, guard ? 2 : 1);
    return softmax &&
           (softmax->attrs.axis == -1 || softmax->attrs.axis == weights->type.rank - 1) &&
           take_scores(self, softmax->inputs[0]);
}

/* Backwards, so that the longest spelling is met first. */
kiln_status kn_find_idioms(kn_lowering *lowering) {
    bool (*const matchers[])(match *) = {match_curve, match_layer_norm, match_attention};
    const size_t usable = lowering->cpu->may_reorder ? KN_COUNT_OF(matchers) : 1;
    const kn_graph *graph = lowering->program->graph;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const kn_node *node = graph->nodes.items[i];
        kn_op_code code = node->op->code;
        if ((code != KN_OP_MUL && code != KN_OP_DIV && code != KN_OP_MATMUL) ||
            node->outputs[0]->type.dtype != KILN_FLOAT32 ||
            kn_type_count(&node->outputs[0]->type) == 0 || !kn_node_is_live(node, lowering->uses))
            continue;
        for (size_t j = 0; j < usable && !lowering->idioms[i]; j++) {
            match found = {lowering, {.last = node}};
            if (!matchers[j](&found))
                continue;
            const kn_idiom *idiom =
                kn_arena_copy(&lowering->scratch, &found.idiom, sizeof found.idiom);
            if (!idiom)
                return KILN_ERROR_MEMORY;
            for (int k = 0; k < idiom->count; k++)
                lowering->idioms[idiom->nodes[k]->id] = idiom;
        }
    }
    return KILN_OK;
}

void kn_claim_idiom(kn_lowering *lowering, const kn_idiom *idiom) {
    for (int i = 0; i < idiom->count; i++)
        kn_claim(lowering, idiom->nodes[i]);
}

const kn_idiom *kn_curve_after(const kn_lowering *lowering, const kn_value *value) {
    const kn_uses *uses = &lowering->uses[value->id];
    const kn_idiom *idiom = uses->last ? lowering->idioms[uses->last->id] : NULL;
    if (!idiom || idiom->kind != KN_IDIOM_CURVE || idiom->input != value)
        return NULL;
    size_t reads = 0;
    for (int i = 0; i < idiom->count; i++)
        for (int j = 0; j < idiom->nodes[i]->input_count; j++)
            reads += idiom->nodes[i]->inputs[j] == value;
    return reads == uses->count ? idiom : NULL;
}
