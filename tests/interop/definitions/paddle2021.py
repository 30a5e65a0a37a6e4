"""The two networks whose names paddle.vision has changed since 2021, with their names of then."""

from paddle import nn
from paddle.nn.functional import relu

V1_BLOCKS = [
    ("conv2_1", 64, 1),
    ("conv2_2", 128, 2),
    ("conv3_1", 128, 1),
    ("conv3_2", 256, 2),
    ("conv4_1", 256, 1),
    ("conv4_2", 512, 2),
    *((f"conv5_{index}", 512, 1) for index in range(1, 6)),
    ("conv5_6", 1024, 2),
    ("conv6", 1024, 1),
]


def unit(norm_name, given, channels, kernel, stride=1, groups=1):
    conv = nn.Conv2D(given, channels, kernel, stride, kernel // 2, groups=groups, bias_attr=False)
    return [("_conv", conv), (norm_name, nn.BatchNorm2D(channels))]


def v1_unit(*shape):
    return nn.Sequential(*unit("_norm_layer", *shape), ("relu", nn.ReLU()))


def head(name, given, classes):
    return [
        ("average", nn.AdaptiveAvgPool2D(1)),
        ("flatten", nn.Flatten()),
        (name, nn.Linear(given, classes)),
    ]


def mobilenet_v1(classes, width):
    given = int(32 * width)
    layers = [("conv1", v1_unit(3, given, 3, 2))]
    for name, unscaled, stride in V1_BLOCKS:
        channels = int(unscaled * width)
        depthwise = ("_depthwise_conv", v1_unit(given, given, 3, stride, given))
        pointwise = ("_pointwise_conv", v1_unit(given, channels, 1))
        layers.append((name, nn.Sequential(depthwise, pointwise)))
        given = channels
    return nn.Sequential(*layers, *head("fc", given, classes))


def resnext_unit(*shape):
    return nn.Sequential(*unit("_batch_norm", *shape))


class GroupedBlock(nn.Layer):
    def __init__(self, given, channels, stride, groups):
        super().__init__()
        inner = channels * groups // 64
        self.conv0 = resnext_unit(given, inner, 1)
        self.conv1 = resnext_unit(inner, inner, 3, stride, groups)
        self.conv2 = resnext_unit(inner, channels, 1)
        self.short = (
            nn.Identity() if given == channels else resnext_unit(given, channels, 1, stride)
        )

    def forward(self, x):
        return relu(self.conv2(relu(self.conv1(relu(self.conv0(x))))) + self.short(x))


def resnext(counts, groups, classes):
    stem = resnext_unit(3, 64, 7, 2)
    layers = [("conv", stem), ("relu", nn.ReLU()), ("pool", nn.MaxPool2D(3, 2, 1))]
    given = 64
    for stage, count in enumerate(counts):
        for index in range(count):
            channels, stride = 256 << stage, 2 if stage and not index else 1
            layers.append((f"bb_{stage}_{index}", GroupedBlock(given, channels, stride, groups)))
            given = channels
    return nn.Sequential(*layers, *head("out", given, classes))
