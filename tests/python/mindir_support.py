"""Checks on MindIR files that lie beside an .npz of what MindSpore gave, run after run."""

from pathlib import Path

import exported_programs
import numpy as np
import onnx
import onnxruntime

import netkiln as nk

RECORDED = Path(__file__).resolve().parents[1] / "data" / "mindir"


def runs_of(path):
    return list(exported_programs.runs(path.with_suffix(".npz")))


def check_outputs(actual, expected, where):
    """netkiln's promise for float32, or for float16 if the name says that it is used."""
    tolerance = 1e-2 if "Half" in str(where) else 1e-4
    for place, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        bound = tolerance * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            got, wanted, 0, float(bound), err_msg=f"{where}, output {place}", strict=True
        )


def check_in_netkiln(path, runs, mode="fast"):
    model = nk.load(path, threads=1, mode=mode)
    for inputs, expected in runs:
        outputs = model(*inputs)
        check_outputs(outputs if isinstance(outputs, tuple) else [outputs], expected, path.name)


def check_in_onnx_runtime(path, runs):
    """A state is an input with a default, and an output that is fed back."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [port.name for port in session.get_inputs()]
    states = [port.name for port in session.get_overridable_initializers()]
    held = {}
    for inputs, expected in runs:
        outputs = session.run(None, dict(zip(names, inputs, strict=True)) | held)
        check_outputs(outputs[: len(expected)], expected, path.name)
        held = dict(zip(states, outputs[len(expected) :], strict=True))
