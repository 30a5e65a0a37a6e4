/* Seeded graphs with shared values, branches and changes of layout. They test what no single layer
 * can: fusion's conditions, the reuse of memory, and the passes. */
#include <inttypes.h>
#include <stdlib.h>

#include "graph/rewrite.h"
#include "kernel_sets.h"
#include "passes/passes.h"
#include "support.h"

enum { MOST_VALUES = 16 };

typedef struct growth {
    sketch s;
    kn_value *values[MOST_VALUES];
    int count;
} growth;

/* Usually the latest, so that chains form. */
static kn_value *pick_value(growth *g) {
    return g->values[pick(&g->s, 0, 2) ? g->count - 1 : pick(&g->s, 0, g->count - 1)];
}

/* An earlier value with the same type as `x`, apart from its channels if `any_channels`. */
static kn_value *pick_partner(growth *g, kn_value *x, bool any_channels) {
    for (int tries = 0; tries < 8; tries++) {
        kn_value *other = g->values[pick(&g->s, 0, g->count - 1)];
        kn_type type = other->type;
        type.dims[1] = any_channels ? x->type.dims[1] : type.dims[1];
        if (kn_type_equal(&type, &x->type) && other->type.dims[1] <= 32)
            return other;
    }
    return x;
}

static kn_value *add_same_size_conv(growth *g, kn_value *x) {
    sketch *s = &g->s;
    int64_t channels = x->type.dims[1], kernel = PICK(s, 1, 1, 3);
    kn_window_attrs window = {.auto_pad = KN_PAD_SAME_UPPER, .group = PICK(s, 1, 1, channels)};
    int64_t outputs = window.group > 1 ? channels : PICK(s, channels, 1, 6, 16);
    kn_value *y = add_conv(s, x, outputs, kernel, kernel, window);
    return pick(s, 0, 2) ? y : add_batch_norm(s, y);
}

/* Flatten and back, first by a computed shape and then by a fixed one. */
static kn_value *add_round_trip(sketch *s, kn_value *x) {
    kn_value *shape = APPLY(s, shape, NULL, x);
    kn_value *flat = APPLY(s, identity, NULL, APPLY(s, flatten, NULL, x));
    kiln_tensor *dims;
    assert_ok(kn_tensor_from(&shape->type, x->type.dims, &dims));
    return APPLY(s, reshape, NULL, APPLY(s, reshape, NULL, flat, shape), add_tensor(s, dims));
}

static kn_value *add_channels_last_layer(sketch *s, kn_value *x) {
    int64_t channels = x->type.dims[1];
    kn_value *y = add_transpose(s, x, (kn_ints){4, {0, 2, 3, 1}});
    if (pick(s, 0, 1))
        y = add_spelled_norm(s, y, 3);
    y = APPLY(s, matmul, NULL, y, add_weights(s, FLOATS(channels, channels), channels));
    y = APPLY(s, add, NULL, add_noise(s, FLOATS(channels), 0.5f, 0), y);
    return add_transpose(s, y, (kn_ints){4, {0, 3, 1, 2}});
}

/* The two parts of an axis, the other way round. */
static kn_value *add_roll(sketch *s, kn_value *x) {
    int64_t axis = pick(s, 1, 3), cut = x->type.dims[axis] / 2;
    kn_value *head = APPLY(s, slice, NULL, x, INTS(s, 0), INTS(s, cut), INTS(s, axis));
    kn_value *rest = APPLY(s, slice, NULL, x, INTS(s, cut), INTS(s, INT32_MAX), INTS(s, axis));
    return APPLY(s, concat, &(kn_attrs){.axis = axis}, rest, head);
}

static kn_value *add_attention(growth *g, kn_value *x) {
    sketch *s = &g->s;
    kn_value *keys = APPLY(s, tanh, NULL, pick_partner(g, x, false));
    kn_value *y = APPLY(s, matmul, NULL, x, add_transpose(s, keys, (kn_ints){4, {0, 1, 3, 2}}));
    y = APPLY(s, softmax, NULL, APPLY(s, mul, NULL, y, add_number(s, 0.25)));
    return APPLY(s, matmul, NULL, y, pick_partner(g, x, false));
}

