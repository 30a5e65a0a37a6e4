"""Cells, tensors and checkpoints, against NumPy. tests/interop checks them against MindSpore."""

import copy
import operator
import pickle
import tracemalloc
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

import netkiln as nk
from netkiln import Parameter, Tensor, nn, ops
from netkiln.initializer import Initializer, initializer

pytestmark = pytest.mark.library

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 3, 5, 4)).astype(np.float32)


@pytest.fixture(params=[nk.PYNATIVE_MODE, nk.GRAPH_MODE], ids=["eager", "graph"])
def mode(request):
    nk.set_context(mode=request.param)
    yield request.param
    nk.set_context(mode=nk.PYNATIVE_MODE)


class Function(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


class Small(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell([nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.ReLU()])
        self.fc = nn.Dense(4, 2)

    def construct(self, x):
        x = ops.ReduceMean(keep_dims=True)(self.body(x), (2, 3))
        return self.fc(x.reshape(x.shape[0], -1))


SMALL = {
    name: RNG.uniform(0.2, 1, shape).astype(np.float32)
    for name, shape in {
        "body.0.weight": (4, 3, 2, 2),
        **{f"body.1.{leaf}": (4,) for leaf in ("moving_mean", "moving_variance", "gamma", "beta")},
        "fc.weight": (2, 4),
        "fc.bias": (2,),
    }.items()
}


def small_in_numpy(x, weights=SMALL):
    conv, mean, variance, gamma, beta, dense, bias = weights.values()
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)])  # "same" pads the end first
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 2), (2, 3))
    y = (np.einsum("nchwij,ocij->nhwo", windows, conv) - mean) / np.sqrt(variance + 1e-5)
    return np.maximum(y * gamma + beta, 0).mean((1, 2)) @ dense.T + bias


def loaded():
    net = Small()
    assert nk.load_param_into_net(net, SMALL) == ([], [])
    return net


def test_a_network_follows_its_weights(mode):
    net = loaded().set_train(False)
    assert list(net.parameters_dict()) == list(SMALL)
    np.testing.assert_allclose(net(Tensor(X)), small_in_numpy(X), rtol=1e-5)
    net.fc.bias.set_data(Tensor(SMALL["fc.bias"] + 1))
    np.testing.assert_allclose(net(Tensor(X)), small_in_numpy(X) + 1, rtol=1e-5)
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        twin.fc.bias.set_data(SMALL["fc.bias"])
        np.testing.assert_allclose(twin(X[:1]), small_in_numpy(X[:1]), rtol=1e-5)
    net.fc.activation = ops.Neg()
    np.testing.assert_allclose(net(Tensor(X)), -small_in_numpy(X) - 1, rtol=1e-5)
    with pytest.raises(nk.Error, match="does not train"):
        net.set_train()


def test_exact_graphs_are_bit_identical_to_eager():
    net = loaded()
    nk.set_context(exact=True)
    try:
        np.testing.assert_array_equal(nk.jit(net.construct)(Tensor(X)), net(Tensor(X)))
    finally:
        nk.set_context(exact=False)


def test_fp16_flags(mode):
    net = loaded().add_flags_recursive(fp16=True)
    y = net(Tensor(X))
    assert (y.dtype, net.fc.weight.dtype) == (nk.float16, nk.float32)
    np.testing.assert_allclose(y, small_in_numpy(X), rtol=5e-3)
    net.fc.to_float(nk.float32)
    assert net(Tensor(X)).dtype == nk.float32


def test_export_with_a_dynamic_batch(tmp_path):
    net, path = loaded(), tmp_path / "small.onnx"
    report = nk.export(net, path, inputs=Tensor(shape=[None, 3, 5, 4], dtype=nk.float32))
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["N", 3, 5, 4]}]
    assert "fc.weight" in [tensor.name for tensor in onnx.load(path).graph.initializer]
    for x in (X, X[:1]):
        (y,) = onnxruntime.InferenceSession(path).run(["output"], {"x": x})
        np.testing.assert_allclose(y, small_in_numpy(x), rtol=1e-5)
    assert nk.compare(net, path, inputs=X)["agree"]


