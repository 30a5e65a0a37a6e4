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
]

STAGE_STARTS = "1|2|4|7|11|14|17"
GAINS = [
    (r"blocks\.0\.0\.bn2|blocks\.\d\.0\.bn3", 0.75),
    (r"blocks\.\d\.\d\.bn3", 0.125),
    (rf"features\.1\.conv\.2|features\.({STAGE_STARTS})\.conv\.3", 0.75),
    (r"features\.\d+\.conv\.3", 0.125),
]


def build(case):
    import timm
    import torchvision

    if case.origin == "timm":
        name = "mobilenetv2_100" if case.network == "mobilenet_v2" else case.network
        return timm.create_model(name, num_classes=case.classes)
    width = case.settings.get("width", 1.0)
    return torchvision.models.mobilenet_v2(num_classes=case.classes, width_mult=width)
