"""The face ResNet of MindSpore's model zoo."""

from zoo_cases import Case

DEPTHS = {
    9: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    49: (3, 4, 14, 3),
    50: (3, 4, 14, 3),
    74: (3, 6, 24, 3),
    90: (3, 8, 30, 3),
    100: (3, 13, 30, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}
# The first stage of the model zoo's training.
TRAINING = {"pre_bn": 1, "use_se": 1, "inference": 0, "use_drop": 1}


def face(depth, fp16=True, **settings):
    return Case(
        "mindspore",
        f"face_resnet{depth}",
        {"emb_size": 32} | settings,
        classes=None,
        shape=(2 if depth == 9 else 1, 3, 112, 112),
        fp16=fp16,
        recognised_as="face_resnet50" if depth == 49 else "",
        heavy=depth > 34,
    )


CASES = [
    *(face(depth) for depth in DEPTHS),
    face(18, **TRAINING),
    face(100, **TRAINING),
    # The fp16 tolerance could hide a small fault, so each option is also run with sums in float32.
    face(9, fp16=False, pre_bn=1),
    face(9, fp16=False, inference=0),
    face(9, fp16=False, use_se=1),
    face(9, fp16=False, act_type="prelu"),
    face(9, fp16=False, use_drop=1),
    face(18, fp16=False, act_type="prelu", **TRAINING),
]


def GAINS(shapes):
    shortcut = 0.5 if "layer3.layers.36.conv1.weight" in shapes else 0.625
    return [(r"layer\d\.layers\.\d+\.bn3", 0.125), (r"layer\d\.downsample\.bn1", shortcut)]


def build(case):
    import mindspore
    from definitions.mindspore_face_resnet import FaceResNet, Options

    options = Options(mindspore.float16 if case.fp16 else mindspore.float32, **case.settings)
    return FaceResNet(DEPTHS[int(case.network.removeprefix("face_resnet"))], options)
