"""Every operator, at old and new opsets, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_support import MODES, Builder, assert_agree, export, run_ort, try_run


def arithmetic(b):
    for op in ["Add", "Sub", "Mul", "Div"]:
        b.output(op, b.input("N", 4, 5, 6), b.input("N", 4, 5, 6))
        b.output(op, b.input(2, 1, 5), b.input(4, 1))
        b.output(op, b.random(4, 1, 1), b.input("N", 4, 5, 6))
        b.output(op, b.input(7), b.random())
        b.output(op, b.feed(np.array([7, -7, 1 << 40])), np.array([2, 2, -3]))
    b.output("PRelu", b.input("N", 4, 5, 6), b.random(4, 1, 1))
    b.output("PRelu", b.input("N", 4, 5, 4), b.random(4))


def activations(b):
    x = b.feed(4 * b.random(2, 5, 7, 3))
    for op in ["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Identity", "Clip"]:
        b.output(op, x)
    b.output("LeakyRelu", x, alpha=-0.3)
    b.output("HardSigmoid", x, alpha=0.4, beta=0.1)
    if b.opset >= 14:
        b.output("HardSwish", x)
    if b.opset >= 11:
        b.output("Clip", x, np.float32(0), np.float32(6))
        b.output("Clip", x, "", np.float32(1))
        b.output("Clip", x, b.input())
    else:
        b.output("Clip", x, min=0.0, max=6.0)
        b.output("Clip", x, max=1.0)
    if b.opset >= 12:
        b.output("Dropout", x, np.float32(0.3), np.bool_(False), extra_outputs=["mask"], seed=1)
    else:
        b.output("Dropout", x, extra_outputs=["mask"], ratio=0.3)


def softmaxes(b):
    inputs = [b.input("N", 4, 5), b.input(2, "N", "W"), b.input(2, 6, 1, 1)]
    for op, x in itertools.product(["Softmax", "LogSoftmax"], inputs):
        b.output(op, x)
        b.output(op, x, axis=0)
        b.output(op, x, axis=1)
    b.output("Softmax", inputs[0], axis=-1 if b.opset >= 11 else 2)


def convolutions(b):
    x = b.input("N", 6, 10, 9)
    b.output("Conv", x, b.random(5, 6, 3, 3))
    b.output("Conv", x, b.random(20, 6, 1, 1), b.random(20), kernel_shape=[1, 1])
    b.output("Conv", x, b.random(4, 3, 3, 2), b.random(4), group=2, pads=[0, 1, 2, 3])
    b.output("Conv", x, b.random(6, 1, 3, 3), group=6, strides=[2, 1], dilations=[1, 2])
    b.output("Conv", x, b.input(2, 6, 2, 2), b.input(2))
    for auto_pad in ["SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"]:
        b.output("Conv", x, b.random(3, 6, 3, 2), auto_pad=auto_pad, strides=[2, 2])
    b.output("Conv", b.input(2, 3, 11), b.random(4, 3, 3), pads=[2, 0])
    b.output("Conv", b.input(1, 2, 4, 5, 6), b.random(3, 2, 2, 3, 2), strides=[1, 2, 1])


def batch_norms(b):
    legacy = {"spatial": 1} if b.opset < 9 else {"training_mode": 0} if b.opset >= 14 else {}
    convolved = b.node("Conv", b.input("N", 2, 5, 5), b.random(4, 2, 3, 3))
    for x in [b.input("N", 4, 3, 5), b.input(2, 4), convolved]:
        statistics = [b.random(4), b.random(4), b.random(4), b.random(4) ** 2]
        b.output("BatchNormalization", x, *statistics)
        b.output("BatchNormalization", x, *statistics, epsilon=0.1, momentum=0.5, **legacy)


def pools(b):
    x = b.input("N", 5, 9, 8)
    for op in ["MaxPool", "AveragePool"]:
        b.output(op, x, kernel_shape=[2, 3])
        b.output(op, x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 0, 2, 1])
        b.output(op, b.input(2, 3, 10), kernel_shape=[3], strides=[2])
        b.output(op, b.input(1, 2, 4, 5, 6), kernel_shape=[2, 2, 3])
        for auto_pad in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
            b.output(op, x, kernel_shape=[2, 3], strides=[2, 2], auto_pad=auto_pad)
    b.output("AveragePool", x, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1)
    b.output("GlobalAveragePool", x)
    b.output("GlobalAveragePool", b.input(2, 3, 7))
    if b.opset >= 8:
        b.output("MaxPool", x, kernel_shape=[2, 2], storage_order=1, extra_outputs=["indices"])
    if b.opset >= 10:
        b.output("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 3])
        # The last window overhangs, would start in the padding, or does one on each axis.
        for kernel in [[3, 3], [2, 2], [2, 3]]:
            window = {"kernel_shape": kernel, "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
            b.output("MaxPool", x, **window)
            b.output("AveragePool", x, **window)
            b.output("AveragePool", x, **window, count_include_pad=1)
        b.output("MaxPool", x, kernel_shape=[2, 1], strides=[2, 2], ceil_mode=1)
    if b.opset >= 19:
        b.output("AveragePool", x, kernel_shape=[2, 2], dilations=[1, 1])


def products(b):
    b.output("Gemm", b.input("N", 7), b.random(5, 7), b.random(5), transB=1)
    b.output("Gemm", b.input(7, 2), b.input(7, 5), b.random(2, 1), transA=1, alpha=0.5, beta=-2.0)
    if b.opset >= 11:
        b.output("Gemm", b.input("N", 7), b.random(7, 5))
    b.output("MatMul", b.input("N", 7), b.random(7, 20))
    b.output("MatMul", b.input(2, 1, 4, 7), b.input("N", 7, 5))
    b.output("MatMul", b.input(7), b.input(2, 7, 5))
    b.output("MatMul", b.input(4, 7), b.random(7))


def means(b):
    x = b.input("N", 4, 5, 6)
    b.output("ReduceMean", x)
    b.output("ReduceMean", x, keepdims=0)
    for axes, keep in itertools.product([[2, 3], [1], [-1, 0]], [0, 1]):
        b.outputs.append(b.with_axes("ReduceMean", 18, x, axes, keepdims=keep))
    if b.opset >= 18:
        b.output("ReduceMean", x, noop_with_empty_axes=1)
        b.output("ReduceMean", x, np.array([1]), noop_with_empty_axes=1)
        b.output("ReduceMean", x, np.array([], np.int64))


def movement(b):
    x = b.input("N", 4, 1, 6)
    for axis in [0, 1, 4]:
        b.output("Flatten", x, axis=axis)
    b.output("Reshape", x, np.array([0, -1, 2]))
    b.output("Transpose", x)
    b.output("Transpose", x, perm=[0, 2, 3, 1])
    b.output("Concat", x, b.input("N", 3, 1, 6), x, axis=1)
    b.output("Concat", x, x, axis=0)
    b.output("Gather", x, np.array([[3, 0], [1, 1]]), axis=1)
    b.output("Gather", x, b.feed(np.array(-1, np.int32)))
    b.output("Squeeze", b.input(1, 3, 1))
    b.outputs.append(b.with_axes("Squeeze", 13, x, [2]))
    b.outputs.append(b.with_axes("Unsqueeze", 13, x, [0, 3]))
    for to in [TensorProto.INT32, TensorProto.BOOL, TensorProto.DOUBLE, TensorProto.FLOAT16]:
        b.output("Cast", b.feed(10 * b.random(9)), to=to)
    if b.opset >= 14:
        b.output("Reshape", x, np.array([-1, 8]), allowzero=1)


def shape_arithmetic(b):
    """x.view(x.size(0), -1), as PyTorch exports it."""
    x = b.input("N", 4, 5)
    zero = b.node("Constant", value=numpy_helper.from_array(np.array(0)))
    batch = b.with_axes("Unsqueeze", 13, b.node("Gather", b.output("Shape", x), zero), [0])
    flat = b.output("Reshape", x, b.node("Concat", batch, np.array([-1]), axis=0))
    b.output("Gemm", flat, b.random(20, 2), b.random(2))
    if b.opset >= 15:
        for limits in [{"start": 1}, {"end": -1}, {"start": -2, "end": 9}, {"start": 2, "end": 1}]:
            b.output("Shape", x, **limits)


def ints(*values):
    return np.array(values, np.int64)


def mathematics(b):
    x, y = b.input("N", 4, 5), b.input(4, 1)
    positive, small = b.node("Abs", x), b.node("Tanh", x)
    for op in ["Neg", "Exp", "Reciprocal", "Floor", "Ceil", "Sin", "Cos", "Atan"]:
        b.output(op, x)
    for op, operand in [("Sqrt", positive), ("Log", positive), ("Asin", small), ("Tan", small)]:
        b.output(op, operand)
    b.output("Pow", positive, y)
    other = y if b.opset >= 8 else small
    for op in ["Max", "Min", "Sum", "Mean"]:
        b.output(op, x)
        b.output(op, x, other, positive)
    less, greater = b.output("Less", x, y), b.output("Greater", small, y)
    for op in ["And", "Or", "Xor"]:
        b.output(op, b.node("Not", less), greater)
    if b.opset >= 9:
        b.output("Where", less, x, np.float32(2))
        b.output("Erf", b.node("Sign", x))
    if b.opset >= 12:
        whole = b.feed(ints(7, -7, 1 << 40, 2))
        b.output("LessOrEqual", b.node("Round", x), np.float32(0))
        b.output("GreaterOrEqual", whole, ints(2))
        b.output("Max", whole, ints(3))
        b.output("Mod", whole, ints(3, 3, -7, -3))
        b.output("Pow", x, ints(3))
    if b.opset >= 14:
        b.output("Mul", b.feed(np.array([100, -3], np.int8)), np.int8(3))


def reductions(b):
    x = b.feed(np.abs(b.random(3, 4, 5)), ["N", 4, 5])
    for op in ["Sum", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"]:
        since = 13 if op == "Sum" else 18
        b.output(f"Reduce{op}", x, keepdims=0)
        b.outputs.append(b.with_axes(f"Reduce{op}", since, x, [0, 2]))
    ties = b.node("Floor", x)
    b.output("ArgMax", ties)
    b.output("ArgMin", ties, axis=2, keepdims=0)
    k = {"k": 2} if b.opset < 10 else {}
    b.output("TopK", ties, *([] if k else [ints(2)]), axis=1, extra_outputs=["places"], **k)
    b.outputs.append("places")
    if b.opset >= 12:
        b.output("ArgMax", ties, select_last_index=1)
        b.output("CumSum", x, np.int32(-2), reverse=1)
    if b.opset >= 20:
        b.output("ReduceMax", b.node("Cast", ties, to=TensorProto.BOOL), ints(1))


def cutting(b):
    x = b.input("N", 6, "W")

    def split(name, *inputs, **attributes):
        b.output("Split", x, *inputs, extra_outputs=[name], **attributes)
        b.outputs.append(name)

    if b.opset >= 10:
        b.output("Slice", x, ints(-1, 1), ints(-9, 5), ints(0, 1), ints(-1, 3))
    else:
        b.output("Slice", x, starts=[1, -4], ends=[2**62, -1], axes=[0, 1])
    if b.opset >= 11:
        b.output("Pad", x, ints(0, 1, -1, 1, -2, 2), np.float32(7))
        b.output("Pad", x, ints(0, 2, 1, 0, 3, 2), mode="reflect")
    else:
        b.output("Pad", x, pads=[0, 1, 0, 1, 0, 2], value=7.0)
        b.output("Pad", x, pads=[0, 2, 1, 0, 3, 2], mode="edge")
    if b.opset >= 13:
        split("listed", ints(1, 5), axis=1)
        split("computed", b.feed(ints(2, 4)), axis=1)
    else:
        split("listed", split=[1, 5], axis=1)
    if b.opset >= 18:
        split("uneven", axis=2, num_outputs=2)
        b.output("Pad", x, ints(1, 2), "", ints(-1))
        b.output("CenterCropPad", x, ints(3, 6), axes=[1, 2])
    else:
        split("even", axis=1)
    b.output("Tile", x, ints(2, 1, 3))
    b.output("Size", x)
    image = b.feed(b.random(2, 8, 4, 6), ["B", 8, "rows", "columns"])
    b.output("SpaceToDepth", image, blocksize=2)
    b.output("DepthToSpace", image, blocksize=2)
    if b.opset >= 14:
        b.output("Trilu", x, np.array(-1))
        b.output("Trilu", x, upper=0)


def indexing(b):
    x = b.input("N", 4)
    places = np.array([[1, 0], [3, 2], [0, 2]])
    if b.opset >= 9:
        b.output("Expand", b.input(4), b.node("Shape", x))
        b.output("EyeLike", x, k=1)
        b.output("NonZero", b.node("Relu", x))
        b.output("Compress", x, b.feed(np.array([True, False, True])), axis=1)
        b.output("OneHot", b.feed(places), np.array(4), b.random(2), axis=1)
        b.output(
            "Scatter" if b.opset < 11 else "ScatterElements", x, places, b.random(3, 2), axis=1
        )
    if b.opset >= 10:
        b.output("ReverseSequence", x, b.feed(ints(3, 1, 2, 2)))
    if b.opset >= 11:
        b.output("GatherElements", x, places - 2, axis=1)
        b.output("ScatterND", x, ints(2, 0)[:, None], b.input(2, 4))
        b.output("GatherND", x, places[::2])
    b.output("Gather", x, places, axis=1)


FAMILIES = [
    arithmetic, activations, softmaxes, convolutions, batch_norms, pools, products, means,
    movement, shape_arithmetic, mathematics, reductions, cutting, indexing,
]  # fmt: skip


def build(family, opset):
    builder = Builder(opset)
    family(builder)
    return builder


@pytest.mark.parametrize("opset", [7, 10, 12, 13, 18, 22])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_mode_agrees_with_onnx_runtime(netkiln, tmp_path, family, opset):
    builder = build(family, opset)
    path = builder.save(tmp_path)
    expected = run_ort(path, builder.feeds)
    for mode in MODES:
        assert_agree(try_run(netkiln, path, builder.feeds, tmp_path, "--mode", mode), expected)


@pytest.mark.parametrize("source_opset", [10, 22])
@pytest.mark.parametrize("family", FAMILIES)
def test_exports_mean_the_same_to_onnx_runtime(netkiln, tmp_path, family, source_opset):
    builder = build(family, source_opset)
    path = builder.save(tmp_path)
    expected = run_ort(path, builder.feeds)
    # Export's own check wants the rows of a dynamic batch to be independent, and these mix them.
    options = ["--no-verify"] if FAMILIES.index(family) >= FAMILIES.index(means) else []
    for opset in [11, 17, 21]:
        exported = export(netkiln, path, "--opset", opset, *options)
        assert onnx.load(exported).opset_import[0].version == opset
        assert_agree(run_ort(exported, builder.feeds), expected)
