"""Exports with --fp16, and running float16 files. NumPy is the oracle for rounding."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_support import MODES, Builder, run_ort, try_run


def error(actual, expected):
    actual, expected = np.float64(actual), np.float64(expected)
    return np.abs(actual - expected).max() / np.abs(expected).max()


def export_half(netkiln, source, *options):
    """The report, the path, and the element type of each node's result."""
    out = source.with_name("half.onnx")
    report = json.loads(netkiln("export", source, "-o", out, "--fp16", "--json", *options).stdout)
    onnx.checker.check_model(out, full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(out)).graph
    types = {v.name: v.type.tensor_type.elem_type for v in [*graph.value_info, *graph.output]}
    return report, out, {node.name: types[node.output[0]] for node in graph.node}


def kept(report):
    return {layer["node"]: layer["reason"] for layer in report["fp16"]["kept_float32"]}


def assert_close_in_ort(source, out, feeds):
    expected, actual = run_ort(source, feeds), run_ort(out, feeds)
    for name, array in expected.items():
        assert actual[name].dtype == array.dtype
        assert error(actual[name], array) <= 1e-2


def test_a_zoo_network_halves_and_keeps_its_outputs(netkiln, tmp_path):
    source = tmp_path / "single.onnx"
    netkiln("export", "zoo:mobilenetv2_035", "--set=classes=10", "--shape=N,3,64,64", "-o", source)
    report, out, types = export_half(netkiln, source)
    assert out.stat().st_size < 0.52 * source.stat().st_size
    assert list(types.values()).count(TensorProto.FLOAT) == 1
    assert (report["tolerance"], kept(report)) == (1e-2, {})
    assert all(check["cosine"] >= 0.999 for check in report["checks"])
    assert report["checks"][0]["error"] > 1e-5
    feeds = {report["inputs"][0]["name"]: Builder(0).random(2, 3, 64, 64)}
    assert_close_in_ort(source, out, feeds)
    ((name, expected),) = run_ort(source, feeds).items()
    for mode in MODES[:3]:
        assert error(try_run(netkiln, out, feeds, tmp_path, "--mode", mode)[name], expected) < 1e-2


def test_mindir_halves_too(netkiln, tmp_path):
    source = ["zoo:lenet5", "--json", "-o", tmp_path / "net.mindir"]
    single, half = (json.loads(netkiln("export", *source, *o).stdout) for o in ([], ["--fp16"]))
    assert half["bytes"] < 0.55 * single["bytes"]
    assert 1e-5 < half["checks"][0]["error"] <= 1e-2


def test_the_check_rounds_as_a_float16_device_does(netkiln, tmp_path):
    def half(array):
        return array.astype(np.float16).astype(np.float64)

    b = Builder(17)
    first, second = b.random(8, 8), b.random(8, 8)
    b.output("MatMul", b.node("Tanh", b.node("MatMul", b.input(4, 8), first)), second)
    x = b.feeds["x0"]
    rounded = half(half(np.tanh(half(half(x) @ half(first)))) @ half(second))
    np.savez(tmp_path / "device.npz", x0=x, **{b.outputs[0]: rounded})
    report, _, _ = export_half(netkiln, b.save(tmp_path), "--expect", tmp_path / "device.npz")
    assert report["checks"][-1]["against"] == "expect"
    assert report["checks"][-1]["error"] == 0
    assert error(np.tanh(x @ first) @ second, rounded) > 1e-4


def test_layers_out_of_range_stay_float32(netkiln, tmp_path):
    b = Builder(17)
    large = b.node("MatMul", b.input(4, 8), b.random(8, 8) * 2e4)
    back = b.node("MatMul", large, b.random(8, 8) * 1e-4)
    b.output("MatMul", back, b.random(8, 8))
    b.output("MatMul", back, b.random(8, 8) * 1e-7)
    source = b.save(tmp_path)
    report, out, types = export_half(netkiln, source)
    reasons = kept(report)
    assert list(reasons) == ["/MatMul0", "/MatMul1", "/MatMul3"]
    assert "its output reaches" in reasons["/MatMul0"]
    assert "its input reaches" in reasons["/MatMul1"]
    assert "stays below" in reasons["/MatMul3"]
    assert [name for name in types if types[name] == TensorProto.FLOAT16][-1] == "/MatMul2"
    assert_close_in_ort(source, out, b.feeds)


