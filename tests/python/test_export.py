"""Exported files in the onnx checker and ONNX Runtime, and what the export's own check catches."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import seeded
import tiny_models
import zoo_cases
from onnx import helper, numpy_helper
from safetensors.numpy import load_file, save_file
from tiny_models import port
from zoo_cases import SHAPE

SMALL = ["zoo:mobilenetv2_035", "--set=classes=3"]


def export(netkiln, out, *arguments):
    return json.loads(netkiln("export", *arguments, "-o", out, "--json").stdout)


def inspect(netkiln, *arguments):
    return json.loads(netkiln("inspect", *arguments, "--json").stdout)


def runtime(path):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


def refuse(netkiln, tmp_path, status, *arguments, name="old.onnx"):
    folder = tmp_path / "out"
    folder.mkdir(exist_ok=True)
    (folder / name).write_text("old")
    result = netkiln("export", *arguments, "-o", folder / name, expect=status)
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [(name, "old")]
    (folder / name).unlink()
    return result.stderr


def reshaping(path, batch, target):
    shape = numpy_helper.from_array(np.array(target))
    nodes = [
        helper.make_node("Constant", [], ["shape"], value=shape),
        helper.make_node("Reshape", ["x", "shape"], ["y"]),
    ]
    return tiny_models.save(path, nodes, [port("x", [batch, 2, 3])], [port("y", [None, None])])


@pytest.mark.parametrize(
    "name", ["timm/resnet18", "timm/resnext50_32x4d", "torchvision/mobilenet_v2"]
)
def test_onnx_runtime_agrees_at_batch_1_and_3(netkiln, tmp_path, name):
    case = zoo_cases.find(name)
    out = tmp_path / "out.onnx"
    report = export(netkiln, out, *case.arguments(), f"--shape=N,3,{SHAPE[2]},{SHAPE[3]}")
    checks = [(check["against"], check["batch"]) for check in report["checks"]]
    assert checks == [("source", 1), ("source", 3), ("rows", 3)]
    assert (report["opset"], report["bytes"]) == (17, out.stat().st_size)
    graph = onnx.load(out).graph
    assert "BatchNormalization" not in {node.op_type for node in graph.node}
    assert (report["node_count"], report["tensor_count"]) == (
        len(graph.node),
        len(graph.initializer),
    )

    framework = np.array(case.record()["output"])
    x, run = seeded.images(SHAPE), runtime(out)
    for rows in ([1], [0, 1, 0]):
        assert seeded.error(run(x[rows]), framework[rows]) <= 1e-4
        assert seeded.error(zoo_cases.run(netkiln, tmp_path, x[rows], out), run(x[rows])) <= 1e-4


@pytest.mark.parametrize("name", ["out.onnx", "out.safetensors", "out.NPZ"])
def test_seeded_weights_still_say_so(netkiln, tmp_path, name):
    assert export(netkiln, tmp_path / name, "zoo:mobilenetv2_035", "--shape=1,3,32,32")["seeded"]
    report = inspect(netkiln, tmp_path / name)
    assert (report["seeded"], report["label_count"]) == (True, 0)
    assert any("seeded" in note for note in report["notes"])


def test_labels_and_preprocessing_travel_with_the_file(netkiln, tmp_path):
    shapes = {tensor["name"]: tensor["shape"] for tensor in inspect(netkiln, *SMALL)["tensors"]}
    save_file(seeded.weights(shapes, seed=2), tmp_path / "model.safetensors")
    labels = ['a "quoted" name', "猫", "c"]
    config = {
        "architecture": "mobilenetv2_035",
        "label_names": labels,
        "pretrained_cfg": {"input_size": [3, 64, 64], "mean": [0.5, 0.5, 0.5]},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    out = tmp_path / "out.onnx"
    export(netkiln, out, tmp_path)
    export(netkiln, out, out)  # onto itself
    metadata = {entry.key: entry.value for entry in onnx.load(out).metadata_props}
    assert set(metadata) == {"netkiln.labels", "netkiln.preprocess"}
    assert json.loads(metadata["netkiln.labels"]) == labels
    assert json.loads(metadata["netkiln.preprocess"]) == inspect(netkiln, tmp_path)["preprocessing"]
    resized = inspect(netkiln, out, "--shape=1,3,32,32")
    assert resized["preprocessing"] != inspect(netkiln, out)["preprocessing"]
    assert resized["label_count"] == 3


def test_weights_alone(netkiln, tmp_path):
    report = export(netkiln, tmp_path / "w.safetensors", *SMALL)
    assert report["checks"] == [{"against": "weights", "batch": None, "output": None, "error": 0}]
    export(netkiln, tmp_path / "w.npz", tmp_path / "w.safetensors")
    first = load_file(tmp_path / "w.safetensors")
    with np.load(tmp_path / "w.npz") as second:
        assert set(second.files) == set(first)
        assert all(np.array_equal(second[name], first[name]) for name in first)


@pytest.mark.parametrize("name", ["old.tflite", "old.txt", "old"])
def test_unknown_extension(netkiln, tmp_path, name):
    assert ".onnx" in refuse(netkiln, tmp_path, 1, *SMALL, name=name)


def test_a_baked_batch_fails_the_export(netkiln, tmp_path):
    flat = reshaping(tmp_path / "flat.onnx", "N", [1, -1])
    assert "--batch" in refuse(netkiln, tmp_path, 3, flat)
    export(netkiln, tmp_path / "fixed.onnx", flat, "--batch=1")
    fixed = reshaping(tmp_path / "fixed.onnx", 1, [1, 6])
    assert "--batch" in refuse(netkiln, tmp_path, 1, fixed, "--shape=N,2,3")
    sound = reshaping(tmp_path / "sound.onnx", 1, [-1, 3])
    report = export(netkiln, tmp_path / "out.onnx", sound, "--shape=N,2,3")
    assert report["checks"][-1]["against"] == "rows"


def test_rows_that_mix_fail_the_export(netkiln, tmp_path):
    node = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    path = tiny_models.save(tmp_path / "m.onnx", [node], [port("x", ["N", 4])], [port("y", None)])
    assert "one at a time" in refuse(netkiln, tmp_path, 3, path)


def test_other_dynamic_dimensions_stay_dynamic(netkiln, tmp_path):
    path = tiny_models.unary(tmp_path / "m.onnx", "Relu", ["N", "T", 2])
    report = export(netkiln, tmp_path / "out.onnx", path)
    assert report["inputs"][0]["shape"] == ["N", "T", 2]
    assert report["notes"] == ["input 'x' was checked as float32[1,64,2]"]
    assert inspect(netkiln, path)["flops"] is None
    pair = tiny_models.sum_and_difference(tmp_path / "pair.onnx")
    assert [p["shape"] for p in inspect(netkiln, pair, "--shape=b=5,2")["inputs"]] == [[5, 2]] * 2


def test_a_first_dimension_that_is_no_batch(netkiln, tmp_path):
    node = helper.make_node("MatMul", ["a", "b"], ["y"])
    inputs = [port("a", ["M", "K"]), port("b", ["K", 2])]
    path = tiny_models.save(tmp_path / "m.onnx", [node], inputs, [port("y", ["M", 2])])
    checks = export(netkiln, tmp_path / "out.onnx", path)["checks"]
    assert [(check["against"], check["batch"]) for check in checks] == [("source", None)]


def test_non_finite_outputs_never_pass(netkiln, tmp_path):
    nodes = [helper.make_node("Sub", ["x", "x"], ["z"]), helper.make_node("Div", ["z", "z"], ["y"])]
    path = tiny_models.save(tmp_path / "m.onnx", nodes, [port("x", [2])], [port("y", [2])])
    assert "'y' holds NaN" in refuse(netkiln, tmp_path, 1, path)
    report = export(netkiln, tmp_path / "out.onnx", path, "--no-verify")
    assert (report["verified"], report["checks"], report["tolerance"]) == (False, [], None)


def test_expect(netkiln, tmp_path):
    path = tiny_models.unary(tmp_path / "m.onnx", "Relu", ["N", 2])
    x, y = np.array([[-1.0, 2], [3, -4]]), np.array([[0.0, 2], [3, 0]])

    def expecting(**tensors):
        np.savez(tmp_path / "e.npz", **tensors)
        return path, "--expect", tmp_path / "e.npz"

    report = export(netkiln, tmp_path / "out.onnx", *expecting(x=x, y=y))
    assert report["checks"][-1] == {"against": "expect", "batch": None, "output": "y", "error": 0}
    assert "reproduces" in report["proves"]
    assert "not compared" in export(netkiln, tmp_path / "out.onnx", path)["proves"]
    assert "the error is 0.000999" in refuse(netkiln, tmp_path, 3, *expecting(x=x, y=y * 1.001))
    assert "error is inf" in refuse(netkiln, tmp_path, 3, *expecting(x=x, y=y * np.nan))
    assert "float32[1,2]" in refuse(netkiln, tmp_path, 3, *expecting(x=x, y=y[:1]))
    assert "named 'y'" in refuse(netkiln, tmp_path, 1, *expecting(x=x, logits=y))
    assert "e.npz" in refuse(netkiln, tmp_path, 1, *expecting(x=x[0], y=y))


def test_the_example(build_dir, tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"conv.weight": (16, 3, 3, 3), "fc.weight": (10, 4096), "fc.bias": 10}
    shapes |= {f"bn.{leaf}": 16 for leaf in ("weight", "bias", "running_mean", "running_var")}
    w = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    w["bn.running_var"] += 2
    save_file(w, tmp_path / "w.safetensors")
    out = tmp_path / "out.onnx"
    command = [build_dir / "examples/small_net", out, tmp_path / "w.safetensors"]
    for arguments in (command[:1], command):
        assert "identical" in subprocess.check_output(arguments, text=True)

    x = seeded.images((3, 3, 32, 32))
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    y = np.einsum("nchwij,ocij->nhwo", windows, w["conv.weight"])
    y = (y - w["bn.running_mean"]) / np.sqrt(w["bn.running_var"] + 1e-5)
    y = np.maximum(y * w["bn.weight"] + w["bn.bias"], 0).transpose(0, 3, 1, 2)
    y = y.reshape(3, 16, 16, 2, 16, 2).max(axis=(3, 5)).reshape(3, -1)
    assert seeded.error(runtime(out)(x), y @ w["fc.weight"].T + w["fc.bias"]) <= 1e-4


def test_tolerance_loosens_only_the_expected_outputs(netkiln, tmp_path):
    path = tiny_models.unary(tmp_path / "m.onnx", "Relu", ["N", 2])
    ports = json.loads(netkiln("inspect", path, "--json").stdout)
    x = np.array([[1.0, 2]], np.float32)
    arrays = {ports["inputs"][0]["name"]: x, ports["outputs"][0]["name"]: x * np.float32(1.001)}
    np.savez(tmp_path / "half.npz", **arrays)
    export = ["export", path, "-o", tmp_path / "out.onnx"]
    netkiln(*export, "--tolerance=1e-2", expect=2)
    export += ["--expect", tmp_path / "half.npz"]
    netkiln(*export, expect=3)
    report = json.loads(netkiln(*export, "--tolerance=1e-2", "--json").stdout)
    assert (report["tolerance"], report["expect_tolerance"]) == (1e-4, 1e-2)
