"""MobileNetV1."""

from zoo_cases import Case

CASES = [
    Case("timm", "mobilenet_v1"),
    *(Case("timm", f"mobilenetv1_{width}", recognised_as="mobilenet_v1") for width in (100, 125)),
    Case("paddle", "mobilenet_v1"),
    Case("paddle2021", "mobilenet_v1"),
    # Paddle truncates where timm rounds, which at 0.35 leaves 11, 22, 44, 89, 179 and 358 channels.
    Case("paddle", "mobilenet_v1", {"width": 0.35}),
    Case("paddle2021", "mobilenet_v1", {"width": 0.5}),
    # SAME padding differs from the others' only on a side that is even.
    Case("mindspore", "mobilenet_v1", shape=(2, 3, 64, 61)),
]


def build(case):
    width = case.settings.get("width", 1.0)
    if case.origin == "timm":
        import timm

        name = "mobilenetv1_100" if case.network == "mobilenet_v1" else case.network
        return timm.create_model(name, num_classes=case.classes)
    if case.origin == "paddle":
        from paddle.vision import models

        return models.mobilenet_v1(scale=width, num_classes=case.classes)
    if case.origin == "paddle2021":
        from definitions import paddle2021

        return paddle2021.mobilenet_v1(case.classes, width)
    from definitions import mindspore_mobilenets

    return mindspore_mobilenets.V1(case.classes)
