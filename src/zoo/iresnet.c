/* insightface's IResNet, from its arcface_torch: the face network of face.h with PReLU and every
 * batch norm. */
#include "zoo/face.h"

static const kn_face_layout insightface_layout = {
    .block = "layer$S.$i",
    .activation = "prelu",
    .shortcut = "layer$S.0.downsample",
    .shortcut_unit = {"0", "1"},
    .map_norm = "bn2",
    .dense = "fc",
    .embedding_norm = "features",
};

static kiln_value *define(const kn_design *design, kiln_value *x) {
    return kn_face_define(
        design, x, (kn_face_parts){.leading_norms = true, .prelu = true, .embedding_norm = true});
}

static const kn_option options[] = {KN_FACE_OPTIONS(512), {NULL}};

static const kn_origin origins[] = {
    {"insightface", &kn_torch_conventions, &insightface_layout, 1e-5f, KN_PAD_EXPLICIT, NULL,
     KN_FACE_PREPROCESSING},
    {NULL},
};

static const kn_network networks[] = {
    {"iresnet18", &(const kn_face_depth){{2, 2, 2, 2}}},
    {"iresnet34", &(const kn_face_depth){{3, 4, 6, 3}}},
    {"iresnet50", &(const kn_face_depth){{3, 4, 14, 3}}},
    {"iresnet100", &(const kn_face_depth){{3, 13, 30, 3}}},
    {"iresnet200", &(const kn_face_depth){{6, 26, 60, 6}}},
    {NULL},
};

const kn_family kn_family_iresnet = {
    .name = "iresnet",
    .description = "insightface's IResNet (ArcFace) face embeddings",
    .image_size = KN_FACE_SIZE,
    .options = options,
    .origins = origins,
    .networks = networks,
    .define = define,
    .adjust_ends = kn_face_ends,
    .measure = kn_face_measure,
};
