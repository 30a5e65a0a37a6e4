/* Each layer is one operator, with its options checked and its weights bound. The numbers that
 * seed the weights are documented in docs/networks.md, and recorded test outputs rely on them. */
#include "nn/layers.h"

#include <inttypes.h>
#include <math.h>

/* Fails the net with a message that names the layer. */
static void blame(kiln_net *net, const char *name, kiln_status status) {
    const char *path = kn_net_path(net, name ? name : "");
    if (path)
        kn_error_prepend("layer '%s'", path);
    kn_net_keep(net, path ? status : KILN_ERROR_MEMORY);
}

/* Returns NULL from the enclosing layer if `x` is NULL or `call` fails. */
#define LAYER_TRY(x, name, call)                                                                   \
    do {                                                                                           \
        if (!(x) || (x)->net->status != KILN_OK)                                                   \
            return NULL;                                                                           \
        kiln_status layer_status = (call);                                                         \
        if (layer_status != KILN_OK) {                                                             \
            blame((x)->net, name, layer_status);                                                   \
            return NULL;                                                                           \
        }                                                                                          \
    } while (0)

static kn_type_string type_text(const kiln_value *x) {
    return kn_type_text(&x->type, kn_net_symbols(x->net));
}

/* Weights are float32 and are sized by axis 1. `rank` is 0 where any from 2 up will do. */
static kiln_status check_input(const kiln_value *x, const char *name, int rank, int64_t expected) {
    KN_REQUIRE(name && *name, KILN_ERROR_ARGUMENT, "a layer with weights needs a name");
    const kn_type *type = &x->type;
    KN_REQUIRE(type->dtype == KILN_FLOAT32, KILN_ERROR_TYPE, "the input is %s, and must be float32",
               type_text(x).text);
    KN_REQUIRE(rank != 2 || type->rank == 2, KILN_ERROR_TYPE,
               "the input is %s, and must be [batch, features]; use kiln_flatten first",
               type_text(x).text);
    KN_REQUIRE(rank ? type->rank == rank : type->rank >= 2, KILN_ERROR_TYPE,
               "the input is %s, and must be [batch, channels, %s]", type_text(x).text,
               rank ? "height, width" : "...");
    KN_REQUIRE(type->dims[1] > 0, KILN_ERROR_TYPE,
               "the input is %s, and needs a fixed size on axis 1 to size the weights",
               type_text(x).text);
    kiln_value taken = *x;
    taken.type.dims[1] = expected;
    KN_REQUIRE(!expected || expected == type->dims[1], KILN_ERROR_TYPE,
               "the input is %s, and the layer takes %s", type_text(x).text,
               type_text(&taken).text);
    return KILN_OK;
}

static kn_weight vector(int64_t size, float center, float spread) {
    return (kn_weight){.type = {KILN_FLOAT32, 1, {size}}, .center = center, .spread = spread};
}

/* Uniform noise of variance gain / fan_in. */
static float spread_for(double gain, double fan_in) {
    return (float)sqrt(3 * gain / fan_in);
}

static kn_ints pair(int height, int width, int fallback) {
    int64_t first = height ? height : fallback;
    return (kn_ints){2, {first, width ? width : first}};
}

static kiln_status set_window(kn_window_attrs *window, int kernel, int kernel_w, int padding,
                              int padding_w) {
    KN_REQUIRE(kernel > 0 && kernel_w >= 0, KILN_ERROR_ARGUMENT, "`kernel` must be 1 or more");
    KN_REQUIRE(padding >= 0 && padding_w >= KILN_NO_PADDING, KILN_ERROR_ARGUMENT,
               "`padding` must be 0 or more");
    int64_t width = padding_w == KILN_NO_PADDING ? 0 : padding_w ? padding_w : padding;
    window->kernel_shape = pair(kernel, kernel_w, 0);
    window->pads = (kn_ints){4, {padding, width, padding, width}};
    return KILN_OK;
}

static void set_pad_rule(kn_window_attrs *window, int auto_pad) {
    window->auto_pad = auto_pad;
    if (auto_pad != KN_PAD_EXPLICIT)
        window->pads = (kn_ints){0};
}

