"""AIR files: what is written means what the source means, and what is read, what it says."""

import json

import air_support as air
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_support import Builder, assert_agree, run_ort, try_run


def ints(*values):
    return np.array(values, np.int64)


def windows(b):
    x, line = b.input("N", 4, 9, 8), b.input("N", 4, 11)
    b.output("Conv", x, b.random(6, 2, 3, 2), b.random(6), group=2, pads=[0, 1, 2, 3])
    b.output("Conv", x, b.random(4, 1, 3, 3), group=4, dilations=[2, 1], strides=[1, 2])
    b.output("Conv", x, b.random(2, 4, 4, 3), auto_pad="SAME_LOWER", strides=[2, 2])
    b.output("Conv", line, b.random(2, 4, 3), pads=[2, 1], strides=[2])
    b.output("Conv", b.input(1, 2, 3, 4, 5), b.random(2, 2, 2, 2, 3), pads=[1, 0, 0, 0, 1, 2])
    grown = {"strides": [2, 3], "pads": [1, 0, 1, 2], "output_padding": [1, 1]}
    b.output("ConvTranspose", x, b.random(4, 3, 3, 3), b.random(6), group=2, **grown)
    b.output("MaxPool", line, kernel_shape=[2], strides=[2], ceil_mode=1)
    b.output("GlobalAveragePool", x)
    for source in x, b.input("N", 2, "H", "W"):
        for kernel, pad in (3, 1), (2, 0):
            window = {"kernel_shape": [kernel] * 2, "strides": [2, 2], "pads": [pad] * 4}
            b.output("MaxPool", source, ceil_mode=1, **window)
            for counts in 0, 1:
                b.output("AveragePool", source, ceil_mode=1, count_include_pad=counts, **window)
                b.output("AveragePool", source, count_include_pad=counts, **window)
        b.output("MaxPool", source, kernel_shape=[2, 3], auto_pad="SAME_UPPER")
    b.output("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    b.output("Resize", x, "", np.float32([1, 1, 2, 1.5]), mode="linear")


def layers(b):
    x, rows, column = b.input("N", 4, 3, 5), b.input("N", 5), b.input(5)
    for source, size in (x, 4), (rows, 5):
        statistics = [b.random(size) for _ in range(3)]
        b.output("BatchNormalization", source, *statistics, b.random(size) ** 2, epsilon=0.1)
    for shape in (4, 1, 1), (1,), (3, 5):
        b.output("PRelu", x, b.random(*shape))
    zero, six = np.float32(0), np.float32(6)
    wide = b.node("Mul", x, six)
    for bounds in (zero, six), (-six, six), (zero,), ("", six):
        b.output("Clip", wide, *bounds)
    b.output("Gemm", rows, b.random(2, 5), b.random(2), transB=1)
    b.output("Gemm", rows, b.random(5, 2), b.random(1, 2), alpha=0.5, beta=2.0)
    for pair in (rows, b.random(5, 2)), (b.random(2, 3), x), (x, column), (b.random(3), x):
        b.output("MatMul", *pair)
    b.output("MatMul", column, column)
    b.output("LayerNormalization", x, b.random(5), b.random(5))
    b.output("InstanceNormalization", x, b.random(4), b.random(4))
    for op in "Softmax", "LogSoftmax":
        b.output(op, x, axis=-3)
    for op in "LeakyRelu", "Elu", "HardSigmoid", "Celu":
        b.output(op, x, alpha=0.3)
    for op in "Relu", "Sigmoid", "Tanh", "Softplus", "HardSwish", "Gelu", "Selu":
        b.output(op, x)
    steps = b.input(4, 2, 3)
    both = {"hidden_size": 2, "direction": "bidirectional"}
    b.output("LSTM", steps, b.random(2, 8, 3), b.random(2, 8, 2), b.random(2, 16), **both)
    b.output("GRU", steps, b.random(2, 6, 3), b.random(2, 6, 2), linear_before_reset=1, **both)


def arithmetic(b):
    x, y = b.input("N", 4, 5), b.input(5)
    whole = b.node("Cast", b.node("Mul", x, np.float32(9)), to=onnx.TensorProto.INT32)
    small = b.node("Sigmoid", x)
    unary = "Exp Log Abs Neg Sign Sqrt Reciprocal Erf Floor Ceil Round Sin Cos Tan Asin Acos Atan "
    for op in (unary + "Sinh Cosh Asinh Atanh IsNaN IsInf").split():
        b.output(op, small)
    b.output("Acosh", b.node("Exp", small))
    for op in "Add", "Sub", "Mul", "Div", "Less", "LessOrEqual", "Greater", "GreaterOrEqual":
        b.output(op, x, y)
    for op in "Div", "Mod", "Equal", "BitwiseAnd", "BitwiseOr", "BitwiseXor":
        b.output(op, whole, np.int32(-4))
    b.output("Mod", x, y, fmod=1)
    b.output("Pow", x, ints(3))
    for op in "Max", "Min":
        b.output(op, x, y, small)
    masks = b.node("Less", x, y), b.node("Less", small, y)
    for op in "And", "Or", "Xor":
        b.output(op, *masks)
    b.output("Where", b.node("Not", masks[0]), x, y)
    for op in "Mean", "Sum", "Prod", "Max", "Min", "L2", "LogSumExp":
        b.output(f"Reduce{op}", x, ints(-1, 1), keepdims=int(op < "N"))
    b.output("ArgMax", x, axis=-2)
    b.output("ArgMin", x, axis=2, keepdims=0)
    b.output("TopK", x, ints(2), axis=1, largest=0, extra_outputs=["indices"])
    b.outputs.append("indices")
    b.output("CumSum", x, np.int64(1), reverse=1)
    b.output("ReduceSum", b.input(2, 3))


def movement(b):
    x, picks = b.input("N", 4, "H", 6), b.feed(ints(-1, 0, 2))
    b.output("Reshape", x, ints(0, 2, 2, -1))
    b.output("Reshape", b.input("N", 4, 2), ints(0, -1))
    b.output("Flatten", x, axis=-2)
    b.output("Squeeze", b.node("Unsqueeze", x, ints(-1, 1)), ints(-1))
    b.output("Transpose", x, perm=[0, 2, 3, 1])
    b.output("Transpose", b.input(2, 3))
    b.output("Concat", *[x] * 11, axis=-1)
    b.output("Split", x, axis=3, num_outputs=2, extra_outputs=["half"])
    b.output("Split", x, ints(1, 3), axis=1, extra_outputs=["rest"])
    b.output("Slice", x, ints(-1, 1), ints(-99, 2**63 - 1), ints(3, 1), ints(-2, 1))
    for indices in picks, np.int64(-1), ints(1, 1):
        b.output("Gather", x, indices, axis=2)
    table, places = b.input(3, 3), ints(-1, 0, 1).reshape(1, 3)
    b.output("GatherElements", table, places)
    b.output("ScatterElements", table, places, b.random(1, 3), axis=1)
    b.output("GatherND", table, ints(-1, 1))
    b.output("Pad", x, ints(1, 2, 0, 1), np.float32(2), ints(-1, 1))
    b.output("Pad", x, ints(0, 0, 1, 2, 0, 0, 0, 1), mode="reflect")
    b.output("Tile", x, ints(1, 2, 1, 3))
    b.output("DepthToSpace", x, blocksize=2, mode="CRD")
    tail = b.node("Shape", x, start=2)
    b.output("Expand", b.input(6), tail)
    b.output("ConstantOfShape", tail, value=numpy_helper.from_array(np.int32([7])))
    b.output("Range", np.int64(0), b.node("Gather", tail, np.int64(0)), np.int64(1))
    b.outputs += ["half", "rest"]
    b.output("Identity", b.outputs[0])
    b.output("Identity", x)
    b.output("Identity", b.random(2))


@pytest.mark.parametrize("build", [windows, layers, arithmetic, movement])
def test_there_and_back(netkiln, tmp_path, build):
    b = Builder(20)
    build(b)
    source, path, back = b.save(tmp_path), tmp_path / "model.air", tmp_path / "back.onnx"
    expected = run_ort(source, b.feeds)
    netkiln("export", source, "-o", path, "--no-verify")
    assert_agree(try_run(netkiln, path, b.feeds, tmp_path), expected)
    netkiln("export", path, "-o", back, "--opset", 20, "--no-verify")
    assert_agree(run_ort(back, b.feeds), expected)


def written(netkiln, folder, b, *options):
    netkiln("export", b.save(folder), "-o", folder / "model.air", *options)
    return air.operators(folder / "model.air")


def test_attributes_follow_graphengines_conventions(netkiln, tmp_path):
    b = Builder(17)
    window = {"pads": [0, 1, 2, 3], "strides": [1, 2], "dilations": [2, 1]}
    y = b.node("Conv", b.input("N", 2, 8, 8), b.random(4, 1, 3, 3), group=2, **window)
    b.output("Cast", b.node("Clip", y, np.float32(0), np.float32(6)), to=onnx.TensorProto.FLOAT16)
    conv, relu6, cast = written(netkiln, tmp_path, b)
    assert conv == (
        "Conv2D",
        {
            "strides": [1, 1, 1, 2],
            "dilations": [1, 1, 2, 1],
            "pads": [0, 2, 1, 3],
            "groups": 2,
            "data_format": "NCHW",
            "offset_x": 0,
            "_input_name_key": ["x", "filter", "bias", "offset_w"],
            "_input_name_value": [0, 1, 2, 3],
            "_opt_input": ["bias", "offset_w"],
            "_output_name_key": ["y"],
            "_output_name_value": [0],
        },
    )
    assert (relu6[0], cast[0], cast[1]["dst_type"]) == ("Relu6", "Cast", 1)


def test_an_average_counts_its_padding_but_not_its_overhang(netkiln, tmp_path):
    b = Builder(17)
    x = b.feed(np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    name = b.output("AveragePool", x, ceil_mode=1, count_include_pad=1, **window)
    (pad, _), (pool, settings) = written(netkiln, tmp_path, b)
    assert (pad, pool) == ("PadV3", "AvgPoolV2")
    assert [settings[key] for key in ("pads", "ceil_mode", "exclusive")] == [[0, 1, 0, 1], 0, 1]
    expected = np.float32([[[[14 / 9, 10 / 3, 2], [19 / 3, 11, 6], [4.5, 7.5, 4]]]])
    assert_agree(try_run(netkiln, tmp_path / "model.air", b.feeds, tmp_path), {name: expected})


def test_names_and_preprocessing_survive_and_the_report_is_frank(netkiln, tmp_path):
    source, path = ["zoo:mobilenet_v1", "--set", "width=0.25"], tmp_path / "net.air"
    report = json.loads(netkiln("export", *source, "-o", path, "--json").stdout)
    assert (report["format"], report["verified"]) == ("air", True)
    assert any("not tried on Huawei's compiler" in note for note in report["notes"])
    before, after = (json.loads(netkiln("inspect", *s, "--json").stdout) for s in (source, [path]))
    for key in "inputs", "outputs", "preprocessing":
        assert after[key] == before[key]


def test_float16(netkiln, tmp_path):
    b = Builder(17)
    y = b.node("Conv", b.input("N", 2, 5, 5), b.random(3, 2, 3, 3), b.random(3))
    b.output("MaxPool", b.node("PRelu", y, b.random(3, 1, 1)), kernel_shape=[2, 2])
    ops = written(netkiln, tmp_path, b, "--fp16")
    assert [kind for kind, _ in ops] == ["Cast", "Conv2D", "PRelu", "MaxPoolV3", "Cast"]
    assert (ops[0][1]["dst_type"], ops[-1][1]["dst_type"]) == (1, 0)
    (actual,) = try_run(netkiln, tmp_path / "model.air", b.feeds, tmp_path).values()
    (expected,) = run_ort(tmp_path / "model.onnx", b.feeds).values()
    assert 0 < np.abs(actual - expected).max() < 1e-2 * np.abs(expected).max()


def test_everything_that_is_lacking_is_listed(netkiln, tmp_path):
    b = Builder(19)
    x = b.input(1, 2, "H", "W")
    b.output("NonZero", x)
    b.output("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2])
    b.output("Conv", x, b.random(2, 2, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2])
    b.output("ArgMax", x, select_last_index=1)
    message = netkiln("export", b.save(tmp_path), "-o", tmp_path / "model.air", expect=1).stderr
    for part in (
        "NonZero in '/NonZero0'",
        "MaxPool with `dilations` in '/MaxPool1'",
        "Conv with `auto_pad` SAME_UPPER in '/Conv2'",
        "ArgMax with `select_last_index` 1 in '/ArgMax3'",
    ):
        assert part in message
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_control_flow_is_refused(netkiln, tmp_path):
    b = Builder(17)
    x = b.input(2)
    branches = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(op, [x], [side])], side, [], [onnx.ValueInfoProto(name=side)]
        )
        for side, op in (("then", "Relu"), ("else", "Tanh"))
    }
    b.output("If", b.feed(np.array(True)), **branches)
    message = netkiln("export", b.save(tmp_path), "-o", tmp_path / "model.air", expect=1).stderr
    assert "If in '/If0'" in message
    assert "no control flow" in message