def test_export_refuses_random_parameters(tmp_path):
    class Drawn(nn.Cell):
        def __init__(self):
            super().__init__()
            self.table = Parameter(Tensor(np.arange(4, dtype=np.float32)))
            self.fc = nn.Dense(4, 4, bias_init="zeros")
            self.fc.weight.set_data(Tensor(np.random.normal(size=(4, 4)), nk.float32))
            self.scaled = Parameter(initializer("normal", 4) * 2)
            self.copied = Parameter(initializer("normal", 4).asnumpy())

        def construct(self, x):
            return self.fc(x) + self.table + self.scaled + self.copied

    path, net = tmp_path / "net.onnx", Small()
    with pytest.warns(UserWarning, match="fc.weight, fc.bias"):
        nk.load_param_into_net(net, {k: v for k, v in SMALL.items() if "fc" not in k})
    with pytest.raises(nk.Error, match=r"values: fc.weight, fc.bias\. .*allow_unloaded"):
        nk.export(net, path, inputs=X)
    with pytest.raises(nk.Error, match=r"values: fc.weight, scaled, copied\. "):
        nk.export(Drawn(), path, inputs=X[0, 0])
    assert not path.exists()
    assert nk.export(net, path, inputs=X, allow_unloaded=True)["verified"]


def test_initial_values_are_made_on_first_need():
    class Sevens(Initializer):
        def _initialize(self, arr):
            arr[:] = 7

    tracemalloc.start()
    huge = nn.Dense(100_000, 100_000)
    assert tracemalloc.get_traced_memory()[1] < 10**7
    tracemalloc.stop()
    assert huge.weight.shape == (100_000, 100_000)
    assert initializer(Sevens(), 2, nk.int8).tolist() == [7, 7]
    nk.initializer.set_seed(1)
    deviations = {
        "normal": 0.01,
        "he_normal": 0.1,
        "HeUniform": 0.1,
        "XavierUniform": 0.02**0.5 / 2,
    }
    for name, deviation in deviations.items():
        assert initializer(name, (200, 200)).asnumpy().std() == pytest.approx(deviation, rel=0.02)


def test_eager_mode_lets_go_of_dead_weights():
    x, seen = np.ones((1, 1024), np.float32), []
    for _ in range(24):
        layer = nn.Dense(1024, 1024, "ones", "zeros")
        assert layer(x)[0, 0] == 1024
        seen.append(weakref.ref(layer.weight._storage().array()))
    assert sum(weight() is not None for weight in seen) <= 2


def test_checkpoints(tmp_path):
    path = tmp_path / "wrapped.safetensors"
    wrapped = {f"network.{name}": value for name, value in SMALL.items()}
    safetensors.numpy.save_file(wrapped | {"moments.fc.bias": np.zeros(9)}, path)
    net = Small()
    assert set(nk.load_checkpoint(path, net, filter_prefix="moments")) == set(wrapped)
    nk.save_checkpoint(net, tmp_path / "again", append_dict={"epoch": 3})
    again = nk.load_checkpoint(tmp_path / "again.ckpt")
    assert again.pop("epoch").item() == 3
    np.testing.assert_equal({name: p.asnumpy() for name, p in again.items()}, SMALL)
    with pytest.raises(nk.Error, match=r"'fc.bias' has the shape \[3\]"):
        nk.load_param_into_net(net, {k: v + 1 for k, v in SMALL.items()} | {"fc.bias": np.zeros(3)})
    np.testing.assert_array_equal(net.fc.weight, SMALL["fc.weight"])
    with pytest.raises(nk.Error, match="float16"):
        nk.load_param_into_net(net, SMALL | {"fc.bias": np.zeros(2, np.float16)}, strict_load=True)
    with pytest.raises(nk.Error, match="absent"):
        nk.load_checkpoint(tmp_path / "absent.ckpt")


