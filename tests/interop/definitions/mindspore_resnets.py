"""ResNet and ResNeXt for MindSpore, with the names and arithmetic of its model zoo."""

from mindspore import nn, ops

from .mindspore_mobilenets import average


def padded(given, channels, kernel, stride=1, group=1):
    return nn.Conv2d(given, channels, kernel, stride, "pad", kernel // 2, group=group)


def same(given, channels, kernel, stride=1):
    return nn.Conv2d(given, channels, kernel, stride, "same")


def add_stages(cell, counts, first_channels, make_block):
    given = 64
    for stage, count in enumerate(counts):
        channels = first_channels << stage
        first = make_block(given, channels, 2 if stage else 1)
        rest = [make_block(channels, channels, 1) for _ in range(count - 1)]
        setattr(cell, f"layer{stage + 1}", nn.SequentialCell([first, *rest]))
        given = channels


def shortcut(given, channels, stride, epsilon):
    if given == channels:
        return nn.Identity()
    return nn.SequentialCell(same(given, channels, 1, stride), nn.BatchNorm2d(channels, epsilon))


class Basic(nn.Cell):
    def __init__(self, given, channels, stride):
        super().__init__()
        self.conv1, self.bn1d = padded(given, channels, 3, stride), nn.BatchNorm2d(channels, 1e-4)
        self.conv2, self.bn2d = padded(channels, channels, 3), nn.BatchNorm2d(channels, 1e-4)
        self.down_sample_layer = shortcut(given, channels, stride, 1e-5)

    def construct(self, x):
        y = ops.relu(self.bn1d(self.conv1(x)))
        return ops.relu(self.bn2d(self.conv2(y)) + self.down_sample_layer(x))


class Bottleneck(nn.Cell):
    def __init__(self, given, channels, stride):
        super().__init__()
        inner = channels // 4
        self.conv1, self.bn1 = same(given, inner, 1), nn.BatchNorm2d(inner, 1e-4)
        self.conv2, self.bn2 = same(inner, inner, 3, stride), nn.BatchNorm2d(inner, 1e-4)
        self.conv3, self.bn3 = same(inner, channels, 1), nn.BatchNorm2d(channels, 1e-4)
        self.down_sample_layer = shortcut(given, channels, stride, 1e-4)

    def construct(self, x):
        y = ops.relu(self.bn1(self.conv1(x)))
        y = ops.relu(self.bn2(self.conv2(y)))
        return ops.relu(self.bn3(self.conv3(y)) + self.down_sample_layer(x))


class ResNet(nn.Cell):
    def __init__(self, counts, is_basic, classes):
        super().__init__()
        self.conv1 = (padded if is_basic else same)(3, 64, 7, 2)
        self.bn1 = nn.BatchNorm2d(64, 1e-5 if is_basic else 1e-4)
        self.pad = nn.ZeroPad2d(1) if is_basic else nn.Identity()
        self.pool = nn.MaxPool2d(3, 2, "valid" if is_basic else "same")
        add_stages(self, counts, *((64, Basic) if is_basic else (256, Bottleneck)))
        self.end_point = nn.Dense(512 if is_basic else 2048, classes)

    def construct(self, x):
        x = self.pool(self.pad(ops.relu(self.bn1(self.conv1(x)))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.end_point(average(x))


class SplitConvolution(nn.Cell):
    """A grouped convolution as Ascend's version has it, with a layer for each group."""

    def __init__(self, given, channels, kernel, stride, groups):
        super().__init__()
        parts = [padded(given // groups, channels // groups, kernel, stride) for _ in range(groups)]
        self.convs = nn.CellList(parts)

    def construct(self, x):
        slices = ops.chunk(x, len(self.convs), axis=1)
        return ops.cat([conv(part) for conv, part in zip(self.convs, slices, strict=True)], axis=1)


class Projection(nn.Cell):
    def __init__(self, given, channels, stride):
        super().__init__()
        self.conv, self.bn = padded(given, channels, 1, stride), nn.BatchNorm2d(channels)

    def construct(self, x):
        return self.bn(self.conv(x))


class GroupedBlock(nn.Cell):
    def __init__(self, given, channels, stride, groups, grouped):
        super().__init__()
        inner = channels * groups // 64
        self.conv1, self.bn1 = padded(given, inner, 1), nn.BatchNorm2d(inner)
        self.conv2, self.bn2 = grouped(inner, inner, 3, stride, groups), nn.BatchNorm2d(inner)
        self.conv3, self.bn3 = padded(inner, channels, 1), nn.BatchNorm2d(channels)
        self.down_sample = (
            nn.Identity() if given == channels else Projection(given, channels, stride)
        )

    def construct(self, x):
        y = ops.relu(self.bn1(self.conv1(x)))
        y = ops.relu(self.bn2(self.conv2(y)))
        return ops.relu(self.bn3(self.conv3(y)) + self.down_sample(x))


class GroupedBackbone(nn.Cell):
    def __init__(self, counts, groups, grouped):
        super().__init__()
        self.conv, self.bn = padded(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(3, 2, "same")
        add_stages(self, counts, 256, lambda *shape: GroupedBlock(*shape, groups, grouped))

    def construct(self, x):
        x = self.pool(ops.relu(self.bn(self.conv(x))))
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))


class Head(nn.Cell):
    """In float32, where the model zoo asks for float16."""

    def __init__(self, classes):
        super().__init__()
        self.fc = nn.Dense(2048, classes)

    def construct(self, x):
        return self.fc(average(x))


class ResNeXt(nn.Cell):
    def __init__(self, counts, groups, classes, on_ascend):
        super().__init__()
        self.backbone = GroupedBackbone(counts, groups, SplitConvolution if on_ascend else padded)
        self.head = Head(classes)

    def construct(self, x):
        return self.head(self.backbone(x))
