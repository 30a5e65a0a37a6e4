"""Failed allocations in every operator's reader, kernels and writers, by way of files that others
wrote. tests/faults/sweep.h says what must hold."""

import os
import subprocess
import zipfile
from pathlib import Path

import onnx
import pytest

DATA = Path(__file__).resolve().parents[1] / "data"
NODE_CASES = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"


@pytest.mark.skipif("KILN_ALL_FAULTS" not in os.environ, reason="slow; set KILN_ALL_FAULTS=1")
def test_operators_survive_scarce_memory(build_dir, tmp_path):
    for archive in DATA.glob("paddle/*.zip"):
        with zipfile.ZipFile(archive) as files:
            files.extractall(tmp_path / archive.stem)
    paths = [*tmp_path.rglob("*.pdmodel"), *tmp_path.rglob("*.json"), *DATA.glob("mindir/*.mindir")]
    paths += [
        path
        for path in NODE_CASES.glob("*/model.onnx")
        if "expanded" not in path.parent.name  # these repeat the simpler operators
    ]
    assert len(paths) > 1000
    # Each error path once, since the models are many and alike.
    env = {name: value for name, value in os.environ.items() if name != "KILN_ALL_FAULTS"}
    command = [build_dir / "tests" / "test_allocations", "--models"]
    lines = "".join(f"{path}\n" for path in sorted(paths))
    subprocess.run(command, input=lines, text=True, env=env, check=True)
