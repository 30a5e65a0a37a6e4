"""What the code of a branch or a loop can change.

Rewritten code keeps its variables in closure cells, so they can be saved and put back from outside.
Assignments to tensors are in the trace. Any other change is to a Python object, would happen once
whatever the graph later decides, and is refused.
"""

import argparse
import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeAlias

from netkiln._convert import is_library, nested_codes
from netkiln._errors import cannot_capture
from netkiln._layout import MISSING, Selected
from netkiln._rewrite import RESULT, RETURNED, SKIP
from netkiln._tensor import Tensor, serials
from netkiln._trace import Trace

# By the id() of a closure cell or of an assigned tensor.
State: TypeAlias = dict[int, Any]
EXTRA = 0  # the key of a value that the caller adds


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _members(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _public_members(owner: type | ModuleType) -> list[Any]:
    """Python adds names such as __warningregistry__, and submodules, by itself."""
    items = vars(owner).items()
    return [v for k, v in items if not k.startswith("__") and not isinstance(v, ModuleType)]


def _attributes(value: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = getattr(value, "__dict__", {})
    if not hasattr(type(value), "__slots__"):
        return attributes
    members = (each for kind in type(value).__mro__ for each in vars(kind).values())
    slots = [each.__name__ for each in members if isinstance(each, MemberDescriptorType)]
    return attributes | {name: getattr(value, name, MISSING) for name in slots}


class Variables:
    def __init__(self, trace: Trace, functions: Iterable[Any], nonlocals: Sequence[str]) -> None:
        self._trace = trace
        self.since = next(serials)
        self.names = {EXTRA: "the value"}
        self._cells: dict[int, CellType] = {}
        self._tensors: dict[int, tuple[Tensor, Tensor]] = {}  # and what it held at first
        self._watched: list[tuple[str, Callable[[], list[Any]], list[Any]]] = []
        self._locals: dict[int, str] = {}
        self._seen: dict[int, Any] = {}
        pending = [("a function", function) for function in functions if function]
        for _, function in pending:
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                if name not in nonlocals:
                    self._locals[id(cell)] = name
        while pending:
            name, value = pending.pop()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += self._reach(name, value)

    def _watch(self, name: str, members: Callable[[], list[Any]]) -> None:
        self._watched.append((name, members, members()))

    def _reach(self, name: str, value: Any) -> list[tuple[str, Any]]:
        """Notes what can change in `value`, and gives what it leads to."""
        if isinstance(value, FunctionType):
            return self._reach_from_function(value)
        if isinstance(value, MethodType):
            return [(name, value.__self__), (name, value.__func__)]
        if isinstance(value, Selected):
            return [(name, value.functions)]
        if isinstance(value, functools.partial):
            return [(name, item) for item in (value.func, *value.args, *value.keywords.values())]
        if isinstance(value, tuple | list | dict | set | deque):
            self._watch(name, lambda: _members(value))
            items = value.values() if isinstance(value, dict) else value
            return [(name, item) for item in items if not isinstance(item, str | int | float)]
        if isinstance(value, type | ModuleType):
            # What these lead to is mostly code, and too much to follow.
            if not is_library(value.__module__ if isinstance(value, type) else value.__name__):
                self._watch(name, lambda: _public_members(value))
            return []
        is_cell = hasattr(type(value), "cells_and_names")
        is_record = isinstance(value, SimpleNamespace | argparse.Namespace)
        if is_library(type(value).__module__) and not is_cell and not is_record:
            return []
        self._watch(name, lambda: _members(_attributes(value)))
        found = [(f"{name}.{key}", item) for key, item in _attributes(value).items()]
        return [*found, (type(value).__name__, type(value))]

    def _reach_from_function(self, function: FunctionType) -> list[tuple[str, Any]]:
        code, namespace = function.__code__, function.__globals__
        found = []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._cells[id(cell)], self.names[id(cell)] = cell, name
            found.append((name, _content(cell)))
        if is_library(namespace.get("__name__")):
            return found
        for name in {name for each in nested_codes(code) for name in each.co_names}:
            if name in namespace:
                self._watch(name, lambda name=name: [namespace.get(name)])  # type: ignore[misc]
                found.append((name, namespace[name]))
        return found

    def save(self, extra: Any = None) -> State:
        for name, members, before in self._watched:
            now = members()
            if len(now) != len(before) or any(map(operator.is_not, now, before)):
                raise cannot_capture(
                    f"'{name}' is changed inside a branch or loop that depends on a tensor; "
                    "only local variables, tensors and Parameters can be"
                )
        state = {EXTRA: extra} | {key: _content(cell) for key, cell in self._cells.items()}
        for key, (tensor, value) in self._trace.changed.items():
            if tensor._serial < self.since:
                if key not in self._tensors:
                    self._tensors[key] = (tensor, Tensor._of(tensor._data))
                    self.names[key] = getattr(tensor, "name", "a tensor")
                state[key] = value
        return state

    def get(self, state: State, key: int) -> Any:
        return state[key] if key in state else self._tensors[key][1]

    def restore(self, state: State) -> None:
        for key, cell in self._cells.items():
            if state[key] is not MISSING:
                cell.cell_contents = state[key]
            elif _content(cell) is not MISSING:
                del cell.cell_contents
        changed = self._trace.changed
        for key in [key for key, (tensor, _) in changed.items() if tensor._serial < self.since]:
            del changed[key]
        changed |= {
            key: (pair[0], state[key]) for key, pair in self._tensors.items() if key in state
        }

    def is_result(self, key: int) -> bool:
        return self._locals.get(key) == RESULT

    def is_unread(self, state: State, key: int) -> bool:
        """Whether nothing can read this variable after a branch that ended in `state`."""
        if self.is_result(key):
            return state[key] is MISSING
        if key not in self._locals or self._locals[key].startswith("_kn_"):
            return False
        raised = [name for each, name in self._locals.items() if state[each] is True]
        has_skipped = any(name.startswith(SKIP) for name in raised)
        return RETURNED in raised or (has_skipped and state[key] is MISSING)
