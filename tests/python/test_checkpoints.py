"""Opening checkpoints: recognition, accounting for every weight, config.json and folders."""

import json

import numpy as np
import pytest
import seeded
import tiny_models
import zoo_cases
from mock_hub import REPO, MockHub
from safetensors.numpy import save, save_file

SMALL = ["zoo:mobilenetv2_035", "--set=classes=3"]
CONFIG = {"architecture": "mobilenetv2_035", "num_classes": 3, "pretrained_cfg": {}}


def inspect(netkiln, *arguments, **options):
    return json.loads(netkiln("inspect", *arguments, "--json", **options).stdout)


def shapes_of(netkiln, *source):
    return {tensor["name"]: tensor["shape"] for tensor in inspect(netkiln, *source)["tensors"]}


def zeros(shapes, dtype=np.float32):
    return {name: np.zeros(shape, dtype) for name, shape in shapes.items()}


def write(folder, weights, config=None):
    save_file(weights, folder / "model.safetensors")
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder / "model.safetensors"


def noted(report, text):
    return any(text in note for note in report["notes"])


@pytest.fixture(scope="module")
def weights(netkiln):
    return seeded.weights(shapes_of(netkiln, *SMALL), seed=2)


@pytest.fixture
def refused(netkiln, tmp_path):
    """Exports, and checks the exit status and that the folder and an older file are untouched."""

    def export(*source):
        folder = tmp_path / "out"
        folder.mkdir(exist_ok=True)
        (folder / "old.onnx").write_text("old")
        for name in ("old.onnx", "new.onnx"):
            result = netkiln("export", *source, "-o", folder / name, expect=1)
        assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("old.onnx", "old")]
        return result.stderr

    return export


@pytest.mark.parametrize(
    ("network", "origin", "settings"),
    [
        ("resnet34", "torchvision", {"classes": 7, "in_channels": 1}),
        ("resnext50_32x4d", "torchvision", {"classes": 2, "in_channels": 3}),
        ("mobilenet_v2", "torchvision", {"classes": 5, "in_channels": 3, "width": 0.6}),
        ("mobilenet_v2", "timm", {"classes": 5, "in_channels": 4, "width": 1.4}),
    ],
)
def test_recognised_from_names_and_shapes(netkiln, tmp_path, network, origin, settings):
    flags = [f"--set={key}={value}" for key, value in (settings | {"origin": origin}).items()]
    path = write(tmp_path, zeros(shapes_of(netkiln, f"zoo:{network}", *flags), np.float16))
    report = inspect(netkiln, path)
    assert (report["arch"], report["origin"]) == (network, origin)
    assert {key: report["settings"][key] for key in settings} == settings
    assert noted(report, f"recognised {network}")
    assert noted(report, "timm uses the same names") == network.startswith("res")
    assert (report["preprocessing"] is not None) == (settings["in_channels"] == 3)
    assert noted(report, "usual one is assumed") == (settings["in_channels"] == 3)
    assert (report["seeded"], report["label_count"]) == (False, 0)


def test_a_thousand_classes_are_taken_for_imagenet(netkiln, tmp_path):
    report = inspect(netkiln, write(tmp_path, zeros(shapes_of(netkiln, "zoo:mobilenetv2_035"))))
    assert report["label_count"] == 1000
    assert noted(report, "assumed to be ImageNet's")
    foreign = tiny_models.unary(tmp_path / "foreign.onnx", "Relu", [1, 1000])
    assert inspect(netkiln, foreign)["label_count"] == 0


@pytest.mark.parametrize("prefix", ["model.", "module._orig_mod.", "blocks."])
def test_wrapper_prefix_and_counters_are_reported(netkiln, tmp_path, weights, prefix):
    x = seeded.images((1, 3, 32, 32))
    expected = zoo_cases.run(netkiln, tmp_path, x, write(tmp_path, weights))
    counted = weights | {"bn1.num_batches_tracked": np.array(9)}
    path = write(tmp_path, {prefix + name: tensor for name, tensor in counted.items()})
    assert np.array_equal(zoo_cases.run(netkiln, tmp_path, x, path), expected)
    report = inspect(netkiln, path)
    assert noted(report, f"stripped the prefix '{prefix}'")
    assert noted(report, "ignored 1 num_batches_tracked counter,")


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_precisions_are_converted(netkiln, tmp_path, weights, dtype):
    x = seeded.images((1, 3, 32, 32))
    stored = {name: tensor.astype(dtype) for name, tensor in weights.items()}
    widened = {name: tensor.astype(np.float32) for name, tensor in stored.items()}
    expected = zoo_cases.run(netkiln, tmp_path, x, write(tmp_path, widened))
    path = write(tmp_path, stored)
    assert np.array_equal(zoo_cases.run(netkiln, tmp_path, x, path), expected)
    assert noted(inspect(netkiln, path), f"converted 262 weights from {dtype} to float32")


