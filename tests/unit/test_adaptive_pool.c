/* Adaptive average pooling, against hand arithmetic. */
#include "support.h"

#include "nn/adaptive_pool.h"
#include "tensor/compare.h"

static kiln_net *eager_net(void) {
    kiln_net *net;
    const kiln_plan_options *eager = KILN_OPTIONS(kiln_plan_options, .threads = 1);
    assert_ok(kiln_net_create(KILN_OPTIONS(kiln_net_options, .seed = 1, .eager = eager), &net));
    return net;
}

/* One image whose element (r, c) is 3 * rows[r] + columns[c]. The mean of a window of it is the
 * same sum of the two axes' means. */
static kiln_tensor *image(const double *rows, int height, const double *columns, int width) {
    kiln_tensor *tensor;
    assert_ok(kn_tensor_new(&(kn_type){KILN_FLOAT32, 4, {1, 1, height, width}}, &tensor));
    float *data = tensor->data;
    for (int i = 0; i < height * width; i++)
        data[i] = (float)(3 * rows[i / width] + columns[i % width]);
    return tensor;
}

static const double squares[] = {0, 1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121};

typedef struct axis {
    int from, to;
    double means[7]; /* of the first `from` squares */
} axis;

static const axis axes[] = {
    /* The windows are 0-1, 1-3, 3-5, 5-6, 6-8, 8-10 and 10-11. */
    {12, 7, {1 / 2., 14 / 3., 50 / 3., 61 / 2., 149 / 3., 245 / 3., 221 / 2.}},
    {12, 4, {5 / 3., 50 / 3., 149 / 3., 302 / 3.}},
    {4, 1, {14 / 4.}},
    {3, 3, {0, 1, 4}},
    {2, 7, {0, 0, 0, 1 / 2., 1, 1, 1}},
};

static void check(const axis *rows, const axis *columns) {
    kiln_net *net = eager_net();
    kiln_tensor *input = image(squares, rows->from, squares, columns->from), *actual;
    kiln_tensor *expected = image(rows->means, rows->to, columns->means, columns->to);
    kiln_value *x = kiln_feed(net, input), *y = kn_adaptive_avg_pool2d(x, rows->to, columns->to);
    assert_ok(kiln_net_read(net, y, false, &actual));
    double error = kn_tensor_error(actual, expected);
    require(error <= 1e-6, "%dx%d to %dx%d has error %g", rows->from, columns->from, rows->to,
            columns->to, error);
    assert_int_equal(y == x, rows->from == rows->to && columns->from == columns->to);
    kiln_tensor_release(actual);
    kiln_tensor_release(expected);
    kiln_tensor_release(input);
    kiln_net_free(net);
}

static void uneven_even_and_repeated_windows_are_exact(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(axes); i++)
        for (size_t k = 0; k < KN_COUNT_OF(axes); k++)
            check(&axes[i], &axes[k]);
}

static void a_dynamic_size_is_refused(void **state) {
    (void)state;
    kiln_net *net;
    assert_ok(kiln_net_create(KILN_OPTIONS(kiln_net_options, .seed = 1), &net));
    assert_null(kn_adaptive_avg_pool2d(kiln_input(net, "x", KILN_FLOAT32, "1,1,H,12"), 7, 7));
    assert_fails(kiln_net_status(net), KILN_ERROR_TYPE, "fixed height and width");
    kiln_net_free(net);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uneven_even_and_repeated_windows_are_exact),
        cmocka_unit_test(a_dynamic_size_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
