"""Loops, branches and state, as files and through the command."""

import json
import os
import re
import signal
import subprocess

import exported_programs
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper


@pytest.fixture(scope="module")
def folder(build_dir, tmp_path_factory):
    path = tmp_path_factory.mktemp("programs")
    exported_programs.export(build_dir, "test_program_*", path, ".onnx")
    return path


def check_in_onnx_runtime(path):
    """A state is an input with a default, and an output that is fed back."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [port.name for port in session.get_inputs()]
    states = [port.name for port in onnx.load(path).graph.input if port.name not in names]
    held = {}
    for inputs, expected in exported_programs.runs(path.with_suffix(".npz")):
        outputs = session.run(None, dict(zip(names, inputs, strict=True)) | held)
        exported_programs.check_outputs(outputs[: len(expected)], expected, path.name)
        held = dict(zip(states, outputs[len(expected) :], strict=True))


@pytest.mark.parametrize(
    "name",
    ["assign_in_while", "two_closures", "polymorphic", "copies", "chosen", "gcd", "reshape"],
)
def test_onnx_runtime_gives_the_same_values(folder, name):
    check_in_onnx_runtime(folder / f"{name}.onnx")


def test_onnx_runtime_agrees_on_random_programs(build_dir, tmp_path):
    seeds = os.environ.get("KILN_TEST_SEEDS", "20")
    names = exported_programs.export(
        build_dir, "test_random_programs", tmp_path, ".onnx", KILN_TEST_SEEDS=seeds
    )
    assert len(names) == int(seeds)
    for name in names:
        check_in_onnx_runtime(tmp_path / f"{name}.onnx")


def test_onnx_runtime_agrees_on_a_long_chain_of_branches(build_dir, tmp_path):
    names = exported_programs.export(build_dir, "test_scale", tmp_path, ".onnx")
    assert names == ["shared_rest"]
    check_in_onnx_runtime(tmp_path / "shared_rest.onnx")


def test_inspect_lists_states_apart_from_inputs(netkiln, folder):
    report = json.loads(netkiln("inspect", folder / "assign_in_while.onnx", "--json").stdout)
    assert [port["name"] for port in report["inputs"]] == ["in0", "in1", "in2"]
    assert report["states"] == [{"name": "global_step", "dtype": "float32", "shape": [1024, 512]}]


def test_the_graph_is_shown_with_types_and_bodies(netkiln, folder):
    text = netkiln("inspect", folder / "assign_in_while.onnx", "--graph").stdout
    assert "  state %global_step: float32[1024,512]\n" in text
    assert re.search(r"= While\(.*\)\n    do \(.*\)\n(      .*\n)+", text)
    assert "  assign %global_step = " in text


def test_the_graph_is_shown_after_each_pass(netkiln):
    text = netkiln("inspect", "zoo:mobilenetv2_050", "--graph", "--passes").stdout
    stages = dict(re.findall(r"// after (\w+)\n((?:.+\n)+)", text))
    assert list(stages) == ["specialize", "fold_constants", "fold_batch_norm"]
    assert [stage.count("= BatchNormalization(") for stage in stages.values()] == [52, 52, 0]


def save(path, nodes, inputs, outputs):
    graph = helper.make_graph(nodes, "g", inputs, outputs)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def port(name, dtype=TensorProto.FLOAT, shape=()):
    return helper.make_tensor_value_info(name, dtype, shape)


def test_a_drawing_has_a_box_for_each_body(netkiln, folder):
    text = netkiln("inspect", folder / "chosen.onnx", "--dot").stdout
    assert text.count("{") == text.count("}") == 1 + text.count("subgraph cluster")
    assert r"\nthen" in text
    assert r"\nelse" in text
    declared = set(re.findall(r"^  (\w+) \[", text, re.MULTILINE))
    assert {end for edge in re.findall(r"(\w+) -> (\w+)", text) for end in edge} <= declared


def test_a_graph_is_not_json(netkiln):
    assert "--json" in netkiln("inspect", "zoo:lenet5", "--graph", "--json", expect=2).stderr


def test_a_branch_on_a_fixed_size_follows_another(netkiln, tmp_path):
    def branch(op):
        return helper.make_graph(
            [helper.make_node(op, ["x"], [op])], op, [], [port(op, shape=None)]
        )

    nodes = [
        helper.make_node("Shape", ["x"], ["size"]),
        helper.make_node("Constant", [], ["one"], value_ints=[1]),
        helper.make_node("Equal", ["size", "one"], ["is_one"]),
        helper.make_node(
            "If", ["is_one"], ["y"], then_branch=branch("Neg"), else_branch=branch("Abs")
        ),
    ]
    model = save(tmp_path / "m.onnx", nodes, [port("x", shape=[1])], [port("y", shape=None)])
    np.save(tmp_path / "x.npy", np.ones(2, np.float32))
    result = netkiln("run", model, tmp_path / "x.npy", "--batch", 2, "--json")
    assert json.loads(result.stdout)["outputs"][0]["values"] == [1, 1]


def test_a_decomposition_follows_another_size(netkiln, tmp_path):
    node = helper.make_node("Size", ["x"], ["y"])
    outputs = [port("y", TensorProto.INT64)]
    model = save(tmp_path / "m.onnx", [node], [port("x", shape=[1, 3])], outputs)
    np.save(tmp_path / "x.npy", np.ones((2, 5), np.float32))
    for shape in ("2,5", "N,W"):
        result = netkiln("run", model, tmp_path / "x.npy", "--shape", shape, "--json")
        assert json.loads(result.stdout)["outputs"][0]["values"] == [10]


def test_ctrl_c_stops_an_endless_loop(netkiln, tmp_path):
    flags = [port("trip", TensorProto.INT64), port("go", TensorProto.BOOL)]
    body = helper.make_graph(
        [helper.make_node("Neg", ["v"], ["w"])], "b", [*flags, port("v")], [flags[1], port("w")]
    )
    nodes = [
        helper.make_node("Constant", [], ["zero"], value_float=0.0),
        helper.make_node("Less", ["zero", "x"], ["positive"]),
        helper.make_node("Loop", ["", "positive", "x"], ["y"], body=body),
    ]
    model = save(tmp_path / "m.onnx", nodes, [port("x")], [port("y")])
    for name, value in (("ends", -1), ("endless", 1)):
        np.save(tmp_path / f"{name}.npy", np.float32(value))
    command = [
        netkiln.path,
        "run",
        model,
        tmp_path / "ends.npy",
        tmp_path / "endless.npy",
        "--json",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert json.loads(process.stdout.readline())["outputs"][0]["values"] == [-1]
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()


def test_the_example_keeps_its_state(build_dir):
    printed = subprocess.check_output([build_dir / "examples" / "program"], text=True)
    assert printed == "0.1875 0.75 after 4 steps in all\n0.1875 0.75 after 8 steps in all\n"