def test_every_fault_is_reported_at_once(netkiln, tmp_path, weights, refused):
    damaged = weights | {
        "aux.weight": np.zeros(2, np.float32),
        "classifier.weight": weights["classifier.weight"].T.copy(),
        "bn2.bias": weights["bn2.bias"].astype(np.int32),
    }
    del damaged["bn1.running_var"], damaged["blocks.3.1.conv_dw.weight"]
    path = write(tmp_path, damaged)
    message = refused(path)
    assert "the nearest is mobilenet_v2 (timm)" in message
    assert "2 missing: bn1.running_var, blocks.3.1.conv_dw.weight" in message
    assert "classifier.weight is float32[1280,3] instead of float32[3,1280]" in message
    assert "1 extra: aux.weight" in message

    report = inspect(netkiln, path)
    assert (report["runnable"], len(report["tensors"])) == (False, 261)
    assert report["nearest"] == {
        "arch": "mobilenet_v2",
        "origin": "timm",
        "matched": 258,
        "missing": ["bn1.running_var", "blocks.3.1.conv_dw.weight"],
        "extra": ["aux.weight"],
        "misshapen": [
            {"name": "bn2.bias", "dtype": "int32", "shape": [1280], "expected": [1280]},
            {
                "name": "classifier.weight",
                "dtype": "float32",
                "shape": [1280, 3],
                "expected": [3, 1280],
            },
        ],
    }


def test_a_missing_head_is_an_error_unless_it_is_asked_for(netkiln, tmp_path, weights, refused):
    path = write(tmp_path, {k: v for k, v in weights.items() if not k.startswith("classifier")})
    assert "--set classes=0" in refused(path)
    outputs = inspect(netkiln, path, "--set=classes=0")["outputs"]
    assert outputs == [{"name": "features", "dtype": "float32", "shape": ["N", 1280]}]


def test_arch_and_settings_are_not_second_guessed(netkiln, tmp_path, weights, refused):
    path = write(tmp_path, weights)
    assert "do not fit resnet18" in refused(path, "--arch=resnet18")
    assert "classifier.bias is float32[3] instead" in refused(path, "--set=classes=4")
    message = netkiln("inspect", path, "--set=widht=1", expect=2).stderr
    assert "no option 'widht'; it has origin, classes, in_channels, width" in message


def test_bad_files_are_named(tmp_path, weights, refused):
    assert "No such file" in refused(tmp_path / "absent.safetensors")
    (tmp_path / "cut").write_bytes(save(weights)[:-100])
    assert "truncated" in refused(tmp_path / "cut")
    (tmp_path / "page.safetensors").write_text("<!DOCTYPE html><html>Sign in</html>")
    assert "HTML" in refused(tmp_path / "page.safetensors")
    assert "holds no tensors" in refused(write(tmp_path, {}))
    assert "holds no graph" in refused(write(tmp_path, zeros({"encoder.w": [2]})))


def test_a_real_checkpoint_of_another_network(netkiln, samples, refused):
    assert "fit no network" in refused(samples / "burn_mnist.safetensors")
    assert inspect(netkiln, samples / "burn_mnist.safetensors")["tensors"]