static kiln_status read_conv(const kiln_value *x, const char *name, const kiln_conv_options *given,
                             kiln_conv_options *conv, kn_window_attrs *window) {
    KN_TRY(kn_options_read(conv, sizeof *conv, given));
    KN_TRY(check_input(x, name, 4, conv->in_channels));
    KN_REQUIRE(conv->channels > 0, KILN_ERROR_ARGUMENT, "`channels` must be 1 or more");
    window->group = conv->groups ? conv->groups : 1;
    KN_REQUIRE(window->group > 0 && x->type.dims[1] % window->group == 0 &&
                   conv->channels % window->group == 0,
               KILN_ERROR_TYPE,
               "%" PRId64 " groups do not divide %" PRId64 " input and %" PRId64 " output channels",
               window->group, x->type.dims[1], conv->channels);
    window->strides = pair(conv->stride, conv->stride_w, 1);
    window->dilations = pair(conv->dilation, conv->dilation_w, 1);
    return set_window(window, conv->kernel, conv->kernel_w, conv->padding, conv->padding_w);
}

static kiln_value *join_groups(kiln_net *net, const char *layer, kn_weight filter, int groups) {
    kiln_value **parts = kn_arena_alloc(net->values, (size_t)groups, sizeof *parts);
    if (!parts) {
        kn_net_keep(net, KILN_ERROR_MEMORY);
        return NULL;
    }
    filter.type.dims[0] /= groups;
    for (int i = 0; i < groups; i++) {
        char leaf[64];
        (void)snprintf(leaf, sizeof leaf, "convs.%d.%s", i, net->setup.conventions->weight);
        parts[i] = kn_net_weight(net, layer, leaf, filter);
    }
    return kn_net_apply(net, "filter", &kn_op_concat, &(kn_attrs){.axis = 0}, parts, groups);
}

/* Whatever the stored form, the result has the type in `filter`. Compiling folds the steps away. */
static kiln_value *bind_filter(kiln_net *net, const char *layer, kn_weight filter, int64_t groups) {
    const kn_conventions *leaves = net->setup.conventions;
    if (groups > 1 && leaves->grouped_filter == KN_FILTER_PER_GROUP)
        return join_groups(net, layer, filter, (int)groups);
    bool is_depthwise = groups > 1 && filter.type.dims[0] == groups && filter.type.dims[1] == 1;
    if (!is_depthwise || leaves->grouped_filter != KN_FILTER_DEPTHWISE_ROW)
        return kn_net_weight(net, layer, leaves->weight, filter);

    kn_weight row = filter;
    row.type.dims[0] = 1;
    row.type.dims[1] = groups;
    kiln_value *inputs[2] = {kn_net_weight(net, layer, leaves->weight, row)};
    inputs[1] = kn_net_data(net, "filter_shape", &(kn_type){KILN_INT64, 1, {4}}, filter.type.dims);
    return kn_net_apply(net, "filter", &kn_op_reshape, NULL, inputs, 2);
}

kiln_value *kn_conv2d(kiln_value *x, const char *name, const kiln_conv_options *options,
                      int auto_pad) {
    kiln_conv_options conv;
    kn_attrs attrs = kn_op_defaults(&kn_op_conv);
    LAYER_TRY(x, name, read_conv(x, name, options, &conv, &attrs.window));
    set_pad_rule(&attrs.window, auto_pad);

    const kn_conventions *leaves = x->net->setup.conventions;
    const int64_t *kernel = attrs.window.kernel_shape.at;
    int64_t depth = x->type.dims[1] / attrs.window.group;
    /* The gain of 2 makes up for the half that a ReLU drops. */
    kn_weight filter = {
        .type = {KILN_FLOAT32, 4, {conv.channels, depth, kernel[0], kernel[1]}},
        .spread = spread_for(2, (double)depth * (double)kernel[0] * (double)kernel[1]),
    };
    kiln_value *inputs[3] = {x, bind_filter(x->net, name, filter, attrs.window.group)};
    if (conv.bias)
        inputs[2] = kn_net_weight(x->net, name, leaves->bias, vector(conv.channels, 0, 0.125f));
    return kn_net_apply(x->net, name, &kn_op_conv, &attrs, inputs, conv.bias ? 3 : 2);
}

kiln_value *kiln_conv2d(kiln_value *x, const char *name, const kiln_conv_options *options) {
    return kn_conv2d(x, name, options, KN_PAD_EXPLICIT);
}

static kiln_status read_dense(const kiln_value *x, const char *name,
                              const kiln_dense_options *given, kiln_dense_options *dense) {
    KN_TRY(kn_options_read(dense, sizeof *dense, given));
    KN_REQUIRE(dense->features > 0, KILN_ERROR_ARGUMENT, "`features` must be 1 or more");
    return check_input(x, name, 2, dense->in_features);
}

