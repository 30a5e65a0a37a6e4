"""VGG, with and without batch norm."""

from zoo_cases import SHAPE, Case

NAMES = [f"vgg{depth}{norm}" for norm in ("", "_bn") for depth in (11, 13, 16, 19)]
# What the head is given: 7x7, then 12x12, 14x7 and 9x3. The other cases give it 2x1.
SHAPES = {
    "vgg16": (1, 3, 224, 224),
    "vgg11": (1, 3, 384, 384),
    "vgg11_bn": (1, 3, 448, 224),
    "vgg13": (2, 3, 300, 100),
}
# The head has 120 million weights. Between them these cover every depth and origin.
LIGHT = {("torchvision", "vgg16_bn"), ("timm", "vgg19"), ("paddle", "vgg13_bn")}

CASES = [
    *(
        Case(origin, name, shape=SHAPES.get(name, SHAPE), heavy=(origin, name) not in LIGHT)
        for origin in ("torchvision", "timm", "paddle")
        for name in NAMES
    ),
    Case("mindspore", "vgg16", shape=SHAPES["vgg16"], heavy=True),
    *(Case("mindspore", name, {"image_size": 64}, shape=(2, 3, 67, 70)) for name in NAMES),
    Case("mindspore", "vgg11_bn", {"image_size": 32, "has_bias": "true"}, shape=(2, 3, 32, 32)),
]


def build(case):
    plain, has_norm = case.network.removesuffix("_bn"), case.network.endswith("_bn")
    if case.origin == "torchvision":
        import torchvision

        return torchvision.models.get_model(case.network, num_classes=case.classes)
    if case.origin == "timm":
        import timm

        return timm.create_model(case.network, num_classes=case.classes)
    if case.origin == "paddle":
        from paddle.vision import models

        return getattr(models, plain)(batch_norm=has_norm, num_classes=case.classes)
    from definitions.mindspore_classic import Vgg

    size = case.settings.get("image_size", 224)
    return Vgg(plain, case.classes, has_norm, "has_bias" in case.settings, size)
