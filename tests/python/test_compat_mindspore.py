"""netkiln.compat: the command, the pytest plug-in and the facade of MindSpore."""

import importlib
import sys
import types
import warnings

import numpy as np
import pytest
from compat_support import compat, pytest_with_plugin, python
from onnx_support import run_ort

import netkiln as nk
import netkiln.compat

pytestmark = pytest.mark.library
install, uninstall = netkiln.compat.install, netkiln.compat.uninstall

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) / 8 - 0.5
BIAS = np.float32([0.5, -1, 0, 2])
EXPECTED = np.maximum(X @ WEIGHT.T + BIAS, 0) * 2

NETWORK = """
import mindspore.nn as nn
from mindspore.ops import operations as P
from mindspore.train.callback import Callback

class Monitor(Callback):
    pass

class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(3, 4, activation="relu")
        self.add = P.TensorAdd()

    def construct(self, x):
        x = self.fc(x)
        return self.add(x, x)
"""

EXPORT = """
import sys
import numpy as np
import mindspore as ms
from mindspore.train.serialization import context, export, load_checkpoint
from network import Net

context.set_context(mode=context.GRAPH_MODE, device_target="Ascend", save_graphs=False)
context.set_context(device_id=3)
context.set_context(device_target="Ascend")
if __name__ == "__main__":
    net = Net()
    if sys.argv[1] != "--unloaded":
        load_checkpoint(sys.argv[1], net)
    for kind in sys.argv[2:]:
        export(net, ms.Tensor(np.ones([2, 3]), ms.float32), file_name="out/net", file_format=kind)
"""

TEST = """
import mindspore as ms
import pytest
from network import Net

@pytest.mark.level0
def test_export():
    ms.load_checkpoint("/elsewhere/net.ckpt")
    ms.export(Net(), ms.ops.ones((2, 3)), file_name="net.mindir", file_format="MINDIR")
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "code").mkdir()
    files = {"network": NETWORK, "export": EXPORT, "test_it": TEST, "conftest": "import paddle"}
    for name, text in files.items():
        (tmp_path / "code" / f"{name}.py").write_text(text)
    nk.save_checkpoint({"fc.weight": WEIGHT, "fc.bias": BIAS}, tmp_path / "net.ckpt")
    return tmp_path


@pytest.fixture
def ms():
    install()
    yield importlib.import_module("mindspore")
    uninstall()


@pytest.fixture
def net(ms):
    names = {}
    exec(NETWORK, names)
    net = names["Net"]()
    ms.load_param_into_net(net, {"fc.weight": ms.Tensor(WEIGHT), "fc.bias": ms.Tensor(BIAS)})
    return net


def test_a_script_exports_every_format(project):
    result = compat(project, "code/export.py", "net.ckpt", "ONNX", "MINDIR", "AIR")
    assert result.stderr.count("using the CPU in place of Ascend") == 1
    assert "export.py:8" in result.stderr
    np.testing.assert_allclose(
        run_ort(project / "out/net.onnx", {"x": X})["output"], EXPECTED, 1e-6
    )
    for suffix in ("mindir", "air"):
        np.testing.assert_allclose(nk.load(project / f"out/net.{suffix}")(X), EXPECTED, 1e-6)


def test_random_parameters_need_the_flag(project):
    result = compat(project, "code/export.py", "--unloaded", "ONNX", expect=1)
    assert "fc.weight, fc.bias" in result.stderr and "--allow-unloaded" in result.stderr
    assert not (project / "out/net.onnx").exists()
    compat(project / "code", "--allow-unloaded", "-m", "export", "--unloaded", "ONNX")
    assert (project / "code/out/net.onnx").exists()


def test_the_exit_status_and_arguments_are_the_scripts(tmp_path):
    (tmp_path / "s.py").write_text("import sys; print(sys.argv[1:]); sys.exit(7)")
    result = compat(tmp_path, "s.py", "--allow-unloaded", "-m", "--", "-h", expect=7)
    assert result.stdout == "['--allow-unloaded', '-m', '--', '-h']\n"
    assert "there is no script t.py" in compat(tmp_path, "t.py", expect=2).stderr


def test_the_plugin(project):
    flags = ("--allow-unloaded", f"--redirect=/elsewhere={project}")
    assert "1 passed" in pytest_with_plugin(project, *flags, "code/test_it.py").stdout
    assert (project / "net.mindir").exists()


def test_an_installed_package_is_shadowed_only_when_asked(tmp_path):
    (tmp_path / "paddle.py").write_text("real = True")
    code = """
