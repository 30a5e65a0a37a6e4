"""tensor[key], by NumPy's rules, with at most one array among the indices."""

import itertools
import operator
import weakref
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from netkiln import _apply
from netkiln._apply import apply, integers
from netkiln._errors import Error
from netkiln._tensor import Tensor, as_tensor

_FAR = 2**63 - 1


def _entry(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice | Tensor):
        return item
    return (
        Tensor(item) if isinstance(item, list | tuple | np.ndarray | bool) else operator.index(item)
    )


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype.kind == "b"


def _entries(x: Tensor, key: Any) -> list[Any]:
    """One for each axis, and None for each new one."""
    items = [_entry(item) for item in (key if isinstance(key, tuple) else (key,))]
    arrays = [item for item in items if isinstance(item, Tensor) and item.ndim]
    if len(arrays) > 1 or any(_is_mask(item) and item.ndim != 1 for item in items):
        raise Error(
            "an index can hold only one array, and a mask among others only one axis", "unsupported"
        )
    dots = [place for place, item in enumerate(items) if item is Ellipsis]
    spare = x.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for a tensor of rank {x.ndim}")
    place = dots[0] if dots else len(items)
    return [*items[:place], *[slice(None)] * spare, *items[place + 1 :]]


def _sliced(x: Tensor, parts: dict[int, slice]) -> Tensor:
    starts, ends, steps = [], [], []
    for axis, part in parts.items():
        step = 1 if part.step is None else operator.index(part.step)
        size, start = x._dims[axis], part.start
        if step < 0 and size is not None and isinstance(start, int | np.integer) and start < -size:
            part = slice(0, 0)  # ONNX would start at the first element
        starts.append((0 if step > 0 else -1) if part.start is None else part.start)
        ends.append((_FAR if step > 0 else -_FAR) if part.stop is None else part.stop)
        steps.append(step)
    return apply("Slice", x, *map(integers, (starts, ends, list(parts), steps))) if parts else x


def _get(x: Tensor, key: Any) -> Tensor:
    x = Tensor(_apply.in_precision(x))
    if isinstance(key, Tensor | np.ndarray) and key.dtype.kind == "b" and key.ndim > 1:
        dims = as_tensor(key)._dims
        if any(
            None not in pair and pair[0] != pair[1] for pair in zip(dims, x._dims, strict=False)
        ):
            raise IndexError(f"a mask of the shape {tuple(dims)} does not fit {tuple(x._dims)}")
        return _get(x.flatten(end_dim=key.ndim - 1), key.reshape(-1))
    items = _entries(x, key)
    old = [item for item in items if item is not None]
    parts = {axis: item for axis, item in enumerate(old) if isinstance(item, slice)}
    x = _sliced(
        x, {a: p for a, p in parts.items() if any(n is not None for n in (p.start, p.stop, p.step))}
    )
    axis, array_axes = 0, range(0)
    for item in items:
        if item is None:
            x = x.expand_dims(axis)
        if item is None or isinstance(item, slice):
            axis += 1
            continue
        size = x._dims[axis]
        if isinstance(item, int) and size is not None and not -size <= item < size:
            raise IndexError(f"the index {item} is out of range for a size of {size}")
        index = as_tensor(item)
        if _is_mask(index) and None not in (size, index._dims[0]) and size != index._dims[0]:
            raise IndexError(f"a mask of {index._dims[0]} does not fit a size of {size}")
        if _is_mask(index):
            index = apply("NonZero", index).squeeze(0)
        x = apply("Gather", x, index, axis=axis)
        array_axes = range(axis, axis + index.ndim) or array_axes
        axis += index.ndim
    # Where a slice stands between the array and an integer, NumPy puts the array's axes first.
    picks = [place for place, item in enumerate(items) if isinstance(item, int | Tensor)]
    if array_axes and picks[-1] - picks[0] >= len(picks):
        x = x.transpose(*array_axes, *(a for a in range(x.ndim) if a not in array_axes))
    return x


def _put(x: Tensor, key: Any, value: Any) -> Tensor:
    """A copy of `x` after x[key] = value."""
    x, new = Tensor(x), Tensor(value, x.dtype)
    if _is_mask(key) and key._dims == x._dims and not new.ndim:
        return apply("Where", key, new, x)
    numbers = apply("Range", *_apply.operands(0, x.size, 1))
    places = _get(numbers.reshape(x.shape), key)
    if new.ndim > places.ndim:
        new = new.squeeze(tuple(range(new.ndim - places.ndim)))
    new = new.broadcast_to(places.shape)
    return apply("ScatterElements", x.reshape(-1), places.reshape(-1), new.reshape(-1)).reshape(
        x.shape
    )


class Subscript(NamedTuple):
    """An x[key] that has run. Its result is a copy, and yet x[key][other] = y must change x."""

    base: weakref.ref[Tensor]
    key: Any
    code: CodeType
    offset: int


def _copy(item: Any) -> Any:
    return Tensor(item) if isinstance(item, Tensor) else item


def subscript(x: Tensor, key: Any, caller: FrameType) -> Tensor:
    code, offset = caller.f_code, caller.f_lasti
    earlier = (each for each in x._origin if each.code is code and each.offset < offset)
    part = _get(x, key)
    # Copies have no origin, so `i = x[i]` in a loop does not keep every earlier index alive.
    key = tuple(map(_copy, key)) if isinstance(key, tuple) else _copy(key)
    part._origin = (*earlier, Subscript(weakref.ref(x), key, code, offset))
    return part


def _span(code: CodeType, offset: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Where an instruction's expression begins and ends in the source."""
    line, last_line, column, last_column = next(
        itertools.islice(code.co_positions(), offset // 2, None)
    )
    return (line or 0, column or 0), (last_line or 0, last_column or 0)


def _is_within(inner: Subscript, caller: FrameType) -> bool:
    if inner.code is not caller.f_code:
        return False
    (start, end), (first, last) = _span(inner.code, inner.offset), _span(inner.code, caller.f_lasti)
    return first <= start and end <= last


def _put_through(x: Tensor, keys: Sequence[Any], value: Any) -> Tensor:
    key, *rest = keys
    return _put(x, key, _put_through(_get(Tensor(x), key), rest, value) if rest else value)


def assign(x: Tensor, key: Any, value: Any, caller: FrameType) -> None:
    chain = [each for each in x._origin if _is_within(each, caller)]
    target = chain[0].base() if chain else x
    if target is not None:
        target._replace(_put_through(target, [*(each.key for each in chain), key], value))
