"""NumPy files in Fortran order, big-endian or in float64, wherever the command takes one."""

import json

import numpy as np
import pytest
import seeded
import tiny_models
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from tiny_models import port

LAYOUTS = {
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(">f4"),
    "float64": lambda array: array.astype("<f8"),
    "all three": lambda array: np.asfortranarray(array.astype(">f8")),
}
# Small whole numbers, so that every product is exact; no two axes are alike.
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
WEIGHT = np.arange(20, dtype=np.float32).reshape(4, 5) - 7
Y = X @ WEIGHT


@pytest.fixture(params=LAYOUTS)
def laid_out(request):
    return LAYOUTS[request.param]


@pytest.fixture
def model(tmp_path):
    nodes = [
        helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(WEIGHT)),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    ports = [port("x", X.shape)], [port("y", Y.shape)]
    return tiny_models.save(tmp_path / "model.onnx", nodes, *ports)


def test_inputs_of_run(netkiln, tmp_path, model, laid_out):
    np.save(tmp_path / "a.npy", laid_out(X))
    np.savez(tmp_path / "b.npz", x=laid_out(X + 1))
    np.savez_compressed(tmp_path / "c.npz", x=laid_out(X + 2))
    inputs = [tmp_path / name for name in ("a.npy", "b.npz", "c.npz")]
    netkiln("run", model, *inputs, "-o", tmp_path / "out.npz")
    expected = np.concatenate([X, X + 1, X + 2]) @ WEIGHT
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], expected, strict=True)


def test_expect(netkiln, tmp_path, model, laid_out):
    export = ["export", model, "-o", tmp_path / "out.onnx", "--expect", tmp_path / "expect.npz"]
    for x, y, status in (laid_out(X), Y, 0), (X, laid_out(Y), 0), (X, laid_out(Y[::-1]), 3):
        np.savez(tmp_path / "expect.npz", x=x, y=y)
        netkiln(*export, expect=status)


def test_sample(netkiln, tmp_path, model, laid_out):
    """The measured error of float16 depends on which value is where."""

    def checks(*sample):
        target = tmp_path / "out.onnx"
        report = netkiln("export", model, "-o", target, "--fp16", "--json", *sample).stdout
        return json.loads(report)["checks"]

    x = np.sqrt(X)
    np.save(tmp_path / "plain.npy", x)
    np.save(tmp_path / "a.npy", laid_out(x))
    np.savez(tmp_path / "b.npz", x=laid_out(x))
    np.save(tmp_path / "misread.npy", x.ravel("F").reshape(x.shape))
    plain, *same, misread = (
        checks("--sample", tmp_path / name)
        for name in ("plain.npy", "a.npy", "b.npz", "misread.npy")
    )
    assert same == [plain, plain]
    assert misread != plain


def test_weights(netkiln, tmp_path):
    network = ["zoo:mobilenetv2_035", "--set=classes=3"]
    tensors = json.loads(netkiln("inspect", *network, "--json").stdout)["tensors"]
    weights = seeded.weights({tensor["name"]: tensor["shape"] for tensor in tensors}, seed=2)
    np.save(tmp_path / "x.npy", seeded.images((1, 3, 32, 32)))

    def logits(change):
        np.savez(tmp_path / "w.npz", **{name: change(array) for name, array in weights.items()})
        source = [tmp_path / "w.npz", "--arch=mobilenetv2_035", "--shape=1,3,32,32"]
        netkiln("run", *source, tmp_path / "x.npy", "-o", tmp_path / "out.npz")
        return next(iter(np.load(tmp_path / "out.npz").values()))

    expected = logits(np.asarray)
    for change in LAYOUTS.values():
        np.testing.assert_array_equal(logits(change), expected)


def test_weights_are_converted_in_their_logical_order(netkiln, tmp_path, laid_out):
    np.savez(tmp_path / "a.npz", w=laid_out(X))
    netkiln("export", tmp_path / "a.npz", "-o", tmp_path / "b.npz")
    written = np.load(tmp_path / "b.npz")["w"]
    assert written.flags.c_contiguous
    assert written.dtype.isnative
    np.testing.assert_array_equal(written, X)


def test_a_mask_from_pillow_holds_true_as_255(netkiln, tmp_path):
    mask = np.asarray(Image.frombytes("1", (4, 1), b"\xa0"))
    assert mask.tobytes() == b"\xff\0\xff\0"
    np.save(tmp_path / "mask.npy", mask)
    cast = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)
    ports = [port("x", [1, 4], TensorProto.BOOL)], [port("y", [1, 4])]
    path = tiny_models.save(tmp_path / "cast.onnx", [cast], *ports)
    netkiln("run", path, tmp_path / "mask.npy", "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [[1, 0, 1, 0]]
