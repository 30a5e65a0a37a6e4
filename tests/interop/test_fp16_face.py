"""The face ResNet-100 at batch 16, in half precision, in every format of graphs."""

import importlib.util
import json

import pytest

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("paddle"),
    reason="needs no framework, so it runs in one environment only, which is Paddle's",
)


@pytest.mark.parametrize("extension", ["onnx", "mindir", "air"])
def test_half_the_size_and_within_tolerance(netkiln, tmp_path, extension):
    path = tmp_path / f"face.{extension}"
    arguments = ["export", "zoo:face_resnet100", "--batch=16", "-o", path, "--json"]
    whole = json.loads(netkiln(*arguments, "--no-verify").stdout)
    half = json.loads(netkiln(*arguments, "--fp16").stdout)
    path.unlink()
    assert half["bytes"] < 0.51 * whole["bytes"]
    assert half["verified"]
    (check,) = half["checks"]
    print(f"{extension}: {whole['bytes']} to {half['bytes']} bytes, {check}")
    assert check["error"] <= 1e-2
    assert check["cosine"] >= 0.999
