"""MobileNetV2."""

from zoo_cases import Case

CASES = [
    Case("torchvision", "mobilenet_v2"),
    # At 0.25 the first block is residual; above 1 the last convolution grows.
    *(Case("torchvision", "mobilenet_v2", {"width": width}) for width in (0.25, 0.6, 1.3)),
    Case("timm", "mobilenet_v2"),
    *(
        Case("timm", f"mobilenetv2_{width}", recognised_as="mobilenet_v2")
        for width in ("035", "050", "075", "100", "140")
    ),
    Case("paddle", "mobilenet_v2"),
    *(Case("paddle", "mobilenet_v2", {"width": width}) for width in (0.5, 1.5)),
    *(Case(f"mindspore{year}", "mobilenet_v2") for year in ("", 2021, 2020)),
    Case("mindspore", "mobilenet_v2", {"width": 0.75}),
    Case("mindspore2021", "mobilenet_v2", {"has_dropout": True}),
    *(
        Case("mindspore", "mobilenet_v2", {"activation": name}, hints=("activation",))
        for name in ("softmax", "sigmoid")
    ),
    Case(
        "mindspore",
        "mobilenet_v2",
        {"part": "head", "width": 1.5},
        shape=(2, 1920, 3, 2),
        hints=("part",),
    ),
]

STAGE_STARTS = "1|2|4|7|11|14|17"
GAINS = [
    (r"blocks\.0\.0\.bn2|blocks\.\d\.0\.bn3", 0.75),
    (r"blocks\.\d\.\d\.bn3", 0.125),
    (rf"features\.1\.conv\.2|features\.({STAGE_STARTS})\.conv\.3", 0.75),
    (r"features\.\d+\.conv\.3", 0.125),
]


def build_in_mindspore(case):
    from definitions import mindspore_mobilenets as ours

    settings = dict(case.settings)
    part = settings.pop("part", "whole")
    head = ours.Head(case.classes, **settings, is_old=case.origin != "mindspore")
    if part == "head":
        return head
    depthwise = ours.RowDepthwise if case.origin == "mindspore2020" else ours.depthwise
    backbone = ours.Backbone(settings.get("width", 1), depthwise)
    return backbone if part == "backbone" else ours.Joined(backbone, head)


def build(case):
    width = case.settings.get("width", 1.0)
    if case.framework == "mindspore":
        return build_in_mindspore(case)
    if case.origin == "paddle":
        from paddle.vision import models

        return models.mobilenet_v2(scale=width, num_classes=case.classes)
    import timm
    import torchvision

    if case.origin == "timm":
        name = "mobilenetv2_100" if case.network == "mobilenet_v2" else case.network
        return timm.create_model(name, num_classes=case.classes)
    return torchvision.models.mobilenet_v2(num_classes=case.classes, width_mult=width)
