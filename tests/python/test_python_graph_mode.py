"""Graph mode against Python itself: each program also runs untouched on NumPy arrays.

It is recorded once and run on every input, so a branch or loop frozen at one of them fails.
"""

import collections
import copy
import functools
import inspect
import os
import pickle
import random
import runpy
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import netkiln as nk
from netkiln import Parameter, Tensor, nn, ops

pytestmark = pytest.mark.library

INPUTS = [
    (np.array(x, np.float32), np.array(n, np.int32))
    for x, n in [
        ([1, 2, 3], 3),
        ([-1, -2, 0.5], 0),
        ([4, -9, 2], 1),
        ([0.5, 0.25, 8], 7),
        ([3, 3, -1], 2),
    ]
]
PROGRAMS = []
Pair = collections.namedtuple("Pair", "low high")


def program(function):
    PROGRAMS.append(function)
    return function


@program
def branches(x, n):
    if n > 2:
        y, unread = x + 1, x[:2]
    elif n == 1:
        y, unread = x * x, None  # noqa: F841
    else:
        y = -x
    return y


@program
def long_chain(x, n):
    for limit in range(12):
        if n == limit:
            return x * limit
    return x


@program
def early_returns(x, n):
    if n > 1:
        if x[0] > 2:
            return x, n
        y = x[:2] * 2
    else:
        y = x[1:]
    x = x.sum()
    return y[[0, 1, 0]] + x, n + 1


@program
def numbers_become_tensors(x, n):
    i, total, scale = 0, 0, 1
    while i < n:
        total = total + x * scale
        scale /= 2
        i += 1
    return total + x, n + i


@program
def break_and_continue(x, n):
    while n < 9:
        n = n + 1
        if n % 2 == 0:
            continue
        step = x * 2
        if step.sum() > 40:
            break
        x = step
    else:
        x = -x
    return x, n


@program
def return_from_nested_loops(x, n):
    for i in range(n):
        for j in range(i, 0, -1):
            x = x + j
            if x[0] > 5:
                return x * 10
    return x


@program
def endless_with_return(x, n):
    while True:
        x = x + 1
        if x.min() > 2:
            return x


@program
def converges(x, n):
    for _ in range(1_000_000):
        x = x / 2
        if abs(x).max() < 0.3:
            break
    return x


@program
def python_loop_with_tensor_break(x, n):
    factors = [2, 3, 5, 7, 11, 13, 17]
    for i in range(7):
        if i >= n:
            break
        x = x * factors[i]
    return x


@program
def logic_stops_short(x, n):
    i = 0
    while i < n + 1 and i < 3 and not x[i] < 0:
        i += 1
    return x * i, (x if 0 < n <= 2 or x[2] > 5 else -x), x + (n or 5) * 1.0


@program
def nested_values(x, n):
    state = {"pair": Pair(x, x), "name": "kept", "list": [n]}
    for _ in range(1, n, 2):
        low, high = state["pair"]
        state = {"pair": Pair(low - 1, high + low), "name": "kept", "list": [state["list"][0] * 2]}
    assert state["name"] == "kept"
    return state["pair"].high, state["list"][0]


def halve_above(limit, x):
    while x.max() > limit:
        x = x / 2
    return x


@program
def closures_and_higher_order(x, n):
    calls = 0

    def twice(f):
        return lambda y: f(f(y))

    def shift(y):
        nonlocal calls
        calls += 1
        return y + x if y[0] > 0 else y - 1

    chosen = twice(shift) if n > 1 else functools.partial(halve_above, 1)
    if n == 7:
        chosen = abs
    y = chosen(x)
    return y + calls


@program
def items_and_builtins(x, n):
    y = x * 1
    for i in range(min(int(n), len(x))):
        y[i] = max(y[i], 2) * float(i)
    if all(item > 0 for item in x) or any([n == 1, False]):
        y = sum(map(halve_above, [1, 2], [y, x]))
    return y


class Base:
    def __call__(self, x):
        return x * 2 if x[0] > 0 else x


class Derived(Base):
    __step = 3

    def __call__(self, x):
        if x[1] > 0:
            x: Tensor = super().__call__(x) + self.__step
        return x


@program
def methods_and_try(x, n):
    try:
        if (y := Derived()(x))[2] > 5:
            return y
    finally:
        x = x + 1
    return x


@program
def an_index_that_python_needs(x, n):
    for i in range(8):
        if x.sum() > 40:
            break
        x = x * (2 if i in {2, 3} else 1)
    for i in range(8):
        if x.sum() > 60:
            break
        x = x + {"step4": 5}.get(f"step{i}", 1)
    for i in range(n):
        x = x + (i if isinstance(i, int) else 0)
    return x


@program
def chained_assignment_and_copies(x, n):
    y = (x * x.reshape(3, 1))[None] * 1
    for i in range(n):
        y[0][i % 3][1:] += x[:2]
    saved = copy.copy(y), copy.deepcopy(y)
    y[0][2] = 7
    return y, *saved


