"""Parameter: a tensor with a name, which checkpoints fill and `ops.assign` changes."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from netkiln import _unloaded
from netkiln._context import thread
from netkiln._errors import Error
from netkiln._tensor import Tensor, as_tensor
from netkiln.initializer import initializer

UNNAMED = "Parameter"


class Parameter(Tensor):
    def __init__(
        self,
        default_input: Any,
        name: str | None = None,
        requires_grad: bool = True,
        layerwise_parallel: bool = False,
        parallel_optimizer: bool = True,
    ) -> None:
        super().__init__(default_input, np.int32 if type(default_input) is int else None)
        self.name = UNNAMED if name is None else name
        self.requires_grad = requires_grad
        self._hold(self)

    def _hold(self, value: Tensor) -> None:
        storage = value._storage("a parameter's initial value")
        _unloaded.notice(storage)
        storage.is_weight = True
        self._data = storage

    @property
    def data(self) -> Self:
        return self

    def value(self) -> Tensor:
        """What it holds now, which later assignments do not change."""
        return Tensor(self)

    def set_data(self, data: Any, slice_shape: bool = False) -> Self:
        """Takes data of the same shape, unless `slice_shape`, or a number for every element. It
        keeps its own type."""
        if isinstance(data, int | float | np.number):
            data = initializer(data, self.shape, self.dtype)
        value = as_tensor(data)
        if value._dims != self._dims and (thread.trace or not slice_shape):
            raise Error(
                f"'{self.name}' has the shape {list(self._dims)}, not {list(value._dims)}", "type"
            )
        if value.dtype != self.dtype:
            value = value.astype(self.dtype)
        if thread.trace:
            self._replace(value)
        else:
            self._hold(value)
        return self

    def clone(self, init: Any = "same") -> "Parameter":
        is_same = isinstance(init, str) and init == "same"
        value = self if is_same else initializer(init, self.shape, self.dtype)
        return Parameter(value, self.name, self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter(name={self.name}, shape={list(self._dims)}, dtype={self.dtype})"


class ParameterTuple(tuple[Parameter, ...]):
    """As a cell's attribute, it makes each of its items a parameter of that cell."""

    def __new__(cls, iterable: Iterable[Parameter]) -> Self:
        items = tuple(iterable)
        if not all(isinstance(item, Parameter) for item in items):
            raise TypeError("a ParameterTuple holds only Parameters")
        return super().__new__(cls, items)
