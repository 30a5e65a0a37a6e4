"""ResNet, ResNeXt and Wide ResNet."""

import re

from zoo_cases import Case

BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
RESNETS = [f"resnet{depth}" for depth in BLOCKS]
WIDE = ["wide_resnet50_2", "wide_resnet101_2"]
TORCH_RESNEXTS = [f"resnext{kind}" for kind in ("50_32x4d", "101_32x4d", "101_32x8d", "101_64x4d")]
PADDLE_RESNEXTS = [f"resnext{depth}_{groups}x4d" for depth in (50, 101, 152) for groups in (32, 64)]
NAMES = {
    "torchvision": RESNETS + TORCH_RESNEXTS + WIDE,
    "timm": RESNETS + TORCH_RESNEXTS + WIDE,
    "paddle": RESNETS + PADDLE_RESNEXTS + WIDE,
    "paddle2021": PADDLE_RESNEXTS,
    "mindspore": [*RESNETS, "resnext50_32x4d", "resnext101_64x4d"],
    "mindspore_ascend": ["resnext50_32x4d", "resnext101_32x4d"],
}


def depth_of(name):
    return int(re.search(r"\d+", name)[0])


def case_of(origin, name):
    # Every run checks each network from one origin, and each origin on its shallower networks.
    is_first = origin == next(key for key, names in NAMES.items() if name in names)
    is_large = depth_of(name) > 50 and (origin, name) != ("mindspore", "resnet101")
    # SAME padding differs from the others' only on a side that is even.
    shape = {"shape": (2, 3, 64, 61)} if origin.startswith("mindspore") else {}
    return Case(origin, name, heavy=is_large and not is_first, **shape)


CASES = [case_of(origin, name) for origin, names in NAMES.items() for name in names]


def GAINS(shapes):
    last = "bn3" if any(".bn3." in name for name in shapes) else "bn2d?"
    return [
        (rf".*layer\d\.\d+\.{last}|bb_.*\.conv2\._batch_norm", 0.125),
        (r".*\.(downsample\.1|down_sample_layer\.1|down_sample\.bn|short\._batch_norm)", 0.75),
    ]


def build_in_torch(case):
    import timm
    from torchvision import models

    if case.origin == "timm":
        return timm.create_model(case.network, num_classes=case.classes)
    if case.network == "resnext101_32x4d":  # torchvision can build it, but has no name for it
        block = models.resnet.Bottleneck
        return models.ResNet(block, BLOCKS[101], case.classes, groups=32, width_per_group=4)
    return models.get_model(case.network, num_classes=case.classes)


def build(case):
    if case.framework == "torch":
        return build_in_torch(case)
    if case.origin == "paddle":
        from paddle.vision import models

        return getattr(models, case.network)(num_classes=case.classes)
    depth = depth_of(case.network)
    groups = 64 if "64x" in case.network else 32
    if case.origin == "paddle2021":
        from definitions import paddle2021

        return paddle2021.resnext(BLOCKS[depth], groups, case.classes)
    from definitions import mindspore_resnets

    if case.network in RESNETS:
        return mindspore_resnets.ResNet(BLOCKS[depth], depth < 50, case.classes)
    on_ascend = case.origin == "mindspore_ascend"
    return mindspore_resnets.ResNeXt(BLOCKS[depth], groups, case.classes, on_ascend)
