"""kiln_model_read_image on a folder that timm saved, against timm's own transform."""

import ctypes
import json
import os
from pathlib import Path

import numpy as np
import PIL
import pytest
from PIL import Image

timm = pytest.importorskip("timm", reason="needs timm as the oracle")

ROOT = Path(__file__).resolve().parents[2]
SIZES = [(451, 300), (300, 321), (640, 427), (225, 224), (97, 61), (900, 80)]
# Earlier releases resize a tall picture in the other order; see docs/images.md.
if int(PIL.__version__.split(".")[0]) >= 13:
    SIZES += [(300, 451), (300, 1100)]


@pytest.fixture(scope="module")
def kiln():
    library = ctypes.CDLL(str(ROOT / os.environ.get("KILN_BUILD", "build") / "libnetkiln.so"))
    library.kiln_last_error.restype = ctypes.c_char_p
    library.kiln_tensor_dims.restype = ctypes.POINTER(ctypes.c_int64)
    library.kiln_tensor_data.restype = ctypes.POINTER(ctypes.c_float)
    return library


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet18")
    timm.models._hub.save_for_hf(timm.create_model("resnet18"), folder, safe_serialization=True)
    return folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    with Image.open(ROOT / "examples/cat.jpg") as cat:
        for width, height in SIZES:
            cat.resize((width, height)).save(folder / f"{width}x{height}.jpg")
    return sorted(folder.iterdir())


def read_image(kiln, source, path):
    model, tensor = ctypes.c_void_p(), ctypes.c_void_p()
    status = kiln.kiln_model_open(bytes(source), None, ctypes.byref(model))
    status = status or kiln.kiln_model_read_image(model, bytes(path), ctypes.byref(tensor))
    assert status == 0, kiln.kiln_last_error()
    shape = tuple(kiln.kiln_tensor_dims(tensor)[:4])
    values = np.ctypeslib.as_array(kiln.kiln_tensor_data(tensor), shape).copy()
    kiln.kiln_tensor_release(tensor)
    kiln.kiln_model_free(model)
    return values


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize(
    "geometry",
    [{}, {"crop_pct": 0.95}, {"crop_pct": 1.15}, {"input_size": [3, 256, 192], "crop_pct": 1.0}],
    ids=str,
)
def test_the_tensor_is_timms(kiln, checkpoint, photos, geometry, crop_mode, interpolation):
    settings = geometry | {"crop_mode": crop_mode, "interpolation": interpolation}
    config = json.loads((checkpoint / "config.json").read_text()) | {"pretrained_cfg": settings}
    (checkpoint / "config.json").write_text(json.dumps(config))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
    for path in photos:
        with Image.open(path) as photo:
            expected = transform(photo)[None].numpy()
        actual = read_image(kiln, checkpoint, path)
        np.testing.assert_array_equal(actual, expected, path.name, strict=True)
