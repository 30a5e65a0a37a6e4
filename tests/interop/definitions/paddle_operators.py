"""Layers that apply many operators to one input of shape [N, 4, H, W], and return every result."""

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.base.layer_helper import LayerHelper


class Activations(nn.Layer):
    def __init__(self):
        super().__init__()
        self.slopes = nn.LayerList([nn.PReLU(), nn.PReLU(4)])

    def forward(self, x):
        x = x * 3
        plain = [F.relu, F.relu6, F.sigmoid, F.tanh, F.hardswish, F.hardsigmoid, F.swish, F.silu]
        plain += [F.mish, F.softsign, F.softplus, F.selu, F.gelu, F.log_sigmoid, F.tanhshrink]
        plain += [paddle.abs, paddle.exp, paddle.erf, paddle.floor, paddle.ceil, paddle.sign]
        plain += [paddle.sin, paddle.cos, paddle.atan, paddle.square, paddle.round, paddle.sinh]
        plain += [paddle.cosh]
        positive = [paddle.sqrt, paddle.rsqrt, paddle.log, paddle.reciprocal, paddle.log1p]
        return [
            *[f(x) for f in plain],
            *[f(x * x + 0.5) for f in positive],
            *[f(F.tanh(x) * 0.9) for f in (paddle.asin, paddle.acos, paddle.tan)],
            *[layer(x) for layer in self.slopes],
            F.gelu(x, approximate=True),
            F.leaky_relu(x, 0.3),
            F.elu(x, 0.7),
            F.celu(x, 1.5),
            F.softplus(x, beta=2, threshold=1),
            F.hardtanh(x, -0.5, 2),
            F.softmax(x, axis=1),
            F.log_softmax(x, axis=2),
            paddle.clip(x, -1, 0.5),
            paddle.clip(x, min=0.25),
            paddle.scale(x, 2, 3, bias_after_scale=False),
            F.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
            F.dropout(x, 0.25, training=False),
            x**3,
        ]


class Arithmetic(nn.Layer):
    def __init__(self):
        super().__init__()
        self.matrix = self.create_parameter([5, 4])

    def forward(self, x):
        y, rows = x.mean(axis=1, keepdim=True), x.mean(axis=[2, 3])
        whole, divisor = (x * 9).astype("int64"), paddle.full([1], -4, "int64")
        return [
            *[f(x, y) for f in (paddle.add, paddle.subtract, paddle.multiply)],
            *[f(x, y) for f in (paddle.maximum, paddle.minimum)],
            x / (y * y + 1),
            paddle.pow(x * x + 1, y),
            *[x > y, x >= y, x < y, x <= y, whole == divisor, whole != divisor],
            *[f(x > 0, y > 0) for f in (paddle.logical_and, paddle.logical_or, paddle.logical_xor)],
            paddle.logical_not(x > 0),
            paddle.where(x > 0, x, x * x),
            whole // divisor,
            whole % divisor,
            (x * 1e6) % 0.1,
            x % -0.3,
            whole * 2 + 1,
            paddle.add_n([x, x * x, x]),
            *[x.sum(axis=[1, -1]), x.max(axis=2, keepdim=True), x.min(axis=0), x.prod(axis=1)],
            x.sum(),
            (x > 0).sum(axis=1),
            *[x.argmax(axis=1), x.argmin(axis=-1, keepdim=True, dtype="int32"), x.argmax()],
            *paddle.topk(x, 2, axis=1),
            x.cumsum(axis=2),
            paddle.matmul(rows, self.matrix, transpose_y=True),
            paddle.matmul(x, x, transpose_x=True),
            paddle.bmm(x[0], x[0].transpose([0, 2, 1])),
            F.normalize(x, axis=1),
        ]


