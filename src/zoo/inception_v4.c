/* Inception-v4 (Szegedy et al., 2016). Every block is a few branches that read the same input and
 * are joined on the channels, so the network is mostly tables. */
#include "zoo/family.h"

#define MAX_STEPS 5
#define MAX_BRANCHES 4

/* KEEP pads to keep the size. TRIM and HALVE do not pad, and HALVE has a stride of 2. */
typedef enum step_kind { END, KEEP, TRIM, HALVE, MAX_POOL, AVERAGE_POOL } step_kind;

/* A 3x3 pool, or a convolution with its batch norm and activation. */
typedef struct step {
    step_kind kind;
    int channels, height, width;
} step;

/* Both lists end with END. */
typedef step branch[MAX_STEPS + 1];
typedef branch block[MAX_BRANCHES + 1];

static const step stem_steps[] = {{HALVE, 32, 3, 3}, {TRIM, 32, 3, 3}, {KEEP, 64, 3, 3}};

static const block stem_blocks[] = {
    {{{MAX_POOL}}, {{HALVE, 96, 3, 3}}},
    {{{KEEP, 64, 1, 1}, {TRIM, 96, 3, 3}},
     {{KEEP, 64, 1, 1}, {KEEP, 64, 1, 7}, {KEEP, 64, 7, 1}, {TRIM, 96, 3, 3}}},
    {{{HALVE, 192, 3, 3}}, {{MAX_POOL}}},
};

static const block inception_a = {
    {{KEEP, 96, 1, 1}},
    {{KEEP, 64, 1, 1}, {KEEP, 96, 3, 3}},
    {{KEEP, 64, 1, 1}, {KEEP, 96, 3, 3}, {KEEP, 96, 3, 3}},
    {{AVERAGE_POOL}, {KEEP, 96, 1, 1}},
};

static const block reduction_a = {
    {{HALVE, 384, 3, 3}},
    {{KEEP, 192, 1, 1}, {KEEP, 224, 3, 3}, {HALVE, 256, 3, 3}},
    {{MAX_POOL}},
};

static const block inception_b = {
    {{KEEP, 384, 1, 1}},
    {{KEEP, 192, 1, 1}, {KEEP, 224, 1, 7}, {KEEP, 256, 7, 1}},
    {{KEEP, 192, 1, 1}, {KEEP, 192, 7, 1}, {KEEP, 224, 1, 7}, {KEEP, 224, 7, 1}, {KEEP, 256, 1, 7}},
    {{AVERAGE_POOL}, {KEEP, 128, 1, 1}},
};

static const block reduction_b = {
    {{KEEP, 192, 1, 1}, {HALVE, 192, 3, 3}},
    {{KEEP, 256, 1, 1}, {KEEP, 256, 1, 7}, {KEEP, 320, 7, 1}, {HALVE, 320, 3, 3}},
    {{MAX_POOL}},
};

/* Inception-C's middle branches each end in a fork: the last two steps read the same input. */
static const branch short_fork = {{KEEP, 384, 1, 1}, {KEEP, 256, 1, 3}, {KEEP, 256, 3, 1}};
static const branch long_fork = {
    {KEEP, 384, 1, 1}, {KEEP, 448, 3, 1}, {KEEP, 512, 1, 3}, {KEEP, 256, 1, 3}, {KEEP, 256, 3, 1}};

typedef struct layout {
    kn_unit unit; /* within the scope of a step */
    const char *stem_steps[3];
    const char *stem_scopes[3], *stem_branches[3][2];
    int first_block; /* the number in "features.N" of the first block after the stem */
    const char *branches[MAX_BRANCHES];
    const char *short_fork[3], *long_fork[5];
    const char *head;
    /* The batch norms before and after the head, which then ends in LogSoftmax; or NULL. */
    const char *features_norm, *head_norm;
} layout;

