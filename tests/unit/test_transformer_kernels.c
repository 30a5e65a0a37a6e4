/* Products of any rank, attention and the spellings that are fused, against the reference on seeded
 * shapes, for each instruction set. */
#include <math.h>

#include "cpu/store.h"
#include "kernel_sets.h"
#include "support.h"

static int64_t pick_size(sketch *s) {
    return PICK(s, 1, 2, 5, 6, 7, 8, 13, 16, 17, 24, 33, 49, 65);
}

static void dense_layers_of_any_rank(void **state) {
    (void)state;
    const kn_op *const folds[] = {&kn_op_add, &kn_op_mul, &kn_op_sub, &kn_op_div};
    for (uint64_t seed = 1; seed <= 150; seed++) {
        sketch s = sketch_begin(seed);
        int64_t inputs = pick_size(&s), outputs = pick_size(&s);
        kn_type type = {KILN_FLOAT32, (int)pick(&s, 1, 4), {2, PICK(&s, 3, 7), 2}};
        type.dims[type.rank - 1] = inputs;
        s.weights = pick(&s, 0, 4) ? KILN_FLOAT32 : KILN_FLOAT16;
        kn_value *x = add_shuffled_input(&s, type);
        kn_value *y = APPLY(&s, matmul, NULL, x, add_weights(&s, FLOATS(inputs, outputs), inputs));
        for (int64_t left = pick(&s, 0, 5); left > 0; left--) {
            kn_value *pair[2];
            int64_t side = pick(&s, 0, 1), op = pick(&s, 0, side ? 2 : 3);
            pair[side] = y;
            pair[!side] = add_noise(&s, FLOATS(PICK(&s, 1, outputs)), 0.5f, 1);
            y = add_node(&s, folds[op], NULL, pair, 2);
        }
        if (pick(&s, 0, 1))
            y = APPLY(&s, add, NULL, y, add_shuffled_input(&s, y->type));
        add_output(&s, add_any_activation(&s, y));
        check_sketch(&s, "matrix product");
    }
}

static void batched_products(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 150; seed++) {
        sketch s = sketch_begin(seed);
        int64_t rows = pick_size(&s), depth = pick_size(&s), columns = pick_size(&s);
        s.cache_size = seed % 2 ? 0 : 1 << 10;
        kn_value *a = add_shuffled_input(&s, seed % 5 ? FLOATS(2, PICK(&s, 1, 3), rows, depth)
                                                      : FLOATS(rows, depth));
        kn_value *y = APPLY(&s, matmul, NULL, a,
                            add_shuffled_input(&s, FLOATS(PICK(&s, 1, 3), depth, columns)));
        if (y->type.rank == 4 && pick(&s, 0, 1))
            y = add_transpose(&s, y, (kn_ints){4, {2, 0, 1, 3}});
        add_output(&s, y);
        check_sketch(&s, "batched product");
    }
}

static kn_value *add_heads(sketch *s, int64_t heads, int64_t tokens, int64_t size, kn_ints perm) {
    return add_transpose(s, add_input(s, FLOATS(2, tokens, heads, size)), perm);
}

