/* The backbone of FaceRecognition in MindSpore's model zoo: the face network of face.h, with the
 * options of that project's configuration files.
 *
 * The original rounds both terms of every sum, and the excitation's gate, to float16 for the sake
 * of its accelerator. That is no part of what it learned, so everything here stays float32. */
#include "zoo/face.h"

enum { PRE_BN = KN_FACE_OPTION_OWN, INFERENCE, USE_SE, ACT_TYPE, USE_DROP };
enum { RELU, PRELU };

static const kn_face_layout mindspore_layout = {
    .block = "layer$S.layers.$i",
    .activation = "act_layer",
    .shortcut = "layer$S.downsample",
    .shortcut_unit = {"conv1", "bn1"},
    .map_norm = "head.bn1",
    .dense = "head.fc1",
    .embedding_norm = "head.bn2",
};

static kiln_value *define(const kn_design *design, kiln_value *x) {
    kn_face_parts parts = {
        .leading_norms = design->values[PRE_BN] != 0,
        .prelu = design->values[ACT_TYPE] == PRELU,
        .excitation = design->values[USE_SE] != 0,
        .embedding_norm = design->values[INFERENCE] == 0,
    };
    x = kn_face_define(design, x, parts);
    /* The model zoo trains with the last batch norm and exports the same checkpoint without it. */
    if (x && !parts.embedding_norm)
        kn_binder_leave_out(&x->net->binder, "head.bn2.");
    return x;
}

static bool has_embedding_norm(const kn_design *design, kn_checkpoint *checkpoint) {
    const kn_face_layout *names = design->origin->layout;
    return kn_has_weight(checkpoint, names->embedding_norm, design->origin->conventions->mean);
}

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const kn_conventions *leaves = design->origin->conventions;
    kn_face_measure(design, checkpoint);
    kn_design_offer(design, PRE_BN, kn_has_weight(checkpoint, "layer1.layers.0.bn1", leaves->mean));
    kn_design_offer(design, INFERENCE, !has_embedding_norm(design, checkpoint));
    kn_design_offer(design, USE_SE,
                    kn_has_weight(checkpoint, "layer1.layers.0.se.fc1", leaves->weight));
    kn_design_offer(design, ACT_TYPE,
                    kn_has_weight(checkpoint, "prelu", leaves->slope) ? PRELU : RELU);
}

static kiln_status explain(const kn_design *design, kn_checkpoint *checkpoint, kn_notes *notes) {
    if (!design->is_set[USE_DROP])
        KN_TRY(KN_NOTE(notes, "assumed use_drop=false; a checkpoint cannot show it, and it changes "
                              "nothing outside training"));
    if (!has_embedding_norm(design, checkpoint))
        return KILN_OK;
    if (design->values[INFERENCE] != 0)
        return KN_NOTE(notes, "inference=true leaves out the checkpoint's batch norm head.bn2");
    if (design->is_set[INFERENCE])
        return KILN_OK;
    return KN_NOTE(notes, "assumed inference=false, since the checkpoint has head.bn2; the model "
                          "zoo's export script leaves that batch norm out, and gives other "
                          "embeddings (--set inference=true)");
}

/* The defaults are those that the model zoo exports with. */
static const kn_option options[] = {
    KN_FACE_OPTIONS(256),
    KN_FLAG_OPTION("pre_bn", "a batch norm before each block and before the head", false),
    KN_FLAG_OPTION("inference", "leaves out the embedding's batch norm, head.bn2", true),
    KN_FLAG_OPTION("use_se", "squeeze-and-excitation in each block", false),
    KN_WORD_OPTION("act_type", "the activation", "relu", "prelu"),
    KN_FLAG_OPTION("use_drop", "dropout in the head, which acts only in training", false),
    {NULL},
};

static const kn_origin origins[] = {
    {"mindspore", &kn_mindspore_conventions, &mindspore_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_FACE_PREPROCESSING},
    {NULL},
};

/* The model zoo's r49 and r50 are the same network, and recognition gives the first name. */
static const kn_network networks[] = {
    {"face_resnet9", &(const kn_face_depth){{1, 1, 1, 1}}},
    {"face_resnet18", &(const kn_face_depth){{2, 2, 2, 2}}},
    {"face_resnet34", &(const kn_face_depth){{3, 4, 6, 3}}},
    {"face_resnet50", &(const kn_face_depth){{3, 4, 14, 3}}},
    {"face_resnet49", &(const kn_face_depth){{3, 4, 14, 3}}},
    {"face_resnet74", &(const kn_face_depth){{3, 6, 24, 3}}},
    {"face_resnet90", &(const kn_face_depth){{3, 8, 30, 3}}},
    {"face_resnet100", &(const kn_face_depth){{3, 13, 30, 3}}},
    {"face_resnet101", &(const kn_face_depth){{3, 4, 23, 3}}},
    {"face_resnet152", &(const kn_face_depth){{3, 8, 36, 3}}},
    {"face_resnet200", &(const kn_face_depth){{3, 24, 36, 3}}},
    {"face_resnet269", &(const kn_face_depth){{3, 30, 48, 8}}},
    {NULL},
};

const kn_family kn_family_face_resnet = {
    .name = "face_resnet",
    .description = "face embeddings of FaceRecognition in MindSpore's model zoo",
    .image_size = KN_FACE_SIZE,
    .options = options,
    .origins = origins,
    .networks = networks,
    .define = define,
    .adjust_ends = kn_face_ends,
    .measure = measure,
    .explain = explain,
};
