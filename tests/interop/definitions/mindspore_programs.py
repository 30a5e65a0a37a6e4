"""Small networks and programs for MindSpore to export, which between them use most of the reader.

Run as a script, with any release of MindSpore, it exports some of them into a folder:

    python mindspore_programs.py FOLDER NAME...
"""

import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

RANDOM = np.random.default_rng(0)
CASES = {}


def noise(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def count(number):
    return np.array(number, np.int32)


def case(*runs, dynamic=()):
    """Each run is a list of inputs. `dynamic` lists the first input's axes that are left open."""

    def register(cell):
        CASES[cell.__name__] = (cell, runs, dynamic)
        return cell

    return register


@case([noise(2, 3, 13, 10)], [noise(3, 3, 13, 10)], dynamic=[0])
class Classifier(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.SequentialCell(
            nn.Conv2d(3, 4, 3, stride=2, has_bias=True),
            nn.BatchNorm2d(4),
            nn.ReLU6(),
            nn.Conv2d(4, 4, (3, 2), pad_mode="pad", padding=(1, 0, 2, 1), group=4),
            nn.PReLU(4),
            nn.MaxPool2d(3, 2, "same"),
            nn.AvgPool2d(3, 1, "same"),
            nn.Flatten(),
            nn.Dense(48, 5),
            nn.BatchNorm1d(5),
            nn.Dropout(p=0.5),
            nn.Softmax(),
        )

    def construct(self, x):
        return self.layers(x)


@case([noise(2, 3, 11, 8)])
class Windows(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.CellList(
            [
                nn.Conv2d(3, 2, 2, dilation=2),
                nn.Conv2d(3, 2, 3, stride=(2, 1), pad_mode="valid"),
                nn.Conv2dTranspose(3, 2, 3, stride=2, has_bias=True),
                nn.Conv2dTranspose(3, 2, 2, stride=3, pad_mode="valid"),
                nn.Conv2dTranspose(3, 2, 3, 2, pad_mode="pad", padding=1, output_padding=1),
                nn.MaxPool2d(2, 2),
                nn.MaxPool2d(3, 2, "pad", padding=1),
                nn.MaxPool2d(3, 2, "pad", padding=1, ceil_mode=True),
                nn.AvgPool2d(2, 2),
                nn.AvgPool2d(4, 3, "same"),
                nn.AvgPool2d(3, 2, "pad", padding=1),
                nn.AvgPool2d(3, 2, "pad", padding=1, count_include_pad=False),
                nn.AvgPool2d(3, 2, "pad", padding=1, ceil_mode=True),
                nn.AdaptiveAvgPool2d(1),
                nn.AdaptiveAvgPool2d((7, 4)),
                nn.AdaptiveMaxPool2d((3, 5)),
                nn.Pad(((0, 0), (0, 0), (1, 2), (0, 1))),
                nn.Pad(((0, 0), (0, 0), (1, 2), (2, 1)), "REFLECT"),
                nn.GroupNorm(3, 3),
                nn.LRN(1, 2.0, 0.1, 0.75),
            ]
        )
        self.line = nn.Conv1d(3, 2, 3, stride=2)
        self.volume = nn.Conv3d(1, 2, 2, has_bias=True)

    def construct(self, x):
        results = ()
        for layer in self.layers:
            results += (layer(x),)
        others = (
            self.line(x[:, :, 0]),
            self.volume(x.expand_dims(1)),
            ops.interpolate(x, size=(22, 16), mode="nearest"),
            ops.interpolate(x, size=(7, 13), mode="nearest"),
            ops.interpolate(x, size=(7, 13), mode="bilinear"),
            ops.interpolate(x, size=(15, 5), mode="bilinear", align_corners=True),
            ops.pad(x, (1, 2, 0, 3), value=2.5),
            ops.pad(x, (1, 2, 2, 0), mode="replicate"),
        )
        return results + others


@case([noise(1, 3, 8, 8)], [noise(2, 3, 12, 6)], dynamic=[0, 2, 3])
class Segmenter(nn.Cell):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 4, 3, stride=2)
        self.up = nn.Conv2dTranspose(4, 2, 3, stride=2)
        self.resize = ops.ResizeBilinearV2(half_pixel_centers=True)

    def construct(self, x):
        y = self.down(x)
        wide = self.resize(y, (x.shape[2], x.shape[3]))
        return ops.concat([self.up(y), wide], 1)


@case([noise(2, 3, 4)])
class Elementwise(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.CellList(
            [
                *(nn.LeakyReLU(0.1), nn.ELU(), nn.CELU(2.0), nn.SeLU(), nn.HSwish(), nn.HSigmoid()),
                *(nn.GELU(), nn.GELU(False), nn.SiLU(), nn.Mish(), nn.Softsign(), nn.Tanh()),
                *(nn.LogSoftmax(1), nn.LayerNorm((4,)), nn.Hardtanh(-0.5, 0.25), nn.Dense(4, 2)),
            ]
        )
        self.unit = ops.L2Normalize(1)

    def construct(self, x):
        results = ()
        for layer in self.layers:
            results += (layer(x),)
        size, whole = x.abs() + 0.5, (x * 5).astype(ms.int32)
        others = (
            (self.unit(x), ops.rsqrt(size), ops.log1p(size), ops.expm1(x), size**x, x.square()),
            (x // size, x % size, whole // 3, whole % 3, whole / 4, x.round(), ops.trunc(x * 3)),
            (ops.where(x > 0, x, size), x.clamp(-0.5, 1.0), x.masked_fill(x < 0, 7.0), whole != 0),
            (x.sum(), x.mean((0, 2)), x.prod(1), x.max(1), x.min(), (x > 1).any(1), (x < 1).all()),
            (x.argmax(2), x.argmin(1), ops.cumsum(x, 1), ops.topk(x, 2), ops.max(x, 1)),
        )
        return results + others


@case([noise(2, 3, 4), np.array([2, 0], np.int32)])
class Movement(nn.Cell):
    def construct(self, x, at):
        return (
            (x[1], x[-1], x[:, 1:], x[..., ::-1], x[None, :, 0, 1:-1], x[:, ::2, None], x[:, at]),
            (
                x.transpose(2, 0, 1),
                x.swapaxes(0, 1),
                x.reshape(4, -1),
                x[:1].squeeze(),
                x.flatten(),
            ),
            (
                ops.split(x, 2, 2),
                ops.unstack(x, 1),
                ops.stack([x, -x], -1),
                ops.tile(x, (2, 1, 1, 2)),
            ),
            (ops.broadcast_to(x[:, :1], (2, 5, -1)), ops.slice(x, (0, 1, 1), (-1, 2, 2))),
            (ops.one_hot(at, 4, Tensor(2.0), Tensor(-1.0)), ops.triu(x), ops.tril(x, -1)),
            (ops.zeros_like(x) + 1, ops.flip(x, (0, 2)), ops.matmul(x, x.swapaxes(1, 2))),
        )


@case([noise(2, 5, 3)])
class Recurrent(nn.Cell):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 2, num_layers=2, bidirectional=True, batch_first=True)

    def construct(self, x):
        return self.lstm(x)


@case([noise(2, 3, 4)], [noise(3, 5, 4)], dynamic=[0, 1])
class Attention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.project = nn.Dense(4, 12)
        self.norm = nn.LayerNorm((4,))

    def construct(self, x):
        batch, length, _ = x.shape
        parts = self.project(x).reshape(batch, length, 3, 2, 2).transpose(2, 0, 3, 1, 4)
        shares = ops.softmax(ops.matmul(parts[0], parts[1].swapaxes(2, 3)) / 2**0.5)
        return self.norm(x + ops.matmul(shares, parts[2]).swapaxes(1, 2).reshape(batch, length, 4))


@case([noise(2, 4)])
class HalfPrecision(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(4, 3).to_float(ms.float16)

    def construct(self, x):
        return ops.relu(self.dense(x)).astype(ms.float32)


@case([noise(2) + 5, noise(2)], [noise(2) - 5, noise(2)], [noise(2) * 0, noise(2)])
class Branches(nn.Cell):
    def __init__(self):
        super().__init__()
        self.scale = Parameter(Tensor(noise(2)), "scale")

    def construct(self, x, y):
        if x.sum() > 1:
            y = y * self.scale
        elif x.sum() < -1:
            return -y, x
        return y + 1, x * y


@case(
    [count(3), count(4), noise(2)], [count(0), count(2), noise(2)], [count(9), count(9), noise(2)]
)
class NestedLoops(nn.Cell):
    def construct(self, rows, columns, x):
        i = rows * 0
        while i < rows:
            i = i + 1
            j = columns * 0
            while j < columns:
                j = j + 1
                if j == 2:
                    continue
                if j > i + 1:
                    break
                x = x * 0.9 + j
            if i * j > 20:
                break
        return x, i


@case(
    [count(1), count(3), noise(2, 2)],
    [count(2), count(2), noise(2, 2)],
    [count(0), count(4), noise(2, 2)],
)
class AssignInWhile(nn.Cell):
    def __init__(self):
        super().__init__()
        self.total = Parameter(Tensor(noise(2, 2)), "total")
        self.weight = Parameter(Tensor(noise(2, 2)), "weight")
        self.calls = Parameter(Tensor(count(0)), "calls")

    def construct(self, x, y, z):
        before = self.total + 0
        ops.assign_add(self.calls, Tensor(1, ms.int32))
        while x < y:
            x = x + 1
            ops.assign(self.total, self.total * 0.5 + z * self.weight)
            z = z - self.total
        return before, z, self.calls + 0


@case([count(2), noise(3)], [count(0), noise(3)])
class Closures(nn.Cell):
    def construct(self, times, x):
        def scaled(y):
            return y * x

        def shifted(y):
            return y + x

        def repeat(function, y, left):
            return repeat(function, function(y), left - 1) if left > 0 else y

        chosen = scaled if times > 1 else shifted
        return repeat(scaled, x, times), repeat(shifted, x, times + 1), chosen(x + 1)


@case([count(0), noise(3)], [count(2), noise(3)], [count(1), noise(3)])
class ChosenLayer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = (nn.ReLU(), nn.Tanh(), nn.Sigmoid())

    def construct(self, index, x):
        return self.layers[index](x)


@case([noise(2, 3)], [noise(4, 3)], dynamic=[0])
class LoopOverRows(nn.Cell):
    def construct(self, x):
        total = x[0] * 0
        for row in range(x.shape[0]):
            total = total * 0.5 + x[row]
        return total


class Unsupported(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = ops.Erfinv(), ops.Lgamma(), ops.Erfinv()

    def construct(self, x):
        return self.third(self.second(self.first(x)))


def flatten(value):
    if isinstance(value, (tuple, list)):
        return [array for item in value for array in flatten(item)]
    return [value.asnumpy().copy()]


def build(name):
    """With weights that depend on nothing but the name."""
    cell = CASES[name][0]()
    random = np.random.default_rng(len(name))
    for parameter in cell.get_parameters():
        if parameter.dtype == ms.float32:
            values = random.uniform(0.5 if "variance" in parameter.name else -1, 1, parameter.shape)
            parameter.set_data(Tensor(values.astype(np.float32)))
    cell.set_train(False)
    return cell


def export(name, path):
    """Writes PATH.mindir, and PATH.npz with the inputs and outputs of one run after another."""
    _, runs, dynamic = CASES[name]
    examples = [Tensor(array) for array in runs[0]]
    if dynamic:
        shape = [None if axis in dynamic else size for axis, size in enumerate(runs[0][0].shape)]
        examples[0] = Tensor(shape=shape, dtype=ms.float32)
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.export(build(name), *examples, file_name=str(path), file_format="MINDIR")
    cell, arrays = build(name), {}
    for run, inputs in enumerate(runs):
        outputs = flatten(cell(*map(Tensor, inputs)))
        arrays.update({f"in{i}.{run}": array for i, array in enumerate(inputs)})
        arrays.update({f"out{i}.{run}": array for i, array in enumerate(outputs)})
    np.savez(f"{path}.npz", **arrays)


def release():
    return "_".join(ms.__version__.split(".")[:2])


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        if wanted == "Unsupported":
            target = str(Path(sys.argv[1]) / wanted)
            ms.export(Unsupported(), Tensor(noise(2)), file_name=target, file_format="MINDIR")
        else:
            export(wanted, Path(sys.argv[1]) / f"{wanted}_{release()}")
