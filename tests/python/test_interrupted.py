"""The command's exports under signals, on a full disk, and onto their own source. The same at every
single step, inside the library, is tests/faults/test_interruptions.c."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from small_disk import after_mounting, on_small_disk
from tiny_models import port, save

SPLIT = {"KILN_SPLIT_BYTES": 1}
WEIGHT = np.random.default_rng(1).standard_normal((64, 64), dtype=np.float32)
INPUT = np.random.default_rng(2).standard_normal((1, 64), dtype=np.float32)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def dense(tmp_path):
    nodes = [
        helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(WEIGHT)),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    return save(tmp_path / "dense.onnx", nodes, [port("x", [1, 64])], [port("y", [1, 64])])


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def assert_computes(netkiln, model, scratch):
    np.save(scratch / "x.npy", INPUT)
    netkiln("run", model, scratch / "x.npy", "-o", scratch / "y.npz")
    np.testing.assert_allclose(np.load(scratch / "y.npz")["y"], INPUT @ WEIGHT, atol=1e-4)


@pytest.fixture
def endless(tmp_path):
    """Its export writes the file and then stays in the check."""
    flag, number = TensorProto.BOOL, TensorProto.INT64
    body = helper.make_graph(
        [helper.make_node("Identity", ["on"], ["still"]), helper.make_node("Neg", ["a"], ["b"])],
        "body",
        [port("i", [], number), port("on", [], flag), port("a", [1])],
        [port("still", [], flag), port("b", [1])],
    )
    nodes = [
        helper.make_node("Equal", ["x", "x"], ["same"]),
        helper.make_node("Squeeze", ["same"], ["yes"]),
        helper.make_node("Loop", ["", "yes", "x"], ["y"], body=body),
    ]
    return save(tmp_path / "endless.onnx", nodes, [port("x", [1])], [port("y", [1])])


def has_written(process, folder):
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if descriptor.readlink().parent == folder and descriptor.stat().st_size:
                return True
    return False


def interrupt(netkiln, command, folder, number):
    def undo_ignoring():  # which a background job inherits
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    env = netkiln.environment({"KILN_LOOP_SECONDS": 600})
    with subprocess.Popen(command, env=env, preexec_fn=undo_ignoring) as process:
        try:
            while not has_written(process, folder):
                assert process.poll() is None
                time.sleep(0.002)
        finally:
            process.send_signal(number)
    assert process.returncode == -number


def has_nameless_files(folder):
    with contextlib.suppress(OSError):
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
        return True
    return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_only_the_old_file(netkiln, endless, out, number):
    if number == signal.SIGKILL and not has_nameless_files(out):
        pytest.skip("this file system has no nameless files")
    (out / "a.onnx").write_text("old")
    interrupt(netkiln, [netkiln.path, "export", endless, "-o", out / "a.onnx"], out, number)
    assert contents(out) == {out / "a.onnx": b"old"}


def test_without_proc_the_command_removes_its_named_temporary(netkiln, endless, out):
    script = 'mount -t tmpfs none "$1" && exec "$0" export "$2" -o "$3"'
    command = after_mounting(netkiln, script, "/proc", endless, out / "a.onnx")
    interrupt(netkiln, command, out, signal.SIGINT)
    assert not contents(out)
    interrupt(netkiln, command, out, signal.SIGKILL)
    assert [path.suffix for path in contents(out)] == [".tmp"]
    if has_nameless_files(out):
        netkiln("export", endless, "-o", out / "b.onnx", "--no-verify")
        assert list(contents(out)) == [out / "b.onnx"]


@pytest.mark.parametrize(
    ("name", "env"),
    [
        (f"a.{kind}", {})
        for kind in ("onnx", "mindir", "air", "safetensors", "ckpt", "pdparams", "npz")
    ]
    + [("a.onnx", SPLIT), ("a.mindir", SPLIT)],
)
def test_a_full_disk_leaves_the_old_model(netkiln, dense, out, name, env):
    netkiln("export", dense, "-o", out / name, env=env)
    old = contents(out)
    result = on_small_disk(netkiln, out, 8192, "export", dense, "-o", out / name, env=env)
    assert result.returncode == 1
    assert "No space left on device" in result.stderr
    assert contents(out) == old


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("kind", "env"), [("onnx", SPLIT), ("mindir", SPLIT), ("onnx", {}), ("air", {})]
)
def test_exporting_onto_the_source(netkiln, dense, out, tmp_path, kind, env, link):
    path = other = out / f"a.{kind}"
    netkiln("export", dense, "-o", path, env=env)
    if link:
        (tmp_path / "links").mkdir()
        other = tmp_path / "links" / path.name
        link(path, other)
    if link is not os.link or not env:  # a hard link elsewhere lacks the side files
        netkiln("export", other, "-o", path, env=env)
        assert_computes(netkiln, path, tmp_path)
    before = contents(out)
    netkiln("export", path, "-o", other, env=env)
    assert_computes(netkiln, other, tmp_path)
    assert not other.is_symlink()
    assert contents(out) == before or not link


@pytest.mark.parametrize("kind", ["safetensors", "ckpt", "pdparams", "npz"])
def test_converting_weights_onto_themselves(netkiln, dense, out, kind):
    path = out / f"a.{kind}"
    netkiln("export", dense, "-o", path)
    netkiln("export", path, "-o", path, "--rename", "w=v")
    netkiln("export", path, "-o", out / "back.npz")
    np.testing.assert_array_equal(np.load(out / "back.npz")["v"], WEIGHT)


@pytest.mark.parametrize(
    ("written", "source", "keep"),
    [
        ("a.onnx", "backup.onnx", shutil.move),
        ("a.onnx", "backup.onnx", os.link),
        ("a.mindir", "a_graph.mindir", shutil.move),
    ],
)
def test_the_sources_weights_are_not_replaced_under_it(netkiln, dense, out, written, source, keep):
    netkiln("export", dense, "-o", out / written, env=SPLIT)
    keep(out / written, out / source)
    old = contents(out)
    result = netkiln("export", out / source, "-o", out / written, env=SPLIT, expect=1)
    assert f"where {out / source} keeps its weights" in result.stderr
    assert contents(out) == old


def test_weights_alone_do_not_replace_the_sources_external_data(netkiln, dense, out):
    source, data = out / "a.onnx", out / "a.safetensors"
    external = {"save_as_external_data": True, "location": data.name, "convert_attribute": True}
    onnx.save(onnx.load(dense), source, **external)
    old = contents(out)
    result = netkiln("export", source, "-o", data, expect=1)
    assert f"where {source} keeps its weights" in result.stderr
    assert contents(out) == old
