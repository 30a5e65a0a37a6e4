/* Einsum. Operands are multiplied from left to right, and a label is summed away as soon as neither
 * a later operand nor the result has it. */
#include <string.h>

#include "passes/composites.h"

/* A label is a number: first the axes that an ellipsis covers, aligned at their ends, then the
 * letters in the order of ASCII. A set has a bit for each. */
enum { FIRST_LETTER = KN_MAX_RANK, LABELS = FIRST_LETTER + 52, MOST_OPERANDS = 32 };
typedef uint64_t label_set;

typedef struct term {
    kn_value *value;
    kn_ints labels;
} term;

static label_set labels_of(const term *self) {
    label_set set = 0;
    for (int i = 0; i < self->labels.count; i++)
        set |= (label_set)1 << self->labels.at[i];
    return set;
}

static int count_of(label_set set) {
    return __builtin_popcountll(set);
}

/* The first axis with the label, or -1. */
static int axis_of(const term *self, int64_t label) {
    for (int i = 0; i < self->labels.count; i++)
        if (self->labels.at[i] == label)
            return i;
    return -1;
}

/* Appends the labels of `self` that are in `set`, in their order there. */
static void append(kn_ints *list, const term *self, label_set set) {
    for (int i = 0; i < self->labels.count; i++)
        if (set >> self->labels.at[i] & 1)
            list->at[list->count++] = self->labels.at[i];
}

static bool check_rank(kn_builder *b, int rank) {
    return KN_BUILD_CHECK(b, rank <= KN_MAX_RANK, "the equation needs more than %d dimensions",
                          KN_MAX_RANK);
}

/* Reads up to a comma or an arrow. An ellipsis covers what the letters leave of `rank` axes or, in
 * the result, `rank` axes by itself. */
static const char *parse_term(kn_builder *b, const char *text, int rank, term *self) {
    size_t length = strcspn(text, ",-");
    int letters = 0, ellipses = 0;
    for (size_t i = 0; i < length; i++)
        letters += text[i] != ' ' && text[i] != '.';
    int spread = self->value ? KN_MAX(rank - letters, 0) : rank;
    for (size_t i = 0; i < length && b->status == KILN_OK; i++) {
        char c = text[i];
        bool upper = c >= 'A' && c <= 'Z', lower = c >= 'a' && c <= 'z';
        if (strncmp(text + i, "...", 3) == 0 && !ellipses++) {
            for (int k = 0; k < spread && check_rank(b, self->labels.count + 1); k++)
                self->labels.at[self->labels.count++] = FIRST_LETTER - spread + k;
            i += 2;
        } else if (c != ' ' &&
                   KN_BUILD_CHECK(b, upper || lower, "the equation has a stray '%c'", c) &&
                   check_rank(b, self->labels.count + 1)) {
            self->labels.at[self->labels.count++] = FIRST_LETTER + (upper ? c - 'A' : 26 + c - 'a');
        }
    }
    return text + length;
}

static void parse(kn_builder *b, const char *equation, term *terms, int count, term *result) {
    const char *text = equation;
    label_set seen = 0, repeated = 0;
    for (int i = 0; i < count; i++) {
        text = parse_term(b, text, terms[i].value->type.rank, &terms[i]);
        if (!KN_BUILD_CHECK(b,
                            (*text == ',') == (i + 1 < count) &&
                                terms[i].labels.count == terms[i].value->type.rank,
                            "the equation '%s' does not fit the number of inputs, or the "
                            "dimensions of input %d",
                            equation, i))
            return;
        text += *text == ',';
        for (int k = 0; k < terms[i].labels.count; k++) {
            repeated |= seen & (label_set)1 << terms[i].labels.at[k];
            seen |= (label_set)1 << terms[i].labels.at[k];
        }
    }
    label_set spread = seen & kn_axes_between(0, FIRST_LETTER),
              implied = spread | (seen & ~repeated);
    if (strncmp(text, "->", 2) == 0)
        text = parse_term(b, text + 2, count_of(spread), result);
    else if (check_rank(b, count_of(implied)))
        for (int label = 0; label < LABELS; label++)
            if (implied >> label & 1)
                result->labels.at[result->labels.count++] = label;
    label_set wanted = labels_of(result);
    (void)KN_BUILD_CHECK(
        b, !*text && !(wanted & ~seen) && count_of(wanted) == result->labels.count,
        "the result in the equation '%s' must list labels of the inputs, each once", equation);
}

/* `order` lists each of the term's labels, and may list others, which are passed over. */
static void arrange(kn_builder *b, term *self, const kn_ints *order) {
    kn_ints perm = {0}, labels = {0};
    for (int i = 0; i < order->count; i++) {
        int axis = axis_of(self, order->at[i]);
        if (axis >= 0) {
            perm.at[perm.count++] = axis;
            labels.at[labels.count++] = order->at[i];
        }
    }
    *self = (term){kn_build_permuted(b, self->value, &perm), labels};
}

static void swap_axes(kn_builder *b, term *self, int axis, int other) {
    int64_t label = self->labels.at[axis];
    self->labels.at[axis] = self->labels.at[other];
    self->labels.at[other] = label;
    self->value = kn_build_swapped(b, self->value, axis, other);
}

