"""netkiln.load, export and compare, on ONNX files that the onnx package wrote."""

import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from PIL import Image

import netkiln as nk

pytestmark = pytest.mark.library

ROOT = Path(__file__).resolve().parents[2]
SUM_AND_PRODUCT = """(float[N,3] a, float[N,3] b) => (float[N,3] sum, float[N,3] product)
    { sum = Add(a, b) product = Mul(a, b) }"""
DOUBLE = "(float[N,3] x) => (float[N,3] y) { y = Add(x, x) }"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def written(tmp_path):
    def write(text, name="model.onnx"):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    return write


def test_inputs_go_by_position_or_name(written):
    model = nk.load(written(SUM_AND_PRODUCT), threads=1)
    assert model.inputs == (("a", "float32", ("N", 3)), ("b", "float32", ("N", 3)))
    assert [port.name for port in model.outputs] == ["sum", "product"]
    assert (model.device, model.threads) == ("cpu", 1)
    for got in (model(X, X + 1), model(X, b=X + 1), model(b=(X + 1).tolist(), a=X)):
        np.testing.assert_array_equal(got, [X + X + 1, X * (X + 1)])
    for args, kwargs in [((X,), {}), ((X, X, X), {}), ((X,), {"a": X}), ((X,), {"c": X})]:
        with pytest.raises(nk.Error, match=r"takes the inputs \['a', 'b'\]"):
            model(*args, **kwargs)


def test_every_layout_of_an_input(written):
    model = nk.load(written(DOUBLE))
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3)
    read_only = np.frombuffer(X.tobytes(), np.float32).reshape(2, 3)
    for x in (np.asfortranarray(X), X[::-1], X.astype(">f4"), unaligned, read_only, X[:0]):
        np.testing.assert_array_equal(model(x), 2 * x, strict=True)


ONNX_TYPES = {"float32": "float", "float64": "double", "longlong": "int64"}


@pytest.mark.parametrize(
    "dtype",
    [*ONNX_TYPES, "float16", "bool", *(f"{u}int{8 << n}" for u in ("", "u") for n in range(4))],
)
def test_every_element_type_and_a_scalar(written, dtype):
    name = ONNX_TYPES.get(dtype, dtype)
    text = f"({name}[N,3] x, {name} s) => ({name}[3,N] y, {name} t)"
    model = nk.load(written(text + "{ y = Transpose(x) t = Identity(s) }"))
    x, scalar = X.astype(dtype), np.array(1, dtype)
    references = sys.getrefcount(x)
    y, t = model(x, scalar)
    np.testing.assert_array_equal(y, x.T.copy(), strict=True)
    assert (type(t), t.shape, t.dtype, t) == (np.ndarray, (), dtype, 1)
    with pytest.raises(nk.Error, match="complex"):
        model(x, np.array(1j))
    gc.collect()
    assert sys.getrefcount(x) == references


def test_float32_stands_in_for_bfloat16(written):
    model = nk.load(written("(bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }"))
    y = model(np.float32([1 + 2**-7, 1 + 2**-9]))  # it has 8 significant bits
    np.testing.assert_array_equal(y, np.float32([1 + 2**-7, 1]), strict=True)


def test_arrays_cross_without_a_copy(library):
    class OnlyDlpack:
        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    for given in (X, OnlyDlpack()):
        back = nk._arrays.view(nk._arrays.wrap(nk._arrays.as_array(given)))
        assert np.shares_memory(back, X)


@pytest.mark.parametrize("mode", ["fast", "exact", "eager", "reference"])
def test_outputs_are_the_callers_own(written, mode):
    text = """(float[2,3] x) => (float[2,3] same, float[2] fixed) <float[2] w = {1, 2}>
        { same = Identity(x) fixed = Identity(w) }"""
    model, x = nk.load(written(text), mode=mode), X.copy()
    for output in model(x):
        output[...] = -1
    same, fixed = model(x)
    model(x + 1)
    given = weakref.ref(x)
    del model, x
    gc.collect()
    assert given() is None
    assert (same.tolist(), fixed.tolist()) == (X.tolist(), [1, 2])


def test_errors_carry_the_librarys_message(written, tmp_path, netkiln):
    with pytest.raises(nk.Error) as caught:
        nk.load(tmp_path / "absent.onnx")
    assert str(caught.value) in netkiln("inspect", tmp_path / "absent.onnx", expect=1).stderr
    assert pickle.loads(pickle.dumps(caught.value)).code == "io"
    path = written(DOUBLE)
    model = nk.load(path)
    for x, word in [(X.astype(np.float64), "float64"), (X.T, "'x'"), (X * 1j, "complex")]:
        with pytest.raises(nk.Error, match=word):
            model(x)
    np.testing.assert_array_equal(model(X), 2 * X)
    for options in ({"mode": "quick"}, {"device": "tpu"}, {"threads": 2**32}, {"arch": "a\0"}):
        with pytest.raises(nk.Error):
            nk.load(path, **options)
    with pytest.raises(TypeError, match="thread"):
        nk.load(path, thread=1)


def test_threads_share_a_model(written):
    model = nk.load(written(DOUBLE), threads=1)

    def agrees(rows):
        x = np.full((rows, 3), rows, np.float32)
        return all(np.array_equal(model(x), 2 * x) for _ in range(50))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(agrees, range(1000, 1012)))


