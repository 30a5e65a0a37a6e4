"""One definition, built with MindSpore and with netkiln: the same names and the same results."""

import collections
import contextlib
import inspect

import numpy as np
import pytest

import netkiln as nk

ms = pytest.importorskip("mindspore", reason="needs mindspore as the oracle")

# MindSpore 2.10 was built against NumPy 1, and says so by failing its first sum with a number.
with contextlib.suppress(SystemError):
    ms.Tensor(np.ones(1, np.float32)) * ms.Tensor(0.2) * 0.2

X = np.random.default_rng(0).standard_normal((2, 4, 9, 8)).astype(np.float32)


def tangled(fw):
    """Every way in which a parameter gets its name."""
    nn = fw.nn

    def weight(name=None):
        return fw.Parameter(fw.Tensor(np.ones(2, np.float32)), name=name)

    class Holder(nn.Cell):
        def __init__(self, auto_prefix=True, **members):
            super().__init__(auto_prefix=auto_prefix)
            for name, member in members.items():
                setattr(self, name, member)

    def dense():
        return nn.Dense(2, 2)

    shared = dense()
    grown = Holder(
        list=nn.CellList([dense(), nn.ReLU()]), chain=nn.SequentialCell(dense(), dense())
    )
    grown.list.append(dense())
    grown.list.insert(1, nn.PReLU(2))
    grown.chain.append(nn.BatchNorm2d(2, affine=False))
    del grown.chain[0]
    grown.chain[0] = nn.LayerNorm((2,))
    named = nn.SequentialCell(collections.OrderedDict(a=dense(), b=nn.Embedding(2, 2)))
    staged = Holder(stages=nn.CellList())
    for _ in range(3):
        staged.stages.append(Holder(blocks=nn.CellList([dense(), dense()])))
    return [
        grown,
        Holder(own=weight("other"), unnamed=weight(), inner=Holder(w=weight("v"), named=named)),
        Holder(False, body=Holder(features=nn.SequentialCell([dense()])), head=Holder(fc=dense())),
        Holder(outer=Holder(False, inner=Holder(fc=dense()))),
        Holder(first=shared, second=shared, deep=Holder(a=Holder(x=shared), b=dense())),
        Holder(some=fw.ParameterTuple([weight("p"), weight("q")]), plain=[dense()]),
        Holder(table=nn.CellDict({"a": dense()}), unit=nn.Conv2dBnAct(2, 2, 1, has_bn=True)),
        Holder(unit=nn.DenseBnAct(2, 2, has_bn=True, activation="prelu")),
        nn.PReLU(),
        nn.BatchNorm1d(2),
        staged,
    ]


def test_parameters_are_named_alike():
    def described(cell):
        pairs = cell.parameters_and_names()
        return [(path, p.name, tuple(p.shape), p.requires_grad) for path, p in pairs]

    for ours, theirs in zip(tangled(nk), tangled(ms), strict=True):
        assert described(ours) == described(theirs)


@pytest.mark.parametrize("module", ["nn", "ops"])
def test_defaults_are_mindspores(module):
    ours, theirs, compared = getattr(nk, module), getattr(ms, module), 0
    for name in ours.__all__:
        kind = getattr(ours, name)
        if not isinstance(kind, type) or not hasattr(theirs, name) or name.startswith("Cell"):
            continue
        known = inspect.signature(getattr(theirs, name).__init__).parameters
        for place, given in enumerate(inspect.signature(kind.__init__).parameters.values()):
            if given.name in known and given.name not in ("self", "dtype", "args", "kwargs"):
                default = known[given.name].default
                assert str(given.default).lower() == str(default).lower(), (name, given.name)
                assert given.kind == given.KEYWORD_ONLY or list(known)[place] == given.name
                compared += 1
    assert compared > 20


LAYERS = [
    ("Conv2d", (4, 6, 2), {"stride": 2}),
    ("Conv2d", (4, 6, (1, 3)), {"dilation": 2, "group": 2, "has_bias": True}),
    ("Conv2d", (4, 6, 3), {"pad_mode": "pad", "padding": (0, 1, 2, 3)}),
    ("Conv2d", (4, 6, 3), {"pad_mode": "valid", "stride": (1, 2)}),
    ("Conv2dBnAct", (4, 6, 3), {"has_bn": True, "activation": "leakyrelu"}),
    ("Dense", (8, 3), {"activation": "logsoftmax"}),
    ("BatchNorm2d", (4,), {"eps": 0.1}),
    ("LayerNorm", ((8,),), {}),
    ("PReLU", (4,), {}),
    ("MaxPool2d", (3,), {}),
    ("MaxPool2d", (3, 2, "same"), {}),
    ("MaxPool2d", (3, 2, "pad", 1), {"ceil_mode": True}),
    ("AvgPool2d", (3, 2, "same"), {}),
    ("AvgPool2d", (3, 2, "pad", 1), {}),
    ("AdaptiveAvgPool2d", ((4, 3),), {}),
    ("Pad", (((0, 0), (0, 0), (1, 2), (3, 0)), "REFLECT"), {}),
    *((name, (), {}) for name in ("ReLU6", "LeakyReLU", "ELU", "GELU", "SiLU", "HSwish")),
    *((name, (), {}) for name in ("HSigmoid", "Softmax", "Flatten", "Dropout")),
]


@pytest.mark.parametrize(("name", "args", "options"), LAYERS)
def test_layers_agree_through_a_checkpoint(name, args, options, tmp_path):
    theirs = getattr(ms.nn, name)(*args, **options).set_train(False)
    ours = getattr(nk.nn, name)(*args, **options)
    generator = np.random.default_rng(1)
    for parameter in theirs.get_parameters():
        parameter.set_data(ms.Tensor(generator.uniform(0.1, 1, parameter.shape), ms.float32))
    if list(theirs.get_parameters()):
        ms.save_checkpoint(theirs, str(tmp_path / "layer.ckpt"))
        assert nk.load_param_into_net(ours, nk.load_checkpoint(tmp_path / "layer.ckpt")) == ([], [])
    want = theirs(ms.Tensor(X * 3)).asnumpy()
    for run in (ours, nk.jit(ours)):
        got = run(nk.Tensor(X * 3)).asnumpy()
        np.testing.assert_allclose(got, want, atol=1e-5 * abs(want).max(), strict=True)


def test_mindspore_loads_our_checkpoint(tmp_path):
    ours, theirs = tangled(nk)[1], tangled(ms)[1]
    nk.save_checkpoint(ours, tmp_path / "ours")
    assert ms.load_param_into_net(theirs, ms.load_checkpoint(str(tmp_path / "ours.ckpt"))) == (
        [],
        [],
    )
    for a, b in zip(ours.get_parameters(), theirs.get_parameters(), strict=True):
        np.testing.assert_array_equal(a.asnumpy(), b.asnumpy())


@pytest.mark.parametrize(
    "name",
    [
        "uniform",
        "normal",
        "truncatednormal",
        "he_uniform",
        "he_normal",
        "xavier_uniform",
        "xavier_normal",
    ],
)
def test_initialisers_spread_alike(name):
    shape = (64, 128, 3, 3)
    want = ms.common.initializer.initializer(name, shape).init_data().asnumpy()
    got = nk.initializer.initializer(name, shape).asnumpy()
    assert got.std() == pytest.approx(want.std(), rel=0.03)
