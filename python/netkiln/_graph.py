"""Graph mode: recording a call as a model, keeping it, and running it."""

import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

import numpy as np

from netkiln import _arrays, _c, _control, _convert
from netkiln._arrays import Array
from netkiln._c import Handle, lib
from netkiln._context import settings, thread
from netkiln._parameter import Parameter
from netkiln._runner import Runner
from netkiln._storage import Storage
from netkiln._tensor import Tensor, as_tensor
from netkiln._trace import Trace

if TYPE_CHECKING:
    from netkiln.nn import Cell

_P = ParamSpec("_P")
_R = TypeVar("_R")
_KEPT = 16  # graphs for each cell or function


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Rebuilds nested tuples, lists and dictionaries around what `function` makes of the rest."""
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if not isinstance(value, tuple | list):
        return function(value)
    items = [map_leaves(function, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _is_input(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and not isinstance(value, Parameter)


@dataclasses.dataclass
class _Output:
    index: int


@dataclasses.dataclass
class Graph:
    model: Handle
    result: Any  # as the call gave it, with an _Output for each tensor
    states: dict[str, Parameter]
    read_from: list[tuple[Tensor, Storage]]
    cells: list[tuple["Cell", int]]
    is_reusable: bool
    _runner: Runner | None = None
    _state_given: list[Storage] = dataclasses.field(default_factory=list)
    _lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def is_current(self) -> bool:
        same_data = all(tensor._data is storage for tensor, storage in self.read_from)
        same_cells = all(cell._version == version for cell, version in self.cells)
        return self.is_reusable and same_data and same_cells

    def random_parameters(self) -> list[str]:
        tensors = [*(tensor for tensor, _ in self.read_from), *self.states.values()]
        return [x.name for x in tensors if isinstance(x, Parameter) and x._storage().is_random]

    def run(self, inputs: Sequence[Tensor]) -> Any:
        arrays = tuple(x._storage().array() for x in inputs)
        with self._lock:
            if not self._runner:
                mode = "exact" if settings["exact"] else "fast"
                options = _c.plan_options(settings["device"], settings["threads"], mode)
                self._runner = Runner(self.model, options)
            if self.states:
                outputs = self._run_with_state(self._runner, arrays)
        if not self.states:
            outputs = self._runner.run(arrays)

        def fill(leaf: Any) -> Any:
            is_output = isinstance(leaf, _Output)
            return Tensor._of(Storage.of(outputs[leaf.index])) if is_output else leaf

        return map_leaves(fill, self.result)

    def _run_with_state(self, runner: Runner, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
        """The Parameters hold the truth, since eager code and other graphs assign them too."""
        held = [parameter._storage() for parameter in self.states.values()]
        if held != self._state_given:
            runner.set_state({k: v.array() for k, v in zip(self.states, held, strict=True)})
        self._state_given = []
        outputs = runner.run(arrays)
        for name, array in runner.state().items():
            self.states[name]._data = Storage.of(array)
        self._state_given = [parameter._storage() for parameter in self.states.values()]
        return outputs


def _declare(trace: Trace, name: str, x: Tensor) -> Tensor:
    name = trace.unique(name)
    word = name if name.isascii() else f"input{len(trace.inputs)}"
    sizes = (
        ("N" if axis == 0 else f"{word}_{axis}") if size in (None, -1) else str(size)
        for axis, size in enumerate(x._dims)
    )
    dtype, shape = _arrays.dtype_code(x.dtype), _c.encode(",".join(sizes))
    trace.inputs.append(
        trace.tensor(trace.checked(lib.input(trace.net, _c.encode(name), dtype, shape)))
    )
    return trace.inputs[-1]


def _argument_names(function: Any, count: int) -> list[str]:
    is_call = getattr(function, "__name__", "") == "__call__"
    owner = getattr(function, "__self__", function) if is_call else function
    try:
        given = inspect.signature(getattr(owner, "construct", function)).parameters.values()
    except (TypeError, ValueError):
        return ["input"] * count
    names = [each.name for each in given if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return (names + ["input"] * count)[:count]


def _call(trace: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    def declared(name: str, value: Any) -> Any:
        return map_leaves(
            lambda x: _declare(trace, name, as_tensor(x)) if _is_input(x) else x, value
        )

    args = list(map(declared, _argument_names(function, len(args)), args))
    kwargs = {name: declared(name, value) for name, value in kwargs.items()}
    with _control.explained(trace):
        return _convert.callee(function)(*args, **kwargs)


def _finish(trace: Trace, result: Any, states: dict[str, tuple[Parameter, int]]) -> Graph:
    outputs: list[int] = []

    def add_output(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return _control.checked_result(leaf)
        outputs.append(trace.value(leaf))
        return _Output(len(outputs) - 1)

    result = map_leaves(add_output, result)
    for parameter, variable in states.values():
        trace.checked(lib.assign(variable, trace.value(parameter)))
    outputs = outputs or [trace.value(Tensor(False))]  # a model must have one
    for index, value in enumerate(outputs):
        name = trace.unique("output" if len(outputs) == 1 else f"output_{index}")
        lib.output(trace.net, name.encode(), value)
    return Graph(
        _c.create(lib.net_finish, lib.model_free, trace.net),
        result,
        {name: parameter for name, (parameter, _) in states.items()},
        list(trace.read_from.values()),
        [(cell, cell._version) for cell, _ in trace.cells.values()],
        not trace.has_changed_a_cell(),
    )


def record(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Graph:
    """A parameter is a weight until the call assigns it. Then it must have been a state from the
    start, so the call is recorded again."""
    candidates = (getattr(function, "__self__", function), *args)
    owner = next((each for each in candidates if hasattr(each, "cells_and_names")), None)
    cells = {}
    if owner is not None:
        owner.check_names_and_refresh_name()
        cells = dict(owner.cells_and_names())
    assigned: dict[int, Parameter] = {}
    while True:
        outer, trace = thread.trace, Trace(cells)
        try:
            states = {}
            for parameter in assigned.values():
                name, initial = trace.unique(parameter.name), parameter._storage().handle()
                variable = trace.checked(lib.parameter(trace.net, _c.encode(name), initial))
                states[name] = (parameter, variable)
                loaded = trace.tensor(trace.checked(lib.load(variable)))
                trace.changed[id(parameter)] = (parameter, loaded)
            thread.trace = trace
            result = _call(trace, function, args, kwargs)
            if trace.assigned.keys() <= assigned.keys():
                return _finish(trace, result, states)
            assigned |= trace.assigned
        finally:
            thread.trace = outer
            trace.close()


class _Same:
    """An argument that is compared by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _signature(value: Any, inputs: list[Tensor]) -> object:
    if _is_input(value):
        inputs.append(as_tensor(value))
        return (value.shape, inputs[-1].dtype)
    if isinstance(value, dict):
        return (dict, *((key, _signature(item, inputs)) for key, item in value.items()))
    if isinstance(value, tuple | list):
        return (type(value), *(_signature(item, inputs) for item in value))
    is_plain = isinstance(value, int | float | str | np.generic | np.dtype)
    return (type(value), repr(value)) if is_plain else _Same(value)


class Graphs:
    """The graphs of one cell or function, by the types of their inputs."""

    def __init__(self) -> None:
        self._kept: dict[object, Graph] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphs, ()

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        inputs: list[Tensor] = []
        owner = _Same(getattr(function, "__self__", None))  # copy.copy of a cell shares its Graphs
        key = (owner, _signature((args, kwargs), inputs), str(thread.precision), *settings.values())
        with self._lock:
            graph = self._kept.pop(key, None)
            if not graph or not graph.is_current():
                # Stale graphs hold weights that have been replaced.
                self._kept = {k: kept for k, kept in self._kept.items() if kept.is_current()}
                graph = record(function, args, kwargs)
            self._kept[key] = graph
            if len(self._kept) > _KEPT:
                del self._kept[next(iter(self._kept))]
        return graph.run(inputs)


def jit(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Runs a function or a method as a graph, whatever the mode."""
    graphs = Graphs()

    @functools.wraps(function)
    def compiled(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if thread.trace:
            return cast(_R, _convert.callee(function)(*args, **kwargs))
        return cast(_R, graphs.call(function, args, kwargs))

    return compiled