def test_a_sample_decides_the_ranges(netkiln, tmp_path):
    b = Builder(17)
    b.output("MatMul", b.input(1, 8), b.random(8, 8))
    source = b.save(tmp_path)
    assert not kept(export_half(netkiln, source)[0])
    np.savez(tmp_path / "sample.npz", x0=b.random(3, 8) * [[1], [1], [1e5]])
    report, _, _ = export_half(netkiln, source, "--sample", tmp_path / "sample.npz")
    assert (list(kept(report)), len(report["checks"])) == (["/MatMul0"], 3)

    np.savez(tmp_path / "sample.npz", x0=b.random(1, 9))
    options = ["-o", tmp_path / "no.onnx", "--fp16", "--sample", tmp_path / "sample.npz"]
    assert "float32[1,9]" in netkiln("export", source, *options, expect=1).stderr


def test_normalising_values_near_100(netkiln, tmp_path):
    b = Builder(17)
    near_100 = b.node("Gemm", b.input(4, 32), b.random(32, 32) / 8, np.full(32, 100, np.float32))
    normal = b.node("LayerNormalization", near_100, b.random(32), b.random(32))
    b.output("MatMul", normal, b.random(32, 8))
    source = b.save(tmp_path)
    report, out, types = export_half(netkiln, source)
    assert "varies only from" in kept(report)["/Gemm0"]
    assert types["/LayerNormalization1"] == TensorProto.FLOAT
    assert types["/MatMul2"] == TensorProto.FLOAT16
    assert_close_in_ort(source, out, b.feeds)


@pytest.mark.parametrize("opset", [13, 17])
def test_sizes_and_scales_stay_exact(netkiln, tmp_path, opset):
    b = Builder(13)
    x = b.node("Conv", b.input("N", 2, 4, 4), b.random(3, 2, 1, 1))
    x = b.node("Resize", x, "", np.array([1, 1, 2, 2], np.float32))
    b.output("Clip", x, np.float32(0), np.float32(6))
    sizes = b.node("Cast", b.node("Shape", x), to=TensorProto.FLOAT)
    b.outputs.append(b.node("Relu", b.node("Mul", x, b.node("Gather", sizes, np.array(1)))))
    source = b.save(tmp_path)
    _, out, types = export_half(netkiln, source, "--opset", opset)
    assert types["/Resize1"] == types["/Clip2"] == TensorProto.FLOAT16
    assert_close_in_ort(source, out, b.feeds)


def test_layers_inside_a_loop(netkiln, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        main (int64 n, float[2, 32] x) => (float[2, 32] y, float[?, 2, 32] rows) {
            y, rows = Loop(n, "", x) <body = b (int64 i, bool go, float[2, 32] v)
                => (bool more, float[2, 32] next, float[2, 32] row) {
                more = Identity(go)
                row = MatMul(v, w)
                next = Tanh(row) }> }""")
    random = Builder(0).random
    weight = random(32, 32) / 6
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "loop.onnx")
    report, out, _ = export_half(netkiln, tmp_path / "loop.onnx")
    assert (report["fp16"]["layers"], kept(report)) == (2, {})
    assert out.read_bytes().count(weight.astype(np.float16).tobytes()) == 1
    assert_close_in_ort(tmp_path / "loop.onnx", out, {"n": np.array(3), "x": random(2, 32)})


def test_a_float16_file_runs_and_keeps_deliberate_rounding(netkiln, tmp_path):
    b = Builder(17)
    x, weight = b.random(3, 16).astype(np.float16), b.random(16, 5).astype(np.float16)
    b.output("Relu", b.node("MatMul", b.feed(x), weight))
    single = b.input(5)
    b.output("Cast", b.node("Cast", single, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    path = b.save(tmp_path)
    for mode in MODES:
        layer, rounded = try_run(netkiln, path, b.feeds, tmp_path, "--mode", mode).values()
        assert layer.dtype == np.float16
        assert error(layer, np.maximum(np.float64(x) @ np.float64(weight), 0)) < 1e-3
        np.testing.assert_array_equal(rounded, np.float32(np.float16(b.feeds[single])))


def test_weights_alone_cannot_take_fp16(netkiln, tmp_path):
    result = netkiln("export", "zoo:lenet5", "-o", tmp_path / "w.npz", "--fp16", expect=None)
    assert "--fp16 does not apply" in result.stderr
