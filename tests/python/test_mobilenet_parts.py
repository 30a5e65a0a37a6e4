"""MobileNetV2's backbone and head, apart."""

import json

import numpy as np
import pytest
import seeded
import zoo_cases
from safetensors.numpy import load_file, save_file

HEADS = {
    "torchvision": "classifier.1.",
    "timm": "classifier.",
    "paddle": "classifier.1.",
    "mindspore": "dense.",
    "mindspore2021": "head.1.",
}


def weights_of(netkiln, folder, case):
    netkiln("export", *case.arguments(), "-o", folder / "seeded.safetensors")
    return load_file(folder / "seeded.safetensors")


def saved(folder, weights, prefix=""):
    path = folder / "weights.safetensors"
    save_file({prefix + name: tensor for name, tensor in weights.items()}, path)
    return path


@pytest.mark.parametrize("origin", HEADS)
@pytest.mark.parametrize("apart", [False, True], ids=["one file", "a file each"])
def test_head_after_backbone_gives_the_frameworks_output(netkiln, tmp_path, origin, apart):
    case = zoo_cases.find(f"{origin}/mobilenet_v2")
    weights = weights_of(netkiln, tmp_path, case)
    x = seeded.images(case.shape)
    for part, shape in [("backbone", (2, 1280, 3, 2)), ("head", (2, 10))]:
        own = {
            name: tensor
            for name, tensor in weights.items()
            if not apart or name.startswith(HEADS[origin]) == (part == "head")
        }
        x = zoo_cases.run(netkiln, tmp_path, x, saved(tmp_path, own), f"--set=part={part}")
        assert x.shape == shape
    case.check(x, case.record()["output"])


@pytest.mark.parametrize(
    ("part", "left_out", "given", "result"),
    [
        ("backbone", 2, ["N", 3, 224, 224], ("features", ["N", 1280, 7, 7])),
        ("head", 260, ["N", 1280, 7, 7], ("logits", ["N", 10])),
    ],
)
def test_the_other_part_is_accounted_for(netkiln, tmp_path, part, left_out, given, result):
    weights = weights_of(netkiln, tmp_path, zoo_cases.find("mindspore/mobilenet_v2"))
    assert len(weights) == 262
    arguments = [saved(tmp_path, weights, "network."), f"--set=part={part}"]
    inspected = netkiln("inspect", *arguments, "--json")
    report = json.loads(inspected.stdout)
    assert report["inputs"][0]["shape"] == given
    assert (report["outputs"][0]["name"], report["outputs"][0]["shape"]) == result
    assert (report["preprocessing"] is None) == (part == "head")
    assert f"left out {left_out} tensors" in inspected.stdout + inspected.stderr

    saved(tmp_path, weights | {"stray.weight": np.zeros(1, np.float32)})
    refusal = netkiln("export", *arguments, "-o", tmp_path / "m.onnx", expect=1).stderr
    assert "1 extra: stray.weight" in refusal


def test_sigmoid_scores_are_printed_as_they_are(netkiln, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 3, 32, 32), np.float32))
    source = ["zoo:mobilenet_v2", "--set=activation=sigmoid", "--shape=1,3,32,32"]
    run = netkiln("run", *source, tmp_path / "x.npy", "-o", tmp_path / "y.npz", "--json")
    best = json.loads(run.stdout)["top"][0][0]["probability"]
    assert best == pytest.approx(np.load(tmp_path / "y.npz")["probabilities"].max(), rel=1e-5)
