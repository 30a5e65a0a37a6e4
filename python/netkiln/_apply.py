"""Applying one of the library's operators: at once, or to the graph being recorded."""

import ctypes
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netkiln import _arrays, _c
from netkiln._arrays import DType
from netkiln._c import Handle, lib
from netkiln._context import settings, thread
from netkiln._parameter import Parameter
from netkiln._storage import Node, Storage
from netkiln._tensor import Tensor, as_tensor

_Make = Callable[[Handle, list[int]], int | None]


class _Eager(threading.local):
    """A thread's net. It keeps each weight that it has packed for as long as the weight lives."""

    _net: Handle
    _made_for: tuple[str, int] | None = None

    def net(self) -> Handle:
        wanted = (settings["device"], settings["threads"])
        if self._made_for != wanted:
            options = _c.NetOptions(eager=ctypes.pointer(_c.plan_options(*wanted, "eager")))
            self._net = _c.create(lib.net_create, lib.net_free, ctypes.byref(options))
            self._made_for = wanted
        return self._net


_eager = _Eager()


def items_of(value: int) -> list[int]:
    count = lib.value_count(value)
    return [value] if count < 0 else [lib.item(value, index) for index in range(count)]


def _compute(make: _Make, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    # An initialiser may itself compute, so all are run before the net is in use.
    storages = [None if x is None else x._storage() for x in inputs]
    handles = [storage and storage.handle() for storage in storages]
    net = _eager.net()
    try:
        values = []
        for place, (storage, handle) in enumerate(zip(storages, handles, strict=True)):
            if not storage:
                values.append(lib.tuple(net, None, 0))
            else:
                # A constant is packed once. A call of nothing else would get the plain kernels.
                is_constant = place > 0 and (storage.is_weight or storage.dtype == np.int64)
                values.append((lib.constant if is_constant else lib.feed)(net, handle))
        result = make(net, values)
        _c.check(lib.net_status(net))
        items = items_of(result or 0)
        read = [_c.create(lib.net_read, lib.tensor_release, net, item, True) for item in items]
        is_random = any(storage and storage.is_random for storage in storages)
        return [Tensor._of(Storage.of(_arrays.view(each), is_random, each)) for each in read]
    finally:
        lib.net_clear(net)


def _run(make: _Make, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    trace = thread.trace
    if not trace:
        return _compute(make, inputs)
    values = [lib.tuple(trace.net, None, 0) if x is None else trace.value(x) for x in inputs]
    return [trace.tensor(item) for item in items_of(trace.checked(make(trace.net, values)))]


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray | Tensor) else list(value)


def apply_many(op: str, /, *inputs: Any, **attributes: Any) -> tuple[Tensor, ...]:
    """An operator under ONNX's name, with its inputs and attributes. None leaves either out."""
    tensors = [None if x is None else in_precision(as_tensor(x)) for x in inputs]
    while tensors and tensors[-1] is None:
        tensors.pop()
    given = {name: value for name, value in attributes.items() if value is not None}
    given = {name: int(v) if isinstance(v, bool) else v for name, v in given.items()}
    text = json.dumps(given, default=_plain).encode() if given else None

    def make(net: Handle, values: list[int]) -> Any:
        return lib.op(net, op.encode(), _c.pointers(values), len(values), text)

    return tuple(_run(make, tensors))


def apply(op: str, /, *inputs: Any, **attributes: Any) -> Tensor:
    return apply_many(op, *inputs, **attributes)[0]


def cast(x: Tensor, dtype: DType) -> Tensor:
    """The result is never a Parameter, so no fp16 flag changes its type again."""
    data = x._now()
    if x.dtype == dtype:
        return Tensor(x)
    if not thread.trace and isinstance(data, Storage) and data.is_weight:
        return Tensor._of(data.cast(dtype))
    code = _arrays.dtype_code(dtype)
    return _run(lambda _, values: lib.cast(values[0], code), [x])[0]


def in_precision(x: Tensor) -> Tensor:
    """A parameter as the flags of the running cell want it."""
    wanted = thread.precision
    if wanted is None or not isinstance(x, Parameter) or x.dtype.kind != "f":
        return x
    return cast(x, wanted)


def is_weak(x: Any) -> bool:
    """Whether it is a Python number, or a graph's value that stands for one."""
    if isinstance(x, Tensor):
        return isinstance(x._data, Node) and x._data.is_weak
    return isinstance(x, int | float | np.number)


def with_weakness(x: Tensor, weak: bool) -> Tensor:
    old = x._now()
    if not isinstance(old, Node):
        return x
    node = Node(old.value, old.shape, old.dtype, old.trace, old.scope)
    node.is_weak = weak
    return Tensor._of(node)


def number_type(x: Any) -> DType:
    if isinstance(x, Tensor):
        return x.dtype
    kind = np.asarray(x).dtype.kind
    return np.dtype({"b": np.bool_, "f": np.float32}.get(kind, np.int64))


def kind_rank(dtype: DType) -> int:
    return {"b": 0, "f": 2}.get(dtype.kind, 1)


def operands(*values: Any) -> list[Tensor]:
    """Tensors, where numbers have the type of the first tensor unless that would change their
    kind. Tensors of different types are for the library to promote."""
    items = [x if is_weak(x) else in_precision(as_tensor(x)) for x in values]
    types = [x.dtype for x in items if not is_weak(x)]
    types += [number_type(x) for x in items if is_weak(x)]
    dtype = max(types, key=kind_rank)
    return [as_type(x, dtype) if is_weak(x) else x for x in items]


def as_type(x: Any, dtype: DType) -> Tensor:
    if isinstance(x, Tensor):
        return cast(x, dtype)
    if isinstance(x, np.integer):
        x = int(x)  # which NumPy refuses to wrap round
    with np.errstate(over="ignore"):
        return Tensor._of(Storage.of(np.array(x, dtype)))


def elementwise(op: str, /, *values: Any, **attributes: Any) -> Tensor:
    result = apply(op, *operands(*values), **attributes)
    return with_weakness(result, True) if all(map(is_weak, values)) else result


def dynamic_shape(x: Tensor) -> tuple[Any, ...]:
    sizes = apply("Shape", Tensor(x))
    return tuple(
        with_weakness(apply("Gather", sizes, np.array(axis)), True) if size is None else size
        for axis, size in enumerate(x._dims)
    )


def integers(items: Any) -> Tensor:
    """A list of sizes or axes, any of which may be a tensor, as one tensor of int64."""
    int64 = np.dtype(np.int64)
    if isinstance(items, Tensor) and items.ndim:
        return cast(items, int64)
    items = list(items) if np.iterable(items) and not isinstance(items, Tensor) else [items]
    if not thread.trace or not any(isinstance(item, Tensor) for item in items):
        return Tensor([item.__index__() for item in items], int64)

    def one(item: Any) -> Tensor:
        if not isinstance(item, Tensor):
            return Tensor([item.__index__()], int64)
        return cast(item, int64) if item.ndim else apply("Unsqueeze", cast(item, int64), [0])

    return apply("Concat", *map(one, items), axis=0)
