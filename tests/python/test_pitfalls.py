"""Faults that tools of this kind are known for. docs/reliability.md lists each with its tests."""

import json
import struct

import numpy as np
import onnx
import pytest
import tiny_models
from onnx import TensorProto, helper
from onnx_support import MODES, Builder, assert_agree, run_ort, try_run
from PIL import Image

GRAPH_FORMATS = ["onnx", "mindir", "air"]


def errors_of(result):
    return [line for line in result.stderr.splitlines() if line.startswith("netkiln: error:")]


@pytest.mark.parametrize("target", ["out.onnx", "out.safetensors"])
def test_naming_the_network_never_excuses_missing_weights(netkiln, tmp_path, target):
    (tmp_path / "config only").mkdir()
    (tmp_path / "config only/config.json").write_text('{"architecture": "lenet5"}')
    (tmp_path / "link.ckpt").symlink_to("gone.ckpt")
    (tmp_path / "empty.ckpt").touch()
    for source in ("gone.ckpt", "gone/", "config only", "link.ckpt", "empty.ckpt", "lenet5"):
        result = netkiln("export", source, "--arch=lenet5", "-o", target, cwd=tmp_path, expect=1)
        assert source in result.stderr
        assert not (tmp_path / target).exists()


@pytest.mark.parametrize("metadata", [{}, None])
@pytest.mark.parametrize("offset", [0, 4])
def test_empty_parts_of_a_safetensors_file(netkiln, tmp_path, metadata, offset):
    header = {
        "__metadata__": metadata,
        "w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
        "none": {"dtype": "F32", "shape": [3, 0], "data_offsets": [offset, offset]},
    }
    text = json.dumps(header).encode()
    (tmp_path / "w.safetensors").write_bytes(struct.pack(f"<Q{len(text)}sf", len(text), text, 2.5))
    netkiln("export", "w.safetensors", "-o", "w.npz", cwd=tmp_path)
    with np.load(tmp_path / "w.npz") as saved:
        assert (saved["w"].tolist(), saved["none"].shape) == ([2.5], (3, 0))


@pytest.mark.parametrize("channels", [1, 19])
def test_an_average_counts_padding_but_not_overhang_everywhere(netkiln, tmp_path, channels):
    b = Builder(17)
    x = b.feed(np.tile(np.arange(1, 17, dtype=np.float32).reshape(4, 4), (1, channels, 1, 1)))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    y = b.output("AveragePool", x, ceil_mode=1, count_include_pad=1, **window)
    by_hand = [[14 / 9, 30 / 9, 12 / 6], [57 / 9, 99 / 9, 36 / 6], [27 / 6, 45 / 6, 16 / 4]]
    expected = {y: np.tile(np.float32(by_hand), (1, channels, 1, 1))}
    source = b.save(tmp_path)
    for mode in MODES:
        assert_agree(try_run(netkiln, source, b.feeds, tmp_path, "--mode", mode), expected)
    for extension in GRAPH_FORMATS:
        netkiln("export", source, "-o", tmp_path / f"out.{extension}")
        assert_agree(try_run(netkiln, tmp_path / f"out.{extension}", b.feeds, tmp_path), expected)
    assert_agree(run_ort(tmp_path / "out.onnx", b.feeds), expected)


