"""MobileNetV1 and V2 for MindSpore, with the names and arithmetic of its model zoo."""

import mindspore
from mindspore import nn, ops

V1_BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5]
V1_BLOCKS += [(1024, 2), (1024, 1)]
V2_STAGES = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]


def average(x):
    """An axis at a time: beside NumPy 2, MindSpore 2.10 fails on its first tuple of axes."""
    return x.mean(3).mean(2)


class Average(nn.Cell):
    def construct(self, x):
        return average(x)


class V1(nn.Cell):
    def __init__(self, classes):
        super().__init__()
        convolutions = [nn.Conv2d(3, 32, 3, 2, "same")]
        for channels, stride in V1_BLOCKS:
            given = convolutions[-1].out_channels
            convolutions.append(nn.Conv2d(given, given, 3, stride, "same", group=given))
            convolutions.append(nn.Conv2d(given, channels, 1, 1, "same"))
        self.network = nn.SequentialCell(
            [nn.SequentialCell(c, nn.BatchNorm2d(c.out_channels), nn.ReLU6()) for c in convolutions]
        )
        self.fc = nn.Dense(1024, classes)

    def construct(self, x):
        return self.fc(average(self.network(x)))


def eights(exact):
    nearest = max(8, int(exact + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * exact else nearest


def depthwise(channels, stride):
    return nn.Conv2d(channels, channels, 3, stride, "pad", 1, group=channels)


class RowDepthwise(nn.Cell):
    """Stands in for DepthwiseConv2dNative, which ran only on Ascend: its filter is [1, C, 3, 3]."""

    def __init__(self, channels, stride):
        super().__init__()
        self.out_channels, self.stride = channels, stride
        self.weight = mindspore.Parameter(ops.zeros((1, channels, 3, 3)), name="weight")

    def construct(self, x):
        weight = self.weight.transpose(1, 0, 2, 3)
        return ops.conv2d(x, weight, None, self.stride, "pad", 1, groups=self.out_channels)


class Unit(nn.Cell):
    def __init__(self, convolution):
        super().__init__()
        norm = nn.BatchNorm2d(convolution.out_channels)
        self.features = nn.SequentialCell(convolution, norm, nn.ReLU6())

    def construct(self, x):
        return self.features(x)


class Block(nn.Cell):
    def __init__(self, given, channels, stride, expands, make_depthwise):
        super().__init__()
        inner = given * 6 if expands else given
        cells = [Unit(nn.Conv2d(given, inner, 1))] if expands else []
        cells.append(Unit(make_depthwise(inner, stride)))
        cells += [nn.Conv2d(inner, channels, 1), nn.BatchNorm2d(channels)]
        self.conv = nn.SequentialCell(cells)
        self.is_residual = stride == 1 and given == channels

    def construct(self, x):
        return x + self.conv(x) if self.is_residual else self.conv(x)


def last_channels(width):
    return eights(1280 * max(1, width))


class Backbone(nn.Cell):
    def __init__(self, width=1, make_depthwise=depthwise):
        super().__init__()
        given = eights(32 * width)
        cells = [Unit(nn.Conv2d(3, given, 3, 2, "pad", 1))]
        for stage, (unscaled, count, stride) in enumerate(V2_STAGES):
            channels = eights(unscaled * width)
            for step in [stride] + [1] * (count - 1):
                cells.append(Block(given, channels, step, stage > 0, make_depthwise))
                given = channels
        cells.append(Unit(nn.Conv2d(given, last_channels(width), 1)))
        self.features = nn.SequentialCell(cells)

    def construct(self, x):
        return self.features(x)


class Head(nn.Cell):
    """Until 2021 the dense layer was the last cell of `head`, and had no name of its own."""

    def __init__(self, classes, width=1, activation="none", has_dropout=False, is_old=False):
        super().__init__()
        cells = [Average(), nn.Dropout(p=0.8)] if has_dropout else [Average()]
        dense = nn.Dense(last_channels(width), classes)
        self.head = nn.SequentialCell([*cells, dense] if is_old else cells)
        self.dense = nn.Identity() if is_old else dense
        self.last = {"none": nn.Identity, "softmax": nn.Softmax, "sigmoid": nn.Sigmoid}[
            activation
        ]()

    def construct(self, x):
        return self.last(self.dense(self.head(x)))


class Joined(nn.Cell):
    def __init__(self, backbone, head):
        super().__init__(auto_prefix=False)
        self.backbone, self.head = backbone, head

    def construct(self, x):
        return self.head(self.backbone(x))
