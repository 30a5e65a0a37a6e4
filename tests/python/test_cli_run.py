"""netkiln run: inputs, rankings, summaries and saved outputs."""

import json
import os

import numpy as np
import pytest
import tiny_models
from onnx import TensorProto
from PIL import Image


def documents(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def array(tmp_path):
    def save(values, name="x.npy", dtype=np.float32):
        np.save(tmp_path / name, np.array(values, dtype))
        return tmp_path / name

    return save


@pytest.fixture
def relu(tmp_path):
    return tiny_models.unary(tmp_path / "relu.onnx", "Relu", ["N", "C"])


@pytest.fixture
def logits(tmp_path):
    return tiny_models.unary(tmp_path / "logits.onnx", "Identity", ["N", "C"], output="logits")


def test_logits_get_a_softmax_and_the_top_five(netkiln, logits, array):
    scores = array(np.log([[1, 8, 2, 3, 5, 1], [10, 1, 1, 1, 1, 6]]))
    first, second = documents(netkiln("run", logits, scores, "--json"))[0]["top"]
    assert [entry["index"] for entry in first] == [1, 4, 3, 2, 0]
    assert [entry["probability"] for entry in first] == pytest.approx([0.4, 0.25, 0.15, 0.1, 0.05])
    assert second[0] == {"index": 0, "label": None, "probability": pytest.approx(0.5)}
    assert netkiln("run", logits, scores, "--top=1").stdout.splitlines()[1:] == [
        "  row 0",
        "    40.00%  class 1",
        "  row 1",
        "    50.00%  class 0",
    ]


def test_large_logits_do_not_overflow(netkiln, logits, array):
    result = netkiln("run", logits, array([[5000, -np.inf, 5000]]), "--top", 9, "--json")
    assert [entry["probability"] for entry in documents(result)[0]["top"][0]] == [0.5, 0.5, 0]


def test_probabilities_get_no_second_softmax(netkiln, relu, array):
    result = netkiln("run", relu, array([[0.125, 0.875]]))
    assert result.stdout.splitlines()[1:] == ["  87.50%  class 1", "  12.50%  class 0"]


def test_an_embedding_is_summarised_unless_top_is_given(netkiln, relu, array):
    values = array([np.arange(20)])
    assert netkiln("run", relu, values).stdout.splitlines()[1:] == [
        "  y: float32 [1, 20]",
        "    min 0, max 19, mean 9.5",
    ]
    assert "class 19" in netkiln("run", relu, values, "--top", 1).stdout


def test_nan_is_counted_and_never_ranked(netkiln, logits, array):
    (document,) = documents(netkiln("run", logits, array([[1, np.nan, 3]]), "--json"))
    assert document["top"] is None
    assert document["outputs"] == [
        {"name": "logits", "dtype": "float32", "shape": [1, 3]}
        | {"min": 1, "max": 3, "mean": 2, "non_finite": 1, "values": [1, None, 3]}
    ]


def test_integers_stay_exact(netkiln, array, tmp_path):
    model = tiny_models.unary(tmp_path / "m.onnx", "Identity", [2], dtype=TensorProto.INT64)
    result = netkiln("run", model, array([2**60 + 1, -1], dtype=np.int64), "--json")
    assert documents(result)[0]["outputs"][0]["values"] == [2**60 + 1, -1]


@pytest.mark.parametrize("mode", ["fast", "exact", "eager", "reference"])
def test_outputs_are_stacked_along_the_batch(netkiln, relu, array, tmp_path, mode):
    inputs = [array([[1, -2]], "a.npy"), array([[-3, 4]], "b.npy"), array([[5, 6], [7, -8]])]
    netkiln("run", relu, *inputs, "-o", tmp_path / "out.npz", "--mode", mode)
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [[1, 0], [0, 4], [5, 6], [7, 0]]


def test_scalars_gain_an_axis_only_when_stacked(netkiln, array, tmp_path):
    model, out = tiny_models.unary(tmp_path / "m.onnx", "Relu", []), tmp_path / "out.npz"
    netkiln("run", model, array(3), "-o", out)
    assert np.load(out)["y"].tolist() == 3
    netkiln("run", model, array(3), array(4, "b.npy"), "-o", out)
    assert np.load(out)["y"].tolist() == [3, 4]


def test_outputs_that_cannot_stack_leave_the_old_file(netkiln, relu, array, tmp_path):
    out = tmp_path / "out.npz"
    out.write_text("old")
    result = netkiln("run", relu, array([[1, 2]]), array([[1]], "b.npy"), "-o", out, expect=1)
    assert "b.npy: output 'y' has another shape" in result.stderr
    assert out.read_text() == "old"


def test_a_missing_output_folder_is_found_before_any_work(netkiln, relu, array, tmp_path):
    result = netkiln("run", relu, array([[1]]), "-o", tmp_path / "no/out.npz", expect=1)
    assert "No such file" in result.stderr
    assert result.stdout == ""


def test_npz_is_keyed_by_input_name(netkiln, array, tmp_path):
    model, given = tiny_models.sum_and_difference(tmp_path / "m.onnx"), tmp_path / "in.npz"
    np.savez(given, b=np.float32([[1, 2]]), spare=np.zeros(1), a=np.float64([[10, 20]]))
    result = netkiln("run", model, given, "-o", tmp_path / "out.npz")
    saved = [(name, value.tolist()) for name, value in np.load(tmp_path / "out.npz").items()]
    assert saved == [("sum", [[11, 22]]), ("difference", [[9, 18]])]
    assert "converted float64 to float32 for input 'a'" in result.stderr
    assert "ignored 1 array" in result.stderr

    np.savez(given, a=np.float32([[1, 2]]), c=np.float32([[1, 2]]))
    assert "input 'b'; it holds [a, c]" in netkiln("run", model, given, expect=1).stderr
    assert "has 2 inputs" in netkiln("run", model, array([[1, 2]]), expect=1).stderr


def test_bad_inputs_are_named(netkiln, relu, array, tmp_path):
    (tmp_path / "nothing.npy").touch()
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    Image.new("RGB", (8, 8)).save(tmp_path / "image.png")
    causes = {
        array([[1, 2]], "integers.npy", np.int32): "int32",
        array([[[1]]], "deep.npy"): "'x'",
        tmp_path / "gone.npy": "No such file",
        tmp_path / "nothing.npy": "is empty",
        tmp_path / "folder": "holds no",
        tmp_path / "pipe": "not a regular file",
        tmp_path / "image.png": "preprocessing",
    }
    result = netkiln("run", relu, *causes, "--json", expect=1)
    for document, (path, cause) in zip(documents(result), causes.items(), strict=True):
        assert document["input"] == str(path)
        assert cause in document["error"]
        assert path.name in document["error"]


def test_a_folder_runs_in_order_and_past_a_bad_image(netkiln, tmp_path):
    folder = tmp_path / "photos"
    (folder / "sub").mkdir(parents=True)
    for shade, name in enumerate(["sub/d.png", "c.JPG", "a.png", ".hidden.png"]):
        Image.new("RGB", (40, 30), (80 * shade, 0, 90)).save(folder / name)
    (folder / "b.jpg").write_bytes((folder / "c.JPG").read_bytes()[:100])
    (folder / "notes.txt").write_text("not an image")
    (folder / "sub/loop").symlink_to(folder)

    out = tmp_path / "out.npz"
    result = netkiln("run", "zoo:mobilenet_v2", folder, "--json", "-o", out, expect=1)
    found = documents(result)
    assert [os.path.relpath(document["input"], folder) for document in found] == [
        "a.png",
        "b.jpg",
        "c.JPG",
        "sub/d.png",
    ]
    assert [document["error"] is None for document in found] == [True, False, True, True]
    assert len(found[3]["top"][0]) == 5
    for message in ("seeded", "skipped 2 files", "1 of 4 inputs failed, so nothing was written"):
        assert message in result.stderr
    assert not out.exists()
