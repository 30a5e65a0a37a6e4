"""MindIR without MindSpore: files that it wrote, files made by hand, and our own read back."""

import json

import mindir_layers
import numpy as np
import onnx
import pytest
from mindir_bytes import constant, external, graph, message, node, parameter, port, save
from mindir_support import RECORDED, check_in_netkiln, check_in_onnx_runtime, runs_of
from onnx_support import Builder, try_run

import netkiln as nk

X = np.array([1, -2, 3], np.float32)
W = np.array([10, 20, 30], np.float32)
SUM = [port("g:x", X), node("y", "Add", "g:x", "g:w")]


def run(netkiln, path, **inputs):
    np.savez(path.with_name("in.npz"), **inputs)
    netkiln("run", path, path.with_name("in.npz"), "-o", path.with_name("out.npz"))
    with np.load(path.with_name("out.npz")) as outputs:
        return {name: array.tolist() for name, array in outputs.items()}


def refusal(netkiln, source, target):
    before = set(target.parent.rglob("*"))
    text = netkiln("export", source, "-o", target, expect=1).stderr
    assert set(target.parent.rglob("*")) == before
    return text


@pytest.mark.library
@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDED.glob("*.npz")))
def test_what_mindspore_wrote_in_each_format(tmp_path, name):
    path = RECORDED / f"{name}.mindir"
    check_in_netkiln(path, runs_of(path))
    nk.export(path, tmp_path / "again.mindir", verify=False)
    check_in_netkiln(tmp_path / "again.mindir", runs_of(path))
    nk.export(path, tmp_path / "model.onnx", verify=False)
    check_in_onnx_runtime(tmp_path / "model.onnx", runs_of(path))


@pytest.mark.library
@pytest.mark.parametrize("build", mindir_layers.BUILDERS)
def test_lowered_layers_read_back(netkiln, tmp_path, build):
    for path, runs in mindir_layers.export(netkiln, build, tmp_path):
        check_in_netkiln(path, runs)


def test_only_assigned_parameters_are_states(netkiln):
    report = json.loads(netkiln("inspect", RECORDED / "AssignInWhile_2_0.mindir", "--json").stdout)
    assert sorted(state["name"] for state in report["states"]) == ["calls", "total"]


def test_unsupported_operators_are_listed_and_inspected(netkiln, tmp_path):
    path = RECORDED / "Unsupported.mindir"
    text = refusal(netkiln, path, tmp_path / "m.onnx")
    assert text.count("'Erfinv-op") == 2
    assert "'Lgamma-op" in text
    report = json.loads(netkiln("inspect", path, "--json").stdout)
    assert [entry["op"] for entry in report["unsupported"]] == ["Erfinv", "Lgamma"]
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [2]}]
    assert report["outputs"] == [{"name": "output", "dtype": "float32", "shape": [2]}]


def test_what_the_writer_lacks_is_listed_at_once(netkiln, tmp_path):
    model = Builder(19)
    x = model.input(2, 2)
    model.output("Det", x)
    model.output("ReduceSum", x, model.feed(np.array([0])))
    text = refusal(netkiln, model.save(tmp_path), tmp_path / "m.mindir")
    assert "Det in '/Det0'" in text
    assert "ReduceSum over computed axes in '/ReduceSum1'" in text


def test_names_and_metadata_survive(netkiln, tmp_path):
    netkiln("export", "zoo:lenet5", "-o", tmp_path / "first.onnx")
    netkiln("export", tmp_path / "first.onnx", "-o", tmp_path / "m.mindir")
    netkiln("export", tmp_path / "m.mindir", "-o", tmp_path / "second.onnx")
    first, second = (onnx.load(tmp_path / name) for name in ("first.onnx", "second.onnx"))
    assert any("preprocess" in entry.key for entry in first.metadata_props)
    assert second.metadata_props == first.metadata_props
    assert (second.graph.input, second.graph.output) == (first.graph.input, first.graph.output)


