"""Tensor. The methods that compute are fronts for netkiln.ops."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

import netkiln
from netkiln import _arrays
from netkiln._arrays import Array, DType
from netkiln._context import thread
from netkiln._errors import Error, cannot_capture
from netkiln._shorthands import Shorthands
from netkiln._storage import Dims, Node, Storage

Axes: TypeAlias = int | Sequence[int] | None

# Tensors are numbered as they are made, which tells those of a branch from those before it.
serials = itertools.count()


def _storage_of(data: Any, dtype: DTypeLike | None) -> Storage:
    array = _arrays.as_array(data)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise Error(f"a Tensor cannot hold this {type(data).__name__} of {array.dtype}", "type")
    is_python_float = array.dtype == np.float64 and not hasattr(data, "dtype")
    if dtype is None and (is_python_float or array.dtype.name == "bfloat16"):
        dtype = np.float32
    wanted = array.dtype.newbyteorder("=") if dtype is None else dtype
    return Storage.of(np.array(array, wanted, order="C"))


def _spread(items: tuple[Any, ...]) -> Any:
    """f(2, 3) and f((2, 3)) are the same."""
    return items[0] if len(items) == 1 and isinstance(items[0], tuple | list) else items


class Tensor(Shorthands):
    """An array for cells and operators. It copies the data that it is given.

    With `shape` and `init` it makes its elements on first need. With `shape` alone it describes an
    input for `export`, where None or a word is a dynamic dimension.
    """

    __array_priority__ = 100  # array + tensor is a tensor
    _data: Storage | Node
    _origin: "tuple[netkiln.ops._indexing.Subscript, ...]" = ()  # those that gave it, in order

    def __init__(
        self,
        input_data: Any = None,
        dtype: DTypeLike | None = None,
        shape: Sequence[int | str | None] | None = None,
        init: Any = None,
    ) -> None:
        self._serial = next(serials)
        if input_data is None:
            if shape is None:
                raise Error("a Tensor needs data or a shape")
            dtype = np.dtype(np.float32 if dtype is None else dtype)
            if init is None:
                self._data = Storage(tuple(shape), dtype, None)
            else:
                self._data = netkiln.initializer.initializer(init, shape, dtype)._data
        elif isinstance(input_data, Tensor):
            if dtype is not None and dtype != input_data.dtype:
                input_data = input_data.astype(dtype)
            self._data = input_data._now()
            if isinstance(self._data, Node) and self._data.is_weak:
                self._data = netkiln._apply.with_weakness(input_data, False)._data
        else:
            self._data = _storage_of(input_data, dtype)

    @staticmethod
    def _of(data: Storage | Node) -> "Tensor":
        tensor = Tensor.__new__(Tensor)
        tensor._data, tensor._serial = data, next(serials)
        return tensor

    @staticmethod
    def from_numpy(array: Array) -> "Tensor":
        return Tensor(array)

    def init_data(self) -> Self:
        """Does nothing: elements are made on first need."""
        return self

    def _now(self) -> Storage | Node:
        """A graph's assignments take effect when it runs, so until then its trace holds them."""
        return thread.trace.read(self) if thread.trace else self._data

    def _replace(self, value: "Tensor") -> None:
        if thread.trace:
            thread.trace.assign(self, value)
        else:
            self._data = value._data

    def _storage(self, use: str = "its elements") -> Storage:
        data = self._now()
        if isinstance(data, Storage):
            return data
        raise cannot_capture(
            f"Python needs {use}, but this tensor has no elements until its graph runs; "
            "compute with tensors instead, or do this outside the network"
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_data": self._now(), "_origin": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _serial=next(serials))

    # The type.

    @property
    def _dims(self) -> Dims:
        return self._data.shape

    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers, but in a graph a dynamic dimension is a tensor."""
        dims = self._data.shape
        if isinstance(self._data, Node) and None in dims:
            return netkiln._apply.dynamic_shape(self)
        return dims

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    # Leaving for Python.

    def asnumpy(self) -> Array:
        """A copy. np.asarray and np.from_dlpack give a read-only view."""
        return self._storage("a NumPy array").array().copy()

    numpy = asnumpy

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self._storage("a NumPy array").array().view()
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        array = self.__array__()
        can_be_read_only = (options.get("max_version") or (0,))[0] >= 1
        return (array if can_be_read_only else array.copy()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)

    def tolist(self) -> Any:
        return self._storage("a list").array().tolist()

    def item(self) -> Any:
        return self._storage("a number").array().item()

    def __bool__(self) -> bool:
        use = "a truth value (graph mode rewrites `if` and `while` only where it finds the source)"
        return bool(self._storage(use).array())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"a tensor of {self.dtype} cannot be an index")
        return int(self._storage("an index").array().item())

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a scalar tensor has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        text = f"shape={list(self._dims)}, dtype={self.dtype}"
        if isinstance(self._data, Storage) and self._data.is_made:
            text += ", value=" + "\n" * (self.ndim > 1) + str(self._data.array())
        return f"Tensor({text})"

    def _refuse_if_number(self, use: str) -> None:
        """A number of the graph would give another answer than the Python number it stands for."""
        if netkiln._apply.is_weak(self):
            raise cannot_capture(f"Python needs {use}, but only the graph will know this number")

    def __str__(self) -> str:
        self._refuse_if_number("text")
        return repr(self)

    def __hash__(self) -> int:
        self._refuse_if_number("a key for a set or dictionary")
        return id(self)

    # Computing.

    def __getitem__(self, key: Any) -> "Tensor":
        return netkiln.ops._indexing.subscript(self, key, sys._getframe(1))

    def __setitem__(self, key: Any, value: Any) -> None:
        netkiln.ops._indexing.assign(self, key, value, sys._getframe(1))

    def __add__(self, other: Any) -> "Tensor":
        return netkiln.ops.add(self, other)

    def __radd__(self, other: Any) -> "Tensor":
        return netkiln.ops.add(other, self)

    def __sub__(self, other: Any) -> "Tensor":
        return netkiln.ops.sub(self, other)

    def __rsub__(self, other: Any) -> "Tensor":
        return netkiln.ops.sub(other, self)

    def __mul__(self, other: Any) -> "Tensor":
        return netkiln.ops.mul(self, other)

    def __rmul__(self, other: Any) -> "Tensor":
        return netkiln.ops.mul(other, self)

    def __truediv__(self, other: Any) -> "Tensor":
        return netkiln.ops.div(self, other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return netkiln.ops.div(other, self)

    def __floordiv__(self, other: Any) -> "Tensor":
        return netkiln.ops.floor_div(self, other)

    def __rfloordiv__(self, other: Any) -> "Tensor":
        return netkiln.ops.floor_div(other, self)

    def __mod__(self, other: Any) -> "Tensor":
        return netkiln.ops.floor_mod(self, other)

    def __rmod__(self, other: Any) -> "Tensor":
        return netkiln.ops.floor_mod(other, self)

    def __pow__(self, other: Any) -> "Tensor":
        return netkiln.ops.pow(self, other)

    def __rpow__(self, other: Any) -> "Tensor":
        return netkiln.ops.pow(other, self)

    def __matmul__(self, other: Any) -> "Tensor":
        return netkiln.ops.matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return netkiln.ops.matmul(other, self)

    def __and__(self, other: Any) -> "Tensor":
        return netkiln.ops.bitwise_and(self, other)

    def __rand__(self, other: Any) -> "Tensor":
        return netkiln.ops.bitwise_and(other, self)

    def __or__(self, other: Any) -> "Tensor":
        return netkiln.ops.bitwise_or(self, other)

    def __ror__(self, other: Any) -> "Tensor":
        return netkiln.ops.bitwise_or(other, self)

    def __xor__(self, other: Any) -> "Tensor":
        return netkiln.ops.bitwise_xor(self, other)

    def __rxor__(self, other: Any) -> "Tensor":
        return netkiln.ops.bitwise_xor(other, self)

    def __lt__(self, other: Any) -> "Tensor":
        return netkiln.ops.less(self, other)

    def __le__(self, other: Any) -> "Tensor":
        return netkiln.ops.less_equal(self, other)

    def __gt__(self, other: Any) -> "Tensor":
        return netkiln.ops.greater(self, other)

    def __ge__(self, other: Any) -> "Tensor":
        return netkiln.ops.greater_equal(self, other)

    def __eq__(self, other: Any) -> Any:
        return netkiln.ops.equal(self, other) if _is_numeric(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return netkiln.ops.not_equal(self, other) if _is_numeric(other) else NotImplemented

    def __neg__(self) -> "Tensor":
        return netkiln.ops.neg(self)

    def __abs__(self) -> "Tensor":
        return netkiln.ops.abs(self)

    def __invert__(self) -> "Tensor":
        return netkiln.ops.logical_not(self)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return netkiln.ops.cast(self, dtype)

    def copy(self) -> "Tensor":
        return Tensor(self)

    def reshape(self, *shape: Any) -> "Tensor":
        return netkiln.ops.reshape(self, _spread(shape))

    view = reshape

    def transpose(self, *axes: Any) -> "Tensor":
        """Takes the new order of the axes or, above rank 2, two axes to swap."""
        return self.swapaxes(*axes) if len(axes) == 2 < self.ndim else self.permute(*axes)

    def permute(self, *axes: Any) -> "Tensor":
        return netkiln.ops.transpose(self, _spread(axes) or range(self.ndim)[::-1])

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    def swapaxes(self, axis0: int, axis1: int) -> "Tensor":
        return netkiln.ops.swapaxes(self, axis0, axis1)

    def flatten(self, *, start_dim: int = 0, end_dim: int = -1) -> "Tensor":
        return netkiln.ops.flatten(self, start_dim=start_dim, end_dim=end_dim)

    def squeeze(self, axis: Axes = None) -> "Tensor":
        return netkiln.ops.squeeze(self, axis)

    def expand_dims(self, axis: int) -> "Tensor":
        return netkiln.ops.expand_dims(self, axis)

    def unsqueeze(self, dim: int) -> "Tensor":
        return netkiln.ops.expand_dims(self, dim)

    def repeat(self, *repeats: Any, axis: int | None = None) -> "Tensor":
        """With a count for every axis it tiles, as in MindSpore 2.10. Any other call is from an
        older version, where this was numpy.repeat."""
        counts = _spread(repeats)
        is_flat = not any(isinstance(each, tuple | list | np.ndarray) for each in counts)
        if axis is None and is_flat and len(counts) >= self.ndim:
            return netkiln.ops.tile(self, counts)
        given = repeats if axis is None else (*repeats, axis)
        return netkiln.ops.repeat_interleave(self, *given)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> "Tensor":
        if dtype is None and self.dtype.kind != "f" and self.dtype.itemsize < 4:
            dtype = np.int32
        return netkiln.ops.cumsum(self.reshape(-1) if axis is None else self, axis or 0, dtype)

    def broadcast_to(self, shape: Sequence[Any]) -> "Tensor":
        return netkiln.ops.broadcast_to(self, shape)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> "Tensor":
        return netkiln.ops.sum(self, axis, keepdims)

    def mean(self, axis: Axes = None, keep_dims: bool = False) -> "Tensor":
        return netkiln.ops.mean(self, axis, keep_dims)

    def prod(self, axis: Axes = None, keep_dims: bool = False) -> "Tensor":
        return netkiln.ops.prod(self, axis, keep_dims)

    def all(self, axis: Axes = None, keep_dims: bool = False) -> "Tensor":
        return netkiln.ops.all(self, axis, keep_dims)

    def any(self, axis: Axes = None, keep_dims: bool = False) -> "Tensor":
        return netkiln.ops.any(self, axis, keep_dims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        return netkiln.ops.amax(self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> "Tensor":
        return netkiln.ops.amin(self, axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> "Tensor":
        return netkiln.ops.argmax(self, axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> "Tensor":
        return netkiln.ops.argmin(self, axis, keepdims)

    def abs(self) -> "Tensor":
        return netkiln.ops.abs(self)

    def exp(self) -> "Tensor":
        return netkiln.ops.exp(self)

    def log(self) -> "Tensor":
        return netkiln.ops.log(self)

    def sqrt(self) -> "Tensor":
        return netkiln.ops.sqrt(self)

    def sigmoid(self) -> "Tensor":
        return netkiln.ops.sigmoid(self)

    def tanh(self) -> "Tensor":
        return netkiln.ops.tanh(self)

    def clip(self, min: Any = None, max: Any = None) -> "Tensor":
        return netkiln.ops.clamp(self, min, max)


def _is_numeric(value: object) -> bool:
    return isinstance(value, Tensor | int | float | np.ndarray | np.generic | list | tuple)


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(value)
