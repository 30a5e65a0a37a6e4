"""Decorators that tell MindSpore's compiler how to treat a function."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import netkiln
from netkiln import _convert, _graph
from netkiln._context import thread
from netkiln._storage import Storage
from netkiln.compat._absent import refuse


def jit(function: Any = None, **options: Any) -> Any:
    function = options.get("fn", function)
    return jit if function is None else netkiln.jit(function)


def unchanged(fn: Any = None, **options: Any) -> Any:
    return unchanged if fn is None else fn


def constexpr(fn: Any = None, **options: Any) -> Any:
    """The function runs at once, even in a graph, unless it is given the graph's values."""
    if fn is None:
        return constexpr

    @functools.wraps(fn)
    def constant(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        _graph.map_leaves(leaves.append, (args, kwargs))
        if any(isinstance(x, netkiln.Tensor) and not isinstance(x._now(), Storage) for x in leaves):
            return _convert.callee(fn)(*args, **kwargs)
        trace, thread.trace = thread.trace, None
        try:
            return fn(*args, **kwargs)
        finally:
            thread.trace = trace

    return constant


class MultitypeFuncGraph:
    """Modules of optimisers make these, and Maps, as they are imported."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def register(self, *types: Any) -> Callable[..., Any]:
        return unchanged

    def __call__(self, *args: Any) -> NoReturn:
        refuse("mindspore.ops.MultitypeFuncGraph")


class Map:
    def __init__(self, ops: Any = None) -> None:
        self._function = ops

    def __call__(self, *args: Any) -> Any:
        function, *sequences = args if self._function is None else (self._function, *args)
        function = _convert.callee(function) if thread.trace else function
        return tuple(function(*items) for items in zip(*sequences, strict=True))
