"""Seeded sweeps of the operators of tensor algebra against NumPy, and their refusals."""

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from onnx_support import Builder, assert_agree, try_run

DTYPES = [np.float32, np.int64, np.uint8, np.float16, np.int32, np.float64]


def ints(*values):
    return np.array(values, np.int64)


def sample(rng):
    """Small values with many ties. Some axes are longer than the kernels' runs."""
    shape = rng.integers(1, 5, rng.integers(1, 5))
    if rng.random() < 0.2:
        shape[rng.integers(len(shape))] = 300
    return rng.integers(0, 9, shape).astype(DTYPES[rng.integers(len(DTYPES))])


def stretchable(rng, x):
    """Other values, in a shape that broadcasts to that of `x`."""
    shape = [size if rng.random() < 0.5 else 1 for size in x.shape]
    return rng.integers(0, 9, shape[rng.integers(x.ndim + 1) :]).astype(x.dtype)


def slices(b, x):
    axes = b.rng.permutation(x.ndim)[: b.rng.integers(1, x.ndim + 1)]
    starts = [b.rng.integers(-x.shape[axis], x.shape[axis] + 2) for axis in axes]
    ends = b.rng.choice([-(2**63), -3, -1, 0, 2, 3, 2**63 - 1], len(axes))
    steps = b.rng.choice([1, 1, 2, -1, -2, 2**63 - 1, -(2**63)], len(axes))
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(*map(int, bounds))
    yield b.output("Slice", b.feed(x), ints(*starts), ends, axes - x.ndim, steps), x[tuple(index)]