static void attention(void **state) {
    (void)state;
    const kn_ints swap = {4, {0, 2, 1, 3}};
    for (uint64_t seed = 1; seed <= 120; seed++) {
        sketch s = sketch_begin(seed);
        int64_t heads = pick(&s, 1, 2), rows = pick_size(&s), tokens = pick_size(&s);
        int64_t size = PICK(&s, 1, 4, 9, 16);
        kn_value *q = add_heads(&s, heads, rows, size, swap);
        kn_value *k = add_heads(&s, heads, tokens, size, (kn_ints){4, {0, 2, 3, 1}});
        if (pick(&s, 0, 1)) {
            q = APPLY(&s, mul, NULL, q, add_number(&s, 0.7));
            k = APPLY(&s, mul, NULL, add_number(&s, 0.6), k);
        }
        kn_value *y = APPLY(&s, matmul, NULL, q, k);
        const kn_type scores = y->type;
        if (pick(&s, 0, 1))
            y = APPLY(&s, div, NULL, y, add_number(&s, 1.5));
        if (pick(&s, 0, 1))
            y = APPLY(&s, add, NULL, add_shuffled_input(&s, FLOATS(heads, rows, tokens)), y);
        bool guards = pick(&s, 0, 1);
        if (pick(&s, 0, 1)) { /* it hides some of the first image's tokens, or even all */
            y = add_reshape(&s, y, FLOATS(1, 2, heads, rows, tokens));
            y = APPLY(&s, add, NULL, y, add_input(&s, FLOATS(2, 1, 1, tokens)));
            float *mask = s.inputs[s.graph->inputs.count - 1]->data;
            for (int64_t i = guards ? pick(&s, 0, 1) : 1; i < tokens; i++)
                mask[i] = -INFINITY;
            y = add_reshape(&s, y, scores);
        }
        kn_value *weights = y = APPLY(&s, softmax, NULL, y);
        if (guards)
            y = APPLY(&s, where, NULL, APPLY(&s, is_nan, NULL, y), add_number(&s, 0), y);
        y = APPLY(&s, matmul, NULL, y, add_heads(&s, heads, tokens, PICK(&s, 3, 16, 20), swap));
        add_output(&s, pick(&s, 0, 1) ? add_transpose(&s, y, swap) : y);
        bool shows_weights = !guards && pick(&s, 0, 5) == 0;
        if (shows_weights)
            add_output(&s, weights);
        check_sketch(&s, shows_weights ? "batched product" : "attention");
        assert_true(used_kernel("softmax") == shows_weights);
    }
}

static void spelled_curves_join_their_layer(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= (uint64_t)4 * SPELLED_CURVES; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_input(&s, FLOATS(2, 7, 5));
        x = APPLY(&s, matmul, NULL, x, add_noise(&s, FLOATS(5, pick_size(&s)), 2, 0));
        add_output(&s, add_spelled_curve(&s, x, (int64_t)seed % SPELLED_CURVES));
        bool is_shared = seed % 2;
        if (is_shared)
            add_output(&s, x);
        check_sketch(&s, is_shared ? "elementwise" : "matrix product");
        assert_true(used_kernel("elementwise") == is_shared);
        assert_false(used_kernel("elementwise,elementwise"));
    }
}

static void spelled_normalisations(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 40; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_shuffled_input(&s, FLOATS(2, 5, 3, pick_size(&s)));
        add_output(&s, add_spelled_norm(&s, x, (int)pick(&s, 1, 3)));
        check_sketch(&s, "layer norm");
        assert_false(used_kernel("elementwise"));
    }
}

/* Each spelling, with one constant changed, or with one of its inner values read from outside. */
static void near_misses_are_not_fused_wrongly(void **state) {
    (void)state;
    for (int64_t which = 0; which <= SPELLED_CURVES; which++) {
        for (size_t changed = 1, count = 2; changed < count; changed++) {
            sketch s = sketch_begin((uint64_t)which);
            kn_value *x = add_input(&s, FLOATS(3, 9));
            add_output(&s, which < SPELLED_CURVES ? add_spelled_curve(&s, x, which)
                                                  : add_spelled_norm(&s, x, 1));
            count = s.graph->values.count;
            kn_value *value = s.graph->values.items[changed];
            if (!value->constant)
                add_output(&s, value);
            else if (value->type.dtype == KILN_INT64)
                kn_store_int(KILN_INT64, value->constant->data, 0, 0);
            else
                kn_store_real(KILN_FLOAT32, value->constant->data, 0, 4);
            check_sketch(&s, NULL);
        }
    }
}

