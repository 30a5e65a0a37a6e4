"""ResNet, ResNeXt and Wide ResNet."""

from zoo_cases import Case

NAMES = [
    *(f"resnet{depth}" for depth in (18, 34, 50, 101, 152)),
    *(f"resnext{kind}" for kind in ("50_32x4d", "101_32x4d", "101_32x8d", "101_64x4d")),
    *(f"wide_resnet{depth}_2" for depth in (50, 101)),
]
CASES = [Case(origin, name) for origin in ("torchvision", "timm") for name in NAMES]


def GAINS(shapes):
    last = "bn3" if "layer1.0.bn3.weight" in shapes else "bn2"
    return [(rf"layer\d\.\d+\.{last}", 0.125), (r"layer\d\.0\.downsample\.1", 0.75)]


def build(case):
    import timm
    from torchvision import models

    if case.origin == "timm":
        return timm.create_model(case.network, num_classes=case.classes)
    if case.network == "resnext101_32x4d":  # torchvision can build it, but has no name for it
        block, layers = models.resnet.Bottleneck, [3, 4, 23, 3]
        return models.ResNet(block, layers, case.classes, groups=32, width_per_group=4)
    return models.get_model(case.network, num_classes=case.classes)