def test_the_forms_that_mindspore_writes(netkiln, tmp_path):
    """Out of order, with a control edge, and with operators that netkiln does not write."""
    b = Builder(17)
    x = b.input(2, 3, 5, 5)
    weights = {name: b.random(3) ** 2 for name in ("bias", "gamma", "beta", "mean", "variance")}
    dense = b.random(2, 3)
    y = b.node("Add", x, weights["bias"].reshape(3, 1, 1))
    y = b.node("BatchNormalization", y, *list(weights.values())[1:], epsilon=1e-4)
    y = b.node("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_UPPER")
    y = b.node("AveragePool", y, kernel_shape=[2, 2])
    b.output("Gemm", b.node("ReduceMean", y, axes=[2, 3], keepdims=0), dense, transB=1)
    (expected,) = run_ort(b.save(tmp_path), b.feeds).values()

    first, window = {"data_format": "NCHW"}, {"ksize": [1, 1, 2, 2], "data_format": "NCHW"}
    statistics = [f"{name}:0" for name in weights][1:]
    ops = [
        air.operator("fc", "MatMul", "a:b:0", "dense:0", transpose_x2=True),
        air.operator("a:b", "ReduceMeanD", "avg:0", "max:-1", axes=[2, 3]),
        air.operator("avg", "AvgPool", "max:0", strides=[1] * 4, padding="VALID", **window),
        air.operator("max", "MaxPool", "bn:0", strides=[1, 1, 2, 2], padding="SAME", **window),
        air.operator("bn", "BatchNorm", "add:0", *statistics, is_training=False, **first),
        air.operator("add", "BiasAdd", f"{x}:0", "bias:0", **first),
        air.operator(x, "Data", "", shape=[-1, 3, 5, 5], index=0),
        *[air.operator(name, "Const", value=v) for name, v in (weights | {"dense": dense}).items()],
    ]
    (tmp_path / "model.air").write_bytes(air.model(ops, "fc:0"))
    assert_agree(
        try_run(netkiln, tmp_path / "model.air", b.feeds, tmp_path), {"output_0": expected}
    )


