"""The model zoo's Inception-v4 in MindSpore, written here with the same parameter names."""

from mindspore import nn, ops


class Unit(nn.Cell):
    def __init__(self, inputs, outputs, kernel, stride, pad_mode):
        super().__init__()
        self.conv = nn.Conv2dBnAct(
            inputs, outputs, kernel, stride, pad_mode, has_bn=True, activation="relu"
        )

    def construct(self, x):
        return self.conv(x)


def branch(inputs, *steps):
    """A step is a pool, or (channels, kernel, stride, pad mode)."""
    cells = []
    for step in steps:
        if isinstance(step, tuple):
            step, inputs = Unit(inputs, *step), step[0]
        cells.append(step)
    return cells[0] if len(cells) == 1 else nn.SequentialCell(cells)


def same(channels, height=1, width=1):
    return channels, (height, width), 1, "same"


def valid(channels, stride=1):
    return channels, 3, stride, "valid"


def largest():
    return nn.MaxPool2d(3, 2)


def average():
    return nn.AvgPool2d(3, 1, "same")


class Mixed(nn.Cell):
    def __init__(self, inputs, *branches):
        super().__init__()
        for number, steps in enumerate(branches):
            setattr(self, f"branch_{number}", branch(inputs, *steps))

    def construct(self, x):
        return ops.cat([cell(x) for cell in self.cells()], 1)


class Stem(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv2d_1a_3x3 = branch(3, valid(32, 2))
        self.conv2d_2a_3x3 = branch(32, valid(32))
        self.conv2d_2b_3x3 = branch(32, same(64, 3, 3))
        self.mixed_3a_branch_0 = largest()
        self.mixed_3a_branch_1 = branch(64, valid(96, 2))
        self.mixed_4a_branch_0 = branch(160, same(64), valid(96))
        self.mixed_4a_branch_1 = branch(160, same(64), same(64, 1, 7), same(64, 7, 1), valid(96))
        self.mixed_5a_branch_0 = branch(192, valid(192, 2))
        self.mixed_5a_branch_1 = largest()

    def construct(self, x):
        x = self.conv2d_2b_3x3(self.conv2d_2a_3x3(self.conv2d_1a_3x3(x)))
        x = ops.cat([self.mixed_3a_branch_0(x), self.mixed_3a_branch_1(x)], 1)
        x = ops.cat([self.mixed_4a_branch_0(x), self.mixed_4a_branch_1(x)], 1)
        return ops.cat([self.mixed_5a_branch_0(x), self.mixed_5a_branch_1(x)], 1)


def inception_a():
    return Mixed(
        384,
        [same(96)],
        [same(64), same(96, 3, 3)],
        [same(64), same(96, 3, 3), same(96, 3, 3)],
        [average(), same(96)],
    )


def reduction_a():
    return Mixed(384, [valid(384, 2)], [same(192), same(224, 3, 3), valid(256, 2)], [largest()])


def inception_b():
    return Mixed(
        1024,
        [same(384)],
        [same(192), same(224, 1, 7), same(256, 7, 1)],
        [same(192), same(192, 7, 1), same(224, 1, 7), same(224, 7, 1), same(256, 1, 7)],
        [average(), same(128)],
    )


def reduction_b():
    return Mixed(
        1024,
        [same(192), valid(192, 2)],
        [same(256), same(256, 1, 7), same(320, 7, 1), valid(320, 2)],
        [largest()],
    )


class InceptionC(nn.Cell):
    def __init__(self):
        super().__init__()
        self.branch_0 = branch(1536, same(256))
        self.branch_1 = branch(1536, same(384))
        self.branch_1_1 = branch(384, same(256, 1, 3))
        self.branch_1_2 = branch(384, same(256, 3, 1))
        self.branch_2 = branch(1536, same(384), same(448, 3, 1), same(512, 1, 3))
        self.branch_2_1 = branch(512, same(256, 1, 3))
        self.branch_2_2 = branch(512, same(256, 3, 1))
        self.branch_3 = branch(1536, average(), same(256))

    def construct(self, x):
        one, two = self.branch_1(x), self.branch_2(x)
        forks = self.branch_1_1(one), self.branch_1_2(one), self.branch_2_1(two)
        return ops.cat([self.branch_0(x), *forks, self.branch_2_2(two), self.branch_3(x)], 1)


class InceptionV4(nn.Cell):
    def __init__(self, classes):
        super().__init__()
        blocks = [Stem, *[inception_a] * 4, reduction_a, *[inception_b] * 7, reduction_b]
        self.features = nn.SequentialCell([make() for make in blocks + [InceptionC] * 3])
        self.bn0 = nn.BatchNorm1d(1536, eps=1e-3)
        self.softmax = nn.DenseBnAct(1536, classes, has_bn=True, activation="logsoftmax")

    def construct(self, x):
        return self.softmax(self.bn0(self.features(x).mean((2, 3))))
