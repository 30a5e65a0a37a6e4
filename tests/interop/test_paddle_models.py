"""Inference models that Paddle saved, against Paddle. It also runs under Paddle 2.6, which can
write every operator to a .pdmodel."""

import json
import os
import shutil
import struct
import zipfile

import numpy as np
import onnx
import pytest
from paddle_support import FOLDER, check, images

paddle = pytest.importorskip("paddle", reason="needs paddlepaddle as the oracle")

from definitions import paddle_ocr, paddle_operators  # noqa: E402
from paddle.base.proto import framework_pb2  # noqa: E402
from paddle_saving import IS_PADDLE_2, forward, predict, save, seeded, seeded_weight  # noqa: E402

NATIVE = ".pdmodel" if IS_PADDLE_2 else ".json"
ANY_IMAGE = [None, 4, None, None], [(1, 4, 5, 6), (3, 4, 13, 10)]

# The declared shape, and those that are run.
OCR = {
    paddle_ocr.Crnn: ([None, 3, 32, None], [(1, 3, 32, 20), (3, 3, 32, 57)]),
    paddle_ocr.Svtr: ([None, 3, 48, None], [(1, 3, 48, 24), (2, 3, 48, 67)]),
    paddle_ocr.Detector: ([None, 3, None, None], [(1, 3, 16, 8), (2, 3, 24, 40)]),
}
OPERATORS = {
    paddle_operators.Activations: ANY_IMAGE,
    paddle_operators.Arithmetic: ANY_IMAGE,
    paddle_operators.Movement: ANY_IMAGE,
    paddle_operators.Windows: ANY_IMAGE,
    paddle_operators.Resizing: ANY_IMAGE,
    paddle_operators.Recurrent: ANY_IMAGE,
    paddle_operators.FixedWindows: ([None, 4, 12, 12], [(1, 4, 12, 12), (2, 4, 12, 12)]),
}
RECORDED = [paddle_ocr.Crnn, paddle_ocr.Svtr]
RECORDED += [make for make in OPERATORS if IS_PADDLE_2 and OPERATORS[make] == ANY_IMAGE]
CASES = [(make, NATIVE) for make in OCR | OPERATORS]
CASES += [] if IS_PADDLE_2 else [(make, ".pdmodel") for make in OCR]


def without_call_stacks(data):
    """They are most of the file, and name the folders of the machine that wrote it."""
    program = framework_pb2.ProgramDesc.FromString(data)
    for op in program.blocks[0].ops:
        for attribute in [a for a in op.attrs if a.name == "op_callstack"]:
            op.attrs.remove(attribute)
    return program.SerializeToString()


@pytest.fixture(scope="module")
def record():
    if not os.environ.get("KILN_RECORD"):
        yield lambda *_: None
        return
    FOLDER.mkdir(exist_ok=True)
    target = FOLDER / f"paddle{paddle.__version__[0]}.zip"
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:

        def add(path, shape, outputs):
            data = path.read_bytes()
            archive.writestr(path.name, without_call_stacks(data) if IS_PADDLE_2 else data)
            if (weights := path.with_suffix(".pdiparams")).exists():
                archive.write(weights, weights.name)
            with archive.open(f"{path.stem}.npz", "w") as file:
                np.savez(file, shape, *outputs)

        yield add


@pytest.mark.parametrize(("make", "suffix"), CASES, ids=lambda x: getattr(x, "__name__", x))
def test_own_definitions(netkiln, tmp_path, record, make, suffix):
    declared, shapes = (OCR | OPERATORS)[make]
    network = seeded(make, gain=1)
    inputs = [images(*shape) for shape in shapes]
    outputs = [forward(network, x) for x in inputs]
    path = save(network, declared, tmp_path / f"{make.__name__.lower()}{suffix}")
    check(netkiln, path, tmp_path, inputs, outputs)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    if make in OCR:
        netkiln("export", path, "-o", tmp_path / "verified.onnx")
    if suffix == NATIVE and make in RECORDED:
        record(path, shapes[0], outputs[0])


@pytest.mark.skipif(not IS_PADDLE_2, reason="Paddle 3 no longer has these operators")
def test_operators_of_paddle_1(netkiln, tmp_path, record):
    declared, shapes = ANY_IMAGE
    path = save(seeded(paddle_operators.PaddleOne), declared, tmp_path / "paddleone.pdmodel")
    inputs = [images(*shape) for shape in shapes]
    outputs = list(predict(path, inputs))
    check(netkiln, path, tmp_path, inputs, outputs)
    record(path, shapes[0], outputs[0])


