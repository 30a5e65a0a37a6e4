/* The net behind netkiln/net.h. Every layer goes through kn_net_apply, which infers the result's
 * type and then records a node or computes it.
 *
 * A value may also be a type alone, and then so is whatever is made from it. That is how a
 * definition goes on past a missing weight. A sketch is a net of nothing but such values: it tells
 * whether a checkpoint fits, and what a network costs, without touching a weight. */
#ifndef KN_NN_NET_H
#define KN_NN_NET_H

#include "netkiln/net.h"
#include "nn/binder.h"
#include "runtime/eager.h"

/* How the filter of a convolution with several groups is stored. */
typedef enum kn_grouped_filter {
    KN_FILTER_WHOLE,         /* [out, in / groups, height, width] */
    KN_FILTER_PER_GROUP,     /* one for each group G, in the layer "convs.G" */
    KN_FILTER_DEPTHWISE_ROW, /* a depthwise one as [1, channels, height, width] */
} kn_grouped_filter;

/* How a framework names and lays out the weights of its layers. */
typedef struct kn_conventions {
    const char *weight, *bias;                   /* convolution and dense */
    const char *scale, *shift, *mean, *variance; /* batch norm */
    const char *counter;                         /* batch norm; ignored, and may be NULL */
    const char *slope;                           /* PReLU */
    bool dense_is_transposed;                    /* [in, out] in place of [out, in] */
    kn_grouped_filter grouped_filter;
} kn_conventions;

#define KN_MINDSPORE_LEAVES                                                                        \
    .weight = "weight", .bias = "bias", .scale = "gamma", .shift = "beta", .mean = "moving_mean",  \
    .variance = "moving_variance", .slope = "w"

extern const kn_conventions kn_torch_conventions, kn_mindspore_conventions, kn_paddle_conventions;

struct kiln_value {
    kiln_net *net;
    kn_type type;
    kn_value *recorded;  /* in a recording net */
    kiln_tensor *tensor; /* in an eager net, and for every constant */
    bool is_constant;
};

typedef struct kn_net_setup {
    const char *name;
    const kn_conventions *conventions;
    const kiln_dict *weights;
    uint64_t seed;
    bool is_sketch;
    bool stops_at_fault; /* a missing or misshapen weight fails the net at once */
} kn_net_setup;

struct kiln_net {
    kn_arena arena;
    kn_net_setup setup;
    kn_binder binder;
    kn_graph *graph; /* NULL in an eager net; a sketch uses only its symbols */
    kn_eager *eager;
    KN_VECTOR(const char *) scopes; /* each is a whole prefix, with its final dot */
    kn_map weights;                 /* by name, so that layers can share them */
    kn_map name_uses;
    double sketched_flops; /* of the values that are types alone */
    kiln_status status;
    char message[KN_MESSAGE_SIZE];
};

/* A recording net or a sketch. */
kiln_status kn_net_create(const kn_net_setup *setup, kiln_net **net);

/* Keeps `status` and this thread's message if it is the net's first failure. Tells whether the net
 * is still sound. */
bool kn_net_keep(kiln_net *net, kiln_status status);
/* Fails with the first error, if there is one. */
kiln_status kn_net_status(const kiln_net *net);

/* `name` under the open scopes, in the net's arena; NULL if memory runs out. */
const char *kn_net_path(kiln_net *net, const char *name);

/* These three give NULL for a net that has failed, or fails now. */

/* `name` is relative to the open scopes, and gains a number if it has been used. */
kiln_value *kn_net_apply(kiln_net *net, const char *name, const kn_op *op, const kn_attrs *attrs,
                         kiln_value *const *inputs, int count);
/* The weight `leaf` of the layer `layer`; the name in `weight` is left out. */
kiln_value *kn_net_weight(kiln_net *net, const char *layer, const char *leaf, kn_weight weight);
/* A constant from a copy of `data`. */
kiln_value *kn_net_data(kiln_net *net, const char *name, const kn_type *type, const void *data);

/* Checks the weights, and hands over the graph and the weights that its layers took. */
kiln_status kn_net_finish(kiln_net *net, kn_notes *notes, kn_graph **graph, kiln_dict **weights);

#endif