static const layout timm_layout = {
    .unit = {"conv", "bn"},
    .stem_steps = {"features.0", "features.1", "features.2"},
    .stem_scopes = {"features.3", "features.4", "features.5"},
    .stem_branches = {{"maxpool", "conv"}, {"branch0", "branch1"}, {"conv", "maxpool"}},
    .first_block = 6,
    .branches = {"branch0", "branch1", "branch2", "branch3"},
    .short_fork = {"branch1_0", "branch1_1a", "branch1_1b"},
    .long_fork = {"branch2_0", "branch2_1", "branch2_2", "branch2_3a", "branch2_3b"},
    .head = "last_linear",
};

static const layout mindspore_layout = {
    .unit = {"conv.conv", "conv.batchnorm"},
    .stem_steps = {"features.0.conv2d_1a_3x3", "features.0.conv2d_2a_3x3",
                   "features.0.conv2d_2b_3x3"},
    .stem_scopes = {"features.0", "features.0", "features.0"},
    .stem_branches = {{"mixed_3a_branch_0", "mixed_3a_branch_1"},
                      {"mixed_4a_branch_0", "mixed_4a_branch_1"},
                      {"mixed_5a_branch_0", "mixed_5a_branch_1"}},
    .first_block = 1,
    .branches = {"branch_0", "branch_1", "branch_2", "branch_3"},
    .short_fork = {"branch_1", "branch_1_1", "branch_1_2"},
    .long_fork = {"branch_2.0", "branch_2.1", "branch_2.2", "branch_2_1", "branch_2_2"},
    .head = "softmax.dense",
    .features_norm = "bn0",
    .head_norm = "softmax.batchnorm",
};

static kiln_value *convolve(const kn_design *design, kiln_value *x, step conv) {
    const layout *names = design->origin->layout;
    kiln_conv_options options =
        *KILN_CONV(.channels = conv.channels, .kernel = conv.height, .kernel_w = conv.width);
    options.stride = conv.kind == HALVE ? 2 : 1;
    if (conv.kind == KEEP) {
        options.padding = conv.height / 2;
        options.padding_w = conv.width > 1 ? conv.width / 2 : KILN_NO_PADDING;
    }
    x = kiln_conv2d(x, names->unit.conv, &options);
    x = kn_batch_norm(x, names->unit.norm, design->origin->epsilon, KN_GAIN_ACTIVATED);
    return design->origin->activation(x);
}

/* `number` follows the name, unless it is negative. */
static kiln_value *take_step(const kn_design *design, kiln_value *x, const char *name, int number,
                             step next) {
    kiln_net *net = kiln_value_net(x);
    if (number < 0)
        kiln_scope_enter(net, "%s", name);
    else
        kiln_scope_enter(net, "%s.%d", name, number);
    if (next.kind == MAX_POOL)
        x = kiln_max_pool2d(x, KILN_POOL(.kernel = 3, .stride = 2));
    else if (next.kind == AVERAGE_POOL)
        x = kiln_avg_pool2d(x, KILN_POOL(.kernel = 3, .stride = 1, .padding = 1));
    else
        x = convolve(design, x, next);
    kiln_scope_leave(net);
    return x;
}

/* The steps are numbered if there are several. */
static kiln_value *follow(const kn_design *design, kiln_value *x, const char *name,
                          const step *steps) {
    for (int i = 0; steps[i].kind != END; i++)
        x = take_step(design, x, name, steps[1].kind == END ? -1 : i, steps[i]);
    return x;
}

static kiln_value *mix(const kn_design *design, kiln_value *x, const char *const *names,
                       const block branches) {
    kiln_value *ends[MAX_BRANCHES];
    size_t count = 0;
    for (; branches[count][0].kind != END; count++)
        ends[count] = follow(design, x, names[count], branches[count]);
    return kiln_concat(ends, count, 1);
}

static void follow_fork(const kn_design *design, kiln_value *x, const char *const *names,
                        const step *steps, kiln_value *ends[2]) {
    for (; steps[2].kind != END; steps++, names++)
        x = take_step(design, x, *names, -1, *steps);
    for (int i = 0; i < 2; i++)
        ends[i] = take_step(design, x, names[i], -1, steps[i]);
}