static void large_and_dilated_filters(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 90; seed++) {
        sketch s = sketch_begin(seed);
        bool is_depthwise = seed % 3;
        int64_t channels = is_depthwise ? PICK(&s, 2, 8, 19) : PICK(&s, 1, 3, 24, 24);
        int64_t kernel = is_depthwise ? PICK(&s, 3, 5, 7) : 3, dilation = PICK(&s, 1, 2, 3, 12);
        kn_window_attrs window = {.dilations = {2, {PICK(&s, 1, 2), dilation}},
                                  .auto_pad = KN_PAD_SAME_UPPER,
                                  .group = is_depthwise ? channels : 1};
        kn_value *x = add_shuffled_input(&s, FLOATS(1, channels, 5, PICK(&s, 1, 9, 23, 60)));
        x = add_conv(&s, x, is_depthwise ? channels : PICK(&s, 5, 70), 3, kernel, window);
        if (pick(&s, 0, 1))
            x = APPLY(&s, add, NULL, x, add_input(&s, x->type));
        add_output(&s, add_any_activation(&s, x));
        check_sketch(&s, is_depthwise ? "depthwise" : NULL);
    }
}

/* As before a squeeze-excitation, where no projection can follow. */
static void expansions_fused_over_strips(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 24; seed++) {
        sketch s = sketch_begin(seed);
        s.cache_size = 10 << 10;
        int64_t wide = PICK(&s, 20, 24), kernel = PICK(&s, 3, 5), stride = pick(&s, 1, 2);
        kn_value *x = add_input(&s, FLOATS(pick(&s, 1, 2), 3, 26, pick(&s, 9, 23)));
        kn_window_attrs window = {.auto_pad = KN_PAD_SAME_UPPER};
        x = add_any_activation(&s, add_conv(&s, x, wide, 1, PICK(&s, 1, 2), window));
        window.group = wide;
        window.strides = (kn_ints){2, {stride, stride}};
        x = add_conv(&s, x, wide, kernel, kernel, window);
        if (pick(&s, 0, 1))
            x = APPLY(&s, add, NULL, x, add_input(&s, x->type));
        add_output(&s, add_any_activation(&s, x));
        check_sketch(&s, "fused expansion");
    }
}

static void abandoned_weights_are_let_go(void **state) {
    (void)state;
    for (int shares_chunks = 0; shares_chunks < 2; shares_chunks++) {
        kn_weight_store store = {shares_chunks};
        kiln_tensor *kept = random_tensor("4", 0);
        float *first, *second, *other;
        assert_ok(kn_store_add(&store, &(kn_weight_key){{kept}, "first"}, 1024, &first));
        assert_ok(kn_store_add(&store, &(kn_weight_key){{kept}, "second"}, 1024, &second));
        for (int i = 0; i < 50; i++) {
            kiln_tensor *passing = random_tensor("4", 0);
            assert_ok(kn_store_add(&store, &(kn_weight_key){{kept, passing}, "a"}, 1024, &other));
            assert_ok(kn_store_add(&store, &(kn_weight_key){{passing}, "b"}, 1024, &other));
            kiln_tensor_release(passing);
            assert_int_equal(store.total_size, 4 * 1024);
        }
        assert_ptr_equal(kn_store_find(&store, &(kn_weight_key){{kept}, "first"}), first);
        assert_ptr_equal(kn_store_find(&store, &(kn_weight_key){{kept}, "second"}), second);
        kn_store_free(&store);
        assert_int_equal(atomic_load(&kept->references), 1);
        kiln_tensor_release(kept);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dense_layers_of_any_rank),
        cmocka_unit_test(batched_products),
        cmocka_unit_test(attention),
        cmocka_unit_test(spelled_curves_join_their_layer),
        cmocka_unit_test(spelled_normalisations),
        cmocka_unit_test(near_misses_are_not_fused_wrongly),
        cmocka_unit_test(large_and_dilated_filters),
        cmocka_unit_test(expansions_fused_over_strips),
        cmocka_unit_test(abandoned_weights_are_let_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
