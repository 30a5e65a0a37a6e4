"""The same expression in MindSpore and in netkiln: the same parameters, type and result."""

import contextlib

import numpy as np
import pytest

import netkiln as nk

ms = pytest.importorskip("mindspore", reason="needs mindspore as the oracle")

# MindSpore 2.10 was built against NumPy 1, and says so by failing its first sum with a number.
with contextlib.suppress(SystemError):
    ms.Tensor(np.ones(1, np.float32)) * ms.Tensor(0.2) * 0.2

X = np.random.default_rng(0).standard_normal((2, 4, 9, 8)).astype(np.float32) * 3
SHAPES = {"1d": (2, 4, -1), "3d": (2, 4, 3, 3, 8)}

LAYERS = """
Conv1d(4, 6, 4, 2, has_bias=True)
Conv1d(4, 6, 3, pad_mode="pad", padding=2, dilation=2, group=2)
Conv3d(4, 6, (2, 3, 2), 2, has_bias=True)
Conv3d(4, 6, 2, pad_mode="pad", padding=(0, 1, 1, 0, 1, 1))
Conv1dTranspose(4, 6, 3, 2)
Conv2dTranspose(4, 6, 3, 2, has_bias=True)
Conv2dTranspose(4, 6, (2, 4), 3)
Conv2dTranspose(4, 6, (2, 4), 3, "valid")
Conv2dTranspose(4, 6, 3, 2, "pad", 1, (1, 0), has_bias=True)
Conv2dTranspose(4, 4, 3, 2, "pad", (0, 1, 2, 1), dilation=2, group=2)
Conv3dTranspose(4, 6, 3, 2, "pad", 1, output_padding=1)
Conv3dTranspose(4, 6, 3, 2)
BatchNorm3d(4)
GroupNorm(2, 4)
ConstantPad2d((1, 0, 2, 3), 0.5)
ZeroPad2d(1)
Upsample((13, 20))
Upsample((13, 5), mode="bilinear")
PixelShuffle(2)
Mish()
SeLU()
Hardtanh(-2.0, 1.0)
Dropout2d()
"""

EXPRESSIONS = """
ops.interpolate(x, (13, 5), mode="bilinear", align_corners=True)
ops.interpolate(x, scale_factor=1.5, mode="bilinear", recompute_scale_factor=True)
ops.interpolate(x[0], 11, mode="linear")
ops.ResizeNearestNeighbor((17, 5), True)(x)
ops.ResizeNearestNeighbor((12, 20))(x)
ops.ResizeBilinearV2()(x, (13, 20))
ops.L2Normalize(1, 30.0)(x)
ops.LpNorm([1, 2], 3, True)(x)
ops.LRN(1, 2.0, 0.1, 0.75)(x)
ops.StridedSlice(2, 0, 0, 0, 1)(x, (1, 3, 4), (2, 2, 0), (1, 1, -2))
ops.Slice()(x, (0, 1, 2, 3), (1, 2, -1, 4))
ops.Sort(2, True)(x)
ops.TopK()(x, 3)
ops.Argmax(1)(x)
ops.Unstack(1)(x)
ops.BroadcastTo((3, -1, 4, 9, 8))(x)
ops.CumSum()(x, 2)
ops.Softplus()(x)
ops.softplus(x, 2, 3)
ops.max(x, 2, True)
ops.min(x, 1)
ops.chunk(x, 4, 2)
ops.tensor_split(x, 4, 2)
ops.repeat_elements(x, 2, 1)
ops.gather_elements(x, 1, x.argmax(1, True))
ops.one_hot(x.argmax(1), 3, axis=1)
nn.OneHot(depth=4)(x.argmax(1))
ops.clip_by_value(x, -1.0, 2.0)
ops.eye(3, 4)
x.var((1, 2), 1, True)
x.std(1)
x.softmax(1)
x.flip((1, 3))
x.split(4, 2)
x.unbind(1)
x.repeat_interleave(2, 1)
x.masked_fill(x > 1, 2.0)
x[0, 0].t()
x.int().sum((1, 2))
x.int().prod(1)
x.argmin(1)
x.transpose(1, 3)
ops.RealDiv()(x.int(), x.int().abs() + 2)
ops.Flatten()(x[0, 0, 0])
ops.Concat().add_prim_attr("axis", 1)((x, x))
x[:1].expand_as(x).int()
"""


def assert_same(ours, theirs):
    listed = [each if isinstance(each, tuple) else (each,) for each in (ours, theirs)]
    for got, want in zip(*listed, strict=True):
        want = want.asnumpy()
        bound = 1e-5 * abs(want).max()
        np.testing.assert_allclose(got.asnumpy(), want, atol=bound, strict=True)


@pytest.mark.parametrize("code", LAYERS.strip().splitlines())
def test_layers(code):
    ours, theirs = (eval(f"nn.{code}", {"nn": fw.nn}).set_train(False) for fw in (nk, ms))
    generator, weights = np.random.default_rng(1), {}
    for parameter in theirs.get_parameters():
        weights[parameter.name] = generator.uniform(0.1, 1, parameter.shape).astype(np.float32)
        parameter.set_data(ms.Tensor(weights[parameter.name]))
    assert nk.load_param_into_net(ours, weights, True) == ([], [])
    x = X.reshape(next((shape for key, shape in SHAPES.items() if key in code), X.shape))
    for run in (ours, nk.jit(ours)):
        assert_same(run(nk.Tensor(x)), theirs(ms.Tensor(x)))


@pytest.mark.parametrize("code", EXPRESSIONS.strip().splitlines())
def test_operators(code):
    ours, theirs = (eval(f"lambda x: {code}", {"nn": fw.nn, "ops": fw.ops}) for fw in (nk, ms))
    for run in (ours, nk.jit(ours)):
        assert_same(run(nk.Tensor(X)), theirs(ms.Tensor(X)))