class Movement(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 3, padding_idx=1)

    def forward(self, x):
        size = paddle.shape(x)
        picks = paddle.to_tensor([3, 0, 1])
        return [
            *[x.flatten(), x.flatten(1), x.flatten(1, 2), x.flatten(0, 1), x.flatten(2)],
            x.reshape([0, 2, -1]),
            x.reshape([size[0], 2, 2, size[3], size[2]]),
            x.unsqueeze([0, -1]).squeeze(0),
            x.squeeze(1),
            *[x[:, 1], x[:, 1:3, -2:], x[:, ::2, 1::3], x[:, :, ::-1], x[..., : size[3] - 1]],
            *paddle.split(x, 2, axis=1),
            *paddle.split(x, [1, -1, 1], axis=1),
            *paddle.unbind(x, axis=1)[1:3],
            *paddle.unstack(x, axis=1)[:2],
            paddle.stack([x, x * 2], axis=-1),
            paddle.concat([x, x * 2], axis=-2),
            paddle.tile(x, [2, 1]),
            x[:, :1].expand([2, -1, 3, -1, -1]),
            paddle.expand_as(x[:, :1], x),
            paddle.flip(x, [1, 3]),
            *[paddle.gather(x, picks, axis=1), paddle.index_select(x, picks, axis=1)],
            self.table(x.argmax(axis=1)),
            *[paddle.full_like(x, 1.5), paddle.full([size[0], 2], 2.0), size.astype("int64")],
            paddle.arange(size[3]).astype("int64"),
            *[F.pad(x, [1, 2, 0, 3], mode) for mode in ("reflect", "replicate")],
            F.pad(x, [1, 2, 0, 3], value=0.5),
            F.pad(x, [0, 1, 0, 0, 2, 0, 1, 1]),
            *[F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2)],
        ]