@pytest.mark.parametrize(
    "config",
    [
        CONFIG | {"label_names": ["a", "b", "c"], "pretrained_cfg": {"input_size": [3, 96, 96]}},
        {"architecture": "mobilenetv2_035", "labels": ["a", "b", "c"], "input_size": [3, 96, 96]},
        CONFIG
        | {
            "label_names": {"0": "a", "2": "c", "1": "b"},
            "global_pool": "avg",
            "model_args": {"drop_rate": 0.1, "num_classes": 3},
            "pretrained_cfg": {"input_size": [3, 96, 96], "num_classes": 1000},
        },
    ],
)
def test_config_gives_network_size_and_labels(netkiln, tmp_path, weights, config):
    for source in (write(tmp_path, weights, config), tmp_path):
        report = inspect(netkiln, source)
        assert (report["arch"], report["label_count"]) == ("mobilenetv2_035", 3)
        assert report["inputs"][0]["shape"] == ["N", 3, 96, 96]
        assert report["notes"] == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnetblur50"}, "'resnetblur50', which is not in the zoo"),
        ({"architecture": "tf_mobilenetv2_035"}, "'tf_mobilenetv2_035', which is not in the zoo"),
        ({"architectures": ["MobileNetV2Model"]}, "'MobileNetV2Model', which is not in the zoo"),
        (CONFIG | {"global_pool": "max"}, '`global_pool` is "max"'),
        (CONFIG | {"model_args": {"global_pool": ""}}, '`global_pool` is ""'),
        (CONFIG | {"model_args": {"act_layer": "silu", "bn_eps": 1e-3}}, "act_layer, bn_eps"),
        (CONFIG | {"architecture": "mobilenetv2_100"}, "do not fit mobilenetv2_100"),
        (CONFIG | {"num_classes": 4}, "config.json names"),
        (CONFIG | {"num_classes": "3"}, "`num_classes` must be a whole number"),
        (CONFIG | {"pretrained_cfg": {"std": [0, 0, 0]}}, "`std`"),
    ],
)
def test_config_wins_over_a_look_alike(tmp_path, weights, refused, config, message):
    assert message in refused(write(tmp_path, weights, config))


def test_a_config_that_is_not_followed_is_reported(netkiln, tmp_path, weights, refused):
    path = write(tmp_path, weights, {"architecture": "resnetblur50"})
    assert "resnetblur50" in inspect(netkiln, path)["problem"]
    assert noted(inspect(netkiln, path, "--arch=mobilenet_v2"), "which names resnetblur50")
    write(tmp_path, weights, {"learning_rate": 0.1})
    assert noted(inspect(netkiln, path), "names no architecture")
    write(tmp_path, weights, CONFIG | {"label_names": ["a", "b"]})
    assert noted(inspect(netkiln, path), "ignored the labels")
    write(tmp_path, weights, CONFIG | {"pretrained_cfg": {"interpolation": "lanczos"}})
    report = inspect(netkiln, path)
    assert (report["runnable"], report["preprocessing"]) == (True, None)
    assert noted(report, "lanczos")
    (tmp_path / "config.json").write_text("{")
    assert "config.json: invalid JSON" in refused(path)
    assert noted(inspect(netkiln, path, "--arch=mobilenet_v2"), "invalid JSON")


def test_a_folder_must_hold_one_model(netkiln, tmp_path, weights, refused):
    folder = tmp_path / "a folder"
    folder.mkdir()
    (folder / "notes.txt").write_text("trained on a Tuesday")
    assert "no model file or checkpoint" in refused(folder)
    save_file(weights, folder / "best")
    assert inspect(netkiln, folder)["path"] == str(folder / "best")
    save_file(weights, folder / "last")
    assert f"{folder}/best, {folder}/last" in refused(folder)


@pytest.fixture
def hub():
    server = MockHub()
    yield server
    server.close()


def test_hub_sources(netkiln, tmp_path, hub, weights):
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "home"}
    graph = tiny_models.unary(tmp_path / "relu.onnx", "Relu", [2]).read_bytes()
    files = {"config.json": json.dumps(CONFIG).encode(), "model.safetensors": save(weights)}
    foreign = files | {"config.json": b'{"model_type": "vit"}'}

    hub.push(foreign)
    result = netkiln("export", f"hf:{REPO}", "-o", tmp_path / "out.onnx", env=env, expect=1)
    assert "'vit', which is not in the zoo" in result.stderr
    assert not [request for request in hub.requests if "safetensors" in request.target]

    hub.push(foreign | {"onnx/model.onnx": graph})
    assert inspect(netkiln, f"hf:{REPO}", env=env)["format"] == "onnx"
    hub.push(files | {"model.onnx": graph})
    assert inspect(netkiln, f"hf:{REPO}", env=env)["arch"] == "mobilenetv2_035"


def test_converting_weights_heeds_the_config(netkiln, tmp_path, weights):
    target = tmp_path / "converted.npz"
    partial = {name: value for name, value in weights.items() if name != "conv_head.weight"}
    failed = netkiln("export", write(tmp_path, partial, CONFIG), "-o", target, expect=1)
    assert "conv_head.weight" in failed.stderr
    assert not target.exists()
    unknown = write(tmp_path, weights, {"architecture": "resnetblur50"})
    assert "keep config.json" in netkiln("export", unknown, "-o", target).stderr