def test_assignments_last(mode):
    class Counter(nn.Cell):
        def __init__(self):
            super().__init__()
            self.total = Parameter(initializer(1, [2]))

        def construct(self, x):
            before = self.total * 1
            self.total += x
            return before, self.total + 0

    net, x = Counter(), Tensor([1.0, 2.0])
    np.testing.assert_array_equal([net(x), net(x)], [[[1, 1], [2, 3]], [[2, 3], [3, 5]]])
    assert net.total.tolist() == [3, 5]
    net.total.set_data(0)
    assert net(x)[1].tolist() == [1, 2]


def test_arithmetic_is_numpys(mode):
    names = "add sub mul truediv floordiv mod lt le gt ge eq ne"
    functions = [getattr(operator, name) for name in names.split()]
    whole = np.array([-7, -2, 3, 8], np.int32)
    for x, y in [(whole, 3), (whole, -2.5), (whole.astype(np.float32), 2), (whole, whole[::-1])]:
        every = Function(lambda a, b: [(f(a, b), f(b, a)) for f in functions])
        for f, pair in zip(functions, every(x, y), strict=True):
            for got, want in zip(pair, (f(x, y), f(y, x)), strict=True):
                assert got.dtype == (np.float32 if want.dtype == np.float64 else want.dtype), f
                np.testing.assert_allclose(got, want, rtol=1e-6, err_msg=str(f))


KEYS = [
    *(1, -1, np.s_[:, 1:], np.s_[..., ::-2], np.s_[None, 1, ..., None, 2], np.s_[:, [2, 0]]),
    *(np.s_[0, :, [3, 1]], np.s_[:, 1, np.array([[0, 4]])], np.s_[:, 9:], np.s_[:, 2:0:-1]),
    np.s_[:, -9::-1],
]


def test_indexing_is_numpys(mode):
    def get_and_put(x, key):
        changed = x * 1
        changed[key] = -x[key]
        return x[key], changed

    every = Function(lambda x: [get_and_put(x, key) for key in KEYS])
    for key, got in zip(KEYS, every(X), strict=True):
        for part, want in zip(got, get_and_put(X, key), strict=True):
            np.testing.assert_array_equal(part.asnumpy(), want, str(key), strict=True)
    np.testing.assert_array_equal(Function(lambda x: x[x > 0])(X), X[X > 0])
    with pytest.raises(IndexError):
        Function(lambda x: x[2])(X)


def test_only_a_chain_of_indices_assigns_to_the_whole(mode):
    """As in MindSpore's graph mode."""

    def assign(x):
        chained, named = x * 1, x * 1
        chained[0][1] = 9
        row = named[0]
        row[1] = 9
        return chained, named, row

    got = Function(assign)(np.int32([[1, 2], [3, 4]]))
    assert [x.tolist() for x in got] == [[[1, 9], [3, 4]], [[1, 2], [3, 4]], [1, 9]]
    assert pickle.loads(pickle.dumps(Tensor([5, 6])[1])).item() == 6


def test_types_and_shapes_are_mindspores(mode):
    small = np.uint8([[200, 100], [250, 5]])
    cases = [
        (lambda x: x.sum(), np.int64(555)),
        (lambda x: x.prod(1), np.int64([20000, 1250])),
        (lambda x: x.cumsum(), np.int32([200, 300, 550, 555])),
        (lambda x: ops.ReduceSum()(x, 1), np.uint8([44, 255])),
        (lambda x: x.var(1), np.float32([2500, 122.5**2])),
        (lambda x: x.argmin(1), np.int32([1, 1])),
        (lambda x: ops.RealDiv()(-x.int(), 7), np.int32([[-28, -14], [-35, 0]])),
        (lambda x: ops.Flatten()(x[0]), small[0, :, None]),
        (lambda x: x[None].transpose(0, 2), small[None].swapaxes(0, 2)),
        (lambda x: x.repeat(2, 1), np.tile(small, (2, 1))),
        (lambda x: x.repeat(2, axis=1), small.repeat(2, 1)),
        (lambda x: ops.Concat().add_prim_attr("axis", 1)((x, x)), np.tile(small, 2)),
    ]
    for function, want in cases:
        np.testing.assert_array_equal(Function(function)(small).asnumpy(), want, strict=True)
    with pytest.raises(nk.Error, match="cannot set data_format"):
        ops.BiasAdd().add_prim_attr("data_format", "NHWC")
    with pytest.raises(nk.Error, match="cannot set stride"):
        ops.Conv2D(1, 1).add_prim_attr("stride", 2)


