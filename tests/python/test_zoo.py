"""The zoo against outputs that the frameworks gave, and its options."""

import json
import os

import numpy as np
import pytest
import seeded
import zoo_cases
from safetensors.numpy import load_file

CASES = zoo_cases.cases()


@pytest.fixture(scope="module")
def families(netkiln):
    return json.loads(netkiln("zoo", "--json").stdout)["families"]


def test_every_network_and_origin_has_a_record(families):
    pairs = {
        (network["settings"].get("origin", origin), network["name"])
        for family in families
        for network in family["networks"]
        for origin in network["origins"]
    }
    assert pairs == {(case.origin, case.network) for case in CASES}
    recorded = [
        name for path in zoo_cases.RECORDS.iterdir() for name in zoo_cases.records(path.stem)
    ]
    assert sorted(recorded) == sorted(map(str, CASES))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_the_frameworks_recorded_output(netkiln, tmp_path, case):
    """Seeded weights derive from their names, so this holds the names to the framework's too."""
    if case.heavy and not os.environ.get("KILN_ALL_RECORDS"):
        pytest.skip("a large network; KILN_ALL_RECORDS=1 checks it")
    actual = zoo_cases.run(netkiln, tmp_path, seeded.images(case.shape), *case.arguments())
    case.check(actual, case.record()["output"])


@pytest.mark.parametrize(
    "name", ["torchvision/resnet18", "torchvision/mobilenet_v2/width=0.25", "timm/mobilenetv2_050"]
)
def test_weights_have_the_frameworks_names_and_follow_the_documented_rule(netkiln, tmp_path, name):
    case = zoo_cases.find(name)
    netkiln("export", *case.arguments(), "-o", tmp_path / "w.safetensors")
    weights = load_file(tmp_path / "w.safetensors")
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    assert zoo_cases.digest(shapes) == case.record()["tensors"]
    expected = case.weights(shapes)
    assert [name for name in shapes if not np.array_equal(weights[name], expected[name])] == []


def test_costs_are_the_published_ones(netkiln, families):
    listed = {network["name"]: network for family in families for network in family["networks"]}
    # torchvision's parameter counts, plus a mean and a variance for each normalised channel.
    assert listed["resnet18"]["parameters"] == 11_689_512 + 2 * 4_800
    assert listed["resnet50"]["parameters"] == 25_557_032 + 2 * 26_560
    assert listed["mobilenet_v2"]["parameters"] == 3_504_872 + 2 * 17_056
    # It gives 1.814 G multiply-adds, and leaves out the elementwise work.
    assert 2 * 1.814e9 <= listed["resnet18"]["flops"] <= 2 * 1.814e9 * 1.01

    report = json.loads(netkiln("inspect", "zoo:resnet18", "--json").stdout)
    for total in ("parameters", "flops"):
        assert report[total] == listed["resnet18"][total]
        assert report[total] == sum(layer[total] for layer in report["layers"])


def test_layers_have_readable_unique_names(netkiln):
    report = json.loads(netkiln("inspect", "zoo:resnet18", "--json").stdout)
    names = [layer["name"] for layer in report["layers"]]
    assert len(set(names)) == len(names)
    block = [name.removeprefix("layer1.0.") for name in names if name.startswith("layer1.0.")]
    assert block == ["conv1", "bn1", "relu", "conv2", "bn2", "add", "relu_1"]
    assert report["inputs"] == [{"name": "input", "dtype": "float32", "shape": ["N", 3, 224, 224]}]
    assert report["outputs"] == [{"name": "logits", "dtype": "float32", "shape": ["N", 1000]}]
    assert (report["seeded"], report["label_count"]) == (True, 0)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["zoo:resnet19"], 1, "no network 'resnet19'; it has resnet18, resnet34"),
        (["zoo:resnet18", "--set=width=2"], 2, "no option 'width'; it has origin, classes"),
        (["zoo:resnet18", "--set=classes=1.5"], 2, "whole number"),
        (["zoo:resnet18", "--set=classes="], 2, "whole number"),
        (["zoo:resnet18", "--set=in_channels=0"], 2, "from 1 to"),
        (["zoo:resnet18", "--set=origin=caffe"], 2, "it has torchvision, timm"),
        (["zoo:mobilenet_v2", "--set=width=nan"], 2, "must be a number"),
        (["zoo:mobilenetv2_050", "--set=width=1"], 2, "means width=0.5"),
        (["zoo:mobilenet_v2", "--shape=1,3,224"], 1, "has 3 dimensions"),
        (["zoo:mobilenet_v2", "--shape=1,4,224,224"], 1, "does not accept the shape"),
        (["zoo:mobilenet_v2", "--shape=x=1,3,224,224"], 1, "the inputs are input"),
    ],
)
def test_bad_choices_are_named(netkiln, arguments, status, message):
    assert message in netkiln("inspect", *arguments, expect=status).stderr
