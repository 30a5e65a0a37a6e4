"""Small model files that ask for much, or for the impossible, are refused or cost little."""

import json

import numpy as np
import onnx
import pytest
from mindir_bytes import constant, graph, node, port, save
from onnx import helper
from onnx_support import Builder, try_run

X = np.ones(2, np.float32)
EXPANDS = "to more than 500000 "
# Long names count as more nodes, so the limit is reached sooner.
LONG = "n" * 4000


def doubling_onnx(folder, depth):
    """Each function calls the one before it twice, and the first adds a list of numbers."""

    def function(index, *nodes):
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        return helper.make_function("local", f"F{index}", ["a"], ["b"], nodes, opsets)

    def call(index, source, target):
        return helper.make_node(f"F{index}", [source], [target], LONG, domain="local")

    numbers = helper.make_node("Constant", [], ["k"], value_floats=[1.0, 2.0])
    functions = [function(0, numbers, helper.make_node("Add", ["a", "k"], ["b"]))]
    functions += [function(i + 1, call(i, "a", "t"), call(i, "t", "b")) for i in range(depth)]
    b = Builder(17)
    b.output(f"F{depth}", b.feed(X), domain="local")
    model = b.model()
    model.functions.extend(functions)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def doubling_mindir(folder, depth):
    first = graph(
        "f0",
        "y0",
        port("f0:a", X),
        constant("k", np.float32([1, 2])),
        node("y0", "Add", "f0:a", "k"),
    )
    functions = [
        graph(
            f"f{i}",
            f"y{i}",
            port(f"f{i}:a", X),
            node(f"{LONG}{i}", f"REF::f{i - 1}", f"f{i}:a"),
            node(f"y{i}", f"REF::f{i - 1}", f"{LONG}{i}"),
        )
        for i in range(1, depth + 1)
    ]
    main = graph("g", "y", port("g:x0", X), node("y", f"REF::f{depth}", "g:x0"))
    return save(folder / "model.mindir", main, first, *functions)


def test_onnx_functions_that_double_are_run_or_refused(netkiln, tmp_path):
    outputs = try_run(netkiln, doubling_onnx(tmp_path, 3), {"x0": X}, tmp_path)
    assert [y.tolist() for y in outputs.values()] == [[9, 17]]
    assert EXPANDS in try_run(netkiln, doubling_onnx(tmp_path, 14), {"x0": X}, tmp_path)


def test_mindir_graphs_that_double_are_run_or_refused(netkiln, tmp_path):
    outputs = try_run(netkiln, doubling_mindir(tmp_path, 3), {"x0": X}, tmp_path)
    assert outputs["output"].tolist() == [9, 17]
    assert EXPANDS in try_run(netkiln, doubling_mindir(tmp_path, 100), {"x0": X}, tmp_path)


@pytest.mark.parametrize(
    ("rank", "attributes", "cause"),
    [
        (8, {}, "one to three spatial"),
        (4, {"strides": [0, 1]}, "`strides` holds 0"),
        (4, {"pads": [1] * 8}, "`pads` has 8 values"),
        (4, {"group": -1}, "`group` cannot be -1"),
    ],
)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_window_is_checked_without_its_sizes(netkiln, tmp_path, op, rank, attributes, cause):
    b = Builder(17)
    b.output(op, b.input(*[1] * rank), b.input("M", *[1] * (rank - 1)), **attributes)
    assert cause in netkiln("inspect", b.save(tmp_path), expect=1).stderr


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_empty_weights_with_a_huge_kernel_take_no_time(netkiln, tmp_path, op):
    side = 1 << 20
    b = Builder(17)
    w = np.zeros((1, 0, side, side) if op == "Conv" else (0, 1, side, side), np.float32)
    pads = [0 if op == "Conv" else side - 1] * 4
    b.output(op, np.zeros((1, 0, side, side), np.float32), w, b.feed(X[:1]), pads=pads)
    path = b.save(tmp_path)
    assert [y.tolist() for y in try_run(netkiln, path, b.feeds, tmp_path).values()] == [[[[[1]]]]]


def test_names_that_a_format_cannot_hold(netkiln, tmp_path):
    b = Builder(17)
    b.output("Relu", b.feed(X))
    data = b.model().SerializeToString()
    (tmp_path / "title.onnx").write_bytes(data.replace(b"test", b"te\nt"))
    report = netkiln("export", tmp_path / "title.onnx", "-o", tmp_path / "m.air", "--json").stdout
    assert json.loads(report)["verified"]
    (tmp_path / "input.onnx").write_bytes(data.replace(b"x0", b"x\xff"))
    refusal = netkiln("export", tmp_path / "input.onnx", "-o", tmp_path / "m.mindir", expect=1)
    assert "is not UTF-8" in refusal.stderr