kiln_value *kiln_dense(kiln_value *x, const char *name, const kiln_dense_options *options) {
    kiln_dense_options dense;
    LAYER_TRY(x, name, read_dense(x, name, options, &dense));
    const kn_conventions *leaves = x->net->setup.conventions;
    int out_axis = leaves->dense_is_transposed ? 1 : 0;
    kn_weight matrix = {.type = {KILN_FLOAT32, 2},
                        .spread = spread_for(1, (double)x->type.dims[1])};
    matrix.type.dims[out_axis] = dense.features;
    matrix.type.dims[1 - out_axis] = x->type.dims[1];
    kn_attrs attrs = kn_op_defaults(&kn_op_gemm);
    attrs.gemm.trans_b = !leaves->dense_is_transposed;

    kiln_value *inputs[3] = {x, kn_net_weight(x->net, name, leaves->weight, matrix)};
    if (!dense.no_bias)
        inputs[2] = kn_net_weight(x->net, name, leaves->bias, vector(dense.features, 0, 0.125f));
    return kn_net_apply(x->net, name, &kn_op_gemm, &attrs, inputs, dense.no_bias ? 2 : 3);
}

static kiln_status prepare_norm(const kiln_value *x, const char *name, float epsilon) {
    KN_TRY(check_input(x, name, 0, 0));
    KN_REQUIRE(epsilon >= 0 && isfinite(epsilon), KILN_ERROR_ARGUMENT,
               "`epsilon` must be 0 or more");
    kiln_net *net = x->net;
    const char *leaf = net->setup.conventions->counter;
    if (!leaf)
        return KILN_OK;
    const char *path = kn_net_path(net, name);
    const char *counter = path ? kn_arena_printf(net->values, "%s.%s", path, leaf) : NULL;
    if (!counter)
        return KILN_ERROR_MEMORY;
    kn_binder_ignore(&net->binder, counter, leaf);
    return KILN_OK;
}

kiln_value *kn_batch_norm(kiln_value *x, const char *name, float epsilon, float gain) {
    LAYER_TRY(x, name, prepare_norm(x, name, epsilon));
    kiln_net *net = x->net;
    const kn_conventions *leaves = net->setup.conventions;
    int64_t channels = x->type.dims[1];
    kiln_value *inputs[5] = {x};
    inputs[1] = kn_net_weight(net, name, leaves->scale, vector(channels, gain, gain / 4));
    inputs[2] = kn_net_weight(net, name, leaves->shift, vector(channels, 0, 0.125f));
    inputs[3] = kn_net_weight(net, name, leaves->mean, vector(channels, 0, 0.25f));
    inputs[4] = kn_net_weight(net, name, leaves->variance, vector(channels, 1.125f, 0.5f));
    return kn_net_apply(net, name, &kn_op_batch_norm, &(kn_attrs){.epsilon = epsilon}, inputs, 5);
}

kiln_value *kiln_batch_norm(kiln_value *x, const char *name, float epsilon) {
    return kn_batch_norm(x, name, epsilon, 1);
}

kiln_value *kiln_prelu(kiln_value *x, const char *name) {
    LAYER_TRY(x, name, check_input(x, name, 0, 0));
    kiln_net *net = x->net;
    kiln_value *slope = kn_net_weight(net, name, net->setup.conventions->slope,
                                      vector(x->type.dims[1], 0.25f, 0.125f));
    if (x->type.rank > 2) { /* the operator broadcasts from the right */
        int64_t dims[KN_MAX_RANK] = {x->type.dims[1], 1, 1, 1, 1, 1, 1, 1};
        kn_type type = {KILN_INT64, 1, {x->type.rank - 1}};
        kiln_value *inputs[] = {slope, kn_net_data(net, "slope_shape", &type, dims)};
        slope = kn_net_apply(net, "slope", &kn_op_reshape, NULL, inputs, 2);
    }
    return kn_net_apply(net, name, &kn_op_prelu, NULL, (kiln_value *[]){x, slope}, 2);
}

static kiln_value *unary(kiln_value *x, const char *name, const kn_op *op, const kn_attrs *attrs) {
    return kn_net_apply(kiln_value_net(x), name, op, attrs, &x, 1);
}

