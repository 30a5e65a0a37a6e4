"""Small files that could cost much, and the benchmark of large ones. Nothing here is timed."""

import json
import subprocess
import sys
from pathlib import Path

import mindir_bytes as mindir
import numpy as np
import onnx
import pytest
import scale
from onnx import TensorProto, helper

X = np.float32([1, -2])


def test_a_huge_constant_is_neither_computed_nor_written(netkiln, tmp_path, monkeypatch):
    nodes = [
        helper.make_node("Constant", [], ["shape"], value_ints=[1 << 15, 1 << 15]),
        helper.make_node("ConstantOfShape", ["shape"], ["zeros"]),
        helper.make_node("Add", ["x", "zeros"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 1, 1])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "g", [x], [y])
    source, written = tmp_path / "m.onnx", tmp_path / "written.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), source)
    monkeypatch.setenv("KILN_MAX_MEMORY", "16M")
    report = json.loads(netkiln("inspect", source, "--batch", 2, "--json").stdout)
    assert report["outputs"][0]["shape"] == [2, 1 << 15, 1 << 15]
    netkiln("export", source, "-o", written, "--no-verify")
    assert [node.op_type for node in onnx.load(written).graph.node] == ["ConstantOfShape", "Add"]


def branch_chain(path, length):
    """Both sides of each branch call the rest of the program."""
    main = mindir.graph(
        "g",
        "result",
        mindir.port("g:x", X),
        mindir.port("g:c", np.bool_(True)),
        mindir.node("result", "REF::rest0", "g:x"),
    )
    graphs = [mindir.graph(f"rest{length}", "last", mindir.port("last", X))]
    for i in range(length):
        switch = mindir.node(f"chosen{i}", "Switch", "g:c", f"Neg{i}", f"Abs{i}")
        call = mindir.node(f"taken{i}", f"REF::chosen{i}")
        graphs.append(mindir.graph(f"rest{i}", f"taken{i}", mindir.port(f"x{i}", X), switch, call))
        for op in ("Neg", "Abs"):
            call = mindir.node(f"{op}{i}:y", f"REF::rest{i + 1}", f"{op}{i}:x")
            step = mindir.node(f"{op}{i}:x", op, f"x{i}")
            graphs.append(mindir.graph(f"{op}{i}", f"{op}{i}:y", step, call))
    return mindir.save(path, main, *graphs)


def test_a_mindir_file_that_doubles_at_each_branch_is_refused(netkiln, tmp_path):
    np.savez(tmp_path / "inputs.npz", x=X, c=True)
    short = branch_chain(tmp_path / "short.mindir", 5)
    result = netkiln("run", short, tmp_path / "inputs.npz", "--json")
    assert json.loads(result.stdout)["outputs"][0]["values"] == [-1, 2]
    report = netkiln("inspect", branch_chain(tmp_path / "long.mindir", 40), "--json")
    assert "more than 500000" in json.loads(report.stdout)["problem"]


@pytest.mark.parametrize("parts", [["weights", "branches"], ["checkpoint"]])
def test_the_benchmark_runs(build_dir, parts):
    options = ["--build", build_dir, "--nodes", "30", "--megabytes", "1", "--parts", *parts]
    command = [sys.executable, Path(scale.__file__), *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "| `inspect` that " in done.stdout