import sys, netkiln.compat as c
c.install(); import paddle; assert paddle.Model; c.uninstall()
import paddle; assert paddle.real
"""
    python(
        tmp_path,
        "-c",
        "import netkiln.compat, paddle; assert paddle.real\n"
        "import sys; del sys.modules['paddle']" + code,
    )


def test_an_imported_package_cannot_be_shadowed(monkeypatch):
    monkeypatch.setitem(sys.modules, "mindspore", types.ModuleType("mindspore"))
    with pytest.raises(nk.Error, match="already imported"):
        install()


def test_a_missing_gpu_warns_once(ms, net):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            ms.set_context(device_target="GPU", device_id=4095)
    assert ["CPU in place of GPU" in str(each.message) for each in caught] == [True]
    assert (ms.get_context("device_target"), nk.get_context("device")) == ("GPU", "cpu")
    np.testing.assert_allclose(ms.Model(net).predict(ms.Tensor(X)), EXPECTED, 1e-6)


def test_uninstalling_restores_the_mode(ms):
    ms.set_context(mode=ms.GRAPH_MODE)
    assert nk.get_context("mode") == nk.GRAPH_MODE
    uninstall()
    assert nk.get_context("mode") == nk.PYNATIVE_MODE and "mindspore" not in sys.modules


def test_a_graph_cell_runs_an_exported_file(ms, net, tmp_path):
    ms.export(net, ms.Tensor(X), file_name=tmp_path / "net", file_format="MINDIR")
    cell = ms.nn.GraphCell(ms.load(tmp_path / "net.mindir"))
    np.testing.assert_allclose(cell(ms.Tensor(X)).asnumpy(), EXPECTED, 1e-6)


def test_the_check_can_be_skipped(ms, net, tmp_path):
    net.fc.bias.set_data(np.inf)
    options = {"file_name": tmp_path / "net", "file_format": "ONNX"}
    with pytest.raises(nk.Error, match="--no-verify"):
        ms.export(net.fc, ms.Tensor(X), **options)
    install(verify=False)
    ms.export(net.fc, ms.Tensor(X), **options)
    assert (tmp_path / "net.onnx").exists()


def test_decorators(ms):
    @ms.ops.constexpr
    def total(count):
        return int(ms.numpy.arange(count).sum().asnumpy())

    @ms.jit(jit_level="O0")
    def grow(x):
        while x < total(5):
            x = ms.ops.Map()(lambda a, b: a * b, [x], [2])[0]
        return x

    assert [grow(ms.Tensor(start)).item() for start in (1, 3, 11)] == [16, 12, 11]


def test_redirects_take_whole_components(ms, net, tmp_path):
    ms.save_checkpoint(net, tmp_path / "net", format="safetensors")
    install(redirects={"/gone": "/wrong", "/gone/deep": tmp_path})
    assert list(ms.load_checkpoint("/gone/deep/net.safetensors")) == ["fc.weight", "fc.bias"]
    with pytest.raises(nk.Error, match="/gone2/net"):
        ms.load_checkpoint("/gone2/net")


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("ms.nn.Momentum([], 0.1, 0.9)", nk.Error, "nn.Momentum is for training"),
        ("ms.Model(net).train(1, None)", nk.Error, "does not train"),
        ("net.set_train()", nk.Error, "does not train"),
        ("ms.value_and_grad(net)", nk.Error, "does not train"),
        ("ms.ops.dropout(x)", nk.Error, "training"),
        ("class L(ms.nn.LossBase): pass\nL()", nk.Error, "nn.LossBase is for training"),
        ("from mindspore.dataset.vision import Resize\nResize(3)", nk.Error, "data pipeline"),
        ("ms.nn.Nonsense", AttributeError, "does not provide mindspore.nn.Nonsense"),
        ("from mindspore.ops import nonsense", ImportError, "not provide mindspore.ops.nonsense"),
        ("import mindspore.scipy", ImportError, "does not provide mindspore.scipy"),
        ("ms.set_context(device_target='TPU')", nk.Error, "choose from CPU"),
        ("ms.export(net, x, file_name='n', file_format='GEIR')", nk.Error, "choose from AIR"),
        ("ms.export(net, x, file_name='n', enc_key=b'k')", nk.Error, "encryption"),
        ("ms.export(net, x, file_name='n', dataset=1)", nk.Error, "dataset is not supported"),
    ],
)
def test_refusals_say_why(ms, net, code, error, message):
    with pytest.raises(error, match=message):
        exec(code, {"ms": ms, "net": net, "x": ms.Tensor(X)})
