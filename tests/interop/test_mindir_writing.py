"""What netkiln writes as MindIR runs in MindSpore, and gives what the source does."""

import json
import os
import re

import exported_programs
import graph_cell
import node_cases
import numpy as np
import onnx
import pytest
import seeded
from mindir_layers import BUILDERS, export, ort_runs
from mindir_support import check_outputs, runs_of
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_support import run_ort

pytest.importorskip("mindspore", reason="needs mindspore as the oracle")

# The smallest of each family, and a grouped ResNet. KILN_WHOLE_ZOO=1 takes every network.
NETWORKS = ["resnet18", "resnext50_32x4d", "mobilenet_v1", "mobilenet_v2", "inception_v4"]
NETWORKS += ["iresnet18", "face_resnet9", "vgg11", "alexnet", "lenet5"]


def check_all(cases):
    """Each case is a path and its runs, as inputs and expected outputs."""
    jobs = [(path, [inputs for inputs, _ in runs]) for path, runs in cases]
    failures = []
    for (path, runs), results in zip(cases, graph_cell.run_files(jobs), strict=True):
        try:
            assert not isinstance(results, str), results[:400]
            for actual, (_, expected) in zip(results, runs, strict=True):
                check_outputs(actual, expected, path.name)
        except AssertionError as error:
            failures.append(f"{path.name}: {error}")
    assert not failures, "\n".join(failures)


def check_networks(netkiln, folder, networks):
    cases = []
    for network in networks:
        first, path = folder / "first.onnx", folder / f"{network}.mindir"
        exported = netkiln("export", f"zoo:{network}", "-o", first, "--no-verify", "--json")
        netkiln("export", first, "-o", path, "--no-verify")
        netkiln("export", path, "-o", folder / "second.onnx", "--no-verify")
        (port,) = json.loads(exported.stdout)["inputs"]
        x = seeded.images((2, *port["shape"][1:]))
        (expected,) = run_ort(first, {port["name"]: x}).values()
        again = run_ort(folder / "second.onnx", {port["name"]: x[:1]})
        check_outputs(again.values(), [expected[:1]], network)
        cases.append((path, [([x], [expected]), ([x[:1]], [expected[:1]])]))
    check_all(cases)
    for path in folder.iterdir():  # pytest keeps its folders
        path.unlink()


def test_networks_at_two_batch_sizes_and_back_to_onnx(netkiln, tmp_path):
    names = NETWORKS
    if os.environ.get("KILN_WHOLE_ZOO"):
        families = json.loads(netkiln("zoo", "--json").stdout)["families"]
        names = [network["name"] for family in families for network in family["networks"]]
    for first in range(0, len(names), 10):
        check_networks(netkiln, tmp_path, names[first : first + 10])


def test_models_that_others_wrote(netkiln, samples, tmp_path):
    shapes = {
        "mnist_cntk": [(1, 1, 28, 28)],
        "ultraface_slim320": [(1, 3, 240, 320)],
        "ppocr_cls": [(1, 3, 48, 192), (3, 3, 48, 100)],
        "yunet_n_dynamic": [(1, 3, 64, 96), (2, 3, 32, 32)],
    }
    cases = []
    for name, sizes in shapes.items():
        source = samples / f"{name}.onnx"
        netkiln("export", source, "-o", tmp_path / f"{name}.mindir")
        runs = ort_runs(source, map(seeded.images, sizes))
        if (
            name == "yunet_n_dynamic"
        ):  # its scores on noise are too small for ONNX Runtime's Sigmoid
            evaluator = ReferenceEvaluator(str(source))
            runs = [(x, evaluator.run(None, {"input": x[0]})) for x, _ in runs]
        cases.append((tmp_path / f"{name}.mindir", runs))
    check_all(cases)


def test_programs(build_dir, tmp_path):
    """Those of the C tests, which include MindSpore's own three, and random ones."""
    names = exported_programs.export(build_dir, "test_program_*", tmp_path, ".mindir")
    assert {"assign_in_while", "two_closures", "polymorphic"} <= set(names)
    seeds = os.environ.get("KILN_TEST_SEEDS", "10")
    names = exported_programs.export(
        build_dir, "test_random_programs", tmp_path, ".mindir", KILN_TEST_SEEDS=seeds
    )
    check_all([(tmp_path / f"{name}.mindir", runs_of(tmp_path / name)) for name in names])


def test_half_precision_and_a_split_export(netkiln, tmp_path):
    source = tmp_path / "source.onnx"
    netkiln("export", "zoo:mobilenetv2_050", "--shape=N,3,64,64", "-o", source)
    netkiln("export", source, "--fp16", "-o", tmp_path / "Half.mindir")
    netkiln("export", source, "-o", tmp_path / "split.mindir", env={"KILN_SPLIT_BYTES": 1000})
    assert (tmp_path / "split_variables" / "data_0").is_file()
    assert (tmp_path / "Half.mindir").stat().st_size < 0.55 * source.stat().st_size
    runs = ort_runs(source, [seeded.images((2, 3, 64, 64))])
    check_all([(tmp_path / name, runs) for name in ("Half.mindir", "split.mindir")])


def test_layers_on_fixed_and_dynamic_sizes(netkiln, tmp_path):
    check_all([case for build in BUILDERS for case in export(netkiln, build, tmp_path)])


def node_arrays(name, kind, count):
    paths = (node_cases.data_of(name) / f"{kind}_{i}.pb" for i in range(count))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def test_the_node_tests_of_onnx(netkiln, tmp_path):
    """Every tenth, or those that match the pattern in KILN_NODE_TESTS."""
    pattern = os.environ.get("KILN_NODE_TESTS")
    long_or_alike = "_expanded|attention|sce_|nllloss|castlike"
    without_kernel = "(?i:bfloat16)|mod_uint(16|32|64)|max_uint16"
    refused = node_cases.recorded_refusals()
    names = [
        name
        for name in node_cases.names(pattern or "")
        if name not in refused and not re.search(f"{long_or_alike}|{without_kernel}", name)
    ]
    jobs, expected = [], []
    for name in names[:: 1 if pattern else 10]:
        source, path = node_cases.model_of(name, "constants", tmp_path), tmp_path / f"{name}.mindir"
        result = netkiln("export", source, "-o", path, "--no-verify", expect=None)
        if result.returncode:
            assert "unsupported operator" in result.stderr
            continue
        graph = onnx.load(source).graph
        jobs.append((path, [node_arrays(name, "input", len(graph.input))]))
        expected.append(node_arrays(name, "output", len(graph.output)))
    assert jobs
    for (path, _), results, outputs in zip(jobs, graph_cell.run_files(jobs), expected, strict=True):
        assert not isinstance(results, str), f"{path.name}: {results}"
        for got, wanted in zip(results[0], outputs, strict=True):
            np.testing.assert_allclose(got, wanted, 2e-3, 1e-5, err_msg=path.name, strict=True)
