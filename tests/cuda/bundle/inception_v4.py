"""Inception-v4 for PyTorch, which torchvision lacks: the layers of netkiln's, for timing."""

import torch
from torch import nn


class Branches(nn.ModuleList):
    def forward(self, x):
        return torch.cat([branch(x) for branch in self], 1)


def unit(inputs, outputs, kernel=(1, 1), stride=1, same=True):
    padding = [side // 2 if same and stride == 1 else 0 for side in kernel]
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, eps=0.001), nn.ReLU(inplace=True))


def chain(channels, *layers):
    """Each layer is a module, or the arguments of a unit after its first."""
    modules = []
    for layer in layers:
        modules.append(layer if isinstance(layer, nn.Module) else unit(channels, *layer))
        channels = channels if isinstance(layer, nn.Module) else layer[0]
    return nn.Sequential(*modules)


def block(channels, *branches):
    return Branches(chain(channels, *branch) for branch in branches)


def inception_v4():
    three, row, column = (3, 3), (1, 7), (7, 1)
    shrink = nn.MaxPool2d(3, 2)
    blur = nn.AvgPool2d(3, 1, 1, count_include_pad=False)

    def fork(channels):
        return block(channels, [(256, (1, 3))], [(256, (3, 1))])

    def a():
        long = [(64,), (96, three), (96, three)]
        return block(384, [(96,)], [(64,), (96, three)], long, [blur, (96,)])

    def b():
        long = [(192,), (192, column), (224, row), (224, column), (256, row)]
        return block(1024, [(384,)], [(192,), (224, row), (256, column)], long, [blur, (128,)])

    def c():
        long = [(384,), (448, (3, 1)), (512, (1, 3)), fork(512)]
        return block(1536, [(256,)], [(384,), fork(384)], long, [blur, (256,)])

    valid = (96, three, 1, False)
    return nn.Sequential(
        chain(3, (32, three, 2), (32, three, 1, False), (64, three)),
        block(64, [shrink], [(96, three, 2)]),
        block(160, [(64,), valid], [(64,), (64, row), (64, column), valid]),
        block(192, [(192, three, 2)], [shrink]),
        *(a() for _ in range(4)),
        block(384, [(384, three, 2)], [(192,), (224, three), (256, three, 2)], [shrink]),
        *(b() for _ in range(7)),
        block(
            1024,
            [(192,), (192, three, 2)],
            [(256,), (256, row), (320, column), (320, three, 2)],
            [shrink],
        ),
        *(c() for _ in range(3)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(1536, 1000),
    )
