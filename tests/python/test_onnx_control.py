"""If, Loop, Scan, local functions and states in ONNX files, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_support import MODES, assert_agree, export, run_ort, try_run

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def save(folder, text, opset=17, functions="", **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def function(text, opset=17, overload=""):
    overload = f', overload: "{overload}"' if overload else ""
    return f'<domain: "local"{overload}, opset_import: ["": {opset}, "local": 1]> {text}'


def check(netkiln, path, *feeds, opsets=(11, 17)):
    """The file in every mode, and its exports in ONNX Runtime, match it in ONNX Runtime."""
    feeds = [{name: np.asarray(value) for name, value in feed.items()} for feed in feeds]
    expected = [run_ort(path, feed) for feed in feeds]
    for index, (feed, outputs) in enumerate(zip(feeds, expected, strict=True)):
        for mode in MODES if index == 0 else MODES[:1]:
            assert_agree(try_run(netkiln, path, feed, path.parent, "--mode", mode), outputs)
    for opset in opsets:
        exported = export(netkiln, path, "--opset", opset)
        for feed, outputs in zip(feeds, expected, strict=True):
            assert_agree(run_ort(exported, feed), outputs)
    return exported


def test_nested_branches_capture_values_and_share_a_weight(netkiln, tmp_path):
    weight = noise(40, 40)
    path = save(
        tmp_path,
        """(bool a, bool[1] b, float[N, 40] x) => (float[N, ?] y, float[N, 40] z) {
            y, z = If(a) <
                then_branch = outer () => (float[N, 40] t, float[N, 40] u) {
                    t = If(b) <
                        then_branch = p () => (float[N, 40] m) { m = MatMul(late, w) },
                        else_branch = q () => (float[N, 40] i) { i = Identity(late) }>
                    u = Identity(t) },
                else_branch = other () => (float[N, 80] e, float[N, 40] f) {
                    f = MatMul(x, w)
                    e = Concat<axis = 1>(f, x) }>
            late = Relu(x) }""",
        w=weight,
    )
    feeds = [{"a": a, "b": [b], "x": noise(2, 40)} for a, b in [(1, 1), (1, 0), (0, 1)]]
    feeds = [feed | {name: np.array(feed[name], bool) for name in "ab"} for feed in feeds]
    assert check(netkiln, path, *feeds).read_bytes().count(weight.tobytes()) == 1


LOOP_BODY = """body = trip (int64 i, bool go, float[2] v, float[?] list)
    => (bool more, float[2] next, float[?] longer, float[2] row) {
        step = Cast<to = 1>(i)
        scaled = Mul(v, x)
        next = Add(scaled, step)
        longer = Concat<axis = 0>(list, next)
        total = ReduceMax<keepdims = 0>(next)
        bound = Constant<value = float {50}>()
        more = Less(total, bound)
        row = Neg(next) }"""


@pytest.mark.parametrize("inputs", ["n, c", 'n, ""', '"", c'])
def test_a_loop_with_a_count_a_condition_and_a_growing_value(netkiln, tmp_path, inputs):
    path = save(
        tmp_path,
        f"""(int64 n, bool c, float[2] given) => (float[2] y, float[?] all, float[?, 2] rows) {{
            size = Abs(given)
            one = Constant<value = float {{1}}>()
            x = Add(size, one)
            y, all, rows = Loop({inputs}, x, x) <{LOOP_BODY}> }}""",
    )
    cases = [(3, True), (100, True), (0, True), (3, False)]
    check(netkiln, path, *({"n": n, "c": c, "given": noise(2)} for n, c in cases))


def test_nested_loops_with_a_constant_count(netkiln, tmp_path):
    path = save(
        tmp_path,
        """(float[2] x) => (float[3, 2] y) {
            three = Constant<value = int64 {3}>()
            y = Loop(three, "") <body = a (int64 i, bool go) => (bool same, float[2] sum) {
                same = Identity(go)
                sum = Loop(i, go, x) <body = b (int64 j, bool c, float[2] v)
                    => (bool d, float[2] u) { d = Identity(c) u = Add(v, x) }> }> }""",
    )
    exported = check(netkiln, path, {"x": noise(2)})
    assert helper.printable_value_info(onnx.load(exported).graph.output[0]) == "%y[FLOAT, 3x2]"


SCAN_BODY = """body = step (float[2] s, float[2] a, float[2] b)
    => (float[2] next, float[2] p, float[2] q) {
        m = Mul(s, a)
        next = Add(m, b)
        p = Identity(next)
        q = Sub(a, b) }"""


def test_scan_with_axes_and_directions(netkiln, tmp_path):
    path = save(
        tmp_path,
        f"""(float[2] s0, float[T, 2] xs, float[2, T] ys)
            => (float[2] last, float[2, T] ps, float[T, 2] qs) {{
            last, ps, qs = Scan(s0, xs, ys) <{SCAN_BODY}, num_scan_inputs = 2,
                scan_input_axes = [0, -1], scan_input_directions = [0, 1],
                scan_output_axes = [-1, 0], scan_output_directions = [0, 1]> }}""",
    )
    check(netkiln, path, *({"s0": noise(2), "xs": noise(t, 2), "ys": noise(2, t)} for t in (4, 1)))


@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_scan_at_opset_8_has_a_batch(netkiln, tmp_path, lengths):
    path = save(
        tmp_path,
        f"""(float[3, 2] s0, float[3, 4, 2] xs, float[3, 4, 2] ys)
            => (float[3, 2] last, float[3, 4, 2] ps, float[3, 4, 2] qs) {{
            last, ps, qs = Scan({lengths}, s0, xs, ys)
                <{SCAN_BODY}, num_scan_inputs = 2, directions = [0, 1]> }}""",
        opset=8,
        lengths=np.array([4, 1, 2]),
    )
    check(netkiln, path, {"s0": noise(3, 2), "xs": noise(3, 4, 2), "ys": noise(3, 4, 2)})


def test_local_functions(netkiln, tmp_path):
    functions = [
        "Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }",
        "Bound (x, low, high) => (y) { y = Clip(x, low, high) }",
        """Block <rate, shift> (x, c) => (y, extra) {
            k = Constant<value_float: float = @shift>()
            moved = Add(x, k)
            extra = local.Bound(moved, k)
            y = If(c) <
                then_branch = a () => (float[4] t) { t = local.Leak<slope: float = @rate>(moved) },
                else_branch = b () => (float[4] e) { e = Elu<alpha: float = @rate>(moved) }> }""",
    ]
    path = save(
        tmp_path,
        """(float[4] x, bool c) => (float[4] p, float[4] q, float[4] r, float[4] s) {
            p, q = local.Block<rate = 0.25, shift = -1.0>(x, c)
            r, unused = local.Block<rate = 3.0, shift = -2.0>(p, c)
            s = local.Leak(r) }""",
        functions="\n".join(map(function, functions)),
    )
    check(netkiln, path, *({"x": noise(4), "c": c} for c in (True, False)))


def test_a_function_has_its_own_opset_and_overloads(netkiln, tmp_path):
    """Before opset 13, Softmax takes all the axes from the second on."""
    text = "F (x) => (y) { y = Softmax(x) }"
    path = save(
        tmp_path,
        """(float[1, 2, 3] x) => (float[1, 2, 3] old, float[1, 2, 3] new) {
            old = local.F:before(x)
            new = local.F(x) }""",
        functions=function(text, 11, "before") + function(text),
    )
    x = noise(1, 2, 3)
    e = np.exp(x)
    expected = {"old": e / e.sum(), "new": e / e.sum(-1, keepdims=True)}
    assert_agree(try_run(netkiln, path, {"x": x}, tmp_path), expected)


def branches(then, otherwise):
    return f"""y = If(c) <then_branch = a () => (t) {{ t = {then} }},
                         else_branch = b () => (e) {{ e = {otherwise} }}>"""


REFUSALS = [
    ("y = local.F(x)", ["F (a) => (b) { b = local.G(a) }", "G (a) => (b) { b = local.F(a) }"],
     ["local.F calls itself"]),
    (branches("local.Odd(x)", "local.F(x)"), ["F (a) => (b) { b = Unheard(a) }"],
     ["local.Odd in 't'", "Unheard in 'local.F/b'"]),
    (branches("Relu(x)", "Shape(x)"), [], ["'y'", "float32[2]", "int64[1]"]),
    (branches("Relu(absent)", "Relu(x)"), [], ["nothing defines 'absent'"]),
    (branches("Relu(y)", "Relu(x)"), [], ["depends on its own result"]),
    ("y = If(c)", [], ["`then_branch` must be a graph"]),
    ('y = Loop("", c, x) <body = b (i) => (i) {}>', [], ["must take 3 values and give 2"]),
    ("y = Scan(x) <body = b (i) => (i) {}, num_scan_inputs = 2>", [], ["from 1 to 1"]),
    ("y = Scan(x) <body = b (i) => (i) {}, num_scan_inputs = 1, scan_input_axes = [1]>", [],
     ["has no axis 1"]),
]  # fmt: skip


@pytest.mark.parametrize(("node", "functions", "words"), REFUSALS)
def test_refusals_name_the_cause(netkiln, tmp_path, node, functions, words):
    text = f"(float[2] x, bool c) => (float[2] y) {{ {node} }}"
    path = save(tmp_path, text, functions="\n".join(map(function, functions)))
    message = try_run(netkiln, path, {"x": noise(2), "c": np.array(True)}, tmp_path)
    assert isinstance(message, str)
    assert all(word in message for word in words), message


def test_a_loop_that_never_ends_on_noise_is_reported_as_unchecked(netkiln, tmp_path):
    path = save(
        tmp_path,
        """(float x) => (float y) {
            y = Loop("", "", x) <body = b (int64 i, bool go, float v) => (bool more, float u) {
                u = Mul(v, half)
                same = Equal(u, one)
                more = Not(same) }> }""",
        half=np.array(0.5, np.float32),
        one=np.array(1, np.float32),
    )
    command = ["export", path, "-o", tmp_path / "out.onnx", "--json"]
    report = json.loads(netkiln(*command, env={"KILN_LOOP_SECONDS": 0.02}).stdout)
    assert (report["verified"], report["checks"]) == (False, [])
    assert "no values were compared" in report["proves"]
    assert any("--sample" in note for note in report["notes"])

    np.savez(tmp_path / "sample.npz", x=np.float32(64))
    report = json.loads(netkiln(*command, "--sample", tmp_path / "sample.npz").stdout)
    assert report["verified"]
    assert [item["error"] for item in report["checks"]] == [0]


def test_states_are_optional_inputs_and_extra_outputs(netkiln, tmp_path):
    path = save(
        tmp_path,
        """(float[2] x, float[2] before) => (float[2] y, float[2] after) {
            y = Mul(x, before)
            after = Add(x, before) }""",
        before=np.array([1, 2], np.float32),
    )
    model = onnx.load(path)
    states = [{"name": "total", "input": "before", "output": "after"}]
    helper.set_model_props(model, {"netkiln.states": json.dumps(states)})
    onnx.save(model, path)

    out = tmp_path / "out.onnx"
    report = json.loads(netkiln("export", path, "-o", out, "--json").stdout)
    assert [state["name"] for state in report["states"]] == ["total"]
    assert [item["against"] for item in report["checks"]] == ["source", "state"] * 2
    assert any("'total.next'" in note for note in report["notes"])
    onnx.checker.check_model(out, full_check=True)
    x = np.array([3, 4], np.float32)
    first = run_ort(out, {"x": x})
    second = run_ort(out, {"x": x, "total": first["total.next"]})
    assert [first["y"].tolist(), second["y"].tolist()] == [[3, 8], [12, 24]]
    assert second["total.next"].tolist() == [7, 10]
    assert list(try_run(netkiln, out, {"x": x}, tmp_path)) == ["y"]

    model.graph.output.reverse()
    onnx.save(model, path)
    assert "ignored the metadata netkiln.states" in netkiln("inspect", path, "--json").stdout
