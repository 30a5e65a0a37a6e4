"""Running Paddle models, and the small ones in tests/data/paddle.

Real Paddle wrote those from tests/interop/definitions, and computed their outputs. With
KILN_RECORD=1, tests/interop/test_paddle_models.py writes them again: paddle2.zip under Paddle 2.6,
and the rest under Paddle 3.
"""

from pathlib import Path

import numpy as np
from air_support import encode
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


def operator(kind, operands, results, **attributes):
    """One of a .pdmodel made by hand. Each slot names its variables, parted by spaces."""
    fields = [
        (number, encode((1, slot), *((2, name) for name in names.split())))
        for number, slots in ((1, operands), (2, results))
        for slot, names in slots.items()
    ]
    for name, value in attributes.items():
        number = {int: 3, float: 4, str: 5, list: 6}[type(value)]
        items = value if isinstance(value, list) else [value]
        fields.append((4, encode((1, name), *((number, item) for item in items))))
    return encode(*fields, (3, kind))


def save_pdmodel(folder, shape, *ops, weight=None):
    """From the float32 input x, and the weight w if there is one, to the output y."""

    def described(dims):
        return encode((1, 5), *((2, size) for size in dims))

    def variable(name, dims, is_weight):
        dense = encode((1, 7), (3, encode((1, described(dims)))))
        return 3, encode((1, name), (2, dense), (3, is_weight))

    variables = [variable("x", shape, 0)]
    if weight is not None:
        variables.append(variable("w", weight.shape, 1))
        header = described(weight.shape)
        data = bytes(16) + len(header).to_bytes(4, "little") + header + weight.tobytes()
        (folder / "made.pdiparams").write_bytes(data)
    feed = operator("feed", {"X": "feed"}, {"Out": "x"})
    fetch = operator("fetch", {"X": "y"}, {"Out": "fetch"})
    block = encode((1, 0), (2, -1), *variables, *((4, op) for op in (feed, *ops, fetch)))
    (folder / "made.pdmodel").write_bytes(encode((1, block), (4, encode((1, 0)))))
    return folder / "made.pdmodel"
