"""What is behind a Tensor: elements that never change, or a value of a graph being recorded."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from netkiln import _arrays
from netkiln._arrays import Array, DType
from netkiln._c import Handle
from netkiln._errors import Error

# A size is None where it is dynamic.
Dims = tuple[Any, ...]

_filling = threading.RLock()


class Storage:
    """Elements, made on first need. Nothing writes to them, so tensors, copies of a network and
    the library's packed weights can all share them."""

    def __init__(
        self, shape: Dims, dtype: DType, fill: Callable[[], Array] | None, is_random: bool = False
    ) -> None:
        _arrays.dtype_code(dtype)
        self.shape, self.dtype = shape, dtype
        self.is_random = is_random  # an initial value, where a checkpoint's was probably meant
        self.is_weight = False  # worth packing
        self._fill = fill
        self._array: Array | None = None
        self._handle: Handle | None = None
        self._casts: dict[DType, Storage] = {}

    @staticmethod
    def of(array: Array, is_random: bool = False, handle: Handle | None = None) -> "Storage":
        """Takes over `array`."""
        storage = Storage(array.shape, array.dtype, None, is_random)
        array.flags.writeable = False
        storage._array, storage._handle = array, handle
        return storage

    @property
    def is_made(self) -> bool:
        return self._array is not None

    def array(self) -> Array:
        if self._array is None:
            with _filling:
                if self._array is None:
                    if not self._fill:
                        raise Error("the tensor is only a shape and a type, and has no elements")
                    array = self._fill()
                    array.flags.writeable = False
                    self._array, self._fill = array, None
        return self._array

    def handle(self) -> Handle:
        if self._handle is None:
            with _filling:
                self._handle = self._handle or _arrays.wrap(self.array())
        return self._handle

    def cast(self, dtype: DType) -> "Storage":
        if dtype == self.dtype:
            return self
        if dtype not in self._casts:
            handle = _arrays.cast(self.handle(), _arrays.dtype_code(dtype))
            self._casts[dtype] = Storage.of(_arrays.view(handle), self.is_random, handle)
        self._casts[dtype].is_weight = self.is_weight
        return self._casts[dtype]

    def __deepcopy__(self, memo: Any) -> "Storage":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"is_weight": self.is_weight}
        return Storage.of, (np.array(self.array()), self.is_random), state


class Scope:
    """A graph, a branch or a loop's body. Its values are gone once it is closed."""

    is_open = True


class Node:
    """A kiln_value of a recording net."""

    __slots__ = ("dtype", "is_weak", "scope", "shape", "trace", "value")

    def __init__(self, value: int, shape: Dims, dtype: DType, trace: object, scope: Scope) -> None:
        self.value, self.shape, self.dtype = value, shape, dtype
        self.trace, self.scope = trace, scope
        # It stands for a Python number, and so takes the element type of the tensor it meets.
        self.is_weak = False

    def __deepcopy__(self, memo: Any) -> "Node":
        return self