def test_a_split_export_needs_its_weights(netkiln, tmp_path):
    path = tmp_path / "net_graph.mindir"
    netkiln("export", "zoo:lenet5", "-o", path, env={"KILN_SPLIT_BYTES": 1000})
    data = tmp_path / "net_variables" / "data_0"
    assert path.stat().st_size < 20_000 < data.stat().st_size
    netkiln("compare", path, "zoo:lenet5")
    data.write_bytes(data.read_bytes()[:-64])
    assert "truncated" in refusal(netkiln, path, tmp_path / "m.onnx")
    data.unlink()
    assert "data_0" in refusal(netkiln, path, tmp_path / "m.onnx")


def test_weights_may_not_lie_outside_the_folder(netkiln, tmp_path):
    (tmp_path / "model").mkdir()
    for folder in (tmp_path, tmp_path / "model"):
        (folder / "data").write_bytes(b"\1".ljust(64, b"\0") + W.tobytes())

    def with_weights_in(location):
        main = graph("g", "y", *SUM, external("g:w", W, location))
        return save(tmp_path / "model" / "m.mindir", main)

    assert run(netkiln, with_weights_in("data"), x=X) == {"output": [11, 18, 33]}
    for location in ("../data", str(tmp_path / "data")):
        assert location in refusal(netkiln, with_weights_in(location), tmp_path / "m.onnx")


def test_a_split_export_of_mindspore_1_2(netkiln, tmp_path):
    path = save(tmp_path / "net_graph.mindir", graph("g", "y", *SUM))
    assert "NAME_variables" in refusal(netkiln, path, tmp_path / "m.onnx")
    (tmp_path / "net_variables").mkdir()
    (tmp_path / "net_variables" / "data_0").write_bytes(message(parameter("g:unread", X)))
    (tmp_path / "net_variables" / "data_1").write_bytes(message(parameter("g:w", W)))
    assert run(netkiln, path, x=X) == {"output": [11, 18, 33]}


def test_the_names_and_attributes_of_mindspore_1_1(netkiln, tmp_path):
    x = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
    main = graph(
        "g",
        "both",
        port("g:x", x),
        node("padded", "Pad", "g:x", paddings=((0, 0), (0, 0), (1, 0), (0, 1))),
        node(
            "pooled", "MaxPool", "padded", ksize=(1, 1, 2, 2), strides=(1, 1, 2, 2), padding="SAME"
        ),
        node("twice", "TensorAdd", "pooled", "pooled"),
        node("both", "make_tuple", "padded", "twice"),
    )
    assert run(netkiln, save(tmp_path / "m.mindir", main), x=x) == {
        "output.0": [[[[0, 0, 0], [0, 1, 0], [2, 3, 0]]]],
        "output.1": [[[[2, 0], [6, 0]]]],
    }


def test_free_variables_and_an_effect_after_the_tail_call(netkiln, tmp_path):
    """while n > 0: w += x; n -= 1. Only closures read `step` and `n`, and the file lists the
    assignment after the call that must follow it."""
    main = graph(
        "g",
        "result",
        *(port("g:x", X), port("g:n", np.int32(0)), parameter("g:w", W), constant("u", "monad")),
        *(constant("zero", np.array(0, "i4")), constant("one", np.array(1, "i4"))),
        node("result", "REF::test", "g:n"),
        node("step", "Neg", "g:x"),
    )
    test = graph(
        "test",
        "taken",
        port("n", np.int32(0)),
        node("go", "Greater", "n", "zero"),
        node("chosen", "Switch", "go", "trip", "done"),
        node("taken", "REF::chosen"),
    )
    trip = graph(
        "trip",
        "after",
        node("fewer", "Sub", "n", "one"),
        node("again", "REF::test", "fewer"),
        node("assigned", "AssignSub", "g:w", "step", "u"),
        node("after", "Depend", "again", "assigned"),
    )
    path = save(tmp_path / "m.mindir", main, test, trip, graph("done", "g:w"))
    assert run(netkiln, path, x=X, n=np.int32(3))["output"] == [13, 14, 39]


