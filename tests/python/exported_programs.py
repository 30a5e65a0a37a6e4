"""The programs of the C tests as files, with what an eager net gave for them, run after run."""

import os
import subprocess

import numpy as np


def export(build_dir, tests, folder, extension, **env):
    """Runs C tests that call export_for_others, by a pattern, and gives their programs' names."""
    settings = {"KILN_EXPORT_TO": str(folder), "KILN_EXPORT_AS": extension, **env}
    programs = sorted((build_dir / "tests").glob(tests))
    assert programs, f"{tests} is not built"
    for program in programs:
        result = subprocess.run(
            [program], env=os.environ | settings, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
    return sorted(path.stem for path in folder.glob("*.npz"))


def runs(path):
    """For each run in turn, the list of inputs and the list of outputs."""
    with np.load(path) as arrays:
        for run in range(sum(name.startswith("out0.") for name in arrays.files)):
            of_run = [name for name in arrays.files if name.endswith(f".{run}")]
            yield [
                [arrays[name] for name in of_run if name.startswith(kind)] for kind in ("in", "out")
            ]


def check_outputs(actual, expected, where):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
        limit = 1e-4 * np.abs(wanted).max() if wanted.dtype.kind == "f" else 0
        assert np.abs(got - wanted).max() <= limit, where