/* The frameworks join each fork first. One join of all six gives the same with fewer copies. */
static kiln_value *inception_c(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    kiln_value *ends[6];
    ends[0] = follow(design, x, names->branches[0], (branch){{KEEP, 256, 1, 1}});
    follow_fork(design, x, names->short_fork, short_fork, &ends[1]);
    follow_fork(design, x, names->long_fork, long_fork, &ends[3]);
    ends[5] = follow(design, x, names->branches[3], (branch){{AVERAGE_POOL}, {KEEP, 256, 1, 1}});
    return kiln_concat(ends, 6, 1);
}

static kiln_value *stem(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    kiln_net *net = kiln_value_net(x);
    for (int i = 0; i < 3; i++)
        x = take_step(design, x, names->stem_steps[i], -1, stem_steps[i]);
    for (int i = 0; i < 3; i++) {
        kiln_scope_enter(net, "%s", names->stem_scopes[i]);
        x = mix(design, x, names->stem_branches[i], stem_blocks[i]);
        kiln_scope_leave(net);
    }
    return x;
}

static kiln_value *head(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    int64_t classes = (int64_t)design->values[KN_OPTION_CLASSES];
    if (!names->head_norm || !classes)
        return kn_classify(design, x, names->head);
    /* This one batch norm has an epsilon of its own. */
    x = kiln_batch_norm(kiln_flatten(kiln_global_avg_pool(x)), names->features_norm, 1e-3f);
    x = kiln_dense(x, names->head, KILN_DENSE(.features = classes));
    x = kiln_batch_norm(x, names->head_norm, design->origin->epsilon);
    return kn_net_apply(kiln_value_net(x), "log_softmax", &kn_op_log_softmax,
                        &(kn_attrs){.axis = 1}, &x, 1);
}

static kiln_value *define(const kn_design *design, kiln_value *x) {
    static const struct {
        const branch *branches; /* NULL for Inception-C */
        int repeats;
    } stages[] = {
        {inception_a, 4}, {reduction_a, 1}, {inception_b, 7}, {reduction_b, 1}, {NULL, 3}};
    const layout *names = design->origin->layout;
    kiln_net *net = kiln_value_net(x);
    x = stem(design, x);
    int number = names->first_block;
    for (size_t stage = 0; stage < sizeof stages / sizeof *stages; stage++)
        for (int i = 0; i < stages[stage].repeats; i++) {
            const branch *branches = stages[stage].branches;
            kiln_scope_enter(net, "features.%d", number++);
            x = branches ? mix(design, x, names->branches, branches) : inception_c(design, x);
            kiln_scope_leave(net);
        }
    return head(design, x);
}

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const layout *names = design->origin->layout;
    kn_name first;
    (void)snprintf(first.text, sizeof first.text, "%s.%s", names->stem_steps[0], names->unit.conv);
    kn_measure_ends(design, checkpoint, first.text, names->head);
}

static const kn_option options[] = {KN_COMMON_OPTIONS(1000, 3), {NULL}};

static const kn_origin origins[] = {
    {"timm", &kn_torch_conventions, &timm_layout, 1e-3f, KN_PAD_EXPLICIT, kiln_relu,
     "{\"input_size\": [3, 299, 299], \"interpolation\": \"bicubic\", \"crop_pct\": 0.875, "
     "\"mean\": [0.5, 0.5, 0.5], \"std\": [0.5, 0.5, 0.5]}"},
    /* Its "same" padding is only ever used with odd kernels at stride 1, where it is symmetric. */
    {"mindspore", &kn_mindspore_conventions, &mindspore_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     "{\"input_size\": [3, 299, 299], \"interpolation\": \"bilinear\", \"crop_pct\": 1.0}"},
    {NULL},
};

static const kn_network networks[] = {{"inception_v4"}, {NULL}};

const kn_family kn_family_inception_v4 = {
    .name = "inception_v4",
    .description = "Inception-v4 image classifier",
    .image_size = 299,
    .options = options,
    .origins = origins,
    .networks = networks,
    .define = define,
    .measure = measure,
};
