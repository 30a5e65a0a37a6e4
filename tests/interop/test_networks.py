"""The cases of tests/python/families/ against the frameworks. KILN_RECORD=1 records them."""

import json
import os

import frameworks
import onnxruntime
import pytest
import seeded
import zoo_cases


@pytest.fixture
def folder(tmp_path):
    """Emptied at once: pytest keeps its folders, and these would add up to many gigabytes."""
    yield tmp_path
    for path in tmp_path.iterdir():
        path.unlink()


def run_in_framework(case, x, folder):
    """The names and shapes, the output, and the file that the framework saved."""
    framework = frameworks.load(case.framework)
    model = framework.build(lambda: case.module().build(case))
    shapes = framework.shapes(model)
    framework.fill(model, case.weights(shapes))
    path = folder / f"weights{framework.suffix}"
    framework.save(model, path)
    return shapes, framework.forward(model, x), path


@pytest.mark.parametrize("case", zoo_cases.cases(), ids=str)
def test_network_matches_its_framework(netkiln, folder, capsys, case):
    x = seeded.images(case.shape)
    shapes, expected, path = run_in_framework(case, x, folder)
    if os.environ.get("KILN_RECORD"):
        zoo_cases.write_record(case, shapes, expected)
    assert case.record()["tensors"] == zoo_cases.digest(shapes)
    case.check(expected, case.record()["output"])
    case.check(zoo_cases.run(netkiln, folder, x, *case.arguments()), expected)

    source = [path, *case.options(case.hints)]
    report = json.loads(netkiln("inspect", *source, "--json").stdout)
    assert report["arch"] in (case.network, case.recognised_as)
    run_error = case.check(zoo_cases.run(netkiln, folder, x, *source), expected)

    onnx = folder / "model.onnx"
    netkiln("export", *source, "--shape", ",".join(map(str, ["N", *x.shape[1:]])), "-o", onnx)
    session = onnxruntime.InferenceSession(onnx, providers=["CPUExecutionProvider"])
    onnx_error = case.check(session.run(None, {"input": x})[0], expected)
    with capsys.disabled():
        print(f"\n{case}: netkiln run {run_error:.1e}, ONNX Runtime {onnx_error:.1e} ", end="")
