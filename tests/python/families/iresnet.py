"""insightface's IResNet."""

from zoo_cases import Case

DEPTHS = {
    "iresnet18": (2, 2, 2, 2),
    "iresnet34": (3, 4, 6, 3),
    "iresnet50": (3, 4, 14, 3),
    "iresnet100": (3, 13, 30, 3),
    "iresnet200": (6, 26, 60, 6),
}
CASES = [
    Case(
        "insightface",
        name,
        {"emb_size": 32},
        classes=None,
        shape=(2 if name == "iresnet18" else 1, 3, 112, 112),
        heavy=sum(depths) > 24,
    )
    for name, depths in DEPTHS.items()
]


def GAINS(shapes):
    shortcut = 0.5 if "layer3.36.conv1.weight" in shapes else 0.625
    return [(r"layer\d\.\d+\.bn3", 0.125), (r"layer\d\.0\.downsample\.1", shortcut)]


def build(case):
    from definitions.insightface_iresnet import iresnet

    return iresnet(DEPTHS[case.network], case.settings["emb_size"])
