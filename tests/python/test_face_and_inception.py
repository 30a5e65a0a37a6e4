"""What is particular to the face networks and Inception-v4; test_zoo.py checks their records."""

import json

import numpy as np
import onnxruntime
import pytest
import seeded
import zoo_cases
from safetensors.numpy import save_file

FACE = "mindspore/face_resnet9/emb_size=32"


def inspect(netkiln, *arguments):
    return json.loads(netkiln("inspect", *arguments, "--json").stdout)


def weights_of(netkiln, case):
    """Made in NumPy, under the names and shapes that the framework's record vouches for."""
    shapes = {t["name"]: t["shape"] for t in inspect(netkiln, *case.arguments())["tensors"]}
    assert zoo_cases.digest(shapes) == case.record()["tensors"]
    return case.weights(shapes)


def save(tmp_path, weights):
    save_file(weights, tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


@pytest.mark.parametrize(
    "name",
    [
        *(f"{FACE}/{option}" for option in ("pre_bn=1", "inference=0", "use_se=1")),
        f"{FACE}/act_type=prelu",
        "insightface/iresnet18/emb_size=32",
        "mindspore/inception_v4",
    ],
)
def test_checkpoint_is_recognised_and_exported(netkiln, tmp_path, name):
    case = zoo_cases.find(name)
    source, out = save(tmp_path, weights_of(netkiln, case)), tmp_path / "model.onnx"
    shape = ",".join(map(str, ["N", *case.shape[1:]]))
    netkiln("export", source, "--shape", shape, "--no-verify", "-o", out)
    session = onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"])
    case.check(session.run(None, {"input": seeded.images(case.shape)})[0], case.record()["output"])


def test_training_checkpoint_with_and_without_its_last_batch_norm(netkiln, tmp_path):
    """Named as the model zoo's training script leaves it."""
    trained, exported = zoo_cases.find(f"{FACE}/inference=0"), zoo_cases.find(f"{FACE}/use_drop=1")
    weights = {f"network.backbone.{k}": v for k, v in weights_of(netkiln, trained).items()}
    weights["network.margin_fc.weight"] = np.ones((100, 32), np.float32)
    weights["moments.network.backbone.conv1.weight"] = np.ones((64, 3, 3, 3), np.float32)
    source, x = save(tmp_path, weights), seeded.images(trained.shape)

    notes = "\n".join(inspect(netkiln, source)["notes"])
    for words in ("assumed inference=false", "assumed use_drop=false", "dropped 2 tensors"):
        assert words in notes
    trained.check(zoo_cases.run(netkiln, tmp_path, x, source), trained.record()["output"])

    chosen = [source, "--set=inference=1", "--set=use_drop=1"]
    notes = "\n".join(inspect(netkiln, *chosen)["notes"])
    assert "leaves out the checkpoint's batch norm head.bn2" in notes
    assert "assumed inference" not in notes and "use_drop" not in notes
    exported.check(zoo_cases.run(netkiln, tmp_path, x, *chosen), exported.record()["output"])


@pytest.mark.parametrize(
    ("setting", "tensor"),
    [
        ("use_se=0", "layer1.layers.0.se.fc1."),
        ("pre_bn=1", "layer1.layers.0.bn1."),
        ("inference=0", "head.bn2."),
        ("act_type=prelu", "prelu.w"),
        ("emb_size=64", "head.fc1.weight"),
    ],
)
def test_an_option_that_contradicts_the_weights_is_refused(netkiln, tmp_path, setting, tensor):
    source = save(tmp_path, weights_of(netkiln, zoo_cases.find(f"{FACE}/use_se=1")))
    out = tmp_path / "model.onnx"
    message = netkiln("export", source, "--set", setting, "-o", out, expect=1).stderr
    assert "face_resnet9" in message and tensor in message
    assert not out.exists()


@pytest.mark.parametrize("network", ["face_resnet9", "iresnet18"])
def test_faces_give_an_embedding_without_labels(netkiln, tmp_path, network):
    """As long as ImageNet has classes, which must not make it a classifier."""
    tensors = inspect(netkiln, f"zoo:{network}", "--set=emb_size=1000")["tensors"]
    source = save(tmp_path, {t["name"]: np.ones(t["shape"], np.float16) for t in tensors})
    report = inspect(netkiln, source)
    assert report["inputs"][0]["shape"] == ["N", 3, 112, 112]
    assert report["outputs"] == [{"name": "embedding", "dtype": "float32", "shape": ["N", 1000]}]
    assert report["label_count"] == 0
    notes = "\n".join(report["notes"])
    assert "resize to 112, mean 0.5 and deviation 0.5" in notes and "ImageNet" not in notes


@pytest.mark.parametrize(
    ("source", "resize", "crop", "fit", "interpolation", "mean"),
    [
        (["zoo:face_resnet9"], 112, 112, "stretch", "bilinear", 0.5),
        (["zoo:iresnet18"], 112, 112, "stretch", "bilinear", 0.5),
        (["zoo:inception_v4"], 341, 299, "cover", "bicubic", 0.5),
        (["zoo:inception_v4", "--set=origin=mindspore"], 299, 299, "cover", "bilinear", 0.485),
    ],
)
def test_usual_preprocessing(netkiln, source, resize, crop, fit, interpolation, mean):
    found = inspect(netkiln, *source)["preprocessing"]
    box = {"height": resize, "width": resize, "fit": fit, "interpolation": interpolation}
    assert found["resize"] == box
    assert found["center_crop"] == {"height": crop, "width": crop}
    assert found["mean"][0] == mean


def test_seeded_embeddings_are_near_unit_size_at_every_depth():
    """The head keeps the size of the last map, so any growth with depth would show here."""
    cases = [case for case in zoo_cases.cases() if case.family in ("iresnet", "face_resnet")]
    sizes = {str(case): np.sqrt(np.mean(np.square(case.record()["output"]))) for case in cases}
    assert sizes and {name: size for name, size in sizes.items() if not 0.4 < size < 2} == {}


def test_mindspores_inception_has_755_tensors(netkiln):
    report = inspect(netkiln, "zoo:inception_v4", "--set=origin=mindspore")
    assert len(report["tensors"]) == 755
    ending = [layer["name"] for layer in report["layers"][-4:]]
    assert ending == ["bn0", "softmax.dense", "softmax.batchnorm", "log_softmax"]