def test_inspect_describes_a_file_that_cannot_run(netkiln, tmp_path):
    ops = [
        air.operator("x", "Data", shape=[-1, 8, 8, 3]),
        air.operator("w_const", "Const", value=np.ones((1, 1, 3, 2), np.float32)),
        air.operator("conv", "Conv2D", "x:0", "w_const:0", strides=[1] * 4, pads=[0] * 4),
        air.operator("boxes", "Yolo", "conv:0", shape=[-1, 4]),
    ]
    (tmp_path / "model.air").write_bytes(air.model(ops, "boxes:0"))
    report = json.loads(netkiln("inspect", tmp_path / "model.air", "--json", expect=None).stdout)
    lacks = {entry["op"]: entry["nodes"] for entry in report["unsupported"]}
    assert lacks == {"Conv2D with this `data_format`": ["conv"], "Yolo": ["boxes"]}
    assert [(t["name"], t["shape"]) for t in report["tensors"]] == [("w", [1, 1, 3, 2])]
    assert (report["runnable"], report["inputs"][0]["name"]) == (False, "x")


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([air.operator("y", "Relu", "y:0")], "depends on its own result"),
        ([air.operator("y", "Relu", "z:0")], "nothing defines 'z'"),
        ([air.operator("y", "Relu", "x:1")], "does not compute result 1"),
        ([air.operator("y", "Add", "x:0")], "its inputs should be: x1 x2"),
        ([air.operator("y", "Relu", "x")], "'x' does not name a result"),
        ([air.operator("y", "Const")], "it has no value"),
        ([air.operator("x", "Relu", "x:0")], "two operators are named 'x'"),
    ],
)
def test_damaged_graphs(netkiln, tmp_path, ops, message):
    (tmp_path / "bad.air").write_bytes(air.model([air.operator("x", "Data"), *ops], "y:0"))
    assert message in netkiln("bench", tmp_path / "bad.air", expect=1).stderr
