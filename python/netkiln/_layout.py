"""How a Python value passes out of a branch or round a loop: as a list of tensors, and a layout
that says how to put it together again."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

import netkiln
from netkiln import _apply
from netkiln._arrays import DType
from netkiln._errors import cannot_capture
from netkiln._storage import Dims
from netkiln._tensor import Tensor
from netkiln._trace import Trace

MISSING: Any = type("Missing", (), {})()


class Mismatch(Exception):
    """Two values have no layout in common."""


@dataclasses.dataclass(eq=False)
class Selected:
    """One of several functions, by an index that only the graph knows."""

    index: Tensor
    functions: Sequence[Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return netkiln._control.call_selected(self.index, self.functions, args, kwargs)


@dataclasses.dataclass(eq=False)
class Same:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value


@dataclasses.dataclass
class Leaf:
    dtype: DType
    dims: Dims
    is_weak: bool


@dataclasses.dataclass
class Nest:
    kind: Any
    items: dict[Any, "Layout"]


@dataclasses.dataclass
class Choice:
    functions: list[Any]  # the first branch's, then the second's
    offsets: tuple[int, int]


Layout: TypeAlias = Same | Leaf | Nest | Choice
_PLAIN = (int, float, str, np.generic, np.dtype, range)
_INDEX = Leaf(np.dtype(np.int64), (), True)


def describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}{list(value._dims)}"
    if isinstance(value, tuple | list | dict):
        return f"a {type(value).__name__} of {len(value)}"
    return (
        repr(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
    )


def _leaf(value: Any) -> Leaf:
    dims = value._dims if isinstance(value, Tensor) else ()
    return Leaf(_apply.number_type(value), dims, _apply.is_weak(value))


def _common_leaf(a: Any, b: Any, in_loop: bool) -> Leaf | None:
    first, second = _leaf(a), _leaf(b)
    if first == second:
        return first
    narrow, wide = sorted((first, second), key=lambda x: (not x.is_weak, _apply.kind_rank(x.dtype)))
    fits = _apply.kind_rank(narrow.dtype) <= _apply.kind_rank(wide.dtype)
    # A sum may start at 0 and go on as a tensor of any shape.
    return (
        wide
        if narrow.is_weak and fits and (not wide.dims or (in_loop and narrow is first))
        else None
    )


def _keys(value: Any) -> list[Any]:
    return list(value if isinstance(value, dict) else range(len(value)))


def unify(a: Any, b: Any, since: int, in_loop: bool = False) -> Layout:
    """A layout for both. Tensors whose serial is below `since` were there before, and still are."""
    if a is b and isinstance(a, Tensor | Selected):
        if (a if isinstance(a, Tensor) else a.index)._serial < since:
            return Same(a)
    elif isinstance(a, tuple | list | dict) and type(a) is type(b) and _keys(a) == _keys(b):
        items = {key: unify(a[key], b[key], since, in_loop) for key in _keys(a)}
        is_same = a is b and all(isinstance(item, Same) for item in items.values())
        return Same(a) if is_same else Nest(type(a), items)
    elif a is b or (isinstance(a, _PLAIN) and type(a) is type(b) and repr(a) == repr(b)):
        return Same(a)
    if all(isinstance(x, Tensor | int | float | np.number) for x in (a, b)):
        if leaf := _common_leaf(a, b, in_loop):
            return leaf
    elif callable(a) and callable(b) and not in_loop:
        first, second = (list(x.functions) if isinstance(x, Selected) else [x] for x in (a, b))
        return Choice(first + second, (0, len(first)))
    raise Mismatch(describe(a), describe(b))


def _dynamic_size(trace: Trace, leaf: Leaf, axis: int) -> Any:
    """The library refuses the graph if this guess is wrong."""
    inputs = [x for x in trace.inputs if axis < x.ndim and x._dims[axis] is None]
    if not inputs:
        raise cannot_capture("set this variable before the branch or loop: its size is dynamic")
    return min(inputs, key=lambda x: x.ndim != len(leaf.dims)).shape[axis]


def _as_leaf(trace: Trace, leaf: Leaf, value: Any) -> Tensor:
    tensor = _apply.as_type(0 if value is MISSING else value, leaf.dtype)
    if tensor._dims == leaf.dims:
        return tensor
    sizes = [_dynamic_size(trace, leaf, i) if n is None else n for i, n in enumerate(leaf.dims)]
    return _apply.apply("Expand", tensor, _apply.integers(sizes))


def flatten(trace: Trace, layout: Layout, value: Any, side: int = 0) -> Iterator[Tensor]:
    """A MISSING value is one that nobody will read, and becomes zeros."""
    if isinstance(layout, Leaf):
        yield _as_leaf(trace, layout, value)
    elif isinstance(layout, Nest):
        for key, item in layout.items.items():
            yield from flatten(trace, item, value if value is MISSING else value[key], side)
    elif isinstance(layout, Choice):
        index = value.index if isinstance(value, Selected) else 0
        yield _as_leaf(trace, _INDEX, index + layout.offsets[side])


def rebuild(layout: Layout, tensors: Iterator[Tensor]) -> Any:
    if isinstance(layout, Same):
        return layout.value
    if isinstance(layout, Leaf):
        return _apply.with_weakness(next(tensors), layout.is_weak)
    if isinstance(layout, Choice):
        return Selected(next(tensors), layout.functions)
    items = {key: rebuild(item, tensors) for key, item in layout.items.items()}
    if issubclass(layout.kind, dict):
        return items
    is_named = hasattr(layout.kind, "_fields")
    return layout.kind(*items.values()) if is_named else layout.kind(items.values())
