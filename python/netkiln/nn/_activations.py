"""Activation layers."""

from collections.abc import Callable
from typing import Any

from netkiln import ops
from netkiln._errors import Error
from netkiln._parameter import Parameter
from netkiln._tensor import Tensor
from netkiln.initializer import initializer
from netkiln.nn._cell import Cell


class ReLU(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.relu(x)


class ReLU6(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.relu6(x)


class Sigmoid(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.sigmoid(x)


class Tanh(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.tanh(x)


class SiLU(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.silu(x)


class HSwish(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.hardswish(x)


class HSigmoid(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.hardsigmoid(x)


class Mish(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.mish(x)


class SeLU(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.selu(x)


class Hardtanh(Cell):
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0) -> None:
        super().__init__()
        self.min_val, self.max_val = min_val, max_val

    def construct(self, x: Tensor) -> Tensor:
        return ops.hardtanh(x, self.min_val, self.max_val)


class LeakyReLU(Cell):
    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = alpha

    def construct(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.alpha)


class ELU(Cell):
    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha

    def construct(self, x: Tensor) -> Tensor:
        return ops.elu(x, self.alpha)


class Softmax(Cell):
    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, x: Tensor) -> Tensor:
        return ops.softmax(x, self.axis)


class LogSoftmax(Cell):
    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, x: Tensor) -> Tensor:
        return ops.log_softmax(x, self.axis)


class GELU(Cell):
    def __init__(self, approximate: bool = True) -> None:
        super().__init__()
        self.approximate = approximate

    def construct(self, x: Tensor) -> Tensor:
        return ops.gelu(x, "tanh" if self.approximate else "none")


class PReLU(Cell):
    def __init__(self, channel: int = 1, w: Any = 0.25) -> None:
        super().__init__()
        self.w = Parameter(initializer(Tensor(w) if isinstance(w, list) else w, channel), name="a")

    def construct(self, x: Tensor) -> Tensor:
        return ops.prelu(x, self.w)


_BY_NAME: dict[str, Callable[[], Cell]] = {
    kind.__name__.lower(): kind
    for kind in (
        *(ReLU, ReLU6, Sigmoid, Tanh, SiLU, HSwish, HSigmoid),
        *(LeakyReLU, ELU, Softmax, LogSoftmax, GELU, PReLU, Mish, SeLU, Hardtanh),
    )
}


def get_activation(name: str | None) -> Cell | None:
    if name is not None and name not in _BY_NAME:
        raise Error(f"there is no activation {name!r}; choose from {', '.join(_BY_NAME)}")
    return None if name is None else _BY_NAME[name]()
