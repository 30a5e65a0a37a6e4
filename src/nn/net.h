/* The net behind netkiln/net.h. Every layer goes through kn_net_apply, which infers the result's
 * type and then records a node or computes it.
 *
 * A value may also be a type alone, and then so is whatever is made from it. That is how a
 * definition goes on past a missing weight. A sketch is a net of nothing but such values: it tells
 * whether a checkpoint fits, and what a network costs, without touching a weight. */
#ifndef KN_NN_NET_H
#define KN_NN_NET_H

#include "functions/specialize.h"
#include "netkiln/program.h"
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

typedef struct kn_net_setup {
    const char *name;
    const kn_conventions *conventions;
    const kiln_dict *weights;
    uint64_t seed;
    bool is_sketch;
    bool stops_at_fault;        /* a missing or misshapen weight fails the net at once */
    const kn_checkpoint *index; /* of `weights`, from a caller who tries many nets; may be NULL */
} kn_net_setup;

struct kiln_net {
    kn_arena arena;
    kn_arena clearable; /* what kiln_net_clear frees */
    /* Where new values go: `clearable`, or in an eager net that of the running call or trip. */
    kn_arena *values;
    kn_net_setup setup;
    kn_binder binder;
    kn_graph *graph; /* NULL in an eager net; a sketch uses only its symbols */
    kn_eager *eager;
    KN_VECTOR(const char *) scopes; /* each is a whole prefix, with its final dot */
    kn_map weights;                 /* by name, so that layers can share them */
    kn_map name_uses, bindings;     /* both in `clearable` */
    kn_map parameters;
    kn_specializer *specializer;       /* of a recording net, made on first need */
    KN_VECTOR(kiln_tensor *) assigned; /* what an eager net's parameters hold */
    int open_calls;                    /* of the user's code */
    struct kn_eager_call *running;
    const kiln_value *pending; /* an eager recursive call, until it is returned */
    atomic_bool is_cancelled;
    double sketched_flops; /* of the values that are types alone */
    kiln_status status;
    char message[KN_MESSAGE_SIZE];
};

/* A recording net or a sketch. */
kiln_status kn_net_create(const kn_net_setup *setup, kiln_net **net);

/* Keeps `status` and this thread's message if it is the net's first failure. Tells whether the net
 * is still sound. */
bool kn_net_keep(kiln_net *net, kiln_status status);
static inline bool kn_net_is_sound(const kiln_net *net) {
    return net && net->status == KILN_OK;
}
/* `value`, as the net's, if `status` is good; otherwise NULL. Take its address first, so that the
 * call that sets it has run. */
kiln_value *kn_net_yield(kiln_net *net, kiln_status status, kiln_value *const *value);
/* Refuses NULL, and the values of other nets. */
kiln_status kn_net_check_values(const kiln_net *net, const char *user, kiln_value *const *values,
                                size_t count);
kiln_status kn_net_specializer(kiln_net *net, kn_specializer **specializer);
const kn_symbols *kn_net_symbols(const kiln_net *net);

/* The open scopes, with their final dot. */
const char *kn_net_scope(const kiln_net *net);
/* The path of a new node: "relu", then "relu_1", as PyTorch's exporter counts. */
kiln_status kn_net_name_node(kiln_net *net, const char *name, const char **path);
/* A value that retains `tensor`, and is not constant. */
kiln_status kn_net_hold(kiln_net *net, kiln_tensor *tensor, kiln_value **value);
/* A tensor as it is, or what a parameter holds now. Anything else is an error. */
kiln_status kn_net_load(kiln_net *net, kiln_value *value, kiln_value **loaded);
/* The same for all the tensors and parameters in a tuple; a literal also takes its own type. */
kiln_status kn_net_settle(kiln_net *net, kiln_value *value, bool loads, kiln_value **settled);

/* `name` under the open scopes, beside the net's values; NULL if memory runs out. */
const char *kn_net_path(kiln_net *net, const char *name);

/* These three give NULL for a net that has failed, or fails now. */

/* `name` is relative to the open scopes, and gains a number if it has been used. Several
 * results come as a tuple. It is in apply.c. */
kiln_value *kn_net_apply(kiln_net *net, const char *name, const kn_op *op, const kn_attrs *attrs,
                         kiln_value *const *inputs, int count);
/* The weight `leaf` of the layer `layer`; the name in `weight` is left out. */
kiln_value *kn_net_weight(kiln_net *net, const char *layer, const char *leaf, kn_weight weight);
/* A constant from a copy of `data`. */
kiln_value *kn_net_data(kiln_net *net, const char *name, const kn_type *type, const void *data);

/* Casts operands to their common element type, if the operator is one that promotes. It is in
 * promote.c. */
kiln_status kn_net_promote(kiln_net *net, const kn_op *op, kiln_value **operands, int count);

/* Checks the weights, and hands over the graph and the weights that its layers took. */
kiln_status kn_net_finish(kiln_net *net, kn_notes *notes, kn_graph **graph, kiln_dict **weights);

#endif
