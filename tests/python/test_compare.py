"""`netkiln compare`, and `run --similarity`."""

import json

import numpy as np
import onnxruntime
import pictures
import pytest
import seeded
import tiny_models
from onnx import helper
from safetensors.numpy import load_file, save_file
from tiny_models import port

SIZE = "--shape=1,3,32,32"


def compare(netkiln, *arguments, expect=0):
    report = json.loads(netkiln("compare", *arguments, "--json", expect=expect).stdout)
    assert report["agree"] == (expect == 0)
    return report


def layers(report):
    found = report["divergence"]
    names = [found[side] and found[side]["layer"] for side in ("first", "second")]
    return (*names, found["matched_by"])


def chain(path, *steps, shape=("N", 4)):
    """Each step is "NAME OPERATOR INPUT..."; the input is x, and the last step the output."""
    words = [step.split() for step in steps]
    nodes = [helper.make_node(op, inputs, [name], name=name) for name, op, *inputs in words]
    return tiny_models.save(path, nodes, [port("x", shape)], [port(words[-1][0], shape)])


@pytest.fixture(scope="module")
def network(netkiln, tmp_path_factory):
    """A checkpoint, and its export, in which the batch norms are folded."""
    folder = tmp_path_factory.mktemp("network")
    paths = folder / "net.safetensors", folder / "net.onnx"
    for path in paths:
        netkiln("export", "zoo:mobilenetv2_035", "--set=classes=3", "-o", path, "--no-verify")
    return paths


def test_a_checkpoint_agrees_with_its_export(netkiln, network):
    report = compare(netkiln, *network, SIZE, "--arch=mobilenet_v2")
    assert (report["divergence"], report["tolerance"]) == (None, 1e-4)
    assert 0 < report["outputs"][0]["error"] < 1e-4
    assert "The outputs agree" in netkiln("compare", *network, SIZE).stdout
    compare(netkiln, *network, SIZE, "--tolerance=0", expect=3)


@pytest.mark.parametrize(
    ("tensor", "layer"), [("conv_dw.weight", "conv_dw"), ("bn2.running_mean", "bn2")]
)
def test_the_changed_layer_is_found(netkiln, tmp_path, network, tensor, layer):
    checkpoint, folded = network
    weights, changed = load_file(checkpoint), tmp_path / "changed.safetensors"
    weights[f"blocks.3.1.{tensor}"] += 0.5
    save_file(weights, changed)
    own, conv, norm = (f"blocks.3.1.{name}" for name in (layer, "conv_dw", "bn2"))
    assert layers(compare(netkiln, checkpoint, changed, SIZE, expect=3)) == (own, own, "name")
    assert layers(compare(netkiln, changed, folded, SIZE, expect=3)) == (norm, conv, "name")
    assert layers(compare(netkiln, folded, changed, SIZE, expect=3)) == (conv, norm, "name")
    assert f"{own} (" in netkiln("compare", checkpoint, changed, SIZE, expect=3).stdout


def test_other_names_orders_and_spellings_raise_no_alarm(netkiln, tmp_path):
    first = chain(
        tmp_path / "a.onnx",
        *("r Relu x", "s Sigmoid x", "d Sub r s", "t Relu d", "y Add t x"),
    )
    second = chain(  # r - s as (r + r - s) - r, and then Sigmoid for Relu
        tmp_path / "b.onnx",
        *("n1 Sigmoid x", "n2 Relu x", "n3 Add n2 n2", "n4 Sub n3 n1", "n5 Sub n4 n2"),
        *("n6 Sigmoid n5", "n7 Add n6 x"),
    )
    assert layers(compare(netkiln, first, second, expect=3)) == ("t", "n6", "order")
    assert layers(compare(netkiln, second, first, expect=3)) == ("n6", "t", "order")


def test_a_last_layer_that_only_one_has(netkiln, tmp_path):
    first = chain(tmp_path / "a.onnx", "y Relu x")
    second = chain(tmp_path / "b.onnx", "r Relu x", "p Softmax r")
    assert layers(compare(netkiln, first, second, expect=3)) == (None, "p", None)
    assert "has no such layer" in netkiln("compare", second, first, expect=3).stdout