@pytest.mark.skipif(IS_PADDLE_2, reason="Paddle 2 cannot write JSON")
@pytest.mark.parametrize("suffix", [".json", ".pdmodel"])
def test_the_smallest_sample(netkiln, tmp_path, suffix):
    """The quick tests damage these files, and take them apart."""
    nn, x = paddle.nn, images(2, 1, 3, 4)
    network = seeded(lambda: nn.Sequential(nn.Conv2D(1, 2, 2), nn.AdaptiveAvgPool2D(1)))
    outputs = forward(network, x)
    path = save(network, [None, 1, None, None], tmp_path / f"sample{suffix}")
    check(netkiln, path, tmp_path, [x], [outputs])
    if os.environ.get("KILN_RECORD"):
        data = path.read_bytes()
        (FOLDER / path.name).write_bytes(data if suffix == ".json" else without_call_stacks(data))
        shutil.copy(path.with_suffix(".pdiparams"), FOLDER)
        np.save(FOLDER / "sample_output.npy", outputs[0])


CLASSIFIERS = ["mobilenet_v1", "mobilenet_v2", "resnet18", "vgg16", "alexnet", "resnext50_32x4d"]
CLASSIFIERS += ["mobilenet_v3_small", "shufflenet_v2_swish", "squeezenet1_1"]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(netkiln, tmp_path, name):
    network = seeded(getattr(paddle.vision.models, name), 1 if "res" in name else 2)
    is_fixed = name.startswith("shufflenet")  # Paddle cannot save it with dynamic sides
    sides = (224, 224) if is_fixed else (224, 230) if name == "alexnet" else (64, 95)
    inputs = [images(1, 3, 224, 224), images(2, 3, *sides)]
    outputs = [forward(network, x) for x in inputs]
    first, second = outputs[1][0]
    assert np.abs(first - second).max() > 1e-3 * np.abs(first).max(), "the input must matter"
    declared = [None, 3, *(sides if is_fixed else (None, None))]
    path = save(network, declared, tmp_path / f"model{NATIVE}")
    check(netkiln, path, tmp_path, inputs, outputs)
    shutil.rmtree(tmp_path)  # pytest would keep a gigabyte


def write_seeded_weights(path, gain):
    """As Paddle lays a .pdiparams out; its predictor reads the result too."""
    ops = json.loads(path.read_text())["program"]["regions"][0]["blocks"][0]["ops"]
    shapes = {op["A"][3]: op["O"]["TT"]["D"][1] for op in ops if op["#"] == "p"}
    with path.with_suffix(".pdiparams").open("wb") as file:
        for name, shape in sorted(shapes.items()):
            desc = framework_pb2.VarType.TensorDesc(
                data_type=framework_pb2.VarType.FP32, dims=shape
            )
            file.write(struct.pack("<IQIi", 0, 0, 0, desc.ByteSize()) + desc.SerializeToString())
            file.write(seeded_weight(name, tuple(shape), gain).tobytes())


@pytest.mark.skipif(IS_PADDLE_2, reason="Paddle 2 cannot read JSON")
@pytest.mark.parametrize(
    ("name", "gain", "shapes"),
    [
        ("ppocrv5_det_pir_noweights.json", 1.5, [(1, 3, 64, 96), (2, 3, 160, 32)]),
        ("pplcnet_cls_pir_noweights.json", 2.6, [(1, 3, 80, 160), (3, 3, 80, 160)]),
    ],
)
def test_samples_without_weights(netkiln, samples, tmp_path, name, gain, shapes):
    path = tmp_path / "inference.json"
    shutil.copyfile(samples / name, path)
    write_seeded_weights(path, gain)
    inputs = [images(*shape) for shape in shapes]
    outputs = list(predict(path, inputs))
    probabilities = outputs[1][0]
    assert np.mean((probabilities > 0.01) & (probabilities < 0.99)) > 0.5, "must not saturate"
    assert np.abs(probabilities[0] - probabilities[1]).max() > 1e-3, "the input must matter"
    check(netkiln, path, tmp_path, inputs, outputs)
    netkiln("export", path, "-o", tmp_path / "verified.onnx")


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("ppocr_cls", (2, 3, 32, 100)),
        ("mtcnn_rnet", (3, 3, 24, 24)),
        ("conv_bn_hard_swish", (4, 3, 224, 224)),
    ],
)
def test_samples_with_weights(netkiln, samples, tmp_path, name, shape):
    path, inputs = samples / f"{name}.pdmodel", [images(*shape)]
    check(netkiln, path, tmp_path, inputs, list(predict(path, inputs)))


class Looping(paddle.nn.Layer):
    def forward(self, x):
        while x.sum() < 10:
            x = paddle.lgamma(x) + 1
        return paddle.digamma(x) + paddle.digamma(x + 1)


def test_what_is_lacking_is_listed(netkiln, tmp_path):
    path = save(Looping(), [3], tmp_path / f"model{NATIVE}")
    message = netkiln("export", path, "-o", tmp_path / "model.onnx", expect=1).stderr
    assert "while in '" in message
    assert "digamma in '" in message
