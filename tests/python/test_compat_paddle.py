"""netkiln.compat's facade of Paddle, and its downloads, all from a server of the test's own."""

import copy
import hashlib
import importlib
import os
import pickle
import shutil

import numpy as np
import pytest
import seeded
from compat_support import ENVIRONMENT, list_hashes, serving
from onnx_support import run_ort

import netkiln as nk
from netkiln.compat import install, uninstall
from netkiln.compat._paddle import weights

pytestmark = pytest.mark.library

NAME = "mobilenet_v2_x1.0.pdparams"
X = seeded.images((2, 3, 32, 32))
DIGITS = seeded.images((2, 1, 28, 28))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Weights that differ from the seeded ones, and their output."""
    file = tmp_path_factory.mktemp("published") / NAME
    nk.export("zoo:mobilenet_v2", file, settings={"origin": "paddle"}, verify=False)
    state = {name: value.asnumpy() for name, value in nk.load_checkpoint(file).items()}
    state["classifier.1.bias"] += 1
    file.write_bytes(pickle.dumps(state, 4))
    return file, nk.load(file, shapes=X.shape, mode="reference")(X)


@pytest.fixture
def mirror(published, tmp_path):
    (tmp_path / "mirror").mkdir()
    shutil.copy(published[0], tmp_path / "mirror")
    list_hashes(tmp_path / "mirror")
    return tmp_path / "mirror"


@pytest.fixture
def paddle(tmp_path, monkeypatch):
    """The mirror is always set, so that no mistake can reach the publisher."""
    places = {"KILN_PADDLE_CACHE": tmp_path / "cache", "KILN_PADDLE_MIRROR": tmp_path / "mirror"}
    for name, value in (ENVIRONMENT | places).items():
        monkeypatch.setenv(name, str(value))
    install()
    yield importlib.import_module("paddle")
    uninstall()


def test_static_mode_equals_dynamic_mode(paddle, mirror, published, tmp_path, monkeypatch):
    inputs = [paddle.static.InputSpec([None, 3, 32, 32], "float32", "image")]
    with serving(mirror) as (address, asked):
        monkeypatch.setenv("KILN_PADDLE_MIRROR", address + "/")
        for _ in range(2):
            model = paddle.Model(paddle.vision.models.__dict__["mobilenet_v2"](pretrained=True))
    assert asked.count(f"/{NAME}") == 1
    model.prepare()
    model.save(tmp_path / "saved" / "v1.0")
    (dynamic,) = model.predict_batch(X)
    assert seeded.error(dynamic, published[1]) < 1e-4

    paddle.enable_static()
    assert not paddle.in_dynamic_mode()
    model = paddle.Model(network=paddle.vision.mobilenet_v2(), inputs=inputs)
    model.load(tmp_path / "saved" / "v1.0")
    np.testing.assert_array_equal(model.predict_batch([X])[0], dynamic)
    with pytest.raises(nk.Error, match="must fit InputSpec"):
        model.predict_batch(X[..., :16])


def test_a_damaged_download_is_not_kept(paddle, mirror, tmp_path):
    (mirror / NAME).write_bytes(b"cut short")
    with pytest.raises(nk.Error, match=r"has the sha256 \w+, and should have") as caught:
        paddle.vision.mobilenet_v2(pretrained=True)
    assert caught.value.code == "download" and not list((tmp_path / "cache").iterdir())


def test_a_damaged_cache_is_replaced(paddle, mirror):
    weights.fetch("mobilenet_v2").write_bytes(b"rotten")
    assert weights.fetch("mobilenet_v2").read_bytes() == (mirror / NAME).read_bytes()


def test_a_mirror_must_list_and_have_the_file(paddle, mirror):
    with pytest.raises(nk.Error, match=r"does not list resnet18\.pdparams"):
        paddle.vision.resnet18(pretrained=True)
    for name, message in ((NAME, "cannot download"), ("SHA256SUMS", "cannot read")):
        (mirror / name).unlink()
        with pytest.raises(nk.Error, match=message):
            paddle.vision.mobilenet_v2(pretrained=True)


def test_without_a_mirror_the_md5_decides(paddle, mirror, monkeypatch):
    md5 = hashlib.md5((mirror / NAME).read_bytes()).hexdigest()
    with serving(mirror) as (address, _):
        table = {"good": (f"{address}/{NAME}", md5), "bad": (f"{address}/{NAME}", "0" * 32)}
        monkeypatch.setattr(weights, "PUBLISHED", table | {"gone": (f"{address}/gone", md5)})
        monkeypatch.delenv("KILN_PADDLE_MIRROR")
        assert weights.fetch("good").name == f"{md5}-{NAME}"
        with pytest.raises(nk.Error, match=f"has the md5 {md5}"):
            weights.fetch("bad")
        with pytest.raises(nk.Error, match=r"404.*set KILN_PADDLE_MIRROR"):
            weights.fetch("gone")


def test_a_new_head_is_unloaded(paddle, mirror, tmp_path):
    with pytest.warns(UserWarning, match=r"not loaded: classifier\.1"):
        net = paddle.vision.mobilenet_v2(pretrained=True, num_classes=5)
    with pytest.raises(nk.Error, match=r"2 parameters .* classifier\.1\.\w+, classifier\.1"):
        paddle.onnx.export(net, tmp_path / "net")
    with pytest.raises(ValueError, match=r"classifier\.1\.\w+ has the shape"):
        paddle.Model(net).load(mirror / NAME)


def test_weights_change_and_export(paddle, tmp_path):
    net = paddle.vision.LeNet().eval()
    before, twin = net(paddle.to_tensor(DIGITS)).numpy(), copy.deepcopy(net)
    state = net.state_dict()
    state["fc.2.bias"] = state["fc.2.bias"] + 3
    paddle.save(state, tmp_path / "net.pdparams")
    assert net.set_state_dict(paddle.load(tmp_path / "net.pdparams")) == ([], [])
    with paddle.no_grad():
        np.testing.assert_allclose(net(DIGITS), before + 3, atol=1e-5)
    np.testing.assert_array_equal(twin(DIGITS), before)
    paddle.onnx.export(net, tmp_path / "net", [paddle.static.InputSpec([None, 1, 28, 28])])
    (logits,) = run_ort(tmp_path / "net.onnx", {"input": DIGITS}).values()
    np.testing.assert_allclose(logits, before + 3, atol=1e-4)


def test_a_missing_device_warns(paddle):
    with pytest.warns(UserWarning, match="CPU in place of npu"):
        paddle.set_device("npu")


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("model.fit(None)", nk.Error, "does not train"),
        ("model.network.train()", nk.Error, "does not train"),
        ("paddle.optimizer.Adam()", nk.Error, "optimizer.Adam is for training"),
        ("model.save('m', training=False)", nk.Error, "paddle.onnx.export"),
        ("model.network.fc = None", nk.Error, "fixed layers"),
        ("paddle.vision.vgg11(pretrained=True)", nk.Error, "publishes no weights for vgg11"),
        ("paddle.vision.mobilenet_v1(True, 0.5)", nk.Error, "at the scale 0.5"),
        ("paddle.vision.resnet18(with_pool=False)", nk.Error, "whole classifiers"),
        ("paddle.vision.models.densenet121", AttributeError, "does not provide"),
        ("from paddle.nn import Linear", ImportError, "does not provide paddle.nn.Linear"),
    ],
)
def test_refusals_say_why(paddle, code, error, message):
    with pytest.raises(error, match=message):
        exec(code, {"paddle": paddle, "model": paddle.Model(paddle.vision.LeNet())})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_weights_alone(paddle):
    net = paddle.vision.models.LeNet()
    before = {name: value.asnumpy() for name, value in net.state_dict().items()}
    if not (child := os.fork()):
        try:
            net.set_state_dict({name: value + 1 for name, value in before.items()})
            del net
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_equal({name: x.asnumpy() for name, x in net.state_dict().items()}, before)
