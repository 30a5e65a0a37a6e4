"""Fixtures that every Python test shares: the built command, the library and sample files."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

# ONNX Runtime would report usage to its makers as soon as a test imports it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A sanitizer exits with 1 by default, which a test of bad input would take for a pass.
SANITIZER_EXIT = "exitcode=99"


def pytest_collection_modifyitems(items):
    """Marks the tests that load the library into Python, which `make sanitize` leaves out."""
    for item in items:
        if "library" in item.fixturenames:
            item.add_marker(pytest.mark.library)


class Command:
    """Runs the built `netkiln`."""

    def __init__(self, path, hub_home):
        self.path = path
        self.hub_home = hub_home

    def environment(self, changes=None):
        """The caller's environment without its hub settings. A value of None unsets a name."""
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "HUGGINGFACE_", "HUGGING_FACE_"))
        }
        env["HF_HOME"] = str(self.hub_home)
        for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
            env[name] = f"{env.get(name, '')}:{SANITIZER_EXIT}"
        env.update(changes or {})
        return {name: str(value) for name, value in env.items() if value is not None}

    def __call__(self, *args, env=None, expect=0, **options):
        """Asserts the exit status unless `expect` is None. `options` go to subprocess.run."""
        defaults = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "encoding": "utf-8",
            "errors": "surrogateescape",
            "timeout": 600,
        }
        result = subprocess.run(
            [self.path, *map(str, args)],
            env=self.environment(env),
            check=False,
            **(defaults | options),
        )
        if expect is not None:
            assert result.returncode == expect, f"{result.args}\n{result.stdout}\n{result.stderr}"
        return result


@pytest.fixture(scope="session")
def build_dir():
    return ROOT / os.environ.get("KILN_BUILD", "build")


@pytest.fixture(scope="session")
def netkiln(build_dir, tmp_path_factory):
    path = build_dir / "netkiln"
    if not path.is_file():
        pytest.fail(f"{path} is missing: run `make`")
    return Command(path, tmp_path_factory.mktemp("hub-home"))


@pytest.fixture(scope="session")
def library(build_dir):
    return ctypes.CDLL(str(build_dir / "libnetkiln.so"))


@pytest.fixture(scope="session")
def samples():
    folder = Path(os.environ.get("KILN_SAMPLES", ROOT.parent / "shared" / "samples"))
    if not folder.is_dir():
        pytest.skip(f"no sample files in {folder}; KILN_SAMPLES names another folder")
    return folder