def test_rewrites_leave_their_near_misses_alone(netkiln, tmp_path):
    b = Builder(17)
    x, shared = b.input(2, 8, 8, 8), b.constant(b.random(8, 8, 3, 3))

    def conv(weight=None):
        return b.node("Conv", x, weight or b.random(8, 8, 3, 3), pads=[1] * 4)

    def norm(value):
        """About half of its scales are negative."""
        return b.node("BatchNormalization", value, *b.random(3, 8), b.random(8) ** 2 + 0.5)

    seen_twice, pool = conv(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    b.outputs += [
        seen_twice,
        norm(seen_twice),
        b.node("Relu", seen_twice),
        norm(conv(shared)),
        norm(conv(shared)),
        norm(b.node("Relu", conv())),
        norm(b.node("MaxPool", conv(), **pool)),
        b.node("Conv", norm(x), b.random(8, 8, 3, 3), pads=[1] * 4),  # the padding is not shifted
        b.node("Add", conv(), b.random(8)),  # along the width, and not the channels
        b.node("Mul", conv(), b.random(8, 1)),
        b.node("Add", b.node("Relu", conv()), x),
        b.node("Sub", b.random(8, 1, 1), conv()),
        b.node("Clip", conv(), np.float32(-1), np.float32(6)),
        b.node("Mul", conv(), b.node("Sigmoid", conv())),
        norm(b.node("MatMul", b.input(2, 8, 8), b.random(8, 8))),
        norm(b.node("Gemm", b.input(2, 8), b.random(8, 8), b.random(2, 1), alpha=2.0, beta=0.5)),
    ]
    source = b.save(tmp_path)
    expected = run_ort(source, b.feeds)
    for mode in MODES:
        assert_agree(try_run(netkiln, source, b.feeds, tmp_path, "--mode", mode), expected)
    netkiln("export", source, "-o", tmp_path / "out.onnx", "--no-verify")
    assert_agree(run_ort(tmp_path / "out.onnx", b.feeds), expected)


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 12), (13, 1 / 3)])
def test_the_files_opset_decides_what_softmax_spans(netkiln, tmp_path, opset, share):
    b = Builder(opset)
    y = b.output("Softmax", b.feed(np.zeros((2, 3, 4), np.float32)), axis=1)
    source, expected = b.save(tmp_path), {y: np.full((2, 3, 4), share, np.float32)}
    assert_agree(try_run(netkiln, source, b.feeds, tmp_path), expected)
    netkiln("export", source, "-o", tmp_path / "out.onnx", "--opset", 24 - opset)
    assert_agree(run_ort(tmp_path / "out.onnx", b.feeds), expected)


@pytest.mark.parametrize("extension", GRAPH_FORMATS)
def test_a_batch_of_one_is_never_baked_in(netkiln, tmp_path, extension):
    out, rows = tmp_path / f"out.{extension}", np.arange(18, dtype=np.float32).reshape(3, 2, 3)

    def export(shape, status):
        b = Builder(17)
        y = b.output("Reshape", b.input(1, 2, 3), np.array(shape))
        result = netkiln("export", b.save(tmp_path), "--shape=N,2,3", "-o", out, expect=None)
        assert (result.returncode in status, out.exists()) == (True, 0 in status), result.stderr
        return y

    export([1, -1], (1, 3))
    export([1, 6], (1, 3))
    y = export([-1, 6], (0,))
    for x in (rows[:1], rows):
        assert_agree(try_run(netkiln, out, {"x0": x}, tmp_path), {y: x.reshape(-1, 6)})


def normalise(b, kind, x, dtype):
    """Over the last axis of [2, 4, 256]."""
    ones, zeros = np.ones(256, dtype), np.zeros(256, dtype)
    if kind == "layer":
        return b.node("LayerNormalization", x, ones, zeros)
    if kind == "instance":
        return b.node("InstanceNormalization", x, ones[:4], zeros[:4])
    if kind == "group":
        return b.node("GroupNormalization", x, ones[:4], zeros[:4], num_groups=4)
    centred = b.node("Sub", x, b.node("ReduceMean", x, np.array([-1])))
    variance = b.node("ReduceMean", b.node("Mul", centred, centred), np.array([-1]))
    return b.node("Div", centred, b.node("Sqrt", b.node("Add", variance, np.array(1e-5, dtype))))


def normalised(x):
    x = x.astype(np.float64)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("kind", ["layer", "instance", "group"])
def test_a_float16_model_keeps_its_statistics_in_float32(netkiln, tmp_path, kind):
    """In float16 the squares' sum overflows, and the mean is off by up to 0.03."""
    b = Builder(21)
    x = (100 + b.random(2, 4, 256) / 4).astype(np.float16)
    b.outputs.append(normalise(b, kind, b.feed(x), np.float16))
    for mode in MODES:
        (y,) = try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path, "--mode", mode).values()
        np.testing.assert_allclose(y, normalised(x), rtol=0, atol=4e-3)