def test_a_graph_belongs_to_one_cell_as_it_is_now(mode):
    class Chain(nn.Cell):
        def __init__(self):
            super().__init__()
            self.scale, self.steps = 2, nn.CellList()

        def construct(self, x):
            for step in self.steps:
                x = step(x)
            return x * self.scale

    net, x = Chain(), Tensor(-1.0)
    assert net(x).item() == -2
    twin = copy.copy(net)
    twin.scale = 3
    assert (twin(x).item(), net(x).item()) == (-3, -2)
    net.steps.append(nn.ReLU())
    assert net(x).item() == 0


@pytest.mark.parametrize("prefix", ["", "net."])
def test_a_parameter_never_takes_anothers_tensor(prefix):
    net, aux = nn.Cell(), nn.Cell()
    aux.fc = nn.PReLU()
    net.fc, net.aux, net.last = nn.PReLU(), aux, nn.PReLU()
    given = {"aux.fc.w": np.float32([1]), "last.w": np.float32([2]), "fc.w": np.float32([3])}
    given = {prefix + name: value for name, value in given.items()}
    assert nk.load_param_into_net(net, given)[0] == []
    assert [p.item() for p in net.get_parameters()] == [3, 1, 2]
    del given[prefix + "fc.w"]
    with pytest.warns(UserWarning, match="does not have fc.w"):
        assert nk.load_param_into_net(net, given)[0] == ["fc.w"]


def test_functions_are_numpys(mode):
    cases = [
        (lambda x: ops.split(x, 2, 2)[2], X[:, :, 4:]),
        (
            lambda x: ops.pad(x, (1, 2), value=3),
            np.pad(X, [(0, 0)] * 3 + [(1, 2)], constant_values=3),
        ),
        (lambda x: ops.stack([x, x**2], 1), np.stack([X, X**2], 1)),
        (lambda x: ops.tile(x, (2, 1)), np.tile(X, (2, 1))),
        (lambda x: ops.where(x > 0, x, 0.5).sum((0, 1)), np.where(X > 0, X, 0.5).sum((0, 1))),
        (lambda x: (x > 1).any(1), (X > 1).any(1)),
        (lambda x: x.argmax(), X.argmax()),
        (lambda x: x.clip(max=0.5).T, X.clip(max=0.5).T),
        (lambda x: x @ x.swapaxes(-1, -2), X @ X.swapaxes(-1, -2)),
        (lambda x: x.flatten(start_dim=1, end_dim=2), X.reshape(2, 15, 4)),
        (lambda x: ops.adaptive_avg_pool2d(x, (2, 1))[..., 1, 0], X[:, :, 2:].mean((2, 3))),
        (lambda x: ops.zeros_like(x) + ops.arange(4.0), X * 0 + np.arange(4)),
    ]
    for function, want in cases:
        np.testing.assert_allclose(Function(function)(X).asnumpy(), want, atol=1e-5)


def test_edges_of_numpys_operators():
    x, y = np.int8([-128, 127, -7, 6]), np.int8([3, -3, -2, -3])
    assert (Tensor(x) // Tensor(y)).asnumpy().tolist() == (x // y).tolist()
    assert (Tensor([1, 2]) == [1, 3]).asnumpy().tolist() == [True, False]
    assert Tensor([1, 2, 3])[np.int64(-9) :: -1].shape == (0,)
    with pytest.raises(IndexError, match="does not fit"):
        Tensor(np.ones((3, 4)))[np.ones((4, 3), bool)]
    for shape in [(1, 4), (2, 1, 4)]:
        with pytest.raises(nk.Error, match="cannot be broadcast"):
            ops.broadcast_to(Tensor(np.ones((2, 3, 4))), shape)
