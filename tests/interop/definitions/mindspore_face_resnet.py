"""The model zoo's FaceRecognition backbone in MindSpore, written here with the same parameter
names. `sums` is the type in which a block adds: float16 in the original."""

from dataclasses import dataclass

import mindspore
from mindspore import nn, ops


@dataclass
class Options:
    sums: mindspore.Type
    emb_size: int = 256
    pre_bn: int = 0
    inference: int = 1
    use_se: int = 0
    act_type: str = "relu"
    use_drop: int = 0

    def activation(self, width):
        return nn.PReLU(width) if self.act_type == "prelu" else nn.ReLU()

    def leading_norm(self, width):
        return nn.BatchNorm2d(width) if self.pre_bn else nn.Identity()


def conv(inputs, outputs, kernel, stride=1):
    return nn.Conv2d(inputs, outputs, kernel, stride, "pad", kernel // 2, weight_init="zeros")


class Excitation(nn.Cell):
    def __init__(self, width, options):
        super().__init__()
        self.sums = options.sums
        self.fc1 = nn.Dense(width, width // 16)
        self.act_layer = options.activation(width // 16)
        self.fc2 = nn.Dense(width // 16, width)

    def construct(self, x):
        gate = ops.sigmoid(self.fc2(self.act_layer(self.fc1(x.mean((2, 3))))))
        return x * ops.cast(gate, self.sums).reshape(*gate.shape, 1, 1)


class Block(nn.Cell):
    def __init__(self, inputs, width, stride, options):
        super().__init__()
        self.sums = options.sums
        self.bn1 = options.leading_norm(inputs)
        self.conv1 = conv(inputs, width, 3)
        self.bn2 = nn.BatchNorm2d(width)
        self.act_layer = options.activation(width)
        self.conv2 = conv(width, width, 3, stride)
        self.bn3 = nn.BatchNorm2d(width)
        self.se = Excitation(width, options) if options.use_se else nn.Identity()

    def construct(self, x, shortcut):
        x = self.act_layer(self.bn2(self.conv1(self.bn1(x))))
        x = self.se(self.bn3(self.conv2(x)))
        return ops.cast(ops.cast(x, self.sums) + ops.cast(shortcut, self.sums), mindspore.float32)


class Shortcut(nn.Cell):
    def __init__(self, inputs, width):
        super().__init__()
        self.conv1 = conv(inputs, width, 1, 2)
        self.bn1 = nn.BatchNorm2d(width)

    def construct(self, x):
        return self.bn1(self.conv1(x))


class Stage(nn.Cell):
    def __init__(self, inputs, width, depth, options):
        super().__init__()
        self.downsample = Shortcut(inputs, width)
        rest = [Block(width, width, 1, options) for _ in range(depth - 1)]
        self.layers = nn.CellList([Block(inputs, width, 2, options), *rest])

    def construct(self, x):
        shortcut = self.downsample(x)
        for block in self.layers:
            x = shortcut = block(x, shortcut)
        return x


class Head(nn.Cell):
    def __init__(self, options):
        super().__init__()
        size = options.emb_size
        self.bn1 = options.leading_norm(512)
        self.drop = nn.Dropout(p=0.6) if options.use_drop else nn.Identity()
        self.fc1 = nn.Dense(512 * 7 * 7, size)
        self.bn2 = nn.Identity() if options.inference else nn.BatchNorm1d(size, affine=False)

    def construct(self, x):
        return self.bn2(self.fc1(ops.flatten(self.drop(self.bn1(x)))))


class FaceResNet(nn.Cell):
    def __init__(self, depths, options):
        super().__init__()
        self.conv1 = conv(3, 64, 3)
        self.bn1 = nn.BatchNorm2d(64)
        self.prelu = options.activation(64)
        self.layer1 = Stage(64, 64, depths[0], options)
        self.layer2 = Stage(64, 128, depths[1], options)
        self.layer3 = Stage(128, 256, depths[2], options)
        self.layer4 = Stage(256, 512, depths[3], options)
        self.head = Head(options)

    def construct(self, x):
        x = self.prelu(self.bn1(self.conv1(x)))
        return self.head(self.layer4(self.layer3(self.layer2(self.layer1(x)))))
