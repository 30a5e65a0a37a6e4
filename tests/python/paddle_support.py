"""Running Paddle models, and the small ones in tests/data/paddle.

Real Paddle wrote those from tests/interop/definitions, and computed their outputs. With
KILN_RECORD=1, tests/interop/test_paddle_models.py writes them again: paddle2.zip under Paddle 2.6,
and the rest under Paddle 3.
"""

from pathlib import Path

import numpy as np
from onnx_support import assert_agree, run_ort, try_run

FOLDER = Path(__file__).resolve().parents[1] / "data" / "paddle"


def images(*shape):
    return np.random.RandomState(shape).standard_normal(shape).astype(np.float32)


def assert_outputs(actual, expected):
    """Paddle knows its outputs by their order."""
    assert not isinstance(actual, str), actual
    assert_agree(actual, dict(zip(actual, expected, strict=True)))


def check(netkiln, path, folder, inputs, outputs):
    """The model gives those outputs in netkiln, and again as ONNX in ONNX Runtime."""
    for x, expected in zip(inputs, outputs, strict=True):
        assert_outputs(try_run(netkiln, path, {"x": x}, folder), expected)
    netkiln("export", path, "-o", folder / "model.onnx", "--no-verify")
    for x, expected in zip(inputs, outputs, strict=True):
        assert_outputs(run_ort(folder / "model.onnx", {"x": x}), expected)
