#include "zoo/face.h"

#define EXCITATION_RATIO 16

/* No activation follows a sum, so seeded activations grow with every block. Shortcuts below the
 * usual gain take that back, and hold networks of 4 to 98 blocks near unit size. */
static float shortcut_gain(const kn_design *design) {
    const kn_face_depth *depth = design->network->variant;
    return depth->blocks[2] > 36 ? 0.5f : 0.625f;
}

static kiln_value *normalise(const kn_design *design, kiln_value *x, const char *name) {
    return kiln_batch_norm(x, name, design->origin->epsilon);
}

static kiln_value *activate(const kn_design *design, kiln_value *x, const char *name,
                            kn_face_parts parts) {
    return parts.prelu ? kiln_prelu(x, name) : design->origin->activation(x);
}

/* Scales each channel by a gate that is computed from the means of all (Hu et al., 2018). */
static kiln_value *excite(const kn_design *design, kiln_value *x, int64_t width,
                          kn_face_parts parts) {
    const kn_face_layout *names = design->origin->layout;
    kiln_net *net = kiln_value_net(x);
    if (!net)
        return NULL;
    kiln_scope_enter(net, "se");
    kiln_value *gate = kiln_flatten(kiln_global_avg_pool(x));
    gate = kiln_dense(gate, "fc1", KILN_DENSE(.features = width / EXCITATION_RATIO));
    gate = activate(design, gate, names->activation, parts);
    gate = kiln_sigmoid(kiln_dense(gate, "fc2", KILN_DENSE(.features = width)));
    kiln_value *axes = kn_net_data(net, "axes", &(kn_type){KILN_INT64, 1, {2}}, (int64_t[]){2, 3});
    gate = kn_net_apply(net, "gate", &kn_op_unsqueeze, NULL, (kiln_value *[]){gate, axes}, 2);
    x = kiln_mul(x, gate);
    kiln_scope_leave(net);
    return x;
}

static kiln_value *block(const kn_design *design, kiln_value *x, kn_block_place place,
                         kn_face_parts parts) {
    const kn_face_layout *names = design->origin->layout;
    kiln_net *net = kiln_value_net(x);
    int64_t width = (int64_t)64 << place.stage;
    int stride = place.index == 0 ? 2 : 1;

    kiln_value *shortcut = x;
    if (place.index == 0) {
        kiln_scope_enter(net, "%s", kn_place_name(names->shortcut, place).text);
        shortcut = kn_conv_norm(design, x, names->shortcut_unit,
                                KILN_CONV(.channels = width, .kernel = 1, .stride = 2),
                                shortcut_gain(design));
        kiln_scope_leave(net);
    }

    kiln_scope_enter(net, "%s", kn_place_name(names->block, place).text);
    if (parts.leading_norms)
        x = normalise(design, x, "bn1");
    x = kn_conv_norm(design, x, (kn_unit){"conv1", "bn2"},
                     KILN_CONV(.channels = width, .kernel = 3), KN_GAIN_ACTIVATED);
    x = activate(design, x, names->activation, parts);
    x = kn_conv_norm(design, x, (kn_unit){"conv2", "bn3"},
                     KILN_CONV(.channels = width, .kernel = 3, .stride = stride), KN_GAIN_RESIDUAL);
    if (parts.excitation)
        x = excite(design, x, width, parts);
    x = kiln_add(x, shortcut);
    kiln_scope_leave(net);
    return x;
}

kiln_value *kn_face_define(const kn_design *design, kiln_value *x, kn_face_parts parts) {
    const kn_face_layout *names = design->origin->layout;
    const kn_face_depth *depth = design->network->variant;
    x = kn_conv_norm(design, x, (kn_unit){"conv1", "bn1"}, KILN_CONV(.channels = 64, .kernel = 3),
                     KN_GAIN_ACTIVATED);
    x = activate(design, x, "prelu", parts);
    for (kn_block_place place = {0}; place.stage < KN_FACE_STAGES; place.stage++)
        for (place.index = 0; place.index < depth->blocks[place.stage]; place.index++)
            x = block(design, x, place, parts);
    if (parts.leading_norms)
        x = normalise(design, x, names->map_norm);
    x = kiln_dense(kiln_flatten(x), names->dense,
                   KILN_DENSE(.features = (int64_t)design->values[KN_FACE_EMB_SIZE]));
    return parts.embedding_norm ? normalise(design, x, names->embedding_norm) : x;
}

void kn_face_measure(kn_design *design, kn_checkpoint *checkpoint) {
    const kn_face_layout *names = design->origin->layout;
    const kn_conventions *leaves = design->origin->conventions;
    kn_design_offer(design, KN_OPTION_IN_CHANNELS,
                    (double)kn_measure(checkpoint, "conv1", leaves->weight, 1));
    kn_design_offer(design, KN_FACE_EMB_SIZE,
                    (double)kn_measure(checkpoint, names->dense, leaves->bias, 0));
}

void kn_face_ends(const kn_design *design, kn_ends *ends) {
    (void)design;
    ends->output = "embedding";
}
