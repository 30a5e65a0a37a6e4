"""insightface's IResNet in PyTorch, written here with the same parameter names."""

from torch import nn


def conv(inputs, outputs, kernel, stride=1):
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = conv(inputs, width, 3)
        self.bn2 = nn.BatchNorm2d(width)
        self.prelu = nn.PReLU(width)
        self.conv2 = conv(width, width, 3, stride)
        self.bn3 = nn.BatchNorm2d(width)
        shortcut = [conv(inputs, width, 1, stride), nn.BatchNorm2d(width)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        inner = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        return self.bn3(self.conv2(inner)) + self.downsample(x)


def iresnet(depths, emb_size):
    net = nn.Sequential()
    net.conv1, net.bn1, net.prelu = conv(3, 64, 3), nn.BatchNorm2d(64), nn.PReLU(64)
    inputs = 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        rest = (Block(width, width, 1) for _ in range(depth - 1))
        net.add_module(f"layer{stage + 1}", nn.Sequential(Block(inputs, width, 2), *rest))
        inputs = width
    net.bn2, net.flatten = nn.BatchNorm2d(512), nn.Flatten()
    net.fc, net.features = nn.Linear(512 * 7 * 7, emb_size), nn.BatchNorm1d(emb_size)
    return net