def pads(b, x):
    before = [b.rng.integers(-((size - 1) // 2), 6) for size in x.shape]
    after = [b.rng.integers(-((size - 1) // 2), 3) for size in x.shape]
    margins = list(zip(before, after, strict=True))
    kept = x[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in margins)]
    for mode in ["constant", "edge", "reflect", "wrap"]:
        name = b.output("Pad", b.feed(x), ints(*before, *after), mode=mode)
        yield name, np.pad(kept, np.maximum(margins, 0), mode)


def copies(b, x):
    repeats, order = b.rng.integers(1, 4, x.ndim), b.rng.permutation(x.ndim)
    small, fed = stretchable(b.rng, x), b.feed(x)
    yield b.output("Tile", fed, repeats), np.tile(x, repeats)
    yield b.output("Transpose", fed, perm=order.tolist()), x.transpose(order)
    yield b.output("Expand", b.feed(small), ints(*x.shape)), np.broadcast_to(small, x.shape)


def broadcasts(b, x):
    y, z = stretchable(b.rng, x), stretchable(b.rng, x)
    fed = b.feed(x)
    yield b.output("Sub", y, fed), y - x
    yield b.output("Min", fed, y, z), np.minimum(np.minimum(x, y), z)
    yield b.output("Where", b.node("Less", b.feed(y), z), fed, z), np.where(y < z, x, z)


def searches(b, x):
    axis, fed = int(b.rng.integers(x.ndim)), b.feed(x)
    k, largest = b.rng.integers(1, x.shape[axis] + 1), int(b.rng.integers(2))
    order = np.argsort(x.astype(int) * (1 - 2 * largest), axis, "stable").take(range(k), axis)
    places = f"places{len(b.nodes)}"
    name = b.output("TopK", fed, ints(k), axis=axis, largest=largest, extra_outputs=[places])
    b.outputs.append(places)
    yield name, np.take_along_axis(x, order, axis)
    yield places, order
    yield b.output("GatherElements", fed, order, axis=axis), np.take_along_axis(x, order, axis)
    yield b.output("ArgMin", fed, axis=axis), x.argmin(axis, keepdims=True)
    yield b.output("NonZero", fed), np.array(x.nonzero())
    yield b.output("Unique", fed, axis=axis), np.unique(x, axis=axis)


def reductions(b, x):
    x = x.astype(np.float32) if x.dtype == np.float16 else x
    axes, fed = b.rng.permutation(x.ndim)[: b.rng.integers(1, x.ndim + 1)], b.feed(x)
    yield b.output("ReduceSum", fed, axes, keepdims=0), np.asarray(x.sum(tuple(axes), x.dtype))
    yield b.output("ReduceMax", fed, axes), x.max(tuple(axes), keepdims=True)
    yield b.output("CumSum", fed, axes[0]), x.cumsum(axes[0], x.dtype)


@pytest.mark.parametrize("sweep", [slices, pads, copies, broadcasts, searches, reductions])
def test_seeded_sweeps_agree_with_numpy(netkiln, tmp_path, sweep):
    b = Builder(21)
    expected = {name: array for _ in range(60) for name, array in sweep(b, sample(b.rng))}
    for mode in ["fast", "reference"]:
        assert_agree(
            try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path, "--mode", mode), expected
        )


def test_the_ends_of_the_integer_types(netkiln, tmp_path):
    b, top, bottom = Builder(21), 2**64 - 1, -(2**63)
    large, signed = b.feed(np.array([top, 1], np.uint64)), b.feed(ints(bottom, 2**53 + 1))
    expected = {
        b.output("Greater", large, np.uint64(2)): np.array([True, False]),
        b.output("ReduceMin", large): np.array([1], np.uint64),
        b.output("ArgMax", large): ints(0),
        b.output("BitShift", large, np.uint64(64), direction="LEFT"): np.zeros(2, np.uint64),
        b.output("Mod", signed, ints(-1, 2)): ints(0, 1),
        b.output("Abs", signed): ints(bottom, 2**53 + 1),
        b.output("Equal", signed, ints(2**53)): np.array([False, False]),
        b.output("Pow", b.feed(ints(3, -1, 2)), ints(39, -3, -1)): ints(3**39, -1, 0),
        b.output("Range", np.int64(bottom), np.int64(2**62), np.int64(2**63 - 1)): ints(bottom, -1),
    }
    assert_agree(try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path), expected)


def test_casts_to_integers_truncate_and_saturate(netkiln, tmp_path):
    b, expected = Builder(21), {}
    x = b.feed(np.array([-1e30, -2.9, 2.9, 1e30, np.nan], np.float32))
    for dtype in map(np.dtype, ["int8", "uint8", "int32", "int64"]):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        name = b.output("Cast", x, to=np_dtype_to_tensor_dtype(dtype))
        expected[name] = np.array([low, max(low, -2), 2, high, 0], dtype)
    assert_agree(try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path), expected)


X = np.zeros((2, 3), np.float32)
BAD_VALUES = [
    ("GatherElements", [X, ints(0, 2)[None]], {}, "index 2 is out of range for axis 0"),
    ("GatherElements", [X, np.zeros((1, 4), np.int64)], {}, "do not fit"),
    ("GatherND", [X, ints(1, -4)], {}, "index -4 is out of range for axis 1"),
    ("GatherND", [X, ints(0, 0, 0)], {}, "name more axes"),
    ("ScatterND", [X, ints(2), X[0]], {}, "index 2 is out of range"),
    ("ScatterND", [X, ints(1), X], {}, "the updates must be float32[3]"),
    ("ScatterElements", [X, ints(2**62)[None], X[:1, :1]], {}, "out of range"),
    ("Slice", [X, ints(0), ints(1), ints(2)], {}, "axis 2 is out of range"),
    ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "a step cannot be 0"),
    ("Slice", [X, ints(0, 0), ints(1, 1), ints(1, -1)], {}, "listed twice"),
    ("Split", [X, ints(3)], {}, "the sizes add up to 3"),
    ("Pad", [X, ints(0, -2, 0, -2)], {}, "removes more than axis 1"),
    ("Pad", [X, ints(0, -3, 0, 1)], {"mode": "edge"}, "no element left"),
    ("Pad", [X, ints(0, 2**63 - 1, 0, 1)], {}, "`pads` cannot hold"),
    ("Expand", [X, ints(2, 4)], {}, "cannot be expanded"),
    ("Tile", [X, ints(1, 2**40)], {}, "too large"),
    ("Tile", [X, ints(1, -1)], {}, "cannot hold the size -1"),
    ("ConstantOfShape", [ints(2**32, 2**32)], {}, "too large"),
    ("Range", [np.array(0), np.array(5), np.array(0)], {}, "`delta` cannot be 0"),
    ("TopK", [X, ints(4)], {}, "does not have 4 elements"),
    ("CumSum", [X, np.array(2)], {}, "axis 2 is out of range"),
    ("ReduceSum", [X, ints(0, 0)], {"keepdims": 0}, "listed twice"),
    ("Squeeze", [X, ints(0, 1)], {}, "does not have size 1"),
    ("Mod", [ints(1), ints(0)], {}, "division by zero"),
    ("Compress", [X, np.ones(3, bool)], {"axis": 0}, "index 2 is out of range"),
]


@pytest.mark.parametrize(("op", "inputs", "attributes", "message"), BAD_VALUES)
def test_bad_values_are_refused_from_file_and_data(
    netkiln, tmp_path, op, inputs, attributes, message
):
    for fed in [1, len(inputs)]:
        b = Builder(21)
        b.output(op, *map(b.feed, inputs[:fed]), *inputs[fed:], **attributes)
        result = try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path)
        assert isinstance(result, str)
        assert message in result
        assert f"'/{op}0'" in result
