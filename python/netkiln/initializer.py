"""Initial values, with MindSpore's names and distributions. None is drawn until it is needed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netkiln import _unloaded
from netkiln._arrays import Array
from netkiln._errors import Error
from netkiln._storage import Storage
from netkiln._tensor import Tensor

__all__ = [
    "Constant",
    "HeNormal",
    "HeUniform",
    "Initializer",
    "Normal",
    "One",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "Zero",
    "initializer",
    "set_seed",
]

# Each tensor gets its seed when it is declared, so its values do not depend on the order of use.
_seeds: "np.random.SeedSequence | None" = None


def set_seed(seed: int) -> None:
    """Seeds the initialisers and, as MindSpore does, numpy.random."""
    global _seeds
    _seeds = np.random.SeedSequence(seed)
    np.random.seed(seed)


def _next_seed() -> "np.random.SeedSequence":
    global _seeds
    _seeds = _seeds or np.random.SeedSequence()
    return _seeds.spawn(1)[0]


class Initializer:
    """A subclass fills `arr` in `_initialize`. Its values count as random."""

    _is_random = True

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def _initialize(self, arr: Array) -> None:
        self._fill(arr, np.random.default_rng(_next_seed()))

    def _draw(self, shape: tuple[int, ...], generator: "np.random.Generator") -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _initialize(self, arr)")

    def _fill(self, arr: Array, generator: "np.random.Generator") -> None:
        arr[...] = self._draw(arr.shape, generator)

    def __call__(self, arr: Array) -> None:
        self._initialize(arr)


class Constant(Initializer):
    _is_random = False

    def __init__(self, value: Any) -> None:
        self.value = value

    def _initialize(self, arr: Array) -> None:
        arr[...] = self.value


class Zero(Constant):
    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    def __init__(self) -> None:
        super().__init__(1)


class Uniform(Initializer):
    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def _draw(self, shape: tuple[int, ...], generator: "np.random.Generator") -> Any:
        return (generator.random(shape, np.float32) * 2 - 1) * self.scale


class Normal(Initializer):
    def __init__(self, sigma: float = 0.01, mean: float = 0.0) -> None:
        self.sigma, self.mean = sigma, mean

    def _draw(self, shape: tuple[int, ...], generator: "np.random.Generator") -> Any:
        return generator.standard_normal(shape, np.float32) * self.sigma + self.mean


class TruncatedNormal(Initializer):
    """`a` and `b` bound the values themselves."""

    def __init__(
        self, sigma: float = 0.01, mean: float = 0.0, a: float = -2.0, b: float = 2.0
    ) -> None:
        low, high = (math.erf((bound - mean) / sigma / math.sqrt(2)) for bound in (a, b))
        if high - low < 1e-3:
            raise Error(f"next to nothing of this distribution lies between {a} and {b}")
        self.sigma, self.mean, self.a, self.b = sigma, mean, a, b

    def _draw(self, shape: tuple[int, ...], generator: "np.random.Generator") -> Any:
        values = np.empty(math.prod(shape), np.float32)
        outside = np.arange(values.size)
        while outside.size:
            values[outside] = drawn = Normal(self.sigma, self.mean)._draw(outside.shape, generator)
            outside = outside[(drawn < self.a) | (drawn > self.b)]
        return values.reshape(shape)


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) < 2:
        raise Error(f"fan-in and fan-out need two dimensions, and the shape is {list(shape)}")
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


class XavierNormal(Initializer):
    def __init__(self, gain: float = 1) -> None:
        self.gain = gain

    def _draw(self, shape: tuple[int, ...], generator: "np.random.Generator") -> Any:
        return Normal(self.gain * math.sqrt(2 / sum(_fans(shape))))._draw(shape, generator)


class XavierUniform(Initializer):
    def __init__(self, gain: float = 1) -> None:
        self.gain = gain

    def _draw(self, shape: tuple[int, ...], generator: "np.random.Generator") -> Any:
        return Uniform(self.gain * math.sqrt(6 / sum(_fans(shape))))._draw(shape, generator)


class _He(Initializer):
    def __init__(
        self, negative_slope: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise Error(f"mode is {mode!r}; choose fan_in or fan_out")
        self.negative_slope, self.mode, self.nonlinearity = negative_slope, mode, nonlinearity

    def _deviation(self, shape: tuple[int, ...]) -> float:
        leaky = math.sqrt(2 / (1 + self.negative_slope**2))
        gain = {"relu": math.sqrt(2), "leaky_relu": leaky, "tanh": 5 / 3}.get(self.nonlinearity, 1)
        return gain / math.sqrt(_fans(shape)[self.mode == "fan_out"])


class HeNormal(_He):
    def _draw(self, shape: tuple[int, ...], generator: "np.random.Generator") -> Any:
        return Normal(self._deviation(shape))._draw(shape, generator)


class HeUniform(_He):
    def _draw(self, shape: tuple[int, ...], generator: "np.random.Generator") -> Any:
        return Uniform(math.sqrt(3) * self._deviation(shape))._draw(shape, generator)


_BY_NAME: dict[str, type[Initializer]] = {"zeros": Zero, "ones": One} | {
    kind.__name__.lower(): kind
    for kind in (
        *(Zero, One, Uniform, Normal, TruncatedNormal),
        *(XavierNormal, XavierUniform, HeNormal, HeUniform),
    )
}


def initializer(init: Any, shape: Any = None, dtype: DTypeLike = np.float32) -> Tensor:
    """`init` is an Initializer, the name of one, a number, or a Tensor of that shape."""
    if shape is None and isinstance(init, Tensor):
        return init
    dims = tuple(map(int, shape)) if isinstance(shape, tuple | list) else (int(shape),)
    if isinstance(init, Tensor):
        if init.shape != dims:
            raise Error(f"the initial value has the shape {init.shape}, not {dims}", "type")
        return init
    if min(dims, default=0) < 0:
        raise Error(f"the shape {dims} has a negative size")
    if isinstance(init, str):
        kind = _BY_NAME.get(init.lower().replace("_", ""))
        if not kind:
            raise Error(f"there is no initialiser {init!r}; choose from {', '.join(_BY_NAME)}")
        init = kind()
    elif isinstance(init, int | float | np.number):
        init = Constant(init)
    elif not isinstance(init, Initializer):
        raise TypeError(f"a {type(init).__name__} is not an initialiser")
    seed = _next_seed() if type(init)._initialize is Initializer._initialize else None

    def fill() -> Array:
        array = np.zeros(dims, dtype)
        if seed:
            init._fill(array, np.random.default_rng(seed))
            _unloaded.drew()
        else:
            init._initialize(array)
        return array

    return Tensor._of(Storage(dims, np.dtype(dtype), fill, init._is_random))