@pytest.mark.parametrize("kind", ["layer", "instance", "group", "spelled out"])
def test_a_float16_export_keeps_statistics_in_float32(netkiln, tmp_path, kind):
    b = Builder(21)
    x = b.node("Add", b.node("Mul", b.input(2, 4, 256), np.float32(0.25)), np.float32(100))
    b.output("Relu", normalise(b, kind, x, np.float32))
    netkiln("export", b.save(tmp_path), "-o", tmp_path / "out.onnx", "--fp16", "--opset=21")
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "out.onnx")).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    first = next(node for node in graph.node if node.op_type.endswith(("Normalization", "Mean")))
    assert types[first.input[0]] == TensorProto.FLOAT
    (y,) = run_ort(tmp_path / "out.onnx", b.feeds).values()
    np.testing.assert_allclose(y, normalised(b.feeds["x0"] / 4).clip(0), rtol=0, atol=1e-2)


@pytest.mark.parametrize("mode", MODES)
def test_a_run_on_a_missing_gpu_gives_no_result(netkiln, tmp_path, mode):
    tiny_models.unary(tmp_path / "m.onnx", "Relu", [2])
    np.save(tmp_path / "x.npy", np.ones(2, np.float32))
    line = ["run", "m.onnx", "x.npy", "-o", "y.npz", "--device=cuda:4095", "--mode", mode]
    result = netkiln(*line, cwd=tmp_path, expect=None)
    assert (result.returncode in (1, 2), result.stdout, len(errors_of(result))) == (True, "", 1)
    assert "cuda" in result.stderr.lower()
    assert not (tmp_path / "y.npz").exists()


@pytest.mark.parametrize("extension", GRAPH_FORMATS)
@pytest.mark.parametrize("kind", ["bilinear", "bicubic"])
def test_every_format_carries_its_resize_filter(netkiln, tmp_path, extension, kind):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (31, 45, 3), np.uint8))
    picture.save(tmp_path / "a.png")
    tiny_models.unary(tmp_path / "m.onnx", "Relu", [1, 3, 9, 9])
    stated = ["--mean=0", "--std=1", "--range=255", "--fit=stretch", "--interpolation", kind]
    netkiln("export", "m.onnx", "-o", f"out.{extension}", *stated, cwd=tmp_path)
    netkiln("run", f"out.{extension}", "a.png", "-o", "y.npz", cwd=tmp_path)
    expected = np.asarray(picture.resize((9, 9), Image.Resampling[kind.upper()]))
    with np.load(tmp_path / "y.npz") as saved:
        np.testing.assert_allclose(saved["y"][0].transpose(1, 2, 0), expected, atol=1e-4)


def test_unsupported_operators_in_branches_and_functions_are_listed_too(netkiln, tmp_path):
    def lone(op):
        return [helper.make_node(op, ["x0"], ["y"], name=f"in {op}")]

    def branch(op):
        return helper.make_graph(lone(op), op, [], [tiny_models.port("y", [2])])

    b = Builder(17)
    b.output("Outer", b.input(2))
    b.output("If", b.feed(np.array(True)), then_branch=branch("Then"), else_branch=branch("Else"))
    b.output("Local", "x0", domain="mine")
    model = b.model()
    model.functions.append(
        helper.make_function("mine", "Local", ["x0"], ["y"], lone("Called"), model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("mine", 1))
    onnx.save(model, tmp_path / "m.onnx")
    result = netkiln("export", tmp_path / "m.onnx", "-o", tmp_path / "out.onnx", expect=1)
    assert len(errors_of(result)) == 1
    for part in ("Outer in '/Outer0'", "in Then'", "in Else'", "in Called'"):
        assert part in result.stderr


@pytest.mark.parametrize("extension", [*GRAPH_FORMATS, "safetensors", "ckpt", "pdparams", "npz"])
def test_recognising_a_file_gives_one_verdict(netkiln, tmp_path, extension):
    netkiln("export", "zoo:lenet5", "-o", tmp_path / f"m.{extension}", "--no-verify")
    data, path = (tmp_path / f"m.{extension}").read_bytes(), tmp_path / "misnamed.pth"
    path.write_bytes(data)
    result = netkiln("inspect", path, "--json")
    assert json.loads(result.stdout)["format"] == extension
    assert all(line.startswith("netkiln: note:") for line in result.stderr.splitlines())
    for damaged in (data[: len(data) // 2], data[::-1]):
        path.write_bytes(damaged)
        result = netkiln("inspect", path, "--json", expect=1)
        assert (result.stdout, result.stderr.count("netkiln:"), len(errors_of(result))) == (
            "",
            1,
            1,
        )
