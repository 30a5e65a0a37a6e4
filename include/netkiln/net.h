/* Defining a network in C. The same definition runs eagerly, compiles and exports:
 *
 *     x = kiln_conv2d(x, "conv", KILN_CONV(.channels = 16, .kernel = 3, .padding = 1));
 *     x = kiln_relu(kiln_batch_norm(x, "bn", 1e-5f));
 *     x = kiln_dense(kiln_flatten(x), "fc", KILN_DENSE(.features = 10));
 *
 * A call that fails returns NULL, and a call that is given NULL returns NULL. The net keeps the
 * first error, so the only check is at the end: kiln_net_finish or kiln_net_read. */
#ifndef NETKILN_NET_H
#define NETKILN_NET_H

#include "netkiln/session.h"

/* A network under definition. It owns its values, which are never freed one by one. A net and its
 * values are for one thread at a time, in every call, `const` or not. */
typedef struct kiln_net kiln_net;
typedef struct kiln_value kiln_value;

typedef struct kiln_net_options {
    size_t struct_size;
    /* Where layers find their weights; it must outlive the net. Every tensor in it must be used. */
    const kiln_dict *weights;
    /* In place of `weights`: any number but 0 gives weights that derive from it and their names. */
    uint64_t seed;
    /* If not NULL, each call computes its result at once, on this device with these threads, and
     * records nothing. The kernels are the tuned ones, unless the mode is KILN_MODE_REFERENCE. */
    const kiln_plan_options *eager;
} kiln_net_options;

KILN_API kiln_status kiln_net_create(const kiln_net_options *options, kiln_net **net);
KILN_API void kiln_net_free(kiln_net *net);

/* An input of a recording net. `shape` reads "N,3,224,224", where a word is a dynamic dimension. */
KILN_API kiln_value *kiln_input(kiln_net *net, const char *name, kiln_dtype dtype,
                                const char *shape);
/* An input of an eager net, which retains the tensor. */
KILN_API kiln_value *kiln_feed(kiln_net *net, kiln_tensor *tensor);
/* A value that never changes. The net retains the tensor. */
KILN_API kiln_value *kiln_constant(kiln_net *net, kiln_tensor *tensor);
/* Names an output of a recording net. */
KILN_API void kiln_output(kiln_net *net, const char *name, kiln_value *value);

/* Turns what a net recorded into a model, which needs neither the net nor its dictionary of weights
 * to live on. After that the net can only be freed. */
KILN_API kiln_status kiln_net_finish(kiln_net *net, kiln_model **model);
/* The tensor behind a value of an eager net. Like kiln_net_finish it fails if a weight was left
 * unused, unless `partial` is set because more layers will follow. */
KILN_API kiln_status kiln_net_read(kiln_net *net, kiln_value *value, bool partial,
                                   kiln_tensor **tensor);

/* The net that owns a value. */
KILN_API kiln_net *kiln_value_net(const kiln_value *value);
/* The size of an axis, which counts from the end if negative; -1 if dynamic or not there. */
KILN_API int64_t kiln_value_dim(const kiln_value *value, int axis);

/* Between these, layer names gain the prefix "SCOPE.", where the scope is formatted as by printf.
 * Scopes nest. */
KILN_API void kiln_scope_enter(kiln_net *net, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
KILN_API void kiln_scope_leave(kiln_net *net);

/* Layers with weights. Images are NCHW, and a layer called NAME finds its weights under PyTorch's
 * names: NAME.weight, NAME.bias, NAME.running_mean and NAME.running_var. */

/* In these structs a field ending in _w, where it is not 0, replaces its namesake for the width.
 * To pad the height alone, set `padding_w` to KILN_NO_PADDING. */
#define KILN_NO_PADDING (-1)

typedef struct kiln_conv_options {
    size_t struct_size;
    int64_t channels;    /* of the output */
    int64_t in_channels; /* checked if given; otherwise taken from the input */
    int64_t groups;      /* 1 by default */
    int kernel, kernel_w;
    int stride, stride_w; /* 1 by default */
    int padding, padding_w;
    int dilation, dilation_w; /* 1 by default */
    bool bias;
} kiln_conv_options;
#define KILN_CONV(...) KILN_OPTIONS(kiln_conv_options, __VA_ARGS__)

typedef struct kiln_dense_options {
    size_t struct_size;
    int64_t features;    /* of the output */
    int64_t in_features; /* checked if given; otherwise taken from the input */
    bool no_bias;
} kiln_dense_options;
#define KILN_DENSE(...) KILN_OPTIONS(kiln_dense_options, __VA_ARGS__)

KILN_API kiln_value *kiln_conv2d(kiln_value *x, const char *name, const kiln_conv_options *options);
KILN_API kiln_value *kiln_dense(kiln_value *x, const char *name, const kiln_dense_options *options);
KILN_API kiln_value *kiln_batch_norm(kiln_value *x, const char *name, float epsilon);
/* One learned slope for each channel. */
KILN_API kiln_value *kiln_prelu(kiln_value *x, const char *name);

/* Layers without weights. kiln_op, in program.h, has every other operator. */

typedef struct kiln_pool_options {
    size_t struct_size;
    int kernel, kernel_w;
    int stride, stride_w; /* the kernel's size by default */
    int padding, padding_w;
    bool ceil_mode;
    bool count_padding; /* whether padding counts toward an average */
} kiln_pool_options;
#define KILN_POOL(...) KILN_OPTIONS(kiln_pool_options, __VA_ARGS__)

KILN_API kiln_value *kiln_max_pool2d(kiln_value *x, const kiln_pool_options *options);
KILN_API kiln_value *kiln_avg_pool2d(kiln_value *x, const kiln_pool_options *options);
KILN_API kiln_value *kiln_global_avg_pool(kiln_value *x);

KILN_API kiln_value *kiln_relu(kiln_value *x);
KILN_API kiln_value *kiln_relu6(kiln_value *x);
KILN_API kiln_value *kiln_sigmoid(kiln_value *x);
KILN_API kiln_value *kiln_softmax(kiln_value *x, int axis);

/* Keeps the first axis and joins the rest. */
KILN_API kiln_value *kiln_flatten(kiln_value *x);
KILN_API kiln_value *kiln_concat(kiln_value *const *values, size_t count, int axis);
/* These broadcast as NumPy does. */
KILN_API kiln_value *kiln_add(kiln_value *a, kiln_value *b);
KILN_API kiln_value *kiln_mul(kiln_value *a, kiln_value *b);

#endif
