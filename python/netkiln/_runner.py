"""A plan and its sessions."""

import ctypes
import itertools
from collections.abc import Mapping
from threading import get_ident, main_thread
from typing import Any, NamedTuple

from netkiln import _arrays, _c
from netkiln._arrays import Array
from netkiln._c import Handle, lib


class Port(NamedTuple):
    """An input or output. A dynamic dimension is its name, or None if it has none."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...]


def listed(getter: Any, model: Handle) -> list[Any]:
    """What `getter` gives for 0, 1, 2 and so on, up to the first NULL."""
    items = (getter(model, index) for index in itertools.count())
    return list(itertools.takewhile(lambda item: item is not None, items))


def ports(getter: Any, model: Handle) -> tuple[Port, ...]:
    def read(port: _c.Port) -> Port:
        names = [name and _c.decode(name) for name in port.dim_names[: port.rank]]
        sizes = zip(port.dims[: port.rank], names, strict=True)
        dtype = "bfloat16" if port.dtype == _arrays.BFLOAT16 else _arrays.DTYPES[port.dtype].name
        return Port(_c.decode(port.name), dtype, tuple(n if n >= 0 else name for n, name in sizes))

    return tuple(read(_c.Port.from_address(address)) for address in listed(getter, model))


class Runner:
    """Gives each concurrent call a session of its own. With state there must be only one at a
    time, which is for the caller to see to; they then all get the same session."""

    def __init__(self, model: Handle, options: _c.PlanOptions) -> None:
        self.plan = _c.create(lib.plan_create, lib.plan_release, model, ctypes.byref(options))
        self._first = self._new_session()
        self._idle = [self._first]
        inputs = map(_c.Port.from_address, listed(lib.model_input, model))
        self._dtypes = bytes(port.dtype for port in inputs)
        self._run = _c.native().run
        self.has_state = bool(self.state())

    def _new_session(self) -> Handle:
        return _c.create(lib.session_create, lib.session_free, self.plan)

    def run(self, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
        try:
            session = self._first if self.has_state else self._idle.pop()
        except IndexError:
            session = self._new_session()
        try:
            return self._run(session, arrays, self._dtypes, get_ident() == main_thread().ident)
        finally:
            if not self.has_state:
                self._idle.append(session)

    def state(self) -> dict[str, Array]:
        return _arrays.from_dict(_c.create(lib.session_state, lib.dict_free, self._first), True)

    def set_state(self, state: Mapping[str, Array] | None) -> None:
        tensors = None if state is None else _arrays.to_dict(state)
        _c.check(lib.session_set_state(self._first, tensors))
