"""Models that other tools exported give ONNX Runtime's results, before and after a re-export.

The first run exports them, which takes several minutes; bench/catalogue.py names the cache.
"""

import pytest

for module in ("torchvision", "transformers", "onnxscript"):
    pytest.importorskip(module, reason=f"needs {module} to export the models")

import catalogue  # noqa: E402
import make_models  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402
from catalogue import FILES, SAMPLE  # noqa: E402
from onnx_support import run_ort, try_run  # noqa: E402
from worker import relative_error  # noqa: E402


def assert_close(actual, expected, tolerance):
    assert not isinstance(actual, str), actual
    assert [(n, a.dtype) for n, a in actual.items()] == [(n, a.dtype) for n, a in expected.items()]
    errors = {name: relative_error(actual[name], array) for name, array in expected.items()}
    print(f"largest error: {max(errors.values()):.1e}")  # -rP shows it
    assert max(errors.values()) <= tolerance, errors


@pytest.mark.parametrize("name", FILES)
def test_model(netkiln, build_dir, tmp_path, request, name):
    file = FILES[name]
    if file.origin == SAMPLE:
        request.getfixturevalue("samples")
    source, copy = make_models.make(file, build_dir), tmp_path / "copy.onnx"
    for shape in file.model.shapes:
        feeds = catalogue.feeds(file.model, shape)
        expected = run_ort(source, feeds)
        assert_close(try_run(netkiln, source, feeds, tmp_path), expected, file.model.tolerance)

    # ONNX Runtime checks the copy, at the last of the shapes.
    netkiln("export", source, "-o", copy)
    onnx.checker.check_model(copy, full_check=True)
    assert_close(run_ort(copy, feeds), expected, file.model.tolerance)
    copy.unlink()


def test_the_catalogue_has_every_sample_that_onnx_runtime_opens(samples):
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    for path in samples.glob("*.onnx"):
        if path.stem not in FILES:
            with pytest.raises((errors.Fail, errors.InvalidGraph, errors.InvalidArgument)):
                onnxruntime.InferenceSession(path)