def flat(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_same(got, want):
    for a, b in zip(flat(got), flat(want), strict=True):
        np.testing.assert_allclose(np.asarray(a), b, rtol=1e-6)


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_graph_does_what_python_does(function):
    compiled = nk.jit(function)
    for x, n in INPUTS:
        assert_same(compiled(Tensor(x), Tensor(n)), function(x, n))


@pytest.mark.parametrize("function", PROGRAMS)
def test_an_exported_graph_does_so_in_onnx_runtime(function, tmp_path):
    nk.export(function, tmp_path / "f.onnx", inputs=INPUTS[0])
    session = onnxruntime.InferenceSession(tmp_path / "f.onnx")
    for x, n in INPUTS:
        assert_same(tuple(session.run(None, {"x": x, "n": n})), function(x, n))


def test_a_dynamic_batch_passes_through_control_flow(tmp_path):
    def rows(x):
        for row in x:
            if row.sum() < 0:
                return x * row
        return x + x.shape[0]

    nk.export(rows, tmp_path / "f.onnx", inputs=Tensor(shape=[None, 2]), verify=False)
    session = onnxruntime.InferenceSession(tmp_path / "f.onnx")
    for x in (np.float32([[1, 2]]), np.float32([[1, 2], [3, -5], [0, 1]])):
        assert_same(session.run(None, {"x": x})[0], rows(x))


class Accumulator(nn.Cell):
    def __init__(self):
        super().__init__()
        self.total = Parameter(Tensor([0.0, 0.0, 0.0]))
        self.steps = nn.CellList([nn.ReLU(), nn.Identity(), nn.LeakyReLU(0.5)])

    def construct(self, x, n):
        before = self.total.value()
        for i in range(n):
            if i != 3:
                ops.assign_add(self.total, self.steps[i % 3](x))
        return before


def test_state_in_branches_and_loops():
    net, want = Accumulator(), np.zeros(3)
    compiled = nk.jit(net.construct)
    for x, n in INPUTS:
        assert_same(compiled(x, n), want)
        steps = [np.maximum(x, 0), x, np.maximum(x, x / 2)]
        want = want + sum(steps[i % 3] for i in range(n) if i != 3)
        assert_same(net.total, want)


def test_a_loaded_model_keeps_its_state(tmp_path):
    nk.export(Accumulator(), tmp_path / "net.onnx", inputs=INPUTS[0])
    model, (x, n) = nk.load(tmp_path / "net.onnx"), INPUTS[0]
    with ThreadPoolExecutor(4) as pool:
        seen = sorted(pool.map(lambda _: model(x, n)[0], range(40)))
    assert seen == list(range(0, 120, 3))
    assert_same(pickle.loads(pickle.dumps(model))(x, n), 120 * x)
    model.set_state({"total": x})
    assert_same(model(x, n), x)
    assert_same(model.state()["total"], 4 * x)
    model.set_state()
    assert_same(model(x, n), 0 * x)


REFUSED = []


def refused(words):
    def add(function):
        REFUSED.append(pytest.param(function, words, id=function.__name__))
        return function

    return add


@refused("needs a NumPy array")
def leaves_for_numpy(x, n):
    return x.asnumpy()  # here


@refused("must have one element")
def many_conditions(x, n):
    while x > 0:  # here
        x = x - 1


@refused("'y' is set on only one side")
def one_side(x, n):
    if n > 0:
        y = x
    return y  # here


@refused(r"result is float32\[3\] on one side .* None on the other")
def falls_off_the_end(x, n):
    if n > 0:  # here
        return x


@refused(r"'x' is float32\[3\] before a trip .* float32\[6\] after")
def grows(x, n):
    for _ in range(n):
        x = ops.concat([x, x])  # here
    return x


@refused("'found' is changed inside")
def appends(x, n):
    found = []
    for _ in range(n):  # here
        found.append(1)
    return x * len(found)


@refused("'found' is changed inside")
def sets_an_attribute(x, n):
    found = Base()
    if n > 0:  # here
        found.flag = True
    return x


@refused("ValueError: negative")
def raises(x, n):
    if n < 0:
        raise ValueError("negative")  # here
    return x


@refused("ValueError: negative")
def catches(x, n):
    try:
        if n < 0:
            raise ValueError("negative")  # here
    except Exception:
        return -x
    return x


@refused("a key for a set")
def looks_up_a_number(x, n):
    for i in range(n):
        x = x * {1: 2}.get(i, 1)  # here
    return x


class Total(nn.Cell):
    def __init__(self):
        super().__init__()
        self.total = Tensor(0.0)


TOTAL = Total()


@refused("use a Parameter")
def accumulates_in_an_attribute(x, n):
    TOTAL.total = TOTAL.total + x.sum()  # here
    return TOTAL.total


@refused("recursion")
def recurses(x, n):
    return x if n == 0 else x * recurses(x, n - 1)  # here


@refused("range of tensors")
def comprehension(x, n):
    return [x for _ in range(n)]  # here


@pytest.mark.parametrize(("function", "words"), REFUSED)
def test_what_cannot_be_captured_names_its_line(function, words):
    lines, first = inspect.getsourcelines(function)
    line = first + next(i for i, text in enumerate(lines) if "# here" in text)
    with pytest.raises(nk.CaptureError, match=words) as caught:
        nk.jit(function)(*INPUTS[0])
    assert str(caught.value).startswith(f"{__file__}:{line}: ")


class Slotted:
    __slots__ = ("flag",)


@pytest.mark.parametrize(
    "make", [types.SimpleNamespace, Slotted, lambda: type("Flags", (), {}), collections.deque]
)
def test_a_branch_changes_no_kind_of_object(make):
    found = make()

    def function(x, n):
        if n > 0:
            found.append(1) if make is collections.deque else setattr(found, "flag", 1)
        return x

    with pytest.raises(nk.CaptureError, match="'found' is changed inside"):
        nk.jit(function)(*INPUTS[0])


def test_a_cell_that_changes_itself_is_recorded_again():
    recordings = []

    class Warming(nn.Cell):
        calls = 0

        def construct(self, x):
            recordings.append(1)
            self.calls, self.latest = min(self.calls + 1, 3), [x + 1]
            return x * self.calls

    compiled = nk.jit(Warming())
    assert [compiled(Tensor(1)).item() for _ in range(8)] == [1, 2, 3, 3, 3, 3, 3, 3]
    assert len(recordings) == 4


def test_code_without_source_is_never_frozen():
    plain, branching = eval("lambda x: x + 1, lambda x: x if x[0] > 0 else -x")
    assert_same(nk.jit(plain)(INPUTS[0][0]), [2, 3, 4])
    with pytest.raises(nk.CaptureError, match=r"<string>:1: .*source"):
        nk.jit(branching)(INPUTS[0][0])


def test_an_edited_source_is_refused(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x):\n    return x + 1\n")
    function = runpy.run_path(path)["f"]
    path.write_text("def f(x):\n    return x - 1\n")
    with pytest.raises(nk.CaptureError, match=r"edited.py:1: 'f' has been edited"):
        nk.jit(function)(INPUTS[0][0])


def random_block(pick, depth, in_loop):
    """Statements on the integers a, b and c. Every loop ends, and every value stays small."""

    def number():
        return f"({pick('abc')} {pick('+-*')} {pick('abc123')}) % 7"

    def test():
        simple = f"{pick('abc')} {pick(['<', '>=', '==', '!='])} {pick('abc135')}"
        return pick([simple, simple, f"{simple} {pick(['and', 'or', 'and not'])} {number()}"])

    def block(is_loop=in_loop):
        return ["    " + line for line in random_block(pick, depth - 1, is_loop)]

    lines = []
    for _ in range(pick([1, 2, 3])):
        kind = pick(["set", "if", "if", "while", "for"] if depth else ["set"])
        if kind == "set":
            lines.append(f"{pick('abc')} = {pick([number(), number(), pick('012')])}")
            continue
        count = f"i{depth}"
        if kind == "if":
            lines += [f"if {test()}:", *block()]
        elif kind == "for":
            lines += [f"for {count} in range({pick(['a', 'b', '2', '7'])}):", *block(True)]
        else:
            lines += [f"{count} = 0", f"while {count} < 2 and ({test()}):", f"    {count} += 1"]
            lines += block(True)
        if pick([False, False, True]):
            lines += ["else:", *block()]
    jumps = ["return a, b + c", *["break", "continue"] * in_loop]
    return lines + pick([[], [], [f"if {test()}: {pick(jumps)}"], [pick(jumps)]])


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILN_RANDOM_PROGRAMS", "12"))))
def test_random_programs(seed, tmp_path):
    lines = ["def f(a, b):", "c = 3", *random_block(random.Random(seed).choice, 2, False)]
    (tmp_path / "f.py").write_text("\n    ".join([*lines, "return a + c, b"]))
    function = runpy.run_path(tmp_path / "f.py")["f"]
    compiled = nk.jit(function)
    for a, b in [(0, 0), (1, 5), (2, 2), (3, 1), (4, 6), (5, 3), (6, 0)]:
        assert_same(compiled(Tensor(a), Tensor(b)), function(a, b))


def test_a_number_to_a_negative_power_is_a_fraction():
    def function(x):
        return x * 2 ** -int(x[0]) + int(x[0]) ** -1

    assert nk.jit(function)(Tensor([2.0, 4.0])).asnumpy().tolist() == [1, 1.5]


def test_a_function_sees_a_change_to_a_container_of_a_net_that_it_calls():
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.layers = nn.CellList([nn.ReLU()])

        def construct(self, x):
            for layer in self.layers:
                x = layer(x)
            return x

    net, x = Net(), Tensor([2.0])

    @nk.jit
    def function(x):
        return net(x)

    assert function(x).asnumpy() == 2
    net.layers.append(nn.Tanh())
    np.testing.assert_allclose(function(x).asnumpy(), np.tanh([2]), rtol=1e-5)
