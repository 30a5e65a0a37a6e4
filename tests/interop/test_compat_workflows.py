"""Five scripts from MindSpore's and Paddle's repositories run unchanged under netkiln.compat.

They are not ours to distribute: KILN_WORKFLOWS names their folder. The modules that they import are
written here, over the full networks in definitions/, and the real framework gives the checkpoints
and the expected outputs.
"""

import contextlib
import importlib
import os
import re
from pathlib import Path

import frameworks
import numpy as np
import pytest
import seeded
from compat_support import compat, list_hashes, pytest_with_plugin, serving
from families import face_resnet, mobilenet_v2, resnet
from graph_cell import run_file
from onnx_support import run_ort

HERE = Path(__file__).resolve().parent
FORMATS = ("ONNX", "MINDIR", "AIR")

MOBILENET = """
from definitions.mindspore_mobilenets import Backbone, Head, Joined as mobilenet_v2

class MobileNetV2Backbone(Backbone):
    out_channels = 1280

def MobileNetV2Head(input_channel, num_classes):
    return Head(num_classes, is_old=True)
"""

FACE = """
import mindspore
from definitions.mindspore_face_resnet import FaceResNet, Options

def get_backbone(config):
    assert config.backbone == "r100"
    names = ("emb_size", "pre_bn", "inference", "use_se", "act_type", "use_drop")
    options = Options(mindspore.float16, **{name: getattr(config, name) for name in names})
    return FaceResNet((3, 13, 30, 3), options)
"""

FACE_CONFIG = """
import sys, types
config = types.SimpleNamespace(
    export_pre_bn=0, export_inference=1, export_use_se=0, export_emb_size=256, export_use_drop=0,
    export_act_type="relu", export_backbone="r100", device_target="Ascend", batch_size=1,
    pretrained="net.ckpt", file_name="net", file_format=sys.argv[1],
)
"""

PREDICT = """
import numpy as np, paddle, sys
for name in sys.argv[1:]:
    model = paddle.Model(getattr(paddle.vision.models, name)(pretrained=True))
    np.save(name, model.predict_batch(np.load("x.npy"))[0])
"""


@pytest.fixture(scope="module")
def scripts():
    folder = Path(os.environ.get("KILN_WORKFLOWS", HERE.parents[2] / "shared" / "workflows"))
    if not folder.is_dir():
        pytest.skip(f"no scripts in {folder}; KILN_WORKFLOWS names another folder")
    return folder.absolute()


@pytest.fixture
def mindspore(scripts):
    framework = frameworks.load("mindspore")
    ms = framework.mindspore
    # MindSpore 2.10 was built against NumPy 1, and says so by failing its first tuple of axes.
    with contextlib.suppress(SystemError):
        ms.ops.ones((1, 1, 1)).mean((1, 2))
    return framework


@pytest.fixture
def folder(tmp_path):
    """The files are large, so none is left behind."""
    yield tmp_path
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.unlink()