class Windows(nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = nn.LayerList(
            [
                nn.Conv2D(4, 6, (3, 2), (2, 1), [0, 1, 2, 3], groups=2),
                nn.Conv2D(4, 8, 3, dilation=2, padding=2, groups=4),
                nn.Conv2D(4, 3, 4, 2, "SAME"),
                nn.Conv2D(4, 3, 3, 1, "SAME", dilation=2),
                nn.Conv2D(4, 3, 3, 2, "VALID"),
                nn.Conv2DTranspose(4, 6, 3, 2, 1, output_padding=1, groups=2),
                nn.Conv2DTranspose(4, 4, 4, 2, [0, 1, 2, 1], groups=4),
                nn.MaxPool2D(3, 2, 1),
                nn.MaxPool2D(3, 2, ceil_mode=True),
                nn.MaxPool2D(2, 1, "SAME"),
                nn.AvgPool2D(3, 2, 1),
                nn.AvgPool2D(3, 2, 1, exclusive=False),
                nn.AvgPool2D(3, 2, 1, ceil_mode=True),
                nn.AvgPool2D(3, 2, 1, ceil_mode=True, exclusive=False),
                nn.AvgPool2D(3, 2, "SAME"),
                nn.AdaptiveAvgPool2D(1),
                nn.AdaptiveAvgPool2D((7, 5)),
                nn.AdaptiveAvgPool2D((1, 3)),
                nn.AdaptiveMaxPool2D(1),
                nn.GroupNorm(2, 4),
                nn.InstanceNorm2D(4),
            ]
        )
        self.line = nn.Sequential(nn.Conv1D(4, 3, 3), nn.BatchNorm1D(3), nn.MaxPool1D(2))
        self.last = nn.Sequential(
            nn.Conv2D(4, 3, 3, data_format="NHWC"),
            nn.BatchNorm2D(3, data_format="NHWC"),
            nn.AvgPool2D(2, data_format="NHWC"),
        )

    def forward(self, x):
        others = [self.line(x.flatten(2)), self.last(x.transpose([0, 2, 3, 1]))]
        return [layer(x) for layer in self.layers] + others


class FixedWindows(nn.Layer):
    """Needs sides of 12."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm([12, 12])
        self.same = nn.Conv2DTranspose(4, 2, 3, 2, "SAME")
        self.grow = nn.Conv2DTranspose(4, 2, 3, 2)

    def forward(self, x):
        return [
            *[F.adaptive_avg_pool2d(x, size) for size in (7, 4, 12, (5, 3), 13)],
            *[F.adaptive_max_pool2d(x, size) for size in (4, (7, 5))],
            F.max_pool2d(x, 2, 2, padding=1, ceil_mode=True),
            F.max_pool2d(x[:, :, :1], 2, 2),
            F.max_pool2d(x, 3, 3, padding=1, ceil_mode=True),
            self.norm(x),
            self.same(x),
            self.grow(x, output_size=[26, 25]),
        ]


class Resizing(nn.Layer):
    def forward(self, x):
        results = []
        for target in {"scale_factor": 2}, {"size": [7, 17]}, {"scale_factor": [1.5, 0.75]}:
            results += [
                F.interpolate(x, mode="nearest", **target),
                F.interpolate(x, mode="bilinear", **target),
                F.interpolate(x, mode="bilinear", align_mode=1, **target),
                F.interpolate(x, mode="bilinear", align_corners=True, **target),
                F.interpolate(x, mode="bicubic", **target),
            ]
        size = paddle.shape(x)
        return [
            *results,
            F.interpolate(x[:, :, ::2, ::2], size[2:], mode="bilinear"),
            F.interpolate(x, [1, 3], mode="bilinear"),
            F.interpolate(x, [size[3], 5], mode="nearest"),
        ]


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 5, time_major=True)
        self.deep = nn.LSTM(4, 3, num_layers=2, direction="bidirectional")
        self.gru = nn.GRU(4, 6, num_layers=2, direction="bidirectional")
        self.plain = nn.SimpleRNN(4, 3)
        self.rectified = nn.SimpleRNN(4, 3, direction="bidirectional", activation="relu")

    def forward(self, x):
        steps = x.mean(axis=2).transpose([0, 2, 1])
        first, state = self.lstm(steps)
        again, _ = self.lstm(steps, state)
        deep, (hidden, cell) = self.deep(steps)
        lengths = paddle.full([paddle.shape(x)[0]], 4, "int32")
        others = [*self.gru(steps), *self.plain(steps), *self.rectified(steps)]
        return [first, again, deep, hidden, cell, *others, self.deep(steps, None, lengths)[0]]


class PaddleOne(nn.Layer):
    """Operators that models from Paddle 1 and 2.0 use, and that no function makes any longer."""

    def __init__(self):
        super().__init__()
        self.matrix, self.bias = self.create_parameter([16, 3]), self.create_parameter([4])

    def forward(self, x):
        def apply(name, inputs, **attributes):
            helper = LayerHelper(name)
            y, shape = (helper.create_variable_for_type_inference(x.dtype) for _ in range(2))
            outputs = {"Out": y} | ({"XShape": shape} if name == "flatten2" else {})
            helper.append_op(type=name, inputs=inputs, outputs=outputs, attrs=attributes)
            return y

        corner, like = x[:, :, :2, :2].reshape([-1, 4, 2, 2]), {"Input": x}
        resizing = {"scale": 1.5, "align_corners": False}
        return [
            apply("mul", {"X": corner, "Y": self.matrix}),
            apply("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5),
            apply("flatten2", {"X": x}, axis=2),
            apply("elementwise_mul", {"X": x, "Y": self.bias}, axis=1),
            apply(
                "fill_constant_batch_size_like", like, shape=[2, -1], output_dim_idx=1, value=3.0
            ),
            apply("nearest_interp", {"X": x}, interp_method="nearest", **resizing),
            apply("bilinear_interp", {"X": x}, interp_method="bilinear", align_mode=0, **resizing),
            apply("mean", {"X": x}),
            apply("pow", {"X": x}, factor=2.0),
        ]
