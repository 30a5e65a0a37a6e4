"""Small text recognisers and a detector, built from the kinds of layer that PaddleOCR uses."""

import paddle
import paddle.nn.functional as F
from paddle import nn


def unit(inputs, outputs, kernel, stride=1, groups=1, activation=nn.Hardswish):
    conv = nn.Conv2D(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), activation())


class Excite(nn.Layer):
    def __init__(self, channels):
        super().__init__()
        self.squeeze, self.expand = nn.Conv2D(channels, 4, 1), nn.Conv2D(4, channels, 1)

    def forward(self, x):
        gate = self.expand(F.relu(self.squeeze(F.adaptive_avg_pool2d(x, 1))))
        return x * F.hardsigmoid(gate, slope=0.2, offset=0.5)


class Affine(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gain, self.shift = self.create_parameter([1]), self.create_parameter([1])

    def forward(self, x):
        return self.gain * x + self.shift


def backbone(width):
    """A sixteenth of the height, and a quarter of the width."""
    return nn.Sequential(
        unit(3, 8, 3, 2),
        unit(8, 8, 3, (2, 1), groups=8, activation=nn.ReLU),
        Affine(),
        unit(8, width, 1),
        unit(width, width, 5, (2, 1), groups=width),
        Excite(width),
        nn.MaxPool2D(2, 2),
    )


class Crnn(nn.Layer):
    """Takes lines of height 32."""

    def __init__(self, width=16, hidden=12, classes=11):
        super().__init__()
        self.backbone = nn.Sequential(backbone(width), nn.MaxPool2D((2, 1)))
        self.lstm = nn.LSTM(width, hidden, num_layers=2, direction="bidirectional")
        self.head = nn.Linear(2 * hidden, classes)

    def forward(self, x):
        steps = self.backbone(x).squeeze(axis=2).transpose([0, 2, 1])
        return F.softmax(self.head(self.lstm(steps)[0]), axis=2)


class Mixer(nn.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.width, self.heads = width, heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width, epsilon=1e-6)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.drop = nn.Dropout(0.1)
        self.mlp = nn.Sequential(nn.Linear(width, 24), nn.Swish(), nn.Linear(24, width))

    def forward(self, x):
        size = self.width // self.heads
        qkv = self.qkv(self.norm1(x)).reshape((0, -1, 3, self.heads, size))
        qkv = qkv.transpose((2, 0, 3, 1, 4))
        scores = paddle.matmul(qkv[0] * size**-0.5, qkv[1].transpose((0, 1, 3, 2)))
        mixed = paddle.matmul(self.drop(F.softmax(scores, axis=-1)), qkv[2])
        x = x + self.project(mixed.transpose((0, 2, 1, 3)).reshape((0, -1, self.width)))
        return x + self.mlp(self.norm2(x))


class Svtr(nn.Layer):
    """Takes lines of height 48."""

    def __init__(self, width=16, classes=11):
        super().__init__()
        self.backbone = nn.Sequential(backbone(width), nn.AvgPool2D((3, 2), (3, 2)))
        self.reduce = unit(width, width, 1, activation=nn.Swish)
        self.mixers = nn.Sequential(Mixer(width, 2), Mixer(width, 4), nn.LayerNorm(width))
        self.merge = unit(2 * width, width, 3, activation=nn.GELU)
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        features = self.backbone(x)
        z = self.reduce(features.clone())
        _, channels, height, width = z.shape
        z = self.mixers(z.flatten(2).transpose([0, 2, 1]))
        z = z.reshape([0, height, width, channels]).transpose([0, 3, 1, 2])
        steps = self.merge(paddle.concat((features, z), axis=1)).squeeze(axis=2)
        return F.softmax(self.head(steps.transpose([0, 2, 1])), axis=2)


class Detector(nn.Layer):
    """Takes sides that are multiples of 8."""

    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(unit(3, 8, 3, 2), unit(8, 8, 3, 2, groups=8))
        self.coarse = nn.Sequential(unit(8, 8, 3, 2), Excite(8))
        self.head = nn.Sequential(
            nn.Conv2DTranspose(16, 4, 2, 2),
            nn.BatchNorm(4, act="relu"),
            nn.Conv2DTranspose(4, 1, 2, 2),
            nn.Sigmoid(),
        )

    def forward(self, x):
        fine = self.fine(x)
        coarse = F.upsample(self.coarse(fine), scale_factor=2, mode="nearest", align_mode=1)
        return self.head(paddle.concat([coarse, fine + coarse], axis=1))
