"""The operators that model zoos use beyond the usual ones, against NumPy. tests/interop checks
these and the layers against MindSpore."""

import numpy as np
import pytest

import netkiln as nk
from netkiln import nn, ops

pytestmark = pytest.mark.library

X = np.random.default_rng(0).standard_normal((2, 4, 5, 6)).astype(np.float32)


def grouped(x):
    rows = x.reshape(2, 2, -1)
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    return rows.reshape(x.shape)


def spread(x):
    """Each pixel, summed over the channels, becomes a square of 2 by 2."""
    return x.sum(1, keepdims=True).repeat(2, 2).repeat(2, 3)


CASES = {
    "roll": (lambda x: x.roll((-2, 7), (2, 3)), lambda x: np.roll(x, (-2, 7), (2, 3))),
    "flip": (lambda x: x.flip((1, -1)), lambda x: np.flip(x, (1, -1))),
    "repeat": (lambda x: x.repeat([1, 0, 3, 2], 1), lambda x: x.repeat([1, 0, 3, 2], 1)),
    "unstack": (lambda x: ops.unstack(x, -2)[3], lambda x: x[:, :, 3]),
    "chunk": (lambda x: x.chunk(2, 2)[1], lambda x: x[:, :, 3:]),
    "sections": (lambda x: ops.tensor_split(x, 4, 3)[2], lambda x: np.array_split(x, 4, 3)[2]),
    "var": (lambda x: x.var((1, 3), 1, True), lambda x: x.var((1, 3), ddof=1, keepdims=True)),
    "cumsum": (lambda x: x.cumsum(1), lambda x: x.cumsum(1)),
    "sort": (lambda x: ops.Sort(2)(x)[0], lambda x: np.sort(x, 2)),
    "masked": (
        lambda x: x.masked_fill(x > 0, 3).half(),
        lambda x: np.where(x > 0, 3, x).astype("f2"),
    ),
    "one hot": (
        lambda x: ops.one_hot(x.argmax(1), 4, 1.0, 0.0, 1),
        lambda x: (x == x.max(1, keepdims=True)).astype("f4"),
    ),
    "strided": (
        lambda x: ops.StridedSlice(2, 0, 0, 0, 1)(x, (1, 3, 4), (2, 2, 0), (1, 1, -2)),
        lambda x: x[1, :2, 4:0:-2],
    ),
    "l2": (ops.L2Normalize(1), lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
    "l3": (ops.LpNorm(2, 3), lambda x: np.linalg.norm(x, 3, 2)),
    "group norm": (nn.GroupNorm(2, 4), grouped),
    "upsample": (nn.Upsample(scale_factor=2.0), lambda x: x.repeat(2, 2).repeat(2, 3)),
    "transposed": (nn.Conv2dTranspose(4, 1, 2, 2, weight_init="ones"), spread),
    "conv1d": (
        lambda x, layer=nn.Conv1d(5, 1, 2, pad_mode="valid", weight_init="ones"): layer(x[0]),  # noqa: B008
        lambda x: (x[0, ..., 1:] + x[0, ..., :-1]).sum(1, keepdims=True),
    ),
    "pad": (
        nn.ConstantPad2d((1, 0, 0, 2), 7),
        lambda x: np.pad(x, ((0, 0), (0, 0), (0, 2), (1, 0)), constant_values=7),
    ),
}


def test_a_list_filled_after_its_assignment_has_mindspores_odd_names():
    """As MindSpore 2.10 gives them, and so as the checkpoints of RegNet and Swin have them."""

    def stage():
        cell = nn.Cell()
        cell.blocks = nn.CellList([nn.PReLU()])
        return cell

    net = nn.Cell()
    net.stages = nn.CellList()
    for _ in range(3):
        net.stages.append(stage())
    names = ["0.blocks.0.w", "0.blocks.1.blocks.0.w", "0.blocks.2.blocks.0.w"]
    assert list(net.parameters_dict()) == names


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    ours, theirs = CASES[name]
    for run in (ours, nk.jit(ours)):
        np.testing.assert_allclose(run(nk.Tensor(X)).asnumpy(), theirs(X), 1e-5, 1e-5, strict=True)
