"""ONNX's own node tests. node_cases.py runs them by hand, and records which are refused."""

import node_cases
import onnx
import pytest

# The list of refusals belongs to this release's cases.
ONNX_VERSION, CASE_COUNT, LEAST_PASSING = "1.22.0", 1765, 1300


def failures(verdicts, kinds):
    return {name: verdict.why for name, verdict in verdicts.items() if verdict.kind in kinds}


def passing():
    refused = node_cases.recorded_refusals() | set(node_cases.NOISY)
    return [name for name in node_cases.names() if name not in refused]


def test_no_case_is_wrong_and_none_regresses(build_dir, tmp_path):
    assert (onnx.__version__, len(node_cases.names())) == (ONNX_VERSION, CASE_COUNT)
    verdicts = node_cases.run(build_dir, node_cases.names(), tmp_path)
    assert failures(verdicts, ["wrong"]) == {}
    assert failures({name: verdicts[name] for name in passing()}, ["refused"]) == {}
    assert len(passing()) >= LEAST_PASSING


def test_cases_hold_with_constant_parameters_and_named_dimensions(build_dir, tmp_path):
    cases = passing()[::3]
    verdicts = node_cases.run(build_dir, cases, tmp_path, "dynamic")
    assert failures(verdicts, ["wrong"]) == {}
    assert len(failures(verdicts, ["refused"])) < 0.05 * len(cases)


@pytest.mark.parametrize("opset", [11, 21])
def test_exports_of_cases_mean_the_same_to_onnx_runtime(build_dir, tmp_path, opset):
    cases = passing()[opset::12]
    verdicts = node_cases.run(build_dir, cases, tmp_path, "constants", opset)
    assert failures(verdicts, ["wrong"]) == {}
    refusals = failures(verdicts, ["refused"])
    assert [why for why in refusals.values() if "opset" not in why] == []
    assert len(refusals) < 0.2 * len(cases)