@pytest.mark.parametrize(
    ("parts", "fields", "text"),
    [
        ([node("y", "Neg", "z"), node("z", "Neg", "y")], [], "depends on itself"),
        ([node("y", "Neg", "nothing")], [], "'nothing' is used and never defined"),
        ([node("y", "Neg", "g:x"), node("y", "Abs", "g:x")], [], "'y' is defined twice"),
        ([node("y", "REF::g")], [], "takes 1 argument, and is given 0"),
        ([node("y", "Add", "g:x")], [], "`y` is missing"),
        ([node("y", "Assign", "g:x", "g:x")], [], "only a Parameter"),
        ([parameter("y", X.astype("c8"))], [], "complex64"),
        ([(3, parameter("y", X)[1] + message((1, 2)))], [], "float32[3,2] has 12 bytes"),
        ([node("y", "Neg", "g:x")], [(10, 0)], "big-endian"),
        ([node("y", "Neg", "g:x")], [(13, 4)], "version 4"),
    ],
)
def test_a_bad_file_is_refused(netkiln, tmp_path, parts, fields, text):
    path = save(tmp_path / "m.mindir", graph("g", "y", port("g:x", X), *parts), fields=fields)
    assert text in refusal(netkiln, path, tmp_path / "m.onnx")


def test_every_sample_runs_or_is_named(netkiln, samples, tmp_path):
    refused = {"bprop": "gradient rule", "add_1.7.0": "encrypted"}
    paths = sorted(samples.glob("*.mindir"))
    assert len(paths) >= 10
    for path in paths:
        texts = [text for start, text in refused.items() if path.name.startswith(start)]
        result = netkiln("export", path, "-o", tmp_path / "m.onnx", expect=len(texts))
        assert all(text in result.stderr for text in texts)
    x = np.arange(4, dtype=np.float32).reshape(2, 2)
    (tmp_path / "add.mindir").write_bytes((samples / "add_1.1.0.mindir").read_bytes())
    ports = json.loads(netkiln("inspect", tmp_path / "add.mindir", "--json").stdout)["inputs"]
    inputs = dict(zip((port["name"] for port in ports), (x, x * 10), strict=True))
    assert run(netkiln, tmp_path / "add.mindir", **inputs) == {"output": [[0, 11], [22, 33]]}


@pytest.mark.parametrize("op", ["ResizeNearestNeighbor", "OnesLike"])
def test_a_fixed_batch_can_be_replaced(netkiln, tmp_path, op):
    x = np.arange(8, dtype=np.float32).reshape(2, 1, 2, 2)
    main = graph("g", "y", port("g:x", x[:1]), node("y", op, "g:x", size=(4, 4)))
    expected = np.ones_like(x) if op == "OnesLike" else x.repeat(2, 2).repeat(2, 3)
    outputs = try_run(netkiln, save(tmp_path / "m.mindir", main), {"x": x}, tmp_path, "--batch", 2)
    assert outputs["output"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    "op", ["AdaptiveAvgPool2D", "Shape", "TensorShape", "Size", "sequence_len"]
)
def test_a_size_that_became_a_constant_follows_the_new_shape(netkiln, tmp_path, op):
    x = np.arange(128, dtype=np.float32).reshape(2, 1, 8, 8)
    main = graph("g", "y", port("g:x", x[:1, :, :4, :4]), node("y", op, "g:x", output_size=(2, 2)))
    path = save(tmp_path / "m.mindir", main)
    outputs = try_run(netkiln, path, {"x": x}, tmp_path, "--shape", "2,1,8,8")
    pooled = x.reshape(2, 2, 4, 2, 4).mean((2, 4))
    expected = {"AdaptiveAvgPool2D": pooled, "Size": 128, "sequence_len": 2}.get(op, x.shape)
    assert np.ravel(list(outputs.values())).tolist() == np.ravel(expected).tolist()


def test_a_window_one_row_high_in_max_pool_with_argmax(netkiln, tmp_path):
    x, window = np.arange(8, dtype=np.float32).reshape(1, 1, 2, 4), (1, 1, 2, 1)
    pool = node("both", "MaxPoolWithArgmax", "g:x", kernel_size=window, strides=window)
    first = [constant("zero", 0), node("y", "TupleGetItem", "both", "zero")]
    path = save(tmp_path / "m.mindir", graph("g", "y", port("g:x", x), pool, *first))
    assert run(netkiln, path, x=x) == {"output": [[[[1, 3], [5, 7]]]]}