static kn_value *add_newer_layer(growth *g, kn_value *x) {
    sketch *s = &g->s;
    switch (pick(s, 0, 8)) {
    case 0:
        return add_channels_last_layer(s, x);
    case 1:
        return add_roll(s, x);
    case 2:
        return add_attention(g, x);
    case 3:
        return add_transpose(s, x, (kn_ints){4, {0, 1, 3, 2}});
    case 4:
        return add_spelled_norm(s, x, (int)pick(s, 1, 3));
    case 5:
        return APPLY(s, softmax, &(kn_attrs){.axis = pick(s, 1, 3)}, x);
    case 6:
        x = APPLY(s, mul, NULL, x, add_noise(s, FLOATS(x->type.dims[1], 1, 1), 0.5f, 1));
        return APPLY(s, add, NULL, x,
                     add_noise(s, FLOATS(PICK(s, 1, x->type.dims[1]), 1, 1), 1, 0));
    case 7: {
        kn_value *largest =
            APPLY(s, reduce_max, &(kn_attrs){.reduce.keep_dims = 1}, x, INTS(s, pick(s, 1, 3)));
        return APPLY(s, add, NULL, x, largest);
    }
    default:
        return add_spelled_curve(s, x, pick(s, 0, SPELLED_CURVES - 1));
    }
}

static kn_value *grow(growth *g) {
    sketch *s = &g->s;
    kn_value *x = pick_value(g);
    kn_attrs pool = {.window = {.kernel_shape = {2, {3, 3}}, .auto_pad = KN_PAD_SAME_UPPER}};
    if (s->seed % 4 >= 2 && pick(s, 0, 1))
        return add_newer_layer(g, x);
    switch (pick(s, 0, 12)) {
    case 0:
    case 1:
    case 2:
        return APPLY(s, add, NULL, x, pick_partner(g, x, false));
    case 3:
        return add_batch_norm(s, x);
    case 4:
        return add_any_activation(s, x);
    case 5:
        if (x->type.dims[1] > 32)
            return APPLY(s, tanh, NULL, x);
        return APPLY(s, concat, &(kn_attrs){.axis = 1}, pick_partner(g, x, true), x);
    case 6:
        return add_round_trip(s, x);
    case 7:
        return APPLY(s, average_pool, &pool, x);
    case 8:
        return APPLY(s, mul, NULL, x,
                     APPLY(s, sigmoid, NULL, APPLY(s, global_average_pool, NULL, x)));
    default:
        return add_same_size_conv(g, x);
    }
}

static sketch random_graph(uint64_t seed) {
    growth g = {sketch_begin(seed), .count = 1};
    g.s.cache_size = seed % 2 ? 0 : 1 << 10;
    int64_t batch = pick(&g.s, 1, 2), channels = PICK(&g.s, 1, 6, 16), side = PICK(&g.s, 1, 4, 7);
    g.values[0] = add_input(&g.s, FLOATS(batch, channels, side, side));
    for (int64_t length = pick(&g.s, 2, MOST_VALUES); g.count < length; g.count++)
        g.values[g.count] = grow(&g);
    add_output(&g.s, g.values[g.count - 1]);
    for (int64_t more = pick(&g.s, 0, 2); more > 0; more--)
        add_output(&g.s, g.values[pick(&g.s, 0, g.count - 1)]);
    return g.s;
}

/* KILN_TEST_SEEDS asks for a longer run. */
static uint64_t seed_count(void) {
    const char *text = getenv("KILN_TEST_SEEDS");
    return text ? strtoull(text, NULL, 10) : 600;
}

static void all_modes_agree(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < seed_count(); seed++) {
        sketch s = random_graph(seed);
        check_sketch(&s, NULL);
    }
}

static void passes_keep_the_results(void **state) {
    (void)state;
    kn_pass *const passes[] = {kn_fold_constants, kn_fold_batch_norm};
    size_t removed[KN_COUNT_OF(passes)] = {0};
    for (uint64_t seed = 0; seed < seed_count(); seed++) {
        sketch s = random_graph(seed);
        kiln_dict *expected = run_sketch(&s, s.graph, NULL, KILN_MODE_REFERENCE, 1);
        kn_graph *live;
        assert_ok(kn_rewrite(s.graph, &(kn_rewrite_options){0}, &live));
        for (size_t i = 0; i < KN_COUNT_OF(passes); i++) {
            kn_graph *rewritten;
            assert_ok(passes[i](live, &rewritten));
            kiln_dict *actual = run_sketch(&s, rewritten, NULL, KILN_MODE_REFERENCE, 1);
            require(largest_error(actual, expected) <= 1e-5, "seed %" PRIu64 ", pass %zu: error %g",
                    seed, i, largest_error(actual, expected));
            removed[i] += live->nodes.count - rewritten->nodes.count;
            kiln_dict_free(actual);
            kn_graph_release(rewritten);
        }
        kn_graph_release(live);
        kiln_dict_free(expected);
        sketch_end(&s);
    }
    assert_true(removed[0] > 0 && removed[1] > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_modes_agree),
        cmocka_unit_test(passes_keep_the_results),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
