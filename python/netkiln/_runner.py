"""A plan and its sessions."""

import ctypes
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from netkiln import _arrays, _c, _interrupt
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
        outputs = map(_c.Port.from_address, listed(lib.model_output, model))
        self._viewers = [_arrays.viewer(port.dtype, port.rank, True) for port in outputs]
        inputs = ports(lib.model_input, model)
        self._pointers = ctypes.c_void_p * len(inputs)
        self._bfloat16 = [i for i, port in enumerate(inputs) if port.dtype == "bfloat16"]
        self.has_state = bool(self.state())

    def _new_session(self) -> Handle:
        return _c.create(lib.session_create, lib.session_free, self.plan)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        try:
            session = self._first if self.has_state else self._idle.pop()
        except IndexError:
            session = self._new_session()
        tensors: list[int] = []
        try:
            for array in arrays:
                tensors.append(_arrays.lend(array))
            for i in self._bfloat16:
                if arrays[i].dtype == "float32":
                    wide = tensors[i]
                    tensors[i] = _c.result_of(lib.tensor_cast, wide, _arrays.BFLOAT16)
                    lib.tensor_release(wide)
            status = _interrupt.run(session, self._pointers(*tensors), len(tensors))
            if status:
                _c.check(status)
            return [view(lib.session_output(session, i)) for i, view in enumerate(self._viewers)]
        finally:
            for tensor in tensors:
                lib.tensor_release(tensor)
            if not self.has_state:
                self._idle.append(session)

    def state(self) -> dict[str, Array]:
        return _arrays.from_dict(_c.create(lib.session_state, lib.dict_free, self._first), True)

    def set_state(self, state: Mapping[str, Array] | None) -> None:
        tensors = None if state is None else _arrays.to_dict(state)
        _c.check(lib.session_set_state(self._first, tensors))