def test_the_error_on_given_inputs(netkiln, tmp_path):
    pair = chain(tmp_path / "a.onnx", "y Identity x"), chain(tmp_path / "b.onnx", "y Relu x")
    np.save(tmp_path / "x.npy", np.float32([[-1, 2, 8, 0], [1, 1, 1, -2]]))
    given = f"--input={tmp_path / 'x.npy'}"
    report = compare(netkiln, *pair, given, expect=3)
    assert (report["outputs"][0]["error"], report["seeded_inputs"]) == (2 / 8, False)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [2, 4]}]
    compare(netkiln, *pair, given, "--tolerance=0.25")
    np.save(tmp_path / "x.npy", np.float32([[np.nan, 1, 1, 1]]))
    assert "NaN" in compare(netkiln, pair[0], pair[0], given, expect=3)["notes"][0]


def test_ports_are_paired_by_name_and_none_is_passed_over(netkiln, tmp_path):
    first = tiny_models.sum_and_difference(tmp_path / "a.onnx")
    a, b, difference = (port(name, [3, 2]) for name in ("a", "b", "difference"))
    nodes = [helper.make_node("Sub", ["a", "b"], ["difference"])]
    second = tiny_models.save(tmp_path / "b.onnx", nodes, [b, a], [difference])
    report = compare(netkiln, first, second, expect=3)
    found = [
        (pair["second"] and pair["second"]["shape"], pair["error"]) for pair in report["outputs"]
    ]
    assert found == [(None, None), ([3, 2], 0)]
    assert "sum: only the second" in netkiln("compare", second, first, expect=3).stdout


def test_what_cannot_be_compared(netkiln, tmp_path):
    four = chain(tmp_path / "a.onnx", "y Relu x")
    five = chain(tmp_path / "b.onnx", "y Relu x", shape=(1, 5))
    two = tiny_models.sum_and_difference(tmp_path / "c.onnx")
    for arguments, status, message in [
        ([four, five], 1, "no input suits both"),
        ([four, two], 1, "1 input and the second 2"),
        ([four, tmp_path / "absent"], 1, "No such file"),
        ([four], 2, "the second SOURCE is missing"),
        ([four, four, "--tolerance=tight"], 2, "--tolerance needs a number"),
        ([four, four, "--arch=resnet18"], 2, "neither source takes"),
    ]:
        assert message in netkiln("compare", *arguments, expect=status).stderr


def test_similarity_by_hand(netkiln, tmp_path):
    model = tiny_models.unary(tmp_path / "same.onnx", "Identity", ["N", 2])
    rows = {"a": [[3, 4]], "b": [[8, 6]], "c": [[-6, -8]], "zero": [[0, 0]], "two": [[1, 2]] * 2}
    for name, values in rows.items():
        np.save(tmp_path / name, np.float32(values))

    def run(*words, expect=0):
        words = [word if word[0] == "-" else tmp_path / f"{word}.npy" for word in words]
        return netkiln("run", model, *words, "--similarity", expect=expect)

    lines = run("a", "b", "c", "--json").stdout.splitlines()
    assert [json.loads(line)["similarity"] for line in lines] == [None, pytest.approx(0.96), -1]
    assert f"cosine similarity to {tmp_path / 'a.npy'}: 0.9600" in run("a", "b").stdout
    assert "two inputs or more" in run("a", expect=2).stderr
    assert "batch of one" in run("a", "two", expect=1).stderr
    result = run("zero", "a", "b", expect=1)
    assert "all zeros" in result.stderr and "cosine" not in result.stdout


def test_similarity_of_two_faces(netkiln, tmp_path):
    model, faces = tmp_path / "face.onnx", [pictures.noise(112, 112, seed=seed) for seed in (1, 2)]
    netkiln("export", "zoo:face_resnet9", "--set=emb_size=16", "-o", model, "--no-verify")
    paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for face, path in zip(faces, paths, strict=True):
        face.save(path)
    x = np.float32(faces).transpose(0, 3, 1, 2) / 127.5 - 1
    a, b = onnxruntime.InferenceSession(model).run(None, {"input": x})[0]
    lines = netkiln("run", model, *paths, "--similarity", "--json").stdout.splitlines()
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert seeded.error(np.array(json.loads(lines[1])["similarity"]), cosine) < 1e-5