/* The diagonal of two axes of size n is every (n + 1)th element of the two merged. */
static void take_diagonals(kn_builder *b, term *self) {
    for (int axis = 1; axis < self->labels.count; axis++) {
        int first = axis_of(self, self->labels.at[axis]), last = self->labels.count - 1;
        if (first == axis)
            continue;
        swap_axes(b, self, axis, last);
        swap_axes(b, self, first, last - 1);
        kn_value *x = self->value, *size = kn_build_live_dims(b, x, last, last + 1);
        kn_value *square = KN_APPLY(b, mul, size, size); /* so axes of unequal sizes are refused */
        x = KN_BUILD_RESHAPED(b, x, kn_build_live_dims(b, x, 0, last - 1), square);
        kn_value *step = kn_build_with(b, &kn_op_add, size, 1);
        self->value =
            KN_APPLY(b, slice, x, KN_BUILD_INTS(b, 0), square, KN_BUILD_INTS(b, last - 1), step);
        self->labels.count--;
        axis = 0;
    }
}

static void sum_all_but(kn_builder *b, term *self, label_set kept) {
    unsigned axes = 0;
    kn_ints labels = {0};
    for (int i = 0; i < self->labels.count; i++)
        axes |= (unsigned)(~kept >> self->labels.at[i] & 1) << i;
    append(&labels, self, kept);
    *self = (term){kn_build_reduced(b, &kn_op_reduce_sum, self->value, axes, false), labels};
}

/* With an axis of size 1 for each label of `order` that the term lacks. */
static kn_value *aligned(kn_builder *b, term self, const kn_ints *order) {
    unsigned missing = 0;
    for (int i = 0; i < order->count; i++)
        missing |= (unsigned)(axis_of(&self, order->at[i]) < 0) << i;
    arrange(b, &self, order);
    return kn_build_unsqueezed(b, self.value, missing);
}

/* Keeps `batch` axes, merges the next `rows` into one, and the rest into another. */
static kn_value *as_matrices(kn_builder *b, kn_value *x, int batch, int rows) {
    if (rows == 1 && x->type.rank == batch + 2)
        return x;
    kn_value *height = kn_build_live_span(b, x, batch, batch + rows);
    kn_value *width = kn_build_live_span(b, x, batch + rows, x->type.rank);
    return KN_BUILD_RESHAPED(b, x, kn_build_live_dims(b, x, 0, batch), height, width);
}

/* The summed labels along which one term broadcasts: each term can sum those by itself. */
static label_set broadcast_labels(const term *left, const term *right, label_set summed) {
    label_set found = 0;
    for (int i = 0; i < left->labels.count; i++) {
        int64_t label = left->labels.at[i];
        if (summed >> label & 1 && (left->value->type.dims[i] == 1) !=
                                       (right->value->type.dims[axis_of(right, label)] == 1))
            found |= (label_set)1 << label;
    }
    return found;
}

static term multiply(kn_builder *b, term left, term right, label_set later) {
    label_set shared = labels_of(&left) & labels_of(&right);
    shared &= ~broadcast_labels(&left, &right, shared & ~later);
    sum_all_but(b, &left, later | shared);
    sum_all_but(b, &right, later | shared);
    label_set batch = shared & later, summed = shared & ~later;
    if (!check_rank(b, count_of((labels_of(&left) | labels_of(&right)) & later)))
        return left;
    term product = {0};
    kn_ints left_order = {0}, right_order;
    append(&left_order, &left, batch);
    right_order = left_order;
    append(&left_order, &left, ~shared);
    product.labels = left_order;
    append(&product.labels, &right, ~shared);
    if (!summed) {
        kn_value *first = aligned(b, left, &product.labels);
        product.value = KN_APPLY(b, mul, first, aligned(b, right, &product.labels));
        return product;
    }
    int leading = count_of(batch), depth = count_of(summed), rows = left_order.count - leading;
    append(&left_order, &left, summed);
    append(&right_order, &left, summed);
    append(&right_order, &right, ~shared);
    arrange(b, &left, &left_order);
    arrange(b, &right, &right_order);
    kn_value *first = as_matrices(b, left.value, leading, rows);
    product.value = KN_APPLY(b, matmul, first, as_matrices(b, right.value, leading, depth));
    if (rows != 1 || product.labels.count != leading + 2) {
        kn_value *outer = kn_build_live_dims(b, product.value, 0, leading);
        kn_value *middle = kn_build_live_dims(b, left.value, leading, leading + rows);
        kn_value *inner = kn_build_live_dims(b, right.value, leading + depth, right.labels.count);
        product.value = KN_BUILD_RESHAPED(b, product.value, outer, middle, inner);
    }
    return product;
}

kn_value *kn_build_einsum(kn_builder *b, const char *equation, kn_value *const *inputs, int count) {
    term terms[MOST_OPERANDS] = {0}, result = {0};
    if (!KN_BUILD_CHECK(b, count >= 1 && count <= MOST_OPERANDS, "it takes 1 to %d inputs",
                        MOST_OPERANDS))
        return kn_build_scalar(b, KILN_FLOAT32, 0);
    for (int i = 0; i < count; i++)
        terms[i].value = inputs[i];
    parse(b, equation, terms, count, &result);
    for (int i = 0; i < count; i++)
        take_diagonals(b, &terms[i]);
    term total = terms[0];
    for (int i = 1; i < count && b->status == KILN_OK; i++) {
        label_set later = labels_of(&result);
        for (int j = i + 1; j < count; j++)
            later |= labels_of(&terms[j]);
        total = multiply(b, total, terms[i], later);
    }
    sum_all_but(b, &total, labels_of(&result));
    arrange(b, &total, &result.labels);
    return total.value;
}
