"""Trained weights from the hub, and folders that timm saved, against timm itself."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import seeded
import zoo_cases
from zoo_cases import SHAPE

torch = pytest.importorskip("torch", reason="needs torch as the oracle")
timm = pytest.importorskip("timm", reason="needs timm as the oracle")
safetensors = pytest.importorskip("safetensors.torch", reason="needs safetensors")

# The command shares the oracle's cache and hub settings, which the fixture would hide.
HUB = {"HF_HOME": None} | {key: value for key, value in os.environ.items() if key.startswith("HF_")}


def forward(model, x):
    with torch.no_grad():
        return model.eval()(torch.from_numpy(x)).numpy()


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_trained_network_matches_timm(netkiln, tmp_path, name):
    from PIL import Image

    model = timm.create_model(f"hf_hub:{name}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with Image.open(Path(__file__).resolve().parents[2] / "examples/cat.jpg") as cat:
        photo = transform(cat.convert("RGB")).numpy()[None]
    x = np.concatenate([photo, seeded.images((3, 3, 224, 224))])  # four take Winograd
    expected = forward(model, x)

    np.savez(tmp_path / "expected.npz", input=x, logits=expected)
    onnx = tmp_path / "model.onnx"
    netkiln("export", f"hf:{name}", "-o", onnx, "--expect", tmp_path / "expected.npz", env=HUB)

    def command(*arguments):
        return netkiln(*arguments, env=HUB)

    for source, mode in [(f"hf:{name}", "fast"), (f"hf:{name}", "exact"), (onnx, "fast")]:
        actual = zoo_cases.run(command, tmp_path, x, source, f"--mode={mode}")
        error = max(seeded.error(row, truth) for row, truth in zip(actual, expected, strict=True))
        print(f"\n{name} from {Path(source).name}, {mode}: {error:.1e}")
        assert error <= 1e-4


def test_folder_that_timm_saved(netkiln, tmp_path):
    arguments = {"in_chans": 1, "num_classes": 3, "drop_rate": 0.2}
    model = timm.create_model("mobilenetv2_050", **arguments)
    state = model.state_dict()
    shapes = {name: tuple(state[name].shape) for name in state if "num_batches" not in name}
    model.load_state_dict({k: torch.from_numpy(v) for k, v in seeded.weights(shapes, 5).items()})
    folder = tmp_path / "saved"
    timm.models._hub.save_for_hf(
        model,
        folder,
        model_config={"label_names": ["ant", "bee", "cat"]},
        model_args=arguments,
        safe_serialization=True,
    )
    report = json.loads(netkiln("inspect", folder, "--json").stdout)
    assert (report["arch"], report["label_count"]) == ("mobilenetv2_050", 3)
    x = seeded.images((1, 1, 224, 224))
    assert seeded.error(zoo_cases.run(netkiln, tmp_path, x, folder), forward(model, x)) <= 1e-4


def test_backbone_gives_timms_features(netkiln, tmp_path):
    path = tmp_path / "backbone.safetensors"
    netkiln("export", "zoo:resnet18", "--set=classes=0", "-o", path)
    model = timm.create_model("resnet18", num_classes=0)
    model.load_state_dict(safetensors.load_file(path), strict=True)
    x = seeded.images(SHAPE)
    actual = zoo_cases.run(netkiln, tmp_path, x, path, "--set=classes=0")
    assert seeded.error(actual, forward(model, x)) <= 1e-4
