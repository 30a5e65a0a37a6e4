"""Installing the package with pip, from a git URL. It builds the whole library."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("scikit_build_core", reason="belongs to the `package` environment")

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = """
import sys
import numpy as np
import netkiln

class Halve(netkiln.nn.Cell):
    def construct(self, x):
        while x.max() > 1:
            x = x / 2
        return x

netkiln.export(Halve(), "halve.onnx", inputs=np.float32([1, 1]))
assert netkiln.load("halve.onnx")(np.float32([6, 2])).tolist() == [0.75, 0.25]
assert netkiln.load("zoo:mobilenet_v2").read_image(sys.argv[1]).shape == (1, 3, 224, 224)
print("netkiln", netkiln.__version__)
"""


def test_an_installed_package_needs_no_checkout(tmp_path):
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "KILN_BUILD")}

    def run(*command, cwd=tmp_path):
        done = subprocess.run(
            command, cwd=cwd, env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # A repository of the working tree, so that changes not yet committed are tested too.
    source = tmp_path / "source"
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    run("git", "init", cwd=source)
    run("git", "add", "--all", cwd=source)
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    run("git", *identity, "-c", "commit.gpgsign=false", "commit", "-m", "All", cwd=source)

    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--no-cache-dir", f"git+file://{source}")
    shutil.rmtree(source)
    installed = run("env/bin/pip", "freeze").splitlines()
    assert [line.split()[0].split("=")[0] for line in installed] == ["netkiln", "numpy"]

    (tmp_path / "program.py").write_text(PROGRAM)
    version = run("env/bin/python", "program.py", ROOT / "examples/cat.jpg")
    assert run("env/bin/netkiln", "--version") == version
    assert "While" in run("env/bin/netkiln", "inspect", "halve.onnx", "--json")

    (package,) = tmp_path.glob("env/lib/*/site-packages/netkiln")
    assert (package / "py.typed").exists()
    for binary in ("libnetkiln.so", "libnetkiln_python.so", "netkiln"):
        links = [line.split() for line in run("ldd", package / "lib" / binary).splitlines()]
        outside = {
            link[0].partition(".")[0]
            for link in links
            if "=>" in link and str(package) not in link[2]
        }
        assert outside <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s"}