static kiln_status read_pool(const kiln_pool_options *given, const kn_op *op,
                             kn_window_attrs *window) {
    kiln_pool_options pool;
    KN_TRY(kn_options_read(&pool, sizeof pool, given));
    KN_TRY(set_window(window, pool.kernel, pool.kernel_w, pool.padding, pool.padding_w));
    window->strides = pair(pool.stride, pool.stride_w, pool.kernel);
    if (!pool.stride && !pool.stride_w)
        window->strides = window->kernel_shape;
    window->ceil_mode = pool.ceil_mode;
    window->count_include_pad = op == &kn_op_average_pool && pool.count_padding;
    return KILN_OK;
}

static kiln_value *pool2d(kiln_value *x, const char *name, const kn_op *op,
                          const kiln_pool_options *options, int auto_pad) {
    kn_attrs attrs = kn_op_defaults(op);
    LAYER_TRY(x, name, read_pool(options, op, &attrs.window));
    set_pad_rule(&attrs.window, auto_pad);
    return unary(x, name, op, &attrs);
}

kiln_value *kn_max_pool2d(kiln_value *x, const kiln_pool_options *options, int auto_pad) {
    return pool2d(x, "maxpool", &kn_op_max_pool, options, auto_pad);
}

kiln_value *kn_avg_pool2d(kiln_value *x, const kiln_pool_options *options, int auto_pad) {
    return pool2d(x, "avgpool", &kn_op_average_pool, options, auto_pad);
}

kiln_value *kiln_max_pool2d(kiln_value *x, const kiln_pool_options *options) {
    return kn_max_pool2d(x, options, KN_PAD_EXPLICIT);
}

kiln_value *kiln_avg_pool2d(kiln_value *x, const kiln_pool_options *options) {
    return kn_avg_pool2d(x, options, KN_PAD_EXPLICIT);
}

kiln_value *kiln_global_avg_pool(kiln_value *x) {
    return unary(x, "global_pool", &kn_op_global_average_pool, NULL);
}

kiln_value *kiln_relu(kiln_value *x) {
    return unary(x, "relu", &kn_op_relu, NULL);
}

kiln_value *kiln_relu6(kiln_value *x) {
    if (!x)
        return NULL;
    kn_type scalar = {x->type.dtype};
    double low, high; /* room for any element type */
    kn_store_real(scalar.dtype, &low, 0, 0);
    kn_store_real(scalar.dtype, &high, 0, 6);
    kiln_value *inputs[3] = {x, kn_net_data(x->net, "relu6.min", &scalar, &low)};
    inputs[2] = kn_net_data(x->net, "relu6.max", &scalar, &high);
    return kn_net_apply(x->net, "relu6", &kn_op_clip, NULL, inputs, 3);
}

kiln_value *kiln_sigmoid(kiln_value *x) {
    return unary(x, "sigmoid", &kn_op_sigmoid, NULL);
}

kiln_value *kiln_softmax(kiln_value *x, int axis) {
    return unary(x, "softmax", &kn_op_softmax, &(kn_attrs){.axis = axis});
}

kiln_value *kiln_flatten(kiln_value *x) {
    return unary(x, "flatten", &kn_op_flatten, &(kn_attrs){.axis = 1});
}

/* Any of the values will do to find the net, which must learn of a NULL among the others. */
static kiln_value *combine(const char *name, const kn_op *op, const kn_attrs *attrs,
                           kiln_value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i])
            return kn_net_apply(values[i]->net, name, op, attrs, values, count);
    return NULL;
}

kiln_value *kiln_concat(kiln_value *const *values, size_t count, int axis) {
    if (!values || count > INT32_MAX)
        return NULL;
    return combine("concat", &kn_op_concat, &(kn_attrs){.axis = axis}, values, (int)count);
}

kiln_value *kiln_add(kiln_value *a, kiln_value *b) {
    return combine("add", &kn_op_add, NULL, (kiln_value *[]){a, b}, 2);
}

kiln_value *kiln_sub(kiln_value *a, kiln_value *b) {
    return combine("sub", &kn_op_sub, NULL, (kiln_value *[]){a, b}, 2);
}

kiln_value *kiln_less(kiln_value *a, kiln_value *b) {
    return combine("less", &kn_op_less, NULL, (kiln_value *[]){a, b}, 2);
}

kiln_value *kiln_cast(kiln_value *x, kiln_dtype dtype) {
    return unary(x, "cast", &kn_op_cast, &(kn_attrs){.to = dtype});
}

kiln_value *kiln_mul(kiln_value *a, kiln_value *b) {
    return combine("mul", &kn_op_mul, NULL, (kiln_value *[]){a, b}, 2);
}
