"""Where the origins of the ResNets and MobileNets differ in ways that a recorded output hides."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest
import seeded
import zoo_cases
from safetensors.numpy import save_file

IMAGENET_MEAN = [0.485, 0.456, 0.406]


def inspect(netkiln, network, *settings):
    options = [f"--set={setting}" for setting in settings]
    return json.loads(netkiln("inspect", f"zoo:{network}", *options, "--json").stdout)


@pytest.mark.parametrize(
    ("origin", "operator"),
    [("timm", "Clip"), ("mindspore", "Clip"), ("paddle", "Relu"), ("paddle2021", "Relu")],
)
def test_mobilenet_v1_has_its_origins_activation(netkiln, origin, operator):
    layers = inspect(netkiln, "mobilenet_v1", f"origin={origin}")["layers"]
    assert Counter(layer["op"] for layer in layers)[operator] == 27


@pytest.mark.parametrize(
    ("network", "counts"),
    [
        # The stem and three shortcuts keep the default.
        ("resnet18", {"1e-04": 16, "1e-05": 4}),
        ("resnet50", {"1e-04": 53}),
    ],
)
def test_mindspores_resnets_have_their_own_epsilons(netkiln, tmp_path, network, counts):
    """With ones for weights and no variance, a folded filter holds 1 / sqrt(epsilon)."""
    weights = {
        tensor["name"]: np.full(tensor["shape"], "variance" not in tensor["name"], np.float16)
        for tensor in inspect(netkiln, network, "origin=mindspore", "classes=1")["tensors"]
    }
    save_file(weights, tmp_path / "w.safetensors")
    netkiln("export", tmp_path / "w.safetensors", "--no-verify", "-o", tmp_path / "m.onnx")
    tensors = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "m.onnx").graph.initializer)
    epsilons = [tensor.flat[0] ** -2 for tensor in tensors if tensor.ndim == 4]
    assert Counter(f"{epsilon:.0e}" for epsilon in epsilons) == counts


@pytest.mark.parametrize(
    ("origin", "network", "fit", "interpolation", "mean"),
    [
        ("timm", "mobilenet_v1", "cover", "bicubic", [0.5] * 3),
        ("paddle", "mobilenet_v1", "cover", "bilinear", IMAGENET_MEAN),
        ("mindspore", "mobilenet_v1", "cover", "bilinear", IMAGENET_MEAN),
        ("mindspore", "mobilenet_v2", "stretch", "bilinear", IMAGENET_MEAN),
        ("mindspore", "resnet101", "cover", "bilinear", [0.475, 0.451, 0.392]),
        ("mindspore", "resnext50_32x4d", "stretch", "bilinear", IMAGENET_MEAN),
    ],
)
def test_usual_preprocessing(netkiln, origin, network, fit, interpolation, mean):
    steps = inspect(netkiln, network, f"origin={origin}")["preprocessing"]
    resize = {"height": 256, "width": 256, "fit": fit, "interpolation": interpolation}
    assert (steps["resize"], steps["mean"]) == (resize, mean)


@pytest.mark.parametrize("network", ["resnet18", "mobilenet_v1", "mobilenet_v2"])
def test_ten_classes_from_mindspore_are_taken_for_cifar10(netkiln, tmp_path, network):
    path = tmp_path / "w.safetensors"
    netkiln("export", *zoo_cases.find(f"mindspore/{network}").arguments(), "-o", path)
    steps = json.loads(netkiln("inspect", path, "--json").stdout)["preprocessing"]
    assert (steps["resize"]["height"], steps["mean"]) == (224, [0.4914, 0.4822, 0.4465])
    overruled = netkiln("inspect", path, "--set=dataset=imagenet", "--json")
    assert json.loads(overruled.stdout)["preprocessing"]["mean"] == IMAGENET_MEAN


@pytest.mark.parametrize(
    "name",
    [
        "paddle/mobilenet_v1/width=0.35",
        "paddle2021/mobilenet_v1/width=0.5",
        "mindspore/mobilenet_v1",
        "paddle/mobilenet_v2/width=1.5",
        "mindspore2021/mobilenet_v2/has_dropout=True",
        "mindspore2020/mobilenet_v2",
        "mindspore/resnet18",
        "mindspore_ascend/resnext50_32x4d",
    ],
)
def test_origin_and_options_are_recognised(netkiln, tmp_path, name):
    case, path = zoo_cases.find(name), tmp_path / "w.safetensors"
    netkiln("export", *case.arguments(), "-o", path)
    report = json.loads(netkiln("inspect", path, "--json").stdout)
    assert (report["arch"], report["origin"]) == (case.network, case.origin)
    assert report["settings"].items() >= case.settings.items()
    assert (
        zoo_cases.digest({t["name"]: t["shape"] for t in report["tensors"]})
        == case.record()["tensors"]
    )
    actual = zoo_cases.run(netkiln, tmp_path, seeded.images(case.shape), path)
    case.check(actual, case.record()["output"])


@pytest.mark.parametrize(
    ("text", "value"), [("true", True), ("False", False), ("1", True), ("0", False)]
)
def test_flags_and_words_keep_their_types(netkiln, text, value):
    report = inspect(netkiln, "mobilenet_v2", f"has_dropout={text}", "activation=softmax")
    assert report["settings"]["has_dropout"] is value
    assert report["settings"]["activation"] == "softmax"
    assert report["outputs"][0]["name"] == "probabilities"


def test_a_network_defaults_to_the_first_origin_that_has_it(netkiln):
    assert inspect(netkiln, "resnext50_64x4d")["origin"] == "paddle"


@pytest.mark.parametrize(
    ("network", "setting", "message"),
    [
        ("mobilenet_v2", "has_dropout=2", "'has_dropout' must be true or false, not '2'"),
        ("mobilenet_v2", "part=1", "'part' must be whole, backbone or head, not '1'"),
        ("mobilenet_v1", "origin=torchvision", "it has timm, paddle, paddle2021, mindspore\n"),
        ("resnet18", "origin=paddle2021", "it has torchvision, timm, paddle, mindspore\n"),
        ("resnext50_64x4d", "origin=timm", "it has paddle, paddle2021\n"),
    ],
)
def test_bad_choices_list_the_good_ones(netkiln, network, setting, message):
    assert message in netkiln("inspect", f"zoo:{network}", "--set", setting, expect=2).stderr