def test_a_pickle_finds_its_file_and_notices_another(written, tmp_path, monkeypatch):
    written(DOUBLE)
    monkeypatch.chdir(tmp_path)
    data = pickle.dumps(nk.load("model.onnx", threads=1, batch=2))
    monkeypatch.chdir("/")
    model = pickle.loads(data)
    assert (model.threads, model.inputs[0].shape) == (1, (2, 3))
    np.testing.assert_array_equal(model(X), 2 * X)
    os.replace(written(DOUBLE.replace("Add", "Mul"), "new.onnx"), tmp_path / "model.onnx")
    with pytest.raises(nk.Error, match="has changed"):
        pickle.loads(data)


def test_export_and_compare(written, tmp_path):
    source, target = written(DOUBLE), tmp_path / "out.onnx"
    np.savez(tmp_path / "right.npz", x=X, y=2 * X)
    np.savez(tmp_path / "wrong.npz", x=X, y=3 * X)
    with pytest.raises(nk.Error) as caught:
        nk.export(source, target, expect=tmp_path / "wrong.npz")
    assert caught.value.code == "mismatch"
    assert not target.exists()
    with pytest.raises(nk.Error, match=r"\.onnx"):  # before the source is looked for
        nk.export(tmp_path / "absent", tmp_path / "out.txt")
    report = nk.export(source, target, opset=13, expect=tmp_path / "right.npz")
    assert (report["verified"], report["opset"]) == (True, 13)
    np.testing.assert_array_equal(onnxruntime.InferenceSession(target).run(None, {"x": X}), [2 * X])
    assert nk.compare(nk.load(source), target)["agree"]
    square = written(DOUBLE.replace("Add", "Mul"), "square.onnx")
    assert not nk.compare(source, square)["agree"]
    assert nk.compare(source, square, inputs={"x": X * 0 + 2}, tolerance=0)["agree"]
    nk.export(tmp_path / "right.npz", tmp_path / "weights.npz", renames={"x": "z"})
    np.testing.assert_array_equal(np.load(tmp_path / "weights.npz")["z"], X)


def test_compare_gives_a_checkpoints_options_only_to_the_checkpoint(tmp_path):
    checkpoint, exported = tmp_path / "best.safetensors", tmp_path / "best.onnx"
    nk.export("zoo:lenet5", checkpoint, verify=False)
    nk.export(checkpoint, exported, arch="lenet5", verify=False)
    assert nk.compare(checkpoint, exported, arch="lenet5", batch=2)["agree"]
    with pytest.raises(nk.Error, match="are for checkpoints"):
        nk.compare(exported, exported, arch="lenet5")
    with pytest.raises(nk.Error, match="lennet"):
        nk.compare(checkpoint, exported, arch="lennet")


def test_stated_preprocessing_and_labels_last_through_a_pickle(written, tmp_path, monkeypatch):
    path = written("""(float[1,3,1,1] x) => (float[1,3] y) { y = Flatten(x) }""")
    Image.new("RGB", (1, 1), (255, 0, 51)).save(tmp_path / "dot.png")
    (tmp_path / "colours.txt").write_text("red\ngreen\nblue\n")
    monkeypatch.chdir(tmp_path)
    stated = {"mean": [0.5, 0.25, 0], "std": 0.5}
    data = pickle.dumps(nk.load(path, preprocessing=stated, labels="colours.txt"))
    monkeypatch.chdir("/")
    model = pickle.loads(data)
    assert model.labels == ("red", "green", "blue")
    np.testing.assert_allclose(
        model(model.read_image(tmp_path / "dot.png")), [[1, -0.5, 0.4]], 1e-6
    )


ENDLESS = """
import os, signal, sys, threading, time
import numpy as np
import netkiln as nk

@nk.jit
def climb(x):
    while x > 0:
        x = x + 1
    return x

def interrupt():
    main = threading.main_thread().ident
    while sys._current_frames()[main].f_code.co_filename != nk._runner.__file__:
        time.sleep(0.01)
    time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGINT)

def patient(number, frame):
    assert climb(nk.Tensor(-3.0)) == -3
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()

signal.signal(signal.SIGINT, signal.default_int_handler)
assert climb(nk.Tensor(-1.0)) == -1
if sys.argv[1] == "child" and os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
if sys.argv[1] == "patient":  # a handler that does not raise leaves the run going
    signal.signal(signal.SIGINT, patient)
threading.Thread(target=interrupt).start()
try:
    climb(nk.Tensor(1.0))
except KeyboardInterrupt:
    print("stopped, then", climb(nk.Tensor(-2.0)).item())
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    climb(nk.Tensor(-1.0))
    signal.raise_signal(signal.SIGINT)
    print("and the signal is the program's again")
"""


@pytest.mark.parametrize("process", ["parent", "child", "patient"])
def test_ctrl_c_stops_an_endless_loop(tmp_path, process):
    """The thread that sends the signal can do so only because the run has let go of the GIL."""
    (tmp_path / "endless.py").write_text(ENDLESS)
    env = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    command = [sys.executable, tmp_path / "endless.py", process]
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=120, check=False
    )
    expected = "stopped, then -2.0\nand the signal is the program's again\n"
    assert (done.returncode, done.stdout) == (0, expected), done.stderr