def write_modules(folder, modules):
    for name, text in modules.items():
        path = folder / (name.replace(".", "/") + ".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def filled(framework, net, gains=()):
    weights = seeded.weights(framework.shapes(net), gains=gains)
    framework.fill(net, weights)
    return weights


def run_exported(netkiln, path, x):
    """In MindSpore or ONNX Runtime. Only netkiln reads AIR here, so that goes through ONNX."""
    if path.suffix == ".mindir":
        return run_file(path, [[x]])[0][0]
    if path.suffix == ".air":
        netkiln("export", path, "-o", path.with_suffix(".onnx"), "--no-verify")
    return run_ort(path.with_suffix(".onnx"), {"x": x})["output"]


def check(label, actual, expected, limit=1e-4):
    error = seeded.error(actual.astype(np.float32), expected)
    print(f"{label}: error {error:.1e}")
    assert error <= limit, label


def test_graph_programs(scripts, mindspore, folder):
    assert "4 passed" in pytest_with_plugin(folder, scripts / "graph_programs.py").stdout


def test_export_mobilenetv2(scripts, mindspore, folder, netkiln):
    from definitions.mindspore_mobilenets import Backbone, Head, Joined

    net = Joined(Backbone(), Head(1000, is_old=True))
    assert len(filled(mindspore, net, mobilenet_v2.GAINS)) == 262
    mindspore.save(net, folder / "mobilenetv2_gpu.ckpt")
    write_modules(folder, {"model_zoo.official.cv.mobilenetv2.src.mobilenetV2": MOBILENET})
    redirect = f"--redirect=/home/workspace/mindspore_dataset/checkpoint/mobilenetv2={folder}"
    result = pytest_with_plugin(folder, redirect, scripts / "export_mobilenetv2.py", paths=[HERE])
    assert "1 passed" in result.stdout and "CPU in place of GPU" in result.stdout

    x = seeded.images((1, 3, 224, 224))
    actual = run_exported(netkiln, folder / "mobilenetv2_gpu.mindir", x)
    check("MobileNetV2 as MINDIR", actual, mindspore.forward(net, x))
    # The script writes its numbers with nothing between them, so only the first can be read.
    text = (folder / "mobilenetv2_gpu_output.txt").read_text().splitlines()[1]
    expected = mindspore.forward(net, np.ones_like(x))
    first = float(re.match(r"-?\d+\.\d+", text)[0])
    assert abs(first - expected[0, 0]) <= 1e-4 * abs(expected).max()


def test_export_inceptionv4(scripts, mindspore, folder, netkiln):
    from definitions.mindspore_inception_v4 import InceptionV4

    net, x = InceptionV4(1000), seeded.images((1, 3, 299, 299))
    assert len(filled(mindspore, net)) == 755
    mindspore.save(net, folder / "net.ckpt")
    expected = mindspore.forward(net, x)
    modules = {
        "src.config": "class config: num_classes, batch_size = 1000, 1",
        "src.inceptionv4": "from definitions.mindspore_inception_v4 import InceptionV4\n"
        "Inceptionv4 = InceptionV4",
    }
    write_modules(folder, modules)
    for kind in FORMATS:
        flags = ("--ckpt_file=net.ckpt", f"--file_format={kind}")
        compat(folder, scripts / "export_inceptionv4.py", *flags, paths=[HERE, folder])
        actual = run_exported(netkiln, folder / f"inceptionv4.{kind.lower()}", x)
        check(f"Inception-v4 as {kind}", actual, expected)


def test_export_face_resnet(scripts, mindspore, folder, netkiln):
    from definitions.mindspore_face_resnet import FaceResNet, Options

    ms = mindspore.mindspore
    net, x = FaceResNet((3, 13, 30, 3), Options(ms.float16)), seeded.images((1, 3, 112, 112))
    weights = filled(mindspore, net, face_resnet.GAINS)
    expected = mindspore.forward(net, x)
    state = {f"network.{name}": ms.Tensor(array) for name, array in weights.items()}
    state["moments.network.conv1.weight"] = ms.Tensor(weights["conv1.weight"])
    ms.save_checkpoint([{"name": k, "data": v} for k, v in state.items()], str(folder / "net.ckpt"))
    modules = {
        "src.backbone.resnet": FACE,
        "model_utils.config": FACE_CONFIG,
        "model_utils.moxing_adapter": "def moxing_wrapper(pre_process): return lambda run: run",
        "model_utils.device_adapter": "def get_device_id(): return 0",
    }
    write_modules(folder, modules)
    for kind in FORMATS:
        result = compat(folder, scripts / "export_face_resnet.py", kind, paths=[HERE, folder])
        assert "load model success" in result.stdout
        actual = run_exported(netkiln, folder / f"net.{kind.lower()}", x)
        assert actual.dtype == np.float16
        check(f"Face ResNet-100 as {kind}", actual, expected, 1e-2)


def test_eager_equals_static(scripts, folder):
    from netkiln.compat._paddle.weights import PUBLISHED

    paddle = frameworks.load("paddle")
    gains = {"mobilenet_v2": mobilenet_v2.GAINS, "resnet18": resnet.GAINS}
    gains |= {"resnext50_32x4d": resnet.GAINS, "mobilenet_v1": (), "vgg16": (), "alexnet": ()}
    x, expected = seeded.images((1, 3, 224, 224)), {}
    np.save(folder / "x.npy", x)
    for name in gains:
        net = paddle.build(getattr(paddle.paddle.vision.models, name))
        # Another seed than the zoo's, which a network has until it is loaded.
        paddle.fill(net, seeded.weights(paddle.shapes(net), 7, gains[name], transposed=True))
        paddle.save(net, folder / PUBLISHED[name][0].rpartition("/")[2])
        expected[name] = paddle.forward(net, x)
    list_hashes(folder)
    write_modules(folder, {"predict": PREDICT})
    with serving(folder) as (address, _):
        env = {"KILN_PADDLE_MIRROR": address, "KILN_PADDLE_CACHE": str(folder / "cache")}
        env["TMPDIR"] = str(folder)  # the script leaves its checkpoints there
        assert "OK" in compat(folder, scripts / "eager_equals_static.py", env=env).stderr
        compat(folder, "predict.py", *gains, env=env)
    for name in gains:
        check(name, np.load(folder / f"{name}.npy"), expected[name])


def test_addresses_and_hashes_are_paddles():
    from netkiln.compat._paddle.weights import PUBLISHED

    frameworks.load("paddle")
    names = ("alexnet", "mobilenetv1", "mobilenetv2", "resnet", "vgg")
    tables = [importlib.import_module(f"paddle.vision.models.{name}").model_urls for name in names]
    assert set(PUBLISHED.values()) == {tuple(pair) for table in tables for pair in table.values()}
